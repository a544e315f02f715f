// Mends what is broken in the repository that it runs in, and leaves your files as they are. Each
// problem is fixed in a Git worktree until a second agent agrees. The accepted fixes are merged into
// one branch, which is then tested. Commit first: worktrees start from HEAD.
//
//   agentprism run examples/fix-loop.workflow.js --args '{"goal": "cargo test passes"}' --permissions allow
//
// args, all optional:
//   goal      what should be true afterwards (the project's own tests and lints pass)
//   test      a command whose exit code judges the merged branch, such as ["cargo", "test"]. Your
//             policy's `commands` must list it. Without one, a fresh agent runs the checks.
//   problems  the most problems to take on (4)
//   attempts  the most attempts at one problem (3)
//   fixer     a model spec for the fixes
//   checker   a model spec for the checks; another vendor's model makes a good one
//
// It makes at most 2 + problems × (attempts × 2 + 1) agent calls.

export const meta = {
  name: "fix-loop",
  description: "Find what fails, fix each problem in a worktree, and merge the fixes into one tested branch",
  phases: [{ title: "Diagnose" }, { title: "Fix" }, { title: "Merge" }],
};

const { goal = "The project's tests and lints pass.", test, problems = 4, attempts = 3, fixer, checker } = args ?? {};
if (test && !Array.isArray(test)) throw new Error('args.test must be an array of words, such as ["npm", "test"]');

const text = (description) => ({ type: "string", minLength: 1, description });
const record = (properties) => ({ type: "object", properties, required: Object.keys(properties) });
const problemSchema = record({
  name: text("Two or three words"),
  details: text("The narrowest command that shows it, the output that matters, and the likely cause"),
});
const diagnosisSchema = record({
  problems: { type: "array", maxItems: problems, items: problemSchema },
  leftOut: { type: "array", items: text("A failure that is not among the problems, and why") },
});
const schema = record({ feedback: text("How each command ended, and what must change"), ok: { type: "boolean" } });
const failed = (feedback) => ({ ok: false, feedback });

/**
 * Asks a fresh agent, which is not `readOnly` because builds and tests write files. What it edits is
 * committed to the branch, so an edit voids its verdict.
 */
async function check(tree, label, task) {
  const diff = await tree.diff();
  const prompt = `${task}\nChange no file. If you cannot run a check, it is not ok. The changes so far:\n\n${diff}`;
  const verdict = await agent(prompt, { label, model: checker, worktree: tree, schema });
  if ((await tree.diff()) !== diff) return failed("The checker edited files, and its edits need a review.");
  return verdict ?? failed("The checker gave no answer.");
}

async function mend({ name, details }) {
  const tree = await worktree({ label: name });
  const task = `Fix one problem in this Git worktree, and leave other failures alone. Install or build what you need.
Make the smallest change that removes the cause, and do not skip or loosen a test or a lint.\n\n${details}`;
  const author = agent(task, { label: `fix ${name}`, model: fixer, worktree: tree });
  const review = `Someone has tried to fix this problem:\n${details}\n
Run its command. Say ok only if that passes, the cause is gone, no test is weakened, and nothing else is broken.`;
  const { verdict } = await gate(
    (feedback, round) => (round ? author.queue(`Not accepted yet:\n${feedback}`, { label: `retry ${name}` }) : author),
    async (answer) =>
      answer && (await tree.diff()) ? check(tree, `check ${name}`, review) : failed("No answer, or no change."),
    { attempts },
  ).catch((error) => ({ verdict: failed(error.message) }));
  return { ...verdict, tree };
}

async function testMerged(tree) {
  if (!test) return check(tree, "test", `Run this project's checks. Say ok only if they show this: ${goal}`);
  const { exitCode, stdout, stderr } = await tool("workspace.run", { command: test }, { worktree: tree });
  return { ok: exitCode === 0, feedback: `Exit code ${exitCode}\n${stdout.slice(-2000)}${stderr.slice(-2000)}` };
}

const diagnosis = await agent(
  `Find out what stands between this repository and a goal, and change no file. Goal: ${goal}
Run ${test ? JSON.stringify(test) : "the checks that the README and the CI settings name"}. Group the failures by cause,
so that each problem can be fixed alone, the most serious first. Leave out those that no edit could mend.`,
  { label: "diagnose", isolation: "worktree", schema: diagnosisSchema },
);
if (!diagnosis) throw new Error("the diagnosis failed, so there is nothing to fix");

phase("Fix");
const fixes = await parallel(diagnosis.problems.map((problem) => () => mend(problem)));

phase("Merge");
const { worktree: tree, merged, conflicts } = await merge(fixes.map((fix) => (fix?.ok ? fix.tree : null)), {
  resolve: ({ worktree, files }) =>
    agent(`Resolve the conflict in ${files}, and keep both fixes.`, { label: "resolve", model: fixer, worktree }),
});
const tests = await testMerged(tree).catch((error) => failed(error.message));

return {
  status: tests.ok && merged.length === fixes.length && diagnosis.leftOut.length === 0 ? "passes" : "needs attention",
  branch: tree.branch,
  tests: { evidence: test ? "a command's exit code" : "an agent's report", passed: tests.ok, details: tests.feedback },
  problems: fixes.map((fix, index) => ({
    name: diagnosis.problems[index].name,
    state: !fix?.ok ? "not accepted" : merged.includes(fix.tree.branch) ? "merged" : "in conflict",
    details: fix?.feedback ?? "Its worktree could not be made.",
    branch: fix?.tree.branch,
  })),
  conflicts,
  leftOut: diagnosis.leftOut,
};
