// Runs a workflow after the files that it imports. Each workflow gets its own copy of those.

/** @import { Host, Mark, Marks, Unit } from "./types.js" */
import { threw, unpacked } from "./faults.js";

/** @typedef {Map<string, () => unknown>} Exports Each exported name, with what reads its value. */

/** By source. @type {Map<number, Unit>} */
const units = new Map();

/**
 * @param {Host} host
 * @param {number} source
 * @param {string} [text] A workflow's, the first time. The runtime has those of imported files.
 */
export function compiled(host, source, text) {
  const unit = units.get(source) ?? host.compile(source, text);
  units.set(source, unit);
  return unit;
}

/** @param {Iterable<[string, () => unknown]>} getters */
function objectOf(getters) {
  const object = Object.create(null);
  for (const [name, get] of getters) Object.defineProperty(object, name, { get, enumerable: true });
  return Object.freeze(object);
}

/**
 * Resolves to what the workflow returns.
 * @param {Host} host
 * @param {Unit} workflow
 * @param {object} globals Those that the workflow has its own of.
 * @param {(mark: Mark) => void} noteReturn
 */
export function evaluate(host, workflow, globals, noteReturn) {
  /** By source. @type {Map<number, { exports: Exports, namespace: object }>} */
  const loaded = new Map();

  /** @param {number} source */
  async function load(source) {
    /** @type {Exports} */
    const exports = new Map();
    await run(compiled(host, source), exports);
    const module = { exports, namespace: objectOf([...exports].sort(([a], [b]) => (a < b ? -1 : 1))) };
    loaded.set(source, module);
    return module;
  }

  /**
   * @param {Unit} unit
   * @param {Exports} exports It fills this in.
   */
  async function run({ source, links, body }, exports) {
    /** @type {Exports} */
    const imports = new Map();
    for (const link of links) {
      const other = loaded.get(link.source) ?? (await load(link.source));
      for (const [name, original] of link.bindings) {
        // A type that is imported as if it were a value has no getter.
        const get = original === null ? () => other.namespace : (other.exports.get(original) ?? (() => undefined));
        (link.kind === "use" ? imports : exports).set(name, get);
      }
      for (const [name, get] of link.kind === "reexportAll" ? other.exports : []) {
        if (name !== "default" && !exports.has(name)) exports.set(name, get);
      }
    }
    /** @type {Marks} */
    const marks = {
      threw: (offset, value) => threw([source, offset], value),
      unpacked: (offset, value) => unpacked([source, offset], value),
      returned(offset, value) {
        noteReturn([source, offset]);
        return value;
      },
      exported: (name, get) => void exports.set(name, get),
    };
    return await body(marks, globals, objectOf(imports))();
  }

  return run(workflow, new Map());
}
