// Real Claude on three workers, for an owner that has no login.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { createServer } from "node:tls";

import { allow, callPanel, node, openUi, requests, shows, untilStatus } from "./monitor-support.mjs";
import { assertCompleted, createDaemonWorld, createWorld, git, makeRepository, until } from "./support.mjs";
import { create, shell, submit } from "./tools.mjs";

const NAMES = ["alpha", "beta", "gamma"];
let lastPort = 17_233;

/** Resolves when the program has printed `ready`. It ends with the test. */
async function serve(t, world, ready, program, ...args) {
  const child = spawn(program, args, { env: world.env, cwd: world.project, stdio: ["ignore", "pipe", "pipe"] });
  t.after(() => child.kill("SIGKILL"));
  let printed = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (piece) => (printed += piece));
  await until(() => printed.includes(ready) || child.exitCode !== null);
  assert.equal(child.exitCode, null, printed);
}

/** Each worker has a world of its own, and so its own home, clone and model. */
async function createCluster(t, files, policy = "") {
  const [owner, port] = [await createDaemonWorld(t, { AGENTPRISM_CLAUDE_ACP_CMD: "no-such-program" }), ++lastPort];
  owner.logOut();
  const remote = join(owner.env.HOME, "remote.git");
  await makeRepository(owner, files);
  await git(owner, "init", "--bare", remote);
  const cluster = `[cluster]\naddress = "localhost:${port}"\ngit_remote = "${remote}"\n`;
  owner.configure(policy + cluster);
  await serve(t, owner, "Server:", "temporal", "server", "start-dev", "--headless", "--port", String(port));
  const workers = await Promise.all(NAMES.map(async (name) => {
    const world = await createWorld(t);
    world.configure(cluster);
    await serve(t, world, " serves ", "agentprism", "worker", "--backend", "claude", "--slots", "1", "--name", name);
    return world;
  }));
  return { owner, workers };
}

test("the fix-loop example runs unchanged on three workers, and ends with a merged branch on the owner", async (t) => {
  const files = { one: "broken\n", two: "broken\n", three: "broken\n" };
  const { owner, workers } = await createCluster(t, files, 'policy.commands = ["sh -c *"]\n');
  // A problem's fixer and its checker both get these directives, but only the checker has the tool to submit to.
  const details = (name) => `${shell("claude", `echo mended > ${name}`)}\n${submit({ ok: true, feedback: "It is mended" })}\n`;
  const problems = Object.keys(files).map((name) => ({ name, details: details(name) }));
  const args = { goal: `\n${submit({ problems, leftOut: [] })}`, test: ["sh", "-c", "! grep broken one two three"] };
  const example = join(import.meta.dirname, "examples/fix-loop.workflow.js");
  const outcome = await owner.runFile(example, "--remote", "--permissions", "allow", "--args", JSON.stringify(args));

  assertCompleted(outcome);
  const { status, branch } = outcome.result;
  assert.equal(status, "passes", JSON.stringify(outcome.result));
  assert.equal((await git(owner, "show", ...Object.keys(files).map((name) => `${branch}:${name}`))).stdout, "mended\n".repeat(3));
  assert.equal((await git(owner, "status", "--short")).stdout, "");
  assert.equal(owner.modelRequests.length, 0);
  assert.ok(workers.filter((worker) => worker.modelRequests.length > 0).length > 1);
  const served = workers.flatMap((worker) => worker.served()).length;
  assert.ok(served >= 7 && outcome.tokenUsage.cost > 0);
});

test("calls on workers edit the shared tree, keep their sessions, and ask on the owner's page", async (t) => {
  const { owner } = await createCluster(t, { list: "one\ntwo\nthree\nfour\nfive\n" });
  writeFileSync(join(owner.project, "draft"), "not committed\n");
  const text = JSON.stringify;
  const edit = (command) => text(`${shell("claude", command)}\n@fake say edited`);
  const outcome = await owner.run(`const first = agent("walrus\\n" + ${edit("sed -i s/one/ONE/ list")});
    await Promise.all([first, agent(${edit("sed -i s/five/FIVE/ list && cp draft copy")})]);
    const reader = agent(${text(`${shell("claude", "cat list copy; touch stray")}\n@fake repeat`)}, { readOnly: true });
    return Promise.all([first.fork("@fake recall walrus"), first.queue("@fake recall walrus"), reader])`, "--remote", "--permissions", "allow");

  assertCompleted(outcome);
  assert.deepEqual(outcome.result.slice(0, 2), ["seen", "seen"]);
  assert.match(outcome.result[2], /ONE\ntwo\nthree\nfour\nFIVE\nnot committed\n.*Read-only file system/s);
  assert.equal((await git(owner, "status", "--short")).stdout, " M list\n?? copy\n?? draft\n");

  const asking = `return agent(${text(`${create("claude", join(owner.project, "asked"))}\n@fake say made`)}, { label: "asker", mode: "default" })`;
  await owner.command("run", owner.script(asking), "--remote", "--detach");
  const page = await openUi(t, owner);
  await shows(requests(page), "asked");
  await allow(requests(page)).click();
  await untilStatus(page, "completed");
  await node(page, "done", "asker").click();
  await shows(callPanel(page), new RegExp(`Worker\\s+(${NAMES.join("|")})`));
  assert.equal(readFileSync(join(owner.project, "asked"), "utf8"), "x");
});

test("an owner and a worker reach the server through mutual TLS, and neither does without its certificate", async (t) => {
  const [world, port] = [await createWorld(t), ++lastPort];
  await serve(t, world, "Server:", "temporal", "server", "start-dev", "--headless", "--port", String(port));
  const file = (name) => join(world.env.HOME, name);
  const issue = (name, ...more) =>
    world.exec("openssl", ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", `/CN=${name}`, "-keyout", file(`${name}.key`), "-out", file(`${name}.pem`), ...more]);
  await issue("ca");
  for (const name of ["server", "client"]) {
    await issue(name, "-CA", file("ca.pem"), "-CAkey", file("ca.key"), "-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:false");
  }
  const [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map((name) => readFileSync(file(name)));
  const proxy = createServer({ ca, cert, key, requestCert: true, ALPNProtocols: ["h2"] }, (outer) => pipeline(outer, connect(port, "127.0.0.1"), outer, () => {}));
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => proxy.close());
  await makeRepository(world);
  await git(world, "init", "--bare", file("remote.git"));
  world.configure(`[cluster]\naddress = "https://localhost:${proxy.address().port}"\ngit_remote = "~/remote.git"\n`);

  const work = ["worker", "--backend", "claude"];
  await assert.rejects(world.command(...work), /cannot reach Temporal.*UnknownIssuer/);
  world.env.TEMPORAL_TLS_SERVER_CA_CERT_PATH = file("ca.pem");
  await assert.rejects(world.command("run", world.script(""), "--remote"), /cannot reach Temporal/);
  Object.assign(world.env, { TEMPORAL_TLS_CLIENT_CERT_PATH: file("client.pem"), TEMPORAL_TLS_CLIENT_KEY_PATH: file("client.key") });
  await serve(t, world, "(TLS)", "agentprism", ...work);
  assert.equal((await world.run('return agent("@fake say secure")', "--remote")).result, "secure");
});
