// `./run` starts this in a cgroup of its own, whose memory fits this process and about four Claude sessions.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { assertCompleted, createWorld } from "./support.mjs";

test("32 calls at a concurrency of 32 complete, and no process is killed for memory", async (t) => {
  const world = await createWorld(t);
  const outcome = await world.run("return parallel(Array.from({ length: 32 }, (_, n) => () => agent(`@fake say ${n}`)))", "--concurrency", "32");
  assert.match(readFileSync(process.env.OOM_EVENTS, "utf8"), /^oom_kill 0$/m);
  assertCompleted(outcome);
  assert.deepEqual(outcome.result, Array.from({ length: 32 }, (_, n) => String(n)));
  assert.match(outcome.warnings.join(), /^calls waited for memory[^,]*,[^,]*$/);
});
