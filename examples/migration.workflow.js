// Carries one change through a whole repository. It makes a plan, waits for your approval, and then
// has each batch of files migrated, reviewed and repaired. It edits your files, so commit first.
//
//   agentprism run examples/migration.workflow.js --args '{"goal": "Replace moment with date-fns"}' --permissions allow
//
// args, all optional:
//   goal      the change to make (stop using deprecated APIs)
//   batches   the most batches to split the files into (12)
//   worker    a model spec for the edits; a cheaper model often does, given the plan
//   reviewer  a model spec for the reviews
//
// With no terminal to ask on, the run pauses at the plan. Answer whenever you like, and the plan is
// not made again:
//
//   agentprism resume RUN --answer 1=true --permissions allow
//
// It makes at most 3 + batches × 3 calls, and the checkpoint.

export const meta = {
  name: "migration",
  description: "Plan a migration, wait for approval, then migrate and review it batch by batch",
  phases: [
    { title: "Plan", detail: "One agent writes the rules and splits the files, and a person approves" },
    { title: "Prepare", detail: "One agent makes the changes that every batch needs" },
    { title: "Migrate", detail: "Each batch is edited, reviewed, and repaired if need be" },
    { title: "Finish", detail: "One agent runs the project's checks and looks for what was missed" },
  ],
};

const {
  goal = "Replace each use of a deprecated API with its documented successor.",
  batches: mostBatches = 12,
  worker,
  reviewer,
} = args ?? {};

/** @param {string} description */
const text = (description) => ({ type: "string", minLength: 1, description });

/** @param {string} description */
const texts = (description) => ({ type: "array", items: text(description) });

/** @param {Record<string, object>} properties */
const record = (properties) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});

const planSchema = record({
  rules: texts("One rewrite: the old form, the new form, and any difference in behaviour to allow for"),
  preparation: texts("A change that must come before the batches, such as a new dependency or a shared helper"),
  batches: {
    type: "array",
    maxItems: mostBatches,
    items: record({
      name: text("Two or three words"),
      files: { ...texts("A file, relative to the root. Not a folder or a pattern."), minItems: 1 },
    }),
  },
  check: text("The shell command that builds and tests the project"),
  risks: texts("Something that the person who approves this should know"),
});

const workSchema = record({
  summary: text("What you changed"),
  done: { type: "boolean", description: "Whether you did all that was asked" },
  left: texts("Something that you left undone, and why"),
});

const reviewSchema = record({ faults: texts("The file and line, what is wrong, and what it should be") });

const finishSchema = record({
  evidence: text("How the command ended, with the lines of output that matter"),
  passes: { type: "boolean" },
  remaining: texts("A failure, or a use of the old form, with its file and line"),
});

/** @param {string[]} items */
const bullets = (items) => items.map((item) => `- ${item}`).join("\n") || "- none";

/**
 * One agent that refuses, or cannot answer in the right shape, should not strand the other batches
 * half done. The run's outcome still lists the call as failed.
 * @param {string} task
 * @param {Workflow.AgentOptions} options
 */
async function ask(task, options) {
  try {
    return await agent(task, options);
  } catch (error) {
    if (["AGENT_EXECUTION_ERROR", "SCHEMA_NONCOMPLIANCE"].includes(error.code)) return null;
    throw error;
  }
}

const plan = await agent(
  `Plan a migration of this repository. Do not change any file.

Goal: ${goal}

Search for every place that must change, tests and docs included, but not generated or vendored files.
Read enough of them to know each form that occurs. Write rules so exact that people who never speak to
each other would make the same edits. Then split the files into at most ${mostBatches} batches, which will be
edited at the same time: no file may be in two, and files that must change together belong in one.
If nothing needs to change, give no batches.`,
  { label: "plan", schema: planSchema },
);
if (!plan) throw new Error("the planning failed, so nothing was changed");

// The batches share one working tree, so a file that the plan lists twice goes to the first alone.
const unclaimed = new Set(plan.batches.flatMap((batch) => batch.files));
const batches = plan.batches
  .map(({ name, files }) => ({ name, files: files.filter((file) => unclaimed.delete(file)) }))
  .filter(({ files }) => files.length > 0);
if (batches.length === 0) return { status: "nothing to migrate", plan };

const brief = `Goal: ${goal}\n\nRules:\n${bullets(plan.rules)}`;

const approved = await checkpoint(
  `${brief}

First:
${bullets(plan.preparation)}

Batches:
${bullets(batches.map(({ name, files }) => `${name}: ${files.join(", ")}`))}

Risks:
${bullets(plan.risks)}

Checked with: ${plan.check}

Edit these files?`,
  { headless: "pause" },
);
if (!approved) return { status: "declined", plan };

phase("Prepare");
if (plan.preparation.length > 0) {
  const prepared = await ask(
    `Prepare this repository for a migration. Others will apply the rules after you.

${brief}

Make these changes and no others, and do not commit:
${bullets(plan.preparation)}`,
    { label: "prepare", model: worker, schema: workSchema },
  );
  if (!prepared?.done) return { status: "the preparation failed", prepared, plan };
}

const assignment = (batch) => `${brief}

Files:
${bullets(batch.files)}

Others are editing other files in this same folder, so the project may not build just now. Do not run
a formatter over the project, or a git command that changes anything.`;

phase("Migrate");
const results = await pipeline(
  batches,
  (batch) =>
    ask(
      `Migrate one batch of files, and edit no others.

${assignment(batch)}

Apply the rules wherever they fit, keep the behaviour as it is, and improve nothing else. Where no rule
fits, do not guess: leave the code alone and report it.`,
      { label: `migrate ${batch.name}`, model: worker, schema: workSchema },
    ),
  async (work, batch) => {
    if (!work) return null;
    const review = await ask(
      `Review one batch of a migration. Do not change any file.

${assignment(batch)}

Read the files, and their \`git diff HEAD\`. Report each old form that was missed, each rule that was
misapplied, each change of behaviour, and each edit that the rules do not call for. No faults is a good
answer for sound work. These were left on purpose:
${bullets(work.left)}`,
      { label: `review ${batch.name}`, model: reviewer, schema: reviewSchema },
    );
    return { work, review };
  },
  async (previous, batch) => {
    if (!previous) return null;
    const { work, review } = previous;
    if (!review) return { state: "not reviewed", left: work.left };
    if (review.faults.length === 0) return { state: work.done ? "migrated" : "partly migrated", left: work.left };
    const repair = await ask(
      `A reviewer found faults in one batch of a migration. Mend them, and edit no other files.

${assignment(batch)}

Faults:
${bullets(review.faults)}

Confirm each fault before you act on it. If the reviewer is wrong, leave the code alone and say why.`,
      { label: `repair ${batch.name}`, model: worker, schema: workSchema },
    );
    const state = work.done && repair?.done ? "repaired" : "partly migrated";
    return { state, left: [...work.left, ...(repair?.left ?? review.faults)] };
  },
);

phase("Finish");
const finish = await ask(
  `This repository has just been migrated in separate batches, and nobody has checked the whole.

${brief}

Run: ${plan.check}

Mend the failures that the migration caused, without skipping or loosening a test, and run it again.
Then search the whole repository for the old forms, and report any that remain. Do not commit.`,
  { label: "finish", schema: finishSchema },
);

const everyBatchIsDone = results.every((result) => result?.state === "migrated" || result?.state === "repaired");
return {
  status: everyBatchIsDone && finish?.passes && finish.remaining.length === 0 ? "migrated" : "needs attention",
  batches: batches.map((batch, index) => ({ ...batch, ...(results[index] ?? { state: "failed" }) })),
  check: finish,
};
