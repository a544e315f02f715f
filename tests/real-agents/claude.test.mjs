import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { assertCompleted, createWorld } from "./support.mjs";
import { submit } from "./tools.mjs";

test("the code review example gives a structured result", async (t) => {
  const world = await createWorld(t);
  const areas = ["parser", "store"].map((name) => ({ name, paths: [`src/${name}`], risks: "overflow" }));
  const finding = { title: "Off by one", file: "src/a.rs", line: 7, severity: "low", scenario: "n = 0", fix: "Use <=" };
  const verdict = { evidence: "src/a.rs:7 skips the last item", real: true, severity: "high" };
  // `focus` goes into every prompt. The model offers each answer until Claude's check takes one.
  const focus = [{ areas }, { findings: [finding] }, verdict].map(submit).join("\n");

  const example = join(import.meta.dirname, "examples/code-review.workflow.js");
  const outcome = await world.runFile(example, "--args", JSON.stringify({ focus }));

  assertCompleted(outcome);
  assert.deepEqual(outcome.result, {
    confirmed: [{ ...finding, ...verdict }],
    dismissed: [],
    unverified: [],
    reviewed: ["parser", "store"],
    notReviewed: [],
  });
  assert.equal(outcome.agentCount, 4);
  assert.ok(outcome.tokenUsage.cost > 0);
});

test("a warning of Claude's own is no part of the answer, and effort is set", async (t) => {
  const world = await createWorld(t);
  // Claude warns that this model has no auto mode.
  world.env.ANTHROPIC_DEFAULT_HAIKU_MODEL = "claude-haiku-4-5";
  const outcome = await world.run(`await agent("@fake say hello", { model: "claude/sonnet", effort: "low" });
    return agent("@fake say hello", { model: "claude/haiku" })`);
  assertCompleted(outcome);
  assert.equal(outcome.result, "hello");
  assert.match(outcome.warnings.join(), /backend "claude": .*auto mode/i);
  assert.equal(world.modelRequests[0].body.output_config.effort, "low");
});

test("a model that never meets the schema is repaired twice and then fails", async (t) => {
  const world = await createWorld(t);
  const outcome = await world.run('return agent("@fake say no", { schema: { type: "object", required: ["n"] } })');
  assert.equal(outcome.errorCode, "SCHEMA_NONCOMPLIANCE");
  const conversation = JSON.stringify(world.modelRequests.at(-1).body.messages);
  assert.equal(conversation.split("Your answer could not be used").length - 1, 2);
});

test("a command runs only if permission is given", async (t) => {
  const world = await createWorld(t);
  const body = `return agent('@fake call Bash {"command":"touch made"}', { mode: "default" })`;
  const denied = await world.run(body);
  assert.match(denied.warnings.join(), /was denied permission for: .*touch made/);
  assert.deepEqual([denied.failures.deniedCalls, existsSync(join(world.project, "made"))], [1, false]);
  assertCompleted(await world.run(body, "--permissions", "allow"));
  assert.equal(existsSync(join(world.project, "made")), true);
});

test("a spent subscription pauses the run with its reset time, and the session goes on", async (t) => {
  const world = await createWorld(t);
  delete world.env.ANTHROPIC_API_KEY;
  world.env.CLAUDE_CODE_OAUTH_TOKEN = "dummy";
  const outcome = await world.run('return agent("@fake fail usage-limit")');
  assert.deepEqual([outcome.status, outcome.reason], ["paused", "usage_limit"]);
  assert.ok(Date.parse(outcome.resetHint) > Date.now());

  await world.heal();
  const resumed = await world.resume(outcome.runId);
  assertCompleted(resumed);
  assert.match(JSON.stringify(world.modelRequests.at(-1).body.messages), /Task label.*was cut off/);
});
