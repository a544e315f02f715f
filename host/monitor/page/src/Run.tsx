// One run: its heading, what it needs from a person, its tabs, and the call that is open.

import { useCallback, useEffect, useMemo, useRef } from "preact/hooks";

import { type Reply, TargetContext } from "./actions.tsx";
import { CallPanel } from "./CallPanel.tsx";
import { withoutCode } from "./format.ts";
import { Graph } from "./Graph.tsx";
import { Heading } from "./Heading.tsx";
import { Refusal } from "./link.ts";
import { Notices } from "./Notices.tsx";
import { Empty, type State, moveFocus } from "./parts.tsx";
import type { Go, Place } from "./place.ts";
import { useBoard } from "./poll.ts";
import { Questions } from "./Questions.tsx";
import { Events, Log, Result } from "./Records.tsx";
import { Timeline } from "./Timeline.tsx";
import { Totals } from "./Totals.tsx";
import type { Board, Call } from "./wire.ts";
import { Worktrees } from "./Worktrees.tsx";

/** What each view of a run is given. */
export interface View {
  board: Board;
  stateOf(call: Call): State;
  callAt(callIndex: number): Call | undefined;
  place: Place;
  go: Go;
  open(callIndex: number): void;
}

const TABS = { Graph, Timeline, Totals, Worktrees, Log, Result, Events };
type Tab = keyof typeof TABS;
const TAB_NAMES = Object.keys(TABS) as Tab[];

interface Props {
  runId: string;
  place: Place;
  go: Go;
  announce(reply?: Reply): void;
  onName(name?: string): void;
  /** Something has changed that the list of runs shows too. */
  onChange(): void;
}

export function Run({ runId, place, go, announce, onName, onChange }: Props) {
  const { value: board, error, refresh } = useBoard(runId);
  const target = useMemo(() => ({ runId, refresh, announce }), [runId, refresh, announce]);

  const opener = useRef<HTMLElement>(null);
  const open = useCallback(
    (call: number) => {
      if (!document.activeElement?.closest("aside")) opener.current = document.activeElement as HTMLElement;
      go({ runId, call });
    },
    [go, runId],
  );
  useEffect(() => {
    if (place.call === undefined) opener.current?.focus({ preventScroll: true });
  }, [place.call]);

  const [name, status, needs] = [board?.workflowName, board?.status, board?.waiting.length];
  useEffect(() => onName(name), [name, onName]);
  useEffect(() => onChange(), [status, needs, onChange]);

  const asking = board && [...board.permissions, ...board.checkpoints].map((question) => question.callIndex).join();
  const stateOf = useMemo(() => {
    const askers = new Set(asking?.split(","));
    return (call: Call) => (askers.has(String(call.callIndex)) ? "waiting" : call.isCancelled ? "cancelled" : call.state);
  }, [asking]);
  const calls = board?.calls;
  const callAt = useMemo(() => {
    const byIndex = new Map(calls?.map((call) => [call.callIndex, call]));
    return (callIndex: number) => byIndex.get(callIndex);
  }, [calls]);

  if (error instanceof Refusal || !board) {
    return <main>{error instanceof Refusal ? <Empty title="This run cannot be shown">{withoutCode(error)}</Empty> : <Empty title="Loading…" />}</main>;
  }

  const view: View = { board, stateOf, callAt, place, go, open };
  const counts: Partial<Record<Tab, number>> = { Worktrees: board.worktrees.length, Log: board.logLines + board.warnings.length };
  const tab = TAB_NAMES.find((name) => name === place.tab) ?? "Graph";
  const Panel = TABS[tab];
  const call = place.call === undefined ? undefined : callAt(place.call);
  return (
    <TargetContext.Provider value={target}>
      <main>
        <Heading {...view} />
        <div class="notices">
          <Notices {...view} />
          <Questions {...view} />
        </div>
        <div class="tabs" role="tablist" onKeyDown={moveFocus}>
          {TAB_NAMES.map((name) => (
            <button key={name} role="tab" aria-selected={name === tab} tabIndex={name === tab ? 0 : -1} onClick={() => go({ tab: name === "Graph" ? undefined : name })}>
              {name}
              {counts[name] ? <small>{counts[name]}</small> : null}
            </button>
          ))}
        </div>
        <div class="panel" role="tabpanel" aria-label={tab}>
          <Panel key={board.attempt} {...view} />
        </div>
      </main>
      {call && <CallPanel key={`${board.attempt}.${call.callIndex}`} {...view} call={call} />}
    </TargetContext.Provider>
  );
}
