//! A run's stored history.

use std::time::SystemTime;

use agentprism_core::event::Event;
use agentprism_service::view::EventLine;
use serde::Deserialize;
use serde_json::Value;

use crate::error::system_time;
use crate::{Status, Usage};

/// One entry of a run's stored history. Its text is bounded, and credentials in it are hidden.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunEvent {
    /// When it happened.
    pub at: SystemTime,
    /// What happened.
    pub kind: RunEventKind,
    /// The whole event, as in the `event` field that `agentprism events` prints.
    pub json: Value,
}

/// What a [`RunEvent`] reports. An event that is `Other` today may later get a variant of its own.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum RunEventKind {
    /// The script has entered a phase.
    #[non_exhaustive]
    Phase {
        /// As the script wrote it.
        title: String,
    },
    /// The script has logged a line.
    #[non_exhaustive]
    Log {
        /// Its text.
        message: String,
    },
    /// Something went amiss, and the run goes on.
    #[non_exhaustive]
    Warning {
        /// For a person to read.
        message: String,
    },
    /// An agent call or a tool call has started.
    #[non_exhaustive]
    CallStarted {
        /// Counts the run's calls from 0.
        index: u32,
        /// The call's label.
        label: String,
    },
    /// An agent call or a tool call has its outcome. A reused call has no `CallStarted` before
    /// this.
    #[non_exhaustive]
    CallEnded {
        /// Counts the run's calls from 0.
        index: u32,
        /// The call's label.
        label: String,
        /// Why it failed, if it did.
        error: Option<String>,
        /// What it used.
        usage: Usage,
    },
    /// The run has ended or paused. `Running` means that it has been resumed.
    Status(Status),
    /// See [`RunEvent::json`].
    Other,
}

impl RunEvent {
    pub(crate) fn of(line: EventLine) -> Self {
        use RunEventKind as Kind;
        let kind = match Event::deserialize(&line.event).unwrap_or(Event::Unknown) {
            Event::Phase { title } => Kind::Phase { title },
            Event::Log { message } => Kind::Log { message },
            Event::Warning { message } => Kind::Warning { message },
            Event::AgentStart { call, .. } | Event::ToolStart { call, .. } => {
                Kind::CallStarted { index: call.index.0, label: call.label }
            }
            Event::AgentEnd(end) | Event::ToolEnd(end) => Kind::CallEnded {
                index: end.call.index.0,
                label: end.call.label,
                error: end.error.map(|record| record.error),
                usage: Usage::of(end.usage),
            },
            Event::Complete { .. } => Kind::Status(Status::Completed),
            Event::Paused(_) => Kind::Status(Status::Paused),
            Event::Error { .. } => Kind::Status(Status::Failed),
            Event::Stopped => Kind::Status(Status::Stopped),
            Event::Resumed { .. } => Kind::Status(Status::Running),
            _ => Kind::Other,
        };
        Self { at: system_time(line.timestamp), kind, json: line.event }
    }
}
