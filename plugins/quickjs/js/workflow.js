// The globals of a workflow, and its life from start to result.

/** @import { EntryPoints, Host } from "./types.js" */
import { execute, ownGlobals } from "./calls.js";
import { removeClockAndRandomness } from "./determinism.js";
import { describe, nameCalleesWith } from "./faults.js";
import { gate, loopUntilDry, retry } from "./helpers.js";
import { show } from "./json.js";
import { installLocales } from "./locales.js";
import { reject, resolve } from "./requests.js";
import { timers } from "./timers.js";

/** @type {{ spent: number, total: number | null }} */
let tokens = { spent: 0, total: null };

const budget = Object.freeze({
  get total() {
    return tokens.total;
  },
  spent: () => tokens.spent,
  remaining: () => Math.max((tokens.total ?? Infinity) - tokens.spent, 0),
});

/**
 * The globals that a child workflow shares with its parent.
 * @param {Host} host
 * @param {string} cwd
 */
function sharedGlobals(host, cwd) {
  /** @param {string} prefix */
  const printer = (prefix) => (/** @type {unknown[]} */ ...parts) =>
    host.log(prefix + parts.map(show).join(" "));

  return {
    ...timers(host),
    budget,
    gate,
    loopUntilDry,
    retry,
    cwd,
    process: Object.freeze({ cwd: () => cwd }),
    console: {
      log: printer(""),
      info: printer(""),
      warn: printer("[warn] "),
      error: printer("[error] "),
    },
    log: printer(""),
  };
}

/**
 * @param {Host} host
 * @param {string | undefined} args As JSON.
 * @param {string} cwd
 * @param {string} dialect
 * @returns {EntryPoints}
 */
export function install(host, args, cwd, dialect) {
  removeClockAndRandomness();
  installLocales(host);
  nameCalleesWith(host);
  const own = ownGlobals(host, dialect, 0, args);
  Object.assign(globalThis, sharedGlobals(host, cwd), own);

  /** @type {Map<Promise<unknown>, unknown>} */
  const unhandled = new Map();

  return {
    account(spent, total) {
      tokens = { spent, total: total ?? null };
    },
    run(workflow) {
      execute(host, workflow, own).then(host.returned, (error) => host.threw(describe(error)));
    },
    resolve,
    reject,
    track(promise, reason, handled) {
      if (handled) unhandled.delete(promise);
      else unhandled.set(promise, reason);
    },
    uncaught: (error) => host.unhandled(describe(error)),
    idle() {
      // Report only the first rejection, since it ends the workflow.
      const first = unhandled.values().next();
      if (!first.done) host.unhandled(describe(first.value));
      unhandled.clear();
    },
  };
}
