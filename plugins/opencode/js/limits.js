// Holds OpenCode's sessions to the limits on tools.
//
// A session's own permission rules beat those of every agent, and a subagent inherits the denials
// among them. So a list of allowed tools becomes denials of all others, which also leaves the
// user's rules for the allowed tools as they are.

/* global crypto */

import { ANY_TOOL, toolOf } from "./answers.js";

/** The tools of agentprism's own MCP servers, which run without a question. */
const OURS = ["structured_output_*", "host_tools_*"];
/** These tools have no permission of their own name. `invalid` answers a call of an unknown tool. */
const UNNAMED = ["write", "apply_patch", "invalid"];
/** OpenCode replaces every other character in the name of an MCP tool. */
const CHARACTERS = [..."abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"];
/**
 * A made-up tool name that is always denied. A session with that rule got its rules from this
 * process.
 */
const MARK = `agentprism-${crypto.randomUUID()}`;

/** The sessions whose earlier subagents have the rules. @type {Set<string>} */
const prepared = new Set();
/** The sessions that have the mark. @type {Set<string>} */
const marked = new Set();

/** @param {string[]} list @param {string} name */
const covers = (list, name) => list.some((one) => (one.endsWith("*") ? name.startsWith(one.slice(0, -1)) : one === name));

/**
 * Patterns for all the names that start with `prefix` and are not allowed. OpenCode lists no
 * MCP server's tools, and its patterns cannot say "except", so this branches at each character.
 * @param {string[]} allow @param {string} prefix @returns {string[]}
 */
function others(allow, prefix) {
  if (covers(allow, `${prefix}*`)) return [];
  if (!allow.some((name) => name.startsWith(prefix))) return [`${prefix}*`];
  const longer = CHARACTERS.flatMap((character) => others(allow, prefix + character));
  return allow.includes(prefix) ? longer : [prefix, ...longer];
}

/** @param {string[]} allow @param {Api} api */
async function unlisted(allow, api) {
  /** @type {[string[], object]} */
  const [tools, servers] = await Promise.all([api("GET", "/experimental/tool/ids"), api("GET", "/mcp")]);
  return [
    ...["edit", ...tools].filter((name) => !UNNAMED.includes(name) && !covers(allow, name)),
    ...Object.keys(servers).flatMap((name) => others(allow, `${name.replace(/[^\w-]/g, "_")}_`)),
  ];
}

/** @param {Limits} limits */
const isLimited = ({ allow, deny }) => allow !== null || deny.length > 0;

/**
 * Returns the body of a request that starts a turn, with the limits in force.
 * @param {Limits} limits @param {Api} api @param {string} sessionId @param {string} action @param {object} body
 * @param {OutputServer | null} output The one tool for answers that the session may see.
 */
export async function limit(limits, api, sessionId, action, body, output) {
  const denied = [MARK, ANY_TOOL, ...limits.deny, ...(limits.allow ? await unlisted([...limits.allow, ...OURS], api) : [])];
  const permission = denied.map((name) => ({ permission: name, pattern: "*", action: "deny" }));

  if (isLimited(limits) && !prepared.has(sessionId)) {
    // The model can continue a subagent from an earlier process, which would not inherit the new
    // rules.
    /** @type {{parts: Part[]}[]} */
    const messages = await api("GET", `/session/${sessionId}/message`);
    for (const id of new Set(messages.flatMap(({ parts }) => parts.flatMap((part) => subagentOf(part) ?? [])))) {
      // The subagent may have been deleted. If it runs without the rules, `enforce` stops it.
      await api("PATCH", `/session/${id}`, { permission }).catch(() => {});
    }
    prepared.add(sessionId);
  }

  if (action !== "message") {
    await api("PATCH", `/session/${sessionId}`, { permission });
    return body;
  }
  // A prompt's `tools` replace the session's rules, including any from an earlier process. The last
  // match wins.
  const tools = new Map(OURS.map((name) => [name, true]));
  for (const name of denied) {
    tools.delete(name);
    tools.set(name, false);
  }
  if (output) tools.set(toolOf(output), true);
  return { ...body, tools: Object.fromEntries(tools) };
}

/** The session that this part runs as a subagent, if any. @param {Part} part */
export const subagentOf = (part) => (part.type === "tool" && part.tool === "task" ? part.state.metadata?.sessionId : undefined);

/**
 * Acts on an event, and returns whether that settles it.
 * @param {Limits} limits @param {Api} api @param {ServerEvent} event
 */
export function enforce(limits, api, { type, properties }) {
  if (type === "session.created" || type === "session.updated") {
    if (properties.info.permission?.some((rule) => rule.permission === MARK)) marked.add(properties.info.id);
  } else if (type === "session.status" && properties.status.type === "busy") {
    // The model can name any stored session as the subagent to continue, and a plugin can start its own.
    if (isLimited(limits) && !marked.has(properties.sessionID)) api("POST", `/session/${properties.sessionID}/abort`).catch(() => {});
  } else if (type === "permission.asked" && covers(OURS, properties.permission)) {
    // A subagent does not inherit allow rules, so it asks before it uses our own tools.
    api("POST", `/permission/${properties.id}/reply`, { reply: "once" }).catch(() => {});
    return true;
  }
  return false;
}
