// Mends what is broken in the repository that it runs in. Each problem is fixed in a Git worktree,
// and goes back to a fixer until a second agent has seen its check pass. Your own files stay as they are.
//
//   agentprism run examples/fix-loop.workflow.js --args '{"goal": "cargo test passes"}' --permissions allow
//
// args, all optional:
//   goal      what should be true afterwards (the project's own tests and lints pass)
//   problems  the most problems to take on (4)
//   attempts  the most attempts at one problem (3)
//   fixer     a model spec for the fixes
//   checker   a model spec for the checks; another vendor's model makes a good one
//
// Commit first: a worktree holds HEAD, and none of your uncommitted changes. Each fix in the result
// names a branch to merge. Then `agentprism worktrees prune` tidies up.
//
// It makes at most 1 + problems × attempts × 2 calls.

export const meta = {
  name: "fix-loop",
  description: "Find what fails, fix each problem in a worktree, and repeat until a checker agrees",
  phases: [
    { title: "Diagnose", detail: "One agent runs the checks and groups the failures by cause" },
    { title: "Fix", detail: "Each attempt gets a worktree of its own" },
    { title: "Check", detail: "A fresh agent runs the check and reads the diff" },
  ],
};

const {
  goal = "The project's own tests and lints pass.",
  problems: mostProblems = 4,
  attempts = 3,
  fixer,
  checker,
} = args ?? {};

/** @param {string} description */
const text = (description) => ({ type: "string", minLength: 1, description });

/** @param {Record<string, object>} properties */
const record = (properties) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});

const diagnosisSchema = record({
  problems: {
    type: "array",
    maxItems: mostProblems,
    items: record({
      name: text("Two or three words"),
      command: text("The narrowest shell command that shows it, run from the repository's root"),
      symptom: text("The lines of that command's output that matter"),
      cause: text("The likely cause, with files and lines"),
    }),
  },
  leftOut: { type: "array", items: text("A failure that is not among the problems, and why") },
});

// A script is not told where a call's worktree is, so the agent reports it.
const fixSchema = record({
  summary: text("What you changed and why, or what stopped you"),
  changed: { type: "boolean", description: "Whether this worktree now differs from the commit it began at" },
  path: text("The output of `git rev-parse --show-toplevel`"),
  branch: text("The output of `git branch --show-current`"),
  base: text("The output of `git rev-parse HEAD`, before you changed anything"),
});

const verdictSchema = record({
  evidence: text("The commands that you ran, and how each ended"),
  ok: { type: "boolean" },
  feedback: { type: "string", description: "What the next attempt must do differently. Empty if ok." },
});

const describe = (problem) => `Problem: ${problem.name}
Shown by: ${problem.command}
Symptom: ${problem.symptom}`;

/** Every attempt starts from HEAD, so it has to fetch the work of the one before. */
const carryOver = (earlier) => `An earlier attempt is on the branch ${earlier.branch}. Its author said:
${earlier.summary}

Unless its approach is wrong, start from it: git diff --binary HEAD ${earlier.branch} | git apply`;

function fix(problem, attempt, earlier, feedback) {
  const parts = [
    `Fix one problem in this repository. You are in a Git worktree of your own. Stay in it, and on its
branch. It has no ignored files, so install or build what you need.`,
    `${describe(problem)}\nLikely cause: ${problem.cause}`,
    earlier && carryOver(earlier),
    feedback && `The last attempt was turned down:\n${feedback}`,
    `Run the command to see the failure, find its cause, and make the smallest change that removes the
cause. Do not skip, delete or loosen a test or a lint, unless it is itself wrong; then say why. Others
are fixing the other failures, so leave those alone. Run the command again before you answer. You need
not commit: your edits are saved to the branch when you finish.`,
  ];
  return agent(parts.filter(Boolean).join("\n\n"), {
    label: `fix ${problem.name} ${attempt}`,
    phase: "Fix",
    model: fixer,
    isolation: "worktree",
    schema: fixSchema,
  });
}

async function check(problem, attempt, work) {
  if (!work) return { ok: false, feedback: "It ended without an answer." };
  // A worktree with no changes is removed, so there is nothing to look at.
  if (!work.changed) return { ok: false, feedback: `It changed nothing, and said: ${work.summary}` };
  const verdict = await agent(
    `This folder holds someone's fix for a problem. Decide whether it is fit to merge. Change no file
that Git tracks.

${describe(problem)}
Their account, which you should not take on trust: ${work.summary}

Run the command yourself, then the tests of the code that changed. Read \`git diff ${work.base}\`.
Say ok only if the command passes, the change removes the cause, it weakens no test or lint without
good reason, and it breaks nothing that worked. Failures that were there before do not count against
it. If you cannot run the command, it is not ok.`,
    { label: `check ${problem.name} ${attempt}`, phase: "Check", model: checker, cwd: work.path, schema: verdictSchema },
  );
  return verdict ?? { ok: false, feedback: "Its checker gave no answer, so the fix may be sound. Test it again." };
}

async function mend(problem) {
  let attempt = 0;
  let latest;
  try {
    const outcome = await gate(
      async (feedback) => {
        const work = await fix(problem, ++attempt, latest, feedback);
        if (work?.changed) latest = work;
        return work;
      },
      (work) => check(problem, attempt, work),
      { attempts },
    );
    const { evidence, feedback } = outcome.verdict;
    return report(outcome.ok, outcome.ok ? evidence : feedback);
  } catch (error) {
    // A refusal, a malformed answer or a wrong path should cost only this problem.
    if (error.name !== "WorkflowError") throw error;
    return report(false, error.message);
  }

  function report(fixed, why) {
    log(`${problem.name}: ${fixed ? "fixed" : "not fixed"} after attempt ${attempt}`);
    return { name: problem.name, fixed, why, attempts: attempt, branch: latest?.branch, summary: latest?.summary };
  }
}

const diagnosis = await agent(
  `Find out what stands between this repository and a goal. Fix nothing, and change no file that Git tracks.

Goal: ${goal}

Learn from the README and the CI settings how the project is checked, and run the checks that bear on
the goal. Group the failures by cause, so that each problem can be fixed without the others, and in
different lines. Give at most ${mostProblems} problems, the most serious first. Leave out failures that no
change to the repository could mend, such as a missing service. If the goal is met, give no problems.`,
  { label: "diagnose", isolation: "worktree", schema: diagnosisSchema },
);
if (!diagnosis) throw new Error("the diagnosis failed, so there is nothing to fix");

const reports = await parallel(diagnosis.problems.map((problem) => () => mend(problem)));

return {
  fixed: reports.filter((report) => report?.fixed),
  notFixed: reports.filter((report) => report && !report.fixed),
  leftOut: diagnosis.leftOut,
};
