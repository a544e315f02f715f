//! Looks at a backend without prompting it: its program, its agent, and what a session offers.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{
    CallError, CallObserver, Opening, Permission, PermissionResolver, SessionPlan, Setup,
    TurnRequest,
};
use agentprism_core::config::Network;
use agentprism_core::pause::PauseReason;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_process::confine::PROJECT_SETTINGS;
use agentprism_sandbox::backend as wit;
use async_trait::async_trait;
use serde_json::{Value, json};

use crate::agents::Agents;
use crate::conversation::{Cleared, Conversation};
use crate::credentials::advice;

/// How long to wait for the login status once a session is open, if the agent reports one.
const LOGIN_STATUS_WAIT: Duration = Duration::from_secs(10);
const NOBODY: &str = "nobody is logged in";

#[derive(Clone, Copy)]
pub struct ProbeRequest<'a> {
    pub backend: &'a str,
    /// The model to select before the options are read.
    pub model: Option<&'a str>,
    /// The project whose policy applies.
    pub project: &'a Path,
    /// Whether to open the session in the project, which starts any programs that the project's
    /// files name. Set this only for a run that is about to start them anyway.
    pub enters_project: bool,
    /// Whether to start an agent that would have to be fetched.
    pub may_download: bool,
    pub checks_login: bool,
}

/// What was learned about a backend, up to the first problem.
#[derive(Debug, Default)]
pub struct Probe {
    pub command: Option<String>,
    pub is_installed: bool,
    pub is_confined: bool,
    pub network: Option<Network>,
    pub warnings: Vec<String>,
    pub is_denied: bool,
    /// ACP's `agentInfo`, once the agent has answered the handshake.
    pub agent: Option<Value>,
    /// The agent version that the plugin was tested with.
    pub tested_version: Option<String>,
    /// The date of the plugin's prices, if it has any.
    pub priced_on: Option<String>,
    pub has_session: bool,
    pub lacks_model: bool,
    /// The project has agent settings that the probe did not read, so a session in the project may
    /// offer more.
    pub is_partial: bool,
    /// `None` if the agent does not report its login status.
    pub is_logged_in: Option<bool>,
    pub default_mode: Option<String>,
    pub modes: Value,
    pub options: Vec<Value>,
    pub problem: Option<String>,
    /// What the user can do to fix the problem.
    pub fix: Option<String>,
    /// The agent is not downloaded or not logged in, and `problem` says only that.
    pub awaits_fix: bool,
}

impl Probe {
    /// The problem with its fix, for a view that has one line for both.
    pub fn problem_and_fix(&self) -> Option<String> {
        let fix = self.fix.as_ref().filter(|_| self.awaits_fix).map(|fix| format!(". {fix}"));
        Some(self.problem.clone()? + &fix.unwrap_or_default())
    }
}

impl Agents {
    pub async fn probe(&self, request: ProbeRequest<'_>) -> Probe {
        let mut probe = Probe::default();
        if let Err(error) = self.look(&request, &mut probe).await {
            probe.lacks_model = matches!(error, CallError::NoSuchModel(_));
            probe.is_denied =
                matches!(&error, CallError::Failed(error) if error.code == ErrorCode::PolicyDenied);
            probe.awaits_fix |= probe.is_logged_in == Some(false);
            probe.problem = Some(error.to_string());
        }
        probe
    }

    async fn look(&self, request: &ProbeRequest<'_>, probe: &mut Probe) -> Result<(), CallError> {
        let mut setup = Setup {
            label: "agentprism probe".to_owned(),
            backend: request.backend.to_owned(),
            model: request.model.map(str::to_owned),
            cwd: request.project.to_owned(),
            ..Setup::default()
        };
        let mut scope = Arc::new(self.scope_of(request.project)?);
        let backend = scope.backend(&setup, None, &Nobody)?;
        probe.is_confined = backend.is_confined();
        let plugin = backend.plugin().await?;
        let descriptor = plugin.descriptor();
        probe.tested_version.clone_from(&plugin.facts().tested_version);
        probe.priced_on.clone_from(&plugin.facts().priced_on);
        probe.default_mode.clone_from(&descriptor.default_mode);
        probe.fix =
            descriptor.install.as_ref().map(|command| format!("To install it, run `{command}`"));
        let found = backend.find_program(descriptor).map_err(WorkflowError::invalid)?;
        probe.command = Some(found.command_line());
        probe.is_installed = !found.downloads;
        if found.downloads && !request.may_download {
            probe.awaits_fix = true;
            return Err(WorkflowError::invalid(
                "it is not installed, so its first call will download it",
            )
            .into());
        }
        // The probe returns only after the download, so the notice is logged now.
        backend.download_notice(descriptor).inspect(|notice| tracing::warn!("{notice}"));
        probe.fix = probe.fix.take().filter(|_| found.downloads);
        if backend.is_confined() {
            let policy = &scope.consent.policy;
            let reach = backend.reach(descriptor, policy);
            probe.warnings.extend(backend.lacks_network(&reach, policy));
            probe.network = Some(policy.limit_network(reach.permissions.network));
        }
        let first = TurnRequest { setup: setup.clone(), ..TurnRequest::default() };
        scope.clone().clear(&first, SessionPlan::default(), Arc::new(Nobody)).await?;
        if !request.enters_project {
            scope = Arc::new(self.scope_of(request.project)?.apart());
            setup.cwd.clone_from(&scope.project);
            probe.is_partial = has_agent_settings(request.project, &descriptor.needs.settings);
        }
        let backend = &scope.backend(&setup, None, &Nobody)?;
        let lease = backend.any_agent().await?;
        probe.agent = Some(lease.agent.initialized()["agentInfo"].clone());
        probe.fix = None;
        drop(lease);

        let cleared = Cleared::plain(backend.clone(), setup, &Opening::Fresh, Arc::new(Nobody));
        let opened =
            Conversation::open(&cleared, &cleared.setup, |_| Ok(wit::Opening::Fresh), false);
        let conversation = opened.await.map_err(|stop| {
            let error = backend.explain(stop, descriptor);
            if matches!(&error, CallError::Paused(pause) if pause.reason == PauseReason::AuthRequired) {
                (probe.is_logged_in, probe.fix) = (Some(false), Some(advice(descriptor)));
                return WorkflowError::invalid(NOBODY).into();
            }
            error
        })?;
        probe.has_session = true;
        let mut catalog =
            Value::Object(std::mem::take(&mut conversation.attachment.catalog.lock()));
        probe.modes = catalog["modes"].take();
        probe.options = serde_json::from_value(catalog["configOptions"].take()).unwrap_or_default();
        if !probe.options.iter().any(|it| it["id"] == "model" || it["category"] == "model") {
            probe.options.extend(model_option(&catalog["models"]));
        }
        let agent = Some(conversation.agent()).filter(|agent| agent.offers("/_meta/authStatus"));
        if let Some(agent) = agent.filter(|_| request.checks_login) {
            probe.is_logged_in = agent.is_logged_in(LOGIN_STATUS_WAIT).await;
        }
        conversation.close().await;
        if probe.is_logged_in == Some(false) {
            probe.fix = Some(advice(descriptor));
            return Err(WorkflowError::invalid(NOBODY).into());
        }
        Ok(())
    }
}

/// The models that `session/set_model` takes, in the form of a config option.
fn model_option(models: &Value) -> Option<Value> {
    let choice = |model: &Value| json!({"value": model["modelId"], "name": model["name"]});
    let choices: Value = models["availableModels"].as_array()?.iter().map(choice).collect();
    Some(json!({
        "id": "model", "name": "Model", "category": "model", "type": "select",
        "currentValue": models["currentModelId"], "options": choices,
    }))
}

fn has_agent_settings(project: &Path, own: &[String]) -> bool {
    let usual =
        PROJECT_SETTINGS.into_iter().filter(|name| ![".git/", ".agentprism/"].contains(name));
    usual.chain(own.iter().map(String::as_str)).any(|name| project.join(name).exists())
}

pub struct Nobody;

#[async_trait]
impl CallObserver for Nobody {
    async fn back_off(&self, _delay: Duration) {}

    fn resolver(&self) -> &dyn PermissionResolver {
        &Permission::Deny
    }
}
