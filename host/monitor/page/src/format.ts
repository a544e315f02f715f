// Numbers and times, as people read them.

import type { Call, ModelUsage, Timestamp, TokenUsage } from "./wire.ts";

const NOTABLE_IDLE_MS = 15_000;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const number = (count: number) => count.toLocaleString("en");
export const tokens = (count: number) => (count < 10_000 ? number(count) : compact.format(count));
export const counted = (count: number, noun: string) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const dollars = (amount: number) => `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`;
export const clock = (time: Timestamp) => new Date(time).toLocaleTimeString();
export const moment = (time: Timestamp) => new Date(time).toLocaleString(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
export const between = (from: Timestamp, to: Timestamp) => Math.max(0, Date.parse(to) - Date.parse(from));
export const folderName = (path: string) => path.slice(path.lastIndexOf("/") + 1) || path;
export const withoutCode = (error: Error) => error.message.replace(/^\[[A-Z_]+\] /, "");
export const modelOf = ({ backendId, model }: ModelUsage) => [backendId, model].filter(Boolean).join("/");

/**
 * Capitalises a message from the server, unless its first word may be a name, such as
 * `agentprism/fix`.
 */
export const sentence = (text: string) => text.replace(/^[a-z](?=[a-z]*[ ,])/, (letter) => letter.toUpperCase());

/** Spells out the characters that could hide or reorder a part of a command or of code. */
export function revealed(text: string): string {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);
}

type Cost = Pick<TokenUsage, "cost" | "costEstimated" | "costPartial">;

/** As in "about $1.20 (partial)". */
export function costOf({ cost, costEstimated, costPartial }: Cost): string {
  return cost === null ? "unknown" : `${costEstimated ? "about " : ""}${dollars(cost)}${costPartial ? " (partial)" : ""}`;
}

export const tokensOf = ({ total, partial }: Pick<TokenUsage, "total" | "partial">, shown = number) => `${shown(total)}${partial ? " (partial)" : ""}`;

export function totalCost(parts: Cost[]): Cost {
  const cost = parts.reduce((sum, part) => sum + (part.cost ?? 0), 0);
  const [costEstimated, costPartial] = [parts.some((part) => part.costEstimated), parts.some((part) => part.costPartial)];
  return { cost: cost === 0 && (parts.some((part) => part.cost === null) || (costPartial && !costEstimated)) ? null : cost, costEstimated, costPartial };
}

export function duration(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  const two = (count: number) => String(Math.floor(count) % 60).padStart(2, "0");
  if (seconds < 10) return `${(ms / 1000).toFixed(1)}s`;
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${two(seconds)}s`;
  if (seconds < 2 * 86_400) return `${Math.floor(seconds / 3600)}h ${two(seconds / 60)}m`;
  return counted(Math.floor(seconds / 86_400), "day");
}

/** How long the call has run, or an empty string if it has not started. */
export function timeTaken(call: Call, now: Timestamp): string {
  return call.startedAt ? duration(between(call.startedAt, call.endedAt ?? now)) : "";
}

/** How long a running agent has been silent. */
export function idleMs(call: Call, now: Timestamp): number {
  const since = call.activeAt ?? call.startedAt;
  return call.state === "running" && call.kind === "agent" && since ? between(since, now) : 0;
}

/** As `idleMs`, but 0 until the silence is long enough to point out. */
export function stuckMs(call: Call, now: Timestamp): number {
  const idle = idleMs(call, now);
  return idle >= NOTABLE_IDLE_MS && !call.isAttached ? idle : 0;
}

export function workerOf(call: Call): string {
  return call.kind === "agent" ? [call.backendId, call.model].filter(Boolean).join("/") : call.kind;
}
