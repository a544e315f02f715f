// Seeing what a real agent did, stepping in, and being told of a run's end.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";

import { HOSTS } from "./hosts.mjs";
import { assertCompleted, createDaemonWorld, createWorld, makeRepository, until } from "./support.mjs";
import { introduceToClaude, openTerminal } from "./terminal.mjs";
import { BACKENDS, UNASKED, WAIT, create, longShell, shell } from "./tools.mjs";

const call = (backend, lines) => `return agent(${JSON.stringify(lines.join("\n"))}, ${JSON.stringify({ model: backend, label: "fix", ...UNASKED[backend] })})`;
const wasSent = (world, text) => world.modelRequests.some(({ body }) => JSON.stringify(body).includes(text));
const TOOL = "mcp__agentprism__workflow";
const untilWaiting = (world) => until(() => existsSync(join(world.project, "waiting")));

for (const backend of BACKENDS) {
  test(`show gives ${backend}'s command, its output and failure, the changed file, the model and the cost`, async (t) => {
    const world = await createWorld(t);
    world.configure('[prices]\n"*" = { input = 1, output = 1 }');
    const command = "echo early $((6 * 7)); sleep 1; echo late $((6 * 9)) >&2; exit 3";
    const steps = [shell(backend, command), create(backend, join(world.project, "made.txt")), "@fake say mended"];
    assertCompleted(await world.run(call(backend, steps), "--permissions", "allow"));

    const { stdout } = await world.command("show", "last", "fix");
    const report = await world.json("agentprism", ["show", "last", "0", "--json"]);
    const ran = report.transcript.find((entry) => entry.kind === "execute");
    assert.ok((ran.command ?? ran.title).includes(command), stdout);
    assert.deepEqual(ran.output.match(/early 42|late 54/g).sort(), ["early 42", "late 54"], stdout);
    // Gemini reports no exit code, and calls the command completed.
    assert.equal(ran.status, backend === "gemini" ? "completed" : "failed", stdout);
    assert.equal(/^FAILED/m.test(stdout), backend !== "gemini", stdout);
    assert.match(stdout, /^files changed:\n {2}(added|modified) made\.txt/m);
    assert.match(stdout, new RegExp(`^used: ${backend}/\\S+: .* tokens, .*\\$\\d`, "m"));
    assert.match(stdout, /^agent:\n {2}.*mended$/m);
  });
}

for (const backend of ["claude", "codex", "pi"]) {
  test(`steer adds to the turn that ${backend} is taking`, async (t) => {
    const world = await createWorld(t);
    const running = world.start(call(backend, [longShell(backend, WAIT), "@fake say as planned"])).outcome();
    await untilWaiting(world);
    await world.command("steer", "last", "fix", "@fake say as steered");
    writeFileSync(join(world.project, "go"), "");

    const outcome = await running;
    assertCompleted(outcome);
    assert.equal(outcome.result, "as steered");
    assert.match((await world.command("show", "last", "fix")).stdout, /^steered:\n {2}@fake say as steered$/m);
  });
}

for (const backend of ["claude", "codex"]) {
  test(`restart takes ${backend} out of a request that hangs`, async (t) => {
    const world = await createWorld(t);
    const running = world.start(call(backend, ["@fake hang"])).outcome();
    await world.untilModelHangs();
    await world.heal();
    await world.command("restart", "last", "fix");
    assert.equal((await running).result, "healed");
  });
}

test("attach opens a running call in Claude Code, and the call then goes on with what was said there", async (t) => {
  const world = await createWorld(t);
  introduceToClaude(world);
  const running = world.start(call("claude", [shell("claude", WAIT), "@fake say as planned"])).outcome();
  await untilWaiting(world);

  const terminal = openTerminal(t, world, "agentprism attach last fix");
  await terminal.expect("is suspended");
  await terminal.expect("touch waiting");
  await terminal.enter("@fake say the password is marmalade", () => wasSent(world, "marmalade"));
  const before = world.modelRequests.length;
  await terminal.enter("/exit", terminal.hasExited);
  assert.equal(await terminal.exitCode(), 0);

  assertCompleted(await running);
  const afterwards = world.modelRequests.slice(before).map(({ body }) => JSON.stringify(body));
  assert.ok(afterwards.some((body) => ["touch waiting", "marmalade", "was cut off"].every((text) => body.includes(text))));
});

/** Has Claude Code, in a terminal, start a run of two calls in the background. The first then waits. */
async function backgroundRun(t) {
  const world = await createDaemonWorld(t);
  // Claude Code registers a server for the nearest `.git`, and Codex's sandbox may have left one in /tmp.
  await makeRepository(world);
  await HOSTS.claude.register(world);
  introduceToClaude(world);
  const steps = [shell("pi", WAIT), "@fake say done"].map((prompt) => `await agent(${JSON.stringify(prompt)}, { model: "pi" })`);
  const scriptPath = world.script(`${steps[0]}; return "all " + ${steps[1]}`);

  // Claude Code uses tasks only if the server answers its first request within seconds.
  await world.startDaemon();
  world.env.ENABLE_TOOL_SEARCH = "false";
  const log = join(world.env.TMPDIR, "claude.log");
  const logged = () => (existsSync(log) ? readFileSync(log, "utf8") : "");
  const terminal = openTerminal(t, world, `claude --debug-file ${log} --permission-mode manual --allowedTools ${TOOL} TaskStop`);
  await terminal.expect("❯");
  // Claude Code accepts a prompt before its servers have connected, so wait for the connection. It also adds a prompt
  // that comes early to the previous turn.
  await until(() => /"agentprism": Connection established/.test(logged())).catch(() => assert.fail(logged()));
  const ask = async (line) => {
    const before = world.modelRequests.length;
    await terminal.enter(line, () => world.modelRequests.length > before);
    await terminal.expect("● ok");
  };
  await ask(`@fake call ${TOOL} ${JSON.stringify({ action: "run", scriptPath, background: true })}`);
  await untilWaiting(world);
  const [{ runId }] = await world.runs();
  await until(() => wasSent(world, runId));
  return { world, terminal, ask, release: () => writeFileSync(join(world.project, "go"), "") };
}

const ending = (world) => until(async () => (await world.runs()).find((run) => run.status !== "running"));

test("Claude Code's model is woken when a run that it left in the background ends", async (t) => {
  const { world, release } = await backgroundRun(t);
  release();
  await until(() => wasSent(world, "all done"));
  assert.ok(wasSent(world, "task-notification"));
});

test("a background run pauses when Claude Code stops its task", async (t) => {
  const { world, ask, release } = await backgroundRun(t);
  const [, id] = /moved to the background as task (\w+)/.exec(JSON.stringify(world.modelRequests.map(({ body }) => body)));
  await ask(`@fake call TaskStop {"task_id":"${id}"}`);
  const store = new DatabaseSync(join(world.env.HOME, ".agentprism/workflows/store.db"), { readOnly: true, timeout: 120_000 });
  t.after(() => store.close());
  await until(() => store.prepare("SELECT 1 FROM controls WHERE taken").get());
  release();
  assert.equal((await ending(world)).pauseReason, "requested");
});

test("a background run goes on when Claude Code exits", async (t) => {
  const { world, terminal, release } = await backgroundRun(t);
  await terminal.enter("/exit", terminal.hasExited);
  release();
  assert.equal((await ending(world)).status, "completed");
});
