//! Sends calls to the mock agent, unless the user has dictated their answers.

use std::sync::Arc;

use agentprism_core::agent::{AgentCall, AgentRunner, CallError, CallObserver, SessionRef, Setup};
use agentprism_core::run::TokenUsage;
use agentprism_core::{ErrorCode, WorkflowError};
use async_trait::async_trait;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{MockAnswers, TOKENS_EACH_WAY, text_for, value};
use crate::schema::Verdict;
use crate::{Scope, call};

/// It has the scope's backend names and policy, and its answers are made up in this process.
pub struct MockRunner {
    pub scope: Arc<Scope>,
    pub answers: Option<Arc<MockAnswers>>,
    /// If not, no plugin or transport is on the way.
    pub speaks_acp: bool,
}

#[async_trait]
impl AgentRunner for MockRunner {
    fn backends(&self) -> Vec<String> {
        self.scope.backends()
    }

    async fn run(
        &self,
        call: &AgentCall,
        earlier: Option<SessionRef>,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        self.scope.rehearse(call, &*observer).await?;
        // Only the real agent could say whether it offers the rest.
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
            observer.used(
                TokenUsage { input: each, output: each, total: 2 * each, ..TokenUsage::default() },
                None,
            );
            return Ok(value);
        }
        let setup = Setup { label, backend, schema, cwd, ..Setup::default() };
        let (mock, prompt) = (&self.scope.registry.mock, call.prompt.text.as_str().into());
        call::run(mock, &setup, &call.preamble, &prompt, earlier, observer).await
    }
}

impl MockRunner {
    /// The value, unless it is one that the mock agent would give and the host would take.
    async fn off_the_wire(
        &self,
        schema: &RawValue,
        dictated: Option<&Value>,
        label: &str,
        observer: &dyn CallObserver,
    ) -> Result<Option<Value>, WorkflowError> {
        let checker = &self.scope.registry.shared.checker;
        let schema = checker.accept(schema).await?;
        let mut value = value::from_schema(&schema.given.get().parse().unwrap_or_default());
        let own_problems = match checker.check_exactly(&schema, &value).await? {
            Verdict::Valid(_) if dictated.is_none() => {
                return Ok((!self.speaks_acp).then_some(value));
            }
            Verdict::Valid(_) => String::new(),
            Verdict::Invalid(problems) => problems,
        };
        dictated.inspect(|dictated| lay_over(&mut value, dictated));
        if let Verdict::Invalid(problems) = checker.check_exactly(&schema, &value).await? {
            if let Some(caused) = problems.lines().find(|problem| !own_problems.contains(problem)) {
                let message =
                    format!("the mock answer for \"{label}\" does not match its schema:\n{caused}");
                return Err(WorkflowError::fatal(ErrorCode::SchemaNoncompliance, message));
            }
            observer.warn(&format!(
                "the mock could not meet a schema. Give the field a `default` or `examples`:\n{problems}"
            ));
        }
        Ok(Some(value))
    }
}

/// Objects merge, and anything else replaces.
fn lay_over(under: &mut Value, over: &Value) {
    match over {
        Value::Object(fields) if under.is_object() => {
            fields.iter().for_each(|(key, value)| lay_over(&mut under[key], value))
        }
        _ => under.clone_from(over),
    }
}
