// `agentprism pi-acp` as any ACP client sees it, over the real pi. Start the tests with `./run`.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { constants, networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { startFakeModel } from "./fake-model/server.mjs";

assert.ok(
  process.getuid() === 65534 && Object.keys(networkInterfaces()).join() === "lo",
  "real agents may start only in the isolation that tests/real-agents/run sets up",
);

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const SLEEP = '@fake call bash {"command":"echo pids $$ $PPID; exec sleep 600"}';
const blocks = (text) => [{ type: "text", text }];
const which = (name) => process.env.PATH.split(":").map((folder) => join(folder, name)).find(existsSync);
const values = ({ configOptions }) => Object.fromEntries(configOptions.map((it) => [it.id, it.currentValue]));

/** A process that has been sent SIGKILL runs no more, though it is listed until the kernel has ended it. */
function isRunning(pid) {
  try {
    const [, pending] = /^ShdPnd:\s*(\w+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"));
    const isKilled = (BigInt(`0x${pending}`) >> BigInt(constants.signals.SIGKILL - 1)) & 1n;
    return !isKilled && existsSync(`/proc/${pid}/cwd`);
  } catch (error) {
    if (["ENOENT", "ESRCH"].includes(error.code)) return false;
    throw error;
  }
}

async function createWorld(t, settings = {}) {
  const home = mkdtempSync(join(tmpdir(), "pi-acp-test-"));
  const [cwd, agent, tmp] = ["project", ".pi/agent", "tmp"].map((name) => join(home, name));
  for (const folder of [cwd, agent, tmp]) mkdirSync(folder, { recursive: true });
  const requests = [];
  const model = await startFakeModel({ onRequest: ({ body }) => body && requests.push(body) });
  t.after(() => model.close());

  const cost = { input: 1000, output: 2000, cacheRead: 0, cacheWrite: 0 };
  const models = [{ id: "one", cost, input: ["text", "image"] }, { id: "two", reasoning: true }];
  const provider = (api, path) => ({ api, baseUrl: model.url + path, apiKey: "dummy", models });
  const configure = (file, json) => writeFileSync(join(agent, file), JSON.stringify(json));
  const providers = { chat: provider("openai-completions", "/v1"), responses: provider("openai-responses", "/v1"), messages: provider("anthropic-messages", "") };
  configure("models.json", { providers });
  configure("settings.json", { defaultProvider: "chat", defaultModel: "one", retry: { maxRetries: 1, baseDelayMs: 1 }, ...settings });
  const env = { PATH: process.env.PATH, HOME: home, TMPDIR: tmp, SHELL: "/bin/bash", PI_OFFLINE: "1", PI_TELEMETRY: "0" };
  const world = { home, cwd, agent, tmp, env, requests, configure, connect: (...args) => connect(t, world, args) };
  return world;
}

function connect(t, { env, cwd }, args) {
  const child = spawn(which("agentprism"), ["pi-acp", ...args], { env, cwd, stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "close");
  const [messages, arrivals] = [[], new EventEmitter()];
  let [rest, lastId, hasExited] = ["", 0, false];
  child.stdout.setEncoding("utf8").on("data", (data) => {
    const lines = (rest + data).split("\n");
    rest = lines.pop();
    messages.push(...lines.map((line) => JSON.parse(line)));
    arrivals.emit("change");
  });
  exited.then(() => arrivals.emit("change", (hasExited = true)));
  const send = (message) => child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const end = () => (child.stdin.end(), exited);
  t.after(end);

  async function until(look) {
    while (!look()) {
      assert.ok(!hasExited, "the server exited");
      await once(arrivals, "change");
    }
    return look();
  }

  async function call(method, params) {
    const id = ++lastId;
    send({ id, method, params });
    const { result, error } = await until(() => messages.find((it) => it.id === id && !it.method));
    if (error) throw Object.assign(new Error(), error);
    return result;
  }

  async function open(method = "new", params = {}) {
    await ready;
    const opened = await call(`session/${method}`, { cwd, mcpServers: [], ...params });
    const sessionId = opened.sessionId ?? params.sessionId;
    const received = (name) => messages.filter((it) => it.method === name && it.params.sessionId === sessionId);
    const updates = (kind) => received("session/update").map((it) => it.params.update).filter((it) => it.sessionUpdate === kind);
    const session = {
      sessionId, opened, received, updates,
      call: (name, more) => call(name, { sessionId, ...more }),
      prompt: (text) => session.call("session/prompt", { prompt: blocks(text) }),
      steer: (text, _meta) => session.call("_session/steering", { prompt: blocks(text), _meta }),
      set: (configId, value) => session.call("session/set_config_option", { configId, value }),
      status: async () => (await session.call("_session/loaded_turn/query")).status,
      cancel: () => send({ method: "session/cancel", params: { sessionId } }),
      said: (kind = "agent_message_chunk") => [...Map.groupBy(updates(kind), (it) => it.messageId).values()]
        .map((chunks) => chunks.map((it) => it.content.text).join("")),
      ask: async (text) => (await session.prompt(text), session.said().at(-1)),
      notice: (pattern) => until(() => updates("notice").find((it) => pattern.test(`${it.title} ${it.description}`))),
      question: (index) => until(() => received("session/request_permission")[index]),
      /** The ids of the command that SLEEP runs, and of pi. */
      pids: async () => (await until(() => JSON.stringify(updates("tool_call_update")).match(/pids (\d+) (\d+)/))).slice(1).map(Number),
    };
    return session;
  }

  const ready = call("initialize", { protocolVersion: 1, clientCapabilities: { session: { notices: {} } } });
  const choose = ({ id }, optionId) => send({ id, result: { outcome: { outcome: "selected", optionId } } });
  return { ready, call, open, until, choose, end };
}

/** Answers as an MCP server whose one tool returns `secret`. This function's source also runs as a stdio server. */
function answerMcp({ id, method, params }, secret) {
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "test", version: "1" } },
    "tools/list": { tools: [{ name: "Reveal", description: "Gives the secret", inputSchema: { type: "object" } }] },
    "tools/call": { content: [{ type: "text", text: secret }] },
  }[method];
  return id === undefined ? "" : `${JSON.stringify({ jsonrpc: "2.0", id, result: result ?? {} })}\n`;
}

test("a turn streams its messages and tools, and reports its own usage and the session's cost", async (t) => {
  const world = await createWorld(t);
  const client = world.connect();
  const session = await client.open();
  const { sessionCapabilities } = (await client.ready).agentCapabilities;
  assert.deepEqual(Object.keys(sessionCapabilities).sort(), ["close", "delete", "fork", "list", "resume", "systemPrompt"]);

  await session.prompt("@fake say a\u2028b");
  const turn = await session.prompt('@fake call bash {"command":"pwd"}\n@fake say done');
  const usage = { totalTokens: 240, inputTokens: 120, outputTokens: 40, cachedReadTokens: 80, cachedWriteTokens: 0 };
  assert.deepEqual(turn, { stopReason: "end_turn", usage });
  assert.deepEqual(session.said(), ["a\u2028b", "done"]);
  assert.partialDeepStrictEqual(session.updates("tool_call"), [{ name: "bash", title: "bash: pwd", kind: "execute" }]);
  const { status, content } = session.updates("tool_call_update").at(-1);
  assert.deepEqual([status, content[0].content.text.trim()], ["completed", world.cwd]);
  const totals = session.updates("usage_update").map(({ cost, used }) => `${cost.amount.toFixed(3)} ${cost.currency}, ${used}`);
  assert.deepEqual(totals, ["0.100 USD, 120", "0.200 USD, 120", "0.300 USD, 120"]);
  assert.deepEqual(session.updates("notice"), []);

  assert.equal(await session.ask("/mcp\n@fake say not a command"), "not a command");
  await session.call("session/prompt", { prompt: [...blocks("@fake say seen"), { type: "image", mimeType: "image/png", data: PIXEL }] });
  assert.match(JSON.stringify(world.requests.at(-1)), /data:image\/png;base64,/);
});

test("each failure of each API is an error of its kind, and the session goes on", async (t) => {
  const session = await (await createWorld(t)).connect().open();
  const kinds = { 401: undefined, 429: "rate_limit", 503: "server_error", drop: "server_error", 400: "other", "usage-limit": "usage_limit", quota: "billing_error", overflow: "context_overflow" };
  for (const provider of ["chat", "responses", "messages"]) {
    await session.set("model", `${provider}/one`);
    for (const [what, kind] of Object.entries(kinds)) {
      const { code, data, message } = await session.prompt(`@fake fail ${what}`).then(assert.fail, (error) => error);
      const where = `${provider} ${what}: ${message}`;
      assert.deepEqual([code, data.errorKind], [kind ? -32603 : -32000, kind], where);
      if (Number(what)) assert.equal(data.status, Number(what), where);
      assert.equal(data.resetsAt > 1e9, what === "usage-limit", where);
    }
  }
  await session.notice(/Retrying \(1 of 1\)/);
  assert.deepEqual(new Set(session.said()), new Set(["partial"]));
  const late = session.prompt('@fake call bash {"command":"true"}\n@fake fail 400');
  await assert.rejects(late, ({ data }) => data.usage.totalTokens === 120);
  assert.equal(await session.ask("@fake say well"), "well");
});

test("a compaction's summary is counted, and is not part of the answer", async (t) => {
  const session = await (await createWorld(t, { compaction: { keepRecentTokens: 1, reserveTokens: 127_900 } })).connect().open();
  const { usage } = await session.prompt("@fake say first");
  await session.notice(/Compacting/);
  assert.ok(usage.totalTokens > 120);
  assert.deepEqual(session.said(), ["first"]);
});

test("missing credentials are an error if pi has none, and a notice if it takes another model", async (t) => {
  const world = await createWorld(t, { defaultProvider: "absent" });
  const client = world.connect();
  await (await client.open()).notice(/absent\/one, is unknown or has no credentials/);
  world.configure("models.json", { providers: {} });
  await assert.rejects(client.open(), { code: -32000, message: /login/ });
});

test("options are checked, survive a resume, and leave the user's settings alone", async (t) => {
  const world = await createWorld(t);
  const settings = () => readFileSync(join(world.agent, "settings.json"), "utf8");
  const [before, client] = [settings(), world.connect()];
  const session = await client.open();
  assert.deepEqual(values(session.opened), { model: "chat/one", thought_level: "off", mode: "auto" });
  for (const [id, value] of [["model", "chat/typo"], ["thought_level", "high"], ["mode", "plan"], ["speed", "fast"]]) {
    await assert.rejects(session.set(id, value), { code: -32602, message: /on offer/ });
  }
  await session.set("model", "chat/two");
  await session.set("thought_level", "high");
  await session.prompt("hello");
  assert.partialDeepStrictEqual(world.requests.at(-1), { model: "two", reasoning_effort: "high" });
  await session.call("session/close");
  const { opened } = await client.open("resume", { sessionId: session.sessionId });
  assert.deepEqual(values(opened), { model: "chat/two", thought_level: "high", mode: "auto" });
  assert.equal(settings(), before);
});

test("a system prompt is added to pi's own, or replaces it", async (t) => {
  const world = await createWorld(t);
  const client = world.connect();
  for (const mode of ["append", "override"]) {
    const session = await client.open("new", { systemPrompt: { mode, content: blocks("Speak like a heron.") } });
    await session.prompt('@fake call bash {"command":"true"}');
    await session.prompt("again");
    for (const { messages: [{ content }] } of world.requests.splice(0)) {
      assert.deepEqual([/heron/.test(content), /coding assistant/.test(content)], [true, mode === "append"], content);
    }
  }
});

test("in ask mode a tool runs only if it is allowed, and a cancel withdraws the question", async (t) => {
  const world = await createWorld(t);
  const client = world.connect();
  const session = await client.open();
  await session.set("mode", "ask");
  for (const [index, [answer, stopReason]] of [["allow_once", "end_turn"], ["reject_once", "end_turn"], ["none", "cancelled"]].entries()) {
    const turn = session.prompt(`@fake call bash {"command":"touch ${answer}"}`);
    const question = await session.question(index);
    assert.partialDeepStrictEqual(question.params.toolCall, { name: "bash", rawInput: { command: `touch ${answer}` } });
    if (answer === "none") session.cancel();
    else client.choose(question, answer);
    assert.equal((await turn).stopReason, stopReason);
  }
  assert.deepEqual(readdirSync(world.cwd), ["allow_once"]);
});

test("MCP servers get their values as written, and one that fails is a notice", async (t) => {
  const world = await createWorld(t);
  const http = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const answer = answerMcp(JSON.parse(Buffer.concat(await request.toArray())), request.headers.secret);
    response.writeHead(answer ? 200 : 202, { "content-type": "application/json" }).end(answer);
  }).listen(0, "127.0.0.1");
  t.after(() => http.close().closeAllConnections());
  await once(http, "listening");
  const secret = [{ name: "secret", value: "!echo $HOME ${HOME} $$" }];
  const script = `readline.createInterface(process.stdin).on("line", (line) => process.stdout.write((${answerMcp})(JSON.parse(line), process.env.secret)))`;
  const mcpServers = [
    { type: "http", name: "over-http", url: `http://127.0.0.1:${http.address().port}/mcp`, headers: secret },
    { name: "over stdio", command: process.execPath, args: ["-e", script], env: secret },
  ];
  const broken = { name: "broken", command: "/bin/false", args: [], env: [] };

  const client = world.connect("--", "--no-extensions");
  const session = await client.open("new", { mcpServers: [...mcpServers, broken] });
  await session.notice(/broken/);
  for (const name of ["mcp__over_http__Reveal", "mcp__over_stdio__Reveal"]) {
    await session.prompt(`@fake call ${name} {}`);
    assert.partialDeepStrictEqual(session.updates("tool_call").at(-1), { name, title: name });
    assert.equal(session.updates("tool_call_update").at(-1).content[0].content.text, secret[0].value);
  }
  assert.equal(session.updates("notice").length, 1);
  assert.deepEqual(readdirSync(world.tmp).filter((name) => name.startsWith("pi-acp-")), []);
  assert.doesNotMatch(await (await client.open()).ask("@fake tools"), /Reveal/);

  world.configure("mcp.json", { mcpServers: { over_http: { command: "/bin/false" } } });
  await (await client.open("new", { mcpServers })).notice(/over_http.* is overridden/);
  const sse = { type: "sse", name: "old", url: mcpServers[0].url, headers: [] };
  await assert.rejects(client.open("new", { mcpServers: [sse] }), { code: -32602 });
});

test("a cancel ends a turn at any point, and its steering does not reach the next", async (t) => {
  const world = await createWorld(t, { retry: { maxRetries: 1, baseDelayMs: 600_000 } });
  const client = world.connect();
  const [session, other] = await Promise.all([client.open(), client.open()]);
  async function cancel(prompt, reached) {
    const turn = session.prompt(prompt);
    await reached();
    session.cancel();
    assert.equal((await turn).stopReason, "cancelled");
  }
  await cancel("@fake hang", () => {});
  await cancel("@fake fail 503", () => session.notice(/Retrying/));
  await cancel(SLEEP, async () => {
    await session.pids();
    await session.steer("stale");
    await assert.rejects(session.prompt("second"), { code: -32600 });
    assert.equal(await other.ask("@fake say meanwhile"), "meanwhile");
  });
  assert.ok(!isRunning((await session.pids())[0]));
  assert.equal(await session.ask("@fake say after"), "after");
  assert.doesNotMatch(JSON.stringify(world.requests), /stale/);
});

test("steering joins a running turn, and otherwise starts one or asks for a prompt", async (t) => {
  const client = (await createWorld(t)).connect();
  const session = await client.open();
  const idle = await session.steer("stale", { steering: { idleBehavior: "promptRequired" } });
  assert.equal(idle.outcome, "promptRequired");
  await session.set("mode", "ask");
  const turn = session.prompt('@fake call bash {"command":"true"}\n@fake say unsteered');
  const question = await session.question(0);
  assert.deepEqual(await session.steer("@fake say steered"), { outcome: "injected" });
  assert.equal(await session.status(), "running");
  client.choose(question, "allow_once");
  await turn;
  assert.equal(session.received("_session/loaded_turn/ended")[0].params.stopReason, "end_turn");
  assert.deepEqual(await session.steer("@fake recall stale"), { outcome: "startedNewTurn" });
  await client.until(() => session.said().length === 2);
  assert.deepEqual(session.said(), ["steered", "unseen"]);
});

test("a saved session is loaded, forked, listed and deleted by another process", async (t) => {
  const world = await createWorld(t);
  const first = world.connect();
  const original = await first.open();
  const { sessionId } = original;
  const prompt = 'heron\n@fake call bash {"command":"true"}\n@fake say noted';
  await original.prompt(prompt);
  const client = world.connect();
  await assert.rejects(client.open("load", { sessionId }), { code: -32600, message: /another process/ });
  await first.end();

  await assert.rejects(client.open("load", { sessionId: "absent" }), { code: -32002 });
  await assert.rejects(client.open("resume", { sessionId, cwd: world.tmp }), { code: -32602 });
  const loaded = await client.open("load", { sessionId });
  assert.deepEqual([loaded.said("user_message_chunk"), loaded.said(), await loaded.status()], [[prompt], ["noted"], "completed"]);
  assert.equal(loaded.updates("tool_call_update")[0].toolCallId, loaded.updates("tool_call")[0].toolCallId);

  const fork = await client.open("fork", { sessionId, cwd: world.tmp });
  assert.equal(await fork.ask("egret\n@fake recall heron"), "seen");
  assert.equal((await loaded.prompt("@fake recall egret")).usage.totalTokens, 120);
  assert.equal(loaded.said().at(-1), "unseen");

  const list = async (params) => (await client.call("session/list", params)).sessions.map((it) => [it.sessionId, it.cwd, it.title]);
  assert.deepEqual(await list({ cwd: world.cwd }), [[sessionId, world.cwd, "heron…"]]);
  await loaded.call("session/delete");
  assert.deepEqual(await list({}), [[fork.sessionId, world.tmp, "heron…"]]);
  await assert.rejects(loaded.prompt("hello"), { code: -32002 });
});

test("closing a session or the connection leaves nothing running, and the turn is interrupted", async (t) => {
  const world = await createWorld(t);
  const client = world.connect();
  const [closed, dropped] = await Promise.all([client.open(), client.open()]);
  const turns = Promise.allSettled([closed.prompt(SLEEP), dropped.prompt(SLEEP)]);
  const pids = [await closed.pids(), await dropped.pids()];
  await closed.call("session/close");
  assert.deepEqual(pids.flat().map(isRunning), [false, false, true, true]);
  assert.deepEqual(await client.end(), [0, null]);
  assert.deepEqual(pids[1].map(isRunning), [false, false]);
  assert.equal((await turns)[0].value.stopReason, "cancelled");
  assert.equal(await (await world.connect().open("load", { sessionId: dropped.sessionId })).status(), "interrupted");
});

test("a pi that dies fails its turn, and a resume starts another", async (t) => {
  const client = (await createWorld(t)).connect();
  const session = await client.open();
  const turn = session.prompt(`heron\n${SLEEP}`);
  const [command, pi] = await session.pids();
  process.kill(pi, "SIGKILL");
  // The command may have ended with pi, and `process.kill` throws for a missing process.
  spawnSync("sh", ["-c", `kill -KILL ${command}`]);
  await assert.rejects(turn, ({ data }) => data.errorKind === "agent_exited" && data.usage.totalTokens === 120);
  const resumed = await client.open("resume", { sessionId: session.sessionId });
  assert.equal(await resumed.status(), "interrupted");
  assert.equal(await resumed.ask("@fake recall heron"), "seen");
});

test("pi comes from the option, or PATH, or npx", async (t) => {
  const world = await createWorld(t);
  const bin = join(world.home, "bin");
  mkdirSync(bin);
  symlinkSync(process.execPath, join(bin, "node"));
  world.env.PATH = bin;
  await assert.rejects(world.connect().ready, { code: -32603, message: /npm install -g/ });
  const chosen = await world.connect("--pi", which("pi"), "--", "--model", "chat/two").open();
  assert.equal(values(chosen.opened).model, "chat/two");

  writeFileSync(join(bin, "npx"), `#!/bin/sh\necho "$@" > "$HOME/asked"\necho ${which("pi")}\n`, { mode: 0o755 });
  const client = world.connect();
  assert.equal(await (await client.open()).ask("@fake say fetched"), "fetched");
  const pinned = `@earendil-works/pi-coding-agent@${(await client.ready).agentInfo.version} `;
  assert.ok(readFileSync(join(world.home, "asked"), "utf8").includes(pinned), "npx must fetch the version that is tested");
});
