// Carries one change through a whole repository, and leaves your files as they are. It makes a plan
// and waits for your approval. Each batch of files is then migrated and reviewed in a Git worktree.
// The accepted batches are merged into one branch, which is tested.
// If you have uncommitted changes, it asks whether to include them.
//
//   agentprism run migration --arg goal="Replace moment with date-fns" --permissions allow
//
// With no terminal to ask on, the run pauses at the plan. Answer whenever you like:
//
//   agentprism resume RUN --answer approve=true --permissions allow
//
// It makes at most 4 + batches × 5 agent calls.

import { checkByAgent, checkByCommand, failed, testBefore, testReport, wordsOf, workReport } from "./lib/checks.js";
import { record, text, texts } from "./lib/schemas.js";
import { start, untouched } from "./lib/start.js";

export const meta = {
  name: "migration",
  description: "Plan a migration, wait for approval, migrate it batch by batch, and merge it into one tested branch",
  args: {
    type: "object",
    properties: {
      goal: { type: "string", description: "The change to make", default: "Replace deprecated APIs with their successors." },
      test: {
        type: ["string", "array"],
        items: { type: "string" },
        description: "A test command that your policy allows. Without one, an agent runs the checks.",
      },
      base: {
        type: "string",
        description: 'A revision to start from, or "working" for your files. Without it, the run asks if you have uncommitted changes.',
      },
      batches: { type: "integer", minimum: 1, default: 12, description: "The most batches to split the files into" },
      worker: { type: ["string", "array"], description: "The model for the edits. A cheaper one often does." },
      reviewer: { type: ["string", "array"], description: "The model for the reviews" },
    },
  },
  phases: [{ title: "Plan" }, { title: "Migrate" }, { title: "Merge" }],
};

const { goal, batches, worker, reviewer } = args;
const test = wordsOf(args.test);

const bullets = (items) => items.map((item) => `- ${item}`).join("\n") || "- none";
const batchSchema = record({ name: text("Two or three words"), files: texts("A file, relative to the root") });
const planSchema = record({
  rules: texts("One rewrite: the old form, the new form, and any difference in behaviour"),
  preparation: texts("A change that must come before the batches, such as a new dependency"),
  batches: { type: "array", maxItems: batches, items: batchSchema },
  check: text("The shell command that builds and tests the project"),
  risks: texts("Something that the person who approves this should know"),
});
const schema = record({ feedback: text("What you did or saw, and what is still wrong"), ok: { type: "boolean" } });
const NO_ANSWER = failed("The agent gave no answer.");
const threw = (error) => failed(error.message);

const first = await start("prepare", args.base);
const passedBefore = await testBefore(first, test);
// Every batch starts from this worktree, so all of them get the code that the plan was made for.
const base = test ? await untouched(first, "prepare") : first;
const plan = await agent(
  `Plan a migration of this repository. You cannot write files, so build nothing. Goal: ${goal}
Find every place that must change, tests and docs included. Write rules so exact that people who never speak would
make the same edits. Put each file in one batch, with the files that must change with it. If nothing must change, give
no batches and no preparation.`,
  { label: "plan", worktree: base, readOnly: true, schema: planSchema },
);
if (!plan) throw new Error("the planning failed, so nothing was changed");
if (plan.batches.length + plan.preparation.length === 0) return { status: "nothing to migrate", plan };

const brief = `Goal: ${goal}\n\nRules:\n${bullets(plan.rules)}`;
const command = test?.join(" ") ?? plan.check;
const checkedWith = passedBefore === false ? `${command}, which fails already` : command;
const question = `${brief}\n\nFirst:\n${bullets(plan.preparation)}\n
Batches:\n${bullets(plan.batches.map(({ name, files }) => `${name}: ${files.join(", ")}`))}\n
Risks:\n${bullets(plan.risks)}\n\nChecked with: ${checkedWith}\n\nMigrate these files on a new branch?`;
if (!(await checkpoint(question, { label: "approve" }))) return { status: "declined", plan };

const edit = (tree, label, task) =>
  agent(`${brief}\n\n${task}\nSay ok only if you did all of it.`, { label, model: worker, worktree: tree, schema });

async function check(tree, label, task) {
  const prompt = `${brief}\n\n${task}\nYou cannot write files. The changes so far:\n\n${await tree.diff()}`;
  return (await agent(prompt, { label, model: reviewer, worktree: tree, readOnly: true, schema })) ?? NO_ANSWER;
}

async function migrate({ name, files }) {
  const tree = await worktree({ label: name, base });
  const scope = `only these files:\n${bullets(files)}\nOther batches are done apart, so the project may not build.`;
  const author = edit(tree, `migrate ${name}`, `Apply the rules to ${scope} Where no rule fits, report it.`);
  const review = `Review the migration of ${scope} Say ok only if no old form is left, and each edit obeys a rule.`;
  const { verdict } = await gate(
    (feedback, round) => (round ? author.queue(`Not yet:\n${feedback}`, { label: `repair ${name}`, schema }) : author),
    (work) => (work?.ok ? check(tree, `review ${name}`, review) : (work ?? NO_ANSWER)),
    { attempts: 2 },
  ).catch((error) => ({ verdict: threw(error) }));
  return { ...verdict, tree };
}

function testMerged(tree) {
  const prompt = `Install what this project needs, and edit no file. Run: ${command}\nSay ok only if it ran and passed.`;
  return test ? checkByCommand(tree, test) : checkByAgent(tree, () => prompt, { label: "test", model: reviewer, schema });
}

phase("Migrate");
if (plan.preparation.length > 0) {
  const task = `Others will apply the rules. Make only these changes:\n${bullets(plan.preparation)}`;
  const prepared = await edit(base, "prepare", task);
  if (!prepared?.ok) return { status: "the preparation failed", prepared, plan };
}
const results = await parallel(plan.batches.map((batch) => () => migrate(batch)));

phase("Merge");
const { worktree: tree, merged, conflicts } = await merge(results.map((batch) => (batch?.ok ? batch.tree : null)), {
  base,
  resolve: ({ worktree, files }) =>
    agent(`Resolve the conflict in ${files}, and keep both edits.`, { label: "resolve", model: worker, worktree }),
});
const mend = `The batches are merged. Run: ${command}\nMend what they broke or missed, and skip or loosen no test.`;
// With a batch missing, this agent would redo that batch, and nobody would review it.
const finish = merged.length < results.length ? null : ((await edit(tree, "finish", mend).catch(threw)) ?? NO_ANSWER);
const tests = await testMerged(tree).catch(threw);

return {
  status: finish?.ok && tests.ok ? "migrated" : "needs attention",
  branch: tree.branch,
  tests: testReport(tests, test, passedBefore),
  batches: results.map((result, index) => workReport(plan.batches[index].name, result, merged)),
  conflicts,
  finish,
};
