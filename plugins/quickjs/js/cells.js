// The cells of a REPL that have not ended, and which of them is running.
//
// Every `await` that was typed passes through `suspend` and `resume`. So a cell owns the awaits of
// the functions that it calls too, and ending it means that none of them goes on.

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
 * For a function that the library will call after an await of its own. Any other value is left for it to refuse.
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
 * What a `for await` reads.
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
 * What was thrown, and where. A line of an earlier cell says which.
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
    // `render` has said so.
  }
  const frames = host.frames(stack.toWellFormed()).slice(0, MOST_FRAMES);
  const lines = frames.map(([source, line, column]) => `\n    at <repl>:${line}:${column}${source === cell ? "" : ` (eval ${source})`}`);
  return `Uncaught ${text}${lines.join("")}`.toWellFormed();
}
