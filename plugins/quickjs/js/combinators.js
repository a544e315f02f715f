// `parallel` and `pipeline`: many things at once, where one mistake costs one slot.

/** @import { Host, Place } from "./types.js" */
import { WorkflowError, describe, here } from "./faults.js";
import { show } from "./json.js";

/** @param {unknown} value */
function kindOf(value) {
  if (value instanceof Promise) return "a promise";
  if (value === null || value === undefined) return String(value);
  return typeof value === "object" ? "an object" : `a ${typeof value}`;
}

/** @param {Host} host */
export function combinators(host) {
  /**
   * @param {string} name
   * @param {Place} site
   * @param {() => unknown} work
   */
  async function slot(name, site, work) {
    try {
      return await work();
    } catch (error) {
      if (error instanceof WorkflowError && !error.recoverable) throw error;
      const fault = describe(error);
      host.log(`${name} failed: ${show(error instanceof Error ? error.message : error)}`);
      host.warning({ message: `${name} failed: ${fault.message}`, places: [...fault.places, site] });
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
          for (const stage of stages) value = await stage(value, item, index);
          return value;
        })),
    );
  }

  return { parallel, pipeline };
}
