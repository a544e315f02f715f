import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { META, assertCompleted, createWorld } from "./support.mjs";

for (const era of ["legacy", "modern"]) {
  test(`the MCP Inspector lists the tool and runs a workflow, in the ${era} protocol`, async (t) => {
    const world = await createWorld(t);
    const config = join(world.project, "mcp.json");
    const server = { command: "agentprism", args: ["mcp", "--in-process"], env: world.env };
    writeFileSync(config, JSON.stringify({ mcpServers: { agentprism: server } }));
    const inspect = (...args) =>
      world.json("mcp-inspector", ["--cli", "--config", config, "--server", "agentprism", "--protocol-era", era, ...args]);
    const call = (...pairs) =>
      inspect("--method", "tools/call", "--tool-name", "workflow", ...pairs.flatMap((pair) => ["--tool-arg", pair]));

    const { tools } = await inspect("--method", "tools/list");
    assert.deepEqual(tools.map((tool) => tool.name), ["workflow", "repl"]);

    const { structuredContent: outcome } = await call("action=run", `script=${META}return agent("@fake say hello")`);
    assertCompleted(outcome);
    assert.equal(outcome.result, "hello");

    const { structuredContent: page } = await call("action=result", `runId=${outcome.runId}`);
    assert.equal(page.chunk, '"hello"');
  });
}
