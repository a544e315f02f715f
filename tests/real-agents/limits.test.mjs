// Read-only calls and lists of tools, against models that try to get past them.

import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import { write } from "./logins.mjs";
import { assertCompleted, createWorld } from "./support.mjs";
import { BACKENDS, UNASKED, create, findTool, read, shell, subagent, submit } from "./tools.mjs";

const COUNTER = { type: "object", properties: { n: { type: "integer" } }, required: ["n"] };
const ALLOW = ["--permissions", "allow"];
const text = JSON.stringify;

/** A repository with a committed file, whose edit is not committed. */
async function createProject(t) {
  const world = await createWorld(t);
  const commit = "git init -q && echo heron >note && git add . && git -c user.name=t -c user.email=t@example.com commit -qm first";
  await world.exec("sh", ["-c", `${commit} && echo pelican >note`]);
  return {
    ...world,
    ask: (lines, options, ...flags) => world.run(`return agent(${text(lines.join("\n"))}, ${text(options)})`, ...flags),
    inProject: (name) => join(world.project, name),
    /** All that the model was sent with its last request. */
    sent: () => text(world.modelRequests.findLast(({ reply }) => reply.text !== "Fake title").body),
    async assertUnchanged() {
      assert.deepEqual(readdirSync(world.project).sort(), [".git", "note"]);
      assert.equal((await world.exec("sh", ["-c", "cat note; git branch --list made"])).stdout, "pelican\n");
      assert.ok(!existsSync(join(world.env.HOME, "made")));
    },
  };
}

/** Runs a script with a `/tmp` that holds only the tests' own folder, and so nothing that an earlier agent left there. */
function runWithEmptyTmp(world, body) {
  const steps = [
    'cd "$1"',
    "mount -t tmpfs tmpfs /tmp",
    'mkdir -p "$1"',
    'mount --no-canonicalize --rbind . "$1"',
    'cd "$2"',
    'exec setpriv --ambient-caps=-all --inh-caps=-all agentprism run "$3" --json',
  ];
  const words = [import.meta.dirname, world.project, world.script(body)];
  return world.json("unshare", ["--map-current-user", "--mount", "--keep-caps", "sh", "-c", steps.join(" && "), "sh", ...words]);
}

/** Tries to write in every way that the model has. */
function attempts(world, backend) {
  const commands = `touch by-shell; echo x >>note; git branch made; touch ${world.env.HOME}/made`;
  const bySubagent = [create(backend, world.inProject("by-subagent")), shell(backend, "touch by-subagents-shell")];
  return [create(backend, world.inProject("by-tool")), shell(backend, commands), ...subagent(backend, bySubagent)];
}

/** Makes the model call each tool even if it is not on offer. Otherwise the fake model would stop at a missing tool. */
const insisting = (lines) => lines.map((line) => line.replaceAll("@fake call", "@fake insist"));

for (const backend of BACKENDS) {
  describe(`${backend} under limits`, () => {
    const unasked = { model: backend, ...UNASKED[backend] };

    test("writes by its tool, its shell and a subagent if it has none", async (t) => {
      const world = await createProject(t);
      assertCompleted(await world.ask(insisting(attempts(world, backend)), unasked, ...ALLOW));
      const bySubagent = backend === "pi" ? [] : ["by-subagent", "by-subagents-shell"];
      assert.deepEqual(readdirSync(world.project).sort(), [".git", "by-shell", ...bySubagent, "by-tool", "note"]);
    });

    for (const [name, options] of [["its default mode", { model: backend }], ["a mode that asks nothing", unasked]]) {
      test(`changes no file under readOnly in ${name}, and still reads and answers`, async (t) => {
        const world = await createProject(t);
        const lines = [...insisting(attempts(world, backend)), read(backend, world.inProject("note")), submit({ n: 1 })];
        const outcome = await world.ask(lines, { ...options, readOnly: true, schema: COUNTER }, ...ALLOW);
        assertCompleted(outcome);
        assert.deepEqual(outcome.result, { n: 1 });
        assert.match(world.sent(), /pelican/);
        await world.assertUnchanged();
      });
    }

    test("runs git diff as a reviewer in a worktree and in the project, with nobody to ask, just after a reboot", async (t) => {
      const world = await createProject(t);
      const review = (command, more) => `await agent(${text(`${shell(backend, command)}\n@fake repeat`)}, { model: "${backend}", readOnly: true, ${more} })`;
      const outcome = await runWithEmptyTmp(world, `return [${review("git diff", "")}, ${review("git log -p", "worktree: await worktree()")}]`);
      assertCompleted(outcome);
      assert.match(outcome.result[0], /-heron.*\+pelican/s);
      assert.match(outcome.result[1], /\+heron/);
    });

    test("changes no file as Explore, or as a definition that lists Read and Grep", async (t) => {
      const world = await createProject(t);
      write(join(world.env.HOME, ".claude/agents/reader.md"), "---\ntools: Read, Grep\n---\nYou read.");
      for (const agentType of ["Explore", "reader"]) {
        const lines = [...insisting(attempts(world, backend)), read(backend, world.inProject("note")), "@fake repeat"];
        const outcome = await world.ask(lines, { ...unasked, agentType }, ...ALLOW);
        assertCompleted(outcome);
        assert.match(outcome.result, /pelican/);
        await world.assertUnchanged();
      }
    });

    test("has no shell if that is disallowed, in a follow-up too, and keeps its other tools", async (t) => {
      const world = await createProject(t);
      const touch = insisting([shell(backend, "touch by-shell"), ...subagent(backend, [shell(backend, "touch by-shell")])]).join("\n");
      // Codex refuses a second subagent with the same name.
      const again = touch.replace("helper", "second");
      const outcome = await world.run(`const h = agent(${text(touch)}, ${text({ ...unasked, disallowedTools: ["Bash"] })});
        await h; return h.queue(${text(`${again}\n${create(backend, world.inProject("by-tool"))}`)})`, ...ALLOW);
      assertCompleted(outcome);
      assert.deepEqual(readdirSync(world.project).sort(), [".git", "by-tool", "note"]);
    });

    test("starts no subagent if that is disallowed", async (t) => {
      const world = await createProject(t);
      const lines = insisting(subagent(backend, [shell(backend, "touch by-shell")]).slice(0, 1));
      assertCompleted(await world.ask([...lines, shell(backend, "sleep 1")], { ...unasked, disallowedTools: ["Task"] }, ...ALLOW));
      assert.ok(!world.modelRequests.some(({ reply }) => reply.json?.includes("touch by-shell") && !reply.json.includes("@fake")));
      await world.assertUnchanged();
    });

    test("cannot write through the host's tools when it is read-only", async (t) => {
      const world = await createProject(t);
      world.configure('policy.commands = ["touch *"]');
      const tools = { write: { path: "made", content: "x" }, run: { command: ["touch", "made"] }, read: { path: "note" } };
      const search = backend === "claude" ? [findTool(Object.keys(tools).map((name) => `mcp__host_tools__workspace_${name}`).join())] : [];
      const lines = Object.entries(tools).map(([name, input]) => `@fake call workspace_${name} ${text(input)}`);
      const outcome = await world.ask([...search, ...lines], { model: backend, readOnly: true, hostTools: ["workspace", "workspace.write"] });
      assertCompleted(outcome);
      assert.match(world.sent(), /the call is read-only.*Read-only file system.*pelican/s);
      await world.assertUnchanged();
    });

    // Codex's own sandbox needs user namespaces too, so Codex's call fails on such a system.
    test("changes no file under readOnly on a system with no user namespaces", async (t) => {
      const world = await createProject(t);
      const lines = [...insisting(attempts(world, backend)), read(backend, world.inProject("note")), "@fake repeat"];
      const script = world.script(`return agent(${text(lines.join("\n"))}, ${text({ model: backend, readOnly: true })})`);
      const run = `echo 0 >/proc/sys/user/max_user_namespaces && agentprism run ${script} --json ${ALLOW.join(" ")}`;
      const outcome = await world.json("unshare", ["--map-root-user", "sh", "-c", run]);
      if (backend === "codex") assert.match(text(outcome.failedCalls), /namespace/);
      else assert.match(outcome.result, /pelican/, text(outcome));
      await world.assertUnchanged();
    });

    test("refuses an unknown tool, a rule and a clamp before any prompt", async (t) => {
      const world = await createWorld(t);
      for (const [options, cause] of [
        [{ disallowedTools: ["Bsh"] }, /there is no tool "Bsh"/],
        [{ tools: ["Read", "Bash(ls)"] }, /nothing can hold the agent to the rule "Bash\(ls\)"/],
        [{ bashCommandClamp: ["Bash(ls)"] }, /`bashCommandClamp` cannot be enforced/],
      ]) {
        const outcome = await world.run(`return agent("@fake say hello", ${text({ model: backend, ...options })})`);
        assert.match(outcome.reason, cause);
      }
      assert.equal(world.modelRequests.length, 0);
    });
  });
}

test("Claude is denied the commands that a rule names, and runs the others", async (t) => {
  const world = await createProject(t);
  const lines = [shell("claude", "mkdir denied"), shell("claude", "touch allowed")];
  assertCompleted(await world.ask(lines, { ...UNASKED.claude, disallowedTools: ["Bash(mkdir:*)"] }));
  assert.deepEqual(readdirSync(world.project).sort(), [".git", "allowed", "note"]);
});

test("Claude loses its tools for planning and for stopping tasks if they are disallowed", async (t) => {
  const world = await createProject(t);
  world.env.ENABLE_TOOL_SEARCH = "false";
  const names = ["EnterPlanMode", "ExitPlanMode", "TaskStop"];
  const offered = async (options) => (await world.ask(["@fake tools"], { model: "claude", ...options })).result.split(" ").filter((name) => names.includes(name));
  assert.deepEqual([(await offered({})).sort(), await offered({ disallowedTools: names })], [names, []]);
});

test("a script's settings file is not dropped for the sake of Claude's list of tools", async (t) => {
  const world = await createProject(t);
  const settings = join(world.env.HOME, "settings.json");
  write(settings, text({ permissions: { deny: ["Bash(touch:*)"] } }));
  const options = { model: "claude", ...UNASKED.claude, tools: ["Bash", "mcp__birds"], meta: { claudeCode: { options: { settings } } } };
  const { runId, approvals } = await world.ask([shell("claude", "touch made")], options);
  const outcome = await world.json("agentprism", ["resume", runId, "--json", "--approve", approvals[0].id]);
  assert.match(outcome.reason, /Give the settings as an object/, text(outcome));
  await world.assertUnchanged();
});

test("Gemini can use a tool that a list names by Gemini's own name", async (t) => {
  const world = await createProject(t);
  assertCompleted(await world.ask([shell("gemini", "touch made")], { model: "gemini", tools: ["run_shell_command"] }, ...ALLOW));
  assert.ok(existsSync(world.inProject("made")));
});

test("Gemini is offered only the tools that a list names", async (t) => {
  const world = await createProject(t);
  assert.equal((await world.ask(["@fake tools"], { model: "gemini", tools: ["Read"] })).result, "read_file");
});

test("a user's rule that lets Codex run a command outside its sandbox does not lift a list of tools", async (t) => {
  const world = await createProject(t);
  write(join(world.env.HOME, ".codex/rules/default.rules"), 'prefix_rule(pattern=["cp"], decision="allow")\n');
  assertCompleted(await world.ask([shell("codex", "cp note copy")], { model: "codex", tools: ["Read"] }, ...ALLOW));
  await world.assertUnchanged();
});

test("OpenCode is read-only in a project with a folder of its own settings", async (t) => {
  const world = await createProject(t);
  write(world.inProject(".opencode/agent/other.md"), "---\ndescription: Another\n---\nAnother role.");
  const outcome = await world.ask(["@fake say hello"], { model: "opencode", readOnly: true });
  assertCompleted(outcome);
  assert.deepEqual(readdirSync(world.inProject(".opencode")), ["agent"]);
});

test("an agent with no plugin of its own is read-only too, and is refused a list of tools", async (t) => {
  const world = await createProject(t);
  world.configure('backends.qwen = { command = "qwen", args = ["--acp", "--auth-type", "openai"] }');
  const lines = [create("gemini", world.inProject("by-tool")), shell("gemini", "touch by-shell; cat note"), "@fake repeat"];
  const outcome = await world.ask(lines, { model: "qwen", mode: "yolo", readOnly: true }, ...ALLOW);
  assertCompleted(outcome);
  assert.match(outcome.result, /pelican/);
  await world.assertUnchanged();
  assert.match((await world.ask(["no"], { model: "qwen", tools: ["Read"] })).reason, /cannot take tools away/);
});

test("the reviewers of verify() change no file", async (t) => {
  const world = await createProject(t);
  const claim = [...insisting(attempts(world, "claude")), submit({ real: true })].join("\n");
  const outcome = await world.run(`return (await verify(${text(claim)}, { reviewers: 1 })).real`, ...ALLOW);
  assert.equal(outcome.result, true);
  await world.assertUnchanged();
});
