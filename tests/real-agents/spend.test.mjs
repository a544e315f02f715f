// What real agents spend, against what the fake model served, and the caps and quotas that stop them.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import { assertCompleted, createWorld, until } from "./support.mjs";
import { BACKENDS, UNASKED, shell, subagent } from "./tools.mjs";

const text = JSON.stringify;
const PRICED = "prices.copilot = { input = 3, output = 15 }";

function assertCounted(world, { tokenUsage, usageByModel }) {
  const served = world.served().length;
  const { input, output, cacheRead, total, partial } = tokenUsage;
  assert.deepEqual([input, output, cacheRead, total, partial], [60 * served, 20 * served, 40 * served, 120 * served, undefined]);
  assert.equal(usageByModel.reduce((sum, part) => sum + part.total, 0), total);
}

for (const backend of BACKENDS) {
  describe(`what ${backend} spends`, () => {
    const options = { model: backend, ...UNASKED[backend] };
    // With no model named, Gemini makes a request of its own to choose one.
    const model = backend === "gemini" ? "gemini/gemini-2.5-flash" : backend;

    test("is what was served, with a subagent that makes most of the requests, over two turns", async (t) => {
      const world = await createWorld(t);
      world.configure(PRICED);
      const lines = [shell(backend, "true"), ...subagent(backend, Array(7).fill(0).map((_, n) => shell(backend, `echo ${n}`))), "@fake say done"];
      const outcome = await world.run(`const h = agent(${text(lines.join("\n"))}, ${text(options)}); return [await h, await h.queue(${text(lines.join("\n").replace("helper", "second"))})]`);
      assertCompleted(outcome);
      assert.deepEqual(outcome.result, ["done", "done"]);
      assert.ok(world.served().length >= (backend === "pi" ? 4 : 22));
      assertCounted(world, outcome);
      const { cost, costEstimated, costPartial } = outcome.tokenUsage;
      const isEstimated = ["codex", "copilot", "gemini"].includes(backend) || undefined;
      assert.deepEqual([cost > 0, costEstimated, costPartial], [true, isEstimated, undefined]);
      if (backend === "opencode") assert.equal(cost.toFixed(6), (0.00048 * world.served().length).toFixed(6));
    });

    test("has a reply that broke off and was asked for again, or is marked partial", async (t) => {
      const world = await createWorld(t);
      world.configure("limits.backoff_ms = 1");
      await world.healAfter(1);
      const outcome = await world.run(`return agent(${text(`${shell(backend, "true")}\n@fake fail end`)}, ${text({ ...options, model })})`);
      assertCompleted(outcome);
      const { input, partial } = outcome.tokenUsage;
      if (backend === "claude") assert.deepEqual([input, partial], [60 * (world.served().length + 1), undefined]);
      else assert.equal(partial, true, text(outcome));
    });

    test("stops at a cap once the command that was paid for has ended, and resumes with the next", async (t) => {
      const world = await createWorld(t);
      await world.slow(2000);
      await world.holdAfter(2);
      const lines = [1, 2, 3].map((n) => shell(backend, `echo ${n} >>log; sleep 1; echo done >>log`));
      const paused = await world.run(`return agent(${text(lines.join("\n"))}, ${text({ ...options, model })})`, "--max-tokens", "30");
      const log = () => readFileSync(join(world.project, "log"), "utf8").replaceAll("\n", " ");
      assert.deepEqual([paused.reason, log()], ["budget", "1 done 2 done "]);

      await world.slow(0);
      assertCompleted(await world.json("agentprism", ["resume", paused.runId, "--json", "--max-tokens", "1000"]));
      assert.equal(log(), "1 done 2 done 3 done ");
    });

    test("stops at a cap of two calls' cost in sixteen calls, and resumes with nothing repeated", async (t) => {
      const world = await createWorld(t);
      world.configure(`${PRICED}\nlimits.sessions = 16`);
      // Sixteen Geminis are slow to start on two cores.
      world.env.AGENTPRISM_ACP_INIT_TIMEOUT_MS = "240000";
      const steps = 8;
      const prompt = (n) => [...Array(steps).keys()].map((step) => shell(backend, `echo ${n}.${step} >>log`)).concat("@fake say done").join("\n");
      const call = (n) => `() => agent(${text(prompt(n))}, ${text({ ...options, model })})`;
      const { cost } = (await world.run(`return (${call("first")})()`)).tokenUsage;
      // Sixteen agents on two cores can take over a second to obey a cancel.
      await world.slow(3000);
      world.modelRequests.length = 0;

      const calls = [...Array(16).keys()].map(call);
      const paused = await world.run(`return parallel([${calls.join()}])`, "--concurrency", "16", "--max-cost", String(2 * cost));
      assert.deepEqual([paused.status, paused.reason], ["paused", "budget"], text(paused));
      const atCap = 2 * (steps + 1);
      t.diagnostic(`${backend}: ${world.served().length} requests served, under a cap of ${atCap}`);
      assert.ok(world.served().length <= atCap + 16, `${world.served().length} were served`);

      await world.slow(0);
      const resumed = await world.json("agentprism", ["resume", paused.runId, "--json", "--max-cost", "100"]);
      assertCompleted(resumed);
      assert.deepEqual(resumed.result, Array(16).fill("done"));
      const lines = readFileSync(join(world.project, "log"), "utf8").trim().split("\n");
      assert.deepEqual(lines, [...new Set(lines)]);
    });
  });
}

test("a reply that breaks off in a subagent of Copilot makes its usage partial", async (t) => {
  const world = await createWorld(t);
  await world.healAfter(1);
  const outcome = await world.run(`return agent(${text(subagent("copilot", ["@fake fail drop"]).join())}, ${text({ model: "copilot", ...UNASKED.copilot })})`);
  assert.equal(outcome.tokenUsage.partial, true, text(outcome));
});

test("the requests of Codex's own reviewer count", async (t) => {
  const world = await createWorld(t);
  const escalated = `@fake call exec text(await tools.exec_command(${text({ cmd: "true", sandbox_permissions: "require_escalated", justification: "A test" })}))`;
  const outcome = await world.run(`return agent(${text(escalated)}, { model: "codex" })`);
  assert.equal(world.served().length, 3);
  assertCounted(world, outcome);
});

for (const backend of BACKENDS.filter((name) => name !== "pi")) {
  test(`a cap stops a subagent of ${backend}`, async (t) => {
    const world = await createWorld(t);
    await world.slow(500);
    const lines = subagent(backend, Array(30).fill(0).map((_, n) => shell(backend, `echo ${n}`)));
    world.configure(PRICED);
    const paused = await world.run(`return agent(${text(lines.join("\n"))}, ${text({ model: backend, ...UNASKED[backend] })})`, "--max-cost", "0.002");
    assert.equal(paused.reason, "budget", text(paused));
    assert.ok(world.served().length < 15, `${world.served().length} were served`);
  });
}

test("a model with no cost and no price pauses a run that has a cap on cost, before its call", async (t) => {
  const world = await createWorld(t);
  const body = 'return agent("@fake say hello", { model: "copilot/two" })';
  const paused = await world.run(body, "--max-cost", "1");
  assert.deepEqual([paused.reason, world.modelRequests.length], ["budget", 0]);
  assert.match(paused.detail, /"copilot\/two" = \{ input/);

  const { cost, costPartial } = (await world.run(body)).tokenUsage;
  assert.deepEqual([cost, costPartial], [null, true]);

  world.configure('[prices]\n"copilot/two" = { input = 1000, output = 2000, cache_read = 100 }');
  const resumed = await world.resume(paused.runId);
  assertCompleted(resumed);
  assert.deepEqual(resumed.usageByModel.map((part) => [part.backendId, part.model, part.cost, part.costEstimated]), [["copilot", "two", 0.104, true]]);
});

test("a quota wall with no reset time is tried again by itself, and status says when", async (t) => {
  const world = await createWorld(t);
  const running = world.start('return agent("@fake fail usage-limit", { model: "codex" })', "--auto-resume");
  const waiting = await until(async () => (await world.runs()).find((run) => run.resumesAt));
  assert.equal(waiting.pauseReason, "usage_limit");
  await until(() => world.modelRequests.length >= 2);
  await world.heal();
  assertCompleted(await running.outcome());
});

test("a list of models falls back on a missing login and a spent quota, and says so", async (t) => {
  const world = await createWorld(t);
  delete world.env.ANTHROPIC_API_KEY;
  delete world.env.GEMINI_API_KEY;
  delete world.env.GOOGLE_GEMINI_BASE_URL;
  const outcome = await world.run(`const h = agent("walrus\\n@fake say one", { model: ["claude", "gemini", "pi/fake/two"] });
    return [await h, await h.queue("@fake recall walrus")]`);
  assertCompleted(outcome);
  assert.deepEqual(outcome.result, ["one", "seen"]);
  assert.deepEqual(outcome.usageByModel.filter((part) => part.total).map((part) => part.model), ["fake/two"]);
  assert.match(outcome.warnings.join(), /claude has no login, so calls fell back on gemini.*gemini has no login, so calls fell back on pi\/fake\/two/);

  const walled = await world.run('return agent("@fake fail quota", { model: ["codex", "pi"] })');
  assert.equal(walled.reason, "usage_limit");
  assert.match(walled.warnings.join(), /codex has spent its quota, so calls fell back on pi/);
});
