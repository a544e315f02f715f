//! Takes one branch into the worktree of a `merge()`.
//!
//! A step first works out its commit, which touches no file, and stores that as its answer. Only
//! then does it move the worktree there. So a kill never finds a merge half done.

use std::sync::Arc;

use agentprism_core::agent::CallError;
use agentprism_git::{Checkout, Conflict, GitError, Merged};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Entry, Visit};
use crate::access::{Access, MergeAction, Stay, Verdict};
use crate::call::CallEnd;
use crate::keeper::{BETWEEN_CALLS, failure};
use crate::tracker::Tracker;

/// The answer of a step of a merge.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// The commit at which the step leaves the merge's worktree.
    commit: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    conflict: Option<Conflict>,
    /// Why the branch is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

/// Runs one step of a merge. `answer` is set if an earlier execution stored one.
pub async fn advance(
    (name, action): (&str, &MergeAction),
    access: &Access,
    answer: Option<Value>,
    tracker: &Arc<Tracker>,
) -> Result<(Value, Stay), CallEnd> {
    let visit = Visit::enter(tracker, access, Entry::Git).await?;
    let mut visit = visit.ok_or_else(|| failure("a merge has no worktree"))?;
    let progress = match answer.and_then(|answer| serde_json::from_value(answer).ok()) {
        Some(progress) => progress,
        None => {
            let progress = work_out(name.to_owned(), action.clone(), access, &mut visit).await?;
            tracker.save_answer(&json!(progress), true).await;
            progress
        }
    };
    // If a resolution is rejected, the resolver's commits are still work, so they are set aside.
    let keeps_tip = matches!(action, MergeAction::Conclude { conflict, .. }
        if progress.reason.is_some() && visit.tree.commit() != conflict.commit);
    let target = progress.commit.clone();
    let moved = visit.git("merge", move |checkout| {
        checkout.move_to(&target, keeps_tip)?;
        checkout.note_kept().and_then(|()| checkout.save())
    });
    moved.await?;
    Ok((json!(progress), visit.into_stay()))
}

async fn work_out(
    name: String,
    action: MergeAction,
    access: &Access,
    visit: &mut Visit,
) -> Result<Progress, CallError> {
    match action {
        _ if visit.real().is_none() => Ok(Progress::default()),
        MergeAction::Take { keeps_conflict } => {
            let source = access.sources.first().ok_or_else(|| failure("a merge has no branch"))?;
            let theirs = visit.keeper.commit_of(source, visit.tree.origin()).await?;
            visit
                .git("merge", move |checkout| merge(checkout, &theirs, &name, keeps_conflict))
                .await
        }
        MergeAction::Conclude { conflict, verdict } => {
            visit.git("merge", move |checkout| conclude(checkout, &name, &conflict, verdict)).await
        }
    }
}

fn merge(
    checkout: &mut Checkout,
    theirs: &str,
    name: &str,
    keeps_conflict: bool,
) -> Result<Progress, GitError> {
    let ours = checkout.commit(BETWEEN_CALLS)?.tip;
    Ok(match checkout.origin.merge([&ours, theirs], &message(name), checkout.warnings)? {
        Merged::Unrelated => {
            let reason = Some("it has no commit in common with the others".to_owned());
            Progress { commit: ours, conflict: None, reason }
        }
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
