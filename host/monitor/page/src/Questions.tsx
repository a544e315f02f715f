// The checkpoints and the requests for permission that wait for a person.

import { memo } from "preact/compat";

import { useActions } from "./actions.tsx";
import { FileDiffs } from "./Diff.tsx";
import { useDraft } from "./drafts.ts";
import { revealed } from "./format.ts";
import { ActionButton, Fold, TextBox } from "./parts.tsx";
import type { View } from "./Run.tsx";
import { useIsSettled } from "./settling.ts";
import { Command, ToolInput } from "./Tool.tsx";
import type { PermissionRequest, Question } from "./wire.ts";

export function Questions(view: View) {
  const { checkpoints, permissions, waiting, attempt } = view.board;
  return (
    <>
      {checkpoints.map((checkpoint) => (
        <CheckpointForm key={`${attempt}.${checkpoint.callIndex}`} {...view} checkpoint={checkpoint} />
      ))}
      {permissions.map((permission) => (
        <PermissionForm key={permission.permissionId} {...view} permission={permission} />
      ))}
      {waiting.length > 0 && (
        <Fold class="minor" summary="The same from a shell">
          {waiting.map(({ summary, command }) => (
            <div key={command}>
              <p class="muted">{summary}</p>
              <pre>{command}</pre>
            </div>
          ))}
        </Fold>
      )}
    </>
  );
}

/** The `id` of the notice that has a call's question. */
export const questionId = (callIndex: number) => `question-${callIndex}`;

function choicesOf({ kind, choices = [] }: Question): [label: string, answer: unknown][] {
  if (kind === "confirm") return [["Yes", true], ["No", false]];
  return [...[...new Set(choices)].map((choice): [string, string] => [choice, choice]), ["Decline", false]];
}

/** No `form` is used, since a host's sandbox may forbid submitting one. */
function CheckpointForm({ board, checkpoint }: View & { checkpoint: Question }) {
  const { callIndex, kind, prompt, default: usual } = checkpoint;
  const { act, isBlocked, feedback } = useActions({ outlives: true });
  const [buttons, isSettled] = useIsSettled<HTMLDivElement>();
  const { text, setText } = useDraft(`answer ${board.runId} ${board.attempt} ${callIndex}`, typeof usual === "string" ? usual : "");
  const isEarly = board.status === "running" && !checkpoint.isLive;
  const decide = (answer: unknown) => act({ action: "decide", callIndex, answer });
  const isDisabled = isBlocked || isEarly || !isSettled;
  const choices = choicesOf(checkpoint);
  const usualLabel = choices.find(([, answer]) => answer === usual)?.[0];
  return (
    <section id={questionId(callIndex)} class="notice waiting" aria-label="Checkpoint">
      <h2>The script asks</h2>
      <p class="question">{prompt}</p>
      {kind === "input" && <TextBox label="Answer" text={text} onText={setText} onSend={() => isBlocked || isEarly || decide(text)} />}
      <div ref={buttons} class="buttons">
        {kind === "input" && (
          <ActionButton class="primary" disabled={isDisabled} onPress={() => decide(text)}>
            Answer
          </ActionButton>
        )}
        {choices.map(([label, answer]) => (
          <ActionButton key={JSON.stringify(answer)} class={answer === usual && kind !== "input" ? "primary" : ""} disabled={isDisabled} onPress={() => decide(answer)}>
            {label}
          </ActionButton>
        ))}
        {usualLabel && <small>The script's default is “{usualLabel}”.</small>}
      </div>
      {isEarly && <p class="muted">You can answer when the running calls have finished.</p>}
      {feedback}
    </section>
  );
}

function PermissionForm({ open, permission }: View & { permission: PermissionRequest }) {
  const { permissionId, callIndex, label, request } = permission;
  const { act, isBlocked, feedback } = useActions({ outlives: true });
  const [buttons, isSettled] = useIsSettled<HTMLDivElement>();
  return (
    <section id={questionId(callIndex)} class="notice waiting" aria-label="Permission request">
      <div class="title">
        <h2>{label} asks for permission</h2>
        <button class="link" onClick={() => open(callIndex)}>
          Transcript
        </button>
      </div>
      <Requested permission={permission} />
      <div ref={buttons} class="buttons">
        {request.options.map(({ optionId, name, kind }) => (
          <ActionButton key={optionId} class={kind === "allow_once" ? "primary" : ""} disabled={isBlocked || !isSettled} onPress={() => act({ action: "permit", permissionId, optionId })}>
            {name} <small>({kind.replace("_", " ")})</small>
          </ActionButton>
        ))}
      </div>
      {feedback}
    </section>
  );
}

/**
 * Shows all that the request would allow. Each poll brings a new copy, but a request never changes,
 * so it is drawn once.
 */
const Requested = memo(
  ({ permission: { title, tool, request, requestRedacted, requestTruncated } }: { permission: PermissionRequest }) => {
    const hasDiff = tool.files.some((file) => file.patch);
    return (
      <>
        {title !== tool.command && <p class="question">{revealed(title)}</p>}
        {tool.command && <Command text={tool.command} />}
        <FileDiffs files={tool.files} />
        {tool.output && <p class="question">{revealed(tool.output)}</p>}
        {tool.input && !hasDiff && <ToolInput json={tool.input} />}
        <Fold class="minor" summary="The whole request">
          {tool.input && hasDiff && <ToolInput json={tool.input} />}
          <pre tabIndex={0}>{revealed(JSON.stringify(request.toolCall, null, 2))}</pre>
        </Fold>
        {requestRedacted && <p class="muted">A credential in this request is hidden.</p>}
        {requestTruncated && <p class="problem">The request is longer than what is shown here.</p>}
      </>
    );
  },
  (last, next) => last.permission.permissionId === next.permission.permissionId,
);
