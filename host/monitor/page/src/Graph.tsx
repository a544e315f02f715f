// The phases in their order, each with its calls.

import { memo } from "preact/compat";

import { costOf, duration, number, stuckMs, timeTaken, totalCost, workerOf } from "./format.ts";
import { Empty, Sign, type State, moveFocus } from "./parts.tsx";
import type { View } from "./Run.tsx";
import type { Call, Timestamp } from "./wire.ts";

/** A phase with more calls shows each as a square, and names only those that need attention. */
const MOST_NAMED = 12;
/** The most calls named for each kind that needs attention, so that no kind crowds out another. */
const MOST_NAMED_OF_A_KIND = 6;
const MOST_SQUARES = 2000;
const MOST_PHASES = 200;

export function Graph(view: View) {
  const { calls, plannedPhases, phases, status } = view.board;
  const byPhase = Map.groupBy(calls, (call) => call.phase ?? "");
  const titles = [...new Set([...(byPhase.has("") ? [""] : []), ...(plannedPhases ?? []), ...phases, ...byPhase.keys()])];
  if (titles.length === 0) return <Empty title={status === "running" ? "No calls yet" : "This run made no calls"} />;
  return (
    <>
      <ol class="graph">
        {titles.slice(0, MOST_PHASES).map((title) => (
          <Phase key={title} {...view} title={title} calls={byPhase.get(title) ?? []} isAlone={titles.length === 1} />
        ))}
      </ol>
      {titles.length > MOST_PHASES && <p class="muted">The calls of the later phases are in the timeline.</p>}
    </>
  );
}

function Phase({ title, calls, isAlone, ...view }: View & { title: string; calls: Call[]; isAlone: boolean }) {
  const { board, stateOf, place, go, open } = view;
  const byState = Map.groupBy(calls, stateOf);
  const isCrowded = calls.length > MOST_NAMED;
  const urgent = isCrowded ? urgentKinds(byState, board.now) : [];
  const named = isCrowded ? urgent.flatMap(({ calls }) => calls.slice(0, MOST_NAMED_OF_A_KIND)) : byLineage(calls);
  const cost = totalCost(calls.map((call) => call.usage));
  const isCurrent = board.status === "running" && (byState.has("running") || byState.has("waiting"));
  const isAhead = calls.length === 0 && !board.phases.includes(title);
  return (
    <li class={["phase", isCrowded && "crowded", isCurrent && "current", isAhead && "ahead"].filter(Boolean).join(" ")}>
      <h2>
        <span class="name">{title || (isAlone ? "Calls" : "Outside any phase")}</span>
        {calls.length > 0 && (
          <small>
            {number(byState.get("done")?.length ?? 0)}/{number(calls.length)}
            {Boolean(cost.cost) && ` · ${costOf(cost)}`}
          </small>
        )}
      </h2>
      {calls.length === 0 && <p class="muted">{isAhead ? "Not reached" : "No calls"}</p>}
      <div class="nodes" onKeyDown={moveFocus}>
        {named.map((call, row) => (
          <Node key={call.callIndex} {...view} call={call} isFirst={row === 0} isBranch={!isCrowded && calls.some((other) => other.callIndex === call.follows)} />
        ))}
      </div>
      <p class="links">
        {urgent
          .filter(({ calls }) => calls.length > MOST_NAMED_OF_A_KIND)
          .map(({ kind, calls }) => (
            <button key={kind} class="link" onClick={() => go({ tab: "Timeline", state: kind, find: title })}>
              {number(calls.length - MOST_NAMED_OF_A_KIND)} more {kind}
            </button>
          ))}
      </p>
      {isCrowded && (
        <div class="squares" role="group" aria-label={`The calls of ${title || "the run"}`} onKeyDown={moveFocus}>
          {calls.slice(0, MOST_SQUARES).map((call, row) => (
            <Square key={call.callIndex} call={call} state={stateOf(call)} isOpen={call.callIndex === place.call} isFirst={row === 0} open={open} />
          ))}
        </div>
      )}
      {calls.length > MOST_SQUARES && <p class="muted">{number(calls.length - MOST_SQUARES)} more are in the timeline.</p>}
    </li>
  );
}

/** The calls that a crowded phase names, with the most pressing first. */
function urgentKinds(byState: Map<State, Call[]>, now: Timestamp): { kind: string; calls: Call[] }[] {
  const running = byState.get("running") ?? [];
  return [
    { kind: "waiting", calls: byState.get("waiting") ?? [] },
    { kind: "idle", calls: running.filter((call) => stuckMs(call, now) > 0).sort((a, b) => stuckMs(b, now) - stuckMs(a, now)) },
    { kind: "failed", calls: byState.get("failed") ?? [] },
    { kind: "running", calls: running.filter((call) => stuckMs(call, now) === 0) },
  ];
}

/** Puts each follow-up and fork under the turn that it goes on from. */
function byLineage(calls: Call[]): Call[] {
  const byParent = Map.groupBy(calls, (call) => calls.find((other) => other.callIndex === call.follows));
  const under = (parent?: Call): Call[] => (byParent.get(parent) ?? []).flatMap((call) => [call, ...under(call)]);
  return under(undefined);
}

interface SquareProps {
  call: Call;
  state: State;
  isOpen: boolean;
  isFirst: boolean;
  open(callIndex: number): void;
}

const Square = memo(({ call, state, isOpen, isFirst, open }: SquareProps) => (
  <button class={state} title={`${call.label}: ${state}`} aria-current={isOpen} tabIndex={isFirst ? 0 : -1} onClick={() => open(call.callIndex)} />
));

/** As in "fork of plan". */
function lineageOf({ follows, isFork, merges }: Call, callAt: View["callAt"]): string | undefined {
  const labelOf = (callIndex: number) => callAt(callIndex)?.label ?? `call ${callIndex}`;
  if (follows !== undefined) return `${isFork ? "fork of" : "follow-up to"} ${labelOf(follows)}`;
  return merges.length > 0 ? `merges ${merges.map(labelOf).join(", ")}` : undefined;
}

function Node({ board, stateOf, callAt, place, open, call, isFirst, isBranch }: View & { call: Call; isFirst: boolean; isBranch: boolean }) {
  const state = stateOf(call);
  const stuck = state === "running" ? stuckMs(call, board.now) : 0;
  const doing = state === "waiting" ? "needs an answer" : call.isAttached ? "open in a terminal" : state === "cancelled" ? state : (call.errorCode ?? call.activity?.replace(/^tool /, ""));
  const lineage = lineageOf(call, callAt);
  return (
    <button class={isBranch ? "node branch" : "node"} aria-current={call.callIndex === place.call} tabIndex={isFirst ? 0 : -1} onClick={() => open(call.callIndex)}>
      <Sign state={state} />
      <span class="label">{call.label}</span>
      <small class="time">{call.replay ? "replayed" : timeTaken(call, board.now)}</small>
      <small class="about">
        {stuck > 0 && <span class="idle">idle {duration(stuck)} · </span>}
        {[workerOf(call), doing].filter(Boolean).join(" · ")}
      </small>
      {lineage && (
        <small class="about lineage" title={lineage}>
          {lineage}
        </small>
      )}
    </button>
  );
}
