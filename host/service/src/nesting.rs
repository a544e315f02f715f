//! Stops a run's agents from answering that run's questions, and from starting runs that would
//! escape its caps.

use std::sync::LazyLock;

use agentprism_core::RunId;
use agentprism_core::config::Environment;
use agentprism_core::run::RunStatus;
use agentprism_process::AGENT_VARIABLE;
pub use agentprism_process::{is_agents_socket, is_under_agent};

use crate::{Service, ServiceError};

/// Whether this process, or the client whose environment this is, belongs to an agent.
pub fn is_agent(environment: &Environment) -> bool {
    static IS_UNDER_AGENT: LazyLock<bool> = LazyLock::new(|| {
        std::env::var_os(AGENT_VARIABLE).is_some() || is_under_agent(std::process::id() as i32)
    });
    environment.get(AGENT_VARIABLE).is_some() || *IS_UNDER_AGENT
}

/// Fails if the caller is an agent. `action` completes the message "an agent of a run may not …".
pub fn refuse_agent(environment: &Environment, action: &str) -> Result<(), ServiceError> {
    match is_agent(environment) {
        true => Err(ServiceError::Input(format!(
            "an agent of a run may not {action}, since that would be outside the run's caps and its user's sight. Do the task yourself"
        ))),
        false => Ok(()),
    }
}

impl Service {
    /// Makes a sibling service that treats its client as an agent, whatever the client's
    /// environment says.
    pub fn for_agent(&self) -> Self {
        let mut config = self.config.clone();
        config.environment.variables.insert(AGENT_VARIABLE.into(), "1".into());
        self.sibling(config)
    }

    /// If the caller is an agent, returns the outermost run whose caps a new run counts against.
    /// Fails if the agent may not start runs.
    pub(crate) async fn enclosing_run(&self) -> Result<Option<RunId>, ServiceError> {
        let Err(refusal) = self.refuse_agent("start a run") else { return Ok(None) };
        let named = self.config.environment.get(AGENT_VARIABLE).and_then(|id| id.to_str());
        let named = named.filter(|_| self.config.policy.nested_runs);
        let Some(id) = named.and_then(|id| id.parse::<RunId>().ok()) else { return Err(refusal) };
        match self.view(&id, None, |_, run| Ok(run.clone())).await {
            Ok(run) if run.status == RunStatus::Running => {
                Ok(Some(run.settings.within.unwrap_or(run.id)))
            }
            _ => Err(refusal),
        }
    }

    pub(crate) fn refuse_agent(&self, action: &str) -> Result<(), ServiceError> {
        refuse_agent(&self.config.environment, action)
    }
}
