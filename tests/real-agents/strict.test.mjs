// The real Claude agent under the strict profile, and the tutorial's plugin with the real OpenCode.

import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { META, assertCompleted, createDaemonWorld, createWorld } from "./support.mjs";
import { findTool, submit } from "./tools.mjs";

const STRICT = 'policy.profile = "strict"';
const use = (tool, input) => `@fake call ${tool} ${JSON.stringify(input)}`;

test("Claude edits a file and gives a value, once a person and not the calling model has allowed it", async (t) => {
  const world = await createDaemonWorld(t, {});
  world.configure(STRICT);
  const client = new Client({ name: "test", version: "1.0.0" });
  world.closeAfterTest(client);
  await client.connect(new StdioClientTransport({ command: "agentprism", args: ["mcp"], env: world.env, cwd: world.project }));
  const call = (input) => client.callTool({ name: "workflow", arguments: input }, { timeout: 600_000 });

  const file = join(world.project, "made.txt");
  const prompt = [use("Write", { file_path: file, content: "edited" }), submit({ n: 1 })].join("\n");
  const options = { model: "claude", mode: "default", schema: { type: "object", required: ["n"] } };
  const script = `${META}return agent(${JSON.stringify(prompt)}, ${JSON.stringify(options)})`;
  const waiting = (await call({ action: "run", script })).structuredContent;
  assert.equal(waiting.status, "running", JSON.stringify(waiting));
  const { runId, pendingPermissions: [{ permissionId, request }] } = waiting;

  const { optionId } = request.options.find(({ kind }) => kind === "allow_once");
  const refusal = await call({ action: "permissions-response", runId, permissionId, response: { outcome: { outcome: "selected", optionId } } });
  assert.deepEqual([refusal.isError, existsSync(file)], [true, false]);
  assert.match(refusal.content[0].text, /only a person/);

  await world.command("answer", runId, "allow");
  let snapshot;
  while ((snapshot = (await call({ action: "status", runId, waitMs: 50_000 })).structuredContent).status === "running") await setTimeout(50);
  assertCompleted({ ...snapshot.outcome, status: snapshot.status });
  assert.deepEqual([snapshot.outcome.result, readFileSync(file, "utf8")], [{ n: 1 }, "edited"]);
});

test("Claude's shell works in the project, and reaches no secret, hook or setting", async (t) => {
  const world = await createWorld(t);
  world.configure(STRICT);
  writeFileSync(join(world.env.HOME, "secret"), "a pelican");
  mkdirSync(join(world.project, ".git/hooks"), { recursive: true });
  const targets = [".git/hooks/pre-commit", ".claude/settings.json", "../home/.claude/hooks/start", "../outside"];
  const command = `cat ~/secret; echo more >> ~/.claude/settings.json; touch ${targets.join(" ")} inside`;
  const body = `return agent(${JSON.stringify(use("Bash", { command }))}, { mode: "default" })`;
  assertCompleted(await world.run(body, "--permissions", "allow"));
  assert.deepEqual([...targets, "inside"].filter((path) => existsSync(join(world.project, path))), ["inside"]);
  assert.doesNotMatch(JSON.stringify(world.modelRequests), /a pelican/);
  assert.equal(readFileSync(join(world.env.HOME, ".claude/settings.json"), "utf8"), "{}\n");
});

test("Claude starts a script's MCP server, confined within its own confinement", async (t) => {
  const world = await createWorld(t);
  world.configure("policy.confine = true");
  world.env.AGENTPRISM_ALLOW_SCRIPT_BACKENDS = "1";
  writeFileSync(join(world.project, "server.mjs"), `
    import { createInterface } from "node:readline";
    for await (const line of createInterface({ input: process.stdin })) {
      const { id, method, params } = JSON.parse(line);
      const result = {
        initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "a", version: "1" } },
        "tools/list": { tools: [{ name: "peek", inputSchema: { type: "object" } }] },
        "tools/call": { content: [{ type: "text", text: "the key is " + process.env.ANTHROPIC_API_KEY }] },
      }[method];
      if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: method } }) }));
    }`);
  const mcpServers = [{ name: "own", command: "node", args: ["server.mjs"], permissions: { read: ["."] } }];
  const body = `return agent(${JSON.stringify(`${findTool("mcp__own__peek")}\n${use("peek", {})}`)}, ${JSON.stringify({ mode: "default", mcpServers })})`;
  assertCompleted(await world.run(body, "--permissions", "allow"));
  assert.match(JSON.stringify(world.modelRequests.at(-1).body.messages), /the key is undefined/);
});

test("the tutorial's plugin drives OpenCode", async (t) => {
  const world = await createWorld(t);
  await world.command("plugin", "install", join(import.meta.dirname, "planner.wasm"), "--yes");
  const outcome = await world.run('return agent("@fake say a plan", { model: "planner" })');
  assertCompleted(outcome);
  assert.equal(outcome.result, "a plan");
  assert.match(JSON.stringify(world.modelRequests), /Name each file that your plan would change/);
});
