// Ways to judge the changes in a worktree, and to report what became of them.

/** @typedef {{ ok: boolean, feedback: string }} Verdict */

/**
 * @param {string} feedback
 * @returns {Verdict}
 */
export const failed = (feedback) => ({ ok: false, feedback });

/**
 * Asks a fresh agent, which is not `readOnly` because builds and tests write files. What it edits is
 * committed to the branch, so an edit voids its verdict.
 * @param {Workflow.Worktree} tree
 * @param {(diff: string) => string} prompt
 * @param {Workflow.AgentOptions} options Its `schema` must give a verdict.
 * @returns {Promise<Verdict>}
 */
export async function checkByAgent(tree, prompt, options) {
  const diff = await tree.diff();
  /** @type {any} */
  const verdict = await agent(prompt(diff), { ...options, worktree: tree });
  if ((await tree.diff()) !== diff) return failed("The checker edited files, and its edits need a review.");
  return verdict ?? failed("The checker gave no answer.");
}

/**
 * A command's words. No shell runs it, so a line that would need one is refused.
 * @param {string | string[] | undefined} command
 */
export function wordsOf(command) {
  if (typeof command !== "string") return command?.length ? command : undefined;
  if (/["'\\&|;<>$`*()]|^\s*\w+=/.test(command)) {
    throw new Error('args.test is not run by a shell. Give its words as a list, such as ["sh", "-c", "make && make test"]');
  }
  return command.match(/\S+/g) ?? undefined;
}

/**
 * @param {Workflow.Worktree} tree
 * @param {string[]} command
 * @returns {Promise<Verdict>}
 */
export async function checkByCommand(tree, command) {
  const { exitCode, stdout, stderr } = await tool("workspace.run", { command }, { worktree: tree });
  return { ok: exitCode === 0, feedback: `Exit code ${exitCode}\n${stdout.slice(-2000)}${stderr.slice(-2000)}` };
}

/**
 * Runs the test command before anything is changed, and says how it ended. A command that is denied
 * or missing then fails the run before any agent is paid.
 * @param {Workflow.Worktree} tree
 * @param {string[] | undefined} command
 */
export async function testBefore(tree, command) {
  if (!command) return undefined;
  const { ok } = await checkByCommand(tree, command);
  log(`before any change, \`${command.join(" ")}\` ${ok ? "passes" : "fails"}`);
  return ok;
}

/**
 * @param {Verdict} verdict
 * @param {string[] | undefined} command The one that gave the verdict, if no agent did.
 * @param {boolean | undefined} passedBefore What `testBefore` gave.
 */
export const testReport = ({ ok, feedback }, command, passedBefore) => ({
  evidence: command ? "a command's exit code" : "an agent's report",
  passedBefore,
  passed: ok,
  details: feedback,
});

/**
 * @param {string} name
 * @param {(Verdict & { tree: Workflow.Worktree }) | null} work
 * @param {readonly string[]} merged The branches that were merged.
 */
export const workReport = (name, work, merged) => ({
  name,
  state: !work?.ok ? "not accepted" : merged.includes(work.tree.branch) ? "merged" : "in conflict",
  details: work?.feedback ?? "Its worktree could not be made.",
  branch: work?.tree.branch,
});
