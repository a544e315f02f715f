#!/usr/bin/env node
// A scripted stand-in for a model provider, so that real coding agents run offline.
//
//   node server.mjs [--port N] [--log FILE]
//
// It listens on 127.0.0.1 only and prints its base URL as its first line. It streams
// Anthropic Messages (/v1/messages), OpenAI Responses (/v1/responses), OpenAI Chat
// Completions (/v1/chat/completions) and Gemini (/v1beta/models/MODEL:streamGenerateContent).
// --log appends one JSON line per request. A Gemini request's body gains `model` and `stream`.
//
// The prompt is the script. Each "@fake" line is one model reply, used in order:
//
//   @fake say TEXT          reply with TEXT, which ends the turn
//   @fake call TOOL JSON    call the offered tool named TOOL, or whose name ends in TOOL
//   @fake insist TOOL JSON  the same, but call TOOL even if it is not on offer
//   @fake cut TEXT          reply with TEXT, which meets the limit on output tokens
//   @fake filter TEXT       reply with TEXT, which a content filter stops
//   @fake fail WHAT         an HTTP status, or: quota, usage-limit, overflow, no-model,
//                           bad-key (Gemini answers a wrong key with a 400), drop (the connection
//                           breaks in mid-reply) and end (the stream ends there, with no error)
//   @fake hang              send a few words, then keep the stream open
//   @fake tools             reply with the names of the tools on offer
//   @fake recall TEXT       reply "seen" if TEXT is earlier in the conversation, else "unseen"
//   @fake repeat            reply with what the last tool gave
//
// Directives are not obeyed when agentprism quotes them to retell a conversation to a new session. When agentprism
// repeats a task as a reminder, the task's directives start again only if the model has not yet used a tool for it.
//
// Codex's automatic approval review gets "allow", or "deny" once a prompt has "@fake-deny".
//
// POST /heal makes every later "fail" and "hang" answer "healed", as when a limit resets or a
// person logs in. With ?after=N, N more fail first. POST /break undoes that. POST /slow?ms=N makes
// every later reply take that long. POST /hold?after=N lets N more replies go, and holds each later
// one for a minute, so that a cancel is sure to come first. POST /slow undoes that.
//
// POST /cache gives Anthropic Messages an empty prompt cache. Its replies then count input at 4 bytes
// a token, in place of the fixed TOKENS, and each request's entry has those counts as `usage`.
//
//   - A prefix is the model's name, then the blocks of tools, system and messages, without their
//     `cache_control`. Claude Code's attribution block, the first of system, is left out.
//   - A request writes an entry at each block that has `cache_control`, if the prefix that ends there
//     has 1,024 tokens or more. Entries do not expire.
//   - It reads the longest entry that ends at such a block, or up to 20 blocks before one.
//   - It reads when it arrives, and writes when its reply begins, which is after the delay of /slow.
//     So requests that arrive within that delay each pay for the same write.
//
// The server keeps no other state. It takes the newest user text that has directives and counts
// the model replies after it. So a retried request gets the same answer, and a prompt that
// follows a "fail" or "hang" needs a directive of its own. Past the script's end, it says "ok".
//
// An API is an object. read() extracts what chooseReply needs. stream() returns the events that
// carry the content and those that finish the reply. whole(), if it has one, returns the body of
// a reply that is not streamed. Both take the cache's counts, if there are any, as a third argument.
// failure() returns [status, body, headers].

import { appendFileSync, realpathSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

import { anthropic } from "./anthropic.mjs";
import { PrefixCache } from "./cache.mjs";
import { TOKENS } from "./common.mjs";
import { gemini } from "./gemini.mjs";
import { chat, responses } from "./openai.mjs";
import { chooseReply } from "./script.mjs";

const ROUTES = { "/v1/messages": anthropic, "/v1/responses": responses, "/v1/chat/completions": chat };
const HOLD_MS = 60_000;

function sendJson(res, status, body, headers = {}) {
  res.writeHead(status, { "content-type": "application/json", ...headers });
  res.end(JSON.stringify(body));
}

function frame(event) {
  if (typeof event === "string") return `data: ${event}\n\n`;
  return `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`;
}

async function handle(req, res, onRequest, state) {
  const { pathname: path, searchParams } = new URL(req.url, "http://127.0.0.1");
  const raw = Buffer.concat(await req.toArray()).toString();
  if (path === "/heal" || path === "/break") {
    state.faultsLeft = path === "/heal" ? Number(searchParams.get("after")) : Infinity;
    return sendJson(res, 200, state);
  }
  if (path === "/slow") {
    Object.assign(state, { delay: Number(searchParams.get("ms")), repliesLeft: Infinity });
    return sendJson(res, 200, state);
  }
  if (path === "/hold") {
    state.repliesLeft = Number(searchParams.get("after"));
    return sendJson(res, 200, state);
  }
  if (path === "/cache") {
    state.cache = new PrefixCache();
    return sendJson(res, 200, state);
  }
  const geminiFields = gemini.readPath(path);
  const api = geminiFields ? gemini : ROUTES[path];
  if (req.method !== "POST" || !api) {
    onRequest({ method: req.method, path });
    if (path === "/v1/messages/count_tokens") return sendJson(res, 200, { input_tokens: TOKENS.input });
    if (path.endsWith(":countTokens")) return sendJson(res, 200, { totalTokens: TOKENS.input });
    return sendJson(res, 404, { error: { type: "not_found_error", message: `no route for ${path}` } });
  }

  const body = { ...JSON.parse(raw), ...geminiFields };
  const scripted = chooseReply(api.read(body));
  const faulty = scripted.fail !== undefined || scripted.hang || scripted.drop;
  const reply = faulty && state.faultsLeft-- <= 0 ? { text: "healed" } : scripted;
  const { usage, commit } = (api === anthropic && state.cache?.lookUp(body)) || {};
  const entry = { method: req.method, path, body, reply, usage };
  onRequest(entry);
  if (state.repliesLeft-- <= 0) await setTimeout(HOLD_MS, undefined, { ref: false });
  else if (state.delay) await setTimeout(state.delay);
  if (reply.fail !== undefined && !api.failsInStream?.(reply.fail)) return sendJson(res, ...api.failure(reply.fail));
  if (!body.stream && !api.whole) return sendJson(res, ...api.failure("400"));
  // Tests count a request's tokens only if its whole reply was sent.
  entry.isServed = !(reply.fail !== undefined || reply.hang || reply.drop || res.destroyed);
  if (!res.destroyed) commit?.();
  if (!body.stream) {
    if (reply.drop) return void res.destroy();
    return reply.hang ? undefined : sendJson(res, 200, api.whole(reply, body.model, usage));
  }

  const { content, finish } = api.stream(reply, body.model, usage);
  res.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-cache" });
  res.write(content.map(frame).join(""), () => reply.drop && (reply.drop === "end" ? res.end() : res.destroy()));
  if (!reply.hang && !reply.drop) res.end(finish.map(frame).join(""));
}

/** Starts the server and resolves to { url, close }. */
export async function startFakeModel({ port = 0, onRequest = () => {} } = {}) {
  const state = { faultsLeft: Infinity, repliesLeft: Infinity };
  // Idle connections stay open, since closing one just as an agent uses it again fails that request.
  const server = createServer({ keepAliveTimeout: 0 }, (req, res) =>
    handle(req, res, onRequest, state).catch((error) => {
      if (res.headersSent) res.destroy();
      else sendJson(res, 400, { error: { type: "invalid_request_error", message: `fake model: ${error.message}` } });
    }));
  await new Promise((resolve, reject) => server.once("error", reject).listen(port, "127.0.0.1", resolve));
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  const { values } = parseArgs({ options: { port: { type: "string", default: "0" }, log: { type: "string" } } });
  const onRequest = (entry) => values.log && appendFileSync(values.log, `${JSON.stringify(entry)}\n`);
  console.log((await startFakeModel({ port: Number(values.port), onRequest })).url);
}
