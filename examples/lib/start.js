// Chooses the code that a workflow's worktrees start from.

/** @param {{path: string}[]} files */
const some = (files) => files.slice(0, 10).map(({ path }) => path).join(", ") + (files.length > 10 ? `, and ${files.length - 10} more` : "");

/**
 * The `base` for worktrees. New files alone do not count as edits, since they are often notes or
 * scripts that do not belong on the branch. `worktree()` warns that they are left out.
 * @param {string | undefined} given
 */
export async function chooseBase(given) {
  if (given) return given;
  const changed = await tool("workspace.changed", {}, { label: "look for edits" });
  const files = changed.filter(({ path }) => !path.startsWith(".agentprism/"));
  const added = files.filter(({ change }) => change === "added");
  const edited = files.filter(({ change }) => change !== "added");
  if (edited.length === 0) return "HEAD";
  if (added.length === 0) {
    log(`starting from your uncommitted changes to ${some(edited)}. To leave them out, give --arg base=HEAD`);
    return "working";
  }
  // The edits may need the new files, but a new file may also hold a secret.
  const question = `You have changed ${some(edited)}, and added ${some(added)}.
Start from all of that, and commit it to the new branch? If not, the run starts from HEAD.`;
  return (await checkpoint(question, { label: "base" })) ? "working" : "HEAD";
}

/**
 * What the user must do before Git will merge the result, if anything.
 * @param {string} base
 */
export const beforeMerging = (base) =>
  base === "working" ? "The branch includes your uncommitted changes, so set your copies aside with: git stash -u" : undefined;
