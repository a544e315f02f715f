// Tells the ACP client what `opencode acp` keeps to itself, applies `limits.json`, and gives each turn its
// instructions and its tool for answers.
//
// OpenCode is a Bun program, and Bun runs this file first when BUN_INSPECT_PRELOAD names it. Unlike
// an OpenCode plugin, it loads under OPENCODE_PURE and waits for no npm install. OpenCode's ACP side
// is an HTTP client of a server in the same process, so the bridge wraps `fetch` to stand between them.

/* global crypto, Headers, Request, Response, setTimeout, TextDecoder, TextDecoderStream, TextEncoderStream, TransformStream, URL */

import process from "node:process";
import { isMainThread } from "node:worker_threads";

import { serve, withTool } from "./answers.js";
import { markRoot, report } from "./events.js";
import { withInstructions } from "./instructions.js";
import { enforce, limit } from "./limits.js";

const TURN = /^\/session\/([^/]+)\/(message|command|summarize)$/;
/**
 * The plugin ends each prompt with a part that starts with this. ACP has no other way to get data
 * past OpenCode to the bridge.
 */
const ENVELOPE = "agentprism:";
const CATCH_UP_MS = 5000;

// Not an import, which would freeze the exports that other modules see before `writeFile` is
// replaced.
const fs = process.getBuiltinModule("node:fs");
const { env, stdout } = process;
const fetch = globalThis.fetch;
/**
 * The server closes a connection that has been idle for six seconds. A request that reuses one in that moment is lost, and
 * if it was the answer to a request for permission, the turn waits for ever.
 */
const UNSHARED = { keepalive: false };
const write = stdout.write.bind(stdout);

/** The ACP side's subscription to events, which has the server's address and password. @type {Request | undefined} */
let server;
/** What to call when each marker comes back. @type {Map<string, (value?: unknown) => void>} */
const markers = new Map();

/** @param {Request} server @param {string} directory @returns {Api} */
const apiOf = (server, directory) => async (method, path, body) => {
  const url = new URL(`${path}?directory=${encodeURIComponent(directory)}`, server.url);
  const headers = new Headers(server.headers);
  headers.set("content-type", "application/json");
  const response = await fetch(url, { method, headers, body: JSON.stringify(body), ...UNSHARED });
  if (!response.ok) throw new Error(`OpenCode answered ${method} ${path} with ${response.status}`);
  return response.json();
};

/** Passes on the server's events, after the bridge has seen each. @param {Limits} limits @param {Request} request */
async function subscribe(limits, request) {
  /** @param {string} line */
  function pass(line) {
    if (!line.startsWith("data:")) return line;
    try {
      const event = JSON.parse(line.slice("data:".length));
      if (event.payload.type === "tui.toast.show") markers.get(event.payload.properties.message)?.();
      const isKept = !enforce(limits, apiOf(request, event.directory), event.payload) && report(event.payload);
      return isKept ? `data: ${JSON.stringify(event)}` : "";
    } catch {
      // An event of an unknown shape must not end the stream.
      return line;
    }
  }
  const response = await fetch(request);
  if (!response.ok || !response.body) return response;
  let rest = "";
  const byLine = new TransformStream({
    transform(text, output) {
      const lines = (rest + text).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) output.enqueue(`${pass(line)}\n`);
    },
  });
  return new Response(response.body.pipeThrough(new TextDecoderStream()).pipeThrough(byLine).pipeThrough(new TextEncoderStream()), response);
}

/**
 * Resolves once all events so far are reported, by sending a marker through the event stream. The
 * marker is a toast, as nothing stores or shows one.
 * @param {Api} api
 */
async function catchUp(api) {
  const message = crypto.randomUUID();
  await new Promise((resolve) => {
    markers.set(message, resolve);
    setTimeout(resolve, CATCH_UP_MS);
    api("POST", "/tui/show-toast", { message, variant: "info" }).catch(resolve);
  });
  markers.delete(message);
}

/**
 * Sends the request with another body, and with no timeout, since Bun would give up on a long turn.
 * @param {Request} request @param {object} body
 */
const resend = ({ url, method, headers, signal }, body) =>
  fetch(url, /** @type {RequestInit} */ ({ method, headers, signal, body: JSON.stringify(body), timeout: false, ...UNSHARED }));

/** @param {Limits} limits @param {Request} server @param {Request} request */
async function post(limits, server, request) {
  const { pathname, searchParams } = new URL(request.url);
  // OpenCode pays a model to name a session that has no title.
  if (pathname === "/session") return resend(request, { title: "agentprism", ...JSON.parse((await request.text()) || "{}") });
  const [, sessionId, action] = TURN.exec(pathname) ?? [];
  const directory = searchParams.get("directory");
  if (!sessionId || !directory) return fetch(request, UNSHARED);

  const api = apiOf(server, directory);
  markRoot(sessionId);
  const asked = await request.json();
  const { output, system } = openEnvelope(asked.parts ?? []);
  const prompt = system ? { ...asked, system } : asked;
  const send = async () => {
    const response = await resend(request, await limit(limits, api, sessionId, action, prompt, output));
    // The headers can come before the turn ends, but the body cannot.
    const body = await response.arrayBuffer();
    await catchUp(api);
    return new Response(body, response);
  };
  const run = system ? () => withInstructions(api, sessionId, prompt, send) : send;
  return output ? withTool(api, directory, sessionId, output, run) : run();
}

/**
 * Removes the envelope from a prompt's parts, and returns it.
 * @param {{text?: string}[]} parts @returns {Envelope}
 */
function openEnvelope(parts) {
  const text = parts.at(-1)?.text;
  if (!text?.startsWith(ENVELOPE)) return { output: null, system: null };
  parts.pop();
  return JSON.parse(text.slice(ENVELOPE.length));
}

/** Marks the result of `initialize`, provided that the ACP side's requests do pass through the bridge. @type {typeof write} */
function announce(chunk, ...rest) {
  try {
    const message = JSON.parse(typeof chunk === "string" ? chunk : new TextDecoder().decode(chunk));
    if (message.result.protocolVersion !== undefined) {
      const bridge = server !== undefined;
      message.result._meta = { ...message.result._meta, agentprism: { bridge }, privateOutputTool: { supported: bridge } };
      chunk = `${JSON.stringify(message)}\n`;
      stdout.write = write;
    }
  } catch {
    // Anything but a result goes out as it is.
  }
  return write(chunk, ...rest);
}

/** OpenCode puts a `.gitignore` in each folder of settings, and gives up if one is mounted read-only. */
function forgiveReadOnlySettings() {
  const { writeFile } = fs;
  fs.writeFile = (path, ...rest) => {
    const done = rest.pop();
    const isHarmless = (/** @type {{code?: string} | null} */ error) => error?.code === "EROFS" && String(path).endsWith("opencode/.gitignore");
    writeFile(path, ...rest, (/** @type {{code?: string} | null} */ error) => done(isHarmless(error) ? null : error));
  };
}

function install() {
  /** @type {Limits} */
  const limits = JSON.parse(fs.readFileSync(new URL("limits.json", import.meta.url), "utf8"));
  if (![limits.deny, limits.allow === null ? [] : limits.allow].every(Array.isArray)) throw new Error("limits.json is malformed");
  const needsPassword = !env.OPENCODE_SERVER_PASSWORD;
  if (needsPassword) env.OPENCODE_SERVER_PASSWORD = crypto.randomUUID();

  /** @type {typeof fetch} */
  const wrapped = (request, options) => {
    if (!(request instanceof Request) || options) return serve(request, options) ?? fetch(request, options);
    if (!server && request.url.endsWith("/global/event")) {
      server = request;
      // Both sides have read the password by now, and the agent's shell must not inherit it.
      if (needsPassword) delete env.OPENCODE_SERVER_PASSWORD;
    }
    if (!server || new URL(request.url).origin !== new URL(server.url).origin) return fetch(request);
    if (request.url === server.url) return subscribe(limits, request);
    return request.method === "POST" ? post(limits, server, request) : fetch(request, UNSHARED);
  };
  globalThis.fetch = Object.assign(wrapped, fetch);
  stdout.write = announce;
  forgiveReadOnlySettings();
}

// A launcher that is itself a Bun program loads this file too, and must pass the variable on.
if (isMainThread && process.execArgv.some((argument) => argument.startsWith("--user-agent=opencode/"))) {
  delete env.BUN_INSPECT_PRELOAD;
  try {
    if (process.argv.includes("acp")) install();
  } catch (error) {
    globalThis.console.error(`The agentprism bridge is off: ${error}`);
  }
}
