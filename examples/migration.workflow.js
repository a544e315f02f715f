// Carries one change through a whole repository, and leaves your files as they are. It makes a plan
// and waits for your approval. Each batch of files is then migrated and reviewed in a Git worktree.
// The accepted batches are merged into one branch, which is tested. Commit first: it starts from HEAD.
//
//   agentprism run examples/migration.workflow.js --args '{"goal": "Replace moment with date-fns"}' --permissions allow
//
// args, all optional:
//   goal      the change to make (stop using deprecated APIs)
//   test      a command whose exit code judges the merged branch, such as ["npm", "test"]. Your
//             policy's `commands` must list it. Without one, a fresh agent runs the checks.
//   batches   the most batches to split the files into (12)
//   worker    a model spec for the edits; a cheaper model often does, given the plan
//   reviewer  a model spec for the reviews
//
// With no terminal to ask on, the run pauses at the plan. Answer whenever you like:
//
//   agentprism resume RUN --answer 1=true --permissions allow
//
// It makes at most 4 + batches × 5 agent calls.

export const meta = {
  name: "migration",
  description: "Plan a migration, wait for approval, migrate it batch by batch, and merge it into one tested branch",
  phases: [{ title: "Plan" }, { title: "Migrate" }, { title: "Merge" }],
};

const { goal = "Replace deprecated APIs with their successors.", test, batches = 12, worker, reviewer } = args ?? {};
if (test && !Array.isArray(test)) throw new Error('args.test must be an array of words, such as ["npm", "test"]');

const text = (description) => ({ type: "string", minLength: 1, description });
const texts = (description) => ({ type: "array", items: text(description) });
const record = (properties) => ({ type: "object", properties, required: Object.keys(properties) });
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
const failed = (error) => ({ ok: false, feedback: error?.message ?? "The agent gave no answer." });

const plan = await agent(
  `Plan a migration of this repository. You cannot write files, so build nothing. Goal: ${goal}
Find every place that must change, tests and docs included. Write rules so exact that people who never speak would
make the same edits. Put each file in one batch, with the files that must change with it. If nothing must change, give
no batches.`,
  { label: "plan", isolation: "worktree", readOnly: true, schema: planSchema },
);
if (!plan) throw new Error("the planning failed, so nothing was changed");
if (plan.batches.length === 0) return { status: "nothing to migrate", plan };

const brief = `Goal: ${goal}\n\nRules:\n${bullets(plan.rules)}`;
const command = test?.join(" ") ?? plan.check;
const question = `${brief}\n\nFirst:\n${bullets(plan.preparation)}\n
Batches:\n${bullets(plan.batches.map(({ name, files }) => `${name}: ${files.join(", ")}`))}\n
Risks:\n${bullets(plan.risks)}\n\nChecked with: ${command}\n\nMigrate these files on a new branch?`;
if (!(await checkpoint(question, { headless: "pause" }))) return { status: "declined", plan };

const edit = (tree, label, task) =>
  agent(`${brief}\n\n${task}\nSay ok only if you did all of it.`, { label, model: worker, worktree: tree, schema });

async function check(tree, label, task) {
  const prompt = `${brief}\n\n${task}\nYou cannot write files. The changes so far:\n\n${await tree.diff()}`;
  return (await agent(prompt, { label, model: reviewer, worktree: tree, readOnly: true, schema })) ?? failed();
}

/**
 * This agent is not `readOnly`, because builds and tests write files. What it edits is committed to the
 * branch, so an edit voids its verdict.
 */
async function testByAgent(tree) {
  const diff = await tree.diff();
  const prompt = `Install what this project needs, and edit no file. Run: ${command}\nSay ok only if it ran and passed.`;
  const verdict = await agent(prompt, { label: "test", model: reviewer, worktree: tree, schema });
  if ((await tree.diff()) !== diff) return { ok: false, feedback: "The tester edited files, which need a review." };
  return verdict ?? failed();
}

async function migrate({ name, files }) {
  const tree = await worktree({ label: name, base });
  const scope = `only these files:\n${bullets(files)}\nOther batches are done apart, so the project may not build.`;
  const author = edit(tree, `migrate ${name}`, `Apply the rules to ${scope} Where no rule fits, report it.`);
  const review = `Review the migration of ${scope} Say ok only if no old form is left, and each edit obeys a rule.`;
  const { verdict } = await gate(
    (feedback, round) => (round ? author.queue(`Not yet:\n${feedback}`, { label: `repair ${name}`, schema }) : author),
    (work) => (work?.ok ? check(tree, `review ${name}`, review) : (work ?? failed())),
    { attempts: 2 },
  ).catch((error) => ({ verdict: failed(error) }));
  return { ...verdict, tree };
}

async function testMerged(tree) {
  if (!test) return testByAgent(tree);
  const { exitCode, stdout, stderr } = await tool("workspace.run", { command: test }, { worktree: tree });
  return { ok: exitCode === 0, feedback: `Exit code ${exitCode}\n${stdout.slice(-2000)}${stderr.slice(-2000)}` };
}

phase("Migrate");
const base = await worktree({ label: "prepare" });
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
const finish = merged.length < results.length ? null : ((await edit(tree, "finish", mend).catch(failed)) ?? failed());
const tests = await testMerged(tree).catch(failed);

return {
  status: finish?.ok && tests.ok ? "migrated" : "needs attention",
  branch: tree.branch,
  tests: { evidence: test ? "a command's exit code" : "an agent's report", passed: tests.ok, details: tests.feedback },
  batches: results.map((result, index) => ({
    name: plan.batches[index].name,
    state: !result?.ok ? "not accepted" : merged.includes(result.tree.branch) ? "merged" : "in conflict",
    details: result?.feedback ?? "Its worktree could not be made.",
    branch: result?.tree.branch,
  })),
  conflicts,
  finish,
};
