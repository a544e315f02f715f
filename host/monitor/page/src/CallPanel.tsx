// One call in full.

import { useEffect, useRef } from "preact/hooks";

import { clock, costOf, duration, idleMs, number, timeTaken, tokensOf, workerOf } from "./format.ts";
import { DangerButton, Loaded, Quote, Sign } from "./parts.tsx";
import { useFetched } from "./poll.ts";
import type { View } from "./Run.tsx";
import type { Call, CallDetail } from "./wire.ts";
import { Changes } from "./Worktrees.tsx";

const REPLAYS = { reused: "Yes, from an earlier run or attempt", journal: "Yes, from the journal on a resume" };
const ASKED = { agent: "Prompt", checkpoint: "Question", tool: "Input" };

export function CallPanel({ call, onClose, ...view }: View & { call: Call; onClose(): void }) {
  const { board, stateOf, act, isBlocked } = view;
  const { callIndex, state } = call;
  const version = state === "running" ? board.lastEvent : state;
  const detail = useFetched<CallDetail>("workflow-view", { of: "call", runId: board.runId, callIndex }, version);
  const panel = useRef<HTMLElement>(null);
  useEffect(() => panel.current?.focus(), []);
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => event.key === "Escape" && onClose();
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, [onClose]);

  const tree = board.worktrees.findLast((tree) => tree.callIndex === callIndex && tree.label === call.label);
  const canCancel = call.kind !== "checkpoint" && (state === "running" || state === "queued");
  return (
    <aside ref={panel} tabIndex={-1} aria-label={`Call ${callIndex}`}>
      <div class="title">
        <Sign state={stateOf(call)} />
        <h2>{call.label}</h2>
        <div class="buttons">
          {canCancel && <DangerButton label="Cancel call" confirm="Cancel it now" disabled={isBlocked} onConfirm={() => act({ action: "cancel", callIndex })} />}
          <button onClick={onClose}>Close</button>
        </div>
      </div>
      <Facts {...view} call={call} detail={detail.value} />
      <Loaded from={detail}>{(detail) => <Story call={call} detail={detail} />}</Loaded>
      {tree && (
        <>
          <h3>Changes</h3>
          <Changes tree={tree} />
        </>
      )}
    </aside>
  );
}

function Facts({ board, stateOf, open, call, detail }: View & { call: Call; detail?: CallDetail }) {
  const before = board.calls.find((other) => other.callIndex === detail?.follows);
  const isAgent = call.kind === "agent";
  const split = detail && call.usage.total > 0 ? ` (${number(detail.usage.input)} in, ${number(detail.usage.output)} out)` : "";
  const facts = {
    State: stateOf(call),
    Phase: call.phase,
    [isAgent ? "Agent" : "Kind"]: workerOf(call),
    Started: call.startedAt && clock(call.startedAt),
    Time: timeTaken(call, board.now),
    Idle: isAgent && call.state === "running" && duration(idleMs(call, board.now)),
    Tokens: isAgent && tokensOf(call.usage) + split,
    Cost: isAgent && call.usage.total > 0 && costOf(call.usage),
    Replayed: call.replay ? REPLAYS[call.replay] : detail?.reuse ? `No: ${detail.reuse}` : "No",
    "Answered by": call.kind === "checkpoint" && detail?.source && (detail.source === "headless-default" ? "Nobody: it took its default" : "A person or a caller"),
    Session: detail?.session && <code>{detail.session.id}</code>,
    Follows: before && (
      <button class="link" onClick={() => open(before.callIndex)}>
        {before.label}
      </button>
    ),
  };
  return (
    <dl class="facts">
      {Object.entries(facts)
        .filter(([, value]) => value)
        .flatMap(([name, value]) => [<dt key={name}>{name}</dt>, <dd key={`${name} is`}>{value}</dd>])}
    </dl>
  );
}

function Story({ call, detail: { prompt, steps, result, error } }: { call: Call; detail: CallDetail }) {
  return (
    <>
      {error && (
        <section class="notice failed">
          <h3>Error: {error.code}</h3>
          <pre tabIndex={0}>{[error.reason, error.output].filter(Boolean).join("\n\nIts agent had said:\n")}</pre>
        </section>
      )}
      <h3>{ASKED[call.kind]}</h3>
      <Quote of={prompt} />
      {result && (
        <>
          <h3>Result</h3>
          <Quote of={result} />
        </>
      )}
      {steps.length > 0 && (
        <>
          <h3>Activity</h3>
          <ol class="steps">
            {steps.map(({ at, kind, text }, place) => (
              <li key={place} class={kind}>
                <small>{clock(at)}</small>
                <span>{text}</span>
              </li>
            ))}
          </ol>
        </>
      )}
    </>
  );
}
