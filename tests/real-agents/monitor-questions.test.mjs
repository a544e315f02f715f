// Answering a run in the monitor: requests for permission, checkpoints and caps.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  agentCall, alert, allow, askFor, button, callPanel, commandOf, createMonitorWorld, editOf, eventsOf, freeze, isInSight,
  latestRun, newPage, node, openUi, requests, resultOf, shows, untilStatus, watch,
} from "./monitor-support.mjs";
import { until } from "./support.mjs";
import { openTerminal } from "./terminal.mjs";

const checkpoint = (page) => page.getByRole("region", { name: "Checkpoint" });
const pause = (page) => page.getByRole("region", { name: "Pause" });

test("a request to edit a file is a diff, a command is a command, and all of each can be seen", async (t) => {
  const world = await createMonitorWorld(t);
  const edit = { ...editOf("cart.js", "let total = 0;\nreturn total;\n", "let total = 1;\nreturn total;\n"), rawInput: { replace_all: true }, locations: [{ path: "other.js" }] };
  edit.content.push({ type: "content", content: { type: "text", text: "It starts at the wrong number." } });
  const command = { ...commandOf('echo "one"\necho \u202etwo', { unconfined: true }), title: "Say two things" };
  const write = { title: "Write notes", kind: "edit", rawInput: { content: "first line\nsecond line" } };
  const page = await watch(t, world, `await ${agentCall([askFor(edit), askFor(command), askFor(write)])}`);
  const request = requests(page);

  await shows(request, "cart.js", "It starts at the wrong number.");
  assert.deepEqual(await request.locator(".removed, .added").allTextContents(), ["let total = 0;", "let total = 1;"]);
  assert.deepEqual(await request.locator("mark").allTextContents(), ["0", "1"]);
  assert.doesNotMatch(await request.innerText(), /\\n|oldText/);
  await request.getByText("The whole request").click();
  await shows(request, /replace_all\s+true/, "other.js");
  await allow(request).click();

  await shows(request, "Say two things", /unconfined\s+true/);
  assert.equal(await request.locator(".command").innerText(), 'echo "one"\necho \\u{202e}two');
  await allow(request).click();
  await shows(request, "first line\nsecond line");
  await page.getByText("The same from a shell").click();
  await page.getByText(/^agentprism answer \S+ --request \S+ allow$/).waitFor();
});

test("a request that slides under the pointer in a scrolled list takes no click yet", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, 'await parallel([1, 2, 3, 4, 5, 6].map((i) => () => agent("@permission", { label: "cleaner " + i })));', "--concurrency", "6");
  await page.setViewportSize({ width: 1400, height: 600 });
  await until(async () => (await requests(page).count()) === 6);

  // At the end of the list the earlier requests slide down. Elsewhere the later ones slide up.
  for (const [block, place] of [["start", 5], ["center", 2]]) {
    const count = await requests(page).count();
    const first = allow(requests(page).nth(place));
    await first.click({ trial: true });
    await first.evaluate((button, block) => button.scrollIntoView({ block }), block);
    const { x, y } = await first.boundingBox();
    // The second click is made in the page as soon as the list has changed, so a slow machine cannot make it late.
    const second = await page.evaluateHandle((count) => {
      const { document, MutationObserver, requestAnimationFrame } = globalThis;
      const { promise, resolve } = Promise.withResolvers();
      const buttons = () => [...document.querySelectorAll("[aria-label='Permission request'] .primary")];
      const before = new Map(buttons().map((button) => [button, button.getBoundingClientRect().top]));
      const observer = new MutationObserver(() => {
        if (buttons().length === count) return;
        observer.disconnect();
        requestAnimationFrame(() => {
          const moved = buttons().filter((button) => button.getBoundingClientRect().top !== before.get(button));
          moved.forEach((button) => button.click());
          resolve(moved.length);
        });
      });
      observer.observe(document.body, { childList: true, subtree: true });
      return { promise };
    }, count);
    await page.mouse.click(x + 10, y + 10);
    assert.ok((await second.evaluate(({ promise }) => promise)) > 0);
    await allow(requests(page).last()).click({ trial: true });
    assert.equal(await requests(page).count(), count - 1);
  }
  assert.equal((await eventsOf(world)).filter(({ type }) => type === "permissionAnswered").length, 2);
});

test("a second tab that answers otherwise is told what the answer was", async (t) => {
  const world = await createMonitorWorld(t);
  const first = await watch(t, world, `await ${agentCall([askFor(commandOf("make"))])}; return checkpoint("Ship it?");`);
  await requests(first).waitFor();
  const second = await newPage(t, first.url());

  for (const [question, given, late] of [[requests, "Allow", "Reject"], [checkpoint, "Yes", "No"]]) {
    const choice = (page, name) => question(page).getByRole("button", { name: new RegExp(`^${name}`) });
    await choice(second, late).click({ trial: true });
    const thaw = await freeze(second, "board");
    await choice(first, given).click();
    await question(first).waitFor({ state: "detached" });
    await choice(second, late).click();
    await alert(question(second), `Already answered: ${given}`).waitFor();
    thaw();
    await question(second).waitFor({ state: "detached" });
    assert.ok(await isInSight(alert(second, `Already answered: ${given}`)));
  }
  await untilStatus(first, "completed");
  assert.equal(await resultOf(world), true);
});

test("a cap past the ceiling or below what is spent is refused beside its button, and Enter raises one", async (t) => {
  const world = await createMonitorWorld(t);
  world.configure("[policy]\nmax_cost = 5");
  await world.run('await agent("one"); await agent("two"); return agent("three");', "--max-cost", "0.015");
  const page = await openUi(t, world);
  const field = page.getByLabel("Cap in dollars");

  for (const [cap, reason] of [["50", /ceiling is 5/], ["0.018", /too low/]]) {
    await field.fill(cap);
    await button(page, "Raise and resume").click();
    await alert(pause(page), reason).waitFor();
    assert.equal((await latestRun(world)).pauseReason, "budget");
  }
  await field.fill("2");
  await field.press("Enter");
  await untilStatus(page, "completed");
});

test("a resume from a ui that lacks the run's backend is refused beside its button, and the run stays paused", async (t) => {
  const world = await createMonitorWorld(t);
  await world.run('await agent("one"); await checkpoint("Go on?"); return agent("two");');
  const env = { ...world.env, AGENTPRISM_BACKENDS: undefined, AGENTPRISM_DEFAULT_BACKEND: undefined };
  const page = await openUi(t, { ...world, env });

  await button(page, "Yes").click();
  await alert(checkpoint(page), "a backend that this process lacks").waitFor();
  assert.equal((await latestRun(world)).status, "paused");
});

test("a checkpoint highlights only its default", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, `
    await checkpoint("Delete it?", { default: false, headless: "pause" });
    await checkpoint("Where?", { kind: "select", choices: ["live", "staging"], default: "staging", headless: "pause" });`);

  for (const [question, usual] of [["Delete it?", "No"], ["Where?", "staging"]]) {
    await shows(checkpoint(page), question);
    assert.deepEqual(await checkpoint(page).locator(".primary").allInnerTexts(), [usual]);
    await button(page, usual).click();
  }
  await untilStatus(page, "completed");
});

test("a half-typed answer outlasts a look at another run, and a reload", async (t) => {
  const world = await createMonitorWorld(t);
  await world.run("return 1");
  await world.run('return checkpoint("Name it", { kind: "input" })');
  const page = await openUi(t, world);
  const [field, cards] = [page.getByRole("textbox", { name: "Answer" }), page.getByRole("navigation").getByRole("listitem")];

  await field.fill("half a na");
  await cards.last().click();
  await untilStatus(page, "completed");
  await cards.first().click();
  assert.equal(await field.inputValue(), "half a na");
  await page.reload();
  assert.equal(await field.inputValue(), "half a na");
  await field.press("Control+Enter");
  await untilStatus(page, "completed");
  assert.equal(await resultOf(world), "half a na");
});

test("the page answers what a run asks on a terminal", async (t) => {
  const world = await createMonitorWorld(t);
  const script = world.script('return [await agent("@permission", { label: "cleaner" }), await checkpoint("Ship it?")];');
  const terminal = openTerminal(t, world, `agentprism run ${script} --permissions ask`);
  const page = await openUi(t, world);

  await node(page, "waiting", "cleaner").click();
  await button(callPanel(page), "Go to the question").click();
  await allow(requests(page)).click();
  await terminal.expect("Ship it?");
  await button(page, "Yes").click();
  assert.equal(await terminal.exitCode(), 0);
  assert.deepEqual(await resultOf(world), ["yes", true]);
});
