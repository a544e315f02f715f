// Turns the events of OpenCode's server into notifications for the ACP client.

import process from "node:process";

import { deliver } from "./answers.js";
import { outlastSummary } from "./instructions.js";
import { subagentOf } from "./limits.js";

/** The root session that each subagent works for. @type {Map<string, string>} */
const roots = new Map();
/** The sessions that have run in this process. @type {Set<string>} */
const started = new Set();
/** The assistants' messages that are still being written. @type {Map<string, Message>} */
const messages = new Map();
/** The sessions whose current request has sent text. @type {Set<string>} */
const speaking = new Set();

/** @param {string} id */
const rootOf = (id) => roots.get(id) ?? id;

/** A session that the client prompts is a root, whatever its parent. @param {string} id */
export const markRoot = (id) => roots.set(id, id);

/** @param {string} name @param {string} id @param {object} params */
function notify(name, id, params) {
  const common = { sessionId: rootOf(id), isSubagent: rootOf(id) !== id };
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", method: `_agentprism/${name}`, params: { ...common, ...params } })}\n`);
}

/** Reports an event, may change it, and returns whether the ACP side is to get it. @param {ServerEvent} event */
export function report({ type, properties }) {
  if (type === "session.created" || type === "session.updated") {
    const { id, parentID } = properties.info;
    if (parentID && !roots.has(id)) roots.set(id, rootOf(parentID));
  } else if (type === "session.status") {
    const { sessionID: id, status } = properties;
    started.add(id);
    const wasSpeaking = status.type !== "busy" && speaking.delete(id);
    // OpenCode will append the retry's text to what the failed try had sent.
    if (wasSpeaking && status.type === "retry" && rootOf(id) === id) notify("broken", id, {});
  } else if (type === "session.error") {
    const { sessionID: id, error } = properties;
    if (id && rootOf(id) === id) notify("error", id, { status: error?.data?.statusCode ?? null });
  } else if (type === "message.updated" && properties.info.role === "assistant") {
    outlastSummary(properties.info);
    if (properties.info.time.completed) messages.delete(properties.info.id);
    else messages.set(properties.info.id, properties.info);
  } else if (type === "message.part.updated" && started.has(properties.part.sessionID)) {
    // A fork announces the parts that it copies before it has started, so `started` keeps those
    // out.
    deliver(properties.part);
    reportPart(properties.part);
  } else if (type === "message.part.delta") {
    speaking.add(properties.sessionID);
    return !messages.get(properties.messageID)?.summary;
  } else if (type === "permission.asked") {
    // The ACP side ignores the questions of a session that it did not open.
    properties.sessionID = rootOf(properties.sessionID);
  }
  return true;
}

/** @param {Part} part */
function reportPart(part) {
  // A fork can continue a subagent whose parent is the original session.
  const subagent = subagentOf(part);
  if (subagent && part.type === "tool" && part.state.status === "running") roots.set(subagent, rootOf(part.sessionID));

  const message = messages.get(part.messageID);
  if (part.type !== "step-finish" || !message) return;
  speaking.delete(part.sessionID);
  const { input, output, reasoning, cache } = part.tokens;
  notify("step", part.sessionID, {
    model: `${message.providerID}/${message.modelID}`,
    tokens: { input, output: output + reasoning, cacheRead: cache.read, cacheWrite: cache.write },
    cost: part.cost,
    reason: part.reason,
    isCompaction: message.summary === true,
  });
}
