// The table at the top of a call: who worked on it, for how long, and at what cost.

import { clock, costOf, duration, idleMs, modelOf, number, timeTaken, tokensOf, totalCost, workerOf } from "./format.ts";
import type { View } from "./Run.tsx";
import type { Call, CallDetail } from "./wire.ts";

const REPLAYS = { reused: "Yes, from an earlier run or attempt", journal: "Yes, from the journal on a resume" };
const MOST_LINKS = 20;

export function Facts({ board, stateOf, callAt, open, call, detail }: View & { call: Call; detail?: CallDetail }) {
  const links = (indexes: (number | null | undefined)[]) => {
    const calls = indexes.flatMap((index) => (typeof index === "number" && callAt(index)) || []);
    return (
      calls.length > 0 && (
        <span class="links">
          {calls.slice(0, MOST_LINKS).map(({ callIndex, label }) => (
            <button key={callIndex} class="link" onClick={() => open(callIndex)}>
              {label}
            </button>
          ))}
          {calls.length > MOST_LINKS && `and ${number(calls.length - MOST_LINKS)} more`}
        </span>
      )
    );
  };

  // A reused call cost nothing this time, so it shows what the work cost when it was done.
  const original = detail?.original;
  const spend = original?.usageByModel ?? detail?.usageByModel ?? [];
  const sum = (name: "input" | "output" | "total") => spend.reduce((sum, part) => sum + part[name], 0);
  const tokens = tokensOf({ total: sum("total"), partial: spend.some((part) => part.partial) });
  const origin = original && (original.runId === board.runId ? `attempt ${original.attempt}` : `run ${original.runId}`);
  const isAgent = call.kind === "agent";
  const facts = {
    State: stateOf(call),
    Phase: call.phase,
    [isAgent ? "Model" : "Kind"]: spend.map(modelOf).join(", ") || workerOf(call),
    Worker: call.worker,
    Time: call.startedAt && `${timeTaken(call, board.now)}, from ${clock(call.startedAt)}`,
    Idle: isAgent && call.state === "running" && duration(idleMs(call, board.now)),
    Tokens: spend.length > 0 && `${tokens} (${number(sum("input"))} in, ${number(sum("output"))} out)`,
    Cost: spend.length > 0 && costOf(totalCost(spend)) + (origin ? `, spent in ${origin}` : ""),
    Replayed: call.replay ? REPLAYS[call.replay] : detail?.reuse && `No: ${detail.reuse}`,
    "Answered by": call.kind === "checkpoint" && detail?.source && (detail.source === "headless-default" ? "Nobody: it took its default" : "A person or a caller"),
    Session: detail?.session && <code title={detail.session.cwd}>{detail.session.id}</code>,
    [call.isFork ? "Fork of" : "Follow-up to"]: links([call.follows]),
    "Continued by": links(board.calls.filter((other) => other.follows === call.callIndex).map((other) => other.callIndex)),
    Merges: links(call.merges),
    "Made after": detail?.follows !== call.follows && links([detail?.follows]),
  };
  return (
    <dl class="facts">
      {Object.entries(facts)
        .filter(([, value]) => value)
        .flatMap(([name, value]) => [<dt key={name}>{name}</dt>, <dd key={`${name} is`}>{value}</dd>])}
    </dl>
  );
}
