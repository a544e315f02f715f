// Why a run has stopped, and what it needs from a person.

import { useEffect, useState } from "preact/hooks";

import { moment } from "./format.ts";
import { ActionButton } from "./parts.tsx";
import type { View } from "./Run.tsx";
import type { Failures, PendingPermission, Question } from "./wire.ts";

const MOST_NAMED = 3;
/** How long a question cannot be answered after it has moved, perhaps to under the pointer. */
const SETTLING_MS = 500;
const PAUSES: Record<string, string> = {
  auth_required: "An agent needs a login",
  usage_limit: "A quota is spent",
  approval_required: "The script needs your approval",
  budget: "The run has reached its cap",
  backend_missing: "An agent's program is missing",
  failing: "Every call is failing",
  interrupted: "The run was interrupted",
  persistence_error: "The store cannot be written",
};

export function Notices(view: View) {
  const { board } = view;
  const pause = PAUSES[board.pauseReason ?? ""];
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
        <section class="notice paused">
          <h2>{pause}</h2>
          {board.approvals ? <Approvals {...view} /> : <p>{board.detail}</p>}
          {board.pauseReason === "failing" && (
            <>
              <FailedCalls {...view} />
              <p>“Retry failed” runs the failed calls again. “Resume” goes on without them.</p>
            </>
          )}
          {board.resetHint && <p>The quota resets on {moment(board.resetHint)}.</p>}
          {board.resumesAt && <p>The run will resume by itself on {moment(board.resumesAt)}.</p>}
          {board.pauseReason === "budget" && <NewCaps {...view} />}
        </section>
      )}
      {halted && (
        <section class="notice paused">
          <h2>The run will pause when its running calls have finished</h2>
          <p>{halted.activity}</p>
        </section>
      )}
      {board.checkpoints.map((checkpoint, place) => (
        <CheckpointForm key={checkpoint.callIndex} {...view} checkpoint={checkpoint} place={place} />
      ))}
      {board.permissions.map((permission, place) => (
        <PermissionForm key={permission.permissionId} {...view} permission={permission} place={board.checkpoints.length + place} />
      ))}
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

function useIsSettled(place: number): boolean {
  const [settled, setSettled] = useState<number>();
  useEffect(() => {
    const timer = setTimeout(() => setSettled(place), SETTLING_MS);
    return () => clearTimeout(timer);
  }, [place]);
  return settled === place;
}

/** A script often fails on the `null` that one of these gave it. */
function FailedCalls({ board, open }: View) {
  const failed = board.calls.filter((call) => call.state === "failed").slice(-MOST_NAMED);
  return failed.map((call) => (
    <button key={call.callIndex} class="link" onClick={() => open(call.callIndex)}>
      The call “{call.label}” failed with {call.errorCode}
    </button>
  ));
}

function Approvals({ board: { approvals = [] }, act, isBlocked }: View) {
  return (
    <>
      <pre tabIndex={0}>{approvals.map(({ subject, details }) => [subject, ...details].join("\n  ")).join("\n")}</pre>
      <ActionButton class="primary" disabled={isBlocked} onPress={() => act({ action: "resume", approve: approvals.map(({ id }) => id) })}>
        Approve and resume
      </ActionButton>
    </>
  );
}

function NewCaps({ board: { limits }, act, isBlocked }: View) {
  const [caps, setCaps] = useState({ maxCost: limits.maxCost, maxTokens: limits.maxTokens });
  const fields = ([["maxCost", "Cap in dollars", "any"], ["maxTokens", "Cap in output tokens", "1"]] as const).filter(([name]) => limits[name]);
  const isRaised = fields.every(([name]) => caps[name]! >= limits[name]!) && fields.some(([name]) => caps[name]! > limits[name]!);
  return (
    <div class="buttons">
      {fields.map(([name, label, step]) => (
        <label key={name}>
          {label} <input type="number" step={step} min={limits[name]} defaultValue={limits[name]} onInput={(event) => setCaps({ ...caps, [name]: event.currentTarget.valueAsNumber })} />
        </label>
      ))}
      <ActionButton class="primary" disabled={isBlocked || !isRaised} onPress={() => act({ action: "resume", ...caps })}>
        Raise and resume
      </ActionButton>
    </div>
  );
}

/** No `form` is used, since a host's sandbox may forbid submitting one. */
function CheckpointForm({ board, act, isBlocked, checkpoint, place }: View & { checkpoint: Question; place: number }) {
  const isSettled = useIsSettled(place);
  const { callIndex, kind, prompt, choices = [] } = checkpoint;
  const [text, setText] = useState(typeof checkpoint.default === "string" ? checkpoint.default : "");
  const isEarly = board.status === "running" && !checkpoint.isLive;
  const choice = (label: string, answer: unknown, style = "") => (
    <ActionButton key={JSON.stringify([label, kind === "input" || answer])} class={style} disabled={isBlocked || isEarly || !isSettled} onPress={() => act({ action: "decide", callIndex, answer })}>
      {label}
    </ActionButton>
  );
  return (
    <section class="notice waiting" aria-label="Checkpoint">
      <h2>The script asks</h2>
      <p class="question">{prompt}</p>
      {kind === "input" && <textarea aria-label="Answer" rows={2} value={text} onInput={(event) => setText(event.currentTarget.value)} />}
      <div class="buttons">
        {kind === "confirm" && choice("Yes", true, "primary")}
        {kind === "input" && choice("Answer", text, "primary")}
        {kind === "select" && [...new Set(choices)].map((option) => choice(option, option, "primary"))}
        {choice(kind === "confirm" ? "No" : "Decline", false)}
      </div>
      {isEarly && <p class="muted">You can answer when the running calls have finished.</p>}
    </section>
  );
}

function PermissionForm({ act, isBlocked, permission, place }: View & { permission: PendingPermission; place: number }) {
  const isSettled = useIsSettled(place);
  const { permissionId, request } = permission;
  const { rawInput, content, locations } = request.toolCall as Record<string, unknown>;
  const hasText = (part: unknown) => !["null", "{}", "[]"].includes(JSON.stringify(part ?? null));
  const parts = ([rawInput, content].some(hasText) ? [rawInput, content] : [locations]).filter(hasText);
  return (
    <section class="notice waiting" aria-label="Permission request">
      <h2>{permission.label} asks for permission</h2>
      <p class="question">{permission.title}</p>
      {parts.length > 0 && <pre tabIndex={0}>{parts.map((part) => JSON.stringify(part, null, 2)).join("\n")}</pre>}
      {permission.requestRedacted && <p class="muted">A credential in this request is hidden.</p>}
      {permission.requestTruncated && <p class="muted">The request is longer than this.</p>}
      <div class="buttons">
        {request.options.map(({ optionId, name, kind }) => (
          <ActionButton key={optionId} class={kind === "allow_once" ? "primary" : ""} disabled={isBlocked || !isSettled} onPress={() => act({ action: "permit", permissionId, optionId })}>
            {name} <small>({kind.replace("_", " ")})</small>
          </ActionButton>
        ))}
      </div>
    </section>
  );
}
