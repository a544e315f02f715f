//! One attempt at a call: open a session, prompt, and check and repair the answer.

use std::sync::Arc;

use agentprism_core::agent::{AgentCall, CallError, CallObserver, OptionValue, SessionRef};
use agentprism_core::text::{self, truncate};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::backend::{
    self, Answer, BackendPlugin, Cut, Driver, Failure, FailureKind, Opened, Settings, Turn,
};
use serde_json::{Value, json};

use crate::backend::{Backend, Placement};
use crate::backoff::Backoff;
use crate::failure::Stop;
use crate::gate::Gate;
use crate::schema::Verdict;
use crate::session::Session;
use crate::transport::{Inbox, Ledger};

const MOST_REPAIRS: usize = 2;
const MOST_QUOTED_BYTES: usize = 2000;
const CONTINUE: &str = include_str!("../prompts/continue.md");
const REMIND: &str = include_str!("../prompts/remind.md");
const REPAIR: &str = include_str!("../prompts/repair.md");

pub async fn run(
    backend: &Backend,
    call: &AgentCall,
    earlier: Option<SessionRef>,
    observer: Arc<dyn CallObserver>,
) -> Result<Value, CallError> {
    let _permit = backend.shared.sessions.acquire().await;
    if !call.cwd.is_dir() {
        let problem = format!("agent(): its cwd {} is not a folder", call.cwd.display());
        return Err(WorkflowError::invalid(problem).into());
    }
    if let Some(schema) = &call.schema {
        backend.shared.checker.check_schema(schema).await?;
    }
    let mut attempt = Attempt {
        backend,
        plugin: backend.plugin().await?,
        call,
        ledger: Arc::new(Ledger::new(backend.name.clone(), call.label.clone(), earlier, observer)),
        backoff: Backoff::new(backend.shared.config.limits.backoff()),
        auth_methods: Value::Null,
    };

    let mut placement = Placement::Pooled;
    let stop = loop {
        match attempt.run(placement).await {
            Ok(value) => {
                attempt
                    .ledger
                    .estimate_if_unreported(|| call.prompt.len() + value.to_string().len());
                return Ok(value);
            }
            // The process may have died of another session's doing, so the call gets its own.
            Err(Stop::Cut(Cut::Lost(reason))) if placement == Placement::Pooled => {
                attempt
                    .ledger
                    .warn(&format!("calls moved to processes of their own, because {reason}"));
                placement = Placement::Alone;
            }
            Err(Stop::Failed(failure)) if attempt.waited_out(&failure).await => {}
            Err(stop) => break stop,
        }
    };
    Err(stop.explain(&backend.name, attempt.plugin.descriptor(), &attempt.auth_methods))
}

struct Attempt<'a> {
    backend: &'a Backend,
    plugin: &'a BackendPlugin,
    call: &'a AgentCall,
    ledger: Arc<Ledger>,
    backoff: Backoff,
    /// As the agent advertised them.
    auth_methods: Value,
}

impl Attempt<'_> {
    async fn run(&mut self, placement: Placement) -> Result<Value, Stop> {
        let lease = self.backend.lease(self.plugin.descriptor(), placement).await?;
        self.auth_methods = lease.agent.initialized()["authMethods"].clone();
        let settings = self.settings();
        let most_bytes = self.backend.shared.config.limits.result_bytes.get();
        let inbox = Arc::new(Inbox::new(self.ledger.clone(), most_bytes));
        let session = Session::new(lease, self.gate(&settings), inbox.clone());
        let mut driver = self.plugin.instantiate(Box::new(session)).await?;

        let mut text = match driver.open(&settings).await?.map_err(Stop::Failed)? {
            Opened::Continued => self.continuation(),
            Opened::Fresh => {
                if settings.reopen.is_some() {
                    self.ledger.warn("a session could not be reopened, so its call started again");
                }
                self.task()
            }
        };
        let mut repairs = 0;
        loop {
            let answer = match self.prompt(&mut driver, &inbox, &text).await {
                Err(Stop::Failed(failure)) if self.waited_out(&failure).await => {
                    // A repair prompt holds all that it needs, and is simply sent again.
                    text = if repairs == 0 { self.continuation() } else { text };
                    continue;
                }
                answer => answer?,
            };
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

    fn task(&self) -> String {
        let parts = self.call.preamble.iter().chain([&self.call.prompt]);
        parts.map(String::as_str).collect::<Vec<_>>().join("\n\n")
    }

    /// A session can be on record and never have been sent its task. Told only to continue, its
    /// agent would answer something, and that would pass for the result.
    fn continuation(&self) -> String {
        if self.ledger.session().is_some_and(|session| session.has_task) {
            return CONTINUE.trim_end().to_owned();
        }
        let quoted = format!("> {}", self.task().replace('\n', "\n> "));
        format!("{CONTINUE}\n{}", REMIND.trim_end().replace("{task}", &quoted))
    }

    /// Returns true, after a delay, if this failure may pass and there is patience left.
    async fn waited_out(&mut self, failure: &Failure) -> bool {
        if !matches!(failure.kind, FailureKind::Passing) {
            return false;
        }
        let Some(delay) = self.backoff.next_delay() else { return false };
        self.ledger.back_off(delay, &failure.message).await;
        true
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
            reopen: self.ledger.session().map(|session| session.id),
            cwd: self.call.cwd.to_string_lossy().into_owned(),
            label: self.call.label.clone(),
            model: self.call.model.clone(),
            mode: self.call.mode.clone(),
            effort: self.call.effort.map(|effort| effort.to_string()),
            options: options.collect(),
            schema: self.call.schema.as_ref().map(|schema| schema.get().to_owned()),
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
}

fn noncompliance(problem: &str, answer: &Answer) -> WorkflowError {
    let attempts = text::counted(MOST_REPAIRS + 1, "attempt");
    let last = truncate(answer.value.as_ref().unwrap_or(&answer.text), MOST_QUOTED_BYTES);
    let message = format!(
        "the answer did not match the schema after {attempts}:\n{problem}\nThe last answer was: {last}"
    );
    WorkflowError::fatal(ErrorCode::SchemaNoncompliance, message)
}
