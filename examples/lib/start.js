// Chooses the code that a workflow's worktrees start from.

/**
 * The `base` for worktrees. New files alone do not count as edits, since they are often notes or
 * scripts that do not belong on the branch. `worktree()` warns that they are left out.
 * @param {string | undefined} given
 */
export async function chooseBase(given) {
  if (given) return given;
  const changed = await tool("workspace.changed", {}, { label: "look for edits" });
  const files = changed.filter(({ path }) => !path.startsWith(".agentprism/"));
  if (files.every(({ change }) => change === "added")) return "HEAD";
  const names = files.slice(0, 5).map(({ path }) => path).join(", ") + (files.length > 5 ? ", …" : "");
  log(`starting from your uncommitted changes to ${names}. To leave them out, give --arg base=HEAD`);
  return "working";
}

/**
 * What the user must do before Git will merge the result, if anything.
 * @param {string} base
 */
export const beforeMerging = (base) =>
  base === "working" ? "The branch includes your uncommitted changes, so set your copies aside with: git stash -u" : undefined;
