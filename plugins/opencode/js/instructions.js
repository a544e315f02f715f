// Keeps a session's instructions through a compaction.
//
// OpenCode takes the instructions from the latest user message, and after a compaction it writes a
// user message of its own that has none. So while it compacts, the instructions are added as a
// message, which ends up after the summary.

/**
 * For each session in a turn, the function that adds that message.
 * @type {Map<string, () => Promise<unknown>>}
 */
const reminders = new Map();
/** The summaries that are being written. @type {Set<string>} */
const summaries = new Set();

/**
 * @template T
 * @param {Api} api @param {string} sessionId @param {{ system: string }} prompt The body of the turn's request. @param {() => Promise<T>} run
 */
export async function withInstructions(api, sessionId, prompt, run) {
  const parts = [{ type: "text", text: `These instructions still hold:\n\n${prompt.system}` }];
  const remind = () => api("POST", `/session/${sessionId}/message`, { ...prompt, parts, noReply: true });
  reminders.set(sessionId, remind);
  try {
    return await run();
  } finally {
    if (reminders.get(sessionId) === remind) reminders.delete(sessionId);
  }
}

/** @param {Message} message An assistant's message that has begun or changed. */
export function outlastSummary({ id, sessionID, summary, time }) {
  if (time.completed) summaries.delete(id);
  else if (summary && summaries.size < summaries.add(id).size) reminders.get(sessionID)?.().catch(() => {});
}
