// Keeps a session's instructions through a compaction.
//
// OpenCode takes them from the latest user's message, and after a compaction it writes one of its own
// that has none. So while it compacts, they are added as a message, which the summary then precedes.

/** What adds that message, for each session that is in a turn. @type {Map<string, () => Promise<unknown>>} */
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

/** @param {Message} message One of an assistant's, which has begun or changed. */
export function outlastSummary({ id, sessionID, summary, time }) {
  if (time.completed) summaries.delete(id);
  else if (summary && summaries.size < summaries.add(id).size) reminders.get(sessionID)?.().catch(() => {});
}
