// The branches that hold agents' edits, as Git has them now, and their diffs.

import { ChangeList } from "./Diff.tsx";
import { counted } from "./format.ts";
import { Empty, Fold, Loaded } from "./parts.tsx";
import { useFetched } from "./poll.ts";
import type { View } from "./Run.tsx";
import type { Branch, Branches, Changes, Standing } from "./wire.ts";

const STANDINGS: Record<Standing, { word: string; tone: string }> = {
  unmerged: { word: "not merged", tone: "running" },
  merged: { word: "merged", tone: "done" },
  empty: { word: "no commits", tone: "queued" },
  deleted: { word: "branch deleted", tone: "queued" },
  unknown: { word: "Git cannot read it", tone: "paused" },
};

export function Worktrees({ board: { runId, status, worktrees } }: View) {
  const version = [status, ...worktrees.map((tree) => `${tree.state} ${tree.tip}`)].join();
  const branches = useFetched<Branches>("workflow-view", { of: "branches", runId }, { rate: "slow", version });
  const rank = (branch: Branch) => (branch.standing === "deleted" ? 2 : Number(branch.isSuperseded));
  return (
    <Loaded from={branches}>
      {({ branches }) =>
        branches.length === 0 ? (
          <Empty title="No worktrees">
            Calls in a <code>worktree()</code>, or with <code>isolation: "worktree"</code>, leave their edits on a branch, which is listed here.
          </Empty>
        ) : (
          branches.toSorted((a, b) => rank(a) - rank(b)).map((branch) => <BranchRow key={branch.worktree.id} branch={branch} />)
        )
      }
    </Loaded>
  );
}

function BranchRow({ branch }: { branch: Branch }) {
  const { worktree: tree, standing, hasFailed, isSuperseded } = branch;
  const { word, tone } = STANDINGS[standing];
  const summary = (
    <span class="title">
      <strong>{tree.label}</strong>
      <span class={`pill ${tone}`}>{word}</span>
      {hasFailed && <span class="pill failed">its agent failed</span>}
      {isSuperseded && <span class="pill paused">earlier attempt</span>}
      {standing !== "deleted" && <small>{tree.state === "open" ? "unfinished" : counted(tree.changedFiles, "file")}</small>}
      <code>{tree.branch}</code>
    </span>
  );
  return (
    <Fold class="worktree" summary={summary}>
      <BranchChanges branch={branch} />
    </Fold>
  );
}

function BranchChanges({ branch: { worktree: tree, standing } }: { branch: Branch }) {
  const version = `${standing} ${tree.state} ${tree.tip}`;
  const changes = useFetched<Changes>("workflow-view", { of: "diff", worktree: tree.id }, { rate: tree.state === "open" ? "slow" : "once", version });
  return (
    <Loaded from={changes}>
      {(changes) => (
        <>
          {changes.files.length === 0 && standing !== "deleted" && <p class="muted">A merge would bring nothing.</p>}
          <ChangeList changes={changes} />
        </>
      )}
    </Loaded>
  );
}
