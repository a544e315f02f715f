// The phases in their order, each with its calls.

import { memo } from "preact/compat";

import { costOf, totalCost, duration, idleMs, number, timeTaken, workerOf } from "./format.ts";
import { Empty, Sign, type State, moveFocus } from "./parts.tsx";
import type { View } from "./Run.tsx";
import type { Call } from "./wire.ts";

/** A phase with more calls shows each as a square, and names only those that need attention. */
const MOST_NAMED = 12;
const MOST_NAMED_OF_A_CROWD = 8;
const MOST_SQUARES = 2000;
const MOST_PHASES = 200;
const NOTABLE_IDLE_MS = 15_000;
const ATTENTION: State[] = ["waiting", "running", "failed"];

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
  const { board, stateOf, opened, open } = view;
  const byState = Map.groupBy(calls, stateOf);
  const isCrowded = calls.length > MOST_NAMED;
  const named = isCrowded ? ATTENTION.flatMap((state) => byState.get(state) ?? []).slice(0, MOST_NAMED_OF_A_CROWD) : calls;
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
        {named.map((call, place) => (
          <Node key={call.callIndex} {...view} call={call} isFirst={place === 0} />
        ))}
      </div>
      {isCrowded && (
        <div class="squares" role="group" aria-label={`The calls of ${title || "the run"}`} onKeyDown={moveFocus}>
          {calls.slice(0, MOST_SQUARES).map((call, place) => (
            <Square key={call.callIndex} call={call} state={stateOf(call)} isOpen={call.callIndex === opened} isFirst={place === 0} open={open} />
          ))}
        </div>
      )}
      {calls.length > MOST_SQUARES && <p class="muted">{number(calls.length - MOST_SQUARES)} more are in the timeline.</p>}
    </li>
  );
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

function Node({ board, stateOf, opened, open, call, isFirst }: View & { call: Call; isFirst: boolean }) {
  const [state, idle] = [stateOf(call), idleMs(call, board.now)];
  const doing = state === "waiting" ? "needs an answer" : (call.errorCode ?? call.activity?.replace(/^tool /, ""));
  return (
    <button class="node" aria-current={call.callIndex === opened} tabIndex={isFirst ? 0 : -1} onClick={() => open(call.callIndex)}>
      <Sign state={state} />
      <span class="name">{call.label}</span>
      <small class="time">{call.replay ? "replayed" : timeTaken(call, board.now)}</small>
      <small class="about">
        {state === "running" && idle >= NOTABLE_IDLE_MS && <span class="idle">idle {duration(idle)} · </span>}
        {[workerOf(call), doing].filter(Boolean).join(" · ")}
      </small>
    </button>
  );
}
