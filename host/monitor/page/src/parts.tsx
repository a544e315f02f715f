// The small pieces that the views share.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

import { withoutCode } from "./format.ts";
import type { Fetched } from "./poll.ts";
import type { CallState, Preview, RunStatus } from "./wire.ts";

/** A call that waits for a person is `waiting`. */
export type State = CallState | RunStatus | "waiting";

/** A shape beside each colour, for those who cannot tell the colours apart. */
const SIGNS: Record<State, string> = {
  queued: "○",
  running: "●",
  waiting: "?",
  done: "✓",
  completed: "✓",
  failed: "✕",
  unfinished: "‖",
  paused: "‖",
  aborted: "■",
};

export const wordFor = (state: State) => (state === "aborted" ? "stopped" : state);

export function Sign({ state }: { state: State }) {
  return (
    <span class={`sign ${state}`} role="img" aria-label={wordFor(state)}>
      {SIGNS[state]}
    </span>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Loaded<T>({ from, children }: { from: Fetched<T>; children: (value: T) => ComponentChildren }) {
  if (from.value !== undefined) return <>{children(from.value)}</>;
  return <p class={from.error ? "problem" : "muted"}>{from.error ? withoutCode(from.error) : "Loading…"}</p>;
}

export function Caveats({ of }: { of: Preview }) {
  const notes = [of.truncated && "Only the start is shown.", of.redacted && "A credential is hidden."];
  return notes.some(Boolean) ? <p class="muted">{notes.filter(Boolean).join(" ")}</p> : null;
}

export function Quote({ of }: { of: Preview }) {
  return (
    <>
      <pre tabIndex={0}>{of.preview}</pre>
      <Caveats of={of} />
    </>
  );
}

interface ActionProps {
  class?: string;
  title?: string;
  disabled?: boolean;
  onPress(): void;
  onBlur?(): void;
  children: ComponentChildren;
}

/** It keeps the focus while it is disabled, and ignores the second half of a double click, which was meant for whatever stood there before. */
export function ActionButton({ disabled, onPress, ...rest }: ActionProps) {
  return <button {...rest} aria-disabled={disabled} onClick={(event) => !disabled && event.detail < 2 && onPress()} />;
}

interface DangerProps {
  label: string;
  /** What the second press says. A host's sandbox allows no dialog. */
  confirm: string;
  disabled: boolean;
  onConfirm(): void;
}

export function DangerButton({ label, confirm, disabled, onConfirm }: DangerProps) {
  const [isArmed, setArmed] = useState(false);
  const press = () => {
    if (isArmed) onConfirm();
    setArmed(!isArmed);
  };
  return (
    <ActionButton class={isArmed ? "danger armed" : "danger"} disabled={disabled} onPress={press} onBlur={() => setArmed(false)}>
      {isArmed ? confirm : label}
    </ActionButton>
  );
}

const STEPS: Record<string, number> = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity };

/** Where a key leads from a place in a list, if it leads anywhere. */
export function moveBy(event: KeyboardEvent, from: number, length: number): number | undefined {
  const step = STEPS[event.key];
  if (step === undefined || event.altKey || event.metaKey || length === 0) return undefined;
  event.preventDefault();
  return Math.min(Math.max(from + step, 0), length - 1);
}

/** For a group that is one stop for Tab: the arrow keys move among its buttons. */
export function moveFocus(event: KeyboardEvent) {
  const buttons = [...(event.currentTarget as HTMLElement).querySelectorAll("button")];
  const place = moveBy(event, buttons.indexOf(event.target as HTMLButtonElement), buttons.length);
  if (place !== undefined) buttons[place]?.focus();
}
