// The parts of Node and pi that the extension uses, so that it is checked with neither installed.

interface ImportMeta {
  url: string;
}

declare module "node:url" {
  export class URL {
    constructor(path: string, base: string);
  }
}

declare module "node:fs" {
  export function readFileSync(path: import("node:url").URL, encoding: "utf8"): string;
}

declare module "node:timers/promises" {
  export function setTimeout(milliseconds: number): Promise<void>;
}

interface Model {
  provider: string;
  id: string;
}

interface Context {
  model?: Model;
  modelRegistry: { getAvailable(): Model[] };
  /** Aborted when the turn is. */
  signal?: unknown;
  isIdle(): boolean;
  ui: {
    confirm(title: string, message: string, options: { signal?: unknown }): Promise<boolean>;
    notify(message: string, level: "info" | "warning" | "error"): void;
    setStatus(key: string, text: string): void;
  };
}

interface Events {
  session_start: object;
  before_agent_start: { systemPromptOptions: { customPrompt?: string; sections: Record<string, string> } };
  tool_call: { toolCallId: string; toolName: string; input: unknown };
  after_provider_response: { status: number; headers: Record<string, string | undefined> };
  cache_warming_decision: object;
}

interface Pi {
  on<Name extends keyof Events>(name: Name, handler: (event: Events[Name], context: Context) => unknown): void;
  getAllTools(): { namespace?: { name: string } }[];
  getSettings(): { defaultProvider?: string; defaultModel?: string };
  registerCommand(name: string, command: { handler(args: string, context: Context): Promise<void> }): void;
  registerMcpServer(name: string, config: object): void;
}
