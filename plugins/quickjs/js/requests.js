// The requests that wait for the host, each a promise with an id.

/** @import { Place, Send } from "./types.js" */
import { WorkflowError } from "./faults.js";

const { parse } = JSON;

/** @type {Map<number, PromiseWithResolvers<unknown> & { site: Place }>} */
const waiting = new Map();
let nextId = 0;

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
 * Returns whether it was waiting. Its promise never settles.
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
 */
export function reject(id, code, message, recoverable, agentLabel) {
  const entry = take(id);
  entry.reject(new WorkflowError({ code, message, recoverable, agentLabel }, entry.site));
}
