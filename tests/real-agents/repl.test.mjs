// The REPL, driving the real agents.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";

import { createDaemonWorld, until } from "./support.mjs";
import { BACKENDS, UNASKED, WAIT, longShell } from "./tools.mjs";

async function openWorkspace(t) {
  const world = await createDaemonWorld(t, {});
  const evaluate = async (code) => (await world.command("repl", "-e", code)).stdout.trim().split("\n").at(-1);
  return { world, evaluate, json: async (expression) => JSON.parse(await evaluate(`JSON.stringify(${expression})`)) };
}

for (const backend of ["claude", "codex"]) {
  test(`repl: ${backend} is steered in its turn, and a queued turn has seen that`, async (t) => {
    const { world, evaluate, json } = await openWorkspace(t);
    const task = `${longShell(backend, WAIT)}\n@fake say unsteered`;
    await evaluate(`const h = agent("${backend}", ${JSON.stringify(task)}, ${JSON.stringify(UNASKED[backend])}), q = h.queue("@fake recall pelican")`);
    await until(async () => (await world.exec("ls", [])).stdout.includes("waiting"));

    assert.deepEqual(await json(`[agents()[0].supportsSteering, await h.steer("pelican\\n@fake say steered")]`), [true, "injected"]);
    await world.exec("touch", ["go"]);
    assert.deepEqual(await json(`[await h, await q, await h.steer("late")]`), ["steered", "seen", "idle"]);
  });
}

for (const backend of BACKENDS) {
  test(`repl: ${backend} keeps its session through a killed daemon`, async (t) => {
    const { world, evaluate, json } = await openWorkspace(t);
    await evaluate(`const h = agent("${backend}", "walrus\\n@fake say one"); await h`);
    await evaluate(`const cut = h.queue("@fake hang"), last = h.queue("@fake recall walrus")`);
    await world.untilModelHangs();
    const [{ pid }] = (await world.json("agentprism", ["daemon", "status", "--json"])).daemons;
    process.kill(pid, "SIGKILL");
    await until(() => !existsSync(`/proc/${pid}`));
    await world.heal();

    assert.deepEqual(await json("[await h, await cut, await last]"), ["one", "healed", "seen"]);
    assert.equal(world.modelRequests.filter(({ reply }) => reply.text === "one").length, 1);
  });
}
