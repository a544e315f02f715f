// One call in full: its facts, its conversation, its outcome, and the ways to step in.

import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { useActions } from "./actions.tsx";
import { Conversation } from "./Conversation.tsx";
import { ChangeList } from "./Diff.tsx";
import { useTranscript } from "./entries.ts";
import { Facts } from "./Facts.tsx";
import { costOf, duration, stuckMs, timeTaken, workerOf } from "./format.ts";
import { RunStatus } from "./Heading.tsx";
import { Refusal } from "./link.ts";
import { Caveats, Clipped, DangerButton, Loaded, Sign } from "./parts.tsx";
import { useFetched } from "./poll.ts";
import type { View } from "./Run.tsx";
import { StepIn } from "./StepIn.tsx";
import type { Call, CallDetail, Changes, Entry } from "./wire.ts";

const ASKED = { agent: "Prompt", checkpoint: "Question", tool: "Input" };
/** A scroll position within this many pixels of the end counts as being at the end. */
const END_PX = 24;

export function CallPanel({ call, ...view }: View & { call: Call }) {
  const { board, go } = view;
  const { callIndex, kind, state } = call;
  const version = state === "running" ? `${call.usage.total} ${call.activeAt} ${call.startedAt}` : state;
  const detail = useFetched<CallDetail>("workflow-view", { of: "call", runId: board.runId, callIndex }, { version });
  const transcript = useTranscript(board.runId, call);

  const panel = useRef<HTMLElement>(null);
  useEffect(() => panel.current?.focus(), []);
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => event.key === "Escape" && !event.isComposing && go({ call: undefined });
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, [go]);

  return (
    <aside ref={panel} tabIndex={-1} aria-label={`Call ${callIndex}`}>
      <CallHeading {...view} call={call} />
      <Follower isLive={state === "running"}>
        <Facts {...view} call={call} detail={detail.value} />
        <Loaded from={detail}>
          {(detail) => (
            <>
              {detail.error && (
                <section class="notice failed">
                  <h3>Error: {detail.error.code}</h3>
                  <pre tabIndex={0}>{[detail.error.reason, detail.error.output].filter(Boolean).join("\n\nIts agent had said:\n")}</pre>
                </section>
              )}
              {kind !== "checkpoint" && <ChangedFiles runId={board.runId} call={call} />}
              {detail.instructions && (
                <section class="said">
                  <h3>Instructions</h3>
                  <Clipped text={detail.instructions.preview} />
                  <Caveats of={detail.instructions} />
                </section>
              )}
              <section class="said">
                <h3>{ASKED[kind]}</h3>
                <Clipped text={detail.prompt.preview} />
                <Caveats of={detail.prompt} />
              </section>
              <Loaded from={transcript}>{(transcript) => <Conversation transcript={transcript} folder={detail.session?.cwd} />}</Loaded>
              <Result detail={detail} last={transcript.value?.entries.at(-1)} />
            </>
          )}
        </Loaded>
      </Follower>
      <StepIn {...view} call={call} />
    </aside>
  );
}

function CallHeading({ board, stateOf, go, call }: View & { call: Call }) {
  const { act, isBlocked, feedback } = useActions();
  const { callIndex, kind, state, usage } = call;
  const canCancel = kind !== "checkpoint" && (state === "running" || state === "queued");
  const canRestart = kind === "agent" && !call.isAttached && (state === "running" || stateOf(call) === "failed");
  const stuck = stateOf(call) === "running" ? stuckMs(call, board.now) : 0;
  return (
    <header>
      <div class="title">
        <Sign state={stateOf(call)} />
        <h2>{call.label}</h2>
        <button onClick={() => go({ call: undefined })}>Close</button>
      </div>
      <div class="title">
        <small>
          {stuck > 0 && <span class="idle">idle {duration(stuck)} · </span>}
          {[workerOf(call), timeTaken(call, board.now), usage.total > 0 && costOf(usage)].filter(Boolean).join(" · ")}
        </small>
        <span class="of-run">
          <small>Run:</small> <RunStatus board={board} />
        </span>
        <div class="buttons">
          {canRestart && <DangerButton label="Restart" confirm="Restart it now" disabled={isBlocked} onConfirm={() => act({ action: "restart", callIndex })} />}
          {canCancel && <DangerButton label="Cancel call" confirm="Cancel it now" disabled={isBlocked} onConfirm={() => act({ action: "cancel", callIndex })} />}
        </div>
      </div>
      {feedback}
    </header>
  );
}

/**
 * A scrolling box that keeps the end of a live call in sight, until the person scrolls away from
 * it.
 */
function Follower({ isLive, children }: { isLive: boolean; children: ComponentChildren }) {
  const scroller = useRef<HTMLDivElement>(null);
  const last = useRef({ top: 0, height: 0 });
  const [isFollowing, setFollowing] = useState(isLive);
  useLayoutEffect(() => {
    if (!isFollowing) return;
    const box = scroller.current!;
    // When the oldest step is removed, scroll anchoring would scroll up, which `onScroll` would
    // take for the person's doing.
    box.style.overflowAnchor = "none";
    const observer = new ResizeObserver(() => {
      box.scrollTo(0, box.scrollHeight);
      last.current = { top: box.scrollTop, height: box.scrollHeight };
    });
    for (const part of [box, box.firstElementChild!]) observer.observe(part);
    return () => {
      observer.disconnect();
      box.style.overflowAnchor = "";
    };
  }, [isFollowing]);

  function onScroll() {
    const { scrollTop, scrollHeight, clientHeight } = scroller.current!;
    if (scrollHeight - scrollTop - clientHeight < END_PX) setFollowing(isLive || isFollowing);
    else if (scrollTop < last.current.top && scrollHeight === last.current.height) setFollowing(false);
    last.current = { top: scrollTop, height: scrollHeight };
  }

  return (
    // A click that unfolds something stops the following, so that the unfolded part stays in sight.
    <div ref={scroller} class="story" tabIndex={0} onScroll={onScroll} onClickCapture={(event) => (event.target as Element).closest("summary, .more") && setFollowing(false)}>
      <div>{children}</div>
      {isLive && !isFollowing && (
        <button class="latest" onClick={() => setFollowing(true)}>
          Follow the latest ↓
        </button>
      )}
    </div>
  );
}

function ChangedFiles({ runId, call: { callIndex, state } }: { runId: string; call: Call }) {
  const changes = useFetched<Changes>("workflow-view", { of: "changes", runId, callIndex }, { rate: state === "running" ? "slow" : "once", version: state });
  if (!changes.value?.files.length && !(changes.error instanceof Refusal)) return null;
  return (
    <section aria-label="Changed files">
      <h3>Changed files</h3>
      <Loaded from={changes}>{(changes) => <ChangeList changes={changes} startsOpen={false} />}</Loaded>
    </section>
  );
}

function Result({ detail: { result }, last }: { detail: CallDetail; last?: Entry }) {
  if (!result) return null;
  if (last?.type === "message" && last.text.trim() === result.preview.trim()) return <p class="note">That message is the call's result.</p>;
  return (
    <section>
      <h3>Result</h3>
      <Clipped text={result.preview} />
      <Caveats of={result} />
    </section>
  );
}
