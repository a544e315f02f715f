//! Classifies a refused call: either it is written wrongly, or it lacks data from an earlier
//! answer.

use agentprism_core::{ErrorKind, WorkflowError};
use agentprism_sandbox::script::{Request, RequestKind};
use serde::Deserialize;
use serde_json::Value;

/// The parts of a request that a script usually builds from earlier answers.
#[derive(Deserialize)]
struct Data {
    prompt: String,
    options: Options,
}

#[derive(Deserialize)]
struct Options {
    kind: Option<Value>,
    choices: Option<Value>,
}

/// The error for a request whose input was not accepted.
pub fn of(request: &Request, problem: String) -> WorkflowError {
    let error = WorkflowError::invalid(problem);
    if !matches!(request.kind, RequestKind::Agent | RequestKind::Checkpoint | RequestKind::Control)
    {
        return error;
    }
    let lacks_data = serde_json::from_str(&request.input).is_ok_and(|data: Data| data.is_lacking());
    error.of_kind(if lacks_data { ErrorKind::BadData } else { ErrorKind::BadCall })
}

impl Data {
    fn is_lacking(&self) -> bool {
        let Options { kind, choices } = &self.options;
        let is_select = kind.as_ref().is_some_and(|kind| kind == "select");
        let lacks_choices = match choices.as_ref().map(Vec::<String>::deserialize) {
            Some(Ok(choices)) => is_select && choices.is_empty(),
            Some(Err(_)) => true,
            None => is_select,
        };
        self.prompt.trim().is_empty() || lacks_choices
    }
}
