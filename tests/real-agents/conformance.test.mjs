// The server scenarios of the MCP conformance suite that need no fixture tools.

import assert from "node:assert/strict";
import { test } from "node:test";

import { TEST_AGENTS, createDaemonWorld } from "./support.mjs";

const SCENARIOS = [
  "server-initialize",
  "ping",
  "tools-list",
  "resources-list",
  "prompts-list",
  "server-sse-multiple-streams",
  "dns-rebinding-protection",
];

test("the daemon passes the MCP conformance suite", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  const url = await world.startDaemon();

  for (const scenario of SCENARIOS) {
    await t.test(scenario, async () => {
      const { stdout } = await world.exec("conformance", ["server", "--url", url.href, "--scenario", scenario]);
      assert.match(stdout, /Passed: ([1-9]\d*)\/\1, 0 failed, 0 warnings/);
    });
  }
});
