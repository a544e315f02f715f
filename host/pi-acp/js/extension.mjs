// Runs inside pi and does what its RPC commands cannot. The `agentprism-*` names are the other half
// of src/pi/wire.rs.

import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { URL } from "node:url";

/**
 * What src/setup.rs writes. It is a file because argv and the environment are not private.
 * @typedef {object} Setup
 * @property {Record<string, object>} mcpServers
 * @property {{ replace: boolean, text: string } | null} systemPrompt
 */

const MCP_WAIT_MS = 30_000;

/** @param {Pi} pi */
export default function extend(pi) {
  /** @type {Setup} */
  const setup = JSON.parse(readFileSync(new URL("setup.json", import.meta.url), "utf8"));
  addMcpServers(pi, setup.mcpServers);

  // --append-system-prompt would displace the user's APPEND_SYSTEM.md.
  pi.on("before_agent_start", ({ systemPromptOptions: options }) => {
    if (setup.systemPrompt?.replace) options.customPrompt = setup.systemPrompt.text;
    else if (setup.systemPrompt) options.sections.client_instructions = setup.systemPrompt.text;
  });

  // Only the server knows the mode, so it is asked about every call. Without the signal, an abort
  // would wait for its answer.
  pi.on("tool_call", async ({ toolCallId, toolName, input }, { ui, signal }) => {
    const call = JSON.stringify({ toolCallId, toolName, args: input });
    if (await ui.confirm("agentprism-permission", call, { signal })) return undefined;
    return { block: true, reason: "The user did not allow this tool call." };
  });

  pi.on("after_provider_response", ({ status, headers }, { ui }) => {
    const response = {
      status,
      retryAfter: headers["retry-after"],
      limitStatus: headers["anthropic-ratelimit-unified-status"],
      limitReset: headers["anthropic-ratelimit-unified-reset"],
    };
    ui.setStatus("agentprism-response", JSON.stringify(response));
  });

  // Between turns, a refresh would cost money that no turn reports.
  pi.on("cache_warming_decision", (_event, context) => (context.isIdle() ? { action: "stop" } : undefined));

  pi.on("session_start", (_event, context) => reportFallback(pi, context));
}

/**
 * @param {Pi} pi
 * @param {Setup["mcpServers"]} servers
 */
function addMcpServers(pi, servers) {
  /** @type {string[]} */
  const added = [];
  for (const [name, config] of Object.entries(servers)) {
    try {
      pi.registerMcpServer(name, config);
      added.push(name);
    } catch (error) {
      // An uncaught error would end pi.
      pi.on("session_start", (_event, { ui }) => ui.notify(`MCP server ${name} failed: ${error}`, "warning"));
    }
  }

  /** @param {string} name */
  const lacksTools = (name) => !pi.getAllTools().some((tool) => tool.namespace?.name === `mcp__${name.replaceAll("-", "_")}`);
  pi.registerCommand("agentprism-await-tools", {
    async handler() {
      const deadline = Date.now() + MCP_WAIT_MS;
      while (added.some(lacksTools) && Date.now() < deadline) await setTimeout(25);
    },
  });
}

/**
 * pi takes another model, and says nothing, when the default one has no credentials.
 * @param {Pi} pi
 * @param {Context} context
 */
function reportFallback(pi, { model, modelRegistry, ui }) {
  const { defaultProvider, defaultModel } = pi.getSettings();
  if (!model || !defaultProvider || !defaultModel) return;
  if (modelRegistry.getAvailable().some(({ provider, id }) => provider === defaultProvider && id === defaultModel)) return;
  const wanted = `${defaultProvider}/${defaultModel}`;
  ui.notify(`pi's default model, ${wanted}, is unknown or has no credentials. Using ${model.provider}/${model.id}.`, "warning");
}
