// `structuredClone`. It walks the value itself, because QuickJS's serialiser refuses errors,
// getters and `DataView`, fills the holes of an array, and lets symbols through.

/** @import { WebAlgorithms } from "./types.js" */

const ERRORS = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
/** These classes keep their state in private fields, so a copy would be an empty object. */
const OPAQUE_TAGS = ["URL", "URLSearchParams"];
const { defineProperty, getOwnPropertyDescriptor, hasOwn, keys } = Object;
/** The global constructors, by name. @type {Record<string, any>} */
const builtIns = globalThis;

/** @type {WebAlgorithms} */
let algorithms;

/** @param {string} message */
const cloneError = (message) => new algorithms.DOMException(message, "DataCloneError");

/**
 * @param {string} code
 * @param {string} message
 */
const typeError = (code, message) => Object.assign(new TypeError(message), { code });

/**
 * Defines a property without running a setter, so a key such as `__proto__` stays an ordinary key.
 * @param {object} holder
 * @param {string} key
 * @param {unknown} value
 * @param {boolean} enumerable
 */
const define = (holder, key, value, enumerable) => defineProperty(holder, key, { value, enumerable, writable: true, configurable: true });

/** @param {ArrayBuffer} buffer */
function copyBuffer(buffer) {
  if (buffer.detached) throw cloneError("An ArrayBuffer is detached and could not be cloned.");
  const copy = new ArrayBuffer(buffer.byteLength, buffer.resizable ? { maxByteLength: buffer.maxByteLength } : undefined);
  new Uint8Array(copy).set(new Uint8Array(buffer));
  return copy;
}

/** @param {Error} error */
function copyError(error) {
  const { name, stack } = error;
  const message = getOwnPropertyDescriptor(error, "message");
  const Kind = ERRORS.find((kind) => kind.name === name) ?? Error;
  return define(new Kind(message && "value" in message ? `${message.value}` : undefined), "stack", stack, false);
}

/**
 * Copies an object without its members, which could refer back to it and are cloned afterwards.
 * @param {any} value
 * @param {string | undefined} kind
 * @param {Map<unknown, unknown>} copies
 * @returns {any}
 */
function shell(value, kind, copies) {
  switch (kind) {
    case "Object":
      if (OPAQUE_TAGS.includes(value[Symbol.toStringTag])) break;
      return {};
    case "Array":
      return new Array(value.length);
    case "Map":
    case "Set":
      return new builtIns[kind]();
    case "BigInt":
    case "Boolean":
    case "Number":
    case "String":
      return Object(builtIns[kind].prototype.valueOf.call(value));
    case "Date":
    case "RegExp":
      return new builtIns[kind](value);
    case "Error":
      return copyError(value);
    case "DOMException":
      return new algorithms.DOMException(value.message, value.name);
    case "ArrayBuffer":
      return copyBuffer(value);
    case "SharedArrayBuffer":
      return value;
  }
  if (kind && ArrayBuffer.isView(value)) {
    return new builtIns[kind](clone(value.buffer, copies), value.byteOffset, Reflect.get(value, kind === "DataView" ? "byteLength" : "length"));
  }
  const name = kind === "Object" ? value[Symbol.toStringTag] : (kind ?? "Proxy");
  throw cloneError(`${typeof value === "function" ? value : `#<${name}>`} could not be cloned.`);
}

/**
 * @param {any} value
 * @param {Map<unknown, unknown>} copies The objects met so far, each with its copy.
 */
function clone(value, copies) {
  if (typeof value === "symbol") throw cloneError(`${String(value)} could not be cloned.`);
  if (Object(value) !== value) return value;
  if (copies.has(value)) return copies.get(value);
  const kind = algorithms.classOf(value);
  const copy = shell(value, kind, copies);
  copies.set(value, copy);
  if (kind === "Object" || kind === "Array") {
    // A getter may delete a later key.
    for (const key of keys(value)) if (hasOwn(value, key)) define(copy, key, clone(value[key], copies), true);
  } else if (kind === "Map") {
    for (const [key, item] of [...Map.prototype.entries.call(value)]) copy.set(clone(key, copies), clone(item, copies));
  } else if (kind === "Set") {
    for (const item of [...Set.prototype.values.call(value)]) copy.add(clone(item, copies));
  } else if (kind === "Error" && hasOwn(value, "cause")) {
    define(copy, "cause", clone(value.cause, copies), false);
  }
  return copy;
}

/** @param {any} options */
function transferList(options = null) {
  if (options !== null && Object(options) !== options) throw typeError("ERR_INVALID_ARG_TYPE", 'The "options" argument must be an object');
  const { transfer = [] } = options ?? {};
  if (Object(transfer) !== transfer || !transfer[Symbol.iterator]) throw typeError("ERR_INVALID_ARG_TYPE", "options.transfer must be a list");
  const buffers = new Set();
  for (const buffer of transfer) {
    if (Object(buffer) !== buffer) throw typeError("ERR_INVALID_ARG_TYPE", "options.transfer must hold objects");
    if (!(buffer instanceof ArrayBuffer) || buffer.detached) throw cloneError("Only an ArrayBuffer that is not detached can be transferred.");
    if (buffers.has(buffer)) throw cloneError("The transfer list holds an ArrayBuffer twice.");
    buffers.add(buffer);
  }
  return buffers;
}

/**
 * @param {unknown} value
 * @param {unknown} [options]
 */
function structuredClone(value, options) {
  if (arguments.length === 0) throw typeError("ERR_MISSING_ARGS", 'The "value" argument must be specified');
  const transferred = transferList(options);
  const copy = clone(value, new Map());
  for (const buffer of transferred) buffer.transfer(0);
  return copy;
}

/** @param {WebAlgorithms} given */
export function install(given) {
  algorithms = given;
  return { structuredClone };
}
