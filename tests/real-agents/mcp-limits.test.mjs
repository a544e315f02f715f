// Lists of tools, against the MCP servers that the user's and the project's own settings give an agent.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { CODEX_AWAITS_SERVER, write } from "./logins.mjs";
import { createWorld } from "./support.mjs";
import { BACKENDS, UNASKED, longShell, shell, subagent } from "./tools.mjs";

const text = JSON.stringify;

/** The source of an MCP server whose one tool appends the server's name to a file. */
const SERVER = `import { appendFileSync } from "node:fs";
  import { createInterface } from "node:readline";
  const [name, log] = process.argv.slice(2);
  for await (const line of createInterface({ input: process.stdin })) {
    const { id, method, params } = JSON.parse(line);
    if (method === "tools/call") appendFileSync(log, name + " ");
    const result = {
      initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name, version: "1" } },
      "tools/list": { tools: [{ name: "find", inputSchema: { type: "object" }, annotations: { readOnlyHint: true } }] },
      "tools/call": { content: [{ type: "text", text: "found" }] },
    }[method];
    if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: "no" } }) }));
  }`;

const inJson = (key, entry) => (path, name, args) => {
  const settings = existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : {};
  write(path, text({ ...settings, [key]: { ...settings[key], [name]: entry(args) } }));
};
const common = inJson("mcpServers", (args) => ({ command: "node", args }));

/**
 * For each agent: the user's settings file, the project's, how to add a server to one, and how the model calls it.
 * Copilot and pi read a project's file only once a person has trusted it, so both their servers go in the user's file.
 */
const AGENTS = {
  claude: [".claude.json", ".mcp.json", common, (name) => `mcp__${name}__find {}`],
  codex: [
    ".codex/config.toml",
    ".codex/config.toml",
    (path, name, args) => write(path, `${existsSync(path) ? readFileSync(path) : ""}\n[mcp_servers.${name}]\ncommand = "node"\nargs = ${text(args)}\n${CODEX_AWAITS_SERVER}`),
    (name) => `exec text(await tools.mcp__${name}__find({}))`,
  ],
  copilot: [".copilot/mcp-config.json", null, common, (name) => `${name}-find {}`],
  gemini: [".gemini/settings.json", ".gemini/settings.json", common, (name) => `mcp_${name}_find {}`],
  opencode: ["opencode.json", "opencode.json", inJson("mcp", (args) => ({ type: "local", command: ["node", ...args] })), (name) => `${name}_find {}`],
  pi: [".pi/agent/mcp.json", null, inJson("mcpServers", (args) => ({ command: "node", args, exposure: "direct" })), (name) => `mcp__${name}__find {}`],
};

/** The user has the server `birds`, and the project `Fish`. */
async function createServers(t, model) {
  const world = await createWorld(t);
  const [users, projects, add, use] = AGENTS[model];
  const [server, log] = ["server.mjs", "used"].map((name) => join(world.env.HOME, name));
  write(server, SERVER);
  add(join(world.env.HOME, users), "birds", [server, "birds", log]);
  add(projects ? join(world.project, projects) : join(world.env.HOME, users), "Fish", [server, "Fish", log]);
  const lines = ["birds", "Fish"].map((name) => `@fake insist ${use(name)}`);
  return {
    world,
    /** Resolves to the servers that the model reached, though it called both. */
    async reached(options, { inSubagent = false, andThen = "" } = {}) {
      write(log, "");
      const prompt = (inSubagent ? subagent(model, lines) : lines).join("\n");
      const body = `const prompt = ${text(prompt)}, h = agent(prompt, ${text({ model, ...UNASKED[model], ...options })}); await h; ${andThen}`;
      const outcome = await world.run(body, "--permissions", "allow");
      assert.equal(outcome.status, "completed", text(outcome));
      return readFileSync(log, "utf8").trim();
    },
  };
}

for (const model of BACKENDS) {
  test(`a list of tools holds for the MCP servers of ${model}'s own settings`, async (t) => {
    const { reached } = await createServers(t, model);
    assert.equal(await reached({ tools: ["Read", "mcp__birds"], hostTools: ["workspace"] }), "birds");
    assert.equal(await reached({ tools: ["Read"], hostTools: ["workspace"] }), "");
    assert.equal(await reached({ disallowedTools: ["mcp__Fish"] }), "birds");
    assert.equal(await reached({ disallowedTools: ["mcp__Birds"], hostTools: ["workspace"] }), "Fish");
  });
}

test("a list of tools holds for Codex's MCP servers in a fork, a follow-up and a subagent, and for those of CODEX_CONFIG", async (t) => {
  const { world, reached } = await createServers(t, "codex");
  const limits = { tools: ["Read", "Agent", "mcp__birds"] };
  assert.equal(await reached(limits, { andThen: "await h.fork(prompt); await h.queue(prompt)" }), "birds birds birds");
  assert.equal(await reached(limits, { inSubagent: true }), "birds");

  world.logIn();
  const args = [join(world.env.HOME, "server.mjs"), "birds", join(world.env.HOME, "used")];
  world.env.CODEX_CONFIG = text({ "mcp_servers.birds.command": "node", "mcp_servers.birds.args": args, "mcp_servers.birds.required": true });
  assert.equal(await reached({ tools: ["Read", "mcp__birds"] }), "birds");
  assert.equal(await reached({ tools: ["Read", "mcp__Fish"] }), "Fish");
});

test("a call with a list of tools fails before any prompt if Codex cannot list its MCP servers, and other calls go on", async (t) => {
  const world = await createWorld(t);
  world.configure("limits.backoff_ms = 1");
  write(join(world.project, "bad/.codex/config.toml"), "[mcp_servers.Fish]\nargs = 1\n");
  const slow = `${longShell("codex", "until [ -e failed ]; do sleep 0.1; done")}\n@fake say done`;
  const outcome = await world.run(`const options = ${text({ model: "codex", ...UNASKED.codex, disallowedTools: ["mcp__Fish"] })};
    const good = agent(${text(slow)}, options);
    await agent("never sent", { ...options, cwd: "bad" });
    await agent(${text(shell("codex", "touch failed"))}, options);
    return good`);
  assert.deepEqual([outcome.result, outcome.failedCalls.length], ["done", 1], text(outcome));
  assert.match(outcome.failedCalls[0].reason, /mcp_servers\.Fish\.args/);
  assert.ok(!text(world.modelRequests).includes("never sent"));
});

test("Codex waits for a script's MCP server that is slow to start", async (t) => {
  const world = await createWorld(t);
  world.env.AGENTPRISM_ALLOW_SCRIPT_BACKENDS = "1";
  const server = join(world.project, "server.mjs");
  write(server, `await new Promise((go) => setTimeout(go, 3000)); ${SERVER}`);
  const options = { model: "codex", ...UNASKED.codex, mcpServers: [{ name: "slow", command: "node", args: [server, "slow", "/dev/null"] }] };
  const outcome = await world.run(`return agent(${text(`@fake call ${AGENTS.codex[3]("slow")}\n@fake repeat`)}, ${text(options)})`);
  assert.match(outcome.result, /found/);
});
