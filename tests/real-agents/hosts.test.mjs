// Real coding agents as MCP hosts, registered in the way that the README says.

import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { HOSTS, callFromHost } from "./hosts.mjs";
import { CODEX_AWAITS_SERVER } from "./logins.mjs";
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

for (const host of ["claude", "codex"]) {
  test(`${host} reaches the daemon as \`daemon url\` says to register it`, async (t) => {
    const world = await createDaemonWorld(t, {});
    await world.startDaemon();
    const { stderr } = await world.command("daemon", "url");
    if (host === "claude") await world.exec("sh", ["-c", /^claude mcp add .*/m.exec(stderr)[0]]);
    const table = /^\[mcp_servers.*\n.*\n.*/m.exec(stderr)[0];
    appendFileSync(join(world.env.HOME, ".codex/config.toml"), `${table}\n${CODEX_AWAITS_SERVER}default_tools_approval_mode = "approve"\n`);
    const scriptPath = world.script('return "reached " + 6 * 7');
    assert.match(await callFromHost(world, host, { action: "run", scriptPath, projectDir: world.project }), /reached 42/);
  });
}
