// The worktrees that hold agents' edits, and their diffs.

import { useMemo, useState } from "preact/hooks";

import { counted } from "./format.ts";
import { Caveats, Empty, Loaded } from "./parts.tsx";
import { useFetched } from "./poll.ts";
import type { View } from "./Run.tsx";
import type { Diff, Worktree } from "./wire.ts";

export function Worktrees({ board }: View) {
  if (board.worktrees.length === 0) {
    return (
      <Empty title="No worktrees">
        Calls in a <code>worktree()</code>, or with <code>isolation: "worktree"</code>, leave their edits on a branch, which is listed here.
      </Empty>
    );
  }
  return board.worktrees.map((tree) => <Changes key={tree.id} tree={tree} />);
}

export function Changes({ tree }: { tree: Worktree }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details class="worktree" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <strong>{tree.label}</strong> <small>{tree.state === "open" ? "unfinished" : counted(tree.changedFiles, "file")}</small> <code>{tree.branch}</code>
      </summary>
      {isOpen && <Diff tree={tree} />}
    </details>
  );
}

function Diff({ tree }: { tree: Worktree }) {
  const [turn, setTurn] = useState(0);
  const diff = useFetched<Diff>("workflow-view", { of: "diff", worktree: tree.id }, `${tree.state} ${tree.tip ?? ""} ${turn}`);
  return (
    <Loaded from={diff}>
      {({ text, notes }) => (
        <>
          {text.preview ? <Patch text={text.preview} /> : <p class="muted">A merge would bring nothing.</p>}
          {notes.map((note) => (
            <p key={note} class="muted">{note}</p>
          ))}
          <Caveats of={text} />
          {tree.state === "open" && <button onClick={() => setTurn(turn + 1)}>Refresh</button>}
        </>
      )}
    </Loaded>
  );
}

const LINE_KINDS: Record<string, string> = { "+": "added", "-": "removed", "@": "hunk" };

function Patch({ text }: { text: string }) {
  const lines = useMemo(() => {
    // Only its place tells `--- a/file` from a removed line that starts with two dashes.
    let isInHeader = false;
    return text.trimEnd().split("\n").map((line, place) => {
      isInHeader = line.startsWith("diff ") || (isInHeader && !line.startsWith("@@"));
      return (
        <span key={place} class={isInHeader ? "file" : LINE_KINDS[line.charAt(0)]}>
          {line}
          {"\n"}
        </span>
      );
    });
  }, [text]);
  return (
    <pre class="patch" tabIndex={0}>
      {lines}
    </pre>
  );
}
