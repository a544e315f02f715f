// Changed files, each with its diff.

import { memo } from "preact/compat";
import { useMemo, useState } from "preact/hooks";

import { counted, number, revealed, sentence } from "./format.ts";
import { Fold } from "./parts.tsx";
import { type Row, piecesOf, rowsOf } from "./patch.ts";
import type { Changes, FileDiff } from "./wire.ts";

const FIRST_ROWS = 60;
const MORE_ROWS = 2000;
const MOST_OPEN_FILES = 12;
/** A list with more changed lines than this starts as an overview of its files. */
const MOST_OPEN_LINES = 40;
const MARKS: Partial<Record<Row["kind"], string>> = { added: "+", removed: "−" };

interface Props {
  files: FileDiff[];
  /** Paths inside this folder are shown relative to it. */
  folder?: string;
  startsOpen?: boolean;
}

export function FileDiffs({ files, folder, startsOpen = true }: Props) {
  if (files.length === 0) return null;
  return (
    <ul class="files">
      {files.map((file, place) => (
        <li key={`${place} ${file.path}`}>
          <File file={file} folder={folder} startsOpen={startsOpen && place < MOST_OPEN_FILES} />
        </li>
      ))}
    </ul>
  );
}

export function ChangeList({ changes: { files, notes }, startsOpen }: { changes: Changes; startsOpen?: boolean }) {
  const isLong = files.length > 3 && files.reduce((lines, file) => lines + file.added + file.removed, 0) > MOST_OPEN_LINES;
  return (
    <>
      <FileDiffs files={files} startsOpen={startsOpen ?? !isLong} />
      {notes.map((note) => (
        <p key={note} class="muted">
          {sentence(note)}
        </p>
      ))}
    </>
  );
}

function File({ file, folder, startsOpen }: { file: FileDiff; folder?: string; startsOpen: boolean }) {
  const { path, oldPath, change, isBinary, added, removed, patch, isCut } = file;
  const short = (path: string) => revealed(folder && path.startsWith(`${folder}/`) ? path.slice(folder.length + 1) : path);
  const line = (
    <>
      <code class="what">{oldPath ? `${short(oldPath)} → ${short(path)}` : short(path)}</code>
      <small>
        {change}
        {isBinary && ", binary"}
        {added > 0 && <span class="toned done"> +{number(added)}</span>}
        {removed > 0 && <span class="toned failed"> −{number(removed)}</span>}
      </small>
    </>
  );
  if (!patch && !isCut) return <div class="line">{line}</div>;
  return (
    <Fold summary={line} startsOpen={startsOpen}>
      <Patch patch={patch} />
      {isCut && <p class="muted">The diff is too long, and the rest is left out.</p>}
    </Fold>
  );
}

const Patch = memo(({ patch }: { patch: string }) => {
  const rows = useMemo(() => rowsOf(patch), [patch]);
  const [limit, setLimit] = useState(FIRST_ROWS);
  const hidden = rows.length - limit;
  return (
    <div class="patch">
      {rows.slice(0, limit).map((row, place) => (
        <div key={place} class={row.kind}>
          <span class="number" data-text={row.oldNumber} />
          <span class="number" data-text={row.newNumber} />
          <span class="mark" data-text={MARKS[row.kind]} />
          <span>{piecesOf(row).map(({ value, added }, place) => (added ? <mark key={place}>{revealed(value)}</mark> : revealed(value)))}</span>
        </div>
      ))}
      {hidden > 0 && (
        <button class="link more" onClick={() => setLimit(limit + MORE_ROWS)}>
          Show {counted(Math.min(hidden, MORE_ROWS), "more line")}
          {hidden > MORE_ROWS && ` of ${number(hidden)}`}
        </button>
      )}
    </div>
  );
});
