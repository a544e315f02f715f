// Gives each session its own tool for a structured answer, in a process that sessions share.
//
// OpenCode shows an MCP server to every session in a folder, and does not tell the server which
// session is calling. So OpenCode never gets the host's server. It gets a stand-in for each schema,
// which permission rules hide from the other sessions. When a session's events show it calling that
// tool, the bridge sends the input to that session's own server on the host. The stand-in only
// relays the host's verdict to the model, and equal inputs get equal verdicts.

/* global clearTimeout, Response, setTimeout */

/** Nothing listens there, so a request that did not pass through the bridge would reach nobody. */
const ORIGIN = "http://127.0.0.1:1/";
const TOOL = "StructuredOutput";
/** Matches the tool of every stand-in. */
export const ANY_TOOL = `structured_output_*_${TOOL}`;
/**
 * How long to wait for the event of a tool call, which normally comes within moments of the call.
 */
const EVENT_WAIT_MS = 20_000;
const UNHEARD = { isError: true, content: [{ type: "text", text: "This tool cannot take the answer. Give it as your final message, as JSON." }] };

const fetch = globalThis.fetch;
/** By their URLs, which hold the name and the folder. @type {Map<string, StandIn>} */
const standIns = new Map();
/** By session id. @type {Map<string, AnsweringTurn>} */
const turns = new Map();
/** Each is called whenever an input has been sent to the host. @type {Set<() => void>} */
const listeners = new Set();

/** @param {OutputServer} server */
export const toolOf = ({ name }) => `${name}_${TOOL}`;

/** @param {string} url @param {unknown} message */
const post = (url, message) =>
  fetch(url, { method: "POST", headers: { "content-type": "application/json", accept: "application/json, text/event-stream" }, body: JSON.stringify(message) });

/**
 * Runs a turn with the tool on offer. It returns when the host has every input that the turn gave.
 * @template T
 * @param {Api} api @param {string} directory @param {string} sessionId @param {OutputServer} server @param {() => Promise<T>} run
 */
export async function withTool(api, directory, sessionId, server, run) {
  const key = `${ORIGIN}${server.name}/${encodeURIComponent(directory)}`;
  const standIn = standIns.get(key) ?? { turns: new Set(), ready: Promise.resolve() };
  /** @type {AnsweringTurn} */
  const turn = { server, calls: new Map(), sent: Promise.resolve() };
  standIns.set(key, standIn);
  turns.set(sessionId, turn);
  // If this fails, the model has no such tool, and its prompt tells it to answer in text.
  const change = (/** @type {string} */ path, /** @type {object} */ body) =>
    (standIn.ready = standIn.ready.then(() => api("POST", path, body)).catch(() => {}));
  if (standIn.turns.add(turn).size === 1) change("/mcp", { name: server.name, config: { type: "remote", url: key, oauth: false } });
  try {
    await standIn.ready;
    return await run();
  } finally {
    await turn.sent;
    if (turns.get(sessionId) === turn) turns.delete(sessionId);
    standIn.turns.delete(turn);
    if (standIn.turns.size === 0) {
      const gone = change(`/mcp/${server.name}/disconnect`, {});
      gone.then(() => standIn.ready === gone && standIns.delete(key));
    }
  }
}

/** Sends a call of the tool to the host, after the session's earlier ones. @param {Part} part */
export function deliver(part) {
  const turn = turns.get(part.sessionID);
  if (!turn || part.type !== "tool" || part.tool !== toolOf(turn.server) || part.state.status !== "running" || turn.calls.has(part.id)) return;
  const message = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: TOOL, arguments: part.state.input } };
  const verdict = turn.sent.then(async () => (await (await post(turn.server.url, message)).json()).result).catch(() => undefined);
  turn.sent = verdict;
  turn.calls.set(part.id, { input: JSON.stringify(part.state.input), verdict });
  listeners.forEach((listener) => listener());
}

/** What the host said to this input, whichever turn gave it. @param {StandIn} standIn @param {string} input */
async function verdictOn({ turns }, input) {
  const refused = new Set();
  for (const deadline = Date.now() + EVENT_WAIT_MS; Date.now() < deadline; ) {
    const call = [...turns].flatMap(({ calls }) => [...calls.values()]).find((call) => call.input === input && !refused.has(call));
    // The host has no verdict for a session that it has closed.
    const verdict = await (call?.verdict ?? nextDelivery(deadline - Date.now()));
    if (verdict) return verdict;
    refused.add(call);
  }
  return UNHEARD;
}

/** @param {number} mostMs @returns {Promise<void>} */
const nextDelivery = (mostMs) =>
  new Promise((resolve) => {
    const timer = setTimeout(listener, mostMs);
    listeners.add(listener);
    function listener() {
      clearTimeout(timer);
      listeners.delete(listener);
      resolve();
    }
  });

/** Serves a request to a stand-in, or returns nothing for any other. @param {unknown} url @param {RequestInit} [options] */
export function serve(url, options) {
  const standIn = standIns.get(String(url));
  return standIn && respond(standIn, options ?? {});
}

/** @param {StandIn} standIn @param {RequestInit} options */
async function respond(standIn, { method, body }) {
  if (method !== "POST" || standIn.turns.size === 0) return new Response(null, { status: 405 });
  const message = JSON.parse(String(body));
  if (message.method === "tools/call") {
    return Response.json({ jsonrpc: "2.0", id: message.id, result: await verdictOn(standIn, JSON.stringify(message.params.arguments)) });
  }
  // Any open turn's server can answer the handshake and list the tools, since they all have the
  // same schema.
  for (const { server } of standIn.turns) {
    const response = await post(server.url, message);
    if (response.ok) return response;
  }
  return new Response(null, { status: 502 });
}
