//! Checks a script and stores all that its run depends on, before anything is spent.

use std::collections::BTreeMap;

use agentprism_core::dialect::Dialect;
use agentprism_core::file::Unreadable;
use agentprism_core::run::RunLimits;
use agentprism_core::text::{self, near_miss};
use agentprism_core::{ErrorCode, RunId, WorkflowError, json};
use agentprism_sandbox::builtin::SCRIPT_RUNTIME;
use agentprism_store::{Admission, NewRun, Pins, ReusePlan, RunRecord, Store};
use serde_json::Value;

use crate::library::Library;
use crate::routing::Meta;
use crate::script::{Script, Source};
use crate::{Admitted, Engine, Workers, options, script_limits, worktree};

pub struct RunSpec {
    pub script: Script,
    pub args: Option<Value>,
    pub library: Library,
    /// By default, the script's own.
    pub dialect: Option<Dialect>,
    pub limits: RunLimits,
    pub default_backend: String,
    pub site_models: BTreeMap<String, String>,
    /// Its answers are made up.
    pub mock: bool,
    /// Kept, for the runner of a resume.
    pub mock_answers: Option<Value>,
    pub reuse: Option<ReuseSpec>,
}

pub struct ReuseSpec {
    pub from: RunRecord,
    /// Globs of the labels that must run all the same.
    pub rerun: Vec<String>,
}

impl Engine {
    /// Checks the script's size and syntax, and returns its `meta`.
    pub async fn inspect(&self, script: &Script) -> Result<Value, WorkflowError> {
        within("script", script.text.len(), self.limits.script_bytes.get())?;
        let runtime = self.runtime(SCRIPT_RUNTIME.sha256(), std::future::pending()).await?;
        Source::new(&script.name, &script.text).inspect(&runtime, script_limits(&self.limits)).await
    }

    /// `literal` is what `inspect` returned.
    pub async fn admit(
        &self,
        store: &Store,
        mut spec: RunSpec,
        literal: Value,
        workers: Workers,
    ) -> Result<Admitted, WorkflowError> {
        let args = spec.args.as_ref().map(|args| self.check_args(args)).transpose()?;
        let denials;
        (spec.limits, denials) = workers.policy.cap(spec.limits);
        let project_dir = spec.library.project.to_str().map(str::to_owned);
        let project_dir =
            project_dir.ok_or_else(|| WorkflowError::invalid("the project's path is not UTF-8"))?;
        let sha256 = SCRIPT_RUNTIME.sha256();
        let runtime = self.runtime(sha256, std::future::pending()).await?;

        let meta = Meta::new(&literal)?;
        let dialect =
            spec.dialect.unwrap_or(Dialect::detect(spec.script.path.as_deref(), &literal));
        let (library, backends) = (spec.library, workers.agents.backends());
        let pins = tokio::task::spawn_blocking(move || {
            Ok::<_, Unreadable>(Pins {
                meta: literal,
                default_backend: spec.default_backend.to_lowercase(),
                backends,
                git: (!spec.mock).then(|| worktree::git_state(&library.project)).flatten(),
                site_models: spec.site_models,
                tiers: library.tiers()?,
                definitions: library.definitions()?,
                workflow_folders: library.saved_folders(),
                budget: spec.limits.max_tokens,
                mock_answers: spec.mock_answers,
                baseline: None,
            })
        });
        let pins = pins
            .await
            .map_err(|error| WorkflowError::fatal(ErrorCode::Unknown, error.to_string()))?;
        let pins = pins.map_err(|problem| WorkflowError::invalid(problem.0))?;
        check_default_backend(&pins)?;

        let id = RunId::generate();
        let Script { name: script_name, text: script, .. } = spec.script;
        let run = NewRun {
            id: id.clone(),
            name: options::name(&meta.name).unwrap_or_default(),
            project_dir,
            mock: spec.mock,
            dialect,
            limits: spec.limits,
            reuse: spec.reuse.map(|ReuseSpec { from, rerun }| ReusePlan {
                from: from.id,
                attempt: from.attempt,
                rerun,
            }),
            admission: Admission { runtime: sha256.to_owned(), pins, script_name, script, args },
            // No scratch run is ever resumed.
            runtime: if store.is_scratch() { &[] } else { SCRIPT_RUNTIME.bytes },
        };
        let writer = store.create_run(run).await?;
        Ok(self.admitted(store, id, writer, runtime, workers, denials).await?)
    }

    /// Returns the args as JSON.
    fn check_args(&self, args: &Value) -> Result<String, WorkflowError> {
        if json::is_too_deep(args) {
            let message =
                format!("the args are nested past the limit of {} levels", json::MOST_DEPTH);
            return Err(WorkflowError::invalid(message));
        }
        let args = args.to_string();
        within("args", args.len(), self.limits.args_bytes.get())?;
        Ok(args)
    }
}

fn within(what: &str, size: usize, most: usize) -> Result<(), WorkflowError> {
    let message =
        format!("the limit for the {what} is {} (limits.{what}_bytes)", text::bytes(most));
    if size > most { Err(WorkflowError::invalid(message)) } else { Ok(()) }
}

fn check_default_backend(pins: &Pins) -> Result<(), WorkflowError> {
    let is_known = |name: &str| pins.backends.iter().any(|known| known.eq_ignore_ascii_case(name));
    let default = &pins.default_backend;
    if !is_known(default) {
        let hint = match near_miss(default, pins.backends.iter().map(String::as_str)) {
            Some(meant) => format!("Did you mean \"{meant}\"?"),
            None => format!("The backends are {}", pins.backends.join(", ")),
        };
        return Err(WorkflowError::invalid(format!("there is no backend \"{default}\". {hint}")));
    }
    Ok(())
}
