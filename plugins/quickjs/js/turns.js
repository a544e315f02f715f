// The members that make the promise of an agent's turn a handle, in a workflow and in a REPL.

/** @import { Handle, Turns } from "./types.js" */
import { refusal } from "./faults.js";
import { show } from "./json.js";

const { create, setPrototypeOf } = Object;

/** @type {WeakMap<object, Handle>} */
const handles = new WeakMap();

/**
 * What is wrong with a prompt, if it is no string.
 * @param {unknown} prompt
 */
export function notText(prompt) {
  return `not ${show(prompt).slice(0, 80)}${prompt instanceof Promise ? ". Is an await missing?" : ""}`;
}

/**
 * @param {"queue" | "fork"} op
 * @returns {(handle: Handle) => (prompt: unknown, options?: unknown) => Promise<unknown>}
 */
const goOn = (op) => (handle) => (prompt, options) => {
  const { turns, session, refusal: rejected } = handle;
  if (typeof prompt !== "string") return refused(turns, Promise.reject(refusal(`${op}() takes a string, ${notText(prompt)}`)));
  if (session === undefined) return refused(turns, Promise.resolve(rejected).then(() => {}));
  const { id, promise } = turns.start(op, session, prompt, options);
  return asHandle(turns, promise, id, op === "queue" && id !== undefined ? session : id);
};

/**
 * Defines a handle's member on a shared prototype, because a fan-out makes thousands of handles.
 * The getter binds the member, so it still works when destructured.
 * @param {(handle: Handle) => unknown} bind
 * @returns {PropertyDescriptor}
 */
const member = (bind) => ({
  /** @this {object} */
  get() {
    const handle = handles.get(this);
    return handle && bind(handle);
  },
});

const HANDLE = create(Promise.prototype, {
  queue: member(goOn("queue")),
  fork: member(goOn("fork")),
  cancel: member(({ turns, id }) => () => (id === undefined ? Promise.resolve("idle") : turns.cancel(id))),
  worktree: member((handle) => (handle.worktree ??= handle.session === undefined ? handle.refusal : handle.turns.worktree(handle.session))),
});

/**
 * @param {Turns} turns
 * @param {Promise<unknown>} promise
 * @param {Handle["id"]} id
 * @param {Handle["session"]} [session] The id of its session's first turn, if that is another.
 * @returns {Promise<unknown>}
 */
export function asHandle(turns, promise, id, session = id) {
  handles.set(promise, id === undefined ? { turns, refusal: promise } : { turns, id, session });
  return setPrototypeOf(promise, HANDLE);
}

/**
 * The handle of a call that never reached the host. Its follow-ups and forks fail with the same
 * error.
 * @param {Turns} turns
 * @param {Promise<unknown>} rejected
 */
export const refused = (turns, rejected) => asHandle(turns, rejected, undefined);
