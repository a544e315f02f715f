// A fresh home, project and fake model for each test. Start the tests with `./run`.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import { text as readText } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

import { billed } from "./fake-model/cache.mjs";
import { startFakeModel } from "./fake-model/server.mjs";
import { LOGINS } from "./logins.mjs";
import { BACKENDS } from "./tools.mjs";

assert.ok(
  process.getuid() === 65534 && Object.keys(networkInterfaces()).join() === "lo",
  "real agents may start only in the isolation that tests/real-agents/run sets up",
);

/** Resolves to the first truthy value of `condition`, and rejects if two minutes pass without one. */
export async function until(condition) {
  const deadline = Date.now() + 120_000;
  for (;;) {
    const value = await condition();
    if (value) return value;
    assert.ok(Date.now() < deadline, `this never came true: ${condition}`);
    await setTimeout(20);
  }
}

export const META = 'export const meta = { name: "test", description: "A test" };\n';

export async function createWorld(test) {
  const root = mkdtempSync(join(tmpdir(), "world-"));
  const [home, project] = [join(root, "home"), join(root, "project")];
  for (const folder of [join(home, "tmp"), project]) mkdirSync(folder, { recursive: true });

  const modelRequests = [];
  const model = await startFakeModel({ onRequest: (request) => request.body && modelRequests.push(request) });
  test.after(() => model.close());

  const env = {
    PATH: process.env.PATH,
    HOME: home,
    TMPDIR: join(home, "tmp"),
    SHELL: "/bin/bash",
    XDG_CACHE_HOME: join(tmpdir(), "cache"),
    // Most agents are large Node programs, which then start without compiling themselves again.
    NODE_COMPILE_CACHE: join(tmpdir(), "cache/node"),
    npm_config_offline: "true",
    // Every agent is installed here, so without this each run would first start one to choose.
    AGENTPRISM_DEFAULT_BACKEND: "",
  };
  const logIn = (url = model.url) => Object.values(LOGINS).forEach((setUp) => setUp(env, url));
  logIn();

  /** Resolves to what the program printed on stdout, as JSON, whatever its exit code. */
  const json = (program, args) =>
    new Promise((resolve, reject) => {
      execFile(program, args, { env, cwd: project }, (error, stdout, stderr) => {
        try {
          resolve(JSON.parse(stdout));
        } catch {
          reject(new Error(`${program} printed no JSON: ${error?.message}\n${stdout}\n${stderr}`));
        }
      });
    });

  /** Resolves to `{stdout, stderr}`. Any exit code but 0 rejects, with both. */
  function exec(program, args) {
    const running = promisify(execFile)(program, args, { env, cwd: project });
    running.child.stdin.end();
    return running;
  }

  const runFile = (path, ...flags) => json("agentprism", ["run", path, "--json", ...flags]);

  const served = () => modelRequests.filter(({ isServed }) => isServed);

  function script(body) {
    writeFileSync(join(root, "test.js"), META + body);
    return join(root, "test.js");
  }

  return {
    env,
    project,
    modelRequests,
    json,
    runFile,
    script,
    exec,
    command: (...args) => exec("agentprism", args),
    run: (body, ...flags) => runFile(script(body), ...flags),
    /** Its `outcome` is a promise. */
    start(body, ...flags) {
      const child = spawn("agentprism", ["run", script(body), "--json", ...flags], { env, cwd: project, stdio: ["ignore", "pipe", "ignore"] });
      // Node drops the output that nobody is reading when a child exits.
      const printed = readText(child.stdout);
      return Object.assign(child, { outcome: async () => JSON.parse(await printed) });
    },
    configure(toml) {
      mkdirSync(join(home, ".agentprism"), { recursive: true });
      writeFileSync(join(home, ".agentprism/config.toml"), toml);
    },
    logIn,
    /** One agent's key can serve another, so this logs all of them out. */
    logOut: () => Object.values(LOGINS).forEach((setUp) => setUp(env)),
    untilModelHangs: () => until(() => modelRequests.some(({ reply }) => reply.hang)),
    /** Newest first. */
    runs: () => json("agentprism", ["runs", "--json"]),
    /** The `event` of each of the run's records. A run is listed before it has any. */
    async events(runId) {
      const { stdout } = await exec("agentprism", ["events", runId]);
      return stdout.split("\n").filter(Boolean).map((line) => JSON.parse(line).event);
    },
    resume: (runId) => json("agentprism", ["resume", runId, "--json"]),
    /** The requests whose whole replies went out. */
    served,
    /** From now on, Anthropic's API counts input by its size and has a prompt cache, which starts empty. */
    simulateCache: () => fetch(`${model.url}/cache`, { method: "POST" }),
    /** What the input of the requests served under `simulateCache` cost, in uncached tokens. */
    billedInput: () => served().reduce((sum, { usage }) => sum + (usage ? billed(usage) : 0), 0),
    /** From now on, each reply takes this long. */
    slow: (ms) => fetch(`${model.url}/slow?ms=${ms}`, { method: "POST" }),
    /** After this many more replies, each is held for a minute, until `slow` is called. */
    holdAfter: (replies) => fetch(`${model.url}/hold?after=${replies}`, { method: "POST" }),
    /** From now on, the model answers where it would have failed or hung. */
    heal: () => fetch(`${model.url}/heal`, { method: "POST" }),
    /** The same, once it has failed this many more times. */
    healAfter: (faults) => fetch(`${model.url}/heal?after=${faults}`, { method: "POST" }),
  };
}

/** Variables that put the scripted test agent behind every backend. */
export const TEST_AGENTS = {
  ...Object.fromEntries(BACKENDS.map((name) => [`AGENTPRISM_${name.toUpperCase()}_ACP_CMD`, "test-agent"])),
  AGENTPRISM_BACKENDS: JSON.stringify({ test: { command: "test-agent" } }),
  AGENTPRISM_DEFAULT_BACKEND: "test",
};

/** A world with these variables too, whose daemon ends with the test. */
export async function createDaemonWorld(test, env) {
  const world = await createWorld(test);
  Object.assign(world.env, { AGENTPRISM_DAEMON_PORT: "0" }, env);

  const clients = [];
  test.after(async () => {
    // Clients go first, because a shim that loses its daemon starts another.
    await Promise.allSettled(clients.map((client) => client.close()));
    await world.command("daemon", "stop", "--all");
  });

  return {
    ...world,
    closeAfterTest: (client) => clients.push(client),
    /** Resolves to its URL, with the token in the query. */
    async startDaemon() {
      await world.command("daemon", "start");
      const { stdout } = await world.command("daemon", "url");
      return new URL(stdout.split("\n")[0]);
    },
  };
}

export function assertCompleted(outcome) {
  assert.equal(outcome.status, "completed", JSON.stringify(outcome, null, 2));
  assert.deepEqual([outcome.failedCalls, outcome.failures], [[], undefined]);
}

export const git = (world, ...args) => world.exec("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args]);

export async function makeRepository(world, files = {}) {
  await git(world, "init");
  for (const [name, text] of Object.entries(files)) writeFileSync(join(world.project, name), text);
  await git(world, "add", ".");
  await git(world, "commit", "--allow-empty", "-m", "start");
}
