//! The agents of one run, under its policy: which backend a call gets, and what it needs approval
//! for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::agent::{CallError, CallObserver, OptionValue, Setup, TurnRequest};
use agentprism_core::approval::{Decision, Terms};
use agentprism_core::config::Network;
use agentprism_core::consent::{Consent, Withheld};
use agentprism_core::pause::Pause;
use agentprism_core::task::blocking;
use agentprism_core::tool::ToolRunner;
use agentprism_core::worktree::Worktree;
use agentprism_core::{RunId, WorkflowError, paths};
use agentprism_process::confine::{Overseer, Place};
use agentprism_sandbox::backend::{Descriptor, Limits};
use parking_lot::Mutex;
use serde_json::Value;

use crate::agents::Agents;
use crate::approval;
use crate::backend::Backend;
use crate::declared::{self, Declared};
use crate::host_tools::HostTools;
use crate::plan::Restraint;
use crate::registry::Registry;
use crate::restraint;
use crate::script_servers::{self, ScriptServer, Starter};

/// How many restrained backends are cached, each with its idle processes.
const MOST_RESTRAINED: usize = 8;

/// The backends of one run or REPL request. Its confined processes end when it is dropped.
pub struct Scope {
    pub consent: Consent,
    /// Whether requests come from the user's own program and not from a script, and so need no
    /// approval.
    pub is_trusted: bool,
    pub(crate) registry: Arc<Registry>,
    pub(crate) project: PathBuf,
    /// The real project, if `project` only stands in for it.
    avoided: Option<PathBuf>,
    declared: BTreeMap<String, Declared>,
    /// The names of the declared backends and of the user's own, as of when the scope was made.
    backends: Vec<String>,
    tools: Option<Arc<dyn ToolRunner>>,
    confined: Mutex<BTreeMap<String, Arc<Backend>>>,
    /// Pairs of an original backend and its restrained copy, with the most recently used last.
    restrained: Mutex<Vec<(Arc<Backend>, Arc<Backend>)>>,
}

impl Agents {
    /// Makes the scope for a script with this `meta`. This reads files.
    pub fn scope(
        &self,
        project: PathBuf,
        consent: Consent,
        meta: &Value,
        tools: Option<Arc<dyn ToolRunner>>,
    ) -> Result<Scope, WorkflowError> {
        let declared = declared::read(meta, &project, &self.registry)?;
        let backends = self.registry.names().into_iter().chain(declared.keys().cloned()).collect();
        let (registry, confined) = (self.registry.clone(), Mutex::default());
        Ok(Scope {
            consent,
            is_trusted: false,
            registry,
            project,
            avoided: None,
            declared,
            backends,
            tools,
            confined,
            restrained: Mutex::default(),
        })
    }

    /// Makes a trusted scope for work that belongs to no run, with `folder` as its project.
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
    /// Keeps the policy, but replaces the project with an empty folder. An agent starts the servers
    /// and hooks that a project's files name as soon as a session opens there, before any prompt.
    pub(crate) fn apart(self) -> Self {
        let config = &self.registry.shared.config;
        // The folder is beside the cache, because a confined agent can read nothing inside it.
        let empty = paths::resolve(&config.cache_dir.with_file_name("agentprism-empty"));
        // The folder must not be inside the project, because agents also look in parent folders.
        let is_within =
            empty.starts_with(&self.project) && self.project != paths::resolve(&config.home);
        let project = match !is_within && std::fs::create_dir_all(&empty).is_ok() {
            true => empty,
            false => PathBuf::from("/"),
        };
        Self { project, avoided: Some(self.project), confined: Mutex::default(), ..self }
    }

    /// The terms to approve for the backends that the script declares.
    pub fn terms(&self) -> Result<Vec<Terms>, WorkflowError> {
        let allowed = |(name, declared): (&String, &Declared)| {
            self.consent.policy.check_backend(name).map_err(|denial| denial.error())?;
            declared.terms.clone()
        };
        self.declared.iter().map(allowed).collect()
    }

    pub fn backends(&self) -> Vec<String> {
        self.backends.clone()
    }

    pub fn declares(&self, backend: &str) -> bool {
        self.declared.contains_key(backend)
    }

    pub(crate) fn place(&self, worktree: Option<&Worktree>) -> Place {
        Place { project: Some(self.project.clone()), worktree: worktree.cloned() }
    }

    /// Checks a call's backend and folder against the policy. A worktree's folder is not checked,
    /// because the folder that it was made from already was.
    fn check_call(&self, setup: &Setup, worktree: Option<&Worktree>) -> Result<(), Decision> {
        let cwd = worktree.is_none().then_some(&*setup.cwd);
        self.consent.policy.check_call(&setup.backend, cwd, &self.project)
    }

    /// The backend for a call, once it has passed the policy. A confined call in a worktree gets
    /// its own processes, which can write only there. This reads files.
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
        if let Ok(origin) = &named.origin {
            origin.check(&self.consent.policy).map_err(|denial| observer.denied(denial))?;
        }
        let named = match &self.avoided {
            Some(project) => named.started_outside(project, &self.project),
            None => named,
        };
        if !named.is_confined() && !self.consent.policy.confines() {
            return Ok(named);
        }
        let confined = || named.confined_to(self.place(worktree), self.consent.policy.clone());
        Ok(match worktree {
            Some(_) => confined(),
            None => self.confined.lock().entry(named.name.clone()).or_insert_with(confined).clone(),
        })
    }

    /// Returns the backend whose processes enforce a session's limits. Only a session with no
    /// limits is told its run's id, which lets its agent start nested runs.
    pub(crate) async fn restrain(
        &self,
        backend: Arc<Backend>,
        (limits, run): (Option<&Limits>, Option<&RunId>),
        cwd: &Path,
        worktree: Option<&Worktree>,
    ) -> Result<Arc<Backend>, WorkflowError> {
        let restraint = match (limits, run.filter(|_| self.consent.policy.nested_runs)) {
            (Some(limits), _) => backend.restraint(limits, cwd, self.place(worktree)).await?,
            (None, Some(run)) => {
                let process = backend.usual_plan().await?.clone();
                Some(Restraint { process, seal: None, run: Some(run.clone()) })
            }
            (None, None) => None,
        };
        let Some(restraint) = restraint else { return Ok(backend) };
        if backend.is_confined() && worktree.is_some() {
            return Ok(backend.restrained(restraint));
        }
        let mut known = self.restrained.lock();
        let same = known.iter().position(|(origin, restrained)| {
            Arc::ptr_eq(origin, &backend) && restrained.is_restrained_by(&restraint)
        });
        let restrained =
            same.map_or_else(|| backend.restrained(restraint), |at| known.remove(at).1);
        known.push((backend, restrained.clone()));
        if known.len() > MOST_RESTRAINED {
            known.remove(0);
        }
        Ok(restrained)
    }

    pub(crate) fn require(
        &self,
        terms: Vec<Terms>,
        observer: &dyn CallObserver,
    ) -> Result<(), CallError> {
        match self.consent.check(terms) {
            Ok(grants) => {
                grants.into_iter().for_each(|grant| observer.decided(grant));
                Ok(())
            }
            Err(Withheld::Denied(denial)) => Err(observer.denied(denial).into()),
            Err(Withheld::Unapproved(terms)) => Err(CallError::Paused(Pause::for_approval(terms))),
        }
    }

    /// Checks a call for a mock run, as far as that is possible without starting a process.
    /// Anything that would need approval becomes a warning.
    pub(crate) async fn rehearse(
        self: &Arc<Self>,
        TurnRequest { setup, prompt, .. }: &TurnRequest,
        observer: &dyn CallObserver,
    ) -> Result<(), WorkflowError> {
        let policy = &self.consent.policy;
        let has_meta = !(setup.meta.is_empty() && prompt.meta.is_empty());
        let needs_plugin = policy.is_strict() || policy.modes.is_some() || has_meta;
        // Use a blocking thread only if a file must be read, since a mock run can make thousands of
        // calls.
        let (allowed, backend, terms) = if needs_plugin || !setup.mcp_servers.is_empty() {
            let (scope, setup) = (self.clone(), setup.clone());
            let read = blocking(move || {
                let is_ours = needs_plugin && !scope.declares(&setup.backend);
                let backend = is_ours.then(|| scope.registry.backend(&setup.backend));
                let servers = scope.servers(&setup, &scope.place(None), None, None);
                let terms = servers.map(|all| all.into_iter().map(|server| server.terms).collect());
                (scope.check_call(&setup, None), backend, terms)
            });
            read.await
        } else {
            (policy.check_backend(&setup.backend), None, Ok(Vec::new()))
        };
        allowed.map_err(|denial| observer.denied(denial))?;
        if let Some(backend) = backend.transpose()? {
            let descriptor = backend.plugin().await?.descriptor();
            self.check_modes(setup, descriptor).map_err(|denial| observer.denied(denial))?;
            let terms = approval::meta_terms(&backend, descriptor, policy, setup, Some(prompt));
            self.foresee(terms.map(Vec::from_iter)).inspect(|warning| observer.warn(warning));
            let terms = approval::option_terms(&backend, policy, setup);
            self.foresee(terms.map(Vec::from_iter)).inspect(|warning| observer.warn(warning));
        }
        self.clone().plan_for(setup).await?;
        if !setup.host_tools.is_empty() {
            HostTools::list(&*self.tools()?, &setup.host_tools).await?;
        }
        self.foresee(terms).inspect(|warning| observer.warn(warning));
        Ok(())
    }

    /// Asks the plugin to plan for a call's limits, only to see whether it refuses them.
    pub(crate) async fn plan_for(self: Arc<Self>, setup: &Setup) -> Result<(), WorkflowError> {
        if let Some(limits) =
            restraint::limits_of(setup).await.filter(|_| !self.declares(&setup.backend))
        {
            let name = setup.backend.clone();
            blocking(move || self.registry.backend(&name)).await?.plan(Some(&limits)).await?;
        }
        Ok(())
    }

    /// The warning for terms that a real run would not grant, or `None` if it would grant them.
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

    pub(crate) fn servers(
        &self,
        setup: &Setup,
        place: &Place,
        within: Option<Network>,
        overseer: Option<&Overseer>,
    ) -> Result<Vec<ScriptServer>, WorkflowError> {
        let config = &self.registry.shared.config;
        let starter = Starter { place, policy: &self.consent.policy, within, overseer };
        let prepare = |server| script_servers::prepare(server, &self.project, &starter, config);
        setup.mcp_servers.iter().map(prepare).collect()
    }

    pub(crate) fn tools(&self) -> Result<Arc<dyn ToolRunner>, WorkflowError> {
        self.tools
            .clone()
            .ok_or_else(|| WorkflowError::invalid("only a run or a REPL can have `hostTools`"))
    }

    /// Checks the call's mode against the policy. Only the agent knows which other options set the
    /// mode, so this also returns the option values that would be denied as a mode.
    pub(crate) fn check_modes(
        &self,
        setup: &Setup,
        descriptor: &Descriptor,
    ) -> Result<Vec<String>, Decision> {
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
