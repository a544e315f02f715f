// Types for the globals of an agentprism script. Save them beside your scripts with
//
//   agentprism types > agentprism.d.ts
//
// and start a script with
//
//   /// <reference path="./agentprism.d.ts" />
//
// An agent's result is typed from its `schema` if that is written in the call, or is marked
// `/** @type {const} */ ({ … })`. Any other schema gives `any`.

/** Runs a task in a new session, or in its `thread`, and gives its answer, or `null` after a recoverable failure. */
declare function agent<const S extends Workflow.Schema | undefined = undefined>(
  prompt: string,
  options?: Workflow.AgentOptions<S>,
): Workflow.Handle<Workflow.Answer<S> | null>;

/** Starts every function, and gives their results in the same order. One that throws gives `null`. */
declare function parallel<T extends readonly (() => unknown)[] | []>(
  functions: T,
): Promise<Workflow.Slots<T>>;

/** Takes each item through a stage, without waiting for the others. A throw gives `null`. */
declare function pipeline<Item, A>(
  items: readonly Item[],
  first: Workflow.Stage<Item, Item, A>,
): Promise<(Awaited<A> | null)[]>;
/** Takes each item through two stages, without waiting for the others. A throw gives `null`. */
declare function pipeline<Item, A, B>(
  items: readonly Item[],
  first: Workflow.Stage<Item, Item, A>,
  second: Workflow.Stage<Awaited<A>, Item, B>,
): Promise<(Awaited<B> | null)[]>;
/** Takes each item through three stages, without waiting for the others. A throw gives `null`. */
declare function pipeline<Item, A, B, C>(
  items: readonly Item[],
  first: Workflow.Stage<Item, Item, A>,
  second: Workflow.Stage<Awaited<A>, Item, B>,
  third: Workflow.Stage<Awaited<B>, Item, C>,
): Promise<(Awaited<C> | null)[]>;
/** Takes each item through the stages, without waiting for the others. A throw gives `null`. */
declare function pipeline<Item>(
  items: readonly Item[],
  ...stages: Workflow.Stage<any, Item, unknown>[]
): Promise<any[]>;

/** Runs a step that needs no model, and gives its result. It throws if the step fails. */
declare function tool<Name extends keyof Workflow.Tools | (string & {})>(
  name: Name,
  input?: Name extends keyof Workflow.Tools ? Workflow.Tools[Name]["input"] : object,
  options?: Workflow.ToolOptions,
): Promise<Name extends keyof Workflow.Tools ? Workflow.Tools[Name]["result"] : any>;

/** Makes a Git worktree on a new branch, for calls to work in. It throws if that, or its `setup`, fails. */
declare function worktree(options?: Workflow.WorktreeOptions): Promise<Workflow.Worktree>;

/** Merges worktrees or revisions, in order, in a new worktree. It skips `null`, and never changes the user's checkout. */
declare function merge(
  trees: readonly (Workflow.WorktreeName | null | undefined)[],
  options?: Workflow.MergeOptions,
): Promise<Workflow.Merged>;

/** Asks a person, and gives the answer, which may be any JSON. `false` declines. */
declare function checkpoint(question: string, options?: Workflow.CheckpointOptions): Promise<any>;

/** Runs a child workflow, given by saved name, text or path, and gives its result. */
declare function workflow(script: string | Workflow.ScriptFile, args?: unknown): Promise<any>;

/** Sets the phase of the calls that follow. */
declare function phase(title: string): void;

/** Adds a line to the run's log, with spaces between the values. */
declare function log(...values: unknown[]): void;

/** Writes to the run's log. */
declare var console: Console;
interface Console {
  /** Adds a line to the run's log. */
  log(...values: unknown[]): void;
  /** Adds a line to the run's log. */
  info(...values: unknown[]): void;
  /** Adds a line that starts with `[warn]`. */
  warn(...values: unknown[]): void;
  /** Adds a line that starts with `[error]`. */
  error(...values: unknown[]): void;
}

/** The JSON that the run was given, or `undefined`. */
declare const args: any;

/** The project folder. */
declare const cwd: string;

/** Has `cwd()`, and nothing else of Node's. */
declare const process: {
  /** The project folder. */
  cwd(): string;
};

/** Calls `attempt` until `until` accepts its value, and gives the last value. It catches nothing. */
declare function retry<T>(
  attempt: (index: number) => T,
  options?: Workflow.RetryOptions<Awaited<T>>,
): Promise<Awaited<T>>;

/** Repeats `attempt` with the feedback of `check`, until that gives `true` or `{ok: true}`. */
declare function gate<T, V extends Workflow.Verdict | Promise<Workflow.Verdict>>(
  attempt: (feedback: any, index: number) => T,
  check: (value: Awaited<T>) => V,
  options?: Workflow.GateOptions,
): Promise<Workflow.GateResult<Awaited<T>, Awaited<V>>>;

/** Has several read-only agents try to disprove a claim, and counts their votes. */
declare function verify(claim: unknown, options?: Workflow.VerifyOptions): Promise<Workflow.Verification>;

/** Has several read-only agents score each candidate, and gives the best, or `undefined` if there is none. */
declare function judgePanel<T>(
  candidates: readonly T[],
  options?: Workflow.JudgeOptions,
): Promise<Workflow.Winner<T> | undefined>;

/** Runs rounds until they stop finding new items, and gives all that they found. */
declare function loopUntilDry<T>(options: Workflow.LoopOptions<T>): Promise<NonNullable<T>[]>;

/** Has one read-only agent say what the results leave out of the task. */
declare function completenessCheck(
  task: unknown,
  results: unknown,
  options?: Workflow.CompletenessOptions,
): Promise<Workflow.Completeness | null>;

/** The run's tokens. */
declare const budget: {
  /** The run's cap, or `null` if it has none. */
  readonly total: number | null;
  /** The output tokens used so far. */
  spent(): number;
  /** What is left of `total`, or `Infinity` if there is no cap. */
  remaining(): number;
};

/** Waits. A resumed run does not repeat a wait that has ended. */
declare function sleep(milliseconds: number): Promise<void>;

/** Calls a function after a wait, and gives an id for `clearTimeout`. */
declare function setTimeout<A extends unknown[]>(
  callback: (...values: A) => unknown,
  milliseconds?: number,
  ...values: A
): number;
/** Resolves a promise after a wait, and gives an id for `clearTimeout`. */
declare function setTimeout(resolve: (value: void) => unknown, milliseconds?: number): number;

/** Cancels a timer that has not fired. */
declare function clearTimeout(id: number | null | undefined): void;

declare namespace Workflow {
  /** The literal of a script's first statement, `export const meta = {…}`. */
  interface Meta {
    /** The workflow's name. */
    name: string;
    /** What it does, in a line. */
    description: string;
    /** The model spec of calls that have no other, or a list to fall back on. */
    model?: Models;
    /** Its phases. The run starts in the first. */
    phases?: readonly Phase[];
    /** When to choose this workflow. Its presence selects the `claude` dialect. */
    whenToUse?: string;
    /** The ACP agents that it needs, by name. */
    backends?: Record<string, Backend>;
    /** A JSON Schema for `args`. Its defaults are filled in, and keys that it does not list are refused. */
    args?: object;
    /** Other fields are ignored. */
    [field: string]: unknown;
  }

  /**
   * A model spec, or a list of 1 to 8. A session's first turn goes to the next in the list when one has no login
   * or has spent its quota. The built-in backends are `claude`, `codex`, `opencode`, `pi`, `gemini` and `copilot`.
   */
  type Models = string | readonly string[];

  /**
   * Tools, as a list or as one string with commas. A name is Claude Code's, such as `Read` or `Bash`, which works
   * on every built-in backend; the agent's own; `mcp__SERVER`; or `mcp__SERVER__TOOL`. An unknown name is refused.
   */
  type ToolNames = string | readonly string[];

  /** An entry of `meta.phases`. */
  interface Phase {
    /** The name that `phase()` and the `phase` option use. */
    title: string;
    /** What happens in it. */
    detail?: string;
    /** The model spec of its calls that have none of their own, or a list to fall back on. */
    model?: Models;
  }

  /** An entry of `meta.backends`. */
  interface Backend {
    /** A program that speaks ACP on stdio. */
    command: string;
    /** Its arguments. */
    args?: readonly string[];
    /** Variables to add to its environment. */
    env?: Record<string, string>;
    /** The ACP `_meta` of each of its sessions. */
    sessionMeta?: object;
    /** `false`: do not offer it the tool for structured answers. */
    structuredOutputTool?: boolean;
    /** The plugin that drives it: a name, or a `.wasm` file in the project. */
    plugin?: string;
    /** By default, the project and the network. */
    permissions?: Permissions;
  }

  /** What a program that a script declares may do. */
  interface Permissions {
    /** Paths, from the project or from `~`. */
    read?: readonly string[];
    /** The same, to write too. */
    write?: readonly string[];
    /** The names of the user's variables that it sees. */
    env?: readonly string[];
    /** Whether it may use the network, or its hosts, as in `example.com:443` or `*.example.com`. */
    network?: boolean | readonly string[];
    /** Globs that stay closed inside what is granted. */
    denyRead?: readonly string[];
    denyWrite?: readonly string[];
  }

  /** The built-in tools. */
  interface Tools {
    "workspace.read": { input: { path: string }; result: string };
    "workspace.write": { input: { path: string; content: string }; result: { bytes: number } };
    "workspace.glob": { input: { pattern: string }; result: string[] };
    "workspace.changed": { input: { base?: string }; result: { path: string; change: "added" | "modified" | "deleted" }[] };
    "workspace.run": {
      input: { command: readonly string[]; cwd?: string; stdin?: string; env?: Record<string, string> };
      result: { exitCode: number; stdout: string; stderr: string; truncated: boolean };
    };
  }

  /** The options of `tool()`. */
  interface ToolOptions {
    /** The call's name. By default, the tool's. */
    label?: string;
    /** The phase of this call alone. */
    phase?: string;
    /** The longest that it may take. */
    timeoutMs?: number;
    /** `false`: never take an earlier run's result. */
    reuse?: boolean;
    /** Work there, and commit what changes. `null` is refused. */
    worktree?: WorktreeName | false;
  }

  /** A checkout with a branch of its own. Calls take turns in it, and each one's edits are committed. */
  interface Worktree {
    /** Its folder. */
    readonly path: string;
    /** Its branch. */
    readonly branch: string;
    /** The commit that it started from. */
    readonly base: string;
    /** If it started from `HEAD`, up to 100 of the files that the user had added, edited or deleted by then. */
    readonly missingEdits: readonly string[];
    /** The patch from `base` to its commit after the calls made so far. */
    diff(): Promise<string>;
  }

  /** One of the run's worktrees: the object, its JSON, its path or its branch. */
  type WorktreeName = Omit<Worktree, "diff" | "missingEdits"> | string;

  /** The options of `worktree()`. */
  interface WorktreeOptions {
    /** Its name, which is part of its branch's. */
    label?: string;
    /** The phase of this step alone. */
    phase?: string;
    /** Where it starts: `"HEAD"` (the default), a revision, a worktree, or `"working"` for `HEAD` with the uncommitted changes. */
    base?: WorktreeName;
    /** A command that prepares it, as in `["npm", "ci"]`, which the policy must allow. `[]` is none. Default: the user's. */
    setup?: readonly string[];
    /** The longest that `setup` may take. */
    timeoutMs?: number;
    /** A folder of the repository to use. Default: the project. */
    cwd?: string;
  }

  /** The options of `merge()`. */
  interface MergeOptions {
    /**
     * Mends a conflict in the files of `conflict.worktree`, and may be async. The branch is left out if this is
     * absent, throws, gives `null` or `false`, or leaves a marker. A file whose conflict has no markers must be
     * changed, unless this gives `true`.
     */
    resolve?: (conflict: Conflict) => unknown;
    /** The new worktree's name. Default: `merge`. */
    label?: string;
    /** The phase of its steps. */
    phase?: string;
    /** What to merge into, as for `worktree()`. Default: the common ancestor of the worktrees' bases. */
    base?: WorktreeName;
    /** As for `worktree()`. It runs before the first call there once no conflict is open. Default: the first worktree's. */
    setup?: readonly string[];
  }

  /** What `resolve` is given. */
  interface Conflict {
    /** The merge's worktree, whose files hold the conflict. */
    worktree: Worktree;
    /** The branch that is being merged. */
    branch: string;
    /** The files in conflict, from the top of the repository. */
    files: string[];
    /** What Git said of them. */
    message: string;
  }

  /** What `merge()` gives. */
  interface Merged {
    /** The new worktree, whose branch holds the result. */
    worktree: Worktree;
    /** The branches that it took in. */
    merged: string[];
    /** Those that it left out, and why. */
    conflicts: { branch: string; files: string[]; reason: string }[];
  }

  /**
   * The promise of a turn's answer, through which its session goes on. `await`, an async function
   * and `parallel()` give only the answer, so keep the handle in a variable or inside an object.
   */
  interface Handle<T> extends Promise<T> {
    /** Adds a turn to the session, after those already queued. It gives text unless it has a `schema`. */
    queue<const S extends Schema | undefined = undefined>(prompt: string, options?: TurnOptions<S>): Handle<Answer<S> | null>;
    /** Takes a turn in a copy of the session, made after the turns queued so far. It throws if the agent cannot fork. */
    fork<const S extends Schema | undefined = undefined>(prompt: string, options?: TurnOptions<S>): Handle<Answer<S> | null>;
    /**
     * Ends this turn, which gives `null`, and resolves once the agent has stopped. On the handle of
     * `agent()` or `fork()`, it ends whichever turn the session is at.
     */
    cancel(): Promise<"cancelled" | "idle">;
    /** The session's worktree after the turns queued so far, or `null` if it has none. */
    readonly worktree: Promise<Worktree | null>;
  }

  /** The options of `queue()` and `fork()`. Their time limits and `retries` default to the first turn's. */
  interface TurnOptions<S = Schema> {
    /** The call's name. Default: `<phase> agent <n>`. */
    label?: string;
    /** The phase of this call alone. */
    phase?: string;
    /** A JSON Schema for the answer. */
    schema?: S;
    /** `false`: never take an earlier run's result. */
    reuse?: boolean;
    /** Extra attempts after a recoverable failure, 0 to 3. A first turn's default is the run's. */
    retries?: number;
    /** The longest that one attempt may take. */
    timeoutMs?: number | null;
    /** The longest that the agent may be silent. */
    stallMs?: number | null;
    /** Images to send with the prompt. An agent that takes none fails the call. */
    images?: readonly Image[];
    /** The ACP `_meta` of this turn's prompts. */
    promptMeta?: object;
  }

  /** The options of `agent()`: those of a turn, and those that hold for its whole session. */
  interface AgentOptions<S = Schema> extends TurnOptions<S> {
    /** Calls with the same name share a session, in order. A later one may repeat the first's options below, or omit them. */
    thread?: string | number;
    /** A backend, a model, or both, as in `claude/opus`, or a list to fall back on. */
    model?: Models;
    /** A name in the tiers file, which gives the model. */
    tier?: "small" | "medium" | "big" | (string & {});
    /** The name of an agent definition, which gives a role, a model and limits on tools. */
    agentType?: "general-purpose" | "Explore" | "Plan" | (string & {});
    /** Adds to the agent's system prompt. A brief that many calls share belongs here, where the provider caches it. */
    instructions?: string;
    /**
     * The agent changes no file, whatever its mode and permissions, so it cannot run builds or tests that write.
     * It can run commands such as `git diff` where the system can sandbox its shell.
     */
    readOnly?: boolean;
    /** The only tools that the agent has. `[]` is none. A backend that cannot enforce this refuses the call. */
    tools?: ToolNames;
    /** Tools to take from the agent. A backend that cannot enforce this refuses the call. */
    disallowedTools?: ToolNames;
    /** One of the agent's mode ids. */
    mode?: string;
    /** How hard to think. The model's nearest level is used. */
    effort?: "low" | "medium" | "high" | "xhigh" | "max";
    /** The agent's other session options, by id. `model` is not allowed here. */
    configOptions?: Record<string, string | boolean>;
    /** The agent's folder, relative to the project. */
    cwd?: string;
    /** Work there, and commit each turn's edits. `null` is refused. */
    worktree?: WorktreeName | false;
    /** Work in a fresh Git worktree of `HEAD`, which the handle's `worktree` gives. Edits are kept on a branch. */
    isolation?: "worktree";
    /** MCP servers for the agent. They need the user's approval. */
    mcpServers?: readonly (StdioServer | RemoteServer)[];
    /** Tools, or whole plugins, to offer the agent. */
    hostTools?: readonly string[];
    /** The ACP `_meta` of the session. */
    meta?: object;
  }

  /** An entry of `images`. */
  interface Image {
    /** The bytes, in base64. */
    data: string;
    /** Such as `image/png`. */
    mimeType: string;
    /** Where it came from. */
    uri?: string;
  }

  /** An MCP server that the agent starts. */
  interface StdioServer {
    /** Unique within the call. */
    name: string;
    /** The program. */
    command: string;
    /** Its arguments. */
    args?: readonly string[];
    /** Variables to add to its environment. */
    env?: readonly { name: string; value: string }[];
    /** By default, the project and the network. */
    permissions?: Permissions;
  }

  /** An MCP server that the agent connects to. */
  interface RemoteServer {
    /** The transport. */
    type: "http" | "sse";
    /** Unique within the call. */
    name: string;
    /** Its address. */
    url: string;
    /** Headers to send with each request. */
    headers?: readonly { name: string; value: string }[];
  }

  /** The options of `checkpoint()`. */
  interface CheckpointOptions {
    /** The name by which it can be answered, even in advance. Default: the question's first line. */
    label?: string;
    /** The kind of question. Default: `confirm`. */
    kind?: "confirm" | "input" | "select";
    /** The answers that a `select` offers. */
    choices?: readonly string[];
    /** With nobody to ask: take `default` (`true` for a `confirm` with none), fail the run, or pause it. */
    headless?: "default" | "abort" | "pause";
    /** The answer when there is nobody to ask. It must fit `kind`. With none, the run pauses. */
    default?: boolean | string;
    /** How long a person has, before it counts as having nobody to ask. */
    timeoutMs?: number;
  }

  /** A child workflow in a file. */
  interface ScriptFile {
    /** A path inside the project or a workflow folder. */
    scriptPath: string;
  }

  /** The options of `retry()`. */
  interface RetryOptions<T> {
    /** The most attempts. Default: 3. */
    attempts?: number;
    /** Says whether a value will do, and may be async. Default: any will. */
    until?: (value: T) => unknown;
  }

  /** The options of `gate()`. */
  interface GateOptions {
    /** The most rounds. Default: 3. */
    attempts?: number;
  }

  /** What the check of a `gate()` gives. */
  type Verdict = boolean | { ok?: unknown; feedback?: unknown } | null | undefined | void;

  /** What `gate()` gives. */
  interface GateResult<T, V> {
    /** Whether the last round passed. */
    ok: boolean;
    /** The last round's value. */
    value: T;
    /** The last round's verdict. */
    verdict: V extends void ? null : V;
    /** The number of rounds that ran. */
    attempts: number;
  }

  /** The options of `verify()`. */
  interface VerifyOptions {
    /** The number of agents. Default: 2. */
    reviewers?: number;
    /** The share of votes that makes a claim real. Default: 0.5. */
    threshold?: number;
    /** What to look at. The reviewers take those of an array in turn. */
    lens?: string | readonly string[];
    /** `false` lets the reviewers write, as builds and tests do. Default: `true`. */
    readOnly?: boolean;
  }

  /** What `verify()` gives. */
  interface Verification {
    /** Whether there were votes, and enough of them for the claim. */
    real: boolean;
    /** The number of votes for the claim. */
    realCount: number;
    /** The number of reviewers that answered. */
    total: number;
    /** Their answers. */
    votes: { real: boolean; reason?: string }[];
  }

  /** The options of `judgePanel()`. */
  interface JudgeOptions {
    /** The number of agents for each candidate. Default: 3. */
    judges?: number;
    /** What to score. Default: overall quality and correctness. */
    rubric?: string;
    /** `false` lets the judges write, as builds and tests do. Default: `true`. */
    readOnly?: boolean;
  }

  /** What `judgePanel()` gives. */
  interface Winner<T> {
    /** Its place among the candidates. The earlier one wins a tie. */
    index: number;
    /** The candidate. */
    attempt: T;
    /** The mean of its scores, from 0 to 1. */
    score: number;
    /** Its judges' answers. */
    judgments: { score: number; reason?: string }[];
  }

  /** The options of `loopUntilDry()`. */
  interface LoopOptions<T> {
    /** Finds items. Its index counts from 0. */
    round: (index: number) => readonly T[] | null | undefined | Promise<readonly T[] | null | undefined>;
    /** Tells items apart. Default: `JSON.stringify`. */
    key?: (item: NonNullable<T>) => unknown;
    /** The number of rounds in a row with nothing new that ends the loop. Default: 2. */
    consecutiveEmpty?: number;
    /** The most rounds. Default: 50. */
    maxRounds?: number;
  }

  /** The options of `completenessCheck()`. */
  interface CompletenessOptions {
    /** `false` lets the agent write, as builds and tests do. Default: `true`. */
    readOnly?: boolean;
  }

  /** What `completenessCheck()` gives. */
  interface Completeness {
    /** Whether the results cover the task. */
    complete: boolean;
    /** What they leave out. */
    missing?: string[];
  }

  /** What a call rejects with, when it fails for good. */
  interface WorkflowError extends Error {
    /** Tells it from the script's own errors. */
    name: "WorkflowError";
    /** The kind of failure, such as `SCHEMA_NONCOMPLIANCE`. */
    code: string;
    /** Whether another attempt could have helped. */
    recoverable: boolean;
    /** The label of the call. */
    agentLabel?: string;
    /** All that its agent said, up to 1 MiB. */
    output?: string;
  }

  /** A stage of `pipeline()`. The first stage's `previous` is the item. */
  type Stage<Previous, Item, Next> = (previous: Previous, item: Item, index: number) => Next;

  /** What `parallel()` gives. The test is for `any`, which would not map to an array. */
  type Slots<T> = 0 extends 1 & T ? any[] : { -readonly [K in keyof T]: Slot<T[K]> };

  /** What `parallel()` gives for one function. */
  type Slot<F> = F extends () => infer Result ? Awaited<Result> | null : never;

  /** A JSON Schema. */
  type Schema = object;

  /** What an agent answers: text if it has no schema. */
  type Answer<S> = [S] extends [undefined] ? string : Value<S>;

  /** The values that match a schema, or `any` where that cannot be worked out. */
  type Value<S> = S extends { const: infer Only } ? Only
    : S extends { enum: readonly (infer Choice)[] } ? Choice
    : S extends { $ref: unknown } | { allOf: unknown } | { anyOf: unknown } | { oneOf: unknown } ? any
    : S extends { type: readonly (infer Name)[] } ? ValueOfType<S, Name>
    : S extends { type: infer Name } ? ValueOfType<S, Name>
    : any;

  /** The values of one of a schema's types. */
  type ValueOfType<S, Name> = Name extends "string" ? string
    : Name extends "number" | "integer" ? number
    : Name extends "boolean" ? boolean
    : Name extends "null" ? null
    : Name extends "array" ? (S extends { items: infer Item } ? Value<Item>[] : any[])
    : Name extends "object" ? (S extends { properties: infer P } ? Fields<P, RequiredKeys<S>> : any)
    : any;

  /** The names in a schema's `required`. */
  type RequiredKeys<S> = S extends { required: readonly (infer Key)[] } ? Key : never;

  /** An object with these properties, of which those named by `Key` are always there. */
  type Fields<P, Key> =
    & { -readonly [K in keyof P as K extends Key ? K : never]: Value<P[K]> }
    & { -readonly [K in keyof P as K extends Key ? never : K]?: Value<P[K]> } extends infer Both
    ? { [K in keyof Both]: Both[K] }
    : never;
}

// The built-ins that a script shares with browsers and Node. Where the DOM library or `@types/node`
// is loaded too, each class takes its type from there, because two declarations must agree.

/** Makes a deep copy, cycles included. A function or a symbol throws a `DataCloneError`. */
declare function structuredClone<T>(value: T, options?: { transfer?: ArrayBuffer[] }): T;

/** Decodes base64 to a string with one character for each byte. */
declare function atob(data: string): string;

/** Encodes a string as base64. A character above U+00FF throws an `InvalidCharacterError`. */
declare function btoa(data: string): string;

/** Parses a URL. An invalid one throws a `TypeError`. */
declare var URL: typeof globalThis extends { onmessage: any; URL: infer Dom } ? Dom
  // @ts-ignore The module exists only with `@types/node`.
  : typeof globalThis extends { Buffer: any } ? typeof import("url").URL
  : Web.UrlClass;
interface URL extends Web.UnlessDeclared<Web.Url> {}

/** The names and values of a query string. */
declare var URLSearchParams: typeof globalThis extends { onmessage: any; URLSearchParams: infer Dom } ? Dom
  // @ts-ignore The module exists only with `@types/node`.
  : typeof globalThis extends { Buffer: any } ? typeof import("url").URLSearchParams
  : new (init?: string | Record<string, string> | Iterable<readonly string[]>) => URLSearchParams;
interface URLSearchParams extends Web.UnlessDeclared<Web.SearchParams> {}

/** Turns text into UTF-8. */
declare var TextEncoder: typeof globalThis extends { onmessage: any; TextEncoder: infer Dom } ? Dom
  // @ts-ignore The module exists only with `@types/node`.
  : typeof globalThis extends { Buffer: any } ? typeof import("util").TextEncoder
  : new () => TextEncoder;
interface TextEncoder extends Web.UnlessDeclared<Web.Encoder> {}

/** Turns bytes into text, from UTF-8 by default. An unknown encoding throws a `RangeError`. */
declare var TextDecoder: typeof globalThis extends { onmessage: any; TextDecoder: infer Dom } ? Dom
  // @ts-ignore The module exists only with `@types/node`.
  : typeof globalThis extends { Buffer: any } ? typeof import("util").TextDecoder
  : new (encoding?: string, options?: { fatal?: boolean; ignoreBOM?: boolean }) => TextDecoder;
interface TextDecoder extends Web.UnlessDeclared<Web.Decoder> {}

declare namespace Web {
  /** These members, or none if the DOM library or `@types/node` declares them. */
  type UnlessDeclared<Members> = typeof globalThis extends { onmessage: any } | { Buffer: any } ? {} : Members;

  interface UrlClass {
    new (url: string | URL, base?: string | URL): URL;
    canParse(url: string | URL, base?: string | URL): boolean;
    /** Gives `null` for an invalid URL. */
    parse(url: string | URL, base?: string | URL): URL | null;
  }

  interface Url {
    href: string;
    readonly origin: string;
    protocol: string;
    username: string;
    password: string;
    host: string;
    hostname: string;
    port: string;
    pathname: string;
    search: string;
    /** A change to it changes the URL. */
    readonly searchParams: URLSearchParams;
    hash: string;
    toString(): string;
    toJSON(): string;
  }

  interface SearchParams {
    readonly size: number;
    append(name: string, value: string): void;
    delete(name: string, value?: string): void;
    get(name: string): string | null;
    getAll(name: string): string[];
    has(name: string, value?: string): boolean;
    set(name: string, value: string): void;
    sort(): void;
    entries(): IterableIterator<[string, string]>;
    keys(): IterableIterator<string>;
    values(): IterableIterator<string>;
    forEach(callback: (value: string, name: string, params: URLSearchParams) => void, thisArg?: unknown): void;
    [Symbol.iterator](): IterableIterator<[string, string]>;
    toString(): string;
  }

  interface Encoder {
    readonly encoding: string;
    encode(input?: string): Uint8Array;
    encodeInto(source: string, destination: Uint8Array): { read: number; written: number };
  }

  interface Decoder {
    readonly encoding: string;
    readonly fatal: boolean;
    readonly ignoreBOM: boolean;
    /** With `stream`, an unfinished character waits for the next call. */
    decode(input?: ArrayBufferLike | ArrayBufferView, options?: { stream?: boolean }): string;
  }
}
