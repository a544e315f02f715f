// Finding a run in the monitor, and keeping one's place.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import {
  NARROW, allow, button, callPanel, createMonitorWorld, detach, latestRun, newPage, node, openUi, overflowing, requests, shows, tab, untilStatus, watch,
} from "./monitor-support.mjs";
import { until } from "./support.mjs";

const list = (page) => page.getByRole("navigation", { name: "Runs" });
const cards = (page) => list(page).getByRole("listitem");
const untilCount = (part, count) => until(async () => (await part.count()) === count);
const untilTitle = (page, title) => until(async () => (await page.title()) === title);

function runNamed(world, name, body, ...flags) {
  const file = join(world.env.TMPDIR, `${name}.js`);
  writeFileSync(file, `export const meta = { name: "${name}", description: "A test" };\n${body}`);
  return world.runFile(file, ...flags);
}

test("a run that waits is listed first, and the others are found by search, project and page", async (t) => {
  const world = await createMonitorWorld(t);
  const elsewhere = join(world.env.HOME, "elsewhere");
  mkdirSync(elsewhere);
  for (let count = 1; count <= 52; count++) {
    await runNamed(world, `job-${count}`, count === 5 ? 'return checkpoint("Ship it?")' : "return 1", ...(count === 2 ? ["--cwd", elsewhere] : []));
  }
  const page = await openUi(t, world);

  await shows(cards(page).first(), /job-5\s+waits for an answer/);
  await page.getByRole("region", { name: "Checkpoint" }).getByText("Ship it?").waitFor();
  await shows(list(page), "1–50 of 52");
  await button(page, "Next page").click();
  await untilCount(cards(page), 2);
  await cards(page).last().click();
  await page.getByRole("heading", { name: "job-1", exact: true }).waitFor();

  await page.getByLabel("Find runs").fill("JOB-3");
  await untilCount(cards(page), 11);
  await page.reload();
  await untilCount(cards(page), 11);
  await page.getByLabel("Find runs").fill("no such run");
  await shows(list(page), "No runs match");
  await page.getByLabel("Find runs").clear();
  await page.getByLabel("Project").selectOption({ label: "elsewhere" });
  await untilCount(cards(page), 1);
  await shows(cards(page), "job-2");
});

test("a run that waits for permission says so in the list, and the tab's title counts what waits even while hidden", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, 'await parallel([() => agent("@permission"), () => agent("@permission")]); await agent("@wait never");');
  await shows(cards(page), "waits for permission");
  await untilStatus(page, "waiting");
  await untilTitle(page, "(2) test · agentprism");
  await untilCount(requests(page), 2);
  await allow(requests(page).first()).click();
  await untilTitle(page, "(1) test · agentprism");
  await untilCount(requests(page), 1);
  await allow(requests(page)).click();
  await untilTitle(page, "test · agentprism");
  await shows(cards(page), "running");

  await page.evaluate(() => Object.defineProperty(globalThis.document, "hidden", { value: true }));
  await world.run('return checkpoint("Ship it?")');
  await untilTitle(page, "(1) test · agentprism");
});

test("a run that wakes by itself says when, in the list and in the run", async (t) => {
  const world = await createMonitorWorld(t);
  const wall = { message: { type: "rate_limit_event", rate_limit_info: { status: "rejected", resetsAt: Date.UTC(2100, 5, 15, 12) / 1000 } } };
  const prompt = `@notify _claude/sdkMessage ${JSON.stringify(wall)}\n@fail -32603 {"errorKind": "rate_limit"}`;
  const page = await watch(t, world, `await agent(${JSON.stringify(prompt)}, { model: "claude" })`, "--auto-resume");

  await shows(cards(page), "resumes Jun 15");
  await shows(page.getByRole("status"), "paused until Jun 15");
  await shows(page.getByRole("region", { name: "Pause" }), /resume by itself on Jun 15.*, in [\d,]+ days/);
  await untilTitle(page, "test · agentprism");
});

test("a reload, Back and a copied address each lead to the same run, tab and call", async (t) => {
  const world = await createMonitorWorld(t);
  await runNamed(world, "older", 'await agent("one", { label: "first" }); await agent("two", { label: "second" });');
  const page = await openUi(t, world);
  await tab(page, "Timeline");
  await page.getByLabel("Find calls").fill("sec");
  await page.getByRole("option", { name: "second" }).click();
  await runNamed(world, "newer", "return 1");
  async function isInPlace(page) {
    await callPanel(page).getByRole("heading", { name: "second" }).waitFor();
    await page.getByRole("tab", { name: "Timeline", selected: true }).waitFor();
    assert.deepEqual([await page.locator("h1").innerText(), await page.getByLabel("Find calls").inputValue()], ["older", "sec"]);
  }

  await page.reload();
  await isInPlace(page);
  await isInPlace(await newPage(t, page.url()));
  await cards(page).filter({ hasText: "newer" }).click();
  await page.getByRole("heading", { name: "newer" }).waitFor();
  await page.goBack();
  await isInPlace(page);
  await page.goBack();
  await callPanel(page).waitFor({ state: "detached" });
  await page.goBack();
  await page.getByRole("tab", { name: "Graph", selected: true }).waitFor();
  assert.equal(await page.locator("h1").innerText(), "older");

  await page.goto(`${page.url()}?tab=constructor&call=99&page=-1`);
  await node(page, "done", "first").waitFor();
});

test("at 400 px labels and totals are whole, nothing scrolls sideways, and Back closes a call or the list", async (t) => {
  const world = await createMonitorWorld(t);
  const label = "review the checkout service";
  await detach(world, `await agent("one", { label: "${label}" }); await agent("@once failed @silent", { model: "claude/a-model-with-a-rather-long-name" });`);
  await until(async () => (await latestRun(world)).status === "completed");
  const page = await openUi(t, world, NARROW);
  const isWhole = (part) => part.evaluate((element) => element.scrollWidth <= element.clientWidth && element.scrollHeight <= element.clientHeight);
  const linesOf = (element) => {
    const range = element.ownerDocument.createRange();
    range.selectNodeContents(element);
    return range.getClientRects().length;
  };

  for (const name of ["Graph", "Timeline"]) {
    await tab(page, name);
    assert.ok(await isWhole(page.getByRole("tabpanel", { name }).getByText(label)), name);
  }
  await tab(page, "Totals");
  await page.getByRole("table").first().waitFor();
  for (const total of await page.getByRole("rowheader", { name: "Total" }).all()) assert.equal(await total.evaluate(linesOf), 1);
  for (const name of ["Totals", "Events", "Timeline", "Graph"]) {
    await tab(page, name);
    assert.deepEqual(await overflowing(page), [], name);
  }

  await node(page, "done", label).click();
  await shows(callPanel(page), "Session");
  assert.deepEqual(await overflowing(page), []);
  await page.goBack();
  await node(page, "done", label).waitFor();
  await button(page, "All runs").click();
  await cards(page).waitFor();
  await page.goBack();
  await node(page, "done", label).waitFor();
});
