// What every backend must do, with its real agent.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import { assertCompleted, createWorld } from "./support.mjs";
import { findTool, submit } from "./tools.mjs";

const BACKENDS = {
  claude: { model: "sonnet", sent: /sonnet/, hasCost: true, login: /claude \/login/, wall: "quota" },
  codex: { model: "gpt-5.5", sent: /^gpt-5.5$/, hasCost: true, login: /codex login/, wall: "usage-limit" },
  copilot: { model: "two", sent: /^two$/, hasCost: false, login: /copilot login/, wall: "usage-limit" },
  gemini: { model: "gemini-2.5-pro", sent: /^gemini-2.5-pro$/, hasCost: true, login: /GEMINI_API_KEY/, wall: "usage-limit" },
  opencode: { model: "fake/two", sent: /^two$/, hasCost: true, login: /opencode auth login/, wall: "usage-limit" },
  pi: { model: "fake/two", sent: /^two$/, hasCost: true, login: /\/login/, wall: "usage-limit" },
};

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const COUNTER = { type: "object", properties: { n: { type: "integer", minimum: 1 } }, required: ["n"] };

const call = (prompt, options) => `await agent(${JSON.stringify(prompt)}, ${JSON.stringify(options)})`;
const conversation = ({ body }) => JSON.stringify(body.messages ?? body.input ?? body.contents);

for (const [name, backend] of Object.entries(BACKENDS)) {
  describe(name, () => {
    const ask = (prompt, options) => call(prompt, { model: name, ...options });

    test("returns text from the model that was selected, sees an image, and reports the usage of its one request", async (t) => {
      const world = await createWorld(t);
      const images = [{ data: PIXEL, mimeType: "image/png" }];
      const outcome = await world.run(`return ${ask("@fake say hello", { model: `${name}/${backend.model}`, images })}`);
      assertCompleted(outcome);
      assert.deepEqual(outcome.result, "hello");
      const [request, ...others] = world.modelRequests;
      assert.match(request.body.model, backend.sent);
      assert.match(conversation(request), /image\/png/);
      assert.equal(others.length, 0);
      const { input, output, cacheRead, total, cost } = outcome.tokenUsage;
      assert.deepEqual([input, output, cacheRead, total, cost > 0], [60, 20, 40, 120, backend.hasCost]);
    });

    test("returns a structured value for each shape of schema", async (t) => {
      const world = await createWorld(t);
      const tree = { type: "object", properties: { kids: { type: "array", items: { $ref: "#/$defs/tree" } } } };
      const cases = [
        [{ type: "object", properties: { a: { type: ["string", "null"] }, b: { type: "integer" } }, required: ["a"] }, { a: null }],
        [{ type: "array", items: { $ref: "#/$defs/tree" }, $defs: { tree } }, [{ kids: [{}] }], true],
        [{ type: "integer" }, 7, true],
        [{ type: "array", prefixItems: [{ const: 1 }, { type: "string", format: "email" }], "x-order": 1 }, [1, "a"], true],
        [{ type: "object", additionalProperties: { type: "integer" } }, { a: 1 }, true],
      ];
      const calls = cases.map(([schema, value, isWrapped]) => ask(submit(isWrapped ? { value } : value), { schema }));
      const outcome = await world.run(`return [${calls.join(", ")}]`);
      assertCompleted(outcome);
      assert.deepEqual(outcome.result, cases.map(([, value]) => value));
      assert.ok(!world.modelRequests.some((request) => /could not be used/.test(conversation(request))));
    });

    test("repairs an invalid value: within the turn, and with another prompt", async (t) => {
      const world = await createWorld(t);
      const inTurn = ask([{ n: 0 }, { n: 2 }].map(submit).join("\n"), { schema: COUNTER });
      // Claude reminds the model once by itself before its turn ends.
      const misses = Array(name === "claude" ? 2 : 1).fill('@fake say {"n": 0}');
      const prompted = ask([...misses, submit({ n: 3 })].join("\n"), { schema: COUNTER });
      const outcome = await world.run(`return [${inTurn}, ${prompted}]`);
      assertCompleted(outcome);
      assert.deepEqual(outcome.result, [{ n: 2 }, { n: 3 }]);
      assert.match(conversation(world.modelRequests.at(-1)), /could not be used.*at \/n: 0 is less than the minimum/);
    });

    test("works under the strict profile, with a host tool and a schema", async (t) => {
      const world = await createWorld(t);
      world.configure(`policy.profile = "strict"
        backends.codex.permissions = { write = ["."], network = true, env = ["FAKE_API_KEY"] }
        backends.opencode.permissions = { write = ["."], network = true, read = ["~/opencode.json"] }`);
      writeFileSync(join(world.project, "note"), "a pelican");
      const search = name === "claude" ? `${findTool("mcp__host_tools__workspace_read")}\n` : "";
      const prompt = `${search}@fake call workspace_read {"path": "note"}\n${submit({ n: 1 })}`;
      const outcome = await world.run(`return ${ask(prompt, { schema: COUNTER, hostTools: ["workspace"] })}`);
      assertCompleted(outcome);
      assert.deepEqual(outcome.result, { n: 1 });
      assert.match(conversation(world.modelRequests.at(-1)), /a pelican/);
    });

    test("is cancelled, and takes the next call", async (t) => {
      const world = await createWorld(t);
      const running = world.start(`return [${ask("@fake hang")}, ${ask("@fake say next")}]`);
      await world.untilModelHangs();
      const [{ runId }] = await world.json("agentprism", ["runs", "--json"]);
      await world.command("stop", runId, "--call", "0");
      const outcome = await running.outcome();
      assert.deepEqual([outcome.result, outcome.failedCalls[0].code], [[null, "next"], "AGENT_CANCELLED"]);
    });

    test("pauses on a missing login, and resumes", async (t) => {
      const world = await createWorld(t);
      world.logOut();
      const outcome = await world.run(`return ${ask("@fake say hello")}`);
      assert.deepEqual([outcome.status, outcome.reason], ["paused", "auth_required"], JSON.stringify(outcome));
      assert.match(outcome.detail, backend.login);

      world.logIn();
      const resumed = await world.resume(outcome.runId);
      assertCompleted(resumed);
      assert.equal(resumed.result, "hello");
    });

    test("pauses on a usage limit, and resumes its session", async (t) => {
      const world = await createWorld(t);
      const outcome = await world.run(`return ${ask(`@fake fail ${backend.wall}`)}`);
      assert.deepEqual([outcome.status, outcome.reason], ["paused", "usage_limit"], JSON.stringify(outcome));

      await world.heal();
      assertCompleted(await world.resume(outcome.runId));
      assert.match(conversation(world.modelRequests.at(-1)), /Task label.*was cut off/);
    });

    test("continues after SIGKILL, with its model and schema, and repeats no finished call", async (t) => {
      const world = await createWorld(t);
      const options = { model: `${name}/${backend.model}`, schema: COUNTER };
      // The fake model picks a directive by counting its earlier replies, and only some agents keep an unfinished
      // reply. So the resumed turn may reach either `submit`.
      const prompt = ["@fake hang", submit({ n: 5 }), submit({ n: 5 })].join("\n");
      const running = world.start(`return [${ask("@fake say first")}, ${ask(prompt, options)}]`);
      await world.untilModelHangs();
      running.kill("SIGKILL");
      await once(running, "exit");
      const [{ runId, status, pauseReason }] = await world.json("agentprism", ["runs", "--json"]);
      assert.deepEqual([status, pauseReason], ["paused", "interrupted"]);

      await world.heal();
      world.modelRequests.length = 0;
      const resumed = await world.resume(runId);
      assertCompleted(resumed);
      assert.deepEqual(resumed.result, ["first", { n: 5 }]);
      for (const request of world.modelRequests) {
        assert.match(conversation(request), /@fake hang.*was cut off/);
        assert.match(request.body.model, backend.sent);
      }
    });

    test("holds a session open, and reopens it", async (t) => {
      const world = await createWorld(t);
      const tour = await world.json("session-tour", [name]);
      const lacks = (...names) => names.includes(name);
      assert.deepEqual(tour, {
        recalls: "seen",
        steerIdle: "Idle",
        steerBusy: lacks("copilot", "gemini", "opencode") ? "Unsupported" : "Injected",
        cancelled: true,
        afterCancel: "last",
        isListed: !lacks("gemini"),
        loadedTurn: lacks("copilot", "gemini", "opencode") ? "Interrupted" : 'Completed(String("last"))',
        resumed: "seen",
        forked: lacks("copilot", "gemini") ? null : ["seen", "another id"],
        deleted: !lacks("copilot", "gemini", "opencode"),
      });
      assert.match(JSON.stringify(world.modelRequests.find(({ reply }) => reply.text === "first").body), /Sign every answer/);
    });
  });
}

test("one script gives twelve concurrent schema calls, on all six, their own answers", async (t) => {
  const world = await createWorld(t);
  const calls = [...Object.keys(BACKENDS), ...Object.keys(BACKENDS)].map((model, n) => {
    const schema = { type: "object", properties: { [`field${n}`]: { const: n } }, required: [`field${n}`] };
    return { prompt: submit({ [`field${n}`]: n }), options: { model, schema } };
  });
  const outcome = await world.run(`return parallel(${JSON.stringify(calls)}.map((c) => () => agent(c.prompt, c.options)))`);
  assertCompleted(outcome);
  assert.deepEqual(outcome.result, calls.map((_, n) => ({ [`field${n}`]: n })));
  assert.equal(world.modelRequests.filter(({ reply }) => reply.tool).length, 12);
});

test("a failed turn that Codex ends as a success is a failure, and a rate limit is waited out", async (t) => {
  const world = await createWorld(t);
  mkdirSync(join(world.env.HOME, ".agentprism"));
  writeFileSync(join(world.env.HOME, ".agentprism/config.toml"), "limits.backoff_ms = 2000");
  const outcome = await world.run(["overflow", 400, 403, 429].map((what) => call(`@fake fail ${what}`, { model: "codex" })).join(";"));
  assert.equal(outcome.failedCalls.length, 3);
  assert.match(outcome.failedCalls[0].reason, /does not fit in the model's context/);
  assert.equal(outcome.reason, "usage_limit");
  assert.match(outcome.warnings.join(), /waiting to try again/);
});

test("doctor and config see all six, and send no prompt", async (t) => {
  const world = await createWorld(t);
  const { ok, backends } = await world.json("agentprism", ["doctor", "--json"]);
  assert.ok(ok, JSON.stringify(backends));
  assert.deepEqual(backends.map(({ backendId, version }) => [backendId, version]), backends.map((it) => [it.backendId, it.testedVersion]));
  assert.equal(backends.length, 6);
  const { harnessModels } = await world.json("agentprism", ["config", "--models=/^(sonnet|gpt-5.5|fake.two|gemini-2.5-pro)$/", "--json"]);
  assert.deepEqual(harnessModels.map(({ matches }) => matches), Object.entries(BACKENDS).map(([name, { model }]) => (name === "copilot" ? [] : [model])));

  world.logOut();
  const loggedOut = await world.json("agentprism", ["doctor", "claude", "codex", "copilot", "gemini", "pi", "--json"]);
  for (const { backendId, loggedIn, fix } of loggedOut.backends) {
    assert.equal(loggedIn, false, backendId);
    assert.match(fix, BACKENDS[backendId].login);
  }
  assert.equal(world.modelRequests.length, 0);
});

for (const [name, provider, api, path] of [["claude", "main", "anthropic", ""], ["codex", "openai", "openai", "/v1"]]) {
  test(`${name} with no login works through a provider that the library sets`, async (t) => {
    const world = await createWorld(t);
    const url = world.env.ANTHROPIC_BASE_URL;
    world.logOut();
    delete world.env.ANTHROPIC_BASE_URL;
    assert.deepEqual(await world.json("session-tour", [name, provider, api, url + path]), { answer: "key [REDACTED]" });
  });
}
