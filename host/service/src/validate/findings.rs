//! Collects what a check finds, and sorts the records of a dry run into errors and warnings.

use agentprism_core::lapse::{Lapse, LapseKind};
use agentprism_core::text::truncate;
use agentprism_core::{ErrorCode, ErrorKind, WorkflowError};

use crate::view::{Finding, FindingKind};

/// Warnings are compared by this many leading bytes, since a run may truncate the rest.
const COMPARED_BYTES: usize = 256;

/// The errors and warnings of a check, without duplicate messages.
#[derive(Default)]
pub struct Findings {
    pub errors: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

impl Findings {
    pub fn error(&mut self, finding: impl Into<Finding>) {
        add(&mut self.errors, finding.into());
    }

    pub fn warn(&mut self, finding: impl Into<Finding>) {
        add(&mut self.warnings, finding.into());
    }
}

fn add(all: &mut Vec<Finding>, finding: Finding) {
    if !all.iter().any(|known| known.message == finding.message) {
        all.push(finding);
    }
}

/// What a dry run left behind. A run stores its warnings as text, so each gets its kind from the
/// record that has the same text.
pub struct Records {
    /// The error that ended the run.
    pub error: Option<WorkflowError>,
    /// The errors of the run's refused and failed calls.
    pub call_errors: Vec<WorkflowError>,
    pub lapses: Vec<Lapse>,
    /// The warnings about prompts.
    pub slips: Vec<String>,
    /// The warnings about commands that a real run would be denied.
    pub denials: Vec<String>,
}

impl Records {
    /// `reason` is why the run did not complete.
    pub fn sort(&self, reason: Option<String>, warnings: Vec<String>, findings: &mut Findings) {
        if let Some(message) = reason {
            findings.error(Finding { message, kind: self.kind_of_ending() });
        }
        for error in self.mistakes() {
            if !findings.errors.iter().any(|known| known.message.starts_with(&error.message)) {
                findings.error(Finding { message: error.report(), kind: kind_of(error) });
            }
        }
        for message in warnings {
            if self.mistakes().any(|error| message.ends_with(&error.message)) {
                continue;
            }
            let start = truncate(&message, COMPARED_BYTES).into_owned();
            let is_in = |all: &[String]| all.iter().any(|it| truncate(it, COMPARED_BYTES) == start);
            let mut lapses = self.lapses.iter();
            if let Some(Lapse { cause, .. }) =
                lapses.find(|it| it.kind == LapseKind::ScriptMistake && it.message == message)
            {
                let kind = cause.map(FindingKind::Error).unwrap_or_default();
                findings.error(Finding { message, kind });
            } else if is_in(&self.denials) && !quotes_mock(&message) {
                findings.error(message);
            } else if is_in(&self.slips) {
                findings.warn(Finding { message, kind: FindingKind::PromptSlip });
            } else {
                findings.warn(message);
            }
        }
    }

    /// Returns the call errors that real answers would not prevent, whether or not the script
    /// catches them. A missing child workflow is left out, because a script may try several places.
    fn mistakes(&self) -> impl Iterator<Item = &WorkflowError> {
        self.call_errors.iter().filter(|error| {
            matches!(
                error.code,
                ErrorCode::ScriptValidationError
                    | ErrorCode::SchemaNoncompliance
                    | ErrorCode::PolicyDenied
            ) && error.kind != Some(ErrorKind::NoSuchWorkflow)
        })
    }

    fn kind_of_ending(&self) -> FindingKind {
        let Some(error) = &self.error else { return FindingKind::Other };
        // A call's error loses its kind as it passes through the script.
        let is_same = |of_call: &&WorkflowError| {
            of_call.code == error.code && of_call.message == error.message
        };
        match self.call_errors.iter().find(is_same) {
            Some(of_call) => kind_of(of_call),
            // The runtime itself refuses a value that it cannot send, such as an undefined prompt.
            None if error.code == ErrorCode::ScriptValidationError => {
                FindingKind::Error(ErrorKind::BadData)
            }
            None => kind_of(error),
        }
    }
}

fn kind_of(error: &WorkflowError) -> FindingKind {
    match error.code {
        ErrorCode::AgentLimitExceeded => FindingKind::CallLimit,
        _ => error.kind.map(FindingKind::Error).unwrap_or_default(),
    }
}

/// Whether the message quotes a made-up mock value, which may itself have caused the error.
pub fn quotes_mock(message: &str) -> bool {
    quotes(message, "mock-") || quotes(message, "[dry-run]")
}

/// Only the first line counts, since the next ones show the script's source.
pub fn quotes(message: &str, value: &str) -> bool {
    message.lines().next().is_some_and(|line| line.contains(value))
}
