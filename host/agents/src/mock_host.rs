//! Sends calls to the mock agent, unless the user has dictated their answers.

use std::sync::Arc;

use agentprism_core::agent::{
    AgentHost, AgentSession, CallError, CallObserver, Opening, SessionPlan, Setup, TurnRequest,
};
use agentprism_core::usage::{Spend, TokenUsage};
use agentprism_core::{ErrorCode, WorkflowError};
use async_trait::async_trait;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::acp_session::AcpSession;
use crate::conversation::Cleared;
use crate::mock::{MockAnswers, TOKENS_EACH_WAY, lay_over, mock_value, text_for};
use crate::schema::Verdict;
use crate::scope::Scope;

/// A host with the scope's backend names and policy, whose answers are made up in this process.
#[derive(Clone)]
pub struct MockHost {
    pub scope: Arc<Scope>,
    pub answers: Option<Arc<MockAnswers>>,
    /// Whether made-up answers come from the mock agent over ACP. If false, the host returns them
    /// directly, with no plugin or transport involved.
    pub speaks_acp: bool,
}

#[async_trait]
impl AgentHost for MockHost {
    fn backends(&self) -> Vec<String> {
        self.scope.backends()
    }

    async fn check_limits(self: Arc<Self>, setup: &Setup) -> Result<(), WorkflowError> {
        self.scope.clone().plan_for(setup).await
    }

    async fn open(
        self: Arc<Self>,
        _first: &TurnRequest,
        _plan: SessionPlan,
        _observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        Ok(Box::new(MockHost::clone(&self)))
    }
}

/// A made-up answer depends on no history, so a session needs no state of its own.
#[async_trait]
impl AgentSession for MockHost {
    async fn turn(
        &self,
        call: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        self.scope.rehearse(call, &*observer).await?;
        // The other options are dropped, because only the real agent could say whether it supports
        // them.
        let Setup { label, backend, schema, mut cwd, .. } = call.setup.clone();
        if !cwd.is_dir() {
            observer.warn(&format!(
                "the cwd of \"{label}\" is not a folder, which a real call needs: {}",
                cwd.display()
            ));
            cwd = "/".into();
        }
        let dictated =
            self.answers.as_ref().map(|answers| answers.take(&label)).transpose()?.flatten();
        let value = match (&schema, dictated) {
            (Some(schema), dictated) => {
                self.off_the_wire(schema, dictated, &label, &*observer).await?
            }
            (None, Some(Value::String(text))) if !text.trim().is_empty() => {
                Some(text.as_str().into())
            }
            (None, Some(_)) => {
                let message = format!(
                    "\"{label}\" has no schema, so its mock answer must be a string that is not blank"
                );
                return Err(WorkflowError::invalid(message).into());
            }
            (None, None) => (!self.speaks_acp).then(|| text_for(&label).into()),
        };
        if let Some(value) = value {
            let each = TOKENS_EACH_WAY;
            let usage =
                TokenUsage { input: each, output: each, total: 2 * each, ..TokenUsage::default() };
            observer.used(&Spend::of(&backend, call.setup.model.as_deref(), usage));
            return Ok(value);
        }
        let setup = Setup { label, backend, schema, cwd, ..Setup::default() };
        let mock = self.scope.registry.mock.clone();
        let cleared = Cleared::plain(mock, setup.clone(), &Opening::Fresh, observer.clone());
        let prompt = call.text().as_str().into();
        let request = TurnRequest { setup, prompt, ..TurnRequest::default() };
        AcpSession::new(cleared, SessionPlan::default()).turn(&request, observer).await
    }
}

impl MockHost {
    /// Makes the answer to a call that has a schema, without the mock agent. Returns `None` if the
    /// call should go over ACP instead: `speaks_acp` is set, no answer is dictated, and the made-up
    /// value is valid.
    async fn off_the_wire(
        &self,
        schema: &RawValue,
        dictated: Option<&Value>,
        label: &str,
        observer: &dyn CallObserver,
    ) -> Result<Option<Value>, CallError> {
        let checker = &self.scope.registry.shared.checker;
        let schema = checker.accept(schema).await?;
        let mut value = mock_value(&schema.given.get().parse().unwrap_or_default());
        let own_problems = match checker.check_exactly(&schema, &value).await? {
            Verdict::Valid(_) if dictated.is_none() => {
                return Ok((!self.speaks_acp).then_some(value));
            }
            Verdict::Valid(_) => String::new(),
            Verdict::Invalid(problems) => problems,
        };
        dictated.inspect(|dictated| lay_over(&mut value, dictated));
        if let Verdict::Invalid(problems) = checker.check_exactly(&schema, &value).await? {
            let is_own = |problem: &str| own_problems.lines().any(|own| own == problem);
            if let Some(caused) = problems.lines().find(|problem| !is_own(problem)) {
                let message =
                    format!("the mock answer for \"{label}\" does not match its schema:\n{caused}");
                return Err(WorkflowError::fatal(ErrorCode::SchemaNoncompliance, message).into());
            }
            observer.warn(&format!(
                "the mock could not meet a schema. Give the field a `default` or `examples`:\n{problems}"
            ));
        }
        Ok(Some(value))
    }
}
