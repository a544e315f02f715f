// What a fan-out shares on the real agents: the provider's cache, and OpenCode's process.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { assertCompleted, createWorld } from "./support.mjs";
import { BACKENDS, shell, submit } from "./tools.mjs";

const BRIEF = Array.from({ length: 500 }, (_, n) => `Rule ${String(n).padStart(3, "0")}: check each input for its size.\n`).join("");
const text = JSON.stringify;
const fanOut = (calls) => `return parallel(${text(calls)}.map(([prompt, options]) => () => agent(prompt, options)))`;

test("sixteen siblings with one brief pay a third of what they would with no cache to share", async (t) => {
  const world = await createWorld(t);
  await world.simulateCache();
  await world.slow(1000);
  const answers = Array.from({ length: 16 }, (_, n) => `answer ${n}`);
  const outcome = await world.run(fanOut(answers.map((answer) => [`@fake say ${answer}`, { instructions: BRIEF }])), "--concurrency", "16");
  assertCompleted(outcome);
  assert.deepEqual(outcome.result, answers);

  const { input, cacheRead, cacheWrite } = outcome.tokenUsage;
  const unshared = 1.25 * (input + cacheRead + cacheWrite);
  t.diagnostic(`billed ${Math.round(world.billedInput())} of ${Math.round(unshared)}; ${outcome.cacheReadShare} read from the cache`);
  assert.ok(world.billedInput() <= unshared / 3);
  assert.equal(outcome.cacheReadShare.toFixed(3), (cacheRead / (input + cacheRead + cacheWrite)).toFixed(3));
});

for (const model of BACKENDS.filter((name) => name !== "claude")) {
  test(`${model} sends the brief and the prompt before anything of ours that differs`, async (t) => {
    const world = await createWorld(t);
    const call = (label) => ["What they share\n@fake say done", { model, label, instructions: BRIEF }];
    assertCompleted(await world.run(fanOut([call("one label"), call("another label")])));
    const sent = world.modelRequests.map(({ body }) => text(body)).filter((body) => body.includes("What they share"));
    assert.ok(sent.length >= 2);
    for (const body of sent) {
      assert.match(body, /Rule 499.*What they share.*Task label/);
      assert.doesNotMatch(body, /(one|another) label.*What they share|agentprism:\{/);
    }
  });
}

test("OpenCode's calls share a process, and each sees its own schema and gets its own answer", async (t) => {
  const world = await createWorld(t);
  const schemaOf = (key) => ({ type: "object", properties: { [key]: { type: "integer", minimum: 1 } }, required: [key] });
  // No call answers until all have begun.
  const meet = (n) => shell("opencode", `echo $OPENCODE_PID > met-${n}; until [ $(ls met-* | wc -l) = 10 ]; do sleep 0.1; done`);
  const values = [{ a: 1 }, { a: 2 }, { a: 3 }, { a: 3 }, { a: 4 }, { b: 1 }, { b: 2 }, { c: 1 }];
  const calls = values.map((value, n) => {
    const [key] = Object.keys(value);
    const miss = n === 4 ? [submit({ [key]: 0 })] : [];
    return [[meet(n), ...miss, submit(value)].join("\n"), { model: "opencode", schema: schemaOf(key) }];
  });
  calls.push([`${meet(8)}\n@fake say {"a": 9}`, { model: "opencode", schema: schemaOf("a") }], [`${meet(9)}\n@fake tools`, { model: "opencode" }]);
  const outcome = await world.run(fanOut(calls), "--concurrency", "10");
  assertCompleted(outcome);

  assert.deepEqual(outcome.result.slice(0, 9), [...values, { a: 9 }]);
  assert.doesNotMatch(outcome.result[9], /StructuredOutput/);
  const pids = new Set(calls.map((_, n) => readFileSync(join(world.project, `met-${n}`), "utf8")));
  assert.match([...pids].join(), /^\d+\n$/);
  for (const { body } of world.modelRequests) {
    const tools = body.tools.filter((tool) => text(tool).includes("StructuredOutput"));
    const asked = /must match this JSON Schema.*?required\\":\[\\"(\w)/.exec(text(body.messages))?.[1];
    assert.deepEqual(tools.map((tool) => /"required":\["(\w)"/.exec(text(tool))[1]), asked ? [asked] : []);
  }
  const refusals = world.modelRequests.filter(({ body }) => text(body).includes("less than the minimum"));
  assert.ok(refusals.length > 0 && refusals.every(({ body }) => text(body).includes("met-4")));
});

test("OpenCode keeps its instructions through a compaction", async (t) => {
  const world = await createWorld(t);
  await world.slow(1500);
  await world.healAfter(1);
  const outcome = await world.run(fanOut([[`${shell("opencode", "true")}\n@fake fail overflow`, { model: "opencode", instructions: "Sign as Heron." }]]));
  assertCompleted(outcome);
  assert.match(text(world.modelRequests.at(-1).body), /^(?=.*Continue if you have next steps)(?=.*Sign as Heron)/);
});
