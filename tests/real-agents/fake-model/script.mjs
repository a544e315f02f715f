// Chooses the fake model's reply from the directives in a conversation.

const DIRECTIVE = /@fake (say|call|insist|cut|filter|fail|hang|tools|recall|repeat)\b[ \t]*([^\n]*)/g;
const RETELLING = "We are going on with a conversation that you had in another session.";
const REMINDER = "In case the task did not reach you";
/**
 * Claude and Gemini add these to the history as model replies after a cancelled turn. They are not counted as replies.
 */
const STAND_INS = ["No response requested.", "[The previous response was interrupted before it completed.]"];

/**
 * Answers to the requests that Gemini CLI makes for itself. An answer is chosen if the request's schema has its first
 * key.
 */
const SIDE_ANSWERS = [
  { complexity_score: 1, complexity_reasoning: "scripted" },
  { model_choice: "flash", reasoning: "scripted" },
  { next_speaker: "user", reasoning: "scripted" },
  { unproductive_state_confidence: 0, unproductive_state_analysis: "scripted" },
];

const texts = (content) =>
  typeof content === "string" ? [content] : (content ?? []).flatMap((part) => part.text ?? []);

/** Reduces any API's messages to user texts and one marker per model reply. */
function timeline(items) {
  const events = [];
  for (const item of items) {
    if (item.type === "agent_message") {
      // Codex gives a subagent its task in this kind of item.
      events.push(...item.content.map((part) => ({ text: part.encrypted_content })));
    } else if (item.role === "user" && texts(item.content).length > 0) {
      events.push(...texts(item.content).map((text) => ({ text })));
    } else if (item.role === "assistant" || item.type?.endsWith("_call")) {
      if (STAND_INS.includes(texts(item.content).join())) continue;
      if (!events.at(-1)?.reply) events.push({ reply: true });
    } else if (item.role !== "system" && item.role !== "developer") {
      events.push({ isToolResult: true });
    }
  }
  return events;
}

/** The text of each tool result in one message, in any API. */
function toolResults(item) {
  if (item.role === "tool") return texts(item.content);
  if (item.type?.endsWith("_call_output")) return texts(item.output);
  const parts = Array.isArray(item.content) ? item.content : [];
  return parts.filter((part) => part.type === "tool_result").flatMap((part) => texts(part.content));
}

export function chooseReply({ items, tools, schema }) {
  // Agents make extra requests for titles and summaries. These quote the prompt, but must not run its directives.
  if (schema?.properties?.title) return { text: JSON.stringify({ title: "Fake title" }) };
  const sideAnswer = SIDE_ANSWERS.find((answer) => schema?.properties?.[Object.keys(answer)[0]]);
  if (sideAnswer) return { text: JSON.stringify(sideAnswer) };
  if (tools.length === 0) return { text: "Fake title" };
  // In its "agent" mode, Codex has a model review an action instead of asking the client.
  if (schema?.properties?.outcome && schema.properties.risk_level) {
    const outcome = JSON.stringify(items).includes("@fake-deny") ? "deny" : "allow";
    return { text: JSON.stringify({ outcome, risk_level: "low", user_authorization: "high", rationale: "scripted" }) };
  }

  const events = timeline(items);
  const directivesOf = ({ text = "" }) => (text.includes(RETELLING) ? [] : [...text.matchAll(DIRECTIVE)]);
  const hasScript = (event) => directivesOf(event).length > 0;
  const scriptOf = (event) => directivesOf(event).map(([line]) => line.trim()).join();
  const isBegun = (reminder, place) => {
    const task = events.slice(0, place).findLastIndex(hasScript);
    return task >= 0 && scriptOf(events[task]) === scriptOf(reminder) && events.slice(task, place).some((event) => event.isToolResult);
  };
  const start = events.findLastIndex((event, place) => hasScript(event) && !(event.text.includes(REMINDER) && isBegun(event, place)));
  if (start < 0) return { text: "ok" };
  const step = events.slice(start).filter((event) => event.reply).length;
  const [, verb, rest] = directivesOf(events[start])[step] ?? [null, "say", "ok"];
  const argument = rest.trim();

  switch (verb) {
    case "call":
    case "insist": {
      const [, wanted, json] = argument.match(/^(\S*)\s*(.*)$/);
      const tool = tools.find((t) => t.name === wanted) ?? tools.find((t) => t.name.endsWith(wanted));
      if (!tool && verb === "insist") return { tool: { name: wanted }, json };
      return tool ? { tool, json: json || "{}" } : { text: `no such tool: ${wanted}` };
    }
    case "fail":
      return ["drop", "end"].includes(argument) ? { text: "partial", drop: argument } : { fail: argument };
    case "cut":
    case "filter":
      return { text: argument, stop: verb };
    case "hang":
      return { text: "working", hang: true };
    case "tools":
      return { text: tools.map((t) => (t.namespace ? `${t.namespace}.${t.name}` : t.name)).join(" ") };
    case "recall":
      return { text: events.slice(0, start).some((e) => e.text?.includes(argument)) ? "seen" : "unseen" };
    case "repeat":
      return { text: items.map(toolResults).findLast((results) => results.length > 0)?.join("\n") ?? "no tool result" };
    default:
      return { text: argument };
  }
}
