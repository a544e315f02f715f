// `parallel` and `pipeline`. They run many items at once, and an item that throws becomes `null`
// without failing the others.

/** @import { Host, Place } from "./types.js" */
import { WorkflowError, describe, here, messageOf } from "./faults.js";

/** @param {unknown} value */
function kindOf(value) {
  if (value instanceof Promise) return "a promise";
  if (value === null || value === undefined) return String(value);
  return typeof value === "object" ? "an object" : `a ${typeof value}`;
}

/** The codes of a call that has failed for good, where the script itself is not at fault. */
const CALL_FAILURES = ["AGENT_EXECUTION_ERROR", "SCHEMA_NONCOMPLIANCE", "WORKTREE_ERROR"];
/** The errors that show a mistake in the script itself. */
const MISTAKES = [TypeError, ReferenceError];

/**
 * @param {Host} host
 * @param {boolean} isLenient An error in `CALL_FAILURES` fails only its own item, and a `null` ends an item's stages.
 * @param {(error: unknown) => boolean} [isAlsoFinal] Whether another error also rejects the whole fan-out.
 */
export function combinators(host, isLenient, isAlsoFinal) {
  /**
   * @param {string} name
   * @param {Place} site
   * @param {() => unknown} work
   */
  async function slot(name, site, work) {
    try {
      return await work();
    } catch (error) {
      const isFinal = error instanceof WorkflowError && !error.recoverable;
      if (isFinal && !(isLenient && CALL_FAILURES.includes(error.code))) throw error;
      if (isAlsoFinal?.(error)) throw error;
      const fault = describe(error);
      host.log(`${name} failed: ${messageOf(error)}`);
      const code = fault.code ?? MISTAKES.find((kind) => error instanceof kind)?.name ?? "Error";
      host.warning({ code, message: `${name} failed: ${fault.message}`, places: [...fault.places, site] });
      return null;
    }
  }

  /** @param {unknown} thunks */
  async function parallel(thunks) {
    if (!Array.isArray(thunks)) {
      throw new TypeError(`parallel() takes an array of functions, not ${kindOf(thunks)}`);
    }
    const wrong = thunks.findIndex((thunk) => typeof thunk !== "function");
    if (wrong >= 0) {
      throw new TypeError(
        `parallel() takes functions, but item ${wrong} is ${kindOf(thunks[wrong])}. ` +
          "Write () => agent(…) in place of agent(…)",
      );
    }
    const site = here();
    return Promise.all(thunks.map((thunk, index) => slot(`parallel[${index}]`, site, thunk)));
  }

  /**
   * @param {unknown} items
   * @param {((previous: unknown, item: unknown, index: number) => unknown)[]} stages
   */
  async function pipeline(items, ...stages) {
    if (!Array.isArray(items)) {
      throw new TypeError(`pipeline() takes an array of items first, not ${kindOf(items)}`);
    }
    const wrong = stages.findIndex((stage) => typeof stage !== "function");
    if (wrong >= 0) {
      const kind = kindOf(stages[wrong]);
      throw new TypeError(`pipeline() takes functions as stages, but stage ${wrong} is ${kind}`);
    }
    const site = here();
    return Promise.all(
      Array.from(items, (item, index) =>
        slot(`pipeline[${index}]`, site, async () => {
          let value = item;
          for (const stage of stages) {
            value = await stage(value, item, index);
            if (value === null && isLenient) break;
          }
          return value;
        })),
    );
  }

  return { parallel, pipeline };
}
