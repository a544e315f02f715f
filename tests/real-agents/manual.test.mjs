// Runs the README, Getting started and each guide on real agents, and checks what each page promises.

import assert from "node:assert/strict";
import { existsSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { json as readJson } from "node:stream/consumers";
import { describe, test } from "node:test";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { HOSTS } from "./hosts.mjs";
import { write } from "./logins.mjs";
import { blocksOf, follow, installOnly, listen, readPage, scriptModel } from "./manual.mjs";
import { META, createDaemonWorld, createWorld, git, until } from "./support.mjs";
import { shell, submit } from "./tools.mjs";

/** All that the pages ask for and these tests do not do. */
const NOT_RUN = [
  {
    commands: ["cargo test", "cargo test --tests -- --ignored"],
    why: "There is no checkout or Rust here.",
    coveredBy: ".ci/run runs both suites.",
  },
  {
    commands: ["cargo install --locked --path host/cli"],
    why: "There is no checkout or Rust here.",
    coveredBy: "./run builds the same package from the same lock file. Nothing runs the install itself.",
  },
  {
    commands: [
      "mkdir -p ~/.local && tar -xzf agentprism-*.tar.gz --strip-components 1 -C ~/.local",
      'curl -fsSL "$ARCHIVE_URL" | sudo tar -xz --strip-components 1 -C /usr/local',
    ],
    why: "The archive takes a release build, and there is no network or root here.",
    coveredBy: "Nothing in CI. `cargo xtask dist` makes the archive for a release.",
  },
  {
    commands: ["npm install -g @agentclientprotocol/claude-agent-acp", "npm install -g @agentclientprotocol/codex-acp"],
    why: "There is no network here.",
    coveredBy: "./run installs the same packages, and logins.mjs stands in for their logins.",
  },
  {
    sections: ["Write a backend in Rust", "Write a tool in JavaScript"],
    why: "Building a plugin takes Rust or the network.",
    coveredBy: ".ci/tutorial runs their `sh` blocks, and the steps of the `console` block on a local server.",
  },
];
const notRun = Object.fromEntries(["commands", "sections"].map((kind) => [kind, NOT_RUN.flatMap((entry) => entry[kind] ?? [])]));

const PAGES = ["README.md", "docs/getting-started.md", ...readdirSync(join(import.meta.dirname, "docs/guides")).map((name) => `docs/guides/${name}`)];

const SOUND = "export const total = (price, tax) => price + tax;\n";
const FAULTY = SOUND.replace("+", "-");
const PROJECT = {
  "package.json": JSON.stringify({ type: "module", scripts: { test: "node test.js" } }),
  "test.js": 'import { total } from "./src/cart.js";\nprocess.exitCode = total(2, 1) === 3 ? 0 : 1;\n',
  "src/cart.js": SOUND,
  "src/tax.js": "export var rate = 0.2;\n",
  "docs/notes.md": "TODO: explain the tax\n",
  ".gitignore": ".env\nsecrets/\n",
};

const FINDING = { title: "Tax is subtracted from the total", file: "src/cart.js", line: 1, severity: "high", scenario: "Any tax", fix: "Add it" };
const label = (name) => `Task label: ${name}`;
const NOTHING_TO_REVIEW = { [label("survey")]: [submit({ areas: [] })] };
const ONE_FAULT = {
  [label("survey")]: [submit({ areas: [{ name: "cart", paths: ["src"], risks: "Sums" }] })],
  [label("review cart")]: [submit({ findings: [FINDING] })],
  [label("verify src/cart.js:1")]: [submit({ evidence: "Line 1 subtracts", real: true, severity: "high" })],
};
const edit = (command) => shell("claude", command);

const followed = [];

/** Tests a page in a fresh home and repository, with only Claude and `programs` installed. */
function page(path, promise, { cues, programs = [], files }, check) {
  followed.push(path);
  test(`${path}: ${promise}`, async (t) => {
    const world = await createDaemonWorld(t, { npm_config_update_notifier: "false" });
    delete world.env.AGENTPRISM_DEFAULT_BACKEND;
    installOnly(world, ["agentprism", "claude-agent-acp", ...programs]);
    const script = { ...cues };
    await scriptModel(t, world, script);
    write(join(world.env.HOME, ".gitconfig"), "[user]\nname = A reader\nemail = reader@example.com\n");
    for (const [name, text] of Object.entries({ ...PROJECT, ...files })) write(join(world.project, name), text);
    await world.exec("sh", ["-c", "git init -q -b main && git add . && git commit -q -m first"]);

    await check({
      t,
      world,
      cues: script,
      follow: (before) => follow(t, world, path, { notRun, before }),
      read: (name) => readFileSync(join(world.project, name), "utf8"),
      git: async (...args) => (await git(world, ...args)).stdout,
      result: () => world.json("agentprism", ["result", "last"]),
    });
  });
}

async function commitFaultOnBranch(world) {
  await git(world, "switch", "-c", "feature");
  write(join(world.project, "src/cart.js"), FAULTY);
  await git(world, "commit", "-am", "Change the total");
}

describe("the manual", { concurrency: 2 }, () => {
  page("README.md", "the binary alone rehearses a review, and runs one with an agent", {
    cues: { ...NOTHING_TO_REVIEW, "List the TODOs in src": [submit({ value: [] })], "List the TODOs in docs": [submit({ value: ["explain the tax"] })] },
  }, async ({ follow, result }) => {
    const printed = await follow();
    assert.match(printed("--mock"), /mock-title/);
    assert.match(printed("--arg areas=3"), /done +survey \[claude/);
    assert.deepEqual(await result(), [[], ["explain the tax"]]);
  });

  page("docs/getting-started.md", "the reader's own workflows run, and an unchanged call is reused", {
    cues: {
      ...NOTHING_TO_REVIEW,
      "Where are the tests?": ["@fake say In test.js"],
      "What is the folder src for?": [submit({ purpose: "The code" })],
      "What is the folder docs for?": [submit({ purpose: "The notes" })],
      "What does this project do? Answer in one sentence.": ["@fake say It adds up a cart."],
    },
  }, async ({ world, follow, git }) => {
    const printed = await follow();
    for (const name of ["code-review", "cross-review", "fix-loop", "migration"]) assert.ok(printed("agentprism workflows").includes(name), name);
    assert.match(printed("new explain"), /\.agentprism\/workflows\/explain\.workflow\.js$.*^In test\.js$/ms);
    assert.match(printed("--reuse last"), /"src: The code",\s+"docs: The notes"/);
    assert.equal(world.modelRequests.filter(({ reply }) => reply.json?.includes("The code")).length, 1);
    assert.match(printed("run pitch"), /^It adds up a cart\.$/m);
    await world.command("run", "my-review", "--mock");
    assert.equal(await git("status", "--short"), "?? .agentprism/\n");
  });

  page("docs/guides/review-a-change.md", "a fault is confirmed by a second agent, and by two vendors", {
    programs: ["codex-acp"],
    cues: {
      ...ONE_FAULT,
      [label("claude reviews")]: [submit({ findings: [] })],
      [label("codex reviews")]: [submit({ findings: [FINDING] })],
      [label("claude checks src/cart.js:1")]: [submit({ evidence: "Line 1 subtracts", verdict: "real" })],
    },
  }, async ({ world, follow, git, result }) => {
    await commitFaultOnBranch(world);
    const printed = await follow();
    assert.match(printed("agentprism show"), /Line 1 subtracts/);
    const { confirmed, absent } = await result();
    assert.deepEqual([confirmed.map(({ title, foundBy }) => [title, foundBy]), absent], [[[FINDING.title, ["codex"]]], []]);
    assert.equal(await git("status", "--short"), "");
  });

  page("docs/guides/change-code.md", "both branches are merged, and no worktree is left", {
    files: { "src/cart.js": FAULTY },
    cues: {
      [label("diagnose")]: [submit({ problems: [{ name: "total", details: "The tax is subtracted" }], leftOut: [] })],
      [label("fix total")]: [edit("sed -i 's/ - / + /' src/cart.js"), "@fake say fixed"],
      [label("check total")]: [submit({ ok: true, feedback: "It passes" })],
      ...Object.fromEntries(["src/cart.js", "src/tax.js"].map((file) => [label(file), [edit(`sed -i '1i /** Documented. */' ${file}`), "@fake say done"]])),
    },
  }, async ({ follow, read, git, result }) => {
    const printed = await follow({ "git merge": () => assert.equal(read("src/cart.js"), FAULTY) });
    assert.ok(printed("worktrees diff").includes(`\n-${FAULTY}+${SOUND}`));
    const { status, conflicts } = await result();
    assert.deepEqual([status, conflicts], ["passes", []]);
    for (const file of ["src/cart.js", "src/tax.js"]) assert.equal(await git("show", `main:${file}`), `/** Documented. */\n${PROJECT[file]}`);
    assert.equal(await git("branch"), "* main\n");
    assert.equal((await git("worktree", "list")).trim().split("\n").length, 1);
  });

  page("docs/guides/run-overnight.md", "the webhook hears of the question and of the end", {
    cues: {
      [label("plan")]: [submit({ rules: ["var becomes const"], preparation: [], batches: [{ name: "tax", files: ["src/tax.js"] }], check: "npm test", risks: [] })],
      [label("migrate tax")]: [edit("sed -i s/var/const/ src/tax.js"), submit({ ok: true, feedback: "Done" })],
      [label("review tax")]: [submit({ ok: true, feedback: "No var is left" })],
      [label("finish")]: [submit({ ok: true, feedback: "Nothing broke" })],
    },
  }, async ({ t, world, follow, git, result }) => {
    const messages = [];
    world.env.CHAT_WEBHOOK = await listen(t, async (request, response) => {
      messages.push((await readJson(request)).text);
      response.end();
    });
    const printed = await follow({ "runs --waiting": () => until(() => messages.length > 0) });
    assert.match(printed("runs --waiting"), /agentprism resume .*--answer '?\d+=true/);
    assert.match(printed("show last plan"), /var becomes const/);
    await until(() => messages.length > 1);
    assert.match(messages.join("\n"), /^.*\(migration\).*Replace var with const.*\n.*\(migration\).*completed: migrated.*$/);
    assert.match(await git("show", `${(await result()).branch}:src/tax.js`), /const rate/);
  });

  page("docs/guides/run-in-ci.md", "the gate passes a sound change, and the job fails on a fault", {
    cues: NOTHING_TO_REVIEW,
  }, async ({ world, cues, follow, read, git }) => {
    await follow();

    await git("update-ref", "refs/remotes/origin/main", "main");
    await commitFaultOnBranch(world);
    Object.assign(cues, ONE_FAULT);
    world.env.GITHUB_BASE_REF = "main";
    const steps = [...read(".github/workflows/review.yml").matchAll(/\brun: (.*)/g)].map(([, step]) => step).filter((step) => !notRun.commands.includes(step));
    const runStep = (step) => world.exec("bash", ["-ec", step]);
    for (const step of steps.slice(0, -1)) await runStep(step);
    await assert.rejects(runStep(steps.at(-1)), { code: 1, stderr: /src\/cart\.js:1: Tax is subtracted.*serious faults: 1/s });
  });

  page("docs/guides/mcp-host.md", "each host has the server, and Claude Code's run is seen from the shell", {
    programs: ["claude", "codex", "opencode"],
    cues: {
      "Use agentprism to have one agent": [HOSTS.claude.prompt({ action: "run", script: `${META}return agent("Summarise src")` })],
      [label("agent 1")]: ["@fake say It holds the cart"],
    },
  }, async ({ world, follow, read }) => {
    const printed = await follow();
    assert.match(printed("codex mcp list"), /^agentprism +agentprism +mcp .*enabled/m);
    assert.match(printed("opencode mcp add"), /agentprism.* added/);
    assert.match(printed("agentprism runs"), /completed.*^It holds the cart$/ms);

    const client = new Client({ name: "another host", version: "1.0.0" });
    world.closeAfterTest(client);
    await client.connect(new StdioClientTransport({ ...JSON.parse(read("mcp.json")).mcpServers.agentprism, env: world.env, cwd: world.project }));
    const { tools } = await client.listTools();
    for (const wanted of ["workflow", "repl"]) assert.ok(tools.some(({ name }) => name === wanted), wanted);
  });

  const probe = /^touch [^`]*/m.exec(readPage("docs/guides/lock-it-down.md"))[0];
  page("docs/guides/lock-it-down.md", "the agent writes only in the project, and reads no secret", {
    files: { ".env": "PASSWORD=pelican\n", "secrets/key": "pelican\n" },
    cues: { "I am checking my sandbox": [edit(probe), "@fake repeat"] },
  }, async ({ world, follow, result }) => {
    await follow();
    const { report, testsPass } = await result();
    assert.match(report, /^0$/m);
    assert.deepEqual([testsPass, existsSync(join(world.project, "../outside.txt"))], [true, false]);
  });

  page("docs/guides/many-machines.md", "the turn runs on the worker", {
    programs: ["temporal"],
    cues: NOTHING_TO_REVIEW,
  }, async ({ world, follow }) => {
    const printed = await follow();
    assert.match(printed("agentprism doctor"), /claude.*first|first.*claude/);
    const placed = (await world.events("last")).filter(({ type }) => type === "agentPlaced");
    assert.deepEqual(placed.map(({ worker }) => worker), ["first"]);
  });

  test("every page is followed, and all that is listed as not run is still in one", () => {
    const unfollowed = PAGES.filter((path) => !followed.includes(path)).flatMap(blocksOf);
    assert.deepEqual(unfollowed.filter(({ section }) => !notRun.sections.includes(section)), []);

    const blocks = PAGES.flatMap(blocksOf);
    for (const wanted of notRun.sections) assert.ok(blocks.some(({ section }) => section === wanted), wanted);
    for (const command of notRun.commands) assert.ok(blocks.some(({ body }) => body.includes(`${command}\n`)), command);
  });

  test("the commands in the pages' prose and tables exist, with their flags", async (t) => {
    const world = await createWorld(t);
    const mentions = PAGES.flatMap((path) => [...readPage(path).matchAll(/`agentprism ([a-z-]+)([^`]*)`/g)]);
    assert.ok(mentions.length > 0);
    for (const [command, uses] of Map.groupBy(mentions, ([, command]) => command)) {
      const { stdout } = await world.command(command, "--help");
      for (const [mention, , rest] of uses) {
        for (const flag of rest.match(/--[a-z-]+/g) ?? []) assert.match(stdout, new RegExp(`${flag}\\s`), mention);
      }
    }
  });
});
