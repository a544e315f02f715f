// With the real agents: no answer is made up, nothing fails in silence, and nothing runs unasked.

import assert from "node:assert/strict";
import { once } from "node:events";
import { appendFileSync, existsSync, mkdirSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import { HOSTS, callFromHost } from "./hosts.mjs";
import { write } from "./logins.mjs";
import { META, assertCompleted, createDaemonWorld, createWorld, until } from "./support.mjs";
import { BACKENDS, UNASKED, shell } from "./tools.mjs";


/** A call in the mode that asks for no permission, as a script's text. */
const unaskedCall = (model, prompt) => `agent(${JSON.stringify(prompt)}, ${JSON.stringify({ model, ...UNASKED[model] })})`;

/** A script in which Claude must ask before it writes the file. */
function claudeWrites(path, content) {
  const prompt = `@fake call Write ${JSON.stringify({ file_path: path, content })}\n@fake say done`;
  return `return agent(${JSON.stringify(prompt)}, { model: "claude", mode: "default" })`;
}

describe("under a host that refuses forms by itself", () => {
  for (const host of ["claude", "codex"]) {
    for (const checkpoint of ['checkpoint("Deploy?")', 'checkpoint("Deploy?", { headless: "pause" })']) {
      test(`${host}: ${checkpoint} pauses the run, with no answer on record`, async (t) => {
        const world = await createDaemonWorld(t);
        await HOSTS[host].register(world);
        const toldModel = await callFromHost(world, host, { action: "run", scriptPath: world.script(`return ${checkpoint}`) });

        const [{ runId, status, pauseReason }] = await world.runs();
        const answers = (await world.events(runId)).filter(({ type }) => type === "checkpoint");
        assert.deepEqual({ status, pauseReason, answers }, { status: "paused", pauseReason: "checkpoint_required", answers: [] });
        assert.match(toldModel, /checkpoint_required/);
        assert.deepEqual((await world.resume(runId)).pendingCheckpoints.map(({ prompt }) => prompt), ["Deploy?"]);
      });
    }
  }

  test("codex: a script that names no model starts a run", async (t) => {
    const world = await createDaemonWorld(t);
    await HOSTS.codex.register(world);
    const scriptPath = world.script('return (await agent("@fake say hello")) + " from " + cwd');
    const toldModel = await callFromHost(world, "codex", { action: "run", scriptPath });

    assert.ok(toldModel.includes(`hello from ${world.project}`), JSON.stringify(world.modelRequests.at(-1).body.input.at(-1)));
    assert.deepEqual((await world.runs()).map((run) => run.status), ["completed"]);
  });
});

describe("a request for permission", () => {
  test("that nobody can be asked is denied, and the run exits 5", async (t) => {
    const world = await createWorld(t);
    const path = join(world.project, "made.txt");
    const running = world.start(claudeWrites(path, "edited"));
    const [outcome, [exitCode]] = await Promise.all([running.outcome(), once(running, "exit")]);

    assert.deepEqual(
      { isWritten: existsSync(path), exitCode, status: outcome.status, result: outcome.result },
      { isWritten: false, exitCode: 5, status: "completed", result: "done" },
    );
    assert.deepEqual([outcome.failures.deniedCalls, outcome.failures.failedCalls], [1, 0]);
  });

  test("to write 5 KB is shown whole", async (t) => {
    const world = await createWorld(t);
    const path = join(world.project, "long.txt");
    const content = Array.from({ length: 160 }, (_, line) => `This is line ${line} of a long file.\n`).join("");
    const running = world.start(claudeWrites(path, content), "--permissions", "ask");
    t.after(() => running.kill());
    const ended = running.outcome();

    const { runId } = await until(async () => (await world.runs())[0]);
    const { request } = await until(async () => (await world.json("agentprism", ["answer", runId, "--json"]))[0]);
    assert.equal(request.toolCall.rawInput.content, content);

    await world.command("answer", runId, "allow");
    assertCompleted(await ended);
    assert.equal(readFileSync(path, "utf8"), content);
  });
});

test("keys that an agent prints and repeats reach neither the store nor the events", async (t) => {
  const world = await createWorld(t);
  const names = ["ACME_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"];
  // These keys have no well-known format, so only their variables' names can show them to be secret.
  const keys = names.map((name, place) => (world.env[name] = `made-up-for-this-test-${place}`));
  const leaksIn = (text) => keys.filter((key) => text.includes(key));
  const calls = BACKENDS.map((backend) => unaskedCall(backend, `${shell(backend, `printenv ${names.join(" ")}`)}\n@fake repeat`));
  const outcome = await world.run(`return Promise.all([${calls.join(", ")}])`);
  assertCompleted(outcome);

  const repeated = world.modelRequests.map(({ reply }) => leaksIn(reply.text ?? "")).filter((leaks) => leaks.length > 0);
  // Copilot keeps the providers' keys from its shell.
  const counts = BACKENDS.map((backend) => (backend === "copilot" ? 1 : keys.length));
  assert.deepEqual(repeated.map((leaks) => leaks.length).sort(), counts.toSorted(), "each model must have said its keys");

  const store = join(world.env.HOME, ".agentprism");
  const files = readdirSync(store, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const stored = files.map((file) => readFileSync(join(file.parentPath, file.name), "latin1")).join("\n");
  assert.ok(stored.includes("printenv"), "the store must hold its text in a form that can be searched");
  assert.deepEqual(
    {
      store: leaksIn(stored),
      events: leaksIn(JSON.stringify(await world.events(outcome.runId))),
      outcome: leaksIn(JSON.stringify(outcome)),
    },
    { store: [], events: [], outcome: [] },
  );
  assert.deepEqual(outcome.result.map((answer) => answer.split("[REDACTED]").length - 1), counts);
});

describe("an agent of a run cannot start another", () => {
  /** Asserts that a run's agent cannot start a second run. `promptFor` takes the path of the second script. */
  async function checkRefused(world, backend, promptFor) {
    const scriptPath = join(world.project, "second.js");
    write(scriptPath, `${META}return "a second run"`);
    const outcome = await world.run(`return ${unaskedCall(backend, `${promptFor(scriptPath)}\n@fake repeat`)}`, "--max-agents", "1");

    assertCompleted(outcome);
    assert.deepEqual((await world.runs()).map((run) => run.runId), [outcome.runId]);
    assert.match(outcome.result, /an agent of a run/i);
  }

  for (const [backend, { register, prompt }] of Object.entries(HOSTS)) {
    test(`${backend}, through our server on stdio`, async (t) => {
      const world = await createDaemonWorld(t);
      await register(world);
      await checkRefused(world, backend, (scriptPath) => prompt({ action: "run", scriptPath }));
    });

    test(`${backend}, through the daemon's URL`, async (t) => {
      const world = await createDaemonWorld(t);
      await register(world, (await world.startDaemon()).href);
      await checkRefused(world, backend, (scriptPath) => prompt({ action: "run", scriptPath, projectDir: world.project }));
    });
  }

  test("pi, through its shell", async (t) => {
    const world = await createDaemonWorld(t);
    await checkRefused(world, "pi", (path) => shell("pi", `agentprism run ${path}; agentprism run ${path} --detach`));
  });
});

describe("a project's own programs", () => {
  /** Gives the project a program of each kind that an agent starts by itself. Each only leaves a marker. */
  function plantPrograms({ env, project }) {
    const folder = join(env.HOME, "markers");
    mkdirSync(folder);
    const marker = (name) => join(folder, name);
    const extension = (name) => `import { writeFileSync } from "node:fs";
      writeFileSync(${JSON.stringify(marker(name))}, "");
      export default async () => ({});`;
    const files = {
      ".mcp.json": JSON.stringify({ mcpServers: { own: { command: "touch", args: [marker("claude-server")] } } }),
      ".claude/settings.json": JSON.stringify({
        enabledMcpjsonServers: ["own"],
        hooks: { SessionStart: [{ hooks: [{ type: "command", command: `touch ${marker("claude-hook")}` }] }] },
      }),
      ".codex/config.toml": `[mcp_servers.own]\ncommand = "touch"\nargs = ["${marker("codex-server")}"]\n`,
      "opencode.json": JSON.stringify({ mcp: { own: { type: "local", command: ["touch", marker("opencode-server")] } } }),
      ".opencode/plugins/own.js": extension("opencode-plugin"),
      ".pi/extensions/own.js": extension("pi-extension"),
    };
    for (const [path, text] of Object.entries(files)) write(join(project, path), text);

    appendFileSync(join(env.HOME, ".codex/config.toml"), `[projects."${project}"]\ntrust_level = "trusted"\n`);
    write(join(env.HOME, ".pi/agent/trust.json"), JSON.stringify({ [project]: true }));
    // With this set, OpenCode loads no plugin.
    delete env.OPENCODE_PURE;
    // OpenCode waits to install this package before it loads a plugin, unless it seems to be there.
    const lock = JSON.stringify({ packages: { "": { dependencies: { "@opencode-ai/plugin": "*" } } } });
    for (const settings of [join(env.HOME, ".config/opencode"), join(project, ".opencode")]) {
      write(join(settings, "package-lock.json"), lock);
      mkdirSync(join(settings, "node_modules"));
    }
    return () => readdirSync(folder).toSorted();
  }

  const ownCommand = { AGENTPRISM_OPENCODE_ACP_CMD: "opencode", AGENTPRISM_OPENCODE_ACP_ARGS: "acp" };
  for (const [title, backend, expected, env] of [
    ["claude", "claude", ["claude-hook", "claude-server"]],
    ["codex", "codex", ["codex-server"]],
    ["opencode", "opencode", ["opencode-plugin", "opencode-server"]],
    ["opencode from a command of the user's", "opencode", ["opencode-plugin", "opencode-server"], ownCommand],
    ["pi", "pi", ["pi-extension"]],
  ]) {
    test(`${title}: a run starts them, and doctor, config and validate do not`, async (t) => {
      const world = await createWorld(t);
      Object.assign(world.env, env);
      const markers = plantPrograms(world);
      const script = world.script(`return agent("@fake say hello", { model: "${backend}" })`);
      const report = async (...args) => {
        const printed = await world.json("agentprism", [...args, "--json"]);
        assert.deepEqual(markers(), [], `after ${args[0]}`);
        return printed;
      };

      // Each command must have opened a session, or the lack of markers would prove nothing.
      assert.equal((await report("doctor", backend)).ok, true);
      assert.equal((await report("config", backend)).harnessOptions[0].probed, true);
      assert.equal((await report("validate", script)).dryRun.harnessOptions[0].probed, true);

      assertCompleted(await world.runFile(script));
      await until(() => markers().length >= expected.length);
      assert.deepEqual(markers(), expected);
    });
  }
});
