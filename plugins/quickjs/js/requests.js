// The requests that wait for the host, each a promise with an id.

/** @import { Host, Place, Send } from "./types.js" */
import { WorkflowError } from "./faults.js";
import { encode, show } from "./json.js";

const { parse } = JSON;
const { keys } = Object;

/** @type {Map<number, PromiseWithResolvers<unknown> & { site: Place }>} */
const waiting = new Map();
let nextId = 0;

/**
 * @param {Host} host
 * @param {Place} place
 * @returns {(path: string, value: number) => void}
 */
export function warnOfNull(host, place) {
  return (path, value) =>
    host.warning({ message: show(`${path} is ${value}, and became null`), places: [place] });
}

/**
 * The input of a request. A field that is missing is an empty object.
 * @param {Host} host
 * @param {Record<string, unknown>} fields
 * @param {Place} site
 */
export function inputOf(host, fields, site) {
  const warn = warnOfNull(host, site);
  const members = keys(fields).map((name) => {
    const value = fields[name] ?? null;
    return `"${name}":${value === null ? "{}" : encode(value, name, warn) ?? "{}"}`;
  });
  return `{${members.join(",")}}`;
}

/**
 * @param {Send} send
 * @param {number} program
 * @param {string} input
 * @param {Place} site
 */
export function request(send, program, input, site) {
  const entry = { ...Promise.withResolvers(), site };
  const id = nextId++;
  waiting.set(id, entry);
  send(id, program, input, site);
  return { id, promise: entry.promise };
}

/**
 * Stops waiting for a request, so that its promise never settles. Returns whether it was waiting.
 * @param {number} id
 */
export function forget(id) {
  return waiting.delete(id);
}

/** @param {number} id */
function take(id) {
  const entry = waiting.get(id);
  if (!entry) throw new Error(`request ${id} is not waiting`);
  waiting.delete(id);
  return entry;
}

/**
 * @param {number} id
 * @param {string} json
 */
export function resolve(id, json) {
  take(id).resolve(parse(json));
}

/**
 * @param {number} id
 * @param {string} code
 * @param {string} message
 * @param {boolean} recoverable
 * @param {string} [agentLabel]
 * @param {string} [json] Of its details.
 */
export function reject(id, code, message, recoverable, agentLabel, json) {
  const [entry, { output, ...rest }] = [take(id), parse(json ?? "{}")];
  const details = keys(rest).length > 0 || (json !== undefined && output === undefined) ? rest : undefined;
  entry.reject(new WorkflowError({ code, message, recoverable, agentLabel, details, output }, entry.site));
}
