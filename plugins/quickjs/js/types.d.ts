/** A marked `throw` or `return`. */
export type Mark = [source: number, offset: number];

/** A stack trace, or a mark. */
export type Place = string | Mark | undefined;

export type Send = (id: number, program: number, input: string, site: Place) => void;

/** A compiled workflow, or a file that one imports. */
export interface Unit {
  source: number;
  links: Link[];
  body(marks: Marks, globals: object, imports: object): () => Promise<unknown>;
}

/** One `import` or `export … from` statement. A binding with no original is the whole namespace. */
export interface Link {
  source: number;
  kind: "use" | "reexport" | "reexportAll";
  bindings: [name: string, original: string | null][];
}

/** The `parallel` global. */
export type Parallel = (thunks: (() => unknown)[]) => Promise<unknown[]>;

/** The `agent` global. */
export type Agent = (prompt: unknown, options?: unknown) => Promise<unknown>;

/** The id of a turn's request in a workflow, or its name in a REPL. */
export type TurnId = number | string;

/** How the members of a handle reach the host. */
export interface Turns {
  /** There is no id if the request could not be made, and its promise is then rejected. */
  start(op: "queue" | "fork", session: TurnId, prompt: string, options: unknown): { id?: TurnId; promise: Promise<unknown> };
  cancel(id: TurnId): Promise<unknown>;
  worktree(session: TurnId): Promise<unknown>;
}

/** Asks the host for one step on worktrees. `caller` is the global that a message names. */
export type Step = (caller: string, step: Record<string, unknown>, site?: Place) => Promise<unknown>;

export interface Worktree {
  path: string;
  branch: string;
  base: string;
  missingEdits?: readonly string[];
}

/** The answer to a step of a merge. With a `reason`, the branch is left out. */
export interface MergeProgress {
  conflict?: { files: string[]; message: string };
  reason?: string;
}

export interface Handle {
  turns: Turns;
  id?: TurnId;
  /** The id of its session's first turn. */
  session?: TurnId;
  /**
   * The handle's own rejected promise, set instead of `id` and `session` if its call never reached
   * the host.
   */
  refusal?: Promise<unknown>;
  /** Set once the script has asked for it. */
  worktree?: Promise<unknown>;
}

export interface Fault {
  code?: string;
  message: string;
  /** Candidate positions. The first that lies in the script is reported. */
  places: Place[];
}

/** Each function that returns nothing queues one effect for the host. Strings must be well formed. */
export interface Host {
  agent: Send;
  checkpoint: Send;
  tool: Send;
  control: Send;
  timer: Send;
  workflow: Send;
  withdraw(id: number): void;
  /** Takes the text of a workflow, and none for a file that one imports. */
  compile(source: number, text: string | undefined): Unit;
  log(text: string): void;
  phase(program: number, title: string): void;
  warning(fault: Fault): void;
  unhandled(fault: Fault): void;
  returned(json: string | undefined): void;
  threw(fault: Fault): void;
  /** An `Observed`, as JSON. */
  observe(): string;
  frames(stack: string): [source: number, line: number, column: number][];
  /** What may have been called, for the stack of a "not a function" error. */
  suspectCallees(stack: string): [callee: string, isDeclared: boolean][];
  /** The global names that may be new, changed or gone since the last call. */
  changedNames(): string[];
  ended(cell: number, isValue: boolean, text: string): void;
}

/** What one kind of locale-sensitive built-in takes. */
export interface LocaleSupport {
  locales: string[];
  /** The values of each option, as a list or as a range of whole numbers. */
  options: Record<string, unknown[] | { least: number; most: number }>;
}

export interface Details {
  reason?: string;
  callId?: string;
  backend?: string;
}

export interface Observed {
  sessions: Record<string, { callId: string }>;
  diagnostics: unknown;
}

export interface Cell {
  number: number;
  awaited: Set<unknown>;
  isBroken: boolean;
  /** It has called `reset()`. */
  resets: boolean;
}

export interface Resumption {
  cell: Cell | undefined;
  isValue: boolean;
  value: unknown;
}

export interface Call {
  id: string;
  kind: "agent" | "checkpoint" | "control" | "tool";
  status: "pending" | "settled" | "failed";
  promise: Promise<unknown>;
  task?: string;
  /** Only a turn has one. */
  modelSpec?: string;
}

/** The functions that a rewritten cell calls. */
export interface Hooks {
  unlock(names: string[]): void;
  declare(isConstant: boolean, values: Record<string, unknown>): void;
  iterate(source: AsyncIterable<unknown>): AsyncIterable<unknown>;
  suspend(awaited: unknown): Promise<unknown>;
  resume(resumption: Resumption): unknown;
}

export interface WorkspaceEntryPoints extends Omit<EntryPoints, "run"> {
  begin(cell: number): void;
  follow(cell: number, promise: Promise<{ value: unknown }>): void;
  /** The cell did not compile. */
  refuse(cell: number, error: unknown): void;
  interrupt(): void;
  abandon(id: number): void;
}

/**
 * The functions that the parser wraps around each value that is thrown, unpacked, or returned at
 * the top level.
 */
export interface Marks {
  threw<T>(offset: number, value: T): T;
  unpacked<T>(offset: number, value: T): T;
  returned<T>(offset: number, value: T): T;
  /** An imported file calls this for each of its own exports, before its code runs. */
  exported(name: string, get: () => unknown): void;
}

/** What the runtime calls. */
export interface EntryPoints {
  /** What `budget` shows from now on. */
  account(spent: number, total?: number): void;
  run(workflow: Unit): void;
  resolve(id: number, json: string): void;
  reject(id: number, code: string, message: string, recoverable: boolean, label?: string, details?: string): void;
  /** A promise was rejected with no handler, or got its first handler afterwards. */
  track(promise: Promise<unknown>, reason: unknown, handled: boolean): void;
  /** A microtask threw. */
  uncaught(error: unknown): void;
  /** The job queue is empty. */
  idle(): void;
}

/** A part of a URL that can be set without parsing a new one. */
export type UrlPart = "protocol" | "username" | "password" | "host" | "hostname" | "port" | "pathname" | "search" | "hash";

export type UrlParts = Record<UrlPart | "href" | "origin", string>;

export type QueryPair = [name: string, value: string];

/**
 * The native functions behind the Web built-ins. Strings must be well formed, and `undefined` means
 * that the input is invalid.
 */
export interface WebAlgorithms {
  DOMException: new (message: string, name: string) => Error;
  /** QuickJS's name for the kind of an object, which no prototype or tag can change. A proxy has none. */
  classOf(object: object): string | undefined;
  parseUrl(input: string, base: string | undefined): UrlParts | undefined;
  changeUrl(href: string, part: UrlPart, value: string): UrlParts | undefined;
  /** It skips one leading `?`. */
  parseQuery(query: string): QueryPair[];
  formatQuery(pairs: QueryPair[]): string;
  /** The UTF-8 of as many whole characters as fit, and their length as a string. */
  encode(text: string, mostBytes: number | undefined): [bytes: Uint8Array, read: number];
  encodingName(label: string): string | undefined;
  decoder(encodingName: string, isFatal: boolean, keepsBom: boolean): (chunk: Uint8Array, isLast: boolean) => string | undefined;
}
