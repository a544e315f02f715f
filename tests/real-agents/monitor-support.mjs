// What the tests of the run monitor share: headless Chromium, and the two ways to the page.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before } from "node:test";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { RESOURCE_MIME_TYPE, getToolUiResourceUri } from "@modelcontextprotocol/ext-apps/app-bridge";
import { buildSync } from "esbuild";
import { chromium } from "playwright-core";

import { META, TEST_AGENTS, createDaemonWorld, until } from "./support.mjs";

export const WIDE = { width: 1400, height: 900 };
export const NARROW = { width: 400, height: 700 };

let browser;
before(async () => {
  browser = await chromium.launch({
    executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
    env: { ...process.env, HOME: process.env.TMPDIR },
  });
});
after(() => browser.close());

/** Opens `url`, if there is one. The test fails if the page throws, or asks anything of another origin. */
export async function newPage(t, url, viewport = WIDE) {
  const page = await browser.newPage({ viewport });
  page.setDefaultTimeout(120_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => (url && new URL(request.url()).origin === new URL(url).origin) || faults.push(request.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  if (url) await page.goto(url);
  return page;
}

/** Every backend is the test agent, which keeps its sessions, can fork them and can be steered. */
export async function createMonitorWorld(t, env) {
  const offers = { agentCapabilities: { sessionCapabilities: { fork: {} } }, _meta: { steering: { supported: true } } };
  const world = await createDaemonWorld(t, { ...TEST_AGENTS, TEST_AGENT_OFFERS: JSON.stringify(offers), ...env });
  world.env.TEST_AGENT_STATE = world.env.TMPDIR;
  return world;
}

export const detach = (world, body, ...flags) => world.command("run", world.script(body), "--detach", ...flags);

export async function startUi(t, world, ...flags) {
  const server = spawn("agentprism", ["ui", ...flags], { env: world.env, cwd: world.project, stdio: ["ignore", "pipe", "ignore"] });
  t.after(() => server.kill("SIGKILL"));
  const [url] = await once(createInterface(server.stdout), "line");
  return { server, url };
}

export async function openUi(t, world, viewport) {
  const { server, url } = await startUi(t, world);
  return Object.assign(await newPage(t, url, viewport), { server });
}

/** Starts a run, and resolves to a page that shows it. */
export async function watch(t, world, body, ...flags) {
  const [page] = await Promise.all([openUi(t, world), detach(world, body, ...flags)]);
  return page;
}

/** The two ways to the monitor. Each starts a run, and resolves to the page or frame that shows it. */
export const DOORS = {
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

    const page = await newPage(t, undefined, NARROW);
    await page.exposeFunction("server", (params) => client.callTool(params));
    await page.addScriptTag({ content: buildSync({ entryPoints: ["app-host.mjs"], bundle: true, write: false }).outputFiles[0].text });
    const input = { action: "run", script: META + body };
    await page.evaluate((args) => globalThis.showApp(...args), [contents[0].text, input]);
    client
      .callTool({ name: "workflow", arguments: input }, { timeout: 600_000 })
      .then((result) => page.evaluate((result) => globalThis.bridge.sendToolResult(result), result))
      .catch(() => {});
    return Object.assign(page.frameLocator("iframe"), { host: page });
  },
};

export const button = (ui, name) => ui.getByRole("button", { name, exact: true });
export const node = (ui, state, label) => ui.getByRole("tabpanel").getByRole("button", { name: new RegExp(`^${state} ${label}`) });
export const tab = (ui, name) => ui.getByRole("tab", { name }).click();
export const callPanel = (ui) => ui.getByRole("complementary");
export const alert = (ui, text) => ui.getByRole("alert").filter({ hasText: text });
export const requests = (ui) => ui.getByRole("region", { name: "Permission request" });
export const allow = (request) => request.getByRole("button", { name: "(allow once)" });
export const untilStatus = (ui, status) => ui.getByRole("status").getByText(status, { exact: true }).waitFor();

/** Waits until the part's text has each of these, which are strings or patterns. */
export async function shows(part, ...texts) {
  let shown;
  const has = (text) => (typeof text === "string" ? shown.includes(text) : text.test(shown));
  await until(async () => (shown = await part.innerText()) && texts.every(has)).catch((cause) => {
    throw new Error(`${texts.filter((text) => shown === undefined || !has(text)).join(" and ")} is not in:\n${shown}`, { cause });
  });
}

/** Whether the middle of the element is in the window, with nothing over it. */
export const isInSight = (part) =>
  part.evaluate((element) => {
    const { left, top, width, height } = element.getBoundingClientRect();
    return element.contains(element.ownerDocument.elementFromPoint(left + width / 2, top + height / 2));
  });

/**
 * Opens a call's panel and waits until it takes the focus, since a button that loses the focus forgets its first press.
 */
export async function openCall(ui, state, label) {
  await node(ui, state, label).click();
  await ui.locator("aside:focus").waitFor();
}

/** Resolves to the parts of the page that would have to be scrolled sideways. */
export const overflowing = (ui) =>
  ui.locator("body, nav, main, aside, .story").evaluateAll((parts) => parts.filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.tagName));

/** Holds back the page's requests for this view. Resolves to a function that lets them through again. */
export async function freeze(page, view) {
  const [frozen, thawed] = [Promise.withResolvers(), Promise.withResolvers()];
  await page.route("**/workflow-view", async (route) => {
    if (route.request().postDataJSON().of === view) {
      frozen.resolve();
      await thawed.promise;
    }
    await route.continue();
  });
  await frozen.promise;
  return thawed.resolve;
}

export const release = (world, file) => writeFileSync(join(world.project, file), "");
export const latestRun = async (world) => (await world.runs())[0];
export const resultOf = async (world) => world.json("agentprism", ["result", (await latestRun(world)).runId, "--json"]);
export const eventsOf = async (world) => world.events((await latestRun(world)).runId);
// Lines of a prompt for the test agent.

const update = (fields) => `@update ${JSON.stringify(fields)}`;
export const say = (text) => update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
export const think = (text) => update({ sessionUpdate: "agent_thought_chunk", content: { type: "text", text } });
export const useTool = (toolCallId, fields) => update({ sessionUpdate: fields.title ? "tool_call" : "tool_call_update", toolCallId, ...fields });
export const commandOf = (command, more) => ({ title: command, kind: "execute", rawInput: { command, ...more } });
export const editOf = (path, oldText, newText) => ({ title: `Edit ${path}`, kind: "edit", content: [{ type: "diff", path, oldText, newText }] });
export const exited = (code, output) => ({ status: "completed", rawOutput: output, _meta: { terminal_exit: { exit_code: code } } });

export function askFor(toolCall) {
  const options = [
    { optionId: "yes", name: "Allow", kind: "allow_once" },
    { optionId: "no", name: "Reject", kind: "reject_once" },
  ];
  return `@ask session/request_permission ${JSON.stringify({ toolCall: { toolCallId: "asked", ...toolCall }, options })}`;
}

/** The source of an `agent()` call with these lines as its prompt. */
export const agentCall = (lines, options = {}) => `agent(${JSON.stringify(lines.join("\n"))}, ${JSON.stringify(options)})`;
