// Follow-ups and forks in a script, on each real agent.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import { assertCompleted, createWorld, until } from "./support.mjs";
import { BACKENDS, UNASKED, WAIT, shell, submit } from "./tools.mjs";

const COUNTER = { type: "object", properties: { n: { type: "integer" } }, required: ["n"] };
const WORD = { type: "object", properties: { word: { type: "string" } }, required: ["word"] };
const text = JSON.stringify;

/** The text of the request that the model answered by submitting `value` as its structured answer. */
function requestFor(world, value) {
  const { body } = world.modelRequests.findLast(({ reply }) => text(reply).replaceAll("\\", "").includes(text(value)));
  return text(body);
}

for (const model of BACKENDS) {
  describe(`${model} in a conversation`, () => {
    const first = `const h = agent(${text(`walrus\n${submit({ n: 1 })}`)}, ${text({ model, schema: COUNTER })});`;
    const rest = `return [await h, await h.queue(${text(submit({ word: "two" }))}, ${text({ schema: WORD })}), await h.queue("@fake recall walrus")]`;

    function assertRemembered(world, outcome) {
      assertCompleted(outcome);
      assert.deepEqual(outcome.result, [{ n: 1 }, { word: "two" }, "seen"]);
      assert.match(requestFor(world, { word: "two" }), /walrus/);
      assert.equal(world.modelRequests.filter(({ reply }) => text(reply).replaceAll("\\", "").includes('{"n":1}')).length, 1);
      assert.ok(!world.modelRequests.some(({ body }) => /could not be used/.test(text(body))));
    }

    test("remembers its first turn, and takes another schema", async (t) => {
      const world = await createWorld(t);
      assertRemembered(world, await world.run(first + rest));
    });

    test("does both after a kill between the turns", async (t) => {
      const world = await createWorld(t);
      world.configure('policy.commands = ["sh *"]');
      const run = world.start(`${first} await h; await tool("workspace.run", ${text({ command: ["sh", "-c", WAIT] })}); ${rest}`);
      await until(() => existsSync(join(world.project, "waiting")));
      run.kill("SIGKILL");
      await once(run, "exit");
      assert.ok(!world.modelRequests.some(({ body }) => text(body).includes("two\\\"}")));
      writeFileSync(join(world.project, "go"), "");
      const [{ runId }] = await world.runs();
      assertRemembered(world, await world.resume(runId));
    });

    const canFork = !["copilot", "gemini"].includes(model);

    test(canFork ? "gives each of two forks its parent, and not the other" : "is refused a fork", async (t) => {
      const world = await createWorld(t);
      const outcome = await world.run(`const h = agent("walrus\\n@fake say one", { model: "${model}" });
        const forks = ["pelican", "heron"].map((bird) => h.fork(bird + "\\n@fake recall walrus"));
        const parent = h.queue("otter\\n@fake recall pelican");
        await Promise.all(forks);
        return Promise.all([...forks, parent, forks[0].queue("@fake recall heron"), forks[1].queue("@fake recall pelican"),
          forks[0].queue("@fake recall otter"), forks[1].queue("@fake recall heron")])`);
      if (!canFork) return assert.match(outcome.reason, /its agent cannot fork a session/);
      assertCompleted(outcome);
      assert.deepEqual(outcome.result, ["seen", "seen", "unseen", "unseen", "unseen", "unseen", "seen"]);
    });

    test("counts what each follow-up and fork costs, once", async (t) => {
      const world = await createWorld(t);
      world.configure("prices.copilot = { input = 3, output = 15 }");
      const { runId } = await world.run(`const h = agent("@fake say one", { model: "${model}" });
        await h.queue("@fake say two"); await h.queue("@fake say three"); await h.${canFork ? "fork" : "queue"}("@fake say four")`);
      const ends = (await world.events(runId)).filter(({ type }) => type === "agentEnd");
      const costs = ends.map(({ usage }) => usage.cost);
      assert.equal(costs.length, 4);
      // The fake model reports about the same tokens for every request.
      assert.ok(costs.every((cost) => cost > 0 && Math.abs(cost - costs[0]) <= costs[0] / 4), text(ends.map(({ usage }) => usage)));
    });

    test("goes on in a worktree that its first turn left unchanged", async (t) => {
      const world = await createWorld(t);
      await world.exec("sh", ["-c", "git init -q && git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m first"]);
      const options = text({ model, ...UNASKED[model], isolation: "worktree" });
      const outcome = await world.run(`const h = agent("walrus\\n@fake say one", ${options});
        return h.queue(${text(`${shell(model, "touch made")}\n@fake recall walrus`)})`);
      assertCompleted(outcome);
      assert.equal(outcome.result, "seen");
      assert.match((await world.command("worktrees", "diff", outcome.runId)).stdout, /made/);
    });
  });
}
