// Reads a call's transcript page by page, and then only the entries that change.

import { useCallback } from "preact/hooks";

import { type Link, useLink } from "./link.ts";
import { type Polled, usePoll } from "./poll.ts";
import type { Call, CallState, Entry, TranscriptPage } from "./wire.ts";

/**
 * The server drops the middle of a long transcript. After this many new characters, the page reads
 * the transcript afresh, so that it drops the middle too.
 */
const MOST_NEW_CHARACTERS = 16 << 20;

export interface Transcript extends Pick<TranscriptPage, "entries" | "revision" | "state" | "isAbridged"> {
  /** How much has been merged in since it was last read whole. */
  newCharacters: number;
}

const isLive = (state: CallState) => state === "running" || state === "queued";

export function useTranscript(runId: string, { callIndex, state }: Call): Polled<Transcript> {
  const link = useLink();
  const read = useCallback(
    async (last?: Transcript) => {
      const since = (revision: number) => readPages(link, { runId, callIndex, since: revision });
      if (!last || last.revision === 0 || last.newCharacters > MOST_NEW_CHARACTERS) return since(0);
      const news = await since(last.revision);
      // When a call ends, its running tools become unfinished with no new revision.
      if (news.state !== last.state || news.revision < last.revision) return since(0);
      if (news.entries.length === 0) return last;
      return { ...news, entries: merged(last.entries, news.entries), newCharacters: last.newCharacters + JSON.stringify(news.entries).length };
    },
    [link, runId, callIndex],
  );
  return usePoll(read, { rate: (transcript) => (isLive(transcript.state) || isLive(state) ? "busy" : "once"), version: state });
}

async function readPages(link: Link, input: object): Promise<Transcript> {
  const page = (from: number) => link.ask<TranscriptPage>("workflow-view", { of: "transcript", ...input, from });
  const first = await page(0);
  let { entries, next } = first;
  while (next !== null) {
    const later = await page(next);
    [entries, next] = [entries.concat(later.entries), later.next];
  }
  return { entries, revision: first.revision, state: first.state, isAbridged: first.isAbridged, newCharacters: 0 };
}

/** An entry that has not changed stays the same object, so that it is not drawn again. */
function merged(known: Entry[], news: Entry[]): Entry[] {
  const gaps = news.filter((entry) => entry.type === "omitted");
  const kept = known.filter(({ index }) => !gaps.some((gap) => index >= gap.index && index < gap.index + gap.count));
  const byIndex = new Map([...kept, ...news].map((entry) => [entry.index, entry]));
  return [...byIndex.values()].sort((a, b) => a.index - b.index);
}
