// Delays. The host keeps the time, and journals each one that ends.

/** @import { Host } from "./types.js" */
import { here } from "./faults.js";
import { forget, request } from "./requests.js";

/**
 * @param {Host} host
 * @param {unknown} delay
 */
export function startTimer(host, delay) {
  const ms = Math.min(Math.max(Math.ceil(Number(delay)) || 0, 0), Number.MAX_SAFE_INTEGER);
  return request(host.timer, 0, `{"ms":${ms}}`, here());
}

/** @param {Host} host */
export function timers(host) {
  /** The request of each timeout that has neither run nor been cleared. @type {Map<unknown, number>} */
  const timeouts = new Map();

  return {
    /** @param {unknown} ms */
    async sleep(ms) {
      await startTimer(host, ms).promise;
    },

    /**
     * @param {unknown} callback
     * @param {unknown} [ms]
     * @param {unknown[]} parameters
     */
    setTimeout(callback, ms, ...parameters) {
      if (typeof callback !== "function") throw new TypeError("setTimeout() takes a function first");
      const { id, promise } = startTimer(host, ms);
      // Handles start at 1, because scripts test them for truthiness.
      const handle = id + 1;
      timeouts.set(handle, id);
      promise.then(() => {
        if (timeouts.delete(handle)) callback(...parameters);
      });
      return handle;
    },

    /** @param {unknown} handle */
    clearTimeout(handle) {
      const id = timeouts.get(handle);
      timeouts.delete(handle);
      if (id !== undefined && forget(id)) host.withdraw(id);
    },
  };
}
