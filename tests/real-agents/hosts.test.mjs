// Real coding agents as MCP hosts, registered in the way that the README says.

import assert from "node:assert/strict";
import { appendFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { META, createDaemonWorld } from "./support.mjs";

const REGISTER = ["mcp", "add", "agentprism", "--", "agentprism", "mcp"];

/** Each has the host's model call the tool with this JSON, with the approval that a person would give. */
const HOSTS = {
  claude(world, input) {
    const tool = "mcp__agentprism__workflow";
    const prompt = `@fake call ToolSearch {"query":"select:${tool}"}\n@fake call ${tool} ${input}`;
    return world.exec("claude", ["--print", prompt, "--allowedTools", tool]);
  },

  codex(world, input) {
    // Codex gives a server few of its variables, unless they are named. The server's table is the file's last.
    const settings = 'env_vars = ["FAKE_API_KEY"]\ndefault_tools_approval_mode = "approve"\n';
    appendFileSync(join(world.env.HOME, ".codex/config.toml"), settings);
    const prompt = `@fake call exec text(await tools.mcp__agentprism__workflow(${input}))`;
    return world.exec("codex", ["exec", "--skip-git-repo-check", prompt]);
  },

  // OpenCode escapes the quotes in an argument that has a space, so each word is one.
  opencode: (world, input) => world.exec("opencode", ["run", "@fake", "call", "agentprism_workflow", input]),
};

for (const [host, callTool] of Object.entries(HOSTS)) {
  test(`${host} registers the server with one line, and runs a workflow on an agent of its own kind`, async (t) => {
    const world = await createDaemonWorld(t);
    await world.exec(host, REGISTER);

    const scriptPath = join(world.project, "greet.js");
    writeFileSync(scriptPath, `${META}return (await agent("@fake say hello", { model: "${host}" })) + " from " + cwd`);
    const { stdout, stderr } = await callTool(world, JSON.stringify({ action: "run", scriptPath }));

    const toldModel = JSON.stringify(world.modelRequests.at(-1).body);
    assert.ok(toldModel.includes(`hello from ${world.project}`), `${stdout}\n${stderr}\n${toldModel.slice(-2000)}`);
    const runs = await world.json("agentprism", ["runs", "--json"]);
    assert.deepEqual(runs.map((run) => run.status), ["completed"]);
  });
}
