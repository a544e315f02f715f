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
  action: "steer";
  callIndex: CallIndex;
  text: string;
} | {
  action: "restart";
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

/** Where an answer came from. */
export type AnswerChannel = "environment" | "terminal" | "library" | "policy" | "command" | "elicitation" | "tool" | "ui" | "app" | "nobody";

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
  /** If false, `calls` has only the calls that changed, and `plannedPhases` is null. */
  isWhole: boolean;
  /** The current time, by the same clock as the other times here. */
  now: Timestamp;
  lastEvent: number;
  runId: RunId;
  workflowName: string;
  projectDir: string;
  status: RunStatus;
  failures: Failures | null;
  /** The run will pause when its running calls have finished. */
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
  /** The message that explains a pause. */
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
  /** The phases that `meta` declares. */
  plannedPhases: string[] | null;
  /** The phases that the script has entered. */
  phases: string[];
  calls: Call[];
  checkpoints: Question[];
  permissions: PermissionRequest[];
  /** What the run needs from a person, with a shell command for each need. */
  waiting: Need[];
  /** The worktrees as the store records them. The `branches` request reads their current state from Git. */
  worktrees: Worktree[];
  warnings: string[];
  logLines: number;
};

/** A worktree's branch, as Git has it now. */
export type Branch = {
  worktree: Worktree;
  standing: Standing;
  /** The last agent call in the worktree failed. */
  hasFailed: boolean;
  /** The worktree belongs to an earlier attempt, and no call of the latest attempt used or reused it. */
  isSuperseded: boolean;
};

export type Branches = {
  branches: Branch[];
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
  /** The call works in a copy of the session that `follows` names. */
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
  /** The script cancelled the call, so it does not count as a failure. */
  isCancelled: boolean;
  /** The call's agent accepts steering text during this turn. */
  canSteer: boolean;
  /** The call waits for a person who has its session open in a terminal. */
  isAttached: boolean;
  /** The worker that took a remote turn. */
  worker: string | null;
  /** For a round of `merge()`: the calls that made the commits which it joins. */
  merges: CallIndex[];
};

export type CallDetail = {
  runId: RunId;
  callIndex: CallIndex;
  kind: CallKind;
  label: string;
  state: CallState;
  /** The `backend` or `backend/model` that the script asked for. `usageByModel` lists the models that answered. */
  model: string | null;
  startedAt: Timestamp | null;
  endedAt: Timestamp | null;
  instructions: Preview | null;
  /** For a tool, its input. */
  prompt: Preview;
  result: Preview | null;
  error: FailedCall | null;
  usage: TokenUsage;
  usageByModel: Spend;
  source: Source | null;
  /** In a run that reuses another: whether this call was reused, or why not. */
  reuse: string | null;
  /** For a reused call: the call that did the work, unless its run has been pruned. */
  original: Original | null;
  /** The call whose outcome the script had just been given when it made this one. */
  follows: CallIndex | null;
  session: CallSession | null;
  /** The worker that took a remote turn. */
  worker: string | null;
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

export type Changes = {
  files: FileDiff[];
  /** What `files` leaves out, in sentences. */
  notes: string[];
};

export type CheckpointKind = "confirm" | "input" | "select";

/** One thing that happened in a call. Its secrets are hidden. */
export type Entry = ({
  /** Counts from 0. An entry that changes keeps its index. */
  index: number;
  /** When the entry began. */
  at: Timestamp;
} & ({
  type: "message";
  text: string;
} | {
  type: "thought";
  text: string;
} | {
  type: "plan";
  text: string;
} | ({
  type: "tool";
} & (ToolUse)) | {
  type: "steer";
  text: string;
  channel: AnswerChannel;
} | {
  type: "note";
  text: string;
} | {
  type: "omitted";
  count: number;
}));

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
  /** The command that retries the failed work. */
  retry: string;
  failedCalls: number;
  /** The number of calls that were denied a permission because nobody could be asked. */
  deniedCalls: number;
  lapses: Lapse[];
};

export type FileChange = "added" | "modified" | "deleted" | "renamed";

export type FileDiff = {
  path: string;
  /** The earlier path of a file that was renamed. */
  oldPath?: string;
  change: FileChange;
  isBinary?: boolean;
  /** The number of lines added. */
  added: number;
  removed: number;
  /** The hunks of a unified diff, from the first `@@`. */
  patch: string;
  /** `patch` was truncated. */
  isCut?: boolean;
};

/** What happens when there is nobody to ask. */
export type Headless = "default" | "abort" | "pause";

export type Lapse = {
  kind: LapseKind;
  /** What happened, starting with the place in the script if that is known. */
  message: string;
};

export type LapseKind = "denied" | "thrown" | "script-mistake" | "refused" | "not-awaited";

/** Lines of the log, each whole unless it is very long. */
export type LogPage = {
  /** The number of the first line, counted from 0. Pass it as `before` to read further back. */
  first: number;
  lines: string[];
};

/** What was used on one model of one backend. */
export type ModelUsage = {
  backendId: string;
  /** Null if the agent did not say, and the call named none. */
  model: string | null;
  input: number;
  output: number;
  total: number;
  /** Null if none of the cost is known. */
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

export type Need = {
  kind: NeedKind;
  callIndex?: CallIndex;
  /** One line, with no control characters. */
  summary: string;
  /** A shell command that deals with the need. Any answer in it is only an example. */
  command: string;
};

export type NeedKind = "permission" | "checkpoint" | "approval" | "resume";

export type Original = {
  runId: RunId;
  attempt: number;
  callIndex: CallIndex;
  usageByModel: Spend;
};

export type PauseReason = "auth_required" | "usage_limit" | "checkpoint_required" | "approval_required" | "budget" | "requested" | "persistence_error" | "backend_missing" | "host_fault" | "cluster" | "failing" | "restarting" | "interrupted";

/** A change to the folder that has begun. Until it ends, the files there are not work to keep. */
export type PendingStep = "make" | "remove" | "move" | "command";

export type PermissionOption = {
  optionId: string;
  name: string;
  /** ACP has `allow_once`, `allow_always`, `reject_once` and `reject_always`. */
  kind: string;
};

/** A request for permission, and what it would do. */
export type PermissionRequest = {
  permissionId: string;
  callIndex: CallIndex;
  label: string;
  backendId: string;
  requestedAt: Timestamp;
  title: string;
  request: ShownRequest;
  requestTruncated: boolean;
  requestRedacted: boolean;
  tool: ToolUse;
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
  /** The run is running, and someone is being asked this checkpoint right now. */
  isLive: boolean;
  prompt: string;
  /** The name by which the checkpoint can be answered in advance. */
  label?: string;
  kind: CheckpointKind;
  choices?: string[];
  default?: unknown;
  headless: Headless;
  /** How long a person has to answer, before `headless` applies. */
  timeoutMs?: number;
};

export type Replay = "reused" | "journal";

export type Reply = RunList | EventPage | Board | CallDetail | RunResult | TranscriptPage | Changes | Branches | LogPage | {
  /** What will happen, if that is not at once. */
  note?: string;
};

/** A run in a list that is polled. It is cheap to read, since it loads few of the run's calls. */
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
  /** The first thing that the run needs from a person. */
  waiting: Need | null;
  /** When the run will resume by itself. */
  resumesAt: Timestamp | null;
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
  /** How many runs match, on all pages. */
  total: number;
  /** How many things wait for a person in the listed project, whatever the query. */
  waiting: number;
  /** The folders of all projects that have runs. */
  projects: string[];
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

/** Who gave an outcome. A reused outcome keeps its original source. */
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

export type Standing = "unmerged" | "merged" | "deleted" | "empty" | "unknown";

/** One thing that a script asks for, in full. */
export type Terms = {
  /** A hash of the subject and the details, so that an approval covers exactly what was shown. */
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
  /** Null if none of the cost is known. */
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

export type ToolStatus = "running" | "completed" | "failed" | "unfinished";

export type ToolUse = {
  title: string;
  /** ACP's kind of tool, such as `execute`, `edit` or `read`. */
  kind: string;
  status: ToolStatus;
  command?: string;
  /** The tool's input apart from `command`, as indented JSON. */
  input?: string;
  output: string;
  exitCode?: number;
  /** The edits that the agent showed. They were made only if the tool call has completed. */
  files: FileDiff[];
};

export type TranscriptPage = {
  runId: RunId;
  callIndex: CallIndex;
  /** More may come while the call is queued or running. */
  state: CallState;
  /** In the order of their indexes. */
  entries: Entry[];
  /** The `from` of the next page, if there is one. */
  next: number | null;
  /** Pass the first page's revision as `since`, to read only the entries that have changed. */
  revision: number;
  /** No transcript was kept, so this has only the start of each message and each tool's title. */
  isAbridged: boolean;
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
  /** The commit of the user's uncommitted changes, if its branch has one that `HEAD` lacks. */
  snapshot?: string;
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
