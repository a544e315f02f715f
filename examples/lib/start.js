// Chooses the code that a workflow's worktrees start from.

/**
 * Makes a workflow's first worktree. If no `base` is given and HEAD lacks changes of the user's, it
 * asks which to start from. A new file counts, since it may be the test that fails.
 * @param {string} label
 * @param {string | undefined} base
 */
export async function start(label, base) {
  const tree = await worktree({ label, base });
  const edits = tree.missingEdits;
  if (base || edits.length === 0) return tree;
  const question = `You have uncommitted changes to ${edits.slice(0, 10).join(", ")}${edits.length > 10 ? " and more" : ""}.
Start from "working", your files as they are, or from HEAD, which lacks those changes?`;
  const choice = await checkpoint(question, { label: "base", kind: "select", choices: ["working", "HEAD"] });
  return choice === "working" ? worktree({ label, base: choice }) : tree;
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
