// The run monitor in headless Chromium: through `agentprism ui`, and inside an MCP host.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, describe, test } from "node:test";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { RESOURCE_MIME_TYPE, getToolUiResourceUri } from "@modelcontextprotocol/ext-apps/app-bridge";
import { buildSync } from "esbuild";
import { chromium } from "playwright-core";

import { META, TEST_AGENTS, createDaemonWorld } from "./support.mjs";

let browser;
before(async () => {
  browser = await chromium.launch({
    executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
    env: { ...process.env, HOME: process.env.TMPDIR },
  });
});
after(() => browser.close());

/** The test fails if the page throws, or asks anything of another origin. */
async function newPage(t, viewport, origin) {
  const page = await browser.newPage({ viewport });
  page.setDefaultTimeout(120_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => new URL(request.url()).origin === origin || faults.push(request.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  return page;
}

const detach = (world, body, ...flags) => world.command("run", world.script(body), "--detach", ...flags);

async function openUi(t, world) {
  const server = spawn("agentprism", ["ui"], { env: world.env, cwd: world.project, stdio: ["ignore", "pipe", "ignore"] });
  t.after(() => server.kill());
  const [url] = await once(createInterface(server.stdout), "line");
  const page = await newPage(t, { width: 1400, height: 900 }, new URL(url).origin);
  await page.goto(url);
  return Object.assign(page, { server });
}

/** Each starts a run, and resolves to where its monitor is. */
const DOORS = {
  async "agentprism ui"(t, world, body) {
    const page = await openUi(t, world);
    await page.getByText("No runs yet").waitFor();
    await detach(world, body);
    return page;
  },

  /** The call is in the foreground, so the host learns the run's id only when it pauses or ends. */
  async "an MCP host"(t, world, body) {
    const extensions = { "io.modelcontextprotocol/ui": { mimeTypes: [RESOURCE_MIME_TYPE] } };
    const client = new Client({ name: "test", version: "1.0.0" }, { capabilities: { extensions } });
    world.closeAfterTest(client);
    await client.connect(new StdioClientTransport({ command: "agentprism", args: ["mcp"], env: world.env, cwd: world.project }));
    const { tools } = await client.listTools();
    const { contents } = await client.readResource({ uri: getToolUiResourceUri(tools.find(({ name }) => name === "workflow")) });
    assert.equal(contents[0].mimeType, RESOURCE_MIME_TYPE);

    const page = await newPage(t, { width: 400, height: 700 });
    await page.exposeFunction("server", (params) => client.callTool(params));
    await page.addScriptTag({ content: buildSync({ entryPoints: ["app-host.mjs"], bundle: true, write: false }).outputFiles[0].text });
    const input = { action: "run", script: META + body };
    await page.evaluate((args) => globalThis.showApp(...args), [contents[0].text, input]);
    client
      .callTool({ name: "workflow", arguments: input }, { timeout: 600_000 })
      .then((result) => page.evaluate((result) => globalThis.bridge.sendToolResult(result), result))
      .catch(() => {});
    return page.frameLocator("iframe");
  },
};

const button = (ui, name) => ui.getByRole("button", { name, exact: true });
const node = (ui, state, label) => ui.getByRole("button", { name: new RegExp(`^${state} ${label}`) });
const tab = (ui, name) => ui.getByRole("tab", { name }).click();
const untilStatus = (ui, status) => ui.getByRole("status").getByText(status, { exact: true }).waitFor();
const release = (world, file) => writeFileSync(join(world.project, file), "");
const latestRun = async (world) => (await world.runs())[0];

async function resultOf(world) {
  return world.json("agentprism", ["result", (await latestRun(world)).runId, "--json"]);
}

const eventsOf = async (world) => world.events((await latestRun(world)).runId);
const channelsOf = async (world) => (await eventsOf(world)).flatMap((event) => event.channel ?? []);

async function makeRepository(world) {
  await world.exec("git", ["init"]);
  await world.exec("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "start"]);
}

/** Pauses the run while its call `first` waits for the file `go`, and then presses Resume. */
async function pauseAndResume(page, world) {
  await node(page, "running", "first").waitFor();
  await button(page, "Pause").click();
  await untilStatus(page, "pausing");
  release(world, "go");
  await button(page, "Resume").click();
}

for (const [door, open] of Object.entries(DOORS)) {
  describe(`through ${door}`, () => {
    test("a person follows a live run, opens a call, answers a checkpoint and stops the run", async (t) => {
      const world = await createDaemonWorld(t, TEST_AGENTS);
      const ui = await open(t, world, `
        phase("Survey");
        await agent("Look around\\n@tool Read notes.txt\\n@wait go\\n@echo all clear", { label: "scout" });
        const target = await checkpoint("Deploy where?", { kind: "select", choices: ["staging", "live"] });
        phase("Deploy");
        await agent("@wait never", { label: "to " + target });`);

      await node(ui, "running", "scout").click();
      const panel = ui.getByRole("complementary");
      await panel.getByText("Look around").waitFor();
      await panel.getByRole("listitem").getByText("Read notes.txt").waitFor();
      await panel.getByText("Idle").waitFor();
      release(world, "go");
      await panel.locator("pre").getByText("all clear", { exact: true }).waitFor();
      await panel.getByText("15 (10 in, 5 out)").waitFor();
      await panel.getByText("$0.01").waitFor();
      await button(panel, "Close").click();

      await untilStatus(ui, "paused");
      await ui.getByRole("region", { name: "Checkpoint" }).getByText("Deploy where?").waitFor();
      await button(ui, "staging").click();
      await node(ui, "running", "to staging").waitFor();
      assert.match(await node(ui, "done", "scout").innerText(), /replayed/);

      await button(ui, "Stop").click();
      await button(ui, "Stop now").click();
      await untilStatus(ui, "stopped");
      assert.equal((await latestRun(world)).status, "aborted");
      assert.deepEqual(await channelsOf(world), [door === "agentprism ui" ? "ui" : "app"]);

      const look = await ui.locator("main").evaluate((main) => ({
        overflows: main.scrollWidth > main.clientWidth,
        isDark: globalThis.getComputedStyle(main.ownerDocument.body).backgroundColor !== "rgb(255, 255, 255)",
      }));
      assert.deepEqual(look, { overflows: false, isDark: door === "an MCP host" });
    });

    test("markup from a script or an agent is shown as text", async (t) => {
      const world = await createDaemonWorld(t, TEST_AGENTS);
      await makeRepository(world);
      const markup = (place) => `</script><img src=x onerror=alert(1)><b>${place}</b>`;
      const ui = await open(t, world, `
        const markup = ${markup};
        phase(markup("phase"));
        log(markup("log"));
        await agent(["@sh echo '" + markup("diff") + "' > page.html", "@echo " + markup("answer")].join("\\n"), { label: markup("label"), isolation: "worktree" });
        return markup("result");`);
      const shows = async (place, within = ui.getByRole("tabpanel")) => {
        await within.getByText(markup(place)).first().waitFor();
        assert.equal(await ui.locator("img, b").count(), 0, place);
      };

      await untilStatus(ui, "completed");
      await shows("phase");
      for (const [name, place] of [["Timeline", "label"], ["Log", "log"], ["Result", "result"], ["Events", "log"], ["Worktrees", "label"]]) {
        await tab(ui, name);
        await shows(place);
      }
      await ui.locator("summary").click();
      await shows("diff");
      await tab(ui, "Graph");
      await node(ui, "done", "").click();
      await shows("answer", ui.getByRole("complementary"));
    });
  });
}

test("a person pauses and resumes a run, cancels a call, and answers a permission request", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  const page = await DOORS["agentprism ui"](t, world, `
    await agent("@wait go", { label: "first" });
    const stuck = await agent("@wait never", { label: "stuck" });
    return [stuck, await agent("@permission", { label: "cleaner" })];`);

  await pauseAndResume(page, world);
  await node(page, "running", "stuck").click();
  // A double click is one press.
  await button(page, "Cancel call").dblclick();
  await button(page, "Cancel it now").press("Enter");
  await page.getByText("Error: AGENT_CANCELLED").waitFor();
  await page.locator("h1:focus").waitFor();

  const request = page.getByRole("region", { name: "Permission request" });
  await request.getByText("Delete the build folder").waitFor();
  await request.getByRole("button", { name: "(allow once)" }).click();
  await untilStatus(page, "completed with failures");
  assert.deepEqual(await resultOf(world), [null, "yes"]);
});

test("a person raises a cap, types an answer and retries a failed call", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  await detach(world, `
    await agent("one");
    const flaky = await agent("@once failed @stop refusal", { label: "flaky", model: "claude" }).catch(() => null);
    return [flaky, await checkpoint("Name it", { kind: "input" })];`, "--max-cost", "0.01");
  const page = await openUi(t, world);

  await page.getByLabel("Cap in dollars").fill("2");
  await button(page, "Raise and resume").click();
  const answer = async (text, status) => {
    await page.getByRole("textbox", { name: "Answer" }).fill(text);
    await button(page, "Answer").click();
    await untilStatus(page, status);
  };
  await answer('a "name"', "completed with failures");
  assert.deepEqual(await resultOf(world), [null, 'a "name"']);
  await tab(page, "Totals");
  assert.deepEqual(await page.getByRole("rowheader").allInnerTexts(), ["claude/small", "test/small", "Total", "test", "claude", "Total"]);

  await button(page, "Retry failed").click();
  await page.getByText("attempt 2").waitFor();
  await answer("again", "completed");
  assert.deepEqual(await resultOf(world), ["ok", "again"]);
});

test("a run that the page resumes pauses at a checkpoint, and asks", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  const page = await DOORS["agentprism ui"](t, world, `
    await agent("@wait go", { label: "first" });
    await agent("second");
    return (await checkpoint("Deploy?")) ? agent("@write deployed") : "held back";`);
  await pauseAndResume(page, world);

  const question = page.getByRole("region", { name: "Checkpoint" }).getByText("Deploy?");
  await question.or(page.getByRole("status").getByText("completed")).waitFor();
  assert.equal(existsSync(join(world.project, "deployed")), false);
  await untilStatus(page, "paused");
  assert.equal((await latestRun(world)).pauseReason, "checkpoint_required");

  await button(page, "No").click();
  await untilStatus(page, "completed");
  assert.equal(await resultOf(world), "held back");
});

test("a run that the page resumes keeps its setting for permissions", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  await detach(world, 'await agent("@wait go", { label: "first" }); return agent("@permission");', "--permissions", "allow");
  const page = await openUi(t, world);
  await pauseAndResume(page, world);

  await page.getByRole("region", { name: "Permission request" }).or(page.getByRole("status").getByText("completed")).waitFor();
  assert.deepEqual((await eventsOf(world)).filter(({ type }) => type === "permissionPending"), []);
  assert.equal(await resultOf(world), "yes");
});

test("a run that completed with failures says so first, and its button retries them", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  const page = await DOORS["agentprism ui"](t, world, `
    return parallel([
      () => agent("@echo sound", { label: "sound" }),
      () => agent("@once failed @fail -32603\\n@echo mended", { label: "flaky" }),
    ]);`);

  await page.getByRole("status").getByText("completed").waitFor();
  assert.match(await page.getByRole("status").innerText(), /completed with failures/);
  const notice = page.locator(".notice").first();
  const { runId } = await latestRun(world);
  assert.match(await notice.innerText(), new RegExp(`completed with failures.*flaky.*agentprism resume ${runId} --retry-failed`, "s"));
  assert.deepEqual(await resultOf(world), ["sound", null]);

  await button(page, "Retry failed").click();
  await page.getByText("attempt 2").waitFor();
  await untilStatus(page, "completed");
  assert.deepEqual(await resultOf(world), ["sound", "mended"]);
  assert.match(await node(page, "done", "sound").innerText(), /replayed/);
  assert.doesNotMatch(await page.locator("main").innerText(), /with failures/);
});

test("a run pauses when ten calls in a row fail, and the page says why", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  const page = await DOORS["agentprism ui"](t, world, 'for (let i = 0; i < 30; i++) await agent("@fail -32603", { label: "file-" + i });');

  await untilStatus(page, "paused");
  assert.match(await page.locator(".notice").innerText(), /Every call is failing.*AGENT_EXECUTION_ERROR/s);
  assert.equal((await latestRun(world)).pauseReason, "failing");
  assert.equal((await eventsOf(world)).filter(({ type }) => type === "agentStart").length, 10);
});

test("text that only looks secret is shown whole, and a token is hidden", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  await makeRepository(world);
  const command = 'grep "password: " src && rm -rf build && git push origin "main"';
  const source = ['password = input("Password: ")', 'if line == "-----BEGIN PRIVATE KEY-----":', "    upload(password)"];
  writeFileSync(join(world.env.HOME, "login.py"), `${source.join("\n")}\n`);
  const token = ["ghp", "a1".repeat(18)].join("_");
  const request = {
    toolCall: { toolCallId: "push", title: command, kind: "execute", rawInput: { command } },
    options: [{ optionId: "yes", name: "Allow", kind: "allow_once" }],
  };
  const prompt = `@ask session/request_permission ${JSON.stringify(request)}\n@sh cp ~/login.py .`;
  const page = await DOORS["agentprism ui"](t, world, `
    log("found ${token} in a file");
    await agent(${JSON.stringify(prompt)}, { label: "secrets: scan", isolation: "worktree" });
    return { secretsFound: 3 };`);
  async function shows(part, ...texts) {
    const shown = await part.innerText();
    for (const text of texts) assert.ok(shown.includes(text), `${text} is not in:\n${shown}`);
  }

  const asked = page.getByRole("region", { name: "Permission request" });
  await shows(asked, "secrets: scan asks", command, JSON.stringify(command));
  await asked.getByRole("button", { name: "(allow once)" }).click();
  await untilStatus(page, "completed");
  await shows(node(page, "done", ""), "secrets: scan");

  const panel = page.getByRole("tabpanel");
  await tab(page, "Worktrees");
  await page.locator("summary").click();
  await panel.getByText("+++ b/login.py").waitFor();
  await shows(panel, ...source);
  await tab(page, "Result");
  await shows(panel.getByText("secretsFound"), '"secretsFound": 3');
  await tab(page, "Log");
  await shows(panel.getByText("in a file"), "found [REDACTED] in a file");
});

test("a run of 1,000 calls is followed to its end, and can be read with the keyboard", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  const page = await DOORS["agentprism ui"](t, world, `
    await parallel(Array.from({ length: 1000 }, (_, i) => () => agent(i ? "task " + i : "@wait go", { label: "file-" + i })));`);
  // The run is still going, so these came as changes.
  await page.getByText("999 done").waitFor();
  assert.equal(await page.locator(".squares .done").count(), 999);

  await page.getByRole("tab", { name: "Graph" }).focus();
  for (const key of ["ArrowRight", "Enter", "Tab", "Tab", "Tab", "End", "ArrowUp", "Enter"]) await page.keyboard.press(key);
  await page.getByRole("complementary").getByText("task 998").waitFor();
  const rows = page.getByRole("listbox", { name: "Calls" }).getByRole("option");
  assert.ok((await rows.count()) < 100);
  await page.keyboard.press("Escape");
  await page.locator("[role=listbox]:focus").waitFor();

  await page.getByRole("combobox", { name: "State" }).selectOption("running");
  await page.getByText("1 call", { exact: true }).waitFor();
  assert.match(await rows.innerText(), /file-0/);
  release(world, "go");
  await untilStatus(page, "completed");
});

test("the page says when it has lost the server, and recovers", async (t) => {
  const world = await createDaemonWorld(t, TEST_AGENTS);
  const page = await DOORS["agentprism ui"](t, world, 'await agent("@wait go", { label: "slow" });');
  await node(page, "running", "slow").waitFor();

  await page.context().setOffline(true);
  await page.getByRole("alert").getByText("Disconnected").waitFor();
  assert.ok(await button(page, "Stop").isDisabled());
  release(world, "go");
  await page.context().setOffline(false);
  await untilStatus(page, "completed");
  assert.equal(await page.getByRole("alert").count(), 0);

  page.server.kill();
  await page.getByRole("alert").getByText("start it again").waitFor();
});
