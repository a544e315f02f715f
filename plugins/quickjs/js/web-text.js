// `TextEncoder` and `TextDecoder`. The `encoding_rs` crate decodes.

/** @import { WebAlgorithms } from "./types.js" */

/** @type {WebAlgorithms} */
let algorithms;

/**
 * @param {string} name
 * @param {string} expected
 */
const wrongType = (name, expected) =>
  Object.assign(new TypeError(`The "${name}" argument must be ${expected}`), { code: "ERR_INVALID_ARG_TYPE" });

/** @param {any} options */
function readOptions(options = null) {
  if (options !== null && Object(options) !== options) throw wrongType("options", "an object");
  return options ?? {};
}

/** @param {unknown} input */
function bytesOf(input) {
  const isView = ArrayBuffer.isView(input);
  if (!isView && !(input instanceof ArrayBuffer || input instanceof SharedArrayBuffer)) {
    throw wrongType("input", "an ArrayBuffer, a typed array or a DataView");
  }
  // A detached buffer can have no new view.
  if (input.byteLength === 0) return new Uint8Array();
  return isView ? new Uint8Array(input.buffer, input.byteOffset, input.byteLength) : new Uint8Array(input);
}

class TextEncoder {
  get encoding() {
    return "utf-8";
  }

  /** @param {unknown} input */
  encode(input = "") {
    return algorithms.encode(`${input}`.toWellFormed(), undefined)[0];
  }

  /**
   * @param {unknown} source
   * @param {unknown} destination
   */
  encodeInto(source, destination) {
    if (typeof source !== "string") throw wrongType("src", "a string");
    if (!(destination instanceof Uint8Array)) throw wrongType("dest", "a Uint8Array");
    const [bytes, read] = algorithms.encode(source.toWellFormed(), destination.length);
    destination.set(bytes);
    return { read, written: bytes.length };
  }

  get [Symbol.toStringTag]() {
    return "TextEncoder";
  }
}

class TextDecoder {
  #encoding;
  #fatal;
  #ignoreBOM;
  #decode;

  /**
   * @param {unknown} label
   * @param {unknown} [options]
   */
  constructor(label = "utf-8", options) {
    const name = `${label}`.toWellFormed();
    const { fatal, ignoreBOM } = readOptions(options);
    const encoding = algorithms.encodingName(name);
    if (!encoding) {
      throw Object.assign(new RangeError(`The "${name}" encoding is not supported`), { code: "ERR_ENCODING_NOT_SUPPORTED" });
    }
    this.#encoding = encoding;
    this.#fatal = Boolean(fatal);
    this.#ignoreBOM = Boolean(ignoreBOM);
    this.#decode = algorithms.decoder(encoding, this.#fatal, this.#ignoreBOM);
  }

  get encoding() {
    return this.#encoding;
  }

  get fatal() {
    return this.#fatal;
  }

  get ignoreBOM() {
    return this.#ignoreBOM;
  }

  /**
   * @param {unknown} input
   * @param {unknown} [options]
   */
  decode(input = new Uint8Array(), options) {
    const isLast = !readOptions(options).stream;
    const text = this.#decode(bytesOf(input), isLast);
    if (text !== undefined) return text;
    const error = new TypeError(`The encoded data was not valid for encoding ${this.#encoding}`);
    throw Object.assign(error, { code: "ERR_ENCODING_INVALID_ENCODED_DATA" });
  }

  get [Symbol.toStringTag]() {
    return "TextDecoder";
  }
}

/** @param {WebAlgorithms} given */
export function install(given) {
  algorithms = given;
  return { TextDecoder, TextEncoder };
}
