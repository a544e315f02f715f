// The globals that each workflow gets its own copy of, so that the host knows which workflow made a
// call.

/** @import { Agent, Host, Mark, Place, Turns, Unit } from "./types.js" */
import { combinators } from "./combinators.js";
import { WorkflowError, here, messageOf, refusal, threw } from "./faults.js";
import { panels } from "./helpers.js";
import { encode, show } from "./json.js";
import { compiled, evaluate } from "./modules.js";
import { inputOf, request, warnOfNull } from "./requests.js";
import { asHandle, notText, refused } from "./turns.js";
import { worktrees } from "./worktrees.js";

const { parse } = JSON;

/**
 * Runs a workflow, and resolves to its result as JSON.
 * @param {Host} host
 * @param {Unit} workflow
 * @param {object} globals
 */
export async function execute(host, workflow, globals) {
  /** @type {Mark | undefined} */
  let lastReturn;
  const value = await evaluate(host, workflow, globals, (mark) => (lastReturn = mark));
  try {
    return encode(value, "result", warnOfNull(host, lastReturn));
  } catch (error) {
    throw lastReturn ? threw(lastReturn, error) : error;
  }
}

/**
 * @param {Host} host
 * @param {string} dialect
 * @param {number} program
 * @param {string | undefined} args As JSON.
 */
export function ownGlobals(host, dialect, program, args) {
  const { parallel, pipeline } = combinators(host, dialect === "claude");

  /**
   * The host checks the arguments.
   * @param {"agent" | "checkpoint" | "control" | "tool"} kind
   * @param {Record<string, unknown>} fields
   * @param {string} [name] What a message calls it.
   * @param {Place} [site]
   * @returns {{ id?: number, promise: Promise<unknown> }}
   */
  function ask(kind, fields, name = kind, site = here()) {
    try {
      return request(host[kind], program, inputOf(host, fields, site), site);
    } catch (error) {
      return { promise: Promise.reject(refusal(`${name}(): ${messageOf(error)}`)) };
    }
  }

  const { ofSession, ...trees } = worktrees(host, (caller, step, site) => ask("control", { op: "worktree", step }, caller, site).promise);

  /** @type {Turns} */
  const turns = {
    start: (op, of, prompt, options) => ask("control", { op, of, prompt, options }, op),
    cancel: (of) => ask("control", { op: "cancel", of }).promise,
    worktree: ofSession,
  };

  /** @type {Agent} */
  function agent(prompt, options) {
    if (typeof prompt !== "string") {
      return refused(turns, Promise.reject(refusal(`agent(): the prompt must be a string, ${notText(prompt)}`)));
    }
    const { id, promise } = ask("agent", { prompt, options });
    return asHandle(turns, promise, id);
  }

  return {
    args: args === undefined ? undefined : parse(args),
    agent,
    parallel,
    pipeline,
    ...panels(agent, parallel),
    ...trees,

    /**
     * @param {unknown} text
     * @param {unknown} [options]
     */
    checkpoint(text, options) {
      if (typeof text === "string") return ask("checkpoint", { prompt: text, options }).promise;
      return Promise.reject(new TypeError("checkpoint() takes its question as a string"));
    },

    /**
     * @param {unknown} name
     * @param {unknown} [input]
     * @param {unknown} [options]
     */
    tool(name, input, options) {
      if (typeof name === "string") return ask("tool", { name, input, options }).promise;
      return Promise.reject(refusal('tool() takes the name of a tool first, such as "workspace.read"'));
    },

    /** @param {unknown[]} parameters */
    phase(...parameters) {
      const [title, extra] = parameters;
      if (typeof title !== "string" || extra !== undefined) {
        const message = "phase() takes one argument, the title as a string";
        throw new WorkflowError({ code: "SCRIPT_ERROR", message, recoverable: false }, here());
      }
      host.phase(program, show(title));
    },

    /**
     * @param {unknown} target
     * @param {unknown} [childArgs]
     */
    async workflow(target, childArgs) {
      const site = here();
      let input, argsJson;
      try {
        const warn = warnOfNull(host, site);
        input = encode(targetOf(target), "target", warn) ?? "null";
        argsJson = encode(childArgs, "args", warn);
      } catch (error) {
        throw refusal(`workflow(): ${messageOf(error)}`);
      }
      const { id, promise } = request(host.workflow, program, input, site);
      const { source, text, checksArgs, dialect: childDialect } =
        /** @type {{ source: number, text: string | null, checksArgs: boolean, dialect: string }} */ (await promise);
      const child = compiled(host, source, text ?? undefined);
      if (checksArgs) {
        const question = `{"argsOf":{"source":${source}${argsJson === undefined ? "" : `,"args":${argsJson}`}}}`;
        const checked = /** @type {{ args: string | null }} */ (await request(host.workflow, program, question, site).promise);
        argsJson = checked.args ?? undefined;
      }
      const json = await execute(host, child, ownGlobals(host, childDialect, id + 1, argsJson));
      return json === undefined ? undefined : parse(json);
    },
  };
}

/**
 * Tells a script's text, a path and a name apart: every script contains a brace, and no name
 * contains a slash.
 * @param {unknown} target
 */
function targetOf(target) {
  if (typeof target !== "string") return target;
  if (/[{\n]/.test(target)) return { script: target };
  return target.includes("/") ? { scriptPath: target } : { name: target };
}
