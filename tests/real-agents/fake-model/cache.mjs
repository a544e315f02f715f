// An imitation of Anthropic's prompt cache. The header of server.mjs gives its rules.

import { createHash } from "node:crypto";

const BYTES_PER_TOKEN = 4;
const MIN_TOKENS = 1024;
const LOOKBACK_BLOCKS = 20;

const blocksOf = (content = []) => (typeof content === "string" ? [{ type: "text", text: content }] : content);
const isAttribution = ({ text }, index) => index === 0 && text.startsWith("x-anthropic-billing-header:");

/** The prefixes of a Messages request, one for each block that a prefix can end with, shortest first. */
function prefixesOf({ model, tools = [], system, messages }) {
  const blocks = [
    ...tools.map((block) => ["tool", block]),
    ...blocksOf(system).filter((block, index) => !isAttribution(block, index)).map((block) => ["system prompt", block]),
    ...messages.flatMap(({ role, content }) => blocksOf(content).map((block) => [role, block])),
  ];
  const hash = createHash("sha256").update(JSON.stringify([model]));
  let tokens = 0;
  return blocks.map(([place, { cache_control: mark, ...block }]) => {
    hash.update(JSON.stringify([place, block]));
    tokens += Math.ceil(Buffer.byteLength(block.text ?? JSON.stringify(block)) / BYTES_PER_TOKEN);
    return { key: hash.copy().digest("hex"), tokens, isMarked: Boolean(mark) };
  });
}

export class PrefixCache {
  #keys = new Set();

  /** Call this when a request arrives. Other requests can read what it writes once `commit` is called. */
  lookUp(body) {
    const prefixes = prefixesOf(body);
    const isInReach = (index) => prefixes.slice(index, index + LOOKBACK_BLOCKS + 1).some(({ isMarked }) => isMarked);
    const read = prefixes.findLast(({ key }, index) => this.#keys.has(key) && isInReach(index))?.tokens ?? 0;
    const entries = prefixes.filter(({ isMarked, tokens }) => isMarked && tokens >= MIN_TOKENS);
    const cached = entries.at(-1)?.tokens ?? 0;
    return {
      usage: {
        input_tokens: (prefixes.at(-1)?.tokens ?? 0) - cached,
        cache_read_input_tokens: read,
        cache_creation_input_tokens: cached - read,
      },
      commit: () => entries.forEach(({ key }) => this.#keys.add(key)),
    };
  }
}

/** What the input of one request costs, in uncached tokens. */
export const billed = (usage) =>
  usage.input_tokens + 1.25 * usage.cache_creation_input_tokens + 0.1 * usage.cache_read_input_tokens;
