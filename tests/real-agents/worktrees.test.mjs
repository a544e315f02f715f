// Real agents change code in worktrees, and the script tests, reviews and merges their work.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join, relative } from "node:path";
import { test } from "node:test";

import { write } from "./logins.mjs";
import { assertCompleted, createWorld } from "./support.mjs";
import { UNASKED, shell, submit } from "./tools.mjs";

const text = JSON.stringify;

/** The project's tests, for the modules that are named. They cannot run without the ignored `.env`. */
const CHECK = `. ./.env || exit 2
for name; do
  grep -qx "$name uses $API" "modules/$name" || { echo "$name does not use $API"; exit 1; }
done
`;

const git = async (world, ...args) => (await world.exec("git", args)).stdout;

/** Commits the files, which `.gitignore` may keep out, as the first commit of the project. */
async function commitProject(world, files) {
  write(join(world.env.HOME, ".gitconfig"), "[user]\nname = A user\nemail = user@example.com\n");
  for (const [path, content] of Object.entries(files)) write(join(world.project, path), content);
  await world.exec("sh", ["-c", "git init -q -b main && git add . && git commit -q -m first"]);
}

/** A project with these modules to port, whose user has a second branch and every kind of uncommitted work. */
async function createDirtyProject(t, names) {
  const world = await createWorld(t);
  world.configure('policy.commands = ["sh check.sh *"]');
  await commitProject(world, {
    ...Object.fromEntries(names.map((name) => [`modules/${name}`, `${name} uses v1\n`])),
    "check.sh": CHECK,
    CHANGES: "Ported:\n",
    README: "A project\n",
    ".gitignore": ".env\n",
    ".worktreeinclude": ".env\n",
    ".env": "API=v2\n",
  });
  await world.exec("sh", ["-c", `git branch side && echo staged >> README && git add README &&
    echo modified | tee -a README modules/${names[0]} && echo untracked > notes`]);
  return world;
}

/** A snapshot of the user's files and Git state. Nothing here makes Git refresh the index. */
async function stateOfUser(world) {
  const files = readdirSync(world.project, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(world.project, join(entry.parentPath, entry.name)))
    .filter((path) => !path.startsWith(".git/") || [".git/HEAD", ".git/index", ".git/config"].includes(path));
  const refs = await git(world, "for-each-ref", "--format=%(refname) %(objectname)");
  return {
    files: Object.fromEntries(files.map((path) => [path, readFileSync(join(world.project, path), "latin1")])),
    refs: refs.split("\n").filter((ref) => !ref.startsWith("refs/heads/agentprism/")),
  };
}

/**
 * What the model does for each module. An even one's port fails the tests, and an odd one's leaves a
 * TODO, which only a review can find. The first two add a line at the same place, so they conflict.
 */
function jobsFor(backend, names) {
  return names.map((name, index) => {
    const file = `modules/${name}`;
    const lines = index % 2 === 0 ? `${name} uses v3` : `${name} uses v2\\nTODO`;
    const port = `printf '${lines}\\n' > ${file}${index < 2 ? ` && echo ${name} >> CHANGES` : ""}`;
    const fix = `sed -i -e s/v3/v2/ -e /TODO/d ${file} && echo fixed >> ${file}`;
    return {
      name,
      port: `Port ${name}.\n${shell(backend, port)}\n@fake say ported`,
      fix: `${shell(backend, fix)}\n@fake recall Port ${name}.`,
    };
  });
}

/** Review prompts, as expressions of the script in which `diff` is the patch. */
const [APPROVE, REJECT] = [true, false].map((ok) => text(submit({ ok })));
const LENIENT_REVIEW = `"Review this:\\n" + diff + ${APPROVE}`;
const STRICT_REVIEW = `"Review this, and allow nothing unfinished:\\n" + diff + (diff.includes("+TODO") ? ${REJECT} : ${APPROVE})`;

function fleetScript(options, names, review) {
  const resolution = `${shell(options.model, "sed -i '/^[<=>|]\\{7\\}/d' CHANGES")}\n@fake say resolved`;
  return `const options = ${text(options)};
    const schema = { type: "object", properties: { ok: { type: "boolean" } }, required: ["ok"] };
    const check = (worktree, ...names) => tool("workspace.run", { command: ["sh", "check.sh", ...names] }, { worktree });

    const ports = await parallel(${text(jobsFor(options.model, names))}.map(({ name, port, fix }) => async () => {
      const tree = await worktree({ label: name });
      const author = agent(port, { ...options, label: "port " + name, worktree: tree });
      await author;
      const { exitCode, stdout } = await check(tree, name);
      const diff = await tree.diff();
      const { ok } = await agent(${review}, { ...options, label: "review " + name, worktree: tree, schema });
      const recalled = exitCode === 0 && ok ? null : await author.queue(stdout + fix, { label: "fix " + name });
      return { tree, steps: { exitCode, ok, recalled } };
    }));

    const resolved = [];
    const all = await merge(ports.map(({ tree }) => tree), {
      resolve({ worktree, branch, files }) {
        resolved.push({ branch, files });
        return agent(${text(resolution)}, { ...options, label: "resolve", worktree });
      },
    });
    return { ...all, ports, resolved, tests: await check(all.worktree, ...${text(names)}) };`;
}

/** Asserts that every module was tested, reviewed, fixed by its author and merged. */
async function assertAllMerged(world, outcome, names) {
  assertCompleted(outcome);
  const { worktree, merged, conflicts, ports, resolved, tests } = outcome.result;
  const steps = names.map((_, index) => ({ exitCode: index % 2 === 0 ? 1 : 0, ok: index % 2 === 0, recalled: "seen" }));
  assert.deepEqual(ports.map((port) => port.steps), steps);
  assert.deepEqual([merged, conflicts], [ports.map(({ tree }) => tree.branch), []]);
  assert.deepEqual(resolved, [{ branch: merged[1], files: ["CHANGES"] }]);
  assert.equal(tests.exitCode, 0, text(tests));
  assert.equal(outcome.mergeCommand, `git merge ${worktree.branch}`);

  // A clone has only what was committed.
  const clone = join(world.env.TMPDIR, outcome.runId);
  await git(world, "clone", "-q", "--branch", worktree.branch, ".", clone);
  const edits = {
    CHANGES: `Ported:\n${names[0]}\n${names[1]}\n`,
    ...Object.fromEntries(names.map((name) => [`modules/${name}`, `${name} uses v2\nfixed\n`])),
  };
  const changed = (await git(world, "diff", "--name-only", "main", worktree.branch)).trim().split("\n");
  assert.deepEqual(Object.fromEntries(changed.map((path) => [path, readFileSync(join(clone, path), "utf8")])), edits);
  const check = () => world.exec("env", ["-C", clone, "sh", "check.sh", ...names]);
  await assert.rejects(check(), /\.env/);
  write(join(clone, ".env"), "API=v2\n");
  await check();
}

const modules = (count) => Array.from({ length: count }, (_, index) => `m${index}`);

/** How many times the model has told an agent to run a command that has this in it. */
const timesRun = (world, part) => world.modelRequests.filter(({ reply }) => reply.json?.includes(part)).length;

// With no `mode`, Codex runs its commands in its own sandbox.
for (const options of [{ model: "claude", ...UNASKED.claude }, { model: "codex" }]) {
  test(`${options.model} takes ten modules to one tested branch, and leaves a dirty checkout as it was`, async (t) => {
    const names = modules(10);
    const world = await createDirtyProject(t, names);
    const before = await stateOfUser(world);

    const outcome = await world.run(fleetScript(options, names, STRICT_REVIEW));

    assert.deepEqual(await stateOfUser(world), before);
    await assertAllMerged(world, outcome, names);
    const sent = world.modelRequests.map(({ body }) => text(body));
    for (const name of names) assert.ok(sent.some((body) => body.includes(`\\n-${name} uses v1\\n+${name} uses v`)), name);
    // No conversation was quoted to a new session, so each fix ran in its author's own session.
    assert.ok(!sent.some((body) => body.includes("> Port m")));
    if (!options.mode) assert.ok(sent.some((body) => body.includes("`sandbox_mode` is `workspace-write`")));
  });
}

test("a new review prompt with --reuse ports nothing again, and its fixes go into the new worktrees", async (t) => {
  const [options, names] = [{ model: "claude", ...UNASKED.claude }, modules(3)];
  const world = await createDirtyProject(t, names);
  const before = await stateOfUser(world);
  const first = await world.run(fleetScript(options, names, LENIENT_REVIEW));
  assertCompleted(first);
  assert.deepEqual(first.result.ports.map(({ steps }) => steps.recalled), ["seen", null, "seen"]);
  assert.equal(timesRun(world, "printf"), 3);
  const stateOfFirst = () => Promise.all(first.worktrees.map(({ path }) => git(world, "-C", path, "status", "--porcelain=2", "--branch")));
  const left = await stateOfFirst();

  world.modelRequests.length = 0;
  const second = await world.run(fleetScript(options, names, STRICT_REVIEW), "--reuse", first.runId);

  await assertAllMerged(world, second, names);
  assert.equal(timesRun(world, "printf"), 0);
  // Only m1 needs a new fix. Its port was reused, so that conversation is quoted to a new session and not run again.
  const mentions = world.modelRequests.flatMap(({ body }) => text(body).match(/(> |recall )?Port m\d/g) ?? []);
  assert.deepEqual(new Set(mentions), new Set(["> Port m1", "recall Port m1"]));
  assert.deepEqual(names.map((name) => timesRun(world, `echo fixed >> modules/${name}`)), [0, 1, 0]);
  assert.deepEqual(await stateOfFirst(), left);
  assert.deepEqual(await stateOfUser(world), before);
});

test("a deny rule in Claude's ignored local settings holds in a worktree", async (t) => {
  const world = await createWorld(t);
  await commitProject(world, { ".gitignore": ".claude/settings.local.json\n" });
  const prompt = [shell("claude", "echo > other"), shell("claude", "touch made"), "@fake repeat"].join("\n");
  async function attempt() {
    const outcome = await world.run(`const tree = await worktree();
      return { said: await agent(${text(prompt)}, { model: "claude", mode: "default", worktree: tree }), ...tree }`, "--permissions", "allow");
    assertCompleted(outcome);
    return { said: outcome.result.said, changed: await git(world, "diff", "--name-only", "main", outcome.result.branch) };
  }

  assert.equal((await attempt()).changed, "made\nother\n");

  write(join(world.project, ".claude/settings.local.json"), text({ permissions: { deny: ["Bash(touch:*)"] } }));
  const { said, changed } = await attempt();
  assert.match(said, /touch made has been denied/);
  assert.equal(changed, "other\n");
});
