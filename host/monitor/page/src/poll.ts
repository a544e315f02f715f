// Keeps what the page shows up to date.

import { useCallback, useEffect, useRef, useState } from "preact/hooks";

import { Refusal, useLink } from "./link.ts";
import type { Board, RunCard, RunList } from "./wire.ts";

const LONGEST_BACKOFF_MS = 15_000;

export interface Fetched<T> {
  /** The latest that arrived. It outlasts an error. */
  value?: T;
  error?: Error;
}

export interface Polled<T> extends Fetched<T> {
  refresh(): void;
}

export function isOutage(error?: Error): boolean {
  return error !== undefined && !(error instanceof Refusal);
}

/** One request at a time, and none while the page is hidden. `read` is given its own last value. */
function usePoll<T>(read: (last?: T) => Promise<T>, isBusy: (value: T) => boolean): Polled<T> {
  const { busyMs, quietMs } = useLink().pace;
  const [state, setState] = useState<Fetched<T>>({});
  const refresh = useRef(() => {});

  useEffect(() => {
    let value: T | undefined;
    let [delay, isLive, isDue] = [busyMs, true, false];
    let wake = () => {};
    const hurry = () => {
      [delay, isDue] = [busyMs, true];
      wake();
    };
    const loop = async () => {
      while (isLive) {
        isDue = false;
        try {
          if (!document.hidden || value === undefined) value = await read(value);
          if (isLive) setState({ value });
          delay = isBusy(value) ? busyMs : Math.min(delay * 1.5, quietMs);
        } catch (error) {
          if (isLive) setState({ value, error: error as Error });
          delay = Math.min(delay * 2, LONGEST_BACKOFF_MS);
        }
        if (!isDue) await new Promise<void>((resolve) => setTimeout((wake = resolve), delay));
      }
    };
    refresh.current = hurry;
    document.addEventListener("visibilitychange", hurry);
    void loop();
    return () => {
      isLive = false;
      document.removeEventListener("visibilitychange", hurry);
    };
  }, [read, isBusy, busyMs, quietMs]);

  return { ...state, refresh: useCallback(() => refresh.current(), []) };
}

const hasActiveRun = (runs: RunCard[]) => runs.length === 0 || runs.some((run) => run.status === "running");
const isRunning = (board: Board) => board.status === "running";

export function useRuns(anchorRunId?: string, projectDir?: string): Polled<RunCard[]> {
  const link = useLink();
  const read = useCallback(
    async () => (await link.ask<RunList>("workflow-runs", { anchorRunId, projectDir, limit: 24 })).runs,
    [link, anchorRunId, projectDir],
  );
  return usePoll(read, hasActiveRun);
}

/** A call that has not changed stays the same object, so that it is not drawn again. */
export function useBoard(runId: string): Polled<Board> {
  const link = useLink();
  const read = useCallback(
    async (last?: Board) => {
      const next = await link.ask<Board>("workflow-view", { of: "board", runId, since: last?.cursor });
      if (!last || next.isWhole) return next;
      const calls = new Map([...last.calls, ...next.calls].map((call) => [call.callIndex, call]));
      return { ...next, plannedPhases: last.plannedPhases, calls: next.calls.length ? [...calls.values()] : last.calls };
    },
    [link, runId],
  );
  return usePoll(read, isRunning);
}

/** Asks again whenever `input` or `version` changes. */
export function useFetched<T>(tool: "workflow-view" | "workflow-events", input: object, version: string | number = 0): Fetched<T> {
  const link = useLink();
  const [state, setState] = useState<Fetched<T>>({});
  const request = JSON.stringify(input);
  const counts = useRef({ asked: 0, shown: 0 });
  useEffect(() => {
    const [count, turn] = [counts.current, ++counts.current.asked];
    const show = (news: Fetched<T>) => {
      if (turn < count.shown) return;
      count.shown = turn;
      setState((last) => ({ value: last.value, ...news }));
    };
    link.ask<T>(tool, JSON.parse(request)).then((value) => show({ value }), (error: Error) => show({ error }));
  }, [link, tool, request, version]);
  return state;
}
