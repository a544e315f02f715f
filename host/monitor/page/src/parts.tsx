// The small pieces that the views share.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

import { counted, withoutCode } from "./format.ts";
import { Refusal } from "./link.ts";
import type { Fetched } from "./poll.ts";
import type { CallState, Preview, RunStatus } from "./wire.ts";

/** A call that waits for a person is `waiting`, and one that its script cancelled is `cancelled`. */
export type State = CallState | RunStatus | "waiting" | "cancelled";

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
  cancelled: "■",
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

/**
 * Shows a fetched value, or its refusal. An outage is not shown here, since the page's footer
 * reports it and the request is tried again.
 */
export function Loaded<T>({ from: { value, error }, children }: { from: Fetched<T>; children: (value: T) => ComponentChildren }) {
  const isRefused = error instanceof Refusal;
  return (
    <>
      {isRefused && <p class="problem">{withoutCode(error)}</p>}
      {value === undefined ? !isRefused && <p class="muted">Loading…</p> : children(value)}
    </>
  );
}

interface FoldProps {
  class?: string;
  summary: ComponentChildren;
  /** Applies until the person opens or closes the fold. */
  startsOpen?: boolean;
  children: ComponentChildren;
}

/** A fold draws its children only while it is open. */
export function Fold({ class: style, summary, startsOpen = false, children }: FoldProps) {
  const [choice, setChoice] = useState<boolean>();
  const isOpen = choice ?? startsOpen;
  return (
    <details class={style} open={isOpen} onToggle={({ currentTarget: { open } }) => open !== isOpen && setChoice(open)}>
      <summary class="line">{summary}</summary>
      {isOpen && <div class="folded">{children}</div>}
    </details>
  );
}

const CLIP = { lines: 12, characters: 1500 };

/** Plain text. A long text shows only one end, with a button for the whole. */
export function Clipped({ text, keeps = "start" }: { text: string; keeps?: "start" | "end" }) {
  const [isWhole, setWhole] = useState(false);
  const whole = text.trimEnd();
  const part =
    keeps === "start"
      ? whole.slice(0, CLIP.characters).split("\n").slice(0, CLIP.lines).join("\n")
      : whole.slice(-CLIP.characters).split("\n").slice(-CLIP.lines).join("\n");
  const isLong = part.length < whole.length;
  const lines = isLong ? whole.split("\n").length : 0;
  const toggle = isLong && (
    <button class="link more" onClick={() => setWhole(!isWhole)}>
      {isWhole ? "Show less" : `Show all ${lines > CLIP.lines ? counted(lines, "line") : counted(whole.length, "character")}`}
    </button>
  );
  return (
    <div class="clipped">
      {keeps === "end" && toggle}
      <pre>{isWhole ? whole : part.trimEnd()}</pre>
      {keeps === "start" && toggle}
    </div>
  );
}

interface TextBoxProps {
  label: string;
  hint?: string;
  text: string;
  onText(text: string): void;
  /** On Ctrl+Enter or ⌘+Enter. */
  onSend(): void;
}

export function TextBox({ label, hint, text, onText, onSend }: TextBoxProps) {
  const onKeyDown = (event: KeyboardEvent) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat && onSend();
  return <textarea aria-label={label} placeholder={hint} rows={2} value={text} onInput={(event) => onText(event.currentTarget.value)} onKeyDown={onKeyDown} />;
}

export function Caveats({ of }: { of: Preview }) {
  const notes = [of.truncated && "Only the start is shown.", of.redacted && "A credential is hidden."];
  return notes.some(Boolean) ? <p class="muted">{notes.filter(Boolean).join(" ")}</p> : null;
}

interface ActionProps {
  class?: string;
  title?: string;
  disabled?: boolean;
  onPress(): void;
  onBlur?(): void;
  children: ComponentChildren;
}

/**
 * A button that keeps the focus while it is disabled. A held Enter counts as one press. So does a
 * double click, whose second click was meant for whatever was in that place before.
 */
export function ActionButton({ disabled, onPress, ...rest }: ActionProps) {
  const ignoreRepeat = (event: KeyboardEvent) => event.key === "Enter" && event.repeat && event.preventDefault();
  return <button {...rest} aria-disabled={disabled} onKeyDown={ignoreRepeat} onClick={(event) => !disabled && event.detail < 2 && onPress()} />;
}

interface DangerProps {
  label: string;
  /**
   * The label for the confirming second press, which replaces a dialog because a host's sandbox
   * allows none.
   */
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
