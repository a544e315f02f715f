// A run's name, its buttons and its figures.

import { useContext } from "preact/hooks";

import { useActions } from "./actions.tsx";
import { TroubleContext } from "./connection.ts";
import { between, costOf, dollars, duration, folderName, moment, number, tokens, tokensOf } from "./format.ts";
import { ActionButton, DangerButton, type State, wordFor } from "./parts.tsx";
import type { View } from "./Run.tsx";
import type { Board } from "./wire.ts";

const ORDER: State[] = ["done", "failed", "running", "waiting", "unfinished", "cancelled", "queued"];

function standingOf({ status, isPausing, failures, waiting, resumesAt }: Board): [text: string, tone: State] {
  if (failures) return [`${wordFor(status)} with failures`, "failed"];
  if (status === "running" && waiting.length > 0) return ["waiting", "waiting"];
  if (resumesAt) return [`paused until ${moment(resumesAt)}`, status];
  return [isPausing ? "pausing" : wordFor(status), status];
}

export function RunStatus({ board }: { board: Board }) {
  const [text, tone] = standingOf(board);
  const isStale = useContext(TroubleContext) !== undefined;
  return <span class={`pill ${isStale ? "queued" : tone}`}>{isStale ? `${text} when last seen` : text}</span>;
}

export function Heading({ board, stateOf }: View) {
  const { act, isBlocked, feedback } = useActions();
  const { status, calls, tokenUsage, limits } = board;
  const byState = Map.groupBy(calls, stateOf);
  const shares = ORDER.map((state) => ({ state, count: byState.get(state)?.length ?? 0 })).filter(({ count }) => count > 0);
  const isRunning = status === "running";
  // These pauses have a notice, whose own button resumes the run.
  const needsMore = board.checkpoints.length > 0 || board.approvals;
  const hasFailures = status === "failed" || (!isRunning && byState.has("failed")) || Boolean(board.failures?.deniedCalls);
  return (
    <header>
      <div class="title">
        <h1 tabIndex={-1}>{board.workflowName}</h1>
        <span role="status">
          <RunStatus board={board} />
        </span>
        {board.mock && <span class="pill paused">mock answers</span>}
        <div class="buttons">
          {isRunning && (
            <ActionButton disabled={isBlocked || board.isPausing} title="Start no more calls, and let the running ones finish" onPress={() => act({ action: "pause" })}>
              Pause
            </ActionButton>
          )}
          {(status === "paused" || status === "aborted") && !needsMore && (
            <ActionButton class={board.pauseReason === "budget" ? "" : "primary"} disabled={isBlocked} onPress={() => act({ action: "resume" })}>
              Resume
            </ActionButton>
          )}
          {hasFailures && (
            <ActionButton disabled={isBlocked} title="Run the failed calls again, and reuse the others" onPress={() => act({ action: "resume", retryFailed: true })}>
              Retry failed
            </ActionButton>
          )}
          {(isRunning || status === "paused") && <DangerButton label="Stop" confirm="Stop now" disabled={isBlocked} onConfirm={() => act({ action: "stop" })} />}
        </div>
      </div>
      {feedback}
      <p class="muted" title={board.projectDir}>
        <code>{board.runId}</code> in {folderName(board.projectDir)}
        {board.attempt > 1 && ` · attempt ${board.attempt}`}
      </p>
      <dl class="figures">
        <Figure name="Calls done" value={number(byState.get("done")?.length ?? 0)} of={number(calls.length)} />
        <Figure name="Elapsed" value={duration(between(board.startedAt, board.endedAt ?? board.now))} />
        <Figure name="Tokens" value={tokensOf(tokenUsage, tokens)} />
        <Figure name="Cost" value={tokenUsage.total > 0 || limits.maxCost ? costOf(tokenUsage) : "–"} of={limits.maxCost ? dollars(limits.maxCost) : undefined} />
      </dl>
      <div class="progress" aria-hidden="true">
        {shares.map(({ state, count }) => (
          <span key={state} class={state} style={{ flexGrow: count }} />
        ))}
      </div>
      <p class="legend">
        {shares.map(({ state, count }) => (
          <span key={state} class={state}>
            {number(count)} {state}
          </span>
        ))}
      </p>
    </header>
  );
}

function Figure({ name, value, of }: { name: string; value: string; of?: string }) {
  return (
    <div>
      <dt>{name}</dt>
      <dd>
        {value}
        {of && <small> of {of}</small>}
      </dd>
    </div>
  );
}
