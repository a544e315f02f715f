// Real coding agents as MCP hosts, registered in the way that the README says.

import assert from "node:assert/strict";
import { test } from "node:test";

import { HOSTS, callFromHost } from "./hosts.mjs";
import { createDaemonWorld } from "./support.mjs";

for (const [host, { register }] of Object.entries(HOSTS)) {
  test(`${host} registers the server with one line, and runs a workflow on an agent of its own kind`, async (t) => {
    const world = await createDaemonWorld(t);
    await register(world);

    const scriptPath = world.script(`return (await agent("@fake say hello", { model: "${host}" })) + " from " + cwd`);
    const toldModel = await callFromHost(world, host, { action: "run", scriptPath });

    assert.ok(toldModel.includes(`hello from ${world.project}`), toldModel.slice(-2000));
    assert.deepEqual((await world.runs()).map((run) => run.status), ["completed"]);
  });
}
