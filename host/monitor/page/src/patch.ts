// Turns the hunks of a unified diff into rows to draw.

import { diffWordsWithSpace, parsePatch } from "diff";

const LONGEST_COMPARED_LINE = 500;
const MOST_WORD_EDITS = 12;

export interface Row {
  kind: "hunk" | "added" | "removed" | "same" | "remark";
  text: string;
  oldNumber?: number;
  newNumber?: number;
  /** The text of the line that this replaces, or that replaces it. */
  counterpart?: string;
}

const KINDS: Record<string, Row["kind"]> = { "+": "added", "-": "removed", "\\": "remark" };

export function rowsOf(patch: string): Row[] {
  return patch ? patch.split(/(?<=\n)(?=@@ )/).flatMap(rowsOfHunk) : [];
}

function rowsOfHunk(hunk: string): Row[] {
  const [header = "", ...lines] = hunk.replace(/\n$/, "").split("\n");
  const start = startOf(hunk);
  const rows = lines.map((line): Row => {
    const kind = KINDS[line.charAt(0)] ?? "same";
    const oldNumber = start && (kind === "same" || kind === "removed") ? start.oldStart++ : undefined;
    const newNumber = start && (kind === "same" || kind === "added") ? start.newStart++ : undefined;
    return { kind, text: line.slice(1).replace(/\r$/, "␍"), oldNumber, newNumber };
  });
  pairUp(rows);
  return [{ kind: "hunk", text: header }, ...rows];
}

/**
 * Returns a hunk's first line numbers. A hunk that was cut short, or that had a secret of several
 * lines hidden, does not parse, and is shown with no line numbers.
 */
function startOf(hunk: string): { oldStart: number; newStart: number } | undefined {
  try {
    return parsePatch(hunk)[0]?.hunks[0];
  } catch {
    return undefined;
  }
}

/**
 * Where a run of removed lines is followed by as many added lines, pairs them up in order as
 * counterparts.
 */
function pairUp(rows: Row[]) {
  const endOfRun = (from: number, kind: Row["kind"]) => {
    while (rows[from]?.kind === kind) from++;
    return from;
  };
  for (let start = 0; start < rows.length; ) {
    const middle = endOfRun(start, "removed");
    const end = endOfRun(middle, "added");
    for (let step = 0; middle - start === end - middle && start + step < middle; step++) {
      const [removed, added] = [rows[start + step]!, rows[middle + step]!];
      [removed.counterpart, added.counterpart] = [added.text, removed.text];
    }
    start = Math.max(end, start + 1);
  }
}

/** A row's text in pieces. The pieces that its counterpart lacks are marked as `added`. */
export function piecesOf({ text, counterpart }: Row): { value: string; added?: boolean }[] {
  const isComparable = counterpart !== undefined && Math.max(text.length, counterpart.length) <= LONGEST_COMPARED_LINE;
  const changes = isComparable ? diffWordsWithSpace(counterpart, text, { maxEditLength: MOST_WORD_EDITS }) : undefined;
  const hasCommonWords = changes?.some(({ added, removed, value }) => !added && !removed && value.trim());
  return changes && hasCommonWords ? changes.filter(({ removed }) => !removed) : [{ value: text }];
}
