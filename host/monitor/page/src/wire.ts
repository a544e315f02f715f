// Generated from the Rust types. To update it, run:
// AGENTPRISM_WRITE_TYPES=1 cargo test --test e2e monitor_types

export type Action = {
  action: "stop";
} | {
  action: "pause";
} | {
  action: "resume";
  retryFailed?: boolean;
  maxCost?: number;
  maxTokens?: number;
  /** The ids of the terms that the person was shown. */
  approve?: string[];
} | {
  action: "cancel";
  callIndex: CallIndex;
} | {
  action: "permit";
  permissionId: string;
  optionId: string;
} | {
  action: "decide";
  callIndex: CallIndex;
  answer: unknown;
};

/** The ways to log in to a backend. It holds no secret. */
export type AuthContext = {
  backendId: string;
  methods: AuthMethod[];
};

export type AuthMethod = {
  id: string;
  type: string;
  name?: string;
};

/** Why a run did not complete. */
export type Board = {
  cursor: string;
  /** Otherwise `calls` has only those that changed, and there is no `plannedPhases`. */
  isWhole: boolean;
  /** By the clock that gave the other times. */
  now: Timestamp;
  lastEvent: number;
  runId: RunId;
  workflowName: string;
  projectDir: string;
  status: RunStatus;
  failures: Failures | null;
  /** It will pause when its running calls have finished. */
  isPausing: boolean;
  mock: boolean;
  attempt: number;
  startedAt: Timestamp;
  endedAt: Timestamp | null;
  /** For an error, this includes the place and the source line. For a pause, it is one word. */
  reason?: string;
  errorCode?: ErrorCode;
  errorLocation?: SourceLocation;
  pauseReason?: PauseReason;
  /** A pause, in words. */
  detail?: string;
  /** When the quota resets. */
  resetHint?: Timestamp;
  /** When the run will try again by itself. */
  resumesAt?: Timestamp;
  authContext?: AuthContext;
  /** What the run waits to have approved. */
  approvals?: Terms[];
  hasResult: boolean;
  limits: RunLimits;
  tokenUsage: TokenUsage;
  usageByModel: Spend;
  /** Those that `meta` declares. */
  plannedPhases: string[] | null;
  /** Those that the script has entered. */
  phases: string[];
  calls: Call[];
  checkpoints: Question[];
  permissions: PendingPermission[];
  worktrees: Worktree[];
  warnings: string[];
  log: LogTail;
};

/** What names a call in every view of it. */
export type Call = {
  callIndex: CallIndex;
  kind: CallKind;
  label: string;
  phase?: string;
  backendId?: string;
  model?: string;
  /** For a follow-up or a fork: the turn whose session it goes on from. */
  follows?: CallIndex;
  /** It works in a copy of that session. */
  isFork?: boolean;
  state: CallState;
  startedAt: Timestamp | null;
  endedAt: Timestamp | null;
  /** When its agent last gave a sign of life. */
  activeAt: Timestamp | null;
  activity: string | null;
  usage: TokenUsage;
  replay: Replay | null;
  errorCode: ErrorCode | null;
};

export type CallDetail = {
  callIndex: CallIndex;
  /** For a tool, its input. */
  prompt: Preview;
  result: Preview | null;
  error: FailedCall | null;
  usage: TokenUsage;
  source: Source | null;
  /** In a run that reuses another: whether this was reused, or why not. */
  reuse: string | null;
  /** The call whose outcome the script had just been given when it made this one. */
  follows: CallIndex | null;
  steps: Step[];
  session: CallSession | null;
};

/** Counts a run's calls from 0, in the order that the script made them. */
export type CallIndex = number;

export type CallKind = "agent" | "checkpoint" | "tool";

export type CallSession = {
  backend: string;
  id: string;
  cwd: string;
};

export type CallState = "queued" | "running" | "done" | "failed" | "unfinished";

export type CheckpointKind = "confirm" | "input" | "select";

export type Diff = {
  /** What a merge would bring. */
  text: Preview;
  /** What it would not. */
  notes: string[];
};

export type ErrorCode = "AGENT_CANCELLED" | "AGENT_EMPTY_OUTPUT" | "AGENT_EXECUTION_ERROR" | "AGENT_LIMIT_EXCEEDED" | "AGENT_TIMEOUT" | "APPROVAL_REQUIRED" | "AUTH_REQUIRED" | "BUDGET_EXCEEDED" | "CHECKPOINT_REQUIRED" | "PAUSE_REQUESTED" | "PERMISSION_DENIED" | "PERSISTENCE_ERROR" | "POLICY_DENIED" | "PROVIDER_USAGE_LIMIT" | "RECORDING_UNUSABLE" | "REPLAY_DIVERGENCE" | "REPLAY_TARGET_INVALID" | "SCHEMA_NONCOMPLIANCE" | "SCRIPT_ERROR" | "SCRIPT_VALIDATION_ERROR" | "TOOL_ERROR" | "WORKFLOW_ABORTED" | "WORKTREE_ERROR" | "UNKNOWN";

export type EventLine = {
  version: number;
  streamId: string;
  runId: RunId;
  seq: number;
  timestamp: Timestamp;
  /** An `Event`, with `runId` and `scope` added. */
  event: {
    type: string;
    [key: string]: unknown;
  };
  projection: Projection;
};

export type EventPage = {
  schemaVersion: number;
  runId: RunId;
  streamId: string;
  workflowName: string;
  mock: boolean;
  status: RunStatus;
  /** The run is not running. */
  finalized: boolean;
  after: number;
  /** The `seq` of the run's last event. */
  endCursor: number;
  /** The `seq` of the last event here, to read on from. */
  cursor: number;
  hasMore: boolean;
  events: EventLine[];
};

export type FailedCall = {
  index: CallIndex;
  label: string;
  code: ErrorCode;
  reason: string;
  /** What its agent had said. */
  output?: string;
};

export type Failures = {
  /** Such as "2 calls failed, 1 error became null in a fan-out". */
  summary: string;
  /** The command that tries them again. */
  retry: string;
  failedCalls: number;
  /** Those that were denied a permission, because nobody could be asked. */
  deniedCalls: number;
  lapses: Lapse[];
};

/** What happens when there is nobody to ask. */
export type Headless = "default" | "abort" | "pause";

export type Lapse = {
  kind: LapseKind;
  /** It starts with the place in the script, if it has one. */
  message: string;
};

export type LapseKind = "denied" | "thrown" | "script-mistake" | "refused" | "not-awaited";

export type LogTail = {
  lines: string[];
  totalLines: number;
  omittedLines: number;
  truncatedLines: number;
  redactedLines: number;
};

/** What was used on one model of one backend. */
export type ModelUsage = {
  backendId: string;
  /** Null if the agent did not say, and the call named none. */
  model: string | null;
  input: number;
  output: number;
  total: number;
  /** Null if none of it is known. */
  cost: number | null;
  cacheRead: number;
  cacheWrite: number;
  /** More tokens were used than were reported. */
  partial?: boolean;
  /** Some of the cost was worked out from tokens and a price list. */
  costEstimated?: boolean;
  /** The cost leaves some tokens out. */
  costPartial?: boolean;
};

export type PauseReason = "auth_required" | "usage_limit" | "checkpoint_required" | "approval_required" | "budget" | "requested" | "persistence_error" | "backend_missing" | "host_fault" | "failing" | "interrupted";

/** A request that waits for its answer. It is whole, but for its secrets, unless it is huge. */
export type PendingPermission = {
  permissionId: string;
  callIndex: CallIndex;
  label: string;
  backendId: string;
  requestedAt: Timestamp;
  title: string;
  request: ShownRequest;
  requestTruncated: boolean;
  requestRedacted: boolean;
};

/** While one of these is on record, what the folder holds is nobody's work. */
export type PendingStep = "make" | "remove" | "move" | "command";

export type PermissionOption = {
  optionId: string;
  name: string;
  /** ACP has `allow_once`, `allow_always`, `reject_once` and `reject_always`. */
  kind: string;
};

export type Preview = {
  preview: string;
  redacted: boolean;
  truncated: boolean;
};

/** What was done to an event to make it fit for the store. */
export type Projection = {
  redacted: boolean;
  truncated: boolean;
};

export type Question = {
  callIndex: CallIndex;
  /** It is being put to someone, and the run is running. */
  isLive: boolean;
  prompt: string;
  /** The name by which it can be answered in advance. */
  label?: string;
  kind: CheckpointKind;
  choices?: string[];
  default?: unknown;
  headless: Headless;
  /** How long a person has to answer, before `headless` applies. */
  timeoutMs?: number;
};

export type Replay = "reused" | "journal";

export type Reply = RunList | EventPage | Board | CallDetail | RunResult | Diff | Record<string, never>;

/** For a list that is polled, so it reads the calls only of a run that is running. */
export type RunCard = {
  runId: RunId;
  workflowName: string;
  status: RunStatus;
  hasFailures: boolean;
  startedAt: Timestamp;
  updatedAt: Timestamp;
  currentPhase?: string;
  projectDir: string;
  mock: boolean;
  needsAnswer: boolean;
};

/** The start time in milliseconds and six random characters, both in base 36. */
export type RunId = string;

/** The limits that a caller sets for one run. */
export type RunLimits = {
  maxAgents: number;
  concurrency: number;
  agentRetries: number;
  /** In US dollars, over all of the run's executions. */
  maxCost?: number;
  maxTokens?: number;
};

export type RunList = {
  anchorRunId: RunId | null;
  runs: RunCard[];
};

export type RunResult = {
  /** Null unless the script has returned a value. */
  text: Preview | null;
};

export type RunStatus = "running" | "paused" | "completed" | "failed" | "aborted";

export type ShownRequest = {
  toolCall: unknown;
  options: PermissionOption[];
};

/** Who gave an outcome. One that is reused keeps its source. */
export type Source = "agent" | "tool" | "engine" | "script" | "live" | "injected" | "headless-default";

/** A place in a script. Lines and columns count from 1, and columns count characters. */
export type SourceLocation = {
  file: string;
  line: number;
  column: number;
  /** The text of the line, or the part around the column if the line is long. */
  sourceLine: string;
  /** The column within `sourceLine`. */
  sourceColumn: number;
};

/** Usage by backend and model, in the order of their names. */
export type Spend = ModelUsage[];

export type Step = {
  at: Timestamp;
  kind: StepKind;
  text: string;
};

export type StepKind = "text" | "tool" | "note";

/** One thing that a script asks for, in full. */
export type Terms = {
  /** A hash of the rest, so an approval holds for exactly what was shown. */
  id: string;
  subject: string;
  details: string[];
};

/** Unix milliseconds. Its text and its JSON are RFC 3339, in UTC. */
export type Timestamp = string;

/** `input` leaves out cached tokens, and `cost` is in US dollars. */
export type TokenUsage = {
  input: number;
  output: number;
  total: number;
  /** Null if none of it is known. */
  cost: number | null;
  cacheRead: number;
  cacheWrite: number;
  /** More tokens were used than were reported. */
  partial?: boolean;
  /** Some of the cost was worked out from tokens and a price list. */
  costEstimated?: boolean;
  /** The cost leaves some tokens out. */
  costPartial?: boolean;
};

export type Worktree = {
  /** Also the name of its folder, and its name in Git. */
  id: string;
  runId: RunId;
  /** The call that made it. */
  callIndex: CallIndex;
  label: string;
  state: WorktreeState;
  branch: string;
  path: string;
  /** The repository's own `.git`. */
  gitDir: string;
  /** The commit that it started from. */
  base: string;
  /** The commit that the last call in it left. */
  tip?: string;
  changedFiles: number;
  kind: WorktreeKind;
  /** The top of the checkout that it was made from. A record of store format 1 has none. */
  origin?: string;
  /** The command that prepares a new folder. */
  setup?: string[];
  /** The id of the first run's worktree whose results it reuses. */
  copyOf?: string;
  /** A step that was begun, and that a kill may have left half done. */
  pending?: PendingStep;
  /** Its folder was pruned with edits that no commit holds. */
  hasLostEdits?: boolean;
};

export type WorktreeKind = "session" | "held" | "merge";

export type WorktreeState = "removed" | "open" | "kept" | "branch-only";
