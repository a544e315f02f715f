// How the page reaches the server: through an MCP host, or over HTTP.

import { App, type McpUiHostContext } from "@modelcontextprotocol/ext-apps";
import { createContext } from "preact";
import { useContext } from "preact/hooks";

export type Tool = "workflow-runs" | "workflow-events" | "workflow-view" | "workflow-control";

/** The server answered, and said no. */
export class Refusal extends Error {}

/** The server was not reached. The message says what to do about it. */
export class Outage extends Error {}

/** The tool call that a host opened the page for. With no `runId`, the page follows the project's latest run. */
export interface Subject {
  runId?: string;
  projectDir?: string;
}

export interface Link {
  /** Rejects with a `Refusal` or an `Outage`. */
  ask<T>(tool: Tool, input: object): Promise<T>;
  /** The time between polls while there is news, and the longest while there is none. */
  pace: { busyMs: number; quietMs: number };
  /** How long the server may leave all requests unanswered, and what the page then says. */
  silence: { limitMs: number; advice: string };
  /** Opens a web address, where the page may not do that itself. */
  openUrl?(url: string): void;
}

export const LinkContext = createContext<Link | null>(null);

export function useLink(): Link {
  return useContext(LinkContext)!;
}

const REQUEST_LIMIT_MS = 45_000;
const PANEL_HEIGHT = 620;

const ADVICE = {
  silent: "agentprism ui is busy or suspended, or the network is slow.",
  unreachable: "The page keeps trying. If agentprism ui has ended, start it again and open its new address.",
  restarted: "agentprism ui was restarted, so this address no longer works. Open the new one that it printed.",
  host: "Check that the host is still connected to the agentprism server.",
};

export function overHttp(): Link {
  const token = new URLSearchParams(location.search).get("token");
  return {
    pace: { busyMs: 1000, quietMs: 2000 },
    silence: { limitMs: 2500, advice: ADVICE.silent },
    async ask(tool, input) {
      const signal = AbortSignal.timeout(REQUEST_LIMIT_MS);
      const lost = (): never => {
        throw new Outage(signal.aborted ? ADVICE.silent : ADVICE.unreachable);
      };
      const headers = { authorization: `Bearer ${token}` };
      const response = await fetch(`/api/${tool}`, { method: "POST", headers, body: JSON.stringify(input), signal }).catch(lost);
      if (response.ok) return response.json().catch(lost);
      if (response.status === 401) throw new Outage(ADVICE.restarted);
      // The server itself never answers 5xx, but a proxy in front of it may.
      if (response.status >= 500) lost();
      throw new Refusal(await response.text().catch(lost));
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
    silence: { limitMs: 10_000, advice: ADVICE.host },
    // A host may decline, and the address is then still in the link's tooltip.
    openUrl: (url) => void app.openLink({ url }).catch(() => {}),
    async ask<T>(name: Tool, input: object) {
      const result = await connected
        .then(() => app.callServerTool({ name, arguments: { ...input } }, { timeout: REQUEST_LIMIT_MS }))
        .catch(() => Promise.reject(new Outage(ADVICE.host)));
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
