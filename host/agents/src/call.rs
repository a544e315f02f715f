//! One attempt at a call: open a session, prompt, and check and repair the answer.

use std::sync::Arc;

use agentprism_core::agent::{AgentCall, CallObserver, OptionValue};
use agentprism_core::text::{self, truncate};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::backend::{
    self, Answer, BackendPlugin, Cut, Driver, Failure, FailureKind, Opened, Settings, Turn,
};
use serde_json::{Value, json};

use crate::backend::{Backend, Placement};
use crate::gate::Gate;
use crate::schema::Verdict;
use crate::session::Session;
use crate::transport::{Inbox, Ledger};

const MOST_REPAIRS: usize = 2;
const MOST_QUOTED_BYTES: usize = 2000;
const CONTINUE: &str = include_str!("../prompts/continue.md");
const REPAIR: &str = include_str!("../prompts/repair.md");

pub async fn run(
    backend: &Backend,
    call: &AgentCall,
    observer: Arc<dyn CallObserver>,
) -> Result<Value, WorkflowError> {
    let _permit = backend.shared.sessions.acquire().await;
    if !call.cwd.is_dir() {
        let problem = format!("agent(): its cwd {} is not a folder", call.cwd.display());
        return Err(WorkflowError::invalid(problem));
    }
    if let Some(schema) = &call.schema {
        backend.shared.checker.check_schema(schema).await?;
    }
    let ledger = Arc::new(Ledger::new(backend.name.clone(), call.label.clone(), observer));
    let attempt = Attempt { backend, plugin: backend.plugin().await?, call, ledger };

    // The process may have died of another session's doing, so the call gets one of its own.
    let result = match attempt.run(Placement::Pooled).await {
        Err(Stop::Cut(Cut::Lost(reason))) => {
            attempt
                .ledger
                .warn(&format!("calls moved to processes of their own, because {reason}"));
            attempt.run(Placement::Alone).await
        }
        result => result,
    };
    if let Ok(value) = &result {
        attempt.ledger.estimate_if_unreported(|| call.prompt.len() + value.to_string().len());
    }
    result.map_err(|stop| attempt.explain(stop))
}

/// Why an attempt gave no value.
enum Stop {
    Cut(Cut),
    Failed(Failure),
    Error(WorkflowError),
}

impl From<Cut> for Stop {
    fn from(cut: Cut) -> Self {
        Self::Cut(cut)
    }
}

impl From<WorkflowError> for Stop {
    fn from(error: WorkflowError) -> Self {
        Self::Error(error)
    }
}

struct Attempt<'a> {
    backend: &'a Backend,
    plugin: &'a BackendPlugin,
    call: &'a AgentCall,
    ledger: Arc<Ledger>,
}

impl Attempt<'_> {
    async fn run(&self, placement: Placement) -> Result<Value, Stop> {
        let lease = self.backend.lease(self.plugin.descriptor(), placement).await?;
        let settings = self.settings();
        let most_bytes = self.backend.shared.config.limits.result_bytes.get();
        let inbox = Arc::new(Inbox::new(self.ledger.clone(), most_bytes));
        let session = Session::new(lease, self.gate(&settings), inbox.clone());
        let mut driver = self.plugin.instantiate(Box::new(session)).await?;

        let mut text = match driver.open(&settings).await?.map_err(Stop::Failed)? {
            Opened::Continued => CONTINUE.trim_end().to_owned(),
            Opened::Fresh => {
                let parts = self.call.preamble.iter().chain([&self.call.prompt]);
                parts.map(String::as_str).collect::<Vec<_>>().join("\n\n")
            }
        };
        let mut repairs = 0;
        loop {
            let answer = self.prompt(&mut driver, &inbox, &text).await?;
            let Some(schema) = &self.call.schema else {
                if answer.text.trim().is_empty() {
                    let message = "the agent ended its turn with no text";
                    return Err(
                        WorkflowError::recoverable(ErrorCode::AgentEmptyOutput, message).into()
                    );
                }
                return Ok(answer.text.into());
            };
            match self.backend.shared.checker.check(schema, &answer).await? {
                Verdict::Valid(value) => return Ok(value),
                Verdict::Invalid(problem) if repairs == MOST_REPAIRS => {
                    return Err(noncompliance(&problem, &answer).into());
                }
                Verdict::Invalid(problem) => {
                    text = REPAIR.trim_end().replace("{problem}", &problem)
                }
            }
            repairs += 1;
        }
    }

    async fn prompt(&self, driver: &mut Driver, inbox: &Inbox, text: &str) -> Result<Answer, Stop> {
        let content = json!([{"type": "text", "text": text}]).to_string();
        let result = driver.prompt(&Turn { content, meta: "{}".to_owned() }).await?;
        // Some agents give up after a refusal, and report that as a cancel or with no text.
        let gave_up = match &result {
            Ok(answer) => answer.value.is_none() && answer.text.trim().is_empty(),
            Err(failure) => matches!(failure.kind, FailureKind::Cancelled),
        };
        if let Some(tool) = inbox.denied().filter(|_| gave_up) {
            let message = format!("the agent stopped when it was denied permission for: {tool}");
            return Err(WorkflowError::recoverable(ErrorCode::PermissionDenied, message).into());
        }
        let answer = result.map_err(Stop::Failed)?;
        let most = self.backend.shared.config.limits.result_bytes.get();
        if answer.text.len().max(answer.value.as_ref().map_or(0, String::len)) > most {
            return Err(Inbox::too_large(most).into());
        }
        Ok(answer)
    }

    fn settings(&self) -> Settings {
        let options = self.call.config_options.iter().map(|(id, value)| match value {
            OptionValue::Text(text) => (id.clone(), backend::OptionValue::Text(text.clone())),
            OptionValue::Flag(flag) => (id.clone(), backend::OptionValue::Flag(*flag)),
        });
        Settings {
            reopen: self.ledger.session(),
            cwd: self.call.cwd.to_string_lossy().into_owned(),
            label: self.call.label.clone(),
            model: self.call.model.clone(),
            mode: self.call.mode.clone(),
            effort: self.call.effort.map(|effort| effort.to_string()),
            options: options.collect(),
            schema: self.call.schema.as_ref().map(Value::to_string),
            output_tool: None,
            mcp_servers: "[]".to_owned(),
            meta: json!(self.backend.config.session_meta).to_string(),
        }
    }

    fn gate(&self, settings: &Settings) -> Gate {
        let mode = settings.mode.as_ref().or(self.plugin.descriptor().default_mode.as_ref());
        let from_options = self.call.config_options.values().filter_map(|value| match value {
            OptionValue::Text(text) => Some(text),
            OptionValue::Flag(_) => None,
        });
        Gate {
            cwd: settings.cwd.clone(),
            mcp_servers: json!([]),
            reopen: settings.reopen.clone(),
            modes: mode.into_iter().chain(from_options).cloned().collect(),
            mode_options: vec!["mode".to_owned()],
        }
    }

    fn explain(&self, stop: Stop) -> WorkflowError {
        use ErrorCode::{AgentExecutionError, AuthRequired, ProviderUsageLimit, WorkflowAborted};
        let (code, recoverable, problem) = match stop {
            Stop::Error(error) => return error,
            Stop::Cut(cut) => (AgentExecutionError, true, cut.to_string()),
            Stop::Failed(Failure { kind, message, .. }) => match kind {
                FailureKind::Login => {
                    (AuthRequired, false, format!("{message}. {}", self.login_advice()))
                }
                FailureKind::Quota => (ProviderUsageLimit, false, message),
                FailureKind::Refusal | FailureKind::Truncated => {
                    (AgentExecutionError, false, message)
                }
                FailureKind::Cancelled => (WorkflowAborted, false, message),
                FailureKind::Unsupported => (ErrorCode::ScriptValidationError, false, message),
                FailureKind::Passing | FailureKind::ContextOverflow | FailureKind::Other => {
                    (AgentExecutionError, true, message)
                }
            },
        };
        let problem = truncate(&problem, 2 * MOST_QUOTED_BYTES);
        let message = format!("backend \"{}\": {problem}", self.backend.name);
        WorkflowError { code, message, recoverable, location: None }
    }

    fn login_advice(&self) -> String {
        let methods = &self.plugin.descriptor().auth_methods;
        let ways: Vec<_> = methods.iter().map(|method| method.instruction.as_str()).collect();
        if ways.is_empty() {
            return "Log in with the agent's own program".to_owned();
        }
        format!("To log in, {}", ways.join(" or "))
    }
}

fn noncompliance(problem: &str, answer: &Answer) -> WorkflowError {
    let attempts = text::counted(MOST_REPAIRS + 1, "attempt");
    let last = truncate(answer.value.as_ref().unwrap_or(&answer.text), MOST_QUOTED_BYTES);
    let message = format!(
        "the answer did not match the schema after {attempts}:\n{problem}\nThe last answer was: {last}"
    );
    WorkflowError::fatal(ErrorCode::SchemaNoncompliance, message)
}
