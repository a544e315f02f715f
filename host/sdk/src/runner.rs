//! Making agent calls yourself.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use agentprism_core::agent::{
    self, Activity, AgentHost, AgentSession, CallError, CallObserver, Opening, SessionPlan,
    SessionRef, TurnRequest,
};
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::usage::{Spend, TokenUsage};
use agentprism_core::{ErrorCode, WorkflowError};
use async_trait::async_trait;
use serde_json::{Value, json};

use crate::Usage;
use crate::hooks::Hook;

/// Answers agent calls in place of the ACP backends. Workflows keep their sandbox, journal,
/// scheduling, retries, time limit and worktrees. A runner holds no conversations, so a script's
/// follow-ups and forks fail. Implement `run` as an `async fn`.
pub trait AgentRunner: Send + Sync + 'static {
    /// The names that a model spec may start with. The first is the default.
    fn backends(&self) -> Vec<String> {
        vec!["custom".to_owned()]
    }

    /// Makes one attempt, and returns a string, or a value that fits [`Call::schema`]. A value that does
    /// not fit fails the call. The future is dropped if the call is cancelled.
    fn run(&self, call: Call) -> impl Future<Output = Result<Value, CallFailure>> + Send;
}

impl<T: AgentRunner> AgentRunner for Arc<T> {
    fn backends(&self) -> Vec<String> {
        T::backends(self)
    }

    fn run(&self, call: Call) -> impl Future<Output = Result<Value, CallFailure>> + Send {
        T::run(self, call)
    }
}

/// One agent call, after routing, and the means to report on it.
pub struct Call {
    asked: TurnRequest,
    preamble: Vec<String>,
    schema: Option<Value>,
    earlier: Option<SessionRef>,
    observer: Arc<dyn CallObserver>,
}

impl Call {
    /// The prompt, as the script wrote it.
    pub fn prompt(&self) -> &str {
        &self.asked.prompt.text
    }

    /// Paragraphs to read before the prompt: the call's `instructions`, the role from an
    /// `agentType`, the phase and the label.
    pub fn preamble(&self) -> &[String] {
        &self.preamble
    }

    /// Names the call in every view of it.
    pub fn label(&self) -> &str {
        &self.asked.setup.label
    }

    /// One of [`AgentRunner::backends`].
    pub fn backend(&self) -> &str {
        &self.asked.setup.backend
    }

    /// What follows the backend in its model spec.
    pub fn model(&self) -> Option<&str> {
        self.asked.setup.model.as_deref()
    }

    /// The JSON Schema that its answer must fit.
    pub fn schema(&self) -> Option<&Value> {
        self.schema.as_ref()
    }

    /// The folder to work in, which may be a worktree.
    pub fn cwd(&self) -> &Path {
        &self.asked.setup.cwd
    }

    /// The run that it belongs to, if any.
    pub fn run_id(&self) -> Option<&str> {
        self.asked.run().map(|id| id.as_str())
    }

    /// Any other option, by its name in scripts, such as `mode`, `effort` or `images`.
    pub fn option(&self, name: &str) -> Option<Value> {
        serde_json::to_value(self.asked.as_options())
            .ok()?
            .get_mut(name)
            .map(Value::take)
            .filter(|value| !value.is_null())
    }

    /// The id that an interrupted attempt at this call gave to [`begin`](Self::begin), so that you
    /// can continue its work.
    pub fn earlier_session(&self) -> Option<&str> {
        self.earlier.as_ref().map(|session| session.id.as_str())
    }

    /// Stores an id for this work. Call it before you pay for anything. If the run is pausing, this
    /// never returns.
    pub async fn begin(&self, session_id: &str) {
        self.observer.begin(SessionRef { has_task: true, ..session_id.into() }).await;
    }

    /// Reports more of the answer, for those who watch.
    pub fn report_text(&self, chunk: &str) {
        self.observer.activity(Activity::Text { chunk, starts_message: false });
    }

    /// Reports the use of a tool, for those who watch.
    pub fn report_tool(&self, title: &str) {
        self.observer.activity(Activity::Tool { title, is_new: true });
    }

    /// Adds to what the call has used, which counts against the run's caps.
    /// A cost of 0 counts as unknown, and is estimated if the configuration has a price.
    pub fn report_usage(&self, usage: Usage) {
        let Usage { input, output, cache_read, cache_write, total, .. } = usage;
        let (cost, setup) = (usage.cost.max(0.0), &self.asked.setup);
        let usage = TokenUsage {
            input,
            output,
            total,
            cost,
            cache_read,
            cache_write,
            is_partial: usage.partial,
            is_cost_estimated: usage.cost_estimated,
            is_cost_partial: usage.cost_partial || (cost == 0.0 && total > 0),
        };
        self.observer.used(&Spend::of(&setup.backend, setup.model.as_deref(), usage));
    }

    /// Adds to the outcome's warnings.
    pub fn warn(&self, message: &str) {
        self.observer.warn(message);
    }

    /// Asks the client's permission resolver whether a tool may be used with this input.
    pub async fn may(&self, title: &str, input: Value) -> bool {
        let option = |kind: &str| agent::PermissionOption {
            option_id: kind.to_owned(),
            name: kind.to_owned(),
            kind: kind.to_owned(),
        };
        let request = agent::PermissionRequest {
            label: self.label().to_owned(),
            title: title.to_owned(),
            tool_call: json!({"title": title, "rawInput": input}),
            options: vec![option("allow_once"), option("reject_once")],
        };
        let answer = self.observer.resolver().resolve(&request).await;
        answer.among(&request.options).is_some_and(agent::PermissionOption::allows)
    }
}

/// Why an [`AgentRunner`] has no answer. `?` converts any error to a recoverable failure.
#[derive(Clone, Debug)]
pub struct CallFailure(CallError);

impl<E: std::error::Error> From<E> for CallFailure {
    fn from(error: E) -> Self {
        Self::recoverable(error.to_string())
    }
}

impl std::fmt::Display for CallFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl CallFailure {
    /// The call is retried if the run allows that, and then gives the script `null`.
    pub fn recoverable(message: impl Into<String>) -> Self {
        Self(WorkflowError::recoverable(ErrorCode::AgentExecutionError, message).into())
    }

    /// The call throws in the script.
    pub fn fatal(message: impl Into<String>) -> Self {
        Self(WorkflowError::fatal(ErrorCode::AgentExecutionError, message).into())
    }

    /// The run pauses for a login, and a resume makes the call again.
    pub fn auth_required(message: impl Into<String>) -> Self {
        Self(CallError::Paused(Pause::new(PauseReason::AuthRequired, message)))
    }

    /// The run pauses for a spent quota, and a resume makes the call again.
    pub fn usage_limit(message: impl Into<String>, resets_at: Option<SystemTime>) -> Self {
        let pause = Pause::new(PauseReason::UsageLimit, message);
        Self(CallError::Paused(Pause { resets_at: resets_at.map(Into::into), ..pause }))
    }
}

#[async_trait]
impl<T: AgentRunner> AgentHost for Hook<T> {
    fn backends(&self) -> Vec<String> {
        self.0.backends().iter().map(|name| name.to_lowercase()).collect()
    }

    async fn open(
        self: Arc<Self>,
        _first: &TurnRequest,
        plan: SessionPlan,
        _observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        let earlier = match plan.opening {
            Opening::Fresh => None,
            Opening::Continue { session, is_later_turn: false } => Some(session),
            _ => return Err(no_conversations()),
        };
        Ok(Box::new(OneTurn { runner: self, earlier, is_used: AtomicBool::new(false) }))
    }
}

struct OneTurn<T> {
    runner: Arc<Hook<T>>,
    earlier: Option<SessionRef>,
    is_used: AtomicBool,
}

fn no_conversations() -> CallError {
    CallError::SessionLost(WorkflowError::invalid(
        "the program's own runner holds no conversations",
    ))
}

#[async_trait]
impl<T: AgentRunner> AgentSession for OneTurn<T> {
    async fn turn(
        &self,
        asked: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        if self.is_used.swap(true, Ordering::Relaxed) {
            return Err(no_conversations());
        }
        observer.activity(Activity::Turn);
        let schema = asked.setup.schema.as_ref().and_then(|schema| schema.get().parse().ok());
        let shared = asked.setup.developer_instructions.iter().chain(&asked.role);
        let preamble = shared.chain(&asked.notes).cloned().collect();
        let call = Call {
            asked: asked.clone(),
            preamble,
            schema,
            earlier: self.earlier.clone(),
            observer,
        };
        self.runner.0.run(call).await.map_err(|failure| failure.0)
    }
}
