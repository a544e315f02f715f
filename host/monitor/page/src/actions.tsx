// Sends what a person does to the server, and shows the reply beside the button that was pressed.

import { type ComponentChildren, createContext } from "preact";
import { useContext, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { TroubleContext } from "./connection.ts";
import { sentence, withoutCode } from "./format.ts";
import { Outage, useLink } from "./link.ts";
import type { Action } from "./wire.ts";

export interface Reply {
  text: string;
  isFailure: boolean;
}

interface Target {
  runId: string;
  /** Called after each action, whatever came of it. */
  refresh(): void;
  /** Shows a reply whose button is gone, or clears the one that is shown. */
  announce(reply?: Reply): void;
}

export const TargetContext = createContext<Target | null>(null);

export interface Actions {
  /** Resolves to whether the server carried it out. */
  act(action: Action): Promise<boolean>;
  /** An action is under way, or the server cannot be reached. */
  isBlocked: boolean;
  /** Put this beside the buttons. */
  feedback: ComponentChildren;
}

/**
 * With `outlives`, a reply stays in sight after its component is removed, as happens to a question
 * that someone else has answered.
 */
export function useActions({ outlives = false } = {}): Actions {
  const link = useLink();
  const { runId, refresh, announce } = useContext(TargetContext)!;
  const isLost = useContext(TroubleContext)?.isLost ?? false;
  const [isActing, setActing] = useState(false);
  const [reply, setReply] = useState<Reply>();
  const life = useRef<{ isOver?: boolean; reply?: Reply; actor?: Element | null }>({});

  useLayoutEffect(() => {
    const own = life.current;
    return () => {
      own.isOver = true;
      if (outlives && own.reply) announce(own.reply);
      queueMicrotask(() => rescueFocus(own));
    };
  }, [outlives, announce]);
  useEffect(() => rescueFocus(life.current));

  function show(news?: Reply) {
    life.current.reply = news;
    if (life.current.isOver) announce(news);
    else setReply(news);
  }

  async function act(action: Action) {
    life.current.actor = document.activeElement;
    setActing(true);
    show(undefined);
    announce(undefined);
    try {
      const { note } = await link.ask<{ note?: string }>("workflow-control", { runId, ...action });
      if (note) show({ text: note, isFailure: false });
      return true;
    } catch (error) {
      const text = error instanceof Outage ? "The server did not answer, so that may not have been done." : sentence(withoutCode(error as Error));
      show({ text, isFailure: true });
      return false;
    } finally {
      setActing(false);
      refresh();
    }
  }

  return { act, isBlocked: isActing || isLost, feedback: reply && <Feedback reply={reply} onDismiss={() => show(undefined)} /> };
}

/**
 * Moves the keyboard focus to the panel or the heading if an action has removed the button that had
 * it.
 */
function rescueFocus(own: { actor?: Element | null }) {
  if (own.actor?.isConnected !== false) return;
  own.actor = null;
  if (!document.hasFocus() || document.activeElement !== document.body) return;
  (document.querySelector<HTMLElement>("aside") ?? document.querySelector<HTMLElement>("main h1"))?.focus({ preventScroll: true });
}

export function Feedback({ reply, onDismiss }: { reply: Reply; onDismiss(): void }) {
  const element = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    element.current?.scrollIntoView({ block: "nearest" });
  }, [reply]);
  return (
    <div ref={element} class={`feedback ${reply.isFailure ? "failed" : "running"}`} role="alert">
      <span>{reply.text}</span>
      <button class="link" onClick={onDismiss}>
        Dismiss
      </button>
    </div>
  );
}
