// What agentprism adds to a fan-out of trivial calls on the real agents, over the fake model.
//
//   tests/real-agents/run --bench BINARY [FILTER] [--calls 32] [--concurrency 8] [--samples 3]
//
// A case runs the same calls in several ways and compares them. FILTER keeps the cases whose names
// contain it. Markdown tables go to stdout, and each sample's figures to stderr.

import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { parseArgs } from "node:util";

import { measure } from "./measure.mjs";
import { META, assertCompleted, createWorld } from "./support.mjs";
import { submit } from "./tools.mjs";

const { values: flags, positionals: [filter = ""] } = parseArgs({
  allowPositionals: true,
  options: {
    calls: { type: "string", default: "32" },
    concurrency: { type: "string", default: "8" },
    samples: { type: "string", default: "3" },
  },
});
for (const [name, value] of Object.entries(flags)) assert.match(value, /^[1-9]\d*$/, `--${name} must be a positive integer`);

const SCHEMA = { type: "object", properties: { answer: { type: "string" } }, required: ["answer"] };

const say = (answer) => `@fake say ${answer}`;
const fanOut = (prompts, options = {}) =>
  `parallel(${JSON.stringify(prompts)}.map((prompt) => () => agent(prompt, ${JSON.stringify(options)})))`;

// Each way makes one call for each of `answers`, and resolves to what the calls returned.

const direct = (backend) => async (world, answers) => {
  const client = join(import.meta.dirname, "direct-acp.mjs");
  return world.json("node", [client, backend, flags.concurrency, ...answers.map(say)]);
};

async function runScript(world, prompts, options) {
  const outcome = await world.run(`return ${fanOut(prompts, options)}`, "--concurrency", flags.concurrency);
  assertCompleted(outcome);
  return outcome.result;
}

const plain = (model) => (world, answers) => runScript(world, answers.map(say), { model });

const structured = (model) => async (world, answers) => {
  const values = await runScript(world, answers.map((answer) => submit({ answer })), { model, schema: SCHEMA });
  return values.map(({ answer }) => answer);
};

async function workflowTool(world, answers) {
  const scriptPath = join(world.project, "fan-out.js");
  // Escape each `@`: Claude may quote the script to the fake model, which must find no directive in it.
  const calls = fanOut(answers.map(say)).replaceAll("@", "\\u0040");
  writeFileSync(scriptPath, `${META}return ["ANSWERS", ...(await ${calls})].join();`);
  world.env.CLAUDE_CODE_WORKFLOW_MAX_CONCURRENT_AGENTS = flags.concurrency;
  const prompt = `@fake call Workflow ${JSON.stringify({ scriptPath })}`;
  await world.exec("claude", ["--print", prompt, "--allowedTools", "Workflow", "--permission-mode", "default"]);
  // The script's result goes to the model, and is not printed.
  return /ANSWERS,([\w,-]+)/.exec(JSON.stringify(world.modelRequests.at(-1).body))?.[1].split(",");
}

/** Within a case, each way is compared with the one before it. */
const COMPARISONS = [
  {
    columns: ["(a) ACP directly", "(b) agentprism", "(c) with a schema"],
    cases: ["claude", "codex", "opencode", "pi"].map((name) => ({ name, ways: [direct(name), plain(name), structured(name)] })),
  },
  {
    columns: ["(w) Claude Code's Workflow tool", "(b) agentprism"],
    cases: [{ name: "workflow-tool", ways: [workflowTool, plain("claude")] }],
  },
];

const FIGURES = [
  { key: "wallSeconds", title: "Wall time (s)", digits: 2 },
  { key: "processorSeconds", title: "Processor time (s)", digits: 2 },
  { key: "peakMegabytes", title: "Peak PSS (MB)", digits: 0 },
  { key: "requests", title: "Model requests", digits: 0 },
];

/** Runs one way in a fresh home. The compile caches are outside it, and stay warm. */
async function sample(way, calls) {
  const cleanups = [];
  const world = await createWorld({ after: (cleanup) => cleanups.push(cleanup) });
  try {
    const answers = Array.from({ length: calls }, (_, index) => `answer-${index}`);
    const { result, ...figures } = await measure(() => way(world, answers));
    assert.deepEqual(result, answers);
    rmSync(dirname(world.project), { recursive: true });
    return { ...figures, requests: world.modelRequests.length };
  } finally {
    cleanups.forEach((cleanup) => cleanup());
  }
}

/** Resolves to a list of samples for each way. The ways take turns, so that a drift in the machine's speed affects all alike. */
async function sampleCase({ name, ways }, columns) {
  for (const way of ways) await sample(way, 1);
  const samples = ways.map(() => []);
  for (let round = 1; round <= Number(flags.samples); round++) {
    for (const [index, way] of ways.entries()) {
      const figures = await sample(way, Number(flags.calls));
      samples[index].push(figures);
      const shown = FIGURES.map(({ key, digits }) => `${key}=${figures[key].toFixed(digits)}`);
      console.error(`${name} ${columns[index]}, sample ${round}: ${shown.join(" ")}`);
    }
  }
  return samples;
}

function median(numbers) {
  const sorted = numbers.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/** Calls `compare(item, previous)` for each item but the first. */
const withPrevious = (items, compare) => items.slice(1).map((item, index) => compare(item, items[index]));

function table(columns, results) {
  const letters = columns.map((column) => column.split(" ")[0]);
  const header = ["Case", "Figure", ...columns, ...withPrevious(letters, (letter, previous) => `${letter}/${previous}`)];
  const rows = results.flatMap(({ name, samples }) =>
    FIGURES.map(({ key, title, digits }) => {
      const medians = samples.map((ofWay) => median(ofWay.map((figures) => figures[key])));
      const ratios = withPrevious(medians, (value, previous) => (value / previous).toFixed(2));
      return [name, title, ...medians.map((value) => value.toFixed(digits)), ...ratios];
    }));
  const rule = header.map((_, index) => (index < 2 ? "---" : "---:"));
  return [header, rule, ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

const names = COMPARISONS.flatMap(({ cases }) => cases.map(({ name }) => name));
assert.ok(names.some((name) => name.includes(filter)), `no case matches "${filter}". The cases are ${names.join(", ")}`);

console.log(`${flags.calls} calls, ${flags.concurrency} at once. Each figure is the median of ${flags.samples}.`);
for (const { columns, cases } of COMPARISONS) {
  const results = [];
  for (const chosen of cases.filter(({ name }) => name.includes(filter))) {
    results.push({ name: chosen.name, samples: await sampleCase(chosen, columns) });
  }
  if (results.length > 0) console.log(`\n${table(columns, results)}`);
}
