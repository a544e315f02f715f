// Keeps what the page shows up to date.

import { useCallback, useEffect, useRef, useState } from "preact/hooks";

import { Outage, useLink } from "./link.ts";
import type { Board, RunList } from "./wire.ts";

const SLOW_MS = 10_000;

export interface Fetched<T> {
  /** The latest value that arrived. It is kept after an error. */
  value?: T;
  error?: Error;
}

export interface Polled<T> extends Fetched<T> {
  refresh(): void;
}

/** `busy` and `quiet` are the link's paces. `slow` is for what costs the server much. */
type Rate = "busy" | "quiet" | "slow" | "once";

interface Schedule<T> {
  rate?: Rate | ((value: T) => Rate);
  /** A change of this value causes a read at once. */
  version?: string | number;
  /** Go on, slowly, while the page is hidden. */
  whileHidden?: boolean;
}

/**
 * Polls with one request at a time. A failed request is tried again, whatever the rate. `read` is
 * given its own last value.
 */
export function usePoll<T>(read: (last?: T) => Promise<T>, { rate = "once", version, whileHidden = false }: Schedule<T>): Polled<T> {
  const { busyMs, quietMs } = useLink().pace;
  const [state, setState] = useState<Fetched<T>>({});
  const control = useRef({ rate, version, hurry() {} });
  control.current.rate = rate;

  useEffect(() => {
    let value: T | undefined;
    let [delay, isLive, isDue] = [busyMs, true, false];
    let wake = () => {};
    const hurry = () => {
      [delay, isDue] = [busyMs, true];
      wake();
    };
    /** Gives the time until the next step. */
    const step = async (): Promise<number> => {
      if (document.hidden && !whileHidden && value !== undefined) return Infinity;
      try {
        value = await read(value);
      } catch (error) {
        if (isLive) setState((last) => ({ value: last.value, error: error as Error }));
        return (delay = Math.min(delay * 2, error instanceof Outage ? quietMs : SLOW_MS));
      }
      if (isLive) setState({ value });
      const { rate } = control.current;
      const wanted = typeof rate === "function" ? rate(value) : rate;
      delay = wanted === "quiet" ? Math.min(delay * 1.5, quietMs) : busyMs;
      if (wanted === "once") return Infinity;
      return wanted === "slow" || document.hidden ? Math.max(delay, SLOW_MS) : delay;
    };
    const loop = async () => {
      while (isLive) {
        isDue = false;
        const wait = await step();
        if (isDue) continue;
        await new Promise<void>((resolve) => {
          wake = resolve;
          if (wait < Infinity) setTimeout(resolve, wait);
        });
      }
    };
    control.current.hurry = hurry;
    document.addEventListener("visibilitychange", hurry);
    addEventListener("online", hurry);
    void loop();
    return () => {
      isLive = false;
      document.removeEventListener("visibilitychange", hurry);
      removeEventListener("online", hurry);
    };
  }, [read, whileHidden, busyMs, quietMs]);

  useEffect(() => {
    if (control.current.version !== version) control.current.hurry();
    control.current.version = version;
  }, [version]);

  return { ...state, refresh: useCallback(() => control.current.hurry(), []) };
}

export function useFetched<T>(tool: "workflow-runs" | "workflow-view" | "workflow-events", input: object, schedule: Schedule<T>): Polled<T> {
  const link = useLink();
  const request = JSON.stringify(input);
  const read = useCallback(() => link.ask<T>(tool, JSON.parse(request)), [link, tool, request]);
  return usePoll(read, schedule);
}

/**
 * Keeps polling in a hidden tab, because the tab's title counts the runs that wait for a person.
 */
export function useRuns(input: object): Polled<RunList> {
  const rate = ({ runs }: RunList) => (runs.length === 0 || runs.some((run) => run.status === "running") ? "busy" : "quiet");
  return useFetched("workflow-runs", input, { rate, whileHidden: true });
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
  return usePoll(read, { rate: (board) => (board.status === "running" ? "busy" : "quiet") });
}
