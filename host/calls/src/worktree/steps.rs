//! The calls behind `worktree()`, `tree.diff()`, `handle.worktree` and `merge()`.

use std::sync::Arc;

use agentprism_core::agent::CallObserver;
use agentprism_core::call::Source as Giver;
use agentprism_core::worktree::{Worktree, WorktreeKind};
use agentprism_core::{secrets, text};
use agentprism_git::Repository;
use serde::Serialize;
use serde_json::{Value, json};

use super::keeper::{failed_to, failure};
use super::merging::{self, MergeAction};
use super::{Access, Entry, Site, Stay, Visit};
use crate::call::{CallEnd, Ended};
use crate::tracker::Tracker;

const REHEARSED_DIFF: &str =
    "diff --git a/mock b/mock\n--- a/mock\n+++ b/mock\n@@ -1 +1 @@\n-mock\n+mock change\n";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// Gives the script a worktree: a new one, or a session's.
    Make,
    /// Of its one source, from this commit.
    Diff { since: String },
    Merge {
        /// What the commit's message calls the branch.
        #[serde(skip)]
        name: String,
        action: MergeAction,
    },
}

/// `answer` is the one that an earlier owner stored.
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
        Step::Diff { since } => {
            diff(since, access, &tracker).await.map(|patch| (patch.into(), None))
        }
        Step::Merge { name, action } => {
            merging::advance((name, action), access, answer, &tracker).await
        }
    };
    tracker.note_work_ended();
    match done {
        Ok((value, stay)) => {
            Ended { end: CallEnd::Settled(Giver::Tool, Ok(value)), stay, lost: None }
        }
        Err(CallEnd::Settled(Giver::Agent, failed)) => CallEnd::Settled(Giver::Tool, failed).into(),
        Err(end) => end.into(),
    }
}

/// A session that has no worktree gives `null`.
async fn make(access: &Access, tracker: &Arc<Tracker>) -> Result<(Value, Option<Stay>), CallEnd> {
    let is_for_merge = matches!(&access.site, Site::New(new) if new.kind == WorktreeKind::Merge);
    let entry = if is_for_merge { Entry::ToMerge } else { Entry::ToWork };
    let Some(mut visit) = Visit::enter(tracker, access, entry).await? else {
        return Ok((Value::Null, None));
    };
    if visit.tree.kind == WorktreeKind::Session {
        visit.tree.kind = WorktreeKind::Held;
    }
    let Worktree { path, branch, base, .. } = &visit.tree;
    let value = json!({"path": path, "branch": branch, "base": base});
    if !visit.is_pristine {
        return Ok((value, Some(visit.leave(false).await)));
    }
    visit
        .git("make a worktree", |checkout| checkout.note_kept().and_then(|()| checkout.save()))
        .await?;
    Ok((value, Some(visit.into_stay())))
}

async fn diff(since: &str, access: &Access, tracker: &Arc<Tracker>) -> Result<String, CallEnd> {
    let (keeper, mut warnings) = (tracker.keeper(), Vec::new());
    let Some(source) = access.source_trees().next().filter(|_| !keeper.is_rehearsal()) else {
        return Ok(REHEARSED_DIFF.to_owned());
    };
    let (tree, commit) = keeper.read(source, &mut warnings).await?;
    warnings.iter().for_each(|warning| tracker.warn(warning));
    let action = format!("give the diff of \"{}\"", tree.label);
    let commit = commit.map_err(|why| failure(format!("cannot {action}: {why}")))?;
    let (since, most) = (since.to_owned(), tracker.context.owner.most_result_bytes);
    let patch = keeper.blocking(move |keeper| {
        Repository::of(&keeper.worktrees.git, &tree)?.diff(&since, &commit, most)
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
    Ok(shown.into_owned())
}
