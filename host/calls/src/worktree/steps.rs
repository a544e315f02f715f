//! The calls behind `worktree()`, `tree.diff()`, `handle.worktree` and `merge()`.
//!
//! A step of a merge first works out its commit, which touches no file, and stores that as its answer.
//! Only then does it move the worktree there. So a kill never finds a merge half done.

use std::sync::Arc;

use agentprism_core::agent::{CallError, CallObserver};
use agentprism_core::call::Source as Giver;
use agentprism_core::worktree::{Leftover, Worktree, WorktreeKind};
use agentprism_core::{secrets, text};
use agentprism_git::{Checkout, Conflict, GitError, Merged, Repository};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::keeper::{BETWEEN_CALLS, failed_to, failure};
use super::{Access, Entry, Site, Source, Stay, Visit};
use crate::call::{CallEnd, Ended};
use crate::tracker::Tracker;

const REHEARSED_DIFF: &str =
    "diff --git a/mock b/mock\n--- a/mock\n+++ b/mock\n@@ -1 +1 @@\n-mock\n+mock change\n";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Step {
    /// Gives the script a worktree: a new one, or a session's.
    Make,
    /// Of its one source, from this commit.
    Diff { since: String },
    /// Merges its one source, which has this name in the commit's message.
    Merge {
        #[serde(skip)]
        name: String,
        /// A conflict is left in the files, for a `Conclude` to follow.
        keeps_conflict: bool,
    },
    Conclude {
        #[serde(skip)]
        name: String,
        conflict: Conflict,
        verdict: Verdict,
    },
}

/// What the script's `resolve` made of a conflict.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Returned,
    /// It returned `true`.
    Vouched,
    Failed(String),
}

/// The answer of a step of a merge.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// Where the merge's worktree now stands.
    commit: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    conflict: Option<Conflict>,
    /// Why the branch is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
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
        _ => advance(step, access, answer, &tracker).await,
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

type Done = Result<(Value, Option<Stay>), CallEnd>;

/// A session that has no worktree gives `null`.
async fn make(access: &Access, tracker: &Arc<Tracker>) -> Done {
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

async fn advance(
    step: &Step,
    access: &Access,
    answer: Option<Value>,
    tracker: &Arc<Tracker>,
) -> Done {
    let visit = Visit::enter(tracker, access, Entry::ToMerge).await?;
    let mut visit = visit.ok_or_else(|| failure("a merge has no worktree"))?;
    let progress = match answer.and_then(|answer| serde_json::from_value(answer).ok()) {
        Some(progress) => progress,
        None => {
            let progress = work_out(step, access, &mut visit, tracker).await?;
            tracker.save_answer(&json!(progress), true).await;
            progress
        }
    };
    // What a resolver did in vain is still somebody's work.
    let keeps_tip = matches!(step, Step::Conclude { conflict, .. }
        if progress.reason.is_some() && visit.tree.commit() != conflict.commit);
    let target = progress.commit.clone();
    let moved = visit.git("merge", move |checkout| {
        checkout.move_to(&target, keeps_tip)?;
        checkout.note_kept().and_then(|()| checkout.save())
    });
    moved.await?;
    Ok((json!(progress), Some(visit.into_stay())))
}

async fn work_out(
    step: &Step,
    access: &Access,
    visit: &mut Visit,
    tracker: &Tracker,
) -> Result<Progress, CallError> {
    let (step, mut warnings) = (step.clone(), Vec::new());
    let theirs = match access.sources.first().filter(|_| visit.real().is_some()) {
        Some(source) => theirs(source, visit, &mut warnings).await?,
        None => Ok(String::new()),
    };
    warnings.iter().for_each(|warning| tracker.warn(warning));
    visit
        .git("merge", move |checkout| match step {
            Step::Merge { name, keeps_conflict } => merge(checkout, theirs, &name, keeps_conflict),
            Step::Conclude { name, conflict, verdict } => {
                conclude(checkout, &name, &conflict, verdict)
            }
            Step::Make | Step::Diff { .. } => Ok(Progress::default()),
        })
        .await
}

async fn theirs(
    source: &Source,
    visit: &mut Visit,
    warnings: &mut Vec<String>,
) -> Result<Result<String, String>, CallError> {
    let commit = visit.keeper.commit_of(source, visit.tree.origin(), warnings).await?;
    // Once its edits can be committed, the same step has another result.
    visit.leftover = commit.is_err().then_some(Leftover::Uncommitted);
    Ok(commit)
}

fn merge(
    checkout: &mut Checkout,
    theirs: Result<String, String>,
    name: &str,
    keeps_conflict: bool,
) -> Result<Progress, GitError> {
    let ours = checkout.commit(BETWEEN_CALLS)?.tip;
    let theirs = match theirs {
        Ok(theirs) => theirs,
        Err(reason) => return Ok(Progress { commit: ours, conflict: None, reason: Some(reason) }),
    };
    Ok(match checkout.origin.merge([&ours, &theirs], &message(name), checkout.warnings)? {
        Merged::Clean(commit) => Progress { commit, ..Progress::default() },
        Merged::Conflict(conflict) if keeps_conflict => {
            Progress { commit: conflict.commit.clone(), conflict: Some(conflict), reason: None }
        }
        Merged::Conflict(conflict) => {
            let reason = Some("it conflicts, and merge() was given no `resolve`".to_owned());
            Progress { commit: ours, conflict: Some(conflict), reason }
        }
    })
}

fn conclude(
    checkout: &mut Checkout,
    name: &str,
    conflict: &Conflict,
    verdict: Verdict,
) -> Result<Progress, GitError> {
    let concluded = match (checkout.commit(BETWEEN_CALLS), verdict) {
        (_, Verdict::Failed(reason)) => Err(reason),
        (Err(error), _) => Err(format!("its resolution cannot be committed: {error}")),
        (Ok(resolved), verdict) => match resolved.left_out {
            Some(names) => Err(format!("its resolution has work that no commit can hold: {names}")),
            None => {
                checkout.tree.tip = Some(resolved.tip.clone());
                checkout.save()?;
                let resolved = (&*resolved.tip, matches!(verdict, Verdict::Vouched));
                checkout.origin.conclude(conflict, resolved, &message(name), checkout.warnings)?
            }
        },
    };
    Ok(match concluded {
        Ok(commit) => Progress { commit, ..Progress::default() },
        Err(reason) => {
            Progress { commit: conflict.ours.clone(), conflict: None, reason: Some(reason) }
        }
    })
}

fn message(name: &str) -> String {
    format!("Merge {}\n", name.replace(char::is_control, " "))
}
