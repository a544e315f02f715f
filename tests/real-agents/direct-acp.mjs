// The floor of the benchmark: the least that an ACP client must do to get answers from an agent.
//
//   node direct-acp.mjs BACKEND CONCURRENCY PROMPT...
//
// It starts one agent process, gives each prompt a session of its own, and prints the answers as a
// JSON array. Like the backends in plugins/, it sets the mode and turns off the model requests that
// nobody needs, such as those for titles.
//
// The figures include this client. Starting Node and loading the SDK is a fixed cost, which weighs most
// in a short run.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";

import { client, ndJsonStream } from "@agentclientprotocol/sdk";

// This import throws unless `./run` has isolated the process, so no real agent can start outside that isolation.
import "./support.mjs";

const TITLE = "A benchmark";
const AGENTS = {
  claude: {
    command: ["claude-agent-acp"],
    env: {
      CLAUDE_CODE_DISABLE_BACKGROUND_TASKS: "1",
      CLAUDE_CODE_DISABLE_FILE_MENTIONS: "1",
      CLAUDE_CODE_DISABLE_REFUSAL_RETRY: "1",
    },
    mode: "auto",
    meta: { claudeCode: { options: { title: TITLE, promptSuggestions: false } } },
  },
  codex: { command: ["codex-acp"], env: { CODEX_ACP_PROMPT_SUGGESTIONS: "false" }, mode: "agent" },
  opencode: {
    command: ["opencode", "acp"],
    env: { OPENCODE_CONFIG_CONTENT: JSON.stringify({ agent: { title: { disable: true } } }) },
    mode: "build",
  },
  pi: { command: ["agentprism", "pi-acp"] },
};

const [backend, concurrency, ...prompts] = process.argv.slice(2);
const { command: [program, ...args], env, mode, meta } = AGENTS[backend];
const child = spawn(program, args, { env: { ...process.env, ...env }, stdio: ["pipe", "pipe", "inherit"] });
const exited = once(child, "exit");

/** What the agent has said so far, by session. */
const said = new Map();
const { agent } = client({ name: "bench" })
  .onNotification("session/update", ({ params: { sessionId, update } }) => {
    if (update.sessionUpdate === "agent_message_chunk") said.set(sessionId, (said.get(sessionId) ?? "") + update.content.text);
  })
  .connect(ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)));

const { agentCapabilities } = await agent.request("initialize", { protocolVersion: 1, clientCapabilities: {} });
const offers = agentCapabilities.sessionCapabilities ?? {};

async function ask(text) {
  const { sessionId, configOptions } = await agent.request("session/new", { cwd: process.cwd(), mcpServers: [], _meta: meta });
  if (mode && configOptions.find(({ id }) => id === "mode").currentValue !== mode) {
    await agent.request("session/set_config_option", { sessionId, configId: "mode", value: mode });
  }
  if (offers.title) await agent.request("session/set_title", { sessionId, title: TITLE });
  await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
  if (offers.close) await agent.request("session/close", { sessionId });
  return said.get(sessionId);
}

const answers = [];
// The workers share one iterator, so each prompt goes to the first that is free.
const waiting = prompts.entries();
await Promise.all(Array.from({ length: Number(concurrency) }, async () => {
  for (const [index, prompt] of waiting) answers[index] = await ask(prompt);
}));
console.log(JSON.stringify(answers));
child.stdin.end();
child.kill();
await exited;
