// Tracks the REPL cells that have not ended, and which of them is running.
//
// Every `await` in the user's code passes through `suspend` and `resume`. So a cell also owns the
// awaits in the functions that it calls, and ending the cell stops all of them from resuming.

/** @import { Cell, Host, Resumption } from "./types.js" */
import { WorkflowError, describe } from "./faults.js";
import { headline, render } from "./render.js";

const MOST_FRAMES = 5;
const OwnPromise = Promise;

/** @type {Map<number, Cell>} */
export const open = new Map();
/** @type {Cell | undefined} */
export let current;

/** @param {Cell | undefined} cell */
export function enter(cell) {
  current = cell;
}

/** @param {unknown} awaited */
export function suspend(awaited) {
  const cell = current;
  cell?.awaited.add(awaited);
  return new OwnPromise((resolve) => {
    const wake = (/** @type {boolean} */ isValue) => (/** @type {unknown} */ value) => {
      cell?.awaited.delete(awaited);
      if (!cell?.isBroken) resolve({ cell, isValue, value });
    };
    OwnPromise.resolve(awaited).then(wake(true), wake(false));
  });
}

/** @param {Resumption} resumption */
export function resume({ cell, isValue, value }) {
  current = cell;
  if (isValue) return value;
  throw value;
}

/**
 * Binds a callback to the current cell, for library code that calls it after an await of its own. A
 * value that is not a function is returned as it is, for the library to refuse.
 * @template T
 * @param {T} callback
 * @returns {T}
 */
export function owned(callback) {
  const cell = current;
  if (typeof callback !== "function") return callback;
  return /** @type {T} */ ((/** @type {unknown[]} */ ...parameters) => {
    if (cell?.isBroken) return new OwnPromise(() => {});
    current = cell;
    return callback(...parameters);
  });
}

/**
 * Wraps the source of a `for await`, so that the loop stops when its cell is ended.
 * @param {AsyncIterable<unknown>} source
 */
export async function* iterate(source) {
  const admit = owned(() => {});
  for await (const item of source) {
    await admit();
    yield item;
  }
}

/**
 * @param {Host} host
 * @param {Cell} cell
 * @param {string} reason
 */
export function breakCell(host, cell, reason) {
  cell.isBroken = true;
  open.delete(cell.number);
  host.ended(cell.number, false, `eval ${cell.number} ${reason}`);
}

/**
 * Formats an uncaught value with its stack. A frame from an earlier cell names that cell.
 * @param {Host} host
 * @param {unknown} error
 * @param {number} [cell]
 */
export function uncaught(host, error, cell) {
  const stack = describe(error).places.find((place) => typeof place === "string") ?? "";
  let text = render(error);
  try {
    if (error instanceof Error) text = headline(error).join("") + (error instanceof WorkflowError ? ` [${error.code}]` : "");
  } catch {
    // The error cannot be read, so keep the text from `render`.
  }
  const frames = host.frames(stack.toWellFormed()).slice(0, MOST_FRAMES);
  const lines = frames.map(([source, line, column]) => `\n    at <repl>:${line}:${column}${source === cell ? "" : ` (eval ${source})`}`);
  return `Uncaught ${text}${lines.join("")}`.toWellFormed();
}
