// How a REPL shows values: briefly, and without running a getter.

import { WorkflowError } from "./faults.js";

const MOST_DEPTH = 2;
const MOST_ENTRIES = 20;
const MOST_CHARACTERS = 200;
const NAMED_KINDS = [Promise, Date, RegExp, Map, Set, WeakMap, WeakSet, ArrayBuffer];
const { getOwnPropertyDescriptor, keys } = Object;
const { stringify } = JSON;

/** @param {string} text */
export const cut = (text) => (text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}…` : text);

/** @param {string} text */
const quote = (text) => `'${stringify(cut(text)).slice(1, -1).replaceAll('\\"', '"').replaceAll("'", "\\'")}'`;

/**
 * An error's name and message, followed by the call if it is an agent's error.
 * @param {Error} error
 */
export function headline(error) {
  const { callId, backend } = (error instanceof WorkflowError && error.details) || {};
  return [`${error.name}: ${error.message}`, backend ? ` (call ${callId} on backend ${backend})` : ""];
}

/**
 * @param {object} holder
 * @param {string} key
 * @param {object[]} parents
 */
function entry(holder, key, parents) {
  const found = getOwnPropertyDescriptor(holder, key);
  return found?.get ? "(getter)" : nested(found?.value, parents);
}

/**
 * @param {object} value
 * @param {object[]} parents
 */
function container(value, parents) {
  const isArray = Array.isArray(value);
  if (parents.length >= MOST_DEPTH || parents.includes(value)) return isArray ? "[…]" : "{…}";
  const inside = [...parents, value];
  const names = isArray ? Array.from({ length: Math.min(value.length, MOST_ENTRIES) }, (_, index) => `${index}`) : keys(value);
  const label = (/** @type {string} */ key) => (isArray ? "" : `${/^[\w$]+$/.test(key) ? cut(key) : quote(key)}: `);
  const shown = names.slice(0, MOST_ENTRIES).map((key) => label(key) + entry(value, key, inside));
  const more = (isArray ? value.length : names.length) - shown.length;
  const text = [...shown, ...(more > 0 ? [`… +${more} more`] : [])].join(", ");
  return isArray ? `[${text}]` : `{${text}}`;
}

/**
 * @param {unknown} value
 * @param {object[]} parents
 * @returns {string}
 */
function nested(value, parents) {
  if (typeof value === "string") return quote(value);
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "symbol") return "Symbol";
  if (typeof value === "function") return `ƒ ${value.name}()`;
  if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
  if (value instanceof Error) return headline(value).map(cut).join("");
  // Compare tags, because `instanceof` would trigger the lazy loading of these classes.
  const tag = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (tag === "URL" || tag === "URLSearchParams") return `${tag} ${quote(String(value))}`;
  if (ArrayBuffer.isView(value)) return "TypedArray";
  return NAMED_KINDS.find((kind) => value instanceof kind)?.name ?? container(value, parents);
}

/** @param {unknown} value */
export function render(value) {
  try {
    return (typeof value === "string" ? value : nested(value, [])).toWellFormed();
  } catch {
    return "(a value that cannot be read)";
  }
}
