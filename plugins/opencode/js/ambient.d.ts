// The parts of Bun and OpenCode that the bridge uses, so that it is checked with neither installed.

declare module "node:process" {
  const process: {
    getBuiltinModule(name: "node:fs"): {
      readFileSync(path: URL, encoding: "utf8"): string;
      writeFile: (path: unknown, ...rest: any[]) => void;
    };
    argv: string[];
    execArgv: string[];
    env: Record<string, string | undefined>;
    stdout: { write(chunk: string | Uint8Array, ...rest: unknown[]): boolean };
  };
  export default process;
}

declare module "node:worker_threads" {
  export const isMainThread: boolean;
}

/** The contents of `limits.json`, in OpenCode's permission names. A name may end in `*`. */
interface Limits {
  allow: string[] | null;
  deny: string[];
}

/** Sends a request to OpenCode's server, about one folder. It rejects unless the server accepts it. */
type Api = (method: string, path: string, body?: object) => Promise<any>;

/** A session's own server on the host, and the name of the stand-in for its schema. */
interface OutputServer {
  name: string;
  url: string;
}

/** What the plugin tells the bridge about one prompt. */
interface Envelope {
  output: OutputServer | null;
  system: string | null;
}

interface AnsweringTurn {
  server: OutputServer;
  /**
   * The turn's calls of the tool, by the ids of their parts. A verdict is the host's MCP result.
   */
  calls: Map<string, { input: string; verdict: Promise<object | undefined> }>;
  /** Settles when the host has received all of the calls. */
  sent: Promise<unknown>;
}

interface StandIn {
  turns: Set<AnsweringTurn>;
  /** Settles when OpenCode has connected to the stand-in, or disconnected from it. */
  ready: Promise<unknown>;
}

interface Session {
  id: string;
  parentID?: string;
  permission?: { permission: string }[];
}

interface Message {
  id: string;
  sessionID: string;
  role: "user" | "assistant";
  providerID: string;
  modelID: string;
  /** On an assistant's message, this marks a compaction. */
  summary?: boolean;
  time: { completed?: number };
}

interface Tokens {
  input: number;
  output: number;
  reasoning: number;
  cache: { read: number; write: number };
}

type Part = { id: string; sessionID: string; messageID: string } & (
  | { type: "step-finish"; reason: string; tokens: Tokens; cost: number }
  | { type: "tool"; tool: string; state: { status: string; input: unknown; metadata?: { sessionId?: string } } }
);

type Status = { type: "idle" | "busy" | "retry" };

type ServerEvent =
  | { type: "session.created" | "session.updated"; properties: { info: Session } }
  | { type: "session.status"; properties: { sessionID: string; status: Status } }
  | { type: "session.error"; properties: { sessionID?: string; error?: { data?: { statusCode?: number } } } }
  | { type: "message.updated"; properties: { info: Message } }
  | { type: "message.part.updated"; properties: { part: Part } }
  | { type: "message.part.delta"; properties: { sessionID: string; messageID: string } }
  | { type: "permission.asked"; properties: { id: string; sessionID: string; permission: string } };
