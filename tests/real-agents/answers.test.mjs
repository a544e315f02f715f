// No part of an answer, and no failure, passes for a whole answer.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import { write } from "./logins.mjs";
import { assertCompleted, createDaemonWorld, createWorld, until } from "./support.mjs";
import { BACKENDS, UNASKED, WAIT, longShell, shell, subagent, submit } from "./tools.mjs";

const text = JSON.stringify;
const ask = (world, lines, options, ...flags) => world.run(`return agent(${text([lines].flat().join("\n"))}, ${text(options)})`, ...flags);
const QWEN = 'backends.qwen = { command = "qwen", args = ["--acp", "--auth-type", "openai"] }';
const COPILOT_AS_ANY = 'backends.other = { command = "copilot", args = ["--acp"] }';

for (const backend of BACKENDS) {
  describe(`an answer of ${backend}`, () => {
    test("is whole, or a failure, if the reply meets the limit on output", async (t) => {
      const world = await createWorld(t);
      const outcome = await ask(world, ["@fake cut The first half,", "@fake say and the second."], { model: backend });
      if (["claude", "copilot"].includes(backend)) assert.equal(outcome.result, "The first half,and the second.", text(outcome));
      else assert.match(outcome.reason, /token/, text(outcome));
    });

    test("is a failure if a content filter stops the reply", async (t) => {
      const world = await createWorld(t);
      const outcome = await ask(world, Array(2).fill("@fake filter Half of it"), { model: backend });
      assert.match(outcome.failedCalls[0].reason, /filter|refus/i, text(outcome));
      assert.ok(world.modelRequests.filter(({ reply }) => reply.stop).length <= 2);
    });

    for (const how of ["end", "drop"]) {
      test(`is not pieced together from a stream that ${how}s early and its retry`, async (t) => {
        const world = await createWorld(t);
        world.configure("limits.backoff_ms = 5000");
        await world.healAfter(1);
        const model = backend === "gemini" ? "gemini/gemini-2.5-flash" : backend;
        assert.equal((await ask(world, [`@fake fail ${how}`, "@fake say healed"], { model })).result, "healed");
        assert.ok(world.modelRequests.some(({ reply }) => reply.drop));
        const last = text(world.modelRequests.findLast(({ reply }) => reply.text === "healed").body);
        assert.ok(!last.includes('"partial"') || last.includes("give your complete final answer"), "the model only went on");
      });
    }

    test("may begin with the word Error", async (t) => {
      const world = await createWorld(t);
      assert.equal((await ask(world, "@fake say Error: 401 is what the server gives", { model: backend })).result, "Error: 401 is what the server gives");
    });

    test("is given to a REPL task that looks like a command", async (t) => {
      const world = await createDaemonWorld(t, {});
      const login = join(world.env.HOME, ".codex/auth.json");
      write(login, text({ OPENAI_API_KEY: "dummy" }));
      const tasks = ["/logout returns 500. Find out why.", "  /init", "/plugin list", "/compact", "$about"].map((task) => `${task}\n@fake say text`);
      const code = `const h = agent("${backend}", ${text(tasks[0])}); JSON.stringify(await Promise.all([h, ...${text(tasks.slice(1))}.map((task) => h.queue(task))]))`;
      await world.command("repl", "-e", code.replace("JSON.stringify(await", "const all = (await"));
      const { stdout } = await world.command("repl", "-e", "all.join()");
      assert.match(stdout, /text,text,text,text,text/);
      assert.ok(existsSync(login));
    });
  });
}

const ONCE = `grep -q '"stop_hook_active":true' ||`;
const stopHook = (unless) => [{ hooks: [{ type: "command", command: `${unless} { echo Update the notes >&2; exit 2; }` }] }];
/** For each agent, a settings file with a hook that asks for one more step after the model's first answer. */
const HOOKS = {
  claude: [".claude/settings.json", { hooks: { Stop: stopHook(ONCE) } }],
  copilot: [
    "../home/.copilot/hooks/notes.json",
    { version: 1, hooks: { agentStop: [{ type: "command", bash: `${ONCE} echo '${text({ decision: "block", reason: "Update the notes" })}'` }] } },
  ],
  gemini: [".gemini/settings.json", { hooks: { AfterAgent: stopHook("rmdir asked 2>/dev/null || ! mkdir asked ||") } }],
};

for (const [model, [path, settings]] of Object.entries(HOOKS)) {
  test(`the answer of ${model} keeps what came before a hook asked for more`, async (t) => {
    const world = await createWorld(t);
    write(join(world.project, path), text(settings));
    const lines = [shell(model, "true"), "@fake say The report.", shell(model, "ls"), "@fake say No notes to update."];
    // Whether a hook runs is up to the agent. If its request never reaches the model, the report is the whole answer.
    for (let tries = 0; tries < 3; tries++) {
      const outcome = await ask(world, lines, { model, ...UNASKED[model] });
      const wasAsked = world.modelRequests.some(({ body }) => text(body).includes("Update the notes"));
      const evidence = text([outcome, world.modelRequests.map(({ reply }) => reply.text ?? reply.json)]);
      assert.equal(outcome.result, wasAsked ? "The report.\n\nNo notes to update." : "The report.", evidence);
      if (wasAsked) return;
      t.diagnostic(`${model} passed over its hook: ${evidence}`);
    }
    assert.fail("the hook's request never reached the model");
  });
}

test("Copilot's answer has both halves of a long reply, though it used a tool between them", async (t) => {
  const world = await createWorld(t);
  const lines = ["@fake cut The first half,", shell("copilot", "true"), "@fake say and the second."];
  assert.equal((await ask(world, lines, { model: "copilot", ...UNASKED.copilot })).result, "The first half,and the second.");
});

test("Gemini's answer leaves out a stream that it gave up and asked for again by itself", async (t) => {
  const world = await createWorld(t);
  write(join(world.env.HOME, ".gemini/settings.json"), text({ privacy: { usageStatisticsEnabled: false } }));
  await world.healAfter(1);
  const { result, warnings, tokenUsage } = await ask(world, "@fake fail end", { model: "gemini/gemini-2.5-flash" });
  assert.deepEqual([result, warnings, tokenUsage.partial], ["healed", [], true]);
});

test("Gemini keeps a suspended task when npx has started it", async (t) => {
  const world = await createWorld(t);
  world.configure(`backends.gemini = { command = "npx", args = ${text(["--prefix", import.meta.dirname, "gemini", "--acp"])} }`);
  await world.holdAfter(1);
  const lines = [shell("gemini", "true"), shell("gemini", "true"), "@fake say done"];
  const paused = await ask(world, lines, { model: "gemini/gemini-2.5-flash", ...UNASKED.gemini }, "--max-tokens", "10");
  assert.equal(paused.reason, "budget", text(paused));
  await world.slow(0);
  assert.equal((await world.json("agentprism", ["resume", paused.runId, "--json", "--max-tokens", "1000"])).result, "done");
});

test("a call fails if Codex leaves a subagent at work even when it is asked again", async (t) => {
  const world = await createWorld(t);
  const [spawn] = subagent("codex", ["@fake hang"]);
  const lines = [spawn, `@fake call wait_agent ${text({ timeout_ms: 10000 })}`, "@fake say I will report later", "@fake say Later still"];
  const outcome = await ask(world, lines, { model: "codex" });
  assert.match(outcome.failedCalls[0].reason, /subagent/, text(outcome));
});

test("Claude cannot leave a command or a subagent in the background", async (t) => {
  const world = await createWorld(t);
  const background = (tool, input) => `@fake call ${tool} ${text({ ...input, description: "A test", run_in_background: true })}`;
  const command = await ask(world, [background("Bash", { command: "sleep 2; touch late" }), "@fake repeat"], UNASKED.claude);
  assert.ok(existsSync(join(world.project, "late")) || /InputValidationError.*run_in_background/s.test(command.result), command.result);
  const prompt = `${shell("claude", "sleep 2; touch done")}\n@fake say finished`;
  const delegated = await ask(world, [background("Agent", { subagent_type: "general-purpose", prompt }), "@fake tools"], UNASKED.claude);
  assert.ok(existsSync(join(world.project, "done")));
  assert.doesNotMatch(delegated.result, /Workflow|Monitor|ScheduleWakeup|Cron/);
});

test("Codex is asked again if it ends its turn while its subagent is at work", async (t) => {
  const world = await createWorld(t);
  const [spawn, wait] = subagent("codex", [longShell("codex", `${WAIT}; touch done`)]);
  const lines = [spawn, longShell("codex", "until [ -e waiting ]; do sleep 0.1; done"), "@fake say I will report later", wait, "@fake say The report"];
  const running = ask(world, lines, { model: "codex", ...UNASKED.codex });
  await until(() => world.modelRequests.some(({ reply }) => reply.tool?.name === "wait_agent"));
  write(join(world.project, "go"), "");
  const outcome = await running;
  assert.deepEqual([outcome.result, existsSync(join(world.project, "done"))], ["The report", true]);
  assert.equal(outcome.tokenUsage.total, 120 * world.served().length);
});

test("a failure of Codex's that no retry can mend is not tried again", async (t) => {
  const world = await createWorld(t);
  const unsupported = await ask(world, "@fake fail no-model", { model: "codex" });
  assert.match(unsupported.failedCalls[0].reason, /model is not supported/);
  assert.equal(world.modelRequests.length, 1);
  assert.match((await ask(world, "@fake cut Half", { model: "codex" })).reason, /max_output_tokens/);
  assert.equal(world.modelRequests.length, 2);

  delete world.env.FAKE_API_KEY;
  const keyless = await ask(world, "@fake say hello", { model: "codex" });
  assert.equal(keyless.reason, "auth_required");
  assert.match(keyless.detail, /FAKE_API_KEY/);
});

test("a call that Codex's reviewer stops is denied permission, and the run goes on", async (t) => {
  const world = await createWorld(t);
  const escalate = (n) => `@fake call exec text(await tools.exec_command(${text({ cmd: `touch ${n}`, sandbox_permissions: "require_escalated", justification: "A test" })}))`;
  const denied = text(["@fake-deny", ...[1, 2, 3].map(escalate)].join("\n"));
  const outcome = await world.run(`return [await agent(${denied}, { model: "codex" }), await agent("@fake say next", { model: "codex" })]`);
  assert.deepEqual([outcome.result, outcome.failedCalls[0].code], [[null, "next"], "PERMISSION_DENIED"]);
});

for (const backend of ["copilot", "opencode"]) {
  test(`a subagent of ${backend} that needs a permission gets its answer`, async (t) => {
    const world = await createWorld(t);
    world.env.OPENCODE_PERMISSION = text({ bash: "ask" });
    const lines = [...subagent(backend, [shell(backend, "touch made")]), "@fake say done"];
    await ask(world, lines, { model: backend, timeoutMs: 300_000 }, "--permissions", "deny").then(({ failedCalls }) => {
      assert.ok(!failedCalls.some(({ code }) => code === "AGENT_TIMEOUT"));
      assert.ok(!existsSync(join(world.project, "made")));
    });
    assert.equal((await ask(world, lines, { model: backend, timeoutMs: 300_000 }, "--permissions", "allow")).result, "done");
    assert.ok(existsSync(join(world.project, "made")));
  });
}

test("a host tool that takes 75 seconds finishes on OpenCode, Codex, Gemini and Copilot", async (t) => {
  const world = await createWorld(t);
  world.configure('policy.commands = ["sh *"]');
  const prompt = `@fake call workspace_run ${text({ command: ["sh", "-c", "sleep 75; echo pelican"] })}\n@fake repeat`;
  const models = ["opencode", "codex", "gemini", "copilot"];
  const outcome = await world.run(`return parallel(${text(models)}.map((model) => () => agent(${text(prompt)}, { model, hostTools: ["workspace.run"] })))`);
  assertCompleted(outcome);
  assert.deepEqual(outcome.result.map((answer) => /pelican/.test(answer)), models.map(() => true), text(outcome.result));
});

for (const model of ["copilot", "other"]) {
  test(`a turn that Copilot fails as if it were an answer pauses the run, as the backend "${model}"`, async (t) => {
    const world = await createWorld(t);
    world.configure(COPILOT_AS_ANY);
    for (const [what, reason] of [["401", "auth_required"], ["quota", "usage_limit"]]) {
      const outcome = await ask(world, [shell("copilot", "true"), `@fake fail ${what}`], { model }, "--permissions", "allow");
      assert.equal(outcome.reason, reason, text(outcome));
    }
    assert.equal((await ask(world, "@fake say Error: an honest one", { model })).result, "Error: an honest one");
  });
}

test("Copilot's notices and its subagent's words are no part of its answer", async (t) => {
  const world = await createWorld(t);
  const outcome = await ask(world, [...subagent("copilot", []), "@fake say done"], { model: "copilot", disallowedTools: ["Bash"] });
  assert.equal(outcome.result, "done");
  assert.equal((await ask(world, "@fake say hello", { model: "copilot", tools: ["Read"] })).result, "hello");
});

test("a call of Copilot's that is denied a command fails as such", async (t) => {
  const world = await createWorld(t);
  const outcome = await ask(world, shell("copilot", "touch made"), { model: "copilot" }, "--permissions", "deny");
  assert.equal(outcome.failedCalls[0].code, "PERMISSION_DENIED");
});

test("the generic plugin sets Gemini's model", async (t) => {
  const world = await createWorld(t);
  world.configure('backends.other = { command = "gemini", args = ["--acp"] }');
  assert.equal((await ask(world, "@fake say hello", { model: "other/gemini-2.5-flash" })).result, "hello");
  assert.deepEqual(world.modelRequests.map(({ body }) => body.model), ["gemini-2.5-flash"]);
});

test("Qwen Code takes a model and a schema, has its usage marked as partial, and pauses on a rejected key", async (t) => {
  const world = await createWorld(t);
  world.configure(QWEN);
  const answer = `@fake call tool_call ${text({ name: "mcp__structured_output__StructuredOutput", arguments: { n: 1 } })}`;
  const outcome = await ask(world, answer, { model: "qwen/two", mode: "default", schema: { type: "object", required: ["n"] } });
  assertCompleted(outcome);
  assert.deepEqual([outcome.result, world.modelRequests[0].body.model], [{ n: 1 }, "two"]);
  const { total, partial, cost } = outcome.tokenUsage;
  assert.deepEqual([total, partial, cost], [120 * world.served().length, true, null]);
  assert.equal((await ask(world, "@fake fail 401", { model: "qwen" })).reason, "auth_required");
});

test("a definition's effort, maxTurns and skills apply, or are named in a warning", async (t) => {
  const world = await createWorld(t);
  write(join(world.project, ".claude/skills/birds/SKILL.md"), "---\nname: birds\ndescription: Of birds\n---\nA kestrel hovers.");
  write(join(world.project, ".claude/agents/brief.md"), "---\neffort: low\nmaxTurns: 2\nskills: [birds, fish]\n---\nBe brief.");
  const limited = await ask(world, Array(5).fill(shell("claude", "true")), { ...UNASKED.claude, agentType: "brief" });
  assert.match(limited.reason, /turn/);
  assert.equal(world.modelRequests.length, 2);
  assert.equal(world.modelRequests[0].body.output_config.effort, "low");
  assert.match(text(world.modelRequests[0].body.messages), /A kestrel hovers/);
  assert.match(limited.warnings.join(), /lacks its skill "fish"/);

  const other = await ask(world, submit({}), { model: "pi", agentType: "brief", schema: { type: "object" } });
  assertCompleted(other);
  assert.match(other.warnings.join(), /`maxTurns` has no effect/);
  assert.match(text(world.modelRequests.at(-1).body), /A kestrel hovers/);
});
