// Branches and their diffs in the monitor, and what a new attempt keeps.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  agentCall, button, callPanel, commandOf, createMonitorWorld, exited, node, openUi, shows, tab, untilStatus, useTool,
} from "./monitor-support.mjs";
import { git, makeRepository } from "./support.mjs";

const branch = (page, text) => page.locator(".worktree", { hasText: text });
const file = (within, name) => within.getByRole("listitem").filter({ hasText: name });

test("a branch is a list of files with a diff each, whatever their sizes, and a rename is one file", async (t) => {
  const world = await createMonitorWorld(t);
  await makeRepository(world, { "source.js": "-- one\ntwo\n", "before.txt": "the same\n".repeat(20), "gone.txt": "gone\n" });
  const edits = ["head -c 300000 /dev/urandom > image.png", "printf '++ one\\ntwo\\n' > source.js", "mv before.txt after.txt", "rm gone.txt", "seq 100 > tall.txt", "seq 400000 > vast.txt"];
  await world.run(`await ${agentCall(edits.map((edit) => `@sh ${edit}`), { label: "edit", isolation: "worktree" })}`);
  const page = await openUi(t, world);

  await tab(page, "Worktrees");
  const edited = branch(page, "edit");
  await edited.locator("> summary").click();
  await shows(file(edited, "image.png"), /^image\.png\s+added, binary$/);
  await shows(file(edited, "after.txt"), /^before\.txt → after\.txt\s+renamed$/);
  await shows(file(edited, "gone.txt"), "deleted −1");
  assert.equal(await edited.locator(".patch:visible").count(), 0, "a long list starts as an overview");
  for (const name of ["source.js", "tall.txt", "vast.txt"]) await file(edited, name).locator("summary").click();
  const rows = file(edited, "source.js").locator(".removed, .added, .same");
  const cells = (rows) => rows.map((row) => [...row.children].map((cell) => cell.dataset.text ?? cell.textContent));
  assert.deepEqual(await rows.evaluateAll(cells), [["1", "", "−", "-- one"], ["", "1", "+", "++ one"], ["2", "2", "", "two"]]);
  await button(file(edited, "tall.txt"), "Show 41 more lines").click();
  await shows(file(edited, "tall.txt"), /99\s+100$/);
  await shows(file(edited, "vast.txt"), "+400,000", /1\s+2\s+3/, "the rest is left out");
  assert.equal(await edited.getByRole("listitem").count(), 6);
});

test("each branch stands as Git has it: failed, of an earlier attempt, merged or deleted", async (t) => {
  const world = await createMonitorWorld(t);
  await makeRepository(world);
  const { runId } = await world.run(`
    for (const label of ["taken", "dropped"]) await agent("@write " + label, { label, isolation: "worktree" });
    await agent("@write flaky\\n@once ${world.env.HOME}/failed @silent", { label: "flaky", isolation: "worktree" });`);
  await world.json("agentprism", ["resume", runId, "--retry-failed", "--json"]);
  const page = await openUi(t, world);

  await tab(page, "Worktrees");
  await shows(branch(page, "its agent failed"), "flaky", "earlier attempt");
  await shows(branch(page, "flaky").first(), "not merged");
  assert.doesNotMatch(await branch(page, "flaky").first().innerText(), /failed|earlier/);

  const nameOf = (label) => branch(page, label).first().locator("code").innerText();
  await git(world, "merge", await nameOf("taken"));
  await git(world, "update-ref", "-d", `refs/heads/${await nameOf("dropped")}`);
  await shows(branch(page, "taken").first(), /taken\s+merged/);
  await shows(branch(page, "dropped").last(), "branch deleted");
});

test("after a new attempt a backend keeps its cost, and a reused call its session, transcript and diff", async (t) => {
  const world = await createMonitorWorld(t);
  await makeRepository(world);
  const work = [useTool("make", { ...commandOf("make all"), ...exited(0, "built") }), "@sh echo hello > made.txt"];
  await world.run(`
    await ${agentCall(work, { label: "sound", model: "claude", isolation: "worktree" })};
    await agent("@once failed @silent");`);
  const page = await openUi(t, world);
  await node(page, "done", "sound").click();
  const session = await callPanel(page).locator(".facts code").innerText();

  await button(page, "Retry failed").click();
  await page.getByText("attempt 2").waitFor();
  await untilStatus(page, "completed");
  await shows(callPanel(page), "$0.01, spent in attempt 1", session);
  await shows(page.getByRole("list", { name: "Transcript" }), "make all", "built");
  const changed = page.getByRole("region", { name: "Changed files" });
  await changed.getByText("made.txt").click();
  await shows(changed, "hello");
  await tab(page, "Totals");
  for (const table of [0, 1]) await shows(page.getByRole("table").nth(table).getByRole("row", { name: "claude" }), "$0.01");
});
