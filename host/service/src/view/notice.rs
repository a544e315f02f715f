//! What a person is told without asking: that a run needs them, has paused or has ended.

use std::collections::HashSet;

use agentprism_core::event::Event;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::time::Timestamp;
use agentprism_core::{CallIndex, RunId};
use agentprism_store::{Reader, RunRecord, StoreError};
use serde::Serialize;

use super::outcome::result_status;
use super::readable::line;
use super::{Failures, Need, NeedKind};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub event: Occasion,
    pub run_id: RunId,
    workflow_name: String,
    project_dir: String,
    at: Timestamp,
    /// One line, with no control characters, that names the run.
    pub message: String,
    /// The command to run next. It answers the need if there is one, and otherwise shows the run.
    pub command: String,
    /// Absent if the run needs nobody.
    #[serde(skip_serializing_if = "Option::is_none")]
    needs: Option<NeedKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    call_index: Option<CallIndex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pause_reason: Option<PauseReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_failures: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    /// It is running, and a call waits for an answer.
    Waiting,
    Paused,
    Completed,
    Failed,
    Stopped,
}

/// A reader's position in a run's notices. Each need is reported once.
#[derive(Clone, Debug, Default)]
pub struct NoticeCursor {
    /// The `seq` of the last event that it has seen.
    pub after: u64,
    checkpoints: HashSet<CallIndex>,
    /// The journal's length when the run last paused to retry by itself. A retry that adds nothing
    /// to the journal gets no new notice.
    stalled_at: Option<usize>,
    /// The run has ended, or has paused and will not wake by itself.
    pub is_over: bool,
}

impl NoticeCursor {
    pub fn after(seq: u64) -> Self {
        Self { after: seq, ..Self::default() }
    }

    /// Reads the new notices. It stops at the first ending, because the owner of any later
    /// execution reports that one.
    pub(crate) fn read(
        &mut self,
        reader: &Reader,
        run: &RunRecord,
    ) -> Result<Vec<Notice>, StoreError> {
        let (alerts, mut notices) = (reader.alerts(run, self.after)?, Vec::new());
        self.is_over = false;
        for (seq, at, event) in alerts {
            notices.extend(self.notice(reader, run, event)?.map(|notice| Notice { at, ..notice }));
            if self.is_over {
                self.after = seq;
                return Ok(notices);
            }
        }
        self.after = reader.last_event(run)?;
        Ok(notices)
    }

    fn notice(
        &mut self,
        reader: &Reader,
        run: &RunRecord,
        event: Event,
    ) -> Result<Option<Notice>, StoreError> {
        let waiting = |need: Need| Notice::new(run, Occasion::Waiting, "waits").needing(need);
        let notice = match event {
            Event::PermissionPending { permission } => {
                waiting(Need::of_permission(&run.id, &permission))
            }
            Event::CheckpointPending { call_index } => {
                self.checkpoints.insert(call_index);
                waiting(Need::of_live_checkpoint(reader, run, call_index)?)
            }
            Event::Paused(pause) => return self.paused(reader, run, pause),
            Event::Complete { summary } if summary.has_failures => {
                let failures = Failures::read(reader, run, &reader.calls(run)?)?;
                let which = failures.map(|failures| format!(": {}", failures.summary));
                let text = format!("completed with failures{}", which.unwrap_or_default());
                Notice { has_failures: true, ..Notice::new(run, Occasion::Completed, &text) }
            }
            Event::Complete { .. } => {
                let status = result_status(reader, run)?.map(|status| format!(": {status}"));
                let text = format!("completed{}", status.unwrap_or_default());
                Notice::new(run, Occasion::Completed, &text)
            }
            Event::Error { error_record } => Notice::new(
                run,
                Occasion::Failed,
                &format!("failed: {}", line(&error_record.error)),
            ),
            Event::Stopped => Notice::new(run, Occasion::Stopped, "was stopped"),
            _ => return Ok(None),
        };
        self.is_over = notice.event != Occasion::Waiting;
        Ok(Some(notice))
    }

    fn paused(
        &mut self,
        reader: &Reader,
        run: &RunRecord,
        pause: Pause,
    ) -> Result<Option<Notice>, StoreError> {
        if pause.reason == PauseReason::Restarting {
            return Ok(None);
        }
        self.is_over = pause.resumes_at.is_none();
        let is_known = match pause.reason {
            _ if pause.resumes_at.is_some() => {
                let progress = Some(reader.check_journal(run)?);
                std::mem::replace(&mut self.stalled_at, progress) == progress
            }
            PauseReason::CheckpointRequired if !self.checkpoints.is_empty() => reader
                .asking_calls(run)?
                .iter()
                .all(|call| self.checkpoints.contains(&call.info.index)),
            _ => false,
        };
        let notice = match (Need::of_pause(reader, run, &pause)?, pause.resumes_at) {
            (Some(need), _) => Notice::new(run, Occasion::Paused, "has paused").needing(need),
            (None, time) => {
                let until = time.map(|time| format!(" until {time}")).unwrap_or_default();
                Notice::new(
                    run,
                    Occasion::Paused,
                    &format!("has paused{until}: {}", line(&pause.message)),
                )
            }
        };
        let (pause_reason, resumes_at) = (Some(pause.reason), pause.resumes_at);
        Ok((!is_known).then_some(Notice { pause_reason, resumes_at, ..notice }))
    }
}

impl Notice {
    fn new(run: &RunRecord, event: Occasion, what: &str) -> Self {
        let (workflow_name, id) = (line(&run.name), &run.id);
        let (needs, call_index, pause_reason, resumes_at, has_failures) = Default::default();
        Self {
            event,
            run_id: id.clone(),
            message: format!("run {id} ({workflow_name}) {what}"),
            workflow_name,
            project_dir: run.project_dir.clone(),
            at: Timestamp::now(),
            command: format!("agentprism status {id}"),
            needs,
            call_index,
            pause_reason,
            resumes_at,
            has_failures,
        }
    }

    pub(crate) fn of_stall(run: &RunRecord, summary: String) -> Self {
        let command = format!("agentprism resume {}", run.id);
        let need = Need { kind: NeedKind::Resume, call_index: None, summary, command };
        Self::new(run, Occasion::Paused, "has paused").needing(need)
    }

    fn needing(self, Need { kind, call_index, summary, command }: Need) -> Self {
        let message = format!("{}: {summary}", self.message);
        Self { message, command, needs: Some(kind), call_index, ..self }
    }
}
