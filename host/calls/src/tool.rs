//! The task of a tool call, in a worktree or in the project.

use std::sync::Arc;

use agentprism_core::call::Source;
use agentprism_core::tool::ToolCall;
use serde_json::Value;

use crate::call::{CallEnd, Ended, Halt};
use crate::tracker::Tracker;
use crate::worktree::{Access, Entry, Visit};

/// Runs a tool call. `answer` is set if an earlier execution stored one. If the tool was cut short
/// in a worktree, its changes are undone before it runs again, so they are applied only once.
pub async fn run(
    call: &ToolCall,
    access: &Access,
    answer: Option<Value>,
    tracker: Arc<Tracker>,
) -> Ended {
    if let Some(halt) = tracker.halt_reason().filter(|_| answer.is_none()) {
        return CallEnd::from(halt).into();
    }
    let entry = if answer.is_some() { Entry::Finish } else { Entry::Work };
    let mut visit = match Visit::enter(&tracker, access, entry).await {
        Ok(visit) => visit,
        Err(end) => return end.into(),
    };
    let result = match (answer, &mut visit) {
        (Some(answer), visit) if !visit.as_ref().is_some_and(|it| it.has_lost_edits) => {
            Ok(Ok(answer))
        }
        (_, Some(visit)) => match visit.run_command(call.clone()).await {
            Ok(result) => result,
            Err(error) => return CallEnd::from(error).into(),
        },
        (_, None) => tracker.before_halt(tracker.workers.tools.call(call, tracker.clone())).await,
    };
    tracker.note_work_ended();
    let goes_on = matches!(result, Err(Halt::Suspended(_) | Halt::Stopped));
    let end = result.map_or_else(CallEnd::from, |result| CallEnd::Settled(Source::Tool, result));
    if let CallEnd::Settled(_, Ok(answer)) = &end {
        tracker.save_answer(answer, visit.is_some()).await;
    }
    match visit.filter(|_| !goes_on) {
        Some(visit) => Ended { end, stay: Some(visit.leave(false).await), lost: None },
        None => end.into(),
    }
}
