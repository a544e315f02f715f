//! The task of a checkpoint: it puts the question to a person, if there is one.

use std::time::Duration;

use agentprism_core::call::Source;
use agentprism_core::checkpoint::{Checkpoint, Headless};
use agentprism_core::event::Event;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::text::truncate;
use agentprism_core::{ErrorCode, WorkflowError};

use crate::call::CallEnd;
use crate::tracker::Tracker;

const MOST_QUESTION_BYTES: usize = 1024;

pub async fn ask(checkpoint: &Checkpoint, tracker: &Tracker) -> CallEnd {
    let (context, pause) = (&tracker.context, || CallEnd::Unfinished(Some(pause_for(checkpoint))));
    if let Some(handler) = &context.owner.checkpoints {
        let limit = checkpoint.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let announce = || {
            tracker.questions.emit(Event::CheckpointPending { call_index: tracker.info.index });
            tracker.hurry();
        };
        let answer = tracker.questions.decision(checkpoint, &**handler, announce);
        let answer = tokio::time::timeout(limit, answer);
        match context.pausing.run_until_cancelled(answer).await {
            Some(Ok(Some(answer))) => return CallEnd::Settled(Source::Live, Ok(answer)),
            Some(Ok(None)) => return pause(),
            Some(Err(_)) => {}
            None => return CallEnd::Unfinished(None),
        }
    }
    match checkpoint.unattended() {
        Some(default) => CallEnd::Settled(Source::HeadlessDefault, Ok(default)),
        None if checkpoint.headless != Headless::Abort => pause(),
        None => {
            let message = format!("nobody answered the checkpoint: {}", checkpoint.prompt);
            let error = WorkflowError::fatal(ErrorCode::WorkflowAborted, message);
            CallEnd::Settled(Source::Engine, Err(error))
        }
    }
}

/// The pause of a run that waits for this checkpoint's answer.
pub fn pause_for(checkpoint: &Checkpoint) -> Pause {
    let question = truncate(&checkpoint.prompt, MOST_QUESTION_BYTES);
    Pause::new(PauseReason::CheckpointRequired, format!("a checkpoint needs an answer: {question}"))
}
