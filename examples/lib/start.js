// Chooses the code that a workflow's worktrees start from.

/**
 * Makes a workflow's first worktree. If no `base` is given and HEAD lacks edits of the user's, it
 * asks which to start from. New files alone only get `worktree()`'s warning, since they are often
 * notes or scripts.
 * @param {string} label
 * @param {string | undefined} base
 */
export async function start(label, base) {
  let tree = await worktree({ label, base });
  const edits = tree.missingEdits;
  if (!base && edits.length > 0) {
    const question = `You have uncommitted edits to ${edits.slice(0, 10).join(", ")}${edits.length > 10 ? " and more" : ""}.
Start from HEAD, which lacks them, or from "working", which commits them and all your new files to the new branch?`;
    base = await checkpoint(question, { label: "base", kind: "select", choices: ["HEAD", "working"] });
    if (base === "working") tree = await worktree({ label, base });
  }
  if (base !== "working") return { tree };
  // Git refuses to merge over uncommitted changes. The reset takes their commit and changes no file,
  // and the check before it keeps it from dropping any commit that the user has made since.
  return { tree, beforeMerging: `git merge-base --is-ancestor HEAD ${tree.base} && git reset -q ${tree.base}` };
}

/**
 * The worktree itself if nothing has been written there, or else a new one of its first commit.
 * @param {Workflow.Worktree} tree
 * @param {string} label
 */
export async function untouched(tree, label) {
  const isUntouched = await tree.diff().then((patch) => !patch, () => false);
  return isUntouched ? tree : worktree({ label, base: tree.base });
}
