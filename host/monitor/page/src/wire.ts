// The replies of the server. `host/service/src/view/` defines them.

/** RFC 3339. */
export type Time = string;
export type RunStatus = "running" | "paused" | "completed" | "failed" | "aborted";
export type CallState = "queued" | "running" | "done" | "failed" | "unfinished";

export interface RunCard {
  runId: string;
  workflowName: string;
  status: RunStatus;
  hasFailures: boolean;
  startedAt: Time;
  currentPhase?: string;
  projectDir: string;
  mock: boolean;
  needsAnswer: boolean;
}

export interface Usage {
  input: number;
  output: number;
  total: number;
  cost: number;
  cacheRead: number;
  cacheWrite: number;
}

export interface Call {
  callIndex: number;
  kind: "agent" | "checkpoint" | "tool";
  label: string;
  phase?: string;
  backendId?: string;
  model?: string;
  state: CallState;
  startedAt: Time | null;
  endedAt: Time | null;
  activeAt: Time | null;
  activity: string | null;
  tokens: number;
  cost: number;
  replay: "reused" | "journal" | null;
  errorCode: string | null;
}

export interface Checkpoint {
  callIndex: number;
  isLive: boolean;
  prompt: string;
  kind: "confirm" | "input" | "select";
  choices?: string[];
  default?: unknown;
}

export interface Permission {
  permissionId: string;
  callIndex: number;
  label: string;
  title: string;
  request: {
    toolCall: { rawInput?: unknown; content?: unknown; locations?: unknown };
    options: { optionId: string; name: string; kind: string }[];
  };
  requestTruncated: boolean;
  requestRedacted: boolean;
}

export interface Worktree {
  id: string;
  callIndex: number;
  label: string;
  state: "open" | "kept" | "branch-only";
  branch: string;
  changedFiles: number;
}

export interface Failures {
  summary: string;
  retry: string;
  failedCalls: number;
  deniedCalls: number;
  lapses: { kind: string; message: string }[];
}

export interface Board {
  cursor: string;
  isWhole: boolean;
  now: Time;
  lastEvent: number;
  runId: string;
  workflowName: string;
  projectDir: string;
  status: RunStatus;
  failures: Failures | null;
  isPausing: boolean;
  mock: boolean;
  attempt: number;
  startedAt: Time;
  endedAt: Time | null;
  reason?: string;
  errorCode?: string;
  pauseReason?: string;
  detail?: string;
  resetHint?: Time;
  approvals?: { id: string; subject: string; details: string[] }[];
  hasResult: boolean;
  limits: { maxCost?: number; maxTokens?: number };
  tokenUsage: Usage;
  plannedPhases: string[] | null;
  phases: string[];
  calls: Call[];
  checkpoints: Checkpoint[];
  permissions: Permission[];
  worktrees: Worktree[];
  warnings: string[];
  log: { lines: string[]; totalLines: number; omittedLines: number };
}

export interface Excerpt {
  preview: string;
  redacted: boolean;
  truncated: boolean;
}

export interface CallDetail {
  session: { id: string } | null;
  prompt: Excerpt;
  result: Excerpt | null;
  error: { code: string; reason: string; output?: string } | null;
  usage: Usage;
  source: string | null;
  reuse: string | null;
  follows: number | null;
  steps: { at: Time; kind: "text" | "tool" | "note"; text: string }[];
}

export interface EventPage {
  events: { seq: number; timestamp: Time; event: { type: string } & Record<string, unknown> }[];
}

export type Action =
  | { action: "stop" | "pause" }
  | { action: "resume"; retryFailed?: boolean; maxCost?: number; maxTokens?: number; approve?: string[] }
  | { action: "cancel"; callIndex: number }
  | { action: "permit"; permissionId: string; optionId: string }
  | { action: "decide"; callIndex: number; answer: unknown };
