// What the monitor does when it loses its server, or an action fails.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import {
  NARROW, alert, allow, button, callPanel, createMonitorWorld, freeze, isInSight, node, release, requests, shows, startUi, tab, untilStatus, watch,
} from "./monitor-support.mjs";
import { until } from "./support.mjs";

const untilNoAlert = (page) => until(async () => (await page.getByRole("alert").count()) === 0);

test("a network cut is in sight over an open call in a narrow window, and each view then recovers", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, 'log("begun"); await agent("@echo so far\\n@wait go", { label: "slow" });');
  await page.setViewportSize(NARROW);
  await node(page, "running", "slow").waitFor();

  await page.context().setOffline(true);
  await alert(page, "Disconnected").waitFor();
  await until(() => button(page, "Stop").isDisabled());
  await node(page, "running", "slow").click();
  await shows(callPanel(page), "running when last seen");
  assert.ok(await isInSight(alert(page, "Disconnected")));
  await page.context().setOffline(false);
  await shows(callPanel(page), "@wait go", "Agent");
  await untilNoAlert(page);

  // The page fetches a view of an ended run only once, so it must retry if that one request fails.
  await button(page, "Close").click();
  release(world, "go");
  await untilStatus(page, "completed");
  await page.route("**/api/*", (route) => route.abort());
  await tab(page, "Log");
  await alert(page, "Disconnected").waitFor();
  await page.unrouteAll({ behavior: "wait" });
  await shows(page.getByRole("tabpanel"), /^begun$/);
  await untilNoAlert(page);
});

test("a ui that is suspended, has ended or was restarted is each told as that", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, 'await agent("@wait never");');
  await untilStatus(page, "running");

  page.server.kill("SIGSTOP");
  // Count the 5 s with short timers inside the page, so that a stalled browser delays them as it does the page's own.
  const isToldInTime = await page.evaluate(async () => {
    for (let tick = 0; tick < 50; tick++) await new Promise((resolve) => setTimeout(resolve, 100));
    return globalThis.document.querySelector("footer").textContent.includes("busy or suspended");
  });
  assert.ok(isToldInTime);
  await untilStatus(page, "running when last seen");
  page.server.kill("SIGCONT");
  await untilStatus(page, "running");

  page.server.kill();
  await once(page.server, "exit");
  await alert(page, "start it again").waitFor();
  await startUi(t, world, "--port", new URL(page.url()).port);
  await alert(page, "was restarted, so this address no longer works").waitFor();
});

test("the failure of an action at the end of a scrolled list is in sight", async (t) => {
  const world = await createMonitorWorld(t);
  const page = await watch(t, world, 'await parallel([1, 2, 3, 4, 5, 6].map(() => () => agent("@permission")));', "--concurrency", "6");
  await page.setViewportSize(NARROW);
  await until(async () => (await requests(page).count()) === 6);

  const thaw = await freeze(page, "board");
  await world.command("stop", "last");
  await allow(requests(page).last()).click();
  const refusal = alert(page, /Already answered|not waiting/);
  await until(() => isInSight(refusal));
  thaw();
  await untilStatus(page, "stopped");
  await until(() => isInSight(refusal));
});
