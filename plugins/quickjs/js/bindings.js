// The names that a REPL's cells have declared. They are own properties of the global object.

import { callOf } from "./handles.js";

const MOST_MEASURED = 100_000;
const BUILT_IN = "is built in. Choose another name";
const { entries, getOwnPropertyDescriptor, keys } = Object;
const { defineProperty } = Reflect;

/** The getters that stand for constants. @type {WeakSet<object>} */
const constants = new WeakSet();
/** @type {Map<string, { value: unknown, provenance: string, task: string | null }>} */
const known = new Map();

/**
 * Reads a property without running any getter that the user defined.
 * @param {object} holder
 * @param {string} name
 */
function peek(holder, name) {
  const { get, value } = getOwnPropertyDescriptor(holder, name) ?? {};
  return get && constants.has(get) ? get() : value;
}

/** @param {string[]} names */
export function unlock(names) {
  for (const name of names) {
    if (!constants.has(getOwnPropertyDescriptor(globalThis, name)?.get ?? {})) continue;
    defineProperty(globalThis, name, { value: peek(globalThis, name), writable: true });
  }
}

/**
 * Defines a read-only global. It uses a setter, because outside strict mode nothing else makes an
 * assignment throw.
 * @param {string} name
 * @param {unknown} value
 * @param {string} refusal
 * @param {boolean} isOurs
 */
function lock(name, value, refusal, isOurs) {
  const get = () => value;
  constants.add(get);
  const set = () => {
    throw new TypeError(`'${name}' ${refusal}`);
  };
  return defineProperty(globalThis, name, { get, set, configurable: !isOurs, enumerable: !isOurs });
}

/** The library needs the built-in classes, so no cell may replace one. */
export function lockBuiltIns() {
  for (const name of Object.getOwnPropertyNames(globalThis).filter((name) => /^([A-Z]|globalThis$)/.test(name))) {
    lock(name, Reflect.get(globalThis, name), BUILT_IN, true);
  }
}

/**
 * Declares globals. A name that was a `var` or a function cannot be given a getter, so it stays a
 * variable even if it is declared constant.
 * @param {boolean} isConstant
 * @param {Record<string, unknown>} values
 */
export function declare(isConstant, values) {
  for (const [name, value] of entries(values)) {
    const isDeclared = (isConstant && lock(name, value, "is a constant. To change it, declare it again", false))
      || defineProperty(globalThis, name, { value, writable: true, configurable: true, enumerable: true })
      || defineProperty(globalThis, name, { value, writable: true });
    if (!isDeclared) throw new TypeError(`'${name}' ${BUILT_IN}`);
  }
}

/**
 * Records the current step as the source of each of these names whose value has changed.
 * @param {string[]} names
 * @param {string} provenance
 * @param {string | null} task
 */
export function attribute(names, provenance, task) {
  for (const name of names) {
    const [value, before] = [peek(globalThis, name), known.get(name)];
    if (!getOwnPropertyDescriptor(globalThis, name)?.enumerable) known.delete(name);
    else if (!before || !Object.is(before.value, value)) known.set(name, { value, provenance, task });
  }
}

/**
 * Estimates a value's size in bytes, visiting at most `MOST_MEASURED` objects.
 * @param {unknown} root
 */
function measure(root) {
  const seen = new Set();
  let bytes = 0;
  for (const left = [root]; left.length > 0 && seen.size < MOST_MEASURED; ) {
    const value = left.pop();
    bytes += typeof value === "string" ? value.length : 8;
    if (typeof value !== "object" || value === null || seen.has(value)) continue;
    seen.add(value);
    if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) bytes += value.byteLength;
    else if (value instanceof Map || value instanceof Set) value.forEach((item) => left.push(item));
    else keys(value).forEach((key) => left.push(peek(value, key)));
  }
  return bytes;
}

/** @param {unknown} value */
function typeOf(value) {
  if (value instanceof Promise) return callOf.has(value) ? "handle" : "promise";
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

export function bindings() {
  return Array.from(known, ([name, { value, provenance, task }]) => {
    const call = callOf.get(Object(value));
    const row = { name, type: typeOf(value), sizeBytes: measure(value), provenance, task: call?.task ?? task };
    return call ? { ...row, callId: call.id, status: call.status } : row;
  });
}
