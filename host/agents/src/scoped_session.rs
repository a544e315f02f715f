//! Opens a session within a scope. The session must pass the policy here before anything starts,
//! and so must each later prompt.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::{
    AgentHost, AgentSession, CallError, CallObserver, CloseReason, Opening, Prompt, SessionPlan,
    SessionStatus, Setup, Steering, TurnRequest,
};
use agentprism_core::approval::{Decision, quoted};
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::task::blocking;
use agentprism_core::{ErrorCode, WorkflowError, paths};
use agentprism_process::confine::{self, Overseer, Roots, Seal};
use agentprism_sandbox::backend::Descriptor;
use async_trait::async_trait;
use serde_json::Value;

use crate::acp_session::AcpSession;
use crate::approval;
use crate::backend::Backend;
use crate::conversation::Cleared;
use crate::host_tools::HostTools;
use crate::restraint;
use crate::scope::Scope;
use crate::transport::Ledger;

struct Checked {
    backend: Arc<Backend>,
    /// The call's setup, with its MCP servers as they will be started.
    setup: Setup,
    denied_modes: Vec<String>,
    overseer: Option<Overseer>,
    pinned: Vec<(PathBuf, String)>,
}

/// A session whose later prompts must pass the policy too.
pub(crate) struct ScopedSession {
    pub acp: AcpSession,
    scope: Arc<Scope>,
    _host_tools: Option<HostTools>,
}

impl Scope {
    /// Checks a session against the policy, and gives it what it was granted.
    pub(crate) async fn clear(
        self: Arc<Self>,
        first: &TurnRequest,
        plan: SessionPlan,
        observer: Arc<dyn CallObserver>,
    ) -> Result<ScopedSession, CallError> {
        let Checked { backend, mut setup, denied_modes, overseer, pinned } = loop {
            let (scope, setup, its_plan) = (self.clone(), first.setup.clone(), plan.clone());
            let prompt = Prompt { meta: first.prompt.meta.clone(), ..Prompt::default() };
            let observer = observer.clone();
            // Both steps share one blocking task. If the plugin is not yet loaded, it is loaded
            // below and the loop runs again.
            let step = blocking(move || {
                let backend = scope.backend(&setup, its_plan.worktree.as_ref(), &*observer);
                let backend =
                    backend.map_err(|error| wait_for_backend(error, &its_plan.opening))?;
                Ok::<_, CallError>(match backend.loaded_plugin() {
                    Some(plugin) => {
                        let asked = (setup, &prompt, &its_plan);
                        Ok(scope.check(&backend, plugin.descriptor(), asked, &*observer)?)
                    }
                    None => Err(backend),
                })
            });
            match step.await? {
                Ok(checked) => break checked,
                Err(unloaded) => {
                    let loaded = unloaded.plugin().await;
                    loaded.map_err(|error| wait_for_backend(error.into(), &plan.opening))?;
                }
            }
        };
        check_own_sandbox(&backend, &setup).await?;
        let limits = restraint::limits_of(&setup).await;
        let (run, worktree) = (first.run().cloned(), plan.worktree.as_ref());
        let backend =
            self.restrain(backend, (limits.as_ref(), run.as_ref()), &setup.cwd, worktree).await?;
        let ledger =
            Ledger::new(backend.name.clone(), setup.label.clone(), &plan.opening, observer);
        let (ledger, mut host_tools) = (Arc::new(ledger), None);
        if !setup.host_tools.is_empty() {
            let (tools, worktree) = (self.tools()?, plan.worktree.clone());
            let served = HostTools::serve(&backend, tools, &mut setup, worktree, ledger.clone());
            host_tools = Some(served.await?);
        }
        let own_tools = host_tools.iter().flat_map(|tools| tools.names.clone()).collect();
        let cleared = Cleared {
            backend,
            setup,
            limits,
            run,
            ledger,
            own_tools,
            denied_modes,
            overseer,
            pinned,
        };
        Ok(ScopedSession {
            acp: AcpSession::new(cleared, plan),
            scope: self,
            _host_tools: host_tools,
        })
    }

    /// The part of `clear` that reads files.
    fn check(
        &self,
        backend: &Arc<Backend>,
        descriptor: &Descriptor,
        (mut setup, prompt, plan): (Setup, &Prompt, &SessionPlan),
        observer: &dyn CallObserver,
    ) -> Result<Checked, CallError> {
        let (SessionPlan { opening, worktree, .. }, deny) =
            (plan, |denial| observer.denied(denial));
        let (place, policy) = (self.place(worktree.as_ref()), &self.consent.policy);
        if !matches!(opening, Opening::Fresh) {
            let found = backend.find_program(descriptor);
            found
                .map_err(|problem| wait_for_backend(backend.unusable(&problem).into(), opening))?;
        }
        let denied_modes = self.check_modes(&setup, descriptor).map_err(deny)?;
        let (mut network, mut overseer, mut pinned) = (None, None, Vec::new());
        if backend.is_confined() {
            let (reach, config) = (backend.reach(descriptor, policy), &backend.shared.config);
            let subject = format!("backend {}", quoted(&backend.name));
            // If the plugin knows no provider, the agent may have a local model, so only warn.
            let has_provider =
                backend.loaded_plugin().is_some_and(|it| !it.facts().providers.is_empty());
            match backend.lacks_network(&reach, policy) {
                Some(problem) if has_provider => return Err(backend.unusable(&problem).into()),
                Some(problem) => observer.warn(&format!("{subject}: {problem}")),
                None => {}
            }
            let mut permissions = reach.permissions;
            permissions.network = policy.limit_network(permissions.network);
            network = Some(permissions.network.clone());
            let roots = Roots::new(&permissions.read, &permissions.write, &place, config);
            let cwd = paths::resolve(&setup.cwd);
            if cwd != self.project && roots.check_read(&cwd).is_err() {
                observer.warn(&format!(
                    "{subject} is confined, and its `permissions` do not cover the cwd {}",
                    quoted(cwd)
                ));
            }
            if !self.declares(&backend.name) {
                observer.decided(Decision::grant(
                    subject,
                    confine::describe(&permissions, &place, config).map_err(deny)?,
                ));
            }
        }
        if !self.is_trusted {
            // A confined agent starts its servers' guards inside its confinement, where they cannot
            // reach an overseer.
            if network.is_none() && !setup.mcp_servers.is_empty() {
                let started = Overseer::start("an MCP server of the script's".to_owned());
                overseer = Some(started.map_err(|error| backend.unusable(&error.to_string()))?);
            }
            let servers = self.servers(&setup, &place, network, overseer.as_ref());
            let servers = servers.inspect_err(|error| note_denial(error, observer))?;
            pinned.extend(servers.iter().flat_map(|server| server.pinned.iter().cloned()));
            let mut terms;
            (terms, setup.mcp_servers) =
                servers.into_iter().map(|s| (s.terms, s.server)).unzip::<_, _, Vec<_>, _>();
            terms.extend(approval::meta_terms(backend, descriptor, policy, &setup, Some(prompt))?);
            terms.extend(approval::option_terms(backend, policy, &setup)?);
            self.require(terms, observer)?;
        }
        if !setup.cwd.is_dir() {
            let problem = format!("agent(): its cwd {} is not a folder", setup.cwd.display());
            return Err(WorkflowError::invalid(problem).into());
        }
        Ok(Checked { backend: backend.clone(), setup, denied_modes, overseer, pinned })
    }
}

/// Fails if confinement would break the agent's own sandbox. Landlock, which stands in for
/// namespaces, keeps an agent from making one. Every command would then fail, although the call
/// would complete.
async fn check_own_sandbox(backend: &Backend, setup: &Setup) -> Result<(), WorkflowError> {
    let Some(plugin) = backend.loaded_plugin().filter(|_| backend.is_confined()) else {
        return Ok(());
    };
    let mode = setup.mode.as_ref().or(plugin.descriptor().default_mode.as_ref());
    let has_full_access = mode.is_some_and(|it| plugin.descriptor().full_access_modes.contains(it));
    if !plugin.facts().has_own_sandbox
        || has_full_access
        || backend.granted_facts().is_some() && Seal::is_possible().await
    {
        return Ok(());
    }
    Err(backend.unusable(
        "its own sandbox cannot run a command while it is confined, unless the backend is your own and the \
         system has user namespaces. `agentprism doctor` gives the fix for those",
    ))
}

fn note_denial(error: &WorkflowError, observer: &dyn CallObserver) {
    if error.code == ErrorCode::PolicyDenied {
        observer.decided(Decision::denial("mcpServers", &error.message));
    }
}

/// Turns a backend's failure into a pause if the call already has a session, because failing the
/// call would throw away the work in it.
fn wait_for_backend(error: CallError, opening: &Opening) -> CallError {
    match error {
        CallError::Failed(error)
            if error.code != ErrorCode::PolicyDenied && !matches!(opening, Opening::Fresh) =>
        {
            CallError::Paused(Pause::new(PauseReason::BackendMissing, error.message))
        }
        other => other,
    }
}

#[async_trait]
impl AgentHost for Scope {
    fn backends(&self) -> Vec<String> {
        Scope::backends(self)
    }

    fn is_foreign(&self) -> bool {
        false
    }

    async fn check_limits(self: Arc<Self>, setup: &Setup) -> Result<(), WorkflowError> {
        self.plan_for(setup).await
    }

    async fn open(
        self: Arc<Self>,
        first: &TurnRequest,
        plan: SessionPlan,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        Ok(Box::new(self.clear(first, plan, observer).await?))
    }
}

impl ScopedSession {
    async fn clear_prompt(
        &self,
        prompt: &Prompt,
        observer: &dyn CallObserver,
    ) -> Result<(), CallError> {
        let (Cleared { backend, setup, .. }, scope) = (&self.acp.cleared, &self.scope);
        if scope.is_trusted || prompt.meta.is_empty() {
            return Ok(());
        }
        let plugin = backend.plugin().await?;
        let policy = &scope.consent.policy;
        let terms =
            approval::meta_terms(backend, plugin.descriptor(), policy, setup, Some(prompt))?;
        scope.require(Vec::from_iter(terms), observer)
    }
}

#[async_trait]
impl AgentSession for ScopedSession {
    async fn turn(
        &self,
        request: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        self.clear_prompt(&request.prompt, &*observer).await?;
        self.acp.turn(request, observer).await
    }

    async fn interrupt(&self) {
        self.acp.interrupt().await
    }

    async fn close(&self, reason: CloseReason) {
        self.acp.close(reason).await
    }

    async fn steer(&self, prompt: &Prompt) -> Result<Steering, CallError> {
        self.clear_prompt(prompt, &*self.acp.cleared.ledger.observer()).await?;
        self.acp.steer(prompt).await
    }

    async fn salvage(&self) -> Option<Value> {
        self.acp.salvage().await
    }

    fn said(&self) -> String {
        self.acp.said()
    }

    fn status(&self) -> SessionStatus {
        self.acp.status()
    }
}
