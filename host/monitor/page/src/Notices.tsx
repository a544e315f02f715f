// Why a run has stopped, and what it needs from a person.

import { useState } from "preact/hooks";

import { moment } from "./format.ts";
import type { View } from "./Run.tsx";
import type { Checkpoint, Permission } from "./wire.ts";

const MOST_NAMED = 3;
const PAUSES: Record<string, string> = {
  auth_required: "An agent needs a login",
  usage_limit: "A quota is spent",
  approval_required: "The script needs your approval",
  budget: "The run has reached its cap",
  backend_missing: "An agent's program is missing",
  interrupted: "The run was interrupted",
  persistence_error: "The store cannot be written",
};

export function Notices(view: View) {
  const { board } = view;
  const pause = PAUSES[board.pauseReason ?? ""];
  return (
    <>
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
          {board.resetHint && <p>The quota resets on {moment(board.resetHint)}.</p>}
          {board.pauseReason === "budget" && <NewCaps {...view} />}
        </section>
      )}
      {board.checkpoints.map((checkpoint) => (
        <CheckpointForm key={checkpoint.callIndex} {...view} checkpoint={checkpoint} />
      ))}
      {board.permissions.map((permission) => (
        <PermissionForm key={permission.permissionId} {...view} permission={permission} />
      ))}
    </>
  );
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
      <button class="primary" disabled={isBlocked} onClick={() => act({ action: "resume", approve: approvals.map(({ id }) => id) })}>
        Approve and resume
      </button>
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
      <button class="primary" disabled={isBlocked || !isRaised} onClick={() => act({ action: "resume", ...caps })}>
        Raise and resume
      </button>
    </div>
  );
}

/** No `form` is used, since a host's sandbox may forbid submitting one. */
function CheckpointForm({ board, act, isBlocked, checkpoint }: View & { checkpoint: Checkpoint }) {
  const { callIndex, kind, prompt, choices = [] } = checkpoint;
  const [text, setText] = useState(typeof checkpoint.default === "string" ? checkpoint.default : "");
  const isEarly = board.status === "running" && !checkpoint.isLive;
  const choice = (label: string, answer: unknown, style = "") => (
    <button key={JSON.stringify([label, kind === "input" || answer])} class={style} disabled={isBlocked || isEarly} onClick={() => act({ action: "decide", callIndex, answer })}>
      {label}
    </button>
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

function PermissionForm({ act, isBlocked, permission }: View & { permission: Permission }) {
  const { permissionId, request } = permission;
  const input = request.toolCall.rawInput ?? request.toolCall.content ?? request.toolCall.locations;
  return (
    <section class="notice waiting" aria-label="Permission request">
      <h2>{permission.label} asks for permission</h2>
      <p class="question">{permission.title}</p>
      {input !== undefined && <pre tabIndex={0}>{JSON.stringify(input, null, 2)}</pre>}
      {permission.requestTruncated && <p class="muted">The request is longer than this.</p>}
      <div class="buttons">
        {request.options.map(({ optionId, name, kind }) => (
          <button key={optionId} class={kind === "allow_once" ? "primary" : ""} disabled={isBlocked} onClick={() => act({ action: "permit", permissionId, optionId })}>
            {name} <small>({kind.replace("_", " ")})</small>
          </button>
        ))}
      </div>
    </section>
  );
}
