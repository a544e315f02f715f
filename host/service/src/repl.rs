//! A project's REPL, with the agents, the tools and the policy that its workflows have.

use std::path::Path;
use std::sync::Arc;

use agentprism_calls::Workers;
use agentprism_core::agent::{Permission, PermissionResolver, Unattended};
use agentprism_repl::Resources;
pub use agentprism_repl::{Client, Interrupted, Reply, Report, Request, Wait};
use serde_json::Value;

use crate::default_backend::Method;
use crate::{Service, ServiceError, input};

pub const STAYS_LOCAL: &str = "the REPL's agents always run on this machine. To use the cluster, run a workflow with `remote`";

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
        // A model may have written the code, and under `strict` a model may not grant permissions.
        let permissions: Arc<dyn PermissionResolver> =
            if policy.is_strict() { Arc::new(Permission::Deny) } else { Arc::new(Unattended) };
        let resources = Resources {
            engine: self.engine.sibling(self.config.limits),
            store: self.store().await?.clone(),
            limits: self.config.limits,
            default_backend: self.backend_chooser(&project, &policy, Method::Trial),
            workers: Workers {
                agents: self.agent_host(scope, &project),
                worktrees: tools.worktrees.clone(),
                tools,
                policy,
                permissions,
            }
            .into(),
        };
        Ok(self.workspaces.serve(client, &project, resources, request).await?)
    }
}
