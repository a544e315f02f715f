//! Checks a script and stores all that its run depends on, before anything is spent.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::AgentRunner;
use agentprism_core::config::Limits;
use agentprism_core::run::RunLimits;
use agentprism_core::text::{self, near_miss};
use agentprism_core::{ErrorCode, RunId, WorkflowError, json};
use agentprism_sandbox::builtin::SCRIPT_RUNTIME;
use agentprism_sandbox::script::{ScriptRuntime, Workflow};
use agentprism_sandbox::{GuestLimits, Sandbox};
use agentprism_store::{NewRun, RunWriter, Store, StoreError};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::routing::{Meta, Router};
use crate::run::{self, RunLinks};
use crate::script::{Script, Source};

pub struct RunSpec {
    pub script: Script,
    pub args: Option<Value>,
    /// An absolute path with no symbolic links.
    pub project_dir: PathBuf,
    pub limits: RunLimits,
    pub default_backend: String,
    pub runner: Arc<dyn AgentRunner>,
    /// The runner's answers are made up.
    pub mock: bool,
}

pub struct Engine {
    sandbox: Sandbox,
    limits: Limits,
    runtime: OnceCell<ScriptRuntime>,
}

/// A run that is in the store and has not started.
pub struct Admitted {
    pub id: RunId,
    pub name: String,
    pub(crate) source: Source,
    pub(crate) workflow: Workflow,
    pub(crate) runtime: ScriptRuntime,
    pub(crate) router: Router,
    pub(crate) runner: Arc<dyn AgentRunner>,
    pub(crate) writer: RunWriter,
    pub(crate) run_limits: RunLimits,
    pub(crate) limits: Limits,
}

impl Engine {
    pub fn new(sandbox: Sandbox, limits: Limits) -> Self {
        Self { sandbox, limits, runtime: OnceCell::new() }
    }

    pub async fn admit(&self, store: &Store, spec: RunSpec) -> Result<Admitted, WorkflowError> {
        let args = self.check_sizes(&spec)?;
        let cwd = spec.project_dir.to_str().map(str::to_owned);
        let cwd = cwd.ok_or_else(|| WorkflowError::invalid("the project's path is not UTF-8"))?;
        let load = || ScriptRuntime::load(&self.sandbox, SCRIPT_RUNTIME.bytes);
        let runtime = self.runtime.get_or_try_init(load).await;
        let runtime =
            runtime.map_err(|e| WorkflowError::fatal(ErrorCode::Unknown, e.to_string()))?;

        let source = Source::new(&spec.script);
        let meta = inspect(runtime, &source, script_limits(&self.limits)).await?;
        let name = crate::options::name(&meta.name).unwrap_or_default();
        let default_backend = spec.default_backend.to_lowercase();
        let router = Router { meta, backends: spec.runner.backends(), default_backend };
        check_backends(&router)?;

        let id = RunId::generate();
        let run = NewRun {
            id: id.clone(),
            name: name.clone(),
            project_dir: cwd.clone(),
            mock: spec.mock,
            limits: spec.limits,
            runtime_sha256: SCRIPT_RUNTIME.sha256().to_owned(),
            runtime: SCRIPT_RUNTIME.bytes,
            default_backend: router.default_backend.clone(),
            script_name: spec.script.name,
            script: spec.script.text,
            args: args.clone(),
        };
        Ok(Admitted {
            id,
            name,
            writer: store.create_run(run).await?,
            workflow: Workflow { source: source.text.clone(), args, cwd },
            source,
            runtime: runtime.clone(),
            router,
            runner: spec.runner,
            run_limits: spec.limits,
            limits: self.limits,
        })
    }

    /// Returns the args as JSON.
    fn check_sizes(&self, spec: &RunSpec) -> Result<Option<String>, WorkflowError> {
        let within = |what: &str, size: usize, most: usize| {
            let limit = text::bytes(most);
            let message = format!("the limit for the {what} is {limit} (limits.{what}_bytes)");
            if size > most { Err(WorkflowError::invalid(message)) } else { Ok(()) }
        };
        within("script", spec.script.text.len(), self.limits.script_bytes.get())?;
        let Some(args) = &spec.args else { return Ok(None) };
        if json::is_too_deep(args) {
            let message =
                format!("the args are nested past the limit of {} levels", json::MOST_DEPTH);
            return Err(WorkflowError::invalid(message));
        }
        let args = args.to_string();
        within("args", args.len(), self.limits.args_bytes.get())?;
        Ok(Some(args))
    }
}

impl Admitted {
    /// Runs the script to its ending, which is then in the store.
    pub async fn execute(self, links: RunLinks) -> Result<(), StoreError> {
        run::execute(self, links).await
    }
}

pub(crate) fn script_limits(limits: &Limits) -> GuestLimits {
    GuestLimits { memory_bytes: limits.script_memory_bytes.get(), cpu: limits.script_cpu() }
}

async fn inspect(
    runtime: &ScriptRuntime,
    source: &Source,
    limits: GuestLimits,
) -> Result<Meta, WorkflowError> {
    const CODE: ErrorCode = ErrorCode::ScriptValidationError;
    let inspected = async { runtime.instantiate(limits).await?.inspect(&source.text).await };
    let meta = inspected.await.map_err(|mut halted| {
        // The parser recurses, and running off the end of its stack is a plain trap.
        if matches!(halted.trap, agentprism_sandbox::Trap::Crash(_)) {
            halted.trap = agentprism_sandbox::Trap::Stack;
        }
        source.halted(halted, CODE)
    })?;
    let meta = meta.map_err(|fault| source.error(fault, CODE))?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&meta))
        .map_err(|error| WorkflowError::invalid(format!("meta.{error}")))
}

fn check_backends(router: &Router) -> Result<(), WorkflowError> {
    let is_known =
        |name: &str| router.backends.iter().any(|known| known.eq_ignore_ascii_case(name));
    let default = &router.default_backend;
    if !is_known(default) {
        let hint = match near_miss(default, router.backends.iter().map(String::as_str)) {
            Some(meant) => format!("Did you mean \"{meant}\"?"),
            None => format!("The backends are {}", router.backends.join(", ")),
        };
        return Err(WorkflowError::invalid(format!("there is no backend \"{default}\". {hint}")));
    }
    match router.meta.backends.iter().flatten().find(|(name, _)| !is_known(name)) {
        Some((name, _)) => Err(WorkflowError::invalid(format!(
            "meta.backends declares \"{name}\", but a script may not start programs. \
             Add [backends.{name}] to ~/.agentprism/config.toml"
        ))),
        None => Ok(()),
    }
}
