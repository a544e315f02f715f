// The official TypeScript client against the daemon, over each transport and in each protocol era.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";

import { Client, StreamableHTTPClientTransport, fromJsonSchema } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { META, TEST_AGENTS, assertCompleted, createDaemonWorld, until } from "./support.mjs";

const LEGACY = "2025-11-25";
const MODERN = "2026-07-28";
const SKILL = "skill://agentprism-workflow-authoring";
const ANY_OBJECT = fromJsonSchema({ type: "object" });
/** A request timeout so long that the test runner's own time limit applies instead. */
const NO_DEADLINE = { timeout: 600_000 };

const START_SERVER = 'await agent("@start-server", { mcpServers: [{ name: "docs", command: "echo", args: ["served"] }] })';
const OWN_BACKEND_AND_SERVER = `export const meta = { name: "n", description: "d", backends: { mine: { command: "test-agent" } } };
  return [await agent("@echo own", { model: "mine" }), ${START_SERVER}];`;

const TRANSPORTS = {
  stdio: ({ env, project }) => new StdioClientTransport({ command: "agentprism", args: ["mcp"], env, cwd: project }),

  async http(world) {
    const { origin, pathname, searchParams } = await world.startDaemon();
    const headers = { authorization: `Bearer ${searchParams.get("token")}` };
    return new StreamableHTTPClientTransport(new URL(pathname, origin), { requestInit: { headers } });
  },
};

const accept = (content) => ({ action: "accept", content });
const decline = () => ({ action: "decline" });
const dismiss = () => ({ action: "cancel" });
const textOf = (reply) => reply.content.flatMap((block) => block.text ?? []).join("\n");
const fieldsOf = (form) => form.requestedSchema.properties;
const choicesOf = (field) => field.enum ?? field.oneOf.map((choice) => choice.const);

/** With `fillForm`, the client declares elicitation. `env` is laid over the world's. */
async function connectHost(t, transport, version, { fillForm, env } = {}) {
  const world = await createDaemonWorld(t, { ...TEST_AGENTS, ...env });
  const agentLog = join(world.env.HOME, "agent.log");
  writeFileSync(agentLog, "");
  world.env.TEST_AGENT_LOG = agentLog;

  const client = new Client({ name: "test", version: "1.0.0" }, {
    capabilities: fillForm ? { elicitation: { form: {} } } : {},
    versionNegotiation: { mode: version === MODERN ? { pin: MODERN } : "legacy" },
  });
  const forms = [];
  if (fillForm) {
    client.setRequestHandler("elicitation/create", ({ params }) => {
      forms.push(params);
      return fillForm(params);
    });
  }
  world.closeAfterTest(client);
  await client.connect(await TRANSPORTS[transport](world));
  assert.equal(client.getNegotiatedProtocolVersion(), version);
  // The client checks replies against an output schema only once it has listed the tools.
  await client.listTools();

  // The shim takes the project from its working folder. Over HTTP, the request must name the project.
  const project = transport === "http" ? { projectDir: world.project } : {};
  const call = (input, options) => client.callTool({ name: "workflow", arguments: input }, { ...NO_DEADLINE, ...options });
  const run = (body, input, options) => call({ action: "run", script: META + body, ...project, ...input }, options);
  const succeeded = (reply) => {
    assert.ok(!reply.isError, textOf(reply));
    return reply.structuredContent;
  };
  const act = async (action, input) => succeeded(await call({ action, ...input }));
  const prompts = () => readFileSync(agentLog, "utf8").split('"session/prompt"').length - 1;

  return {
    world,
    client,
    project,
    forms,
    call,
    act,
    /** The number of prompts that agents have been sent. */
    prompts,
    untilPrompted: (count) => until(() => prompts() >= count),
    runForReply: run,
    run: async (...given) => succeeded(await run(...given)),
    settled: (runId) =>
      until(async () => {
        const snapshot = await act("status", { runId, waitMs: 20_000 });
        return snapshot.status !== "running" && snapshot;
      }),
    read: async (uri) => (await client.readResource({ uri })).contents[0],
    write(path, text = "") {
      mkdirSync(dirname(join(world.project, path)), { recursive: true });
      writeFileSync(join(world.project, path), text);
      return join(world.project, path);
    },
  };
}

function actionTests(connect) {
  test("the tool has a flat schema with every action", async (t) => {
    const { client } = await connect(t);
    assert.equal(client.getServerVersion().name, "agentprism-workflow");
    assert.match(client.getInstructions(), /workflow/);

    const { inputSchema } = (await client.listTools()).tools.find((tool) => tool.name === "workflow");
    assert.equal(inputSchema.oneOf, undefined);
    assert.deepEqual(inputSchema.properties.action.enum.toSorted(), [
      "config", "list", "pause", "permissions-response", "restart", "result", "resume", "run", "status", "steer", "stop", "transcript", "validate",
    ]);
  });

  test("config and validate send no prompt and store no run", async (t) => {
    const host = await connect(t);
    const config = await host.act("config", { ...host.project, harnesses: ["test"], modelFilter: "huge" });
    assert.deepEqual(config.harnessOptions.map(({ backendId, probed }) => [backendId, probed]), [["test", true]]);
    assert.equal(config.models[0].matchCount, 1);

    const script = `${META}if (await agent("Ready?", { label: "ask" }) === "yes") await agent("Go", { label: "go" });`;
    const report = await host.act("validate", { ...host.project, script, mockAnswers: { ask: "yes" } });
    assert.equal(report.ok, true);
    assert.deepEqual(report.dryRun.agentCalls.map((call) => call.label), ["ask", "go"]);

    const broken = await host.call({ action: "validate", ...host.project, script: `${META}agent(`, probe: false });
    assert.equal(broken.structuredContent.ok, false);

    assert.equal(host.prompts(), 0);
    assert.deepEqual((await host.act("list", host.project)).runs, []);
  });

  test("run takes text, a path or a saved name, and list shows them", async (t) => {
    const host = await connect(t);
    const script = `${META}return agent("@echo " + args.word)`;
    const scriptPath = host.write(".agentprism/workflows/echo.js", script);

    const runIds = [];
    for (const [word, source] of Object.entries({ inline: { script }, path: { scriptPath }, name: { name: "echo" } })) {
      const outcome = await host.act("run", { ...host.project, ...source, args: { word } });
      assertCompleted(outcome);
      assert.deepEqual([outcome.result, outcome.scriptSource], [word, word]);
      runIds.push(outcome.runId);
    }

    const { runs, savedWorkflows } = await host.act("list", host.project);
    assert.deepEqual(runs.map((run) => run.runId), runIds.toReversed());
    assert.match(JSON.stringify(savedWorkflows), /"echo"/);
  });

  test("a foreground run reports its progress", async (t) => {
    const host = await connect(t);
    const notifications = [];
    const running = host.run('await agent("@echo a"); return agent("@wait go", { label: "second" })', {}, {
      onprogress: (notification) => notifications.push(notification),
    });
    await until(() => notifications.some(({ progress, total }) => progress >= 1 && total === 2));
    host.write("go");
    assertCompleted(await running);
    assert.ok(notifications.every(({ progress }, i) => i === 0 || progress > notifications[i - 1].progress));
  });

  test("a run outlasts waitMs, and status waits for its end", async (t) => {
    const host = await connect(t);
    const { runId, status } = await host.run('return agent("@wait go")', { waitMs: 1 });
    assert.equal(status, "running");
    assert.equal((await host.act("status", { runId, waitMs: 1 })).status, "running");

    const waiting = host.act("status", { runId, waitMs: 120_000 });
    host.write("go");
    assert.equal((await waiting).status, "completed");
  });

  test("result gives a large result in pages", async (t) => {
    const host = await connect(t);
    const { runId } = await host.run('return "é€".repeat(8000)');
    const pages = [];
    do pages.push(await host.act("result", { runId, offset: pages.at(-1)?.endOffset ?? 0 }));
    while (pages.at(-1).hasMore);
    assert.equal(pages.length, 3);
    assert.equal(JSON.parse(pages.map((page) => page.chunk).join("")), "é€".repeat(8000));
  });

  test("pause lets a call finish, and neither resume nor reuse repeats it", async (t) => {
    const host = await connect(t);
    const script = (word) => `return [await agent("@wait go"), await agent("@echo ${word}")]`;
    const { runId } = await host.run(script("old"), { background: true });
    await host.untilPrompted(1);
    assert.equal((await host.act("pause", { runId })).pauseRequested, true);
    host.write("go");
    assert.equal((await host.settled(runId)).status, "paused");
    assert.equal(host.prompts(), 1);

    assert.deepEqual((await host.act("resume", { runId })).result, ["ok", "old"]);
    assert.deepEqual((await host.run(script("new"), { reuse: runId })).result, ["ok", "new"]);
    assert.equal(host.prompts(), 3);
  });

  test("stop ends one call, and then the run", async (t) => {
    const host = await connect(t);
    const { runId } = await host.run('log(String(await agent("@wait a"))); await agent("@wait b")', { background: true });
    await host.untilPrompted(1);
    await host.act("stop", { runId, callIndex: 0 });
    await host.untilPrompted(2);

    const { status, stopped, logTail } = await host.act("stop", { runId });
    assert.deepEqual([status, stopped], ["aborted", true]);
    assert.ok(logTail.lines.includes("null"), logTail.lines.join("\n"));
  });

  test("bad input is a tool error, and the connection lives on", async (t) => {
    const host = await connect(t);
    const { runId } = await host.run("return 1");
    for (const [input, expected] of [
      [{ action: "status", runId, lastN: "many" }, /lastN/],
      [{ action: "inspect", runId }, /status/],
      [{ action: "status", runId: "no-such" }, new RegExp(`^No workflow run found for runId.*${runId}`, "s")],
      [{ action: "run", ...host.project, script: `${META}await agent("a", { shema: {} })` }, /schema/],
    ]) {
      const reply = await host.call(input);
      assert.equal(reply.isError, true);
      assert.match(textOf(reply), expected);
    }
    assert.deepEqual((await host.act("list", host.project)).runs.map((run) => run.runId), [runId]);
  });
}

function questionTests(connect) {
  test("with no forms, resume answers a checkpoint", async (t) => {
    const host = await connect(t);
    const { runId, status, checkpointContext } = await host.run('return checkpoint("Name?", { kind: "input" })');
    assert.deepEqual([status, checkpointContext.prompt], ["paused", "Name?"]);
    const outcome = await host.act("resume", { runId, checkpointReplies: { [checkpointContext.callIndex]: "Ada" } });
    assert.equal(outcome.result, "Ada");
  });

  test("with no forms, a checkpoint takes the script's default, or an answer given in advance", async (t) => {
    const host = await connect(t);
    const script = 'return [await checkpoint("Go?", { default: false }), await checkpoint("Name?", { kind: "input", label: "name" })]';
    assert.deepEqual((await host.run(script, { checkpointReplies: { name: "Ada" } })).result, [false, "Ada"]);
  });

  test("with no forms, permissions-response answers a permission request", async (t) => {
    const host = await connect(t);
    const { runId, status, pendingPermissions: [{ permissionId, request }] } = await host.run('return agent("@permission")');
    assert.deepEqual([status, request.toolCall.title], ["running", "Delete the build folder"]);

    const answer = { runId, permissionId, response: { outcome: { outcome: "selected", optionId: "yes" } } };
    assert.equal((await host.act("permissions-response", answer)).permissionResponse.permissionId, permissionId);
    assert.equal((await host.settled(runId)).status, "completed");
    assert.equal((await host.act("result", { runId })).chunk, '"yes"');
    assert.equal((await host.call({ action: "permissions-response", ...answer })).isError, true);
  });

  test("forms answer each kind of checkpoint, within one run", async (t) => {
    const answers = [accept({ approve: true }), accept({ value: "Ada" }), accept({ choice: "prod" }), accept({ approve: false })];
    const host = await connect(t, { fillForm: () => answers.shift() });
    const outcome = await host.run(`return [
      await agent("@echo first"),
      await checkpoint("Go?"),
      await checkpoint("Name?", { kind: "input" }),
      await checkpoint("Where?", { kind: "select", choices: ["dev", "prod"] }),
      await checkpoint("Sure?"),
    ]`);
    assert.deepEqual(outcome.result, ["first", true, "Ada", "prod", false]);
    assert.deepEqual(host.forms.flatMap((form) => Object.keys(fieldsOf(form))), ["approve", "value", "choice", "approve"]);
    assert.match(host.forms[2].message, /Where\?/);
    assert.deepEqual(choicesOf(fieldsOf(host.forms[2]).choice), ["dev", "prod"]);
    assert.equal(host.prompts(), 1);
    assert.equal((await host.act("list", host.project)).runs.length, 1);
  });

  for (const [verb, refuse] of Object.entries({ declined: decline, dismissed: dismiss })) {
    test(`a ${verb} form leaves a checkpoint open, even one that has a default`, async (t) => {
      const answers = [refuse(), accept({ approve: false })];
      const host = await connect(t, { fillForm: () => answers.shift() });
      const { runId, status, pauseReason } = await host.run('return checkpoint("Deploy?", { default: true })');
      assert.deepEqual([status, pauseReason, host.forms.length], ["paused", "checkpoint_required", 1]);
      assert.equal((await host.act("resume", { runId })).result, false);
    });

    test(`a ${verb} form leaves a permission request open`, async (t) => {
      const host = await connect(t, { fillForm: refuse });
      const { runId, status, pendingPermissions } = await host.run('return agent("@permission")');
      assert.deepEqual([status, pendingPermissions.length, host.forms.length], ["running", 1, 1]);

      await host.world.command("answer", runId, "allow");
      assert.equal((await host.settled(runId)).outcome.result, "yes");
    });

    test(`a ${verb} form approves nothing, and the reply says how the user can`, async (t) => {
      const host = await connect(t, { fillForm: refuse });
      const refusal = await host.runForReply("", { script: OWN_BACKEND_AND_SERVER });
      assert.match(textOf(refusal), /no run was started.*needs approval for:\s+backend "mine".*--approve/s);

      const { status, pauseReason } = await host.run(`return ${START_SERVER}`);
      assert.deepEqual([status, pauseReason, host.forms.length, host.prompts()], ["paused", "approval_required", 2, 0]);
    });

    test(`a ${verb} form for models starts the run on a backend that works`, async (t) => {
      const host = await connect(t, { fillForm: refuse, env: { AGENTPRISM_DEFAULT_BACKEND: undefined } });
      const reply = await host.runForReply('return agent("@echo hello")');
      assertCompleted(reply.structuredContent);
      assert.deepEqual([reply.structuredContent.result, host.forms.length], ["hello", 1]);
      assert.match(textOf(reply), /no models were chosen/);
    });
  }

  test("a form answers a permission request", async (t) => {
    const answers = [accept({ optionId: "yes" }), accept({ optionId: "no" })];
    const host = await connect(t, { fillForm: () => answers.shift() });
    const outcome = await host.run('return [await agent("@permission"), await agent("@permission")]');
    assert.deepEqual(outcome.result, ["yes", "no"]);
    assert.match(host.forms[0].message, /Delete the build folder/);
    assert.deepEqual(choicesOf(fieldsOf(host.forms[0]).optionId).toSorted(), ["always", "no", "yes"]);
  });

  test("a form approves a script's backend, and then a server that comes up in the run", async (t) => {
    const answers = [false, true, false, true].map((approve) => accept({ approve }));
    const host = await connect(t, { fillForm: () => answers.shift() ?? accept({ approve: true }) });
    const script = OWN_BACKEND_AND_SERVER;
    assert.match(textOf(await host.runForReply("", { script })), /did not approve backend "mine". No run was started/);
    assert.match(textOf(await host.runForReply("", { script })), /did not approve MCP server "docs"/);
    const [{ runId }] = (await host.act("list", host.project)).runs;
    assert.deepEqual((await host.act("resume", { runId })).result, ["own", "served\nok"]);
    assert.deepEqual(host.forms.map((form) => /backend "mine"|MCP server "docs"/.exec(form.message)[0]), [
      'backend "mine"', 'backend "mine"', 'MCP server "docs"', 'MCP server "docs"',
    ]);

    assertCompleted(await host.run("", { script }));
    if (host.project.projectDir === undefined) assert.equal(host.forms.length, 4);
  });

  test("with no default backend, a form chooses the model of each call site that has none", async (t) => {
    const answers = [accept({ agent_0_model: "test/large" })];
    const host = await connect(t, { fillForm: () => answers.shift(), env: { AGENTPRISM_DEFAULT_BACKEND: undefined } });
    const script = `
      const states = await parallel([1, 2].map(() => () => agent("@state")));
      states.push(await agent("@state", { model: "test/vendor/huge" }));
      return states.map((state) => JSON.parse(state).options.model);`;
    assert.deepEqual((await host.run(script)).result, ["large", "large", "vendor/huge"]);
    assert.deepEqual(host.forms.map((form) => Object.keys(fieldsOf(form))), [["agent_0_model"]]);
    const choices = choicesOf(fieldsOf(host.forms[0]).agent_0_model);
    assert.ok(choices.includes("test") && choices.includes("test/large"), choices.join());
  });

  test("reuse keeps the models that were chosen", async (t) => {
    const answers = [accept({ agent_0_model: "test/large" })];
    const host = await connect(t, { fillForm: () => answers.shift(), env: { AGENTPRISM_DEFAULT_BACKEND: undefined } });
    const script = 'return JSON.parse(await agent("@state")).options.model';
    const first = await host.run(script);
    assert.equal((await host.run(`log("edited");\n${script}`, { reuse: first.runId })).result, "large");
    assert.deepEqual([host.forms.length, host.prompts()], [1, 1]);
  });

  test("a checkpoint that a person has been shown never takes its default", async (t) => {
    const host = await connect(t, { fillForm: () => new Promise(() => {}) });
    const cancel = new AbortController();
    const running = host.runForReply('return checkpoint("Deploy?", { default: true })', {}, { signal: cancel.signal });
    running.catch(() => {});
    await until(() => host.forms.length === 1);
    cancel.abort();
    const [{ runId }] = (await host.act("list", host.project)).runs;
    assert.equal((await host.settled(runId)).status, "paused");
    await host.act("resume", { runId, background: true });
    assert.equal((await host.settled(runId)).status, "paused");
    assert.equal((await host.act("resume", { runId, checkpointReplies: { 0: false } })).result, false);
  });

  test("admission rejects only what no real answer could change", async (t) => {
    const host = await connect(t);
    const misspelled = await host.runForReply('await agent("a"); return agnet("b")');
    assert.deepEqual([misspelled.structuredContent.status, host.prompts()], ["rejected", 0]);

    const outcome = await host.run('return agent((await agent("@echo a|@echo b")).split("|")[1])');
    assert.equal(outcome.result, "b");

    const failed = await host.runForReply('return (await agent("a")).no.such');
    assert.match(textOf(failed), new RegExp(`"action":"run".*"reuse":"${failed.structuredContent.runId}"`));
  });
}

function resourceTests(connect, version) {
  test("a run's script, result and events are resources", async (t) => {
    const host = await connect(t);
    const body = 'return { said: await agent("@echo hi") }';
    const reply = await host.runForReply(body);
    const { runId, scriptUri, resultUri, eventsUri } = reply.structuredContent;
    const links = reply.content.filter((block) => block.type === "resource_link").map((link) => link.uri);
    assert.deepEqual(links, [resultUri, scriptUri, eventsUri]);

    const { resources } = await host.client.listResources();
    assert.ok(resources.some(({ uri }) => uri === scriptUri));
    assert.equal((await host.read(scriptUri)).text, META + body);
    assert.deepEqual(JSON.parse((await host.read(resultUri)).text), { said: "hi" });

    const newest = JSON.parse((await host.read(eventsUri)).text);
    assert.deepEqual([newest.runId, newest.finalized], [runId, true]);
    const page = JSON.parse((await host.read(`${eventsUri}?after=1&limit=2&streamId=${newest.streamId}`)).text);
    assert.deepEqual([page.events, page.hasMore], [newest.events.slice(1, 3), true]);

    const { resourceTemplates } = await host.client.listResourceTemplates();
    const ref = { type: "ref/resource", uri: resourceTemplates[0].uriTemplate };
    const { completion } = await host.client.complete({ ref, argument: { name: "runId", value: runId.slice(0, 2) } });
    assert.deepEqual(completion.values, [runId]);

    await assert.rejects(host.read("workflow://runs/no-such/script"), { code: -32602 });
  });

  test("a subscriber hears of a run's events up to its end", async (t) => {
    const host = await connect(t);
    const { eventsUri } = await host.run('return agent("@wait go")', { background: true });
    const pages = [];
    host.client.setNotificationHandler("notifications/resources/updated", async ({ params }) => {
      pages.push(JSON.parse((await host.read(params.uri)).text));
    });
    const subscription = version === MODERN
      ? await host.client.listen({ resourceSubscriptions: [eventsUri] })
      : await host.client.subscribeResource({ uri: eventsUri });

    host.write("go");
    const last = await until(() => pages.find((page) => page.finalized));
    assert.equal(last.events.at(-1).event.type, "complete");
    await (version === MODERN ? subscription.close() : host.client.unsubscribeResource({ uri: eventsUri }));
  });

  test("the authoring guide is a skill, and a prompt leads to it", async (t) => {
    const { client, read } = await connect(t);
    const request = (method, params) => client.request({ method, params }, ANY_OBJECT);
    assert.deepEqual(client.getServerCapabilities().extensions["io.modelcontextprotocol/skills"], { directoryRead: true });

    const skill = (await request("skills/list", {})).skills.find(({ uri }) => uri === `${SKILL}/SKILL.md`);
    assert.equal(skill.frontmatter.name, "agentprism-workflow-authoring");
    assert.deepEqual((await request("skills/get", { uri: skill.uri })).skill, skill);
    assert.deepEqual(skill.resources.map(({ uri }) => uri), [skill.uri, `${SKILL}/references/agentprism.d.ts`]);
    for (const { uri, digest, size } of skill.resources) {
      const bytes = Buffer.from((await read(uri)).text);
      assert.deepEqual([digest, size], [`sha256:${createHash("sha256").update(bytes).digest("hex")}`, bytes.length]);
    }
    const folder = await request("resources/directory/read", { uri: `${SKILL}/references` });
    assert.deepEqual(folder.resources.map(({ uri }) => uri), [`${SKILL}/references/agentprism.d.ts`]);

    assert.deepEqual((await client.listPrompts()).prompts.map(({ name }) => name), ["author-workflow"]);
    const prompt = await client.getPrompt({ name: "author-workflow", arguments: { task: "Audit the parser" } });
    assert.match(JSON.stringify(prompt.messages), /Audit the parser/);
    assert.match(JSON.stringify(prompt.messages), /agentprism-workflow-authoring/);
  });
}

for (const transport of Object.keys(TRANSPORTS)) {
  for (const version of [LEGACY, MODERN]) {
    describe(`the MCP client over ${transport}, on ${version}`, () => {
      const connect = (t, options) => connectHost(t, transport, version, options);
      actionTests(connect);
      questionTests(connect);
      resourceTests(connect, version);
    });
  }
}
