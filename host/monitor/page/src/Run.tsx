// One run: its heading, what it needs from a person, its tabs, and the call that is open.

import { useCallback, useEffect, useMemo, useRef, useState } from "preact/hooks";

import { CallPanel } from "./CallPanel.tsx";
import { withoutCode } from "./format.ts";
import { Graph } from "./Graph.tsx";
import { Heading } from "./Heading.tsx";
import { useLink } from "./link.ts";
import { Notices } from "./Notices.tsx";
import { Empty, type State, moveFocus } from "./parts.tsx";
import { isOutage, useBoard } from "./poll.ts";
import { Events, Log, Result } from "./Records.tsx";
import { Timeline } from "./Timeline.tsx";
import { Totals } from "./Totals.tsx";
import type { Action, Board, Call } from "./wire.ts";
import { Worktrees } from "./Worktrees.tsx";

/** What each view of a run is given. */
export interface View {
  board: Board;
  stateOf(call: Call): State;
  /** The index of the call that is open. */
  opened?: number;
  open(callIndex: number): void;
  act(action: Action): void;
  /** An action is under way, or the server cannot be reached. */
  isBlocked: boolean;
}

const TABS = { Graph, Timeline, Totals, Worktrees, Log, Result, Events };
type Tab = keyof typeof TABS;

export function Outage({ onRetry }: { onRetry(): void }) {
  return (
    <div class="outage" role="alert">
      <span>
        <strong>Disconnected.</strong> This may be out of date. {useLink().advice}
      </span>
      <button onClick={onRetry}>Try now</button>
    </div>
  );
}

export function Run({ runId, onChange }: { runId: string; onChange(): void }) {
  const link = useLink();
  const { value: board, error, refresh } = useBoard(runId);
  const [tab, setTab] = useState<Tab>("Graph");
  const [opened, setOpened] = useState<number>();
  const [isActing, setActing] = useState(false);
  const [problem, setProblem] = useState<string>();
  const opener = useRef<HTMLElement>(null);

  const open = useCallback((callIndex: number) => {
    if (!document.activeElement?.closest("aside")) opener.current = document.activeElement as HTMLElement;
    setOpened(callIndex);
  }, []);
  useEffect(() => {
    if (opened === undefined) opener.current?.focus();
  }, [opened]);

  // An action often removes its own button.
  const actor = useRef<Element>(null);
  useEffect(() => {
    if (actor.current?.isConnected !== false) return;
    actor.current = null;
    if (document.hasFocus() && document.activeElement === document.body) document.querySelector<HTMLElement>("main h1")?.focus({ preventScroll: true });
  });

  const [name, status] = [board?.workflowName, board?.status];
  useEffect(() => {
    if (name) document.title = `${name} · agentprism`;
    onChange();
  }, [name, status, onChange]);

  const asking = board?.permissions.map((permission) => permission.callIndex).join();
  const stateOf = useMemo(() => {
    const askers = new Set(asking?.split(","));
    const isOpen = (call: Call) => call.state !== "done" && call.state !== "failed";
    return (call: Call) => (askers.has(String(call.callIndex)) || (call.kind === "checkpoint" && isOpen(call)) ? "waiting" : call.state);
  }, [asking]);

  async function act(action: Action) {
    actor.current = document.activeElement;
    setActing(true);
    setProblem(undefined);
    await link.ask("workflow-control", { runId, ...action }).catch((error: Error) => setProblem(withoutCode(error)));
    setActing(false);
    refresh();
  }

  const outage = isOutage(error) && <Outage onRetry={refresh} />;
  if (!board || (error && !outage)) {
    return (
      <main>
        {outage}
        {error ? <Empty title="This run cannot be shown">{withoutCode(error)}</Empty> : <Empty title="Loading…" />}
      </main>
    );
  }

  const view: View = { board, stateOf, opened, open, act, isBlocked: isActing || Boolean(outage) };
  const counts: Partial<Record<Tab, number>> = { Worktrees: board.worktrees.length, Log: board.log.totalLines + board.warnings.length };
  const Panel = TABS[tab];
  const call = board.calls.find((call) => call.callIndex === opened);
  return (
    <>
      <main>
        {outage}
        <Heading {...view} />
        {problem && (
          <section class="notice failed" role="alert">
            <p>{problem}</p>
            <button onClick={() => setProblem(undefined)}>Dismiss</button>
          </section>
        )}
        <Notices {...view} />
        <div class="tabs" role="tablist" onKeyDown={moveFocus}>
          {(Object.keys(TABS) as Tab[]).map((name) => (
            <button key={name} role="tab" aria-selected={name === tab} tabIndex={name === tab ? 0 : -1} onClick={() => setTab(name)}>
              {name}
              {counts[name] ? <small>{counts[name]}</small> : null}
            </button>
          ))}
        </div>
        <div class="panel" role="tabpanel" aria-label={tab}>
          <Panel {...view} />
        </div>
      </main>
      {call && <CallPanel key={`${board.attempt}.${call.callIndex}`} {...view} call={call} onClose={() => setOpened(undefined)} />}
    </>
  );
}
