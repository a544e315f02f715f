//! The calls behind `worktree()`, `tree.diff()`, `handle.worktree` and `merge()`.

use std::sync::Arc;

use agentprism_core::agent::{CallError, CallObserver};
use agentprism_core::call::Source as Giver;
use agentprism_core::worktree::{Leftover, Worktree, WorktreeKind};
use agentprism_core::{secrets, text};
use agentprism_git::Repository;
use serde_json::{Value, json};

use super::{Entry, Visit, merging};
use crate::access::{Access, Site, Stay, Step};
use crate::call::{CallEnd, Ended};
use crate::keeper::{BETWEEN_CALLS, failed_to, failure, leaves_out_edits};
use crate::tracker::Tracker;

const REHEARSED_DIFF: &str =
    "diff --git a/mock b/mock\n--- a/mock\n+++ b/mock\n@@ -1 +1 @@\n-mock\n+mock change\n";

/// Runs a step on a worktree. `answer` is set if an earlier execution stored one.
pub async fn run(
    step: &Step,
    access: &Access,
    answer: Option<Value>,
    tracker: Arc<Tracker>,
) -> Ended {
    if let Some(halt) = tracker.halt_reason().filter(|_| answer.is_none()) {
        return CallEnd::from(halt).into();
    }
    let done = match step {
        Step::Make => make(access, &tracker).await,
        Step::Commit => commit(access, &tracker)
            .await
            .map(|stay| (Ok(json!(stay.as_ref().and_then(lack))), stay)),
        Step::Diff { since } => match commit(access, &tracker).await {
            Ok(stay) => Ok((diff(since, stay.as_ref(), &tracker).await, stay)),
            Err(end) => Err(end),
        },
        Step::Merge { name, action } => {
            let advanced = merging::advance((name, action), access, answer, &tracker).await;
            advanced.map(|(value, stay)| (Ok(value), Some(stay)))
        }
    };
    tracker.note_work_ended();
    let (end, stay) = match done {
        Ok((Ok(value), stay)) => (CallEnd::Settled(Giver::Tool, Ok(value)), stay),
        Ok((Err(error), stay)) => (error.into(), stay),
        Err(end) => (end, None),
    };
    let end = match end {
        CallEnd::Settled(Giver::Agent, failed) => CallEnd::Settled(Giver::Tool, failed),
        end => end,
    };
    Ended { end, stay, lost: None }
}

type Done = (Result<Value, CallError>, Option<Stay>);

/// Gives the script a worktree. The answer is `null` for a session that has none.
async fn make(access: &Access, tracker: &Arc<Tracker>) -> Result<Done, CallEnd> {
    let is_for_merge = matches!(&access.site, Site::New(new) if new.kind == WorktreeKind::Merge);
    let entry = if is_for_merge { Entry::Git } else { Entry::Work };
    let Some(mut visit) = Visit::enter(tracker, access, entry).await? else {
        return Ok((Ok(Value::Null), None));
    };
    visit.tree.hold();
    let Worktree { path, branch, base, .. } = &visit.tree;
    let mut value = json!({"path": path, "branch": branch, "base": base});
    let missing = match &access.site {
        Site::New(new) if leaves_out_edits(new, &access.sources) => {
            tracker.keeper().missing_edits(&new.folder).await
        }
        _ => Ok(Vec::new()),
    };
    let value = match missing {
        Ok(files) if files.is_empty() => Ok(value),
        Ok(files) => {
            value["missingEdits"] = json!(files);
            Ok(value)
        }
        // A mock run needs no repository, and has warned that a real run would fail.
        Err(_) if tracker.keeper().is_rehearsal() => Ok(value),
        Err(error) => Err(error),
    };
    if !visit.is_pristine {
        return Ok((value, Some(visit.leave(false).await)));
    }
    visit
        .git("make a worktree", |checkout| checkout.note_kept().and_then(|()| checkout.save()))
        .await?;
    Ok((value, Some(visit.into_stay())))
}

async fn commit(access: &Access, tracker: &Arc<Tracker>) -> Result<Option<Stay>, CallEnd> {
    let Some(mut visit) = Visit::enter(tracker, access, Entry::Git).await? else {
        return Ok(None);
    };
    BETWEEN_CALLS.clone_into(&mut visit.message);
    visit.tree.hold();
    Ok(Some(visit.leave(false).await))
}

/// Says why the worktree's branch lacks some of its work, if it does.
fn lack(Stay { tree, leftover }: &Stay) -> Option<String> {
    let path = tree.path.display();
    (*leftover == Some(Leftover::Uncommitted)).then(|| {
        format!(
            "its branch lacks work that is in {path} and cannot be committed. A warning says why"
        )
    })
}

async fn diff(since: &str, stay: Option<&Stay>, tracker: &Tracker) -> Result<Value, CallError> {
    let keeper = tracker.keeper();
    let Some(stay) = stay.filter(|_| !keeper.is_rehearsal()) else {
        return Ok(REHEARSED_DIFF.into());
    };
    let (action, tree) = (format!("give the diff of \"{}\"", stay.tree.label), stay.tree.clone());
    if let Some(why) = lack(stay) {
        return Err(failure(format!("cannot {action}: {why}")));
    }
    let (since, most) = (since.to_owned(), tracker.context.owner.most_result_bytes);
    let patch = keeper.blocking(move |keeper| {
        Repository::of(&keeper.worktrees.git, &tree)?.diff(&since, tree.commit(), most)
    });
    let patch = patch.await.map_err(|error| failed_to(&action, error))?.ok_or_else(|| {
        failure(format!(
            "cannot {action}: it is larger than {} (limits.result_bytes)",
            text::bytes(most)
        ))
    })?;
    let patch = String::from_utf8_lossy(&patch);
    let shown = secrets::hide(&patch);
    if shown != patch {
        tracker.warn(&format!("a secret in a diff is hidden as {}", secrets::REDACTED));
    }
    Ok(shown.into())
}
