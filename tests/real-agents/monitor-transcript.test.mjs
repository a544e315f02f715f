// A call's transcript in the monitor, and stepping in from there.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import {
  DOORS, agentCall, alert, button, callPanel, commandOf, createMonitorWorld, editOf, exited, freeze, isInSight, latestRun, node,
  openCall, openUi, release, resultOf, say, shows, think, untilStatus, useTool, watch,
} from "./monitor-support.mjs";
import { createDaemonWorld, until } from "./support.mjs";
import { UNASKED, WAIT, create, longShell, shell } from "./tools.mjs";

const transcript = (ui) => ui.getByRole("list", { name: "Transcript" });
const steps = (ui) => transcript(ui).locator("> li");
const tool = (ui, text) => transcript(ui).locator(".tool", { hasText: text });
const changedFiles = (ui) => ui.getByRole("region", { name: "Changed files" });
const pour = (count, bytes) => `@pour ${count} ${bytes} {"sessionUpdate":"tool_call","toolCallId":"t$N","title":"step $N","kind":"execute","status":"completed","rawOutput":"$TEXT"}`;

async function steer(ui, text) {
  await ui.getByLabel("Steer the agent").fill(text);
  await button(ui, "Steer").click();
}

for (const [door, open] of Object.entries(DOORS)) {
  describe(`through ${door}`, () => {
    test("a transcript is a conversation that grows while the call runs, and takes steering", async (t) => {
      const world = await createMonitorWorld(t);
      const prompt = [
        think("First a hunch.\n\nThen the details."),
        say("I will run **the tests**:\n\n- `npm test`"),
        useTool("test", commandOf("npm test")),
        "@wait go",
        useTool("test", exited(3, "1 test failed")),
        useTool("edit", { ...editOf("cart.js", "one\ntwo\n", "one\n2\n"), status: "completed" }),
        useTool("lint", { ...commandOf("npm run lint"), ...exited(0, "all clean") }),
      ];
      const ui = await open(t, world, `return ${agentCall(prompt, { label: "fix" })}`);

      await node(ui, "running", "fix").click();
      await shows(tool(ui, "npm test"), "running");
      assert.deepEqual(await transcript(ui).locator(".markdown :is(strong, li code)").allInnerTexts(), ["the tests", "npm test"]);
      assert.doesNotMatch(await transcript(ui).innerText(), /the details/);
      await transcript(ui).getByText("First a hunch").click();
      await shows(transcript(ui), "Then the details.");

      await steer(ui, "Use tabs");
      await shows(transcript(ui), /Steered.*\s+Use tabs/);
      await until(async () => (await ui.getByLabel("Steer the agent").inputValue()) === "");
      release(world, "go");

      await shows(tool(ui, "npm test"), "1 test failed", "failed with exit code 3");
      await shows(tool(ui, "npm run lint"), "all clean");
      const colourOf = (part) => part.evaluate((element) => globalThis.getComputedStyle(element).borderColor);
      assert.notEqual(await colourOf(tool(ui, "npm test")), await colourOf(tool(ui, "npm run lint")));
      assert.deepEqual(await tool(ui, "cart.js").locator(".removed, .added").allTextContents(), ["two", "2"]);
      await shows(changedFiles(ui), /cart\.js\s+modified \+1 −1/);
      await shows(callPanel(ui), /Model\s+test\/small/, /Cost\s+\$0\.01/, /Session\s+\S/);
      await ui.getByLabel("Steer the agent").waitFor({ state: "detached" });
    });

    test("an agent's Markdown makes no HTML, runs no link and loads no image", async (t) => {
      const world = await createMonitorWorld(t);
      const inert = [
        "<script>document.title = 1</script>",
        '<img src="pixel.png"> <b>bold</b> <!-- hidden -->',
        "[one](javascript:void(0))",
        "[two](JaVaScRiPt:void(0))",
        "<javascript:void(0)>",
        "[three](data:text/html,x)",
        "[four](#other-run)",
        "![five](data:image/png;base64,AAAA)",
      ];
      const nested = `${"*".repeat(10_000)}far down${"*".repeat(10_000)}`;
      const text = [...inert, nested, "![chart](http://localhost/chart.png)", "[the docs](http://localhost/docs) &amp; more"].join("\n\n");
      const prompt = [say(text), useTool("a", { ...commandOf("<b>command</b>"), ...exited(1, "<b>output</b>") }), useTool("b", editOf("<b>path</b>", "", "<b>line</b>"))];
      const ui = await open(t, world, `await ${agentCall(prompt, { label: "fix" })}`);

      await node(ui, "done", "fix").click();
      await shows(transcript(ui), ...inert, "far down", "[image: chart]", "the docs & more", ...["command", "output", "path", "line"].map((place) => `<b>${place}</b>`));
      assert.equal(await ui.locator("#root :is(img, b, script)").count(), 0);
      assert.deepEqual(await ui.locator("a").evaluateAll((links) => links.map(({ href, rel }) => [href, rel])), [["http://localhost/docs", "noopener noreferrer"]]);
      if (ui.host) {
        await ui.locator("a").click();
        await ui.host.waitForFunction(() => globalThis.openedLinks[0] === "http://localhost/docs");
      }
    });
  });
}

test("all of hundreds of tool calls can be read, and news is fetched alone and followed", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, `await ${agentCall([pour(700, 2000), "@wait go", say("Nearly."), "@wait on", useTool("last", commandOf("the last")), "@wait never"], { label: "busy" })}`);

  await node(page, "running", "busy").click();
  await until(async () => (await tool(page, "step 699").count()) === 1 && isInSight(tool(page, "step 699")));
  const entriesIn = async (response) => (response.request().postDataJSON().of === "transcript" ? (await response.json()).entries : undefined);
  await page.waitForResponse(async (response) => (await entriesIn(response))?.length === 0);
  const news = page.waitForResponse(async (response) => (await entriesIn(response))?.length > 0);
  release(world, "go");
  assert.deepEqual((await entriesIn(await news)).map(({ text }) => text), ["Nearly."]);
  await until(() => isInSight(transcript(page).getByText("Nearly.")));
  await callPanel(page).locator(".story").evaluate(async (box) => {
    // Wait two frames: the page takes a scroll in the same frame as a change of height for the browser's own.
    for (let frame = 0; frame < 2; frame++) await new Promise(globalThis.requestAnimationFrame);
    box.scrollBy(0, -300);
  });
  await page.getByRole("button", { name: "Follow the latest" }).waitFor();

  await page.getByRole("button", { name: "Show earlier steps" }).click();
  await until(async () => (await steps(page).count()) === 701);
  await steps(page).first().getByRole("button", { name: "Show all" }).click();
  release(world, "on");
  await tool(page, "the last").waitFor();
  assert.equal(await isInSight(tool(page, "the last")), false);
  await page.getByRole("button", { name: "Follow the latest" }).click();
  await until(() => isInSight(tool(page, "the last")));
});

test("a transcript says what it has left out, and when none was kept", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, `await ${agentCall([pour(60, 60_000), "@wait go", pour(100, 60_000).replaceAll("$N", "b$N"), "@write poured", "@wait never"], { label: "loud" })}`);
  await node(page, "running", "loud").click();
  await tool(page, "step 59").waitFor();
  // Freeze the page. If it kept up, it would get every step before the store drops any, and would show no gap.
  const thaw = await freeze(page, "transcript");
  release(world, "go");
  await until(() => existsSync(join(world.project, "poured")));
  thaw();
  await tool(page, "step b99").waitFor();
  // The store can drop more steps between two of the page's requests, which leaves a second gap.
  const { shown, gaps } = await transcript(page).evaluate((list) => ({
    shown: list.querySelectorAll(".tool").length,
    gaps: [...list.textContent.matchAll(/Left out to keep the transcript within its bound: (\d+) step/g)].map(([, count]) => Number(count)),
  }));
  assert.notDeepEqual(gaps, []);
  assert.equal(gaps.reduce((sum, count) => sum + count, shown), 160);

  world.configure("[limits]\ntranscript_bytes = 0");
  const { runId } = await world.run('await agent("@tool Read notes.txt")');
  await page.goto(page.url().replace(/#.*/, `#${runId}?call=0`));
  await shows(callPanel(page), "No transcript was kept");
  await shows(transcript(page), "Read notes.txt");
});

test("an agent that cannot be steered offers attach, and a stuck or failed call is restarted", async (t) => {
  const world = await createMonitorWorld(t, { TEST_AGENT_OFFERS: "{}" });
  const page = await watch(t, world, `return parallel([
    () => agent("@once stuck @wait never\\n@echo freed", { label: "stuck" }),
    () => agent("@once failed @silent", { label: "flaky" }),
  ]);`);
  async function restart() {
    await button(page, "Restart").click();
    await button(page, "Restart it now").click();
  }

  await until(() => existsSync(join(world.project, "stuck")));
  await openCall(page, "failed", "flaky");
  await restart();
  await alert(callPanel(page), "when the calls that are running have finished").waitFor();
  await openCall(page, "(running|unfinished)", "stuck");
  await shows(callPanel(page), `agentprism attach ${(await latestRun(world)).runId} 0`);
  assert.equal(await page.getByLabel("Steer the agent").count(), 0);
  await restart();
  await untilStatus(page, "completed");
  assert.deepEqual(await resultOf(world), ["freed", "ok"]);
});

for (const backend of ["claude", "codex"]) {
  test(`the page steers ${backend}, and gives its command, output, failure, changed file, model and cost`, async (t) => {
    const world = await createDaemonWorld(t);
    world.configure('[prices]\n"*" = { input = 1, output = 1 }');
    const prompt = [
      shell(backend, "echo answer $((6 * 7)); exit 3"),
      create(backend, join(world.project, "made.txt")),
      longShell(backend, WAIT),
      "@fake say as planned",
    ];
    const run = world.start(`return ${agentCall(prompt, { model: backend, label: "fix", ...UNASKED[backend] })}`);
    const page = await openUi(t, world);

    await node(page, "running", "fix").click();
    await until(() => existsSync(join(world.project, "waiting")));
    await steer(page, "@fake say as steered");
    await shows(transcript(page), /Steered.*\s+@fake say as steered/);
    release(world, "go");
    assert.equal((await run.outcome()).result, "as steered");
    assert.ok(world.modelRequests.some(({ body }) => JSON.stringify(body).includes("@fake say as steered")));

    await untilStatus(page, "completed");
    await shows(transcript(page).locator(".tool.failed"), "echo answer $((6 * 7)); exit 3", "answer 42", "failed");
    await shows(changedFiles(page), /made\.txt\s+added/);
    await shows(callPanel(page), new RegExp(`Model\\s+${backend}/\\S`), /Cost\s+(about )?\$\d/, /Session\s+\S/);
  });
}
