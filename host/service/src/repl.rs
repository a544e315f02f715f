//! A project's REPL, with the agents, the tools and the policy that its workflows have.

use std::path::Path;
use std::sync::Arc;

use agentprism_agents::{Agents, Scope};
use agentprism_core::agent::{
    AgentRunner, AgentSession, CallError, CallObserver, Opening, SessionHost, Setup,
};
use agentprism_repl::Crew;
pub use agentprism_repl::{Client, Interrupted, Reply, Report, Request, Wait};
use agentprism_sandbox::builtin::DEFAULT_BACKEND;
use async_trait::async_trait;
use serde_json::Value;

use crate::{Service, ServiceError, input};

struct Sessions {
    scope: Arc<Scope>,
    /// Their processes end when this is dropped, and a session may outlive its client.
    _agents: Arc<Agents>,
}

#[async_trait]
impl SessionHost for Sessions {
    async fn open(
        &self,
        setup: Setup,
        opening: Opening,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        self.scope.clone().hold(setup, opening, observer).await
    }
}

impl Service {
    pub async fn repl(
        &self,
        client: &Client,
        project: &Path,
        request: Request,
    ) -> Result<Reply, ServiceError> {
        self.refuse_agent("use the REPL")?;
        let project = input::project_dir(project)?;
        let (scope, tools) = self.scope(&project, &Value::Null, Vec::new(), false).await?;
        let policy = scope.consent.policy.clone();
        let chosen =
            self.config.default_backend.as_deref().or(self.found_backend.get().map(String::as_str));
        let crew = Crew {
            engine: self.engine.sibling(self.config.limits),
            store: self.store().await?.clone(),
            limits: self.config.limits,
            backends: scope.backends(),
            default_backend: chosen.unwrap_or(policy.usual_backend(DEFAULT_BACKEND)).to_owned(),
            sessions: Arc::new(Sessions { scope: scope.into(), _agents: self.agents.clone() }),
            tools,
            policy,
        };
        Ok(self.workspaces.serve(client, &project, crew, request).await?)
    }
}
