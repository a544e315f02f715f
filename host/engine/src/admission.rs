//! Checks a script and stores all that its run depends on, before anything is spent.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::AgentRunner;
use agentprism_core::run::RunLimits;
use agentprism_core::text::{self, near_miss};
use agentprism_core::{ErrorCode, RunId, WorkflowError, json};
use agentprism_sandbox::builtin::SCRIPT_RUNTIME;
use agentprism_sandbox::script::ScriptRuntime;
use agentprism_sandbox::{GuestLimits, Trap};
use agentprism_store::{Admission, NewRun, Pins, ReusePlan, RunRecord, Store};
use serde_json::Value;

use crate::routing::Router;
use crate::script::{Script, Source};
use crate::{Admitted, Engine, options, script_limits, worktree};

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
    pub reuse: Option<ReuseSpec>,
}

pub struct ReuseSpec {
    pub from: RunRecord,
    /// Globs of the labels that must run all the same.
    pub rerun: Vec<String>,
}

impl Engine {
    pub async fn admit(&self, store: &Store, spec: RunSpec) -> Result<Admitted, WorkflowError> {
        let args = self.check_sizes(&spec)?;
        let project_dir = spec.project_dir.to_str().map(str::to_owned);
        let project_dir =
            project_dir.ok_or_else(|| WorkflowError::invalid("the project's path is not UTF-8"))?;
        let sha256 = SCRIPT_RUNTIME.sha256();
        let runtime = self.runtime(sha256, std::future::pending()).await?;

        let source = Source::new(&spec.script.name, &spec.script.text);
        let meta = inspect(&runtime, &source, script_limits(&self.limits)).await?;
        let git = tokio::task::spawn_blocking(move || worktree::git_state(&spec.project_dir));
        let pins = Pins {
            meta,
            default_backend: spec.default_backend.to_lowercase(),
            backends: spec.runner.backends(),
            git: git.await.unwrap_or_default(),
        };
        let router = Router::new(&pins)?;
        check_backends(&router)?;

        let id = RunId::generate();
        let Script { name: script_name, text: script } = spec.script;
        let run = NewRun {
            id: id.clone(),
            name: options::name(&router.meta.name).unwrap_or_default(),
            project_dir,
            mock: spec.mock,
            limits: spec.limits,
            reuse: spec.reuse.map(|ReuseSpec { from, rerun }| ReusePlan {
                from: from.id,
                attempt: from.attempt,
                rerun,
            }),
            admission: Admission { runtime: sha256.to_owned(), pins, script_name, script, args },
            runtime: SCRIPT_RUNTIME.bytes,
        };
        let writer = store.create_run(run).await?;
        let record = store.read(move |reader| reader.owned_run(&id)).await?;
        let (store, limits) = (store.clone(), self.limits);
        Ok(Admitted {
            record,
            store,
            writer,
            runtime,
            runner: spec.runner,
            limits,
            warnings: Vec::new(),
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

async fn inspect(
    runtime: &ScriptRuntime,
    source: &Source,
    limits: GuestLimits,
) -> Result<Value, WorkflowError> {
    const CODE: ErrorCode = ErrorCode::ScriptValidationError;
    let inspected = async { runtime.instantiate(limits).await?.inspect(&source.text).await };
    let meta = inspected.await.map_err(|mut halted| {
        // The parser recurses, and running off the end of its stack is a plain trap.
        if matches!(halted.trap, Trap::Crash(_)) {
            halted.trap = Trap::Stack;
        }
        source.halted(halted, CODE)
    })?;
    let meta = meta.map_err(|fault| source.error(fault, CODE))?;
    meta.parse().map_err(|error| WorkflowError::invalid(format!("meta: {error}")))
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
