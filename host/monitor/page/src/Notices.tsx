// Why a run has stopped, and how a person can make it go on.

import { useRef } from "preact/hooks";

import { useActions } from "./actions.tsx";
import { between, duration, moment, sentence } from "./format.ts";
import { ActionButton } from "./parts.tsx";
import type { View } from "./Run.tsx";
import { useIsSettled } from "./settling.ts";
import type { Failures, PauseReason, Terms } from "./wire.ts";

const MOST_NAMED = 3;
const PAUSES: Partial<Record<PauseReason, string>> = {
  auth_required: "An agent needs a login",
  usage_limit: "A quota is spent",
  approval_required: "The script needs your approval",
  budget: "A cap has paused the run",
  backend_missing: "An agent's program is missing",
  host_fault: "This machine cannot run a call",
  cluster: "The cluster cannot run a call",
  failing: "Every call is failing",
  restarting: "A call is being restarted",
  interrupted: "The run was interrupted",
  persistence_error: "The store cannot be written",
};

export function Notices(view: View) {
  const { board } = view;
  const pause = board.pauseReason && PAUSES[board.pauseReason];
  const halted = board.isPausing && board.calls.find((call) => call.state === "unfinished" && call.kind !== "checkpoint" && call.activity);
  return (
    <>
      {board.failures && <Incomplete {...view} failures={board.failures} />}
      {board.status === "failed" && (
        <section class="notice failed">
          <h2>The run failed: {board.errorCode}</h2>
          <pre tabIndex={0}>{board.reason}</pre>
          <FailedCalls {...view} />
        </section>
      )}
      {pause && (
        <section class="notice paused" aria-label="Pause">
          <h2>{pause}</h2>
          {board.approvals ? <Approvals key={board.approvals.map(({ id }) => id).join()} approvals={board.approvals} /> : <p>{sentence(board.detail ?? "")}</p>}
          {board.pauseReason === "failing" && (
            <>
              <FailedCalls {...view} />
              <p>“Retry failed” runs the failed calls again. “Resume” goes on without them.</p>
            </>
          )}
          {board.resumesAt ? (
            <p>
              The run will resume by itself on {moment(board.resumesAt)}, in {duration(between(board.now, board.resumesAt))}.
            </p>
          ) : (
            board.resetHint && <p>The quota resets on {moment(board.resetHint)}.</p>
          )}
          {board.pauseReason === "budget" && <NewCaps {...view} />}
        </section>
      )}
      {halted && (
        <section class="notice paused">
          <h2>The run will pause when its running calls have finished</h2>
          <p>{halted.activity}</p>
        </section>
      )}
    </>
  );
}

function Incomplete({ failures, ...view }: View & { failures: Failures }) {
  const { summary, retry, failedCalls, deniedCalls, lapses } = failures;
  return (
    <section class="notice failed">
      <h2>The run completed with failures: {summary}</h2>
      <FailedCalls {...view} />
      {lapses.length > 0 && <pre tabIndex={0}>{lapses.map(({ message }) => message).join("\n")}</pre>}
      <p>
        {failedCalls + deniedCalls > 0 ? "“Retry failed” runs those calls again, as does " : "Mend the script, and then use "}
        <code>{retry}</code>
      </p>
    </section>
  );
}

/**
 * Links to the latest failed calls, since a script often fails on the `null` that a failed call
 * gave it.
 */
function FailedCalls({ board, stateOf, open }: View) {
  const failed = board.calls.filter((call) => stateOf(call) === "failed").slice(-MOST_NAMED);
  return failed.map((call) => (
    <button key={call.callIndex} class="link" onClick={() => open(call.callIndex)}>
      The call “{call.label}” failed with {call.errorCode}
    </button>
  ));
}

function Approvals({ approvals }: { approvals: Terms[] }) {
  const { act, isBlocked, feedback } = useActions({ outlives: true });
  const [buttons, isSettled] = useIsSettled<HTMLDivElement>();
  return (
    <>
      <pre class="whole">{approvals.map(({ subject, details }) => [subject, ...details].join("\n  ")).join("\n")}</pre>
      <div ref={buttons} class="buttons">
        <ActionButton class="primary" disabled={isBlocked || !isSettled} onPress={() => act({ action: "resume", approve: approvals.map(({ id }) => id) })}>
          Approve and resume
        </ActionButton>
      </div>
      {feedback}
    </>
  );
}

const CAPS = [
  { name: "maxCost", label: "Cap in dollars", step: "any", min: 0.0001 },
  { name: "maxTokens", label: "Cap in output tokens", step: "1", min: 1 },
] as const;

/** The server judges whether a cap is high enough, and whether the policy allows it. */
function NewCaps({ board: { limits } }: View) {
  const { act, isBlocked, feedback } = useActions();
  const row = useRef<HTMLDivElement>(null);
  function raise() {
    const fields = [...row.current!.querySelectorAll("input")];
    if (isBlocked || !fields.every((field) => field.reportValidity())) return;
    void act({ action: "resume", ...Object.fromEntries(fields.map((field) => [field.name, field.valueAsNumber])) });
  }
  return (
    <>
      <div ref={row} class="buttons">
        {CAPS.filter(({ name }) => limits[name]).map(({ name, label, step, min }) => (
          <label key={name}>
            {label} <input type="number" required name={name} step={step} min={min} defaultValue={limits[name]} onKeyDown={(event) => event.key === "Enter" && !event.repeat && raise()} />
          </label>
        ))}
        <ActionButton class="primary" disabled={isBlocked} onPress={raise}>
          Raise and resume
        </ActionButton>
      </div>
      {feedback}
    </>
  );
}
