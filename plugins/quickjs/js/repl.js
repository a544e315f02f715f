// The globals of a REPL's workspace, and the life of its cells.

/** @import { Cell, Hooks, Host, Observed, WorkspaceEntryPoints } from "./types.js" */
import { attribute, bindings, declare, lockBuiltIns, unlock } from "./bindings.js";
import { breakCell, current, enter, iterate, open, owned, resume, suspend, uncaught } from "./cells.js";
import { combinators } from "./combinators.js";
import { here, nameCalleesWith } from "./faults.js";
import { abandon, calls, conclude, pending } from "./handles.js";
import { gate, loopUntilDry, panels, retry } from "./helpers.js";
import { installLocales } from "./locales.js";
import { cut, render } from "./render.js";
import { reject, request, resolve } from "./requests.js";
import { startTimer } from "./timers.js";

const { parse, stringify } = JSON;

/** What started the step that is running. @type {[provenance: string, task: string | null]} */
let cause = ["", null];
/** What `sleep` has returned and not yet settled, by request. @type {Map<number, Promise<void>>} */
const sleeps = new Map();

/** @param {Host} host */
const requestReset = (host) => request(host.control, 0, '{"op":"reset"}', here());

/** @param {Host} host */
function globals(host) {
  const own = calls(host);
  const fanOuts = combinators({ ...host, log() {} }, false, (error) => Object(error).recoverable === false);
  const { verify, judgePanel } = panels(own.agent, fanOuts.parallel);
  const printer = (/** @type {string} */ prefix) => (/** @type {unknown[]} */ ...parts) => host.log(prefix + parts.map(render).join(" "));
  const observe = () => /** @type {Observed} */ (parse(host.observe()));
  const waiting = (/** @type {boolean} */ onPerson) => [...pending.values()].filter((call) => (call.kind === "checkpoint") === onPerson);

  return {
    ...own,
    ...fanOuts,
    /** @type {typeof fanOuts.pipeline} */
    pipeline: (items, ...stages) => fanOuts.pipeline(items, ...stages.map(owned)),
    /** @type {typeof gate} */
    gate: (produce, check, options) => gate(owned(produce), owned(check), options),
    /** @type {typeof retry} */
    retry: (produce, options) => retry(owned(produce), options),
    verify,
    judgePanel,
    console: { log: printer(""), info: printer("info: "), warn: printer("warn: "), error: printer("error: "), debug: printer("debug: ") },
    /** @type {unknown} */
    _: undefined,

    /** @param {Parameters<typeof loopUntilDry>[0]} options */
    async loopUntilDry(options) {
      const [key, seen] = [options?.key ?? stringify, new Set()];
      return (await loopUntilDry({ ...options, round: owned(options?.round) })).filter((item) => seen.size < seen.add(key(item)).size);
    },

    /** @param {unknown} ms */
    sleep(ms) {
      if (typeof ms !== "number" || !(ms >= 0 && ms < Infinity)) {
        return Promise.reject(new TypeError("sleep() takes a finite number of milliseconds that is not negative"));
      }
      const { id, promise } = startTimer(host, ms);
      const slept = promise.then(() => {});
      sleeps.set(id, slept);
      return slept;
    },

    agents() {
      const { sessions } = observe();
      // Add the sessions that this step has made, which the host does not know of yet.
      const unheard = waiting(false).filter((call) => call.modelSpec !== undefined && !(call.id in sessions));
      const rows = unheard.map(({ id, modelSpec, task }) => ({ callId: id, modelSpec, task, state: "queued", supportsSteering: false, queuedTurns: 0 }));
      return [...Object.values(sessions), ...rows].sort((one, other) => Number(one.callId.slice(1)) - Number(other.callId.slice(1)));
    },

    workspace() {
      attribute(host.changedNames(), ...cause);
      return {
        bindings: bindings(),
        inFlight: waiting(false).map((call) => call.id),
        checkpoints: waiting(true).map(({ id, task }) => ({ id, question: task })),
        diagnostics: observe().diagnostics,
      };
    },

    reset() {
      if (current && open.has(current.number)) current.resets = true;
      else requestReset(host);
    },
  };
}

/**
 * @param {Host} host
 * @returns {WorkspaceEntryPoints}
 */
export function install(host) {
  installLocales(host);
  nameCalleesWith(host);
  /** @type {Hooks} */
  const hooks = { declare, unlock, suspend, resume, iterate };
  lockBuiltIns();
  Object.defineProperty(globalThis, "__repl", { value: hooks });
  // Our globals go on the prototype, so a cell may shadow any of them, and deleting its own
  // declaration restores ours.
  const shared = globals(host);
  Object.setPrototypeOf(globalThis, shared);

  /** @type {Map<Promise<unknown>, unknown>} */
  const unhandled = new Map();

  /**
   * @param {number} number
   * @param {boolean} isValue
   * @param {unknown} value
   */
  function finish(number, isValue, value) {
    const cell = open.get(number);
    if (!cell) return;
    open.delete(number);
    if (isValue) shared._ = value;
    host.ended(number, isValue, isValue ? render(value) : uncaught(host, value, number));
    if (cell.resets) requestReset(host);
  }

  /**
   * @param {number} id
   * @param {"settled" | "failed"} status
   */
  function arrive(id, status) {
    const call = conclude(id, status);
    sleeps.delete(id);
    cause = call ? [`worker ${call.id}`, call.task === undefined ? null : cut(call.task)] : ["timer", null];
  }

  return {
    account() {},
    begin(number) {
      /** @type {Cell} */
      const cell = { number, awaited: new Set(), isBroken: false, resets: false };
      open.set(number, cell);
      enter(cell);
      cause = [`eval ${number}`, null];
    },
    follow(number, promise) {
      promise.then(({ value }) => finish(number, true, value), (error) => finish(number, false, error));
    },
    refuse: (number, error) => finish(number, false, error),
    resolve(id, json) {
      arrive(id, "settled");
      resolve(id, json);
    },
    reject(id, ...failure) {
      arrive(id, "failed");
      reject(id, ...failure);
    },
    interrupt: () => open.forEach((cell) => breakCell(host, cell, "was interrupted")),
    abandon(id) {
      const handle = abandon(id, shared.recall) ?? sleeps.get(id);
      sleeps.delete(id);
      for (const cell of open.values()) {
        if (handle && cell.awaited.has(handle)) breakCell(host, cell, "has ended, since it awaited that");
      }
    },
    track(promise, reason, handled) {
      if (handled) unhandled.delete(promise);
      else unhandled.set(promise, reason);
    },
    uncaught: (error) => host.log(uncaught(host, error)),
    idle() {
      unhandled.forEach((reason) => host.log(uncaught(host, reason)));
      unhandled.clear();
      enter(undefined);
      attribute(host.changedNames(), ...cause);
    },
  };
}
