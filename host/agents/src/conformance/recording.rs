//! One call on a plugin author's real agent, recorded as a test of the plugin.

use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;

use agentprism_core::agent::{CallError, Opening, SessionPlan, Setup, TurnRequest};
use agentprism_sandbox::plugins::Origin;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Check, TIMEOUT_MS};
use crate::agents::Agents;
use crate::conversation::Cleared;
use crate::probe::Nobody;
use crate::tape::{Message, Tape};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recording {
    prompt: String,
    model: Option<String>,
    pub expect: Ending,
    messages: Vec<Message>,
}

/// What a script would get from the call.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Answer(Value),
    /// The reason of the run's pause.
    Pause(Value),
    /// The error's code.
    Error(Value),
}

impl Ending {
    fn of(result: &Result<Value, CallError>) -> Self {
        match result {
            Ok(answer) => Self::Answer(answer.clone()),
            Err(CallError::Paused(pause)) => Self::Pause(serde_json::json!(pause.reason)),
            Err(
                CallError::Failed(error)
                | CallError::SessionLost(error)
                | CallError::NoSuchModel(error),
            ) => Self::Error(serde_json::json!(error.code)),
        }
    }
}

impl Agents {
    /// Records one call on the backend's real agent, under the project's policy. The agent's
    /// permission requests are denied.
    pub async fn record(
        &self,
        backend: &str,
        (prompt, model): (String, Option<String>),
        project: &Path,
    ) -> Result<Recording, CallError> {
        let setup = setup(backend, &model, project);
        let first = TurnRequest { setup: setup.clone(), ..TurnRequest::default() };
        let scope = Arc::new(self.scope_of(project)?);
        let session = scope.clear(&first, SessionPlan::default(), Arc::new(Nobody)).await?;
        let (tape, backend) = (Tape::default(), &session.acp.cleared.backend);
        let cleared =
            Cleared::plain(backend.taped(tape.clone()), setup, &Opening::Fresh, Arc::new(Nobody));
        let result = self.take_turn(cleared, Opening::Fresh, &prompt).await;
        let (expect, messages) = (Ending::of(&result), std::mem::take(&mut *tape.0.lock()));
        match result {
            Err(error) if messages.is_empty() => Err(error),
            _ => Ok(Recording { prompt, model, expect, messages }),
        }
    }

    /// Replays a recording through the plugin, and checks the ending. No agent process is started.
    pub async fn replay(
        &self,
        plugin: &str,
        origin: Origin,
        name: String,
        recording: Recording,
    ) -> Check {
        let Recording { prompt, model, expect, messages } = recording;
        let backend = self.backend_on_trial(plugin, origin).taped(Tape(Arc::new(messages.into())));
        let setup = Setup {
            timeout_ms: NonZeroU64::new(TIMEOUT_MS),
            ..setup(plugin, &model, "/".as_ref())
        };
        let cleared = Cleared::plain(backend, setup, &Opening::Fresh, Arc::new(Nobody));
        let result = self.take_turn(cleared, Opening::Fresh, &prompt).await;
        let ending = Ending::of(&result);
        let problem = (ending != expect).then(|| {
            let cause = result.err().map(|error| format!(" ({error})")).unwrap_or_default();
            format!(
                "it gave {}{cause}, and not {}",
                serde_json::json!(ending),
                serde_json::json!(expect)
            )
        });
        Check { name, problem }
    }
}

fn setup(backend: &str, model: &Option<String>, cwd: &Path) -> Setup {
    let (label, backend) = ("recording".to_owned(), backend.to_owned());
    Setup { label, backend, model: model.clone(), cwd: cwd.to_owned(), ..Setup::default() }
}
