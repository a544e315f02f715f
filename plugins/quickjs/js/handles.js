// A REPL's calls. Each has an id such as `c1`, and its promise is a handle.

/** @import { Call, Host, Turns } from "./types.js" */
import { current, owned } from "./cells.js";
import { here, messageOf, refusal } from "./faults.js";
import { encode, show } from "./json.js";
import { cut, render } from "./render.js";
import { forget, inputOf, request, resolve, warnOfNull } from "./requests.js";
import { asHandle } from "./turns.js";
import { worktrees } from "./worktrees.js";

const { defineProperties, entries, fromEntries } = Object;

/**
 * The calls that have not settled, by request.
 * @type {Map<number, Call>}
 */
export const pending = new Map();
/** @type {WeakMap<object, Call>} */
export const callOf = new WeakMap();
let count = 0;

/**
 * @template {object} T
 * @param {T} promise
 * @param {Record<string, unknown>} members
 */
export const withMembers = (promise, members) =>
  defineProperties(promise, fromEntries(entries(members).map(([name, value]) => [name, { value, configurable: true }])));

/**
 * Marks a call as ended.
 * @param {number} id Of its request.
 * @param {"settled" | "failed"} status
 */
export function conclude(id, status) {
  const call = pending.get(id);
  pending.delete(id);
  if (call) call.status = status;
  return call;
}

/** @param {Host} host */
export function calls(host) {
  /**
   * @param {Call["kind"]} kind
   * @param {string} name What a message calls it.
   * @param {Record<string, unknown>} fields
   * @param {{ task?: string, modelSpec?: string }} [about]
   * @param {(id: string) => Record<string, unknown>} [members]
   */
  function start(kind, name, fields, about, members) {
    const [site, id] = [here(), `c${++count}`];
    let promise;
    try {
      const made = request(host[kind], current?.number ?? 0, inputOf(host, { id, ...fields }, site), site);
      /** @type {Call} */
      const call = { ...about, id, kind, status: "pending", promise: (promise = made.promise) };
      pending.set(made.id, call);
      callOf.set(promise, call);
    } catch (error) {
      promise = Promise.reject(refusal(`${name}(): ${messageOf(error)}`));
    }
    return withMembers(promise, { id, ...members?.(id) });
  }

  /**
   * @param {string} op
   * @param {unknown} of
   * @param {Record<string, unknown>} [fields]
   */
  const control = (op, of, fields) => start("control", op, { op, of: show(of), ...fields });

  /**
   * @param {"agent" | "control"} kind
   * @param {string} name
   * @param {Record<string, unknown> & { prompt: string }} fields
   * @param {string} modelSpec
   * @param {unknown} [session] The session to continue, unless the turn opens its own.
   */
  function turn(kind, name, fields, modelSpec, session) {
    const promise = start(kind, name, fields, { task: cut(fields.prompt), modelSpec }, (id) => ({
      steer: (/** @type {unknown} */ prompt, /** @type {unknown} */ options) => control("steer", session ?? id, { prompt, options }),
    }));
    return { id: callOf.get(promise)?.id, promise };
  }

  const { ofSession, ...trees } = worktrees(host, (caller, step) => start("control", caller, { op: "worktree", step }, { task: caller }), owned);

  /**
   * @param {string} modelSpec
   * @returns {Turns}
   */
  const turnsOn = (modelSpec) => ({
    start: (op, of, prompt, options) => turn("control", op, { op, of, prompt, options }, modelSpec, op === "queue" ? of : undefined),
    cancel: (id) => control("cancel", id),
    worktree: ofSession,
  });

  return {
    ...trees,

    /** @param {unknown[]} parameters */
    agent(...parameters) {
      const [spec, prompt, options] = typeof parameters[1] === "string" ? parameters : [undefined, ...parameters];
      if (typeof prompt !== "string" || (spec !== undefined && typeof spec !== "string")) {
        return Promise.reject(refusal("agent() takes (spec, task, options) or (task, options), with strings for the spec and the task"));
      }
      const modelSpec = spec ?? [Object(options).model].flat()[0] ?? "default";
      const fields = spec === undefined ? { prompt, options } : { spec, prompt, options };
      const { id, promise } = turn("agent", "agent", fields, modelSpec);
      return asHandle(turnsOn(modelSpec), promise, id);
    },

    /**
     * @param {unknown} name
     * @param {unknown} [input]
     * @param {unknown} [options]
     */
    tool: (name, input, options) =>
      start("tool", "tool", { name: show(name), input, options }, { task: show(name) }, (id) => ({ cancel: () => control("cancel", id) })),

    checkpoint: withMembers((/** @type {unknown} */ question) => {
      if (typeof question !== "string") return Promise.reject(new TypeError("checkpoint() takes its question as a string"));
      host.log(`checkpoint c${count + 1}: ${render(question)}`);
      return start("checkpoint", "checkpoint", {}, { task: question });
    }, {
      /**
       * @param {unknown} id
       * @param {unknown} value
       */
      answer(id, value) {
        const [number] = [...pending].find(([, call]) => call.kind === "checkpoint" && call.id === id) ?? [];
        if (number === undefined) return false;
        resolve(number, encode(value, "value", warnOfNull(host, here())) ?? "null");
        conclude(number, "settled");
        host.withdraw(number);
        return true;
      },
    }),

    permit: (/** @type {unknown} */ id, /** @type {unknown} */ allow) => control("permit", id, { allow }),
    recall: (/** @type {unknown} */ id) => control("recall", id),
  };
}

/**
 * Gives up on a pending request. From then on, awaiting its handle reads the outcome from the host.
 * @param {number} id Of its request.
 * @param {(id: string) => Promise<unknown>} recall
 */
export function abandon(id, recall) {
  forget(id);
  const call = conclude(id, "failed");
  if (!call) return undefined;
  /** @type {Promise<unknown>["then"]} */
  const then = (onValue, onError) => recall(call.id).then(onValue, onError);
  // `await` uses a promise's own `then` only if it has another constructor.
  return withMembers(call.promise, { constructor: undefined, then });
}
