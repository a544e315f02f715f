// The foot of a call that is under way: a box to steer its agent, or what to do instead.

import { useActions } from "./actions.tsx";
import { useDraft } from "./drafts.ts";
import { ActionButton, TextBox } from "./parts.tsx";
import { questionId } from "./Questions.tsx";
import type { View } from "./Run.tsx";
import type { Call } from "./wire.ts";

export function StepIn({ board: { runId, attempt }, stateOf, go, call }: View & { call: Call }) {
  const { callIndex } = call;
  const { act, isBlocked, feedback } = useActions();
  const { text, setText, forget } = useDraft(`steer ${runId} ${attempt} ${callIndex}`);
  const isWorking = call.kind === "agent" && call.state === "running";
  const canSteer = isWorking && call.canSteer && !call.isAttached;
  const isDisabled = isBlocked || !canSteer || !text.trim();

  async function steer() {
    if (!isDisabled && (await act({ action: "steer", callIndex, text }))) forget();
  }
  function showQuestion() {
    go({ call: undefined });
    requestAnimationFrame(() => document.getElementById(questionId(callIndex))?.scrollIntoView({ block: "nearest" }));
  }

  return (
    <div class="step-in">
      {stateOf(call) === "waiting" && (
        <p class="feedback waiting">
          <span>It waits for your answer.</span>
          <button class="link" onClick={showQuestion}>
            Go to the question
          </button>
        </p>
      )}
      {/* Text that was being typed as the turn ended is not taken away. */}
      {(canSteer || text) && (
        <div class="steering">
          <TextBox label="Steer the agent" hint="Tell the agent something now" text={text} onText={setText} onSend={steer} />
          <ActionButton class="primary" disabled={isDisabled} title="Ctrl+Enter" onPress={steer}>
            Steer
          </ActionButton>
        </div>
      )}
      {text && !isWorking && <p class="muted">The call is not running, so this text cannot be sent.</p>}
      {isWorking && call.isAttached && <p class="muted">Someone has its session open in a terminal. It goes on when they leave.</p>}
      {isWorking && call.worker && !call.canSteer && <p class="muted">This agent takes no text now.</p>}
      {isWorking && !call.worker && !call.isAttached && !call.canSteer && (
        <p class="muted">
          This agent takes no text now. To open its session in a terminal:{" "}
          <code class="copyable">
            agentprism attach {runId} {callIndex}
          </code>
        </p>
      )}
      {feedback}
    </div>
  );
}
