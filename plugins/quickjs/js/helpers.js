// Common patterns: loops that take the script's own functions, and panels of agents.

/** @import { Agent, Parallel } from "./types.js" */
import { WorkflowError } from "./faults.js";

const { stringify } = JSON;

/** @param {unknown} count */
const atLeastOne = (count) => Math.max(Math.floor(Number(count)) || 1, 1);

/** @param {unknown} item */
const asText = (item) => (typeof item === "string" ? item : String(stringify(item, null, 1)));

/**
 * @param {string} field The one that is required.
 * @param {object} properties
 */
const record = (field, properties) => ({ type: "object", properties, required: [field] });

/**
 * @param {(attempt: number) => unknown} produce
 * @param {{ attempts?: number, until?: (value: unknown) => unknown } | null} [options]
 */
export async function retry(produce, options) {
  const { attempts = 3, until } = options ?? {};
  for (let attempt = 0; ; attempt++) {
    const value = await produce(attempt);
    if (!until || (await until(value)) || attempt + 1 >= atLeastOne(attempts)) return value;
  }
}

/**
 * @param {(feedback: unknown, attempt: number) => unknown} produce
 * @param {(value: unknown) => unknown} check
 * @param {{ attempts?: number } | null} [options]
 */
export async function gate(produce, check, options) {
  if (typeof produce !== "function" || typeof check !== "function") {
    throw new TypeError("gate() takes two functions: one that makes a value, and one that checks it");
  }
  const most = atLeastOne(options?.attempts ?? 3);
  for (let attempts = 1, feedback; ; attempts++) {
    const value = await produce(feedback, attempts - 1);
    const verdict = (await check(value)) ?? null;
    const fields = /** @type {{ ok?: unknown, feedback?: unknown }} */ (Object(verdict));
    const ok = verdict === true || Boolean(fields.ok);
    if (ok || attempts >= most) return { ok, value, verdict, attempts };
    feedback = fields.feedback;
  }
}

/**
 * @param {{
 *   round?: (index: number) => unknown, key?: (item: unknown) => unknown,
 *   consecutiveEmpty?: number, maxRounds?: number,
 * } | null} [options]
 */
export async function loopUntilDry(options) {
  const { round, key = stringify, consecutiveEmpty = 2, maxRounds = 50 } = options ?? {};
  if (typeof round !== "function") throw new TypeError("loopUntilDry() takes { round }, a function");
  /** @type {unknown[]} */
  const found = [];
  const seen = new Set();
  for (let index = 0, dry = 0; index < maxRounds && dry < atLeastOne(consecutiveEmpty); index++) {
    let items;
    try {
      items = await round(index);
    } catch (error) {
      if (error instanceof WorkflowError && error.code === "AGENT_LIMIT_EXCEEDED") break;
      throw error;
    }
    const fresh = (Array.isArray(items) ? items : [])
      .filter((item) => item !== null && item !== undefined)
      .map((item) => ({ item, key: key(item) }))
      .filter((entry) => !seen.has(entry.key));
    for (const entry of fresh) {
      seen.add(entry.key);
      found.push(entry.item);
    }
    dry = fresh.length > 0 ? 0 : dry + 1;
  }
  return found;
}

/**
 * @param {Agent} agent
 * @param {Parallel} parallel
 */
export function panels(agent, parallel) {
  const reason = { type: "string" };

  /**
   * Asks `count` agents in parallel, and resolves to the answers that are not `null`.
   * @template T
   * @param {unknown} count
   * @param {(index: number) => Promise<T | null>} ask
   */
  async function poll(count, ask) {
    const answers = await parallel(Array.from({ length: atLeastOne(count) }, (_, index) => () => ask(index)));
    return /** @type {T[]} */ (answers.filter((answer) => answer !== null));
  }

  return {
    /**
     * @param {unknown} item
     * @param {{ reviewers?: number, threshold?: number, lens?: string | string[], readOnly?: boolean } | null} [options]
     */
    async verify(item, options) {
      const { reviewers = 2, threshold = 0.5, lens, readOnly = true } = options ?? {};
      const lenses = [lens ?? []].flat();
      const schema = record("real", { real: { type: "boolean" }, reason });
      const votes = await poll(reviewers, (index) => {
        // The angle comes last, so that the reviewers' prompts share a prefix in the provider's
        // cache.
        const angle = lenses.length > 0 ? `\n\nLook at that claim from this angle: ${lenses[index % lenses.length]}.` : "";
        const prompt =
          "Try to prove the claim below wrong. Check it against the evidence yourself, and change nothing. " +
          "Set `real` to true only if it holds up. If you are unsure, set it to false. Give your reason.\n\n" +
          `The claim:\n${asText(item)}${angle}`;
        return /** @type {Promise<{ real: boolean } | null>} */ (agent(prompt, { label: `verify ${index + 1}`, schema, readOnly }));
      });
      const [realCount, total] = [votes.filter((vote) => vote.real).length, votes.length];
      return { real: total > 0 && realCount / total >= threshold, realCount, total, votes };
    },

    /**
     * @param {unknown[]} candidates
     * @param {{ judges?: number, rubric?: string, readOnly?: boolean } | null} [options]
     */
    async judgePanel(candidates, options) {
      if (!Array.isArray(candidates)) throw new TypeError("judgePanel() takes an array of candidates");
      const { judges = 3, rubric = "overall quality and correctness", readOnly = true } = options ?? {};
      const schema = record("score", { score: { type: "number" }, reason });
      const judged = await Promise.all(
        Array.from(candidates, async (attempt, index) => {
          const prompt =
            "Score the candidate below from 0, which is worthless, to 1, which could not be better. " +
            `Change nothing, and give your reason. Judge it by: ${asText(rubric)}\n\nThe candidate:\n${asText(attempt)}`;
          const judgments = await poll(judges, (judge) =>
            /** @type {Promise<{ score: number } | null>} */ (agent(prompt, { label: `judge ${index + 1}.${judge + 1}`, schema, readOnly })));
          const score = judgments.reduce((sum, judgment) => sum + judgment.score, 0) / (judgments.length || 1);
          return { index, attempt, score, judgments };
        }),
      );
      return judged.reduce((best, next) => (next.score > best.score ? next : best), judged[0]);
    },

    /**
     * @param {unknown} task
     * @param {unknown} results
     * @param {{ readOnly?: boolean } | null} [options]
     */
    completenessCheck(task, results, options) {
      const prompt =
        "Compare a task with its results so far. List in `missing` each part of the task that they do not " +
        "cover, and set `complete` to true only if there is none. Do not do the work yourself.\n\n" +
        `The task:\n${asText(task)}\n\nThe results:\n${String(stringify(results))}`;
      const missing = { type: "array", items: { type: "string" } };
      const schema = record("complete", { complete: { type: "boolean" }, missing });
      return agent(prompt, { label: "completeness critic", schema, readOnly: options?.readOnly ?? true });
    },
  };
}
