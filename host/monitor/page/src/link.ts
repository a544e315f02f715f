// How the page reaches the server: through an MCP host, or over HTTP.

import { App, type McpUiHostContext } from "@modelcontextprotocol/ext-apps";
import { createContext } from "preact";
import { useContext } from "preact/hooks";

type Tool = "workflow-runs" | "workflow-events" | "workflow-view" | "workflow-control";

/** The server answered, and said no. Any other error means that it was not reached. */
export class Refusal extends Error {}

/** What the page was opened for. With no `runId`, it follows the project's latest run. */
export interface Subject {
  runId?: string;
  projectDir?: string;
}

export interface Link {
  ask<T>(tool: Tool, input: object): Promise<T>;
  /** The time between polls while there is news, and the longest while there is none. */
  pace: { busyMs: number; quietMs: number };
  /** What to do when the server cannot be reached. */
  advice: string;
  /** Keeps a person's choice of run, where a reload can find it. */
  remember?(runId: string): void;
}

export const LinkContext = createContext<Link | null>(null);

export function useLink(): Link {
  return useContext(LinkContext)!;
}

const REQUEST_LIMIT_MS = 45_000;
const PANEL_HEIGHT = 620;

export function overHttp(onSubject: (subject: Subject) => void): Link {
  const token = new URLSearchParams(location.search).get("token");
  const readAddress = () => onSubject({ runId: location.hash.slice(1) || undefined });
  addEventListener("hashchange", readAddress);
  readAddress();
  return {
    pace: { busyMs: 1000, quietMs: 3000 },
    advice: "If `agentprism ui` has ended, start it again and open its new address.",
    remember: (runId) => (location.hash = runId),
    async ask(tool, input) {
      const response = await fetch(`/api/${tool}`, {
        method: "POST",
        headers: { authorization: `Bearer ${token}` },
        body: JSON.stringify(input),
        signal: AbortSignal.timeout(REQUEST_LIMIT_MS),
      });
      if (response.ok) return response.json();
      throw new (response.status === 400 ? Refusal : Error)(await response.text());
    },
  };
}

export function throughHost(onSubject: (subject: Subject) => void, onTeardown: () => void): Link {
  const app = new App({ name: "agentprism-monitor", version: "1" });
  let subject: Subject = {};
  const learn = (from?: unknown) => {
    const field = (name: keyof Subject) => {
      const value = (from as Subject | undefined)?.[name];
      return typeof value === "string" ? value : subject[name];
    };
    onSubject((subject = { runId: field("runId"), projectDir: field("projectDir") }));
  };
  app.addEventListener("toolinput", (input) => learn(input.arguments));
  app.addEventListener("toolresult", (result) => learn(result.structuredContent));
  app.addEventListener("hostcontextchanged", () => fit(app.getHostContext()));
  app.onteardown = () => {
    onTeardown();
    return {};
  };
  fit();
  const connected = app.connect().then(() => fit(app.getHostContext()));
  return {
    pace: { busyMs: 2000, quietMs: 15_000 },
    advice: "Check that the host is still connected to the agentprism server.",
    async ask<T>(name: Tool, input: object) {
      await connected;
      const result = await app.callServerTool({ name, arguments: { ...input } }, { timeout: REQUEST_LIMIT_MS });
      if (result.isError) throw new Refusal(result.content.map((block) => (block.type === "text" ? block.text : "")).join(""));
      return result.structuredContent as T;
    },
  };
}

/** A host sizes an inline panel by its content, so the page must choose a height. */
function fit(context?: McpUiHostContext) {
  const room: { height?: number; maxHeight?: number; width?: number; maxWidth?: number } = context?.containerDimensions ?? {};
  document.body.style.height = `${room.height ?? Math.min(room.maxHeight ?? Infinity, PANEL_HEIGHT)}px`;
  document.documentElement.style.colorScheme = context?.theme ?? "";
}
