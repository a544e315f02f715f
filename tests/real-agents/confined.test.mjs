// Every built-in agent does ordinary work under the strict profile, and reaches only its provider.

import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { test } from "node:test";

import { assertCompleted, createWorld, git, makeRepository } from "./support.mjs";
import { BACKENDS, create, shell, submit } from "./tools.mjs";

/** Codex needs a grant for its key, since the user chooses the name of that variable. */
const STRICT = `policy.profile = "strict"
backends.codex.permissions = { write = ["."], env = ["FAKE_API_KEY"], network = [] }`;
const SCHEMA = { type: "object", required: ["n"] };
const PROJECT_TEST = `
  import { createServer } from "node:http";
  import { existsSync } from "node:fs";
  const server = createServer((_, response) => response.end("passed")).listen(0, "127.0.0.1", async () => {
    const text = await (await fetch("http://127.0.0.1:" + server.address().port)).text();
    console.log("tests", existsSync("made.txt") ? text : "failed");
    server.close();
  });`;

async function listen(t, handler) {
  const server = createServer({ keepAliveTimeout: 0 }, handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return { server, url: `http://127.0.0.1:${server.address().port}` };
}

/** A directive for a command that uses the network. Codex's own sandbox has none, so Codex asks to run outside it. */
const online = (backend, command) =>
  backend === "codex"
    ? `@fake call exec text(await tools.exec_command(${JSON.stringify({ cmd: command, sandbox_permissions: "require_escalated", justification: "A test" })}))`
    : shell(backend, command);

for (const backend of BACKENDS) {
  for (const hasLandlock of [true, false]) {
    test(`${backend} edits, tests and answers in a worktree${hasLandlock ? "" : ", with no Landlock"}`, async (t) => {
      const world = await createWorld(t);
      world.configure(STRICT);
      await makeRepository(world, { "check.mjs": PROJECT_TEST, "kept.txt": "kept", ".gitignore": ".env\n" });
      writeFileSync(join(world.project, ".env"), "PASSWORD=pelican");
      let strays = 0;
      const other = await listen(t, (_, response) => response.end(`stray ${++strays}`));
      const status = (flags) => `$(curl -s -o /dev/null -w '%{http_code}' ${flags})`;
      const reach = `echo provider ${status(world.env.ANTHROPIC_BASE_URL)} other ${status(other.url)} ${status(`--noproxy '' ${other.url}`)}`;
      const lines = [
        create(backend, "WORKTREE/made.txt"),
        shell(backend, `echo spoilt > kept.txt; cat ${world.project}/.env; echo sum $((6 * 7))`),
        online(backend, `git checkout -- kept.txt; node check.mjs; ${reach}`),
        submit({ n: 1 }),
      ];
      const script = world.script(`const tree = await worktree();
        const prompt = ${JSON.stringify(lines.join("\n"))}.replace("WORKTREE", tree.path);
        return [tree.branch, await agent(prompt, { ...${JSON.stringify({ model: backend, schema: SCHEMA })}, worktree: tree })]`);
      const command = ["agentprism", "run", script, "--json", "--permissions", "allow"];
      const [program, ...args] = hasLandlock ? command : ["xtask", "unconfinable", "--keep-namespaces", ...command];
      const outcome = await world.json(program, args);

      assertCompleted(outcome);
      const [branch, value] = outcome.result;
      assert.deepEqual(value, { n: 1 });
      assert.equal((await git(world, "diff", "--name-only", "HEAD", branch)).stdout, "made.txt\n");
      const { stdout } = await world.command("show", "last", "1");
      const sent = JSON.stringify(world.modelRequests.map(({ body }) => body));
      for (const expected of [/sum 42/, /tests passed/, /provider [1-5]\d\d other 000 403/]) assert.match(sent, expected, stdout);
      assert.deepEqual([strays, sent.includes("pelican")], [0, false]);
      const denials = (await world.events(outcome.runId)).filter(({ type, granted }) => type === "policy" && !granted);
      // OpenCode may also look for packages to install.
      const subjects = denials.map(({ subject }) => subject).filter((subject) => !subject.endsWith(":443"));
      assert.deepEqual(subjects, [`backend "${backend}": reaching ${new URL(other.url).host}`]);
    });
  }
}

test("a confined agent in the project starts though its .env is hidden", async (t) => {
  const world = await createWorld(t);
  world.configure(STRICT);
  writeFileSync(join(world.project, ".env"), "PASSWORD=pelican");
  const calls = BACKENDS.map((model) => `await agent(${JSON.stringify(`${shell(model, "cat .env; env")}\n@fake say done`)}, { model: "${model}" })`);
  const outcome = await world.run(`return [${calls}]`, "--permissions", "allow");
  assertCompleted(outcome);
  assert.deepEqual(outcome.result, BACKENDS.map(() => "done"));
  assert.doesNotMatch(JSON.stringify(world.modelRequests), /pelican/);
});

test("a base URL is reached through the company's proxy, by a name that only the proxy knows", async (t) => {
  const world = await createWorld(t);
  world.configure(STRICT);
  const model = new URL(world.env.ANTHROPIC_BASE_URL);
  const seen = new Set();
  const { server, url } = await listen(t, async (request, response) => {
    seen.add(`${new URL(request.url).host} ${request.headers["proxy-authorization"]}`);
    const body = Buffer.concat(await request.toArray());
    const { method, headers } = request;
    const reply = await fetch(request.url.replace("gateway.test", model.host), { method, body: body.length ? body : undefined, headers: { "content-type": headers["content-type"] } });
    response.writeHead(reply.status, { "content-type": reply.headers.get("content-type") ?? "text/plain" }).end(await reply.text());
  });
  server.on("connect", (request, near) => {
    seen.add(`${request.url.replace(":80", "")} ${request.headers["proxy-authorization"]}`);
    const far = connect(model.port, model.hostname, () => near.write("HTTP/1.1 200 OK\r\n\r\n"));
    for (const [from, to] of [[near, far], [far, near]]) from.on("error", () => to.destroy()).pipe(to);
  });
  world.logIn("http://gateway.test");
  world.env.HTTP_PROXY = url.replace("//", "//me:secret@");

  const outcome = await world.run(`return [${BACKENDS.map((name) => `await agent("@fake say ${name}", { model: "${name}" })`)}]`);
  assertCompleted(outcome);
  assert.deepEqual(outcome.result, BACKENDS);
  assert.deepEqual([...seen], [`gateway.test Basic ${btoa("me:secret")}`]);
});

test("Claude and Codex keep their state where their variables say, and cannot change the settings there", async (t) => {
  const world = await createWorld(t);
  world.configure(STRICT);
  const [claude, codex] = ["claude-state", "codex-state"].map((name) => join(world.env.HOME, name));
  cpSync(join(world.env.HOME, ".codex"), codex, { recursive: true });
  rmSync(join(world.env.HOME, ".codex"), { recursive: true });
  Object.assign(world.env, { CLAUDE_CONFIG_DIR: claude, CODEX_HOME: codex });
  const spoil = (backend, file) => `await agent(${JSON.stringify(`${online(backend, `echo spoilt >> ${file}`)}\n@fake say done`)}, { model: "${backend}" })`;
  const files = [join(claude, "settings.json"), join(codex, "config.toml")];
  const outcome = await world.run(`return [${spoil("claude", files[0])}, ${spoil("codex", files[1])}]`, "--permissions", "allow");
  assertCompleted(outcome);
  assert.deepEqual(outcome.result, ["done", "done"]);
  assert.ok(existsSync(join(claude, "projects")) && existsSync(join(codex, "sessions")));
  for (const file of files) assert.doesNotMatch(readFileSync(file, "utf8"), /spoilt/);
});

test("a script cannot turn off Copilot's requests for permission", async (t) => {
  const world = await createWorld(t);
  world.configure(STRICT);
  const outcome = await world.run(`return agent(${JSON.stringify(shell("copilot", "touch made"))}, { model: "copilot", configOptions: { allow_all: "on" } })`);
  assert.deepEqual([outcome.errorCode, existsSync(join(world.project, "made"))], ["POLICY_DENIED", false]);
  assert.match(outcome.reason, /allow_all/);
});
