//! Takes a backend plugin through calls on an agent in this process, and checks what comes of each.

mod agent;
mod recording;

use std::num::NonZeroU64;
use std::sync::Arc;

use agentprism_core::ErrorKind;
use agentprism_core::agent::{
    AgentSession, CallError, Opening, SessionPlan, SessionRef, Setup, TurnRequest,
};
use agentprism_core::pause::PauseReason;
use agentprism_sandbox::plugins::Origin;
use serde::Serialize;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use self::agent::{EARLIER_SESSION, MODE, MODEL};
pub use self::recording::Recording;
use crate::acp_session::AcpSession;
use crate::agents::Agents;
use crate::backend::{Backend, Program};
use crate::conversation::Cleared;
use crate::probe::Nobody;
use crate::supervised::SupervisedSession;

const TIMEOUT_MS: u64 = 30_000;

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub problem: Option<String>,
}

enum Expected {
    Answer(Value),
    Failure,
    NoSuchModel,
    Login,
}

impl Agents {
    fn backend_on_trial(&self, name: &str, origin: Origin) -> Arc<Backend> {
        let program = Program::InProcess(agent::start);
        Backend::new(name, Default::default(), Ok(origin), program, &self.registry.shared)
    }

    async fn take_turn(
        &self,
        cleared: Cleared,
        opening: Opening,
        prompt: &str,
    ) -> Result<Value, CallError> {
        let request = TurnRequest {
            setup: cleared.setup.clone(),
            prompt: prompt.into(),
            ..TurnRequest::default()
        };
        let session = AcpSession::new(cleared, SessionPlan { opening, ..Default::default() });
        let session = SupervisedSession::of(Arc::new(session), self.registry.shared.clone());
        session.turn(&request, Arc::new(Nobody)).await
    }

    /// Runs the conformance checks against the in-process agent. The plugin's own agent is not
    /// started.
    pub async fn check_conformance(&self, name: &str, origin: Origin) -> Vec<Check> {
        let backend = self.backend_on_trial(name, origin);
        let plain = Setup {
            label: "conformance".to_owned(),
            backend: name.to_owned(),
            cwd: "/".into(),
            timeout_ms: NonZeroU64::new(TIMEOUT_MS),
            ..Setup::default()
        };
        let schema = json!({"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]});
        let structured = Setup { schema: to_raw_value(&schema).ok(), ..plain.clone() };
        let chosen = Setup { model: Some(MODEL.into()), mode: Some(MODE.into()), ..plain.clone() };
        let unknown = Setup { model: Some("absent".into()), ..plain.clone() };
        let cases = [
            ("returns the agent's text", "text", &plain, Expected::Answer(json!("plain text"))),
            (
                "returns a value that matches a schema",
                "value",
                &structured,
                Expected::Answer(json!({"count": 3})),
            ),
            (
                "applies the model and the mode",
                "settings",
                &chosen,
                Expected::Answer(json!(format!("{MODEL} {MODE}"))),
            ),
            ("refuses a model that is not on offer", "text", &unknown, Expected::NoSuchModel),
            (
                "continues an earlier session",
                "continue",
                &plain,
                Expected::Answer(json!("continued")),
            ),
            ("fails the call on an error", "error", &plain, Expected::Failure),
            ("fails the call on a refusal", "refuse", &plain, Expected::Failure),
            ("pauses the run for a login", "login", &plain, Expected::Login),
        ];
        let mut checks = Vec::new();
        for (name, task, setup, expected) in cases {
            let session = SessionRef { has_task: true, ..EARLIER_SESSION.into() };
            let opening = match task {
                "continue" => Opening::Continue { session, is_later_turn: false },
                _ => Opening::Fresh,
            };
            let cleared =
                Cleared::plain(backend.clone(), setup.clone(), &opening, Arc::new(Nobody));
            let result = self.take_turn(cleared, opening, &format!("check:{task}")).await;
            checks.push(Check { name: name.to_owned(), problem: expected.judge(result) });
        }
        checks
    }
}

impl Expected {
    fn judge(self, result: Result<Value, CallError>) -> Option<String> {
        match (self, result) {
            (Self::Answer(wanted), Ok(value)) => {
                (value != wanted).then(|| format!("it gave {value}, and not {wanted}"))
            }
            (_, Ok(value)) => Some(format!("it gave the answer {value}")),
            (Self::Failure, Err(CallError::Failed(error)))
                if error.kind != Some(ErrorKind::BrokenBackend) =>
            {
                None
            }
            (Self::NoSuchModel, Err(CallError::NoSuchModel(_))) => None,
            (Self::Login, Err(CallError::Paused(pause)))
                if pause.reason == PauseReason::AuthRequired =>
            {
                None
            }
            (_, Err(error)) => Some(error.to_string()),
        }
    }
}
