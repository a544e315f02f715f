//! The agents of one run. Every call and session passes the policy here, before anything starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::agent::{
    AgentHost, AgentSession, CallError, CallObserver, CloseReason, Opening, OptionValue, Prompt,
    SessionPlan, SessionStatus, Setup, Steering, TurnRequest,
};
use agentprism_core::approval::{Decision, Terms, quoted};
use agentprism_core::consent::{Consent, Withheld};
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::tool::ToolRunner;
use agentprism_core::worktree::Worktree;
use agentprism_core::{ErrorCode, WorkflowError, paths};
use agentprism_process::confine::{self, Place, Roots};
use agentprism_sandbox::backend::Descriptor;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use crate::acp_session::AcpSession;
use crate::agents::Agents;
use crate::approval;
use crate::backend::Backend;
use crate::conversation::Cleared;
use crate::declared::{self, Declared};
use crate::host_tools::HostTools;
use crate::registry::Registry;
use crate::script_servers::{self, ScriptServer};
use crate::shared::blocking;
use crate::transport::Ledger;

/// Its confined processes end when it is dropped.
pub struct Scope {
    pub consent: Consent,
    /// Its requests come from the user's own program and not from a script, so they need no approval.
    pub is_trusted: bool,
    pub(crate) registry: Arc<Registry>,
    pub(crate) project: PathBuf,
    /// The real project, if `project` only stands in for it.
    avoided: Option<PathBuf>,
    declared: BTreeMap<String, Declared>,
    tools: Option<Arc<dyn ToolRunner>>,
    confined: Mutex<BTreeMap<String, Arc<Backend>>>,
}

struct Checked {
    backend: Arc<Backend>,
    /// With its MCP servers as they will be started.
    setup: Setup,
    denied_modes: Vec<String>,
}

/// A session whose later prompts must pass the policy too.
pub(crate) struct ScopedSession {
    pub acp: AcpSession,
    scope: Arc<Scope>,
    _host_tools: Option<HostTools>,
}

impl Agents {
    /// `meta` is the script's. This reads files.
    pub fn scope(
        &self,
        project: PathBuf,
        consent: Consent,
        meta: &Value,
        tools: Option<Arc<dyn ToolRunner>>,
    ) -> Result<Scope, WorkflowError> {
        let declared = declared::read(meta, &project, &self.registry)?;
        let (registry, confined) = (self.registry.clone(), Mutex::default());
        Ok(Scope {
            consent,
            is_trusted: false,
            registry,
            project,
            avoided: None,
            declared,
            tools,
            confined,
        })
    }

    /// For work that belongs to no run, whose folder counts as its project.
    pub fn scope_of(&self, folder: &Path) -> Result<Scope, WorkflowError> {
        let (config, project) = (&self.registry.shared.config, paths::resolve(folder));
        let policy = config
            .policy_for(&project)
            .map_err(|error| WorkflowError::invalid(error.to_string()))?;
        policy.check_project(&project, &config.home).map_err(|denial| denial.error())?;
        let consent = Consent { policy, trusts_scripts: config.trusts_scripts, given: Vec::new() };
        Ok(Scope { is_trusted: true, ..self.scope(project, consent, &Value::Null, None)? })
    }
}

impl Scope {
    /// The same policy, with an empty folder for a project. An agent starts the servers and hooks
    /// that a project's files name as soon as a session opens there, before any prompt.
    pub(crate) fn apart(self) -> Self {
        let config = &self.registry.shared.config;
        // A confined agent can read nothing in the cache itself.
        let empty = paths::resolve(&config.cache_dir.with_file_name("agentprism-empty"));
        // Agents look in a folder's parents too.
        let is_within =
            empty.starts_with(&self.project) && self.project != paths::resolve(&config.home);
        let project = match !is_within && std::fs::create_dir_all(&empty).is_ok() {
            true => empty,
            false => PathBuf::from("/"),
        };
        Self { project, avoided: Some(self.project), confined: Mutex::default(), ..self }
    }

    /// Of the backends that the script declares.
    pub fn terms(&self) -> Result<Vec<Terms>, WorkflowError> {
        let allowed = |(name, declared): (&String, &Declared)| {
            self.consent.policy.check_backend(name).map_err(|denial| denial.error())?;
            declared.terms.clone()
        };
        self.declared.iter().map(allowed).collect()
    }

    pub fn declares(&self, backend: &str) -> bool {
        self.declared.contains_key(backend)
    }

    fn place(&self, worktree: Option<&Worktree>) -> Place {
        Place { project: Some(self.project.clone()), worktree: worktree.cloned() }
    }

    /// The policy for a worktree's folder was checked on the folder that it was made from.
    fn check_call(&self, setup: &Setup, worktree: Option<&Worktree>) -> Result<(), Decision> {
        let cwd = worktree.is_none().then_some(&*setup.cwd);
        self.consent.policy.check_call(&setup.backend, cwd, &self.project)
    }

    /// A call in a worktree gets processes of its own, which can write only there. This reads files.
    pub(crate) fn backend(
        &self,
        setup: &Setup,
        worktree: Option<&Worktree>,
        observer: &dyn CallObserver,
    ) -> Result<Arc<Backend>, CallError> {
        self.check_call(setup, worktree).map_err(|denial| observer.denied(denial))?;
        let named = match self.declared.get(&setup.backend) {
            Some(Declared { backend, terms }) => {
                self.require(vec![terms.clone()?], observer)?;
                backend.clone()
            }
            None => self.registry.backend(&setup.backend)?,
        };
        let named = match &self.avoided {
            Some(project) => named.started_outside(project, &self.project),
            None => named,
        };
        if !named.is_confined() && !self.consent.policy.confines() {
            return Ok(named);
        }
        let confined = || named.confined_to(self.place(worktree));
        Ok(match worktree {
            Some(_) => confined(),
            None => self.confined.lock().entry(named.name.clone()).or_insert_with(confined).clone(),
        })
    }

    fn require(&self, terms: Vec<Terms>, observer: &dyn CallObserver) -> Result<(), CallError> {
        match self.consent.check(terms) {
            Ok(grants) => {
                grants.into_iter().for_each(|grant| observer.decided(grant));
                Ok(())
            }
            Err(Withheld::Denied(denial)) => Err(observer.denied(denial).into()),
            Err(Withheld::Unapproved(terms)) => Err(CallError::Paused(Pause::for_approval(terms))),
        }
    }

    /// Checks a session against the policy, and gives it what it was granted.
    pub(crate) async fn clear(
        self: Arc<Self>,
        first: &TurnRequest,
        plan: SessionPlan,
        observer: Arc<dyn CallObserver>,
    ) -> Result<ScopedSession, CallError> {
        let Checked { backend, mut setup, denied_modes } = loop {
            let (scope, setup, its_plan) = (self.clone(), first.setup.clone(), plan.clone());
            let prompt = Prompt { meta: first.prompt.meta.clone(), ..Prompt::default() };
            let observer = observer.clone();
            // Once the plugin is loaded, a call makes only one trip to a thread that may block.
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
        let ledger =
            Ledger::new(backend.name.clone(), setup.label.clone(), &plan.opening, observer);
        let (ledger, mut host_tools) = (Arc::new(ledger), None);
        if !setup.host_tools.is_empty() {
            let (tools, worktree) = (self.tools()?, plan.worktree.clone());
            let served = HostTools::serve(&backend, tools, &mut setup, worktree, ledger.clone());
            host_tools = Some(served.await?);
        }
        let own_tools = host_tools.iter().flat_map(|tools| tools.names.clone()).collect();
        let run = first.run().cloned();
        let cleared = Cleared { backend, setup, run, ledger, own_tools, denied_modes };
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
        if backend.is_confined() {
            let (permissions, config) = (backend.permissions(descriptor), &backend.shared.config);
            let subject = format!("backend {}", quoted(&backend.name));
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
            let servers = self.servers(&setup, &place, backend.is_confined());
            let servers = servers.inspect_err(|error| note_denial(error, observer))?;
            let mut terms;
            (terms, setup.mcp_servers) =
                servers.into_iter().map(|s| (s.terms, s.server)).unzip::<_, _, Vec<_>, _>();
            terms.extend(approval::meta_terms(backend, descriptor, policy, &setup, Some(prompt))?);
            self.require(terms, observer)?;
        }
        if !setup.cwd.is_dir() {
            let problem = format!("agent(): its cwd {} is not a folder", setup.cwd.display());
            return Err(WorkflowError::invalid(problem).into());
        }
        Ok(Checked { backend: backend.clone(), setup, denied_modes })
    }

    /// As much of the check as starts nothing. What would need approval is a warning.
    pub(crate) async fn rehearse(
        &self,
        TurnRequest { setup, prompt, .. }: &TurnRequest,
        observer: &dyn CallObserver,
    ) -> Result<(), WorkflowError> {
        self.check_call(setup, None).map_err(|denial| observer.denied(denial))?;
        let policy = &self.consent.policy;
        let has_meta = !(setup.meta.is_empty() && prompt.meta.is_empty());
        if (policy.is_strict() || policy.modes.is_some() || has_meta)
            && !self.declares(&setup.backend)
        {
            let backend = self.registry.backend(&setup.backend)?;
            let descriptor = backend.plugin().await?.descriptor();
            self.check_modes(setup, descriptor).map_err(|denial| observer.denied(denial))?;
            let terms = approval::meta_terms(&backend, descriptor, policy, setup, Some(prompt));
            self.foresee(terms.map(Vec::from_iter)).inspect(|warning| observer.warn(warning));
        }
        if !setup.host_tools.is_empty() {
            HostTools::list(&*self.tools()?, &setup.host_tools).await?;
        }
        let terms = self
            .servers(setup, &self.place(None), false)
            .map(|all| all.into_iter().map(|server| server.terms).collect());
        self.foresee(terms).inspect(|warning| observer.warn(warning));
        Ok(())
    }

    /// What a real run would say to these terms, unless it would grant them.
    pub fn foresee(&self, terms: Result<Vec<Terms>, WorkflowError>) -> Option<String> {
        match terms.map(|terms| self.consent.check(terms)) {
            Ok(Ok(_)) => None,
            Ok(Err(Withheld::Unapproved(terms))) => {
                Some(format!("a real run needs approval for:\n{}", Terms::describe(&terms)))
            }
            Ok(Err(Withheld::Denied(denial))) => {
                Some(format!("a real run would fail: {}", denial.error()))
            }
            Err(error) => Some(format!("a real run would fail: {error}")),
        }
    }

    fn servers(
        &self,
        setup: &Setup,
        place: &Place,
        is_nested: bool,
    ) -> Result<Vec<ScriptServer>, WorkflowError> {
        let config = &self.registry.shared.config;
        let prepare =
            |server| script_servers::prepare(server, &self.project, place, is_nested, config);
        setup.mcp_servers.iter().map(prepare).collect()
    }

    fn tools(&self) -> Result<Arc<dyn ToolRunner>, WorkflowError> {
        self.tools
            .clone()
            .ok_or_else(|| WorkflowError::invalid("only a run or a REPL can have `hostTools`"))
    }

    /// Only the agent knows which of its options set the mode. So this returns the values of
    /// options that must not turn out to.
    fn check_modes(&self, setup: &Setup, descriptor: &Descriptor) -> Result<Vec<String>, Decision> {
        let check =
            |mode: &String| self.consent.policy.check_mode(mode, &descriptor.full_access_modes);
        let text = |value: &OptionValue| match value {
            OptionValue::Text(text) => Some(text.clone()),
            OptionValue::Flag(_) => None,
        };
        setup.mode.as_ref().or(descriptor.default_mode.as_ref()).map(check).transpose()?;
        setup.config_options.get("mode").and_then(text).as_ref().map(check).transpose()?;
        Ok(setup
            .config_options
            .values()
            .filter_map(text)
            .filter(|value| check(value).is_err())
            .collect())
    }
}

fn note_denial(error: &WorkflowError, observer: &dyn CallObserver) {
    if error.code == ErrorCode::PolicyDenied {
        observer.decided(Decision::denial("mcpServers", &error.message));
    }
}

/// Failing a call that has a session would throw away the work that is in it.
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
        self.registry.names().into_iter().chain(self.declared.keys().cloned()).collect()
    }

    fn checks_schemas(&self) -> bool {
        true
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
