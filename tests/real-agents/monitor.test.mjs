// Following and controlling a run in the monitor: through `agentprism ui`, and inside an MCP host.

import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import {
  DOORS, agentCall, allow, askFor, button, callPanel, commandOf, createMonitorWorld, detach, eventsOf, latestRun,
  node, openCall, openUi, overflowing, release, requests, resultOf, shows, tab, untilStatus, watch,
} from "./monitor-support.mjs";
import { makeRepository } from "./support.mjs";

const channelsOf = async (world) => (await eventsOf(world)).flatMap((event) => event.channel ?? []);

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
      const world = await createMonitorWorld(t);
      const ui = await open(t, world, `
        phase("Survey");
        await agent("Look around\\n@tool Read notes.txt\\n@wait go\\n@echo all clear", { label: "scout" });
        const target = await checkpoint("Deploy where?", { kind: "select", choices: ["staging", "live"] });
        phase("Deploy");
        await agent("@wait never", { label: "to " + target });`);

      await node(ui, "running", "scout").click();
      const panel = callPanel(ui);
      await panel.getByText("Look around").waitFor();
      await panel.getByRole("list", { name: "Transcript" }).getByText("Read notes.txt").waitFor();
      await panel.getByText("Idle", { exact: true }).waitFor();
      release(world, "go");
      await panel.getByText("all clear", { exact: true }).waitFor();
      await panel.getByText("15 (10 in, 5 out)").waitFor();
      await panel.getByText("$0.01", { exact: true }).waitFor();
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

      assert.deepEqual(await overflowing(ui), []);
      const isDark = await ui.locator("body").evaluate((body) => globalThis.getComputedStyle(body).backgroundColor !== "rgb(255, 255, 255)");
      assert.equal(isDark, door === "an MCP host");
    });

    test("markup from a script or an agent is shown as text", async (t) => {
      const world = await createMonitorWorld(t);
      await makeRepository(world);
      const markup = (place) => `</script><img src=x onerror=alert(1)><b>${place}</b>`;
      const ui = await open(t, world, `
        const markup = ${markup};
        phase(markup("phase"));
        log(markup("log"));
        await agent(["@sh echo '" + markup("diff") + "' > page.html", "@echo " + markup("answer")].join("\\n"), { label: markup("label"), isolation: "worktree" });
        return markup("result");`);
      const showsAsText = async (place, within = ui.getByRole("tabpanel")) => {
        await within.getByText(markup(place)).first().waitFor();
        assert.equal(await ui.locator("img, b").count(), 0, place);
      };

      await untilStatus(ui, "completed");
      await showsAsText("phase");
      for (const [name, place] of [["Timeline", "label"], ["Log", "log"], ["Result", "result"], ["Events", "log"], ["Worktrees", "label"]]) {
        await tab(ui, name);
        await showsAsText(place);
      }
      await ui.locator(".worktree > summary").click();
      await showsAsText("diff");
      await tab(ui, "Graph");
      await node(ui, "done", "").click();
      await showsAsText("answer", callPanel(ui));
    });
  });
}

test("a person pauses and resumes a run, cancels a call, and answers a permission request", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, `
    await agent("@wait go", { label: "first" });
    const stuck = await agent("@wait never", { label: "stuck" });
    return [stuck, await agent("@permission", { label: "cleaner" })];`);

  await pauseAndResume(page, world);
  await openCall(page, "running", "stuck");
  // A double click is one press.
  await button(page, "Cancel call").dblclick();
  await button(page, "Cancel it now").press("Enter");
  await page.getByText("Error: AGENT_CANCELLED").waitFor();
  await page.locator("aside:focus").waitFor();

  const request = requests(page);
  await request.getByText("Delete the build folder").waitFor();
  await allow(request).click();
  await untilStatus(page, "completed with failures");
  assert.deepEqual(await resultOf(world), [null, "yes"]);
});

test("a person raises a cap, types an answer and retries a failed call", async (t) => {
  const world = await createMonitorWorld(t);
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
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, `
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
  const world = await createMonitorWorld(t);
  await detach(world, 'await agent("@wait go", { label: "first" }); return agent("@permission");', "--permissions", "allow");
  const page = await openUi(t, world);
  await pauseAndResume(page, world);

  await requests(page).or(page.getByRole("status").getByText("completed")).waitFor();
  assert.deepEqual((await eventsOf(world)).filter(({ type }) => type === "permissionPending"), []);
  assert.equal(await resultOf(world), "yes");
});

test("a run that completed with failures says so first, and its button retries them", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, `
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
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, 'for (let i = 0; i < 30; i++) await agent("@fail -32603", { label: "file-" + i });');

  await untilStatus(page, "paused");
  assert.match(await page.locator(".notice").innerText(), /Every call is failing.*AGENT_EXECUTION_ERROR/s);
  assert.equal((await latestRun(world)).pauseReason, "failing");
  assert.equal((await eventsOf(world)).filter(({ type }) => type === "agentStart").length, 10);
});

test("text that only looks secret is shown whole, and a token is hidden", async (t) => {
  const world = await createMonitorWorld(t);
  await makeRepository(world);
  const command = 'grep "password: " src && rm -rf build && git push origin "main"';
  const source = ['password = input("Password: ")', 'if line == "-----BEGIN PRIVATE KEY-----":', "    upload(password)"];
  writeFileSync(join(world.env.HOME, "login.py"), `${source.join("\n")}\n`);
  const token = ["ghp", "a1".repeat(18)].join("_");
  const prompt = [askFor(commandOf(command)), "@sh cp ~/login.py ."];
  const page = await watch(t, world, `
    log("found ${token} in a file");
    await ${agentCall(prompt, { label: "secrets: scan", isolation: "worktree" })};
    return { secretsFound: 3 };`);

  const asked = requests(page);
  await shows(asked, "secrets: scan asks", command);
  await allow(asked).click();
  await untilStatus(page, "completed");
  await shows(node(page, "done", ""), "secrets: scan");

  const panel = page.getByRole("tabpanel");
  await tab(page, "Worktrees");
  await page.locator(".worktree > summary").click();
  await shows(panel, "login.py", ...source);
  await tab(page, "Result");
  await shows(panel.getByText("secretsFound"), '"secretsFound": 3');
  await tab(page, "Log");
  await shows(panel.getByText("in a file"), "found [REDACTED] in a file");
});

test("a run of 1,000 calls is followed to its end, and can be read with the keyboard", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, `
    await parallel(Array.from({ length: 1000 }, (_, i) => () => agent(i ? "task " + i : "@wait go", { label: "file-" + i })));`);
  // The run is still going, so the page got these calls as incremental updates.
  await page.getByText("999 done", { exact: true }).waitFor();
  assert.equal(await page.locator(".squares .done").count(), 999);

  await page.getByRole("tab", { name: "Graph" }).focus();
  for (const key of ["ArrowRight", "Enter", "Tab", "Tab", "Tab", "End", "ArrowUp", "Enter"]) await page.keyboard.press(key);
  await callPanel(page).getByText("task 998").waitFor();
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

test("follow-ups, forks and merges show in the graph, and link to their calls", async (t) => {
  const world = await createMonitorWorld(t);
  await makeRepository(world);
  const page = await watch(t, world, `
    const author = agent("plan", { label: "plan" });
    await agent("other", { label: "unrelated" });
    await author.fork("doubt", { label: "doubt" });
    await author.queue("build", { label: "build" });
    phase("Join");
    const trees = [];
    for (const name of ["left", "right"]) {
      trees.push(await worktree({ label: name }));
      await agent("@write " + name, { label: "edit " + name, worktree: trees.at(-1) });
    }
    await merge(trees);`);

  await untilStatus(page, "completed");
  assert.deepEqual(await page.locator(".phase").first().locator(".label").allInnerTexts(), ["plan", "doubt", "build", "unrelated"]);
  await shows(node(page, "done", "doubt"), "fork of plan");
  await shows(node(page, "done", "build"), "follow-up to plan");
  await shows(page.getByRole("tabpanel"), /merges .*edit left/, /merges .*edit right/);
  await node(page, "done", "doubt").click();
  await button(callPanel(page), "plan").click();
  await shows(callPanel(page), /Continued by\s+doubt\s+build/);
});

test("idle and failed calls come first in a crowded phase", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, `
    const busy = "@echo .\\n@sleep 1000\\n".repeat(200);
    await parallel(Array.from({ length: 16 }, (_, i) => () => agent({ 14: "@wait never", 15: "@silent" }[i] ?? busy, { label: "file-" + i })));`, "--concurrency", "16");

  await shows(page.locator(".nodes"), /^\W*file-14\s+(\d+m )?\S+\s+idle (\d+m )?\d+s[^\n]*\W*file-15\s/);
  await button(page, "8 more running").click();
  await page.getByRole("combobox", { name: "State" }).selectOption("idle");
  await shows(page.getByRole("listbox", { name: "Calls" }), /^\W*file-14\s+idle (\d+m )?\d+s$/);
});

test("every line of a long log can be read whole", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, 'log("start " + "long ".repeat(1000) + "end"); for (let i = 2; i <= 400; i++) log("line " + i); await agent("@wait go"); log("the last");');

  await tab(page, "Log");
  const panel = page.getByRole("tabpanel");
  await shows(panel, "Lines 101–400 of 400", "line 400");
  await button(page, "Older").click();
  await shows(panel, `start ${"long ".repeat(1000)}end\nline 2\n`);
  await button(page, "Newer").click();
  release(world, "go");
  await shows(panel, "line 400\nthe last");
});

test("a held Enter does not confirm Stop", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, 'await agent("@wait never");');
  const sent = [];
  page.on("request", (request) => request.url().endsWith("control") && sent.push(request.postDataJSON().action));

  await button(page, "Stop").focus();
  for (let repeats = 0; repeats < 6; repeats++) await page.keyboard.down("Enter");
  await page.keyboard.up("Enter");
  await button(page, "Stop now").waitFor();
  assert.deepEqual(sent, []);
  await page.keyboard.press("Enter");
  await untilStatus(page, "stopped");
  await page.locator("h1:focus").waitFor();
});
