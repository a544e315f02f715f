// The globals of a workflow, and its life from start to result.

/** @import { EntryPoints, Host, Marks, Place } from "./types.js" */
import { combinators } from "./combinators.js";
import { removeClockAndRandomness } from "./determinism.js";
import { WorkflowError, describe, here, threw, unpacked } from "./faults.js";
import { encode, show } from "./json.js";
import { reject, request, resolve } from "./requests.js";

/**
 * @param {Host} host
 * @param {Place} place
 * @returns {(path: string, value: number) => void}
 */
function warnOfNull(host, place) {
  return (path, value) =>
    host.warning({ message: show(`${path} is ${value}, and became null`), places: [place] });
}

/** @param {string} message */
function refuse(message) {
  const failure = { code: "SCRIPT_VALIDATION_ERROR", message, recoverable: false };
  return Promise.reject(new WorkflowError(failure, here()));
}

/**
 * The host checks the prompt and the options.
 * @param {Host} host
 * @param {"agent" | "checkpoint"} kind
 * @param {string} prompt
 * @param {unknown} options
 */
function ask(host, kind, prompt, options) {
  const site = here();
  try {
    const warn = warnOfNull(host, site);
    const optionsJson = encode(options ?? {}, "options", warn) ?? "{}";
    return request(host[kind], `{"prompt":${encode(prompt, "prompt", warn)},"options":${optionsJson}}`, site);
  } catch (error) {
    return refuse(`${kind}(): ${show(error instanceof Error ? error.message : error)}`);
  }
}

/**
 * @param {Host} host
 * @param {string | undefined} args
 * @param {string} cwd
 */
function globals(host, args, cwd) {
  /** @param {string} prefix */
  const printer = (prefix) => (/** @type {unknown[]} */ ...parts) =>
    host.log(prefix + parts.map(show).join(" "));

  return {
    ...combinators(host),
    args: args === undefined ? undefined : JSON.parse(args),
    cwd,
    process: Object.freeze({ cwd: () => cwd }),
    console: {
      log: printer(""),
      info: printer(""),
      warn: printer("[warn] "),
      error: printer("[error] "),
    },

    /** @param {unknown} message */
    log(message) {
      host.log(show(message));
    },

    /** @param {unknown[]} parameters */
    phase(...parameters) {
      const [title, extra] = parameters;
      if (typeof title !== "string" || extra !== undefined) {
        const message = "phase() takes one argument, the title as a string";
        throw new WorkflowError({ code: "SCRIPT_ERROR", message, recoverable: false }, here());
      }
      host.phase(show(title));
    },

    /**
     * @param {unknown} prompt
     * @param {unknown} [options]
     */
    agent(prompt, options) {
      if (typeof prompt === "string") return ask(host, "agent", prompt, options);
      const hint = prompt instanceof Promise ? ". Is an await missing?" : "";
      return refuse(`agent(): the prompt must be a string, not ${show(prompt).slice(0, 80)}${hint}`);
    },

    /**
     * @param {unknown} text
     * @param {unknown} [options]
     */
    checkpoint(text, options) {
      if (typeof text === "string") return ask(host, "checkpoint", text, options);
      return Promise.reject(new TypeError("checkpoint() takes its question as a string"));
    },
  };
}

/**
 * @param {Host} host
 * @param {string | undefined} args As JSON.
 * @param {string} cwd
 * @returns {EntryPoints}
 */
export function install(host, args, cwd) {
  removeClockAndRandomness();
  Object.assign(globalThis, globals(host, args, cwd));

  /** @type {Map<Promise<unknown>, unknown>} */
  const unhandled = new Map();
  /** @type {Place} */
  let lastReturn;
  /** @type {Marks} */
  const marks = {
    threw,
    unpacked,
    returned(offset, value) {
      lastReturn = offset;
      return value;
    },
  };

  /** @param {unknown} value */
  function finish(value) {
    try {
      host.returned(encode(value, "result", warnOfNull(host, lastReturn)));
    } catch (error) {
      host.threw({ message: describe(error).message, places: [lastReturn] });
    }
  }

  return {
    run(body) {
      body(marks)().then(finish, (error) => host.threw(describe(error)));
    },
    resolve,
    reject,
    track(promise, reason, handled) {
      if (handled) unhandled.delete(promise);
      else unhandled.set(promise, reason);
    },
    uncaught: (error) => host.unhandled(describe(error)),
    idle() {
      // One is enough to end a workflow.
      const first = unhandled.values().next();
      if (!first.done) host.unhandled(describe(first.value));
      unhandled.clear();
    },
  };
}
