// `worktree()` and `merge()`, in a workflow and in a REPL. Each Git step is a call to the host.

/** @import { Host, MergeProgress, Place, Step, Worktree } from "./types.js" */
import { WorkflowError, describe, here, messageOf, refusal } from "./faults.js";
import { show } from "./json.js";

const { defineProperties, freeze } = Object;

/**
 * @param {Host} host
 * @param {Step} step
 * @param {<F extends Function>(callback: F) => F} [owned] What a REPL wraps the script's callbacks in.
 */
export function worktrees(host, step, owned = (callback) => callback) {
  /**
   * Adds `diff()` and `missingEdits` to a worktree. They are not enumerable, so a script can still
   * return the worktree as JSON or pass it on.
   * @param {Promise<unknown>} made
   * @returns {Promise<Worktree>}
   */
  async function hold(made) {
    const tree = /** @type {Worktree | null} */ (await made);
    const diff = () => step("diff", { name: "diff", tree });
    const added = { diff: { value: diff }, missingEdits: { value: freeze(tree?.missingEdits ?? []), enumerable: false } };
    return /** @type {Worktree} */ (tree && freeze(defineProperties(tree, added)));
  }

  /**
   * A new worktree. If its base is another, that one's edits are committed first.
   * @param {string} caller
   * @param {{ name: string, trees?: unknown[], options: unknown }} request
   * @param {Place} site
   */
  async function make(caller, request, site) {
    const { base, phase } = Object(request.options);
    const committed = base && base !== "HEAD" && base !== "working" && step(caller, { name: "commit", tree: base, phase }, site);
    const [lack, tree] = await Promise.all([committed, hold(step(caller, request, site))]);
    if (!lack) return tree;
    const message = `${caller}(): cannot start from that worktree, since ${show(lack)}`;
    throw new WorkflowError({ code: "WORKTREE_ERROR", message, recoverable: false }, site);
  }

  /**
   * @param {Function} resolve
   * @param {object} conflict
   * @param {Place} site
   */
  async function consult(resolve, conflict, site) {
    try {
      const result = await resolve(conflict);
      // A call that has failed gives null.
      if (result === null || result === false) return { failed: `resolve gave ${result}` };
      return result === true ? "vouched" : "returned";
    } catch (error) {
      const { code, message, places } = describe(error);
      host.warning({ code: code ?? "Error", message: `merge(): resolve failed: ${message}`, places: [...places, site] });
      return { failed: `resolve threw: ${messageOf(error)}` };
    }
  }

  /**
   * @param {unknown} trees
   * @param {unknown} [options]
   */
  async function merge(trees, options) {
    const site = here();
    if (!Array.isArray(trees)) throw refusal("merge() takes an array of worktrees first. Is an await missing?");
    if (typeof (options ?? {}) !== "object") throw refusal("merge(): the options must be an object, as in { resolve }");
    const { resolve, ...rest } = /** @type {{ resolve?: unknown, phase?: unknown }} */ (options ?? {});
    if (resolve !== undefined && typeof resolve !== "function") throw refusal("merge(): option `resolve` must be a function");
    const [resolver, { phase }] = [resolve && owned(resolve), rest];
    // A slot of a fan-out that failed is null, and has been reported.
    const sources = [...new Set(trees)].filter((tree) => tree !== null && tree !== undefined);
    /** @param {Record<string, unknown>} fields */
    const ask = (fields) => /** @type {Promise<MergeProgress>} */ (step("merge", { ...fields, phase }, site));
    const into = await make("merge", { name: "start", trees: sources, options: rest }, site);

    const [merged, conflicts] = [/** @type {string[]} */ ([]), /** @type {object[]} */ ([])];
    for (const from of sources) {
      const branch = show(from.branch ?? from);
      const lack = await step("merge", { name: "commit", tree: from, phase }, site);
      /** @type {MergeProgress} */
      const { conflict, reason: refused } = lack ? { reason: show(lack) } : await ask({ name: "merge", into, from, keepsConflict: Boolean(resolver) });
      const { files = [], message = "" } = conflict ?? {};
      let reason = refused;
      if (conflict && resolver) {
        const verdict = await consult(resolver, { worktree: into, branch, files: [...files], message }, site);
        ({ reason } = await ask({ name: "conclude", into, from, conflict, verdict }));
      }
      if (reason === undefined) {
        merged.push(branch);
      } else {
        conflicts.push({ branch, files, reason });
        host.warning({ message: show(`merge() left out ${branch}: ${reason}`), places: [site] });
      }
    }
    return { worktree: into, merged, conflicts };
  }

  return {
    merge,
    worktree: (/** @type {unknown} */ options) => make("worktree", { name: "make", options: options ?? {} }, here()),
    ofSession: (/** @type {unknown} */ of) => hold(step("worktree", { name: "hold", of })),
  };
}
