//! What holds for every turn, whoever answers it: the policy, pacing, the time limit,
//! the salvage of an answer, an estimate of unreported usage, and the check against the schema.
//! A remote turn is held only to the policy here, since its worker supervises it in full.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{
    AgentHost, AgentSession, CallError, CallObserver, CloseReason, Pricing, Prompt, SessionPlan,
    SessionStatus, Setup, Steering, TurnRequest,
};
use agentprism_core::config::Policy;
use agentprism_core::task::blocking;
use agentprism_core::usage::{Spend, TokenUsage};
use agentprism_core::{ErrorCode, WorkflowError};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use crate::agents::Agents;
use crate::meter::Meter;
use crate::pacing::{Applicant, Prefix};
use crate::schema::{Schema, Verdict};
use crate::shared::Shared;

/// The ratio that estimates the usage of an agent that reports no tokens.
const BYTES_PER_TOKEN: usize = 4;

/// Wraps the observer of each turn.
pub type Tap =
    Arc<dyn Fn(&TurnRequest, Arc<dyn CallObserver>) -> Arc<dyn CallObserver> + Send + Sync>;

struct Supervised {
    host: Arc<dyn AgentHost>,
    policy: Policy,
    project: PathBuf,
    tap: Option<Tap>,
    shared: Arc<Shared>,
    /// Keeps the agents' processes alive, since a session may outlive the client that began it.
    _agents: Arc<Agents>,
}

impl Agents {
    pub fn supervise(
        self: &Arc<Self>,
        host: Arc<dyn AgentHost>,
        policy: Policy,
        project: PathBuf,
        tap: Option<Tap>,
    ) -> Arc<dyn AgentHost> {
        let (shared, _agents) = (self.registry.shared.clone(), self.clone());
        Arc::new(Supervised { host, policy, project, tap, shared, _agents })
    }
}

#[async_trait]
impl AgentHost for Supervised {
    fn backends(&self) -> Vec<String> {
        self.host.backends()
    }

    fn is_foreign(&self) -> bool {
        false
    }

    fn is_remote(&self) -> bool {
        self.host.is_remote()
    }

    async fn check_limits(self: Arc<Self>, setup: &Setup) -> Result<(), WorkflowError> {
        self.host.clone().check_limits(setup).await
    }

    async fn open(
        self: Arc<Self>,
        first: &TurnRequest,
        plan: SessionPlan,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        let (backend, cwd) = (&first.setup.backend, &first.setup.cwd);
        self.policy.check_backend(backend).map_err(|denial| observer.denied(denial))?;
        if self.policy.is_strict() && plan.worktree.is_none() {
            let (this, cwd) = (self.clone(), cwd.clone());
            let checked = blocking(move || this.policy.check_cwd(&cwd, &this.project));
            checked.await.map_err(|denial| observer.denied(denial))?;
        }
        let opening = plan.opening.clone();
        let session = self.host.clone().open(first, plan, self.tapped(first, observer)).await?;
        let prefixes = Prefix::of(first, &opening, session.status().has_own_prompt).into();
        let (session, shared) = (session.into(), self.shared.clone());
        Ok(Box::new(SupervisedSession { session, shared, prefixes, host: Some(self) }))
    }
}

impl Supervised {
    fn tapped(
        &self,
        request: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Arc<dyn CallObserver> {
        match &self.tap {
            Some(tap) => tap(request, observer),
            None => observer,
        }
    }
}

pub struct SupervisedSession {
    session: Arc<dyn AgentSession>,
    shared: Arc<Shared>,
    /// The prompt prefixes of the first turn, which takes them from here.
    prefixes: Mutex<Vec<Prefix>>,
    host: Option<Arc<Supervised>>,
}

impl SupervisedSession {
    /// Supervises an ACP session that has already passed the policy.
    pub fn of(session: Arc<dyn AgentSession>, shared: Arc<Shared>) -> Self {
        Self { session, shared, prefixes: Mutex::default(), host: None }
    }

    async fn within_time(
        &self,
        request: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        let turn = self.session.turn(request, observer);
        let Some(limit) = request.setup.timeout_ms.map(|ms| Duration::from_millis(ms.get())) else {
            return turn.await;
        };
        tokio::time::timeout(limit, turn).await.unwrap_or_else(|_| {
            let message = format!("the agent took more than {limit:?} (timeoutMs)");
            Err(WorkflowError::recoverable(ErrorCode::AgentTimeout, message).into())
        })
    }

    /// Salvages what it can from a failed turn, and waits for the agent to stop. A retry must not
    /// start while the agent is still at work in the same folder.
    async fn wind_down(
        &self,
        error: CallError,
        request: &TurnRequest,
        observer: &dyn CallObserver,
    ) -> Result<Value, CallError> {
        let result = match error {
            CallError::Failed(error) if error.code == ErrorCode::AgentTimeout => {
                let salvaged = self.session.salvage().await.inspect(|_| {
                    let backend = &request.setup.backend;
                    observer.warn(&format!(
                        "backend \"{backend}\": it had given its answer, and then {error}"
                    ));
                });
                salvaged.ok_or(error)
            }
            CallError::Failed(error) => Err(error),
            other => return Err(other),
        };
        self.session.interrupt().await;
        result.map_err(|error| error.with_output(&self.session.said()).into())
    }

    async fn check(
        &self,
        schema: &Schema,
        value: Value,
        observer: &dyn CallObserver,
    ) -> Result<Value, CallError> {
        match self.shared.checker.check_paid_value(schema, &value, observer).await? {
            Verdict::Valid(_) => Ok(value),
            Verdict::Invalid(problem) => {
                let message = format!("the answer did not match the schema:\n{problem}");
                let error = WorkflowError::fatal(ErrorCode::SchemaNoncompliance, message);
                Err(error.with_output(&value.to_string()).into())
            }
        }
    }
}

#[async_trait]
impl AgentSession for SupervisedSession {
    async fn turn(
        &self,
        request: &TurnRequest,
        mut observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        if let Some(host) = &self.host {
            observer = host.tapped(request, observer);
            if host.is_remote() {
                return self.session.turn(request, observer).await;
            }
        }
        let is_foreign = self.host.as_ref().is_some_and(|host| host.host.is_foreign());
        let unchecked = request.setup.schema.as_deref().filter(|_| is_foreign);
        let schema = self.shared.checker.accept_any(unchecked).await?;
        let (backend, model) = (&request.setup.backend, request.setup.model.as_deref());
        // A library user's runner skips the memory and cache gates. It may start no process, and
        // need not say when its reply begins.
        let applicant = Applicant {
            backend,
            opens_session: !is_foreign && !self.session.status().is_open,
            prefixes: self.prefixes.lock().drain(..).filter(|_| !is_foreign).collect(),
        };
        let Shared { pacing, config, .. } = &*self.shared;
        let pass = Arc::new(pacing.admit(applicant, &config.limits, &*observer).await);
        let price = is_foreign.then(|| self.shared.config.prices.find(backend, model)).flatten();
        if let Some(caps) = observer.caps().filter(|_| is_foreign) {
            let pricing =
                Pricing { model: None, has_price: price.is_some(), may_report_cost: true };
            caps.check_pricing(&pricing).map_err(CallError::Paused)?;
        }
        let meter = Arc::new(Meter {
            observer,
            price,
            seen: Mutex::default(),
            pass: Arc::downgrade(&pass),
        });
        let value = match self.within_time(request, meter.clone()).await {
            Ok(value) => value,
            Err(error) => self.wind_down(error, request, &*meter).await?,
        };
        pass.note_answered();
        let seen = meter.seen.lock().clone();
        if seen.total().total == 0 {
            let bytes = request.prompt.text.len() + value.to_string().len();
            let total = bytes.div_ceil(BYTES_PER_TOKEN) as u64;
            let is_cost_partial = seen.total().cost == 0.0;
            let guess =
                TokenUsage { total, is_partial: true, is_cost_partial, ..Default::default() };
            let model = seen.models().first().map_or(model, |part| part.model.as_deref());
            meter.observer.used(&Spend::of(backend, model, guess));
        }
        match schema {
            Some(schema) => self.check(&schema, value, &*meter).await,
            None => Ok(value),
        }
    }

    async fn interrupt(&self) {
        self.session.interrupt().await
    }

    async fn close(&self, reason: CloseReason) {
        self.session.close(reason).await
    }

    async fn steer(&self, prompt: &Prompt) -> Result<Steering, CallError> {
        self.session.steer(prompt).await
    }

    fn status(&self) -> SessionStatus {
        self.session.status()
    }
}
