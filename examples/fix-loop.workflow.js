// Mends what is broken in the repository that it runs in, and leaves your files as they are. Each
// problem is fixed in a Git worktree until a second agent agrees. The accepted fixes are merged into
// one branch, which is then tested. If you have uncommitted changes, it asks whether to include them.
//
//   agentprism run fix-loop --arg goal="cargo test passes" --permissions allow
//
// It makes at most 2 + problems × (attempts × 2 + 1) agent calls.

import { checkByAgent, checkByCommand, failed, testBefore, testReport, wordsOf, workReport } from "./lib/checks.js";
import { record, text, texts } from "./lib/schemas.js";
import { start, untouched } from "./lib/start.js";

export const meta = {
  name: "fix-loop",
  description: "Find what fails, fix each problem in a worktree, and merge the fixes into one tested branch",
  args: {
    type: "object",
    properties: {
      goal: { type: "string", description: "What should be true afterwards", default: "The project's tests and lints pass." },
      test: {
        type: ["string", "array"],
        items: { type: "string" },
        description: "A test command that your policy allows. Without one, an agent runs the checks.",
      },
      base: {
        type: "string",
        description: 'A revision to start from, or "working" for your files. Without it, the run asks if you have uncommitted changes.',
      },
      problems: { type: "integer", minimum: 1, default: 4, description: "The most problems to take on" },
      attempts: { type: "integer", minimum: 1, default: 3, description: "The most attempts at one problem" },
      fixer: { type: ["string", "array"], description: "The model for the fixes" },
      checker: { type: ["string", "array"], description: "The model for the checks. Another vendor's is best." },
    },
  },
  phases: [{ title: "Diagnose" }, { title: "Fix" }, { title: "Merge" }],
};

const { goal, problems, attempts, fixer, checker } = args;
const test = wordsOf(args.test);

const problemSchema = record({
  name: text("Two or three words"),
  details: text("The narrowest command that shows it, the output that matters, and the likely cause"),
});
const diagnosisSchema = record({
  problems: { type: "array", maxItems: problems, items: problemSchema },
  leftOut: { ...texts("A failure that is not among the problems, and why"), default: [] },
});
const schema = record({ feedback: text("How each command ended, and what must change"), ok: { type: "boolean" } });

function check(tree, label, task) {
  const prompt = (diff) => `${task}\nChange no file. If you cannot run a check, it is not ok. The changes so far:\n\n${diff}`;
  return checkByAgent(tree, prompt, { label, model: checker, schema });
}

async function mend({ name, details }, index) {
  const tree = await (index === 0 ? untouched(first, name) : worktree({ label: name, base: first.base }));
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

const testMerged = (tree) =>
  test ? checkByCommand(tree, test) : check(tree, "test", `Run this project's checks. Say ok only if they show this: ${goal}`);

// The first problem is fixed where it was found. The others start from the same commit.
const first = await start("first fix", args.base);
const passedBefore = await testBefore(first, test);
const diagnosis = await agent(
  `Find out what stands between this repository and a goal, and change no file. Goal: ${goal}
Run ${test ? JSON.stringify(test) : "the checks that the README and the CI settings name"}. Group the failures by cause,
so that each problem can be fixed alone, the most serious first. Leave out those that no edit could mend.`,
  { label: "diagnose", worktree: first, schema: diagnosisSchema },
);
if (!diagnosis) throw new Error("the diagnosis failed, so there is nothing to fix");

phase("Fix");
const fixes = await parallel(diagnosis.problems.map((problem, index) => () => mend(problem, index)));

phase("Merge");
const accepted = fixes.flatMap((fix) => (fix?.ok ? [fix.tree] : []));
const { worktree: tree, merged, conflicts } = await merge(accepted, {
  base: accepted.length > 0 ? undefined : first.base,
  resolve: ({ worktree, files }) =>
    agent(`Resolve the conflict in ${files}, and keep both fixes.`, { label: "resolve", model: fixer, worktree }),
});
const tests = await testMerged(tree).catch((error) => failed(error.message));

return {
  status: tests.ok && merged.length === fixes.length && diagnosis.leftOut.length === 0 ? "passes" : "needs attention",
  branch: tree.branch,
  tests: testReport(tests, test, passedBefore),
  problems: fixes.map((fix, index) => workReport(diagnosis.problems[index].name, fix, merged)),
  conflicts,
  leftOut: diagnosis.leftOut,
};
