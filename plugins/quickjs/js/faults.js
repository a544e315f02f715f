// Errors from the host, and where in the script any thrown value came from.

/** @import { Details, Fault, Host, Mark, Place } from "./types.js" */
import { show } from "./json.js";

export class WorkflowError extends Error {
  /** @type {Place} */
  #site;

  /**
   * @param {{ code: string, message: string, recoverable: boolean, agentLabel?: string, details?: Details, output?: string }} failure
   * @param {Place} site Where the script made the request that failed.
   */
  constructor({ code, message, recoverable, agentLabel, details, output }, site) {
    super(message);
    this.name = "WorkflowError";
    this.code = code;
    this.recoverable = recoverable;
    if (agentLabel !== undefined) this.agentLabel = agentLabel;
    if (details !== undefined) this.details = details;
    if (output !== undefined) this.output = output;
    this.#site = site;
  }

  /** @param {WorkflowError} error */
  static siteOf(error) {
    return #site in error ? error.#site : undefined;
  }
}

/** @type {WeakMap<object, Mark>} */
const objectThrows = new WeakMap();
/** @type {{ value: unknown, mark: Mark } | undefined} */
let lastPrimitiveThrow;

/**
 * Notes which `throw` statement first threw a value.
 * @template T
 * @param {Mark} mark
 * @param {T} value
 */
export function threw(mark, value) {
  if (typeof value !== "object" || value === null) lastPrimitiveThrow = { value, mark };
  else if (!objectThrows.has(value)) objectThrows.set(value, mark);
  return value;
}

/**
 * Throws an error with a position if the script destructures or loops over `null`, which is what a
 * failed call returns. QuickJS's own error for that has no position.
 * @template T
 * @param {Mark} mark
 * @param {T} value
 */
export function unpacked(mark, value) {
  if (value !== null && value !== undefined) return value;
  throw threw(mark, new TypeError(`cannot destructure or loop over ${value}`));
}

/** @param {unknown} value */
function throwSite(value) {
  if (typeof value === "object" && value !== null) return objectThrows.get(value);
  return Object.is(lastPrimitiveThrow?.value, value) ? lastPrimitiveThrow?.mark : undefined;
}

/**
 * The error for a call that is written wrongly.
 * @param {string} message
 */
export function refusal(message) {
  return new WorkflowError({ code: "SCRIPT_VALIDATION_ERROR", message, recoverable: false }, here());
}

/** @param {unknown} error */
export const messageOf = (error) => show(error instanceof Error ? error.message : error);

/** Captures the stack, from which the host finds the script's innermost call. */
export function here() {
  return new Error().stack;
}

/** @type {Host["suspectCallees"] | undefined} */
let suspectCallees;

/** @param {Host} host */
export function nameCalleesWith(host) {
  suspectCallees = host.suspectCallees;
}

/** @param {string} path Such as `JSON.parse`. */
function isGlobalFunction(path) {
  return typeof path.split(".").reduce((/** @type {any} */ owner, key) => owner?.[key], globalThis) === "function";
}

/**
 * QuickJS says only "not a function". This adds what was called to the message.
 * @param {Error} error
 */
function nameCallee(error) {
  if (!(error instanceof TypeError) || error.message !== "not a function") return;
  const suspects = suspectCallees?.((error.stack ?? "").toWellFormed()) ?? [];
  const names = suspects.filter(([callee, isDeclared]) => isDeclared || !isGlobalFunction(callee));
  if (names.length > 0) error.message = `${names.map(([callee]) => callee).join(" or ")} is not a function`;
}

/**
 * Describes whatever was thrown, even a value whose getters throw.
 * @param {unknown} error
 * @returns {Fault}
 */
export function describe(error) {
  try {
    if (error instanceof WorkflowError) {
      const places = [WorkflowError.siteOf(error)];
      return { code: show(error.code), message: show(error.message), places };
    }
    if (error instanceof Error) {
      nameCallee(error);
      return { message: show(error), places: [throwSite(error), error.stack] };
    }
    return { message: `Uncaught ${show(error)}`, places: [throwSite(error)] };
  } catch {
    return { message: "Uncaught value that cannot be read", places: [throwSite(error)] };
  }
}
