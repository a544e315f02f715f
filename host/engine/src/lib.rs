//! Runs a workflow script: admits it, routes and schedules its calls, journals what it is given,
//! and replays that journal to resume it. This is not a public API.

mod admission;
mod answers;
mod args;
mod endings;
mod files;
mod imports;
mod inspection;
mod isolation;
mod library;
mod options;
mod places;
mod resume;
mod routing;
mod run;
mod script;
pub mod session;
pub mod worktrees;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::AgentHost;
use agentprism_core::approval::{Approval, Decision};
use agentprism_core::config::{Limits, Policy};
use agentprism_core::schema::SchemaCheck;
use agentprism_core::tool::ToolRunner;
use agentprism_core::{ErrorCode, RunId, WorkflowError};
use agentprism_git::{PathTest, Worktrees};
use agentprism_sandbox::builtin::SCRIPT_RUNTIME;
use agentprism_sandbox::script::ScriptRuntime;
use agentprism_sandbox::{GuestLimits, Sandbox, SandboxError};
use agentprism_store::{RunRecord, RunWriter, Store, StoreError};
use tokio::sync::Mutex;

pub use crate::admission::{AdmitError, ReuseSpec, RunSpec};
pub use crate::endings::is_typescript;
use crate::files::Files;
pub use crate::inspection::Inspected;
pub use crate::isolation::IsolationPlan;
pub use crate::library::{Library, built_in, saved};
pub use crate::resume::{ResumeError, ResumeSpec};
pub use crate::routing::{CallProblem, DefaultBackend, Meta, resolve};
use crate::run::Comparison;
pub use crate::run::{Afterwards, RunLinks};
pub use crate::script::{ImportStatement, Script, Source};

pub struct Engine {
    sandbox: Sandbox,
    limits: Limits,
    schemas: Arc<dyn SchemaCheck>,
    /// By SHA-256. A run always uses the runtime that it was admitted with.
    runtimes: Arc<Mutex<HashMap<String, ScriptRuntime>>>,
}

/// What one execution is given: the agents and tools that serve its calls, and their permissions.
pub struct Grant {
    pub agents: Arc<dyn AgentHost>,
    pub default_backend: Arc<dyn DefaultBackend>,
    pub tools: Arc<dyn ToolRunner>,
    pub worktrees: Worktrees,
    pub policy: Policy,
    /// Whether the policy denies reading a file.
    pub is_hidden: PathTest,
    /// The store, the cache and the configuration, which never count as project files.
    pub private_paths: Vec<PathBuf>,
    /// The approvals to store with the run.
    pub approvals: Vec<Approval>,
    pub warnings: Vec<String>,
}

/// A run that this process owns, and that is recorded as running.
pub struct Admitted {
    pub record: RunRecord,
    /// The `seq` of its last event so far.
    pub last_event: u64,
    store: Store,
    writer: RunWriter,
    runtime: ScriptRuntime,
    grant: Grant,
    limits: Limits,
    schemas: Arc<dyn SchemaCheck>,
    /// The limits that were asked for, and that the policy lowered.
    denials: Vec<Decision>,
    /// Warnings to report with the run's outcome.
    pub warnings: Vec<String>,
    /// Set if the run is a comparison, as `isolate` makes.
    comparison: Option<Comparison>,
    /// `None` for a mock run or a comparison, which do not track files.
    files: Option<Files>,
}

impl Engine {
    pub fn new(sandbox: Sandbox, limits: Limits, schemas: Arc<dyn SchemaCheck>) -> Self {
        Self { sandbox, limits, schemas, runtimes: Arc::default() }
    }

    /// An engine with other limits, which shares the runtimes that this one has compiled.
    pub fn sibling(&self, limits: Limits) -> Self {
        Self {
            sandbox: self.sandbox.clone(),
            limits,
            schemas: self.schemas.clone(),
            runtimes: self.runtimes.clone(),
        }
    }

    /// Builds the `Admitted` for a run that `writer` has just recorded as running.
    async fn admitted(
        &self,
        store: &Store,
        id: RunId,
        writer: RunWriter,
        runtime: ScriptRuntime,
        grant: Grant,
        denials: Vec<Decision>,
    ) -> Result<Admitted, StoreError> {
        let read = store.read(move |reader| {
            let record = reader.owned_run(&id)?;
            Ok((reader.last_event(&record)?, record))
        });
        let (last_event, record) = read.await?;
        Ok(Admitted {
            record,
            last_event,
            store: store.clone(),
            writer,
            runtime,
            grant,
            limits: self.limits,
            schemas: self.schemas.clone(),
            denials,
            warnings: Vec::new(),
            comparison: None,
            files: None,
        })
    }

    /// The runtime that a run was admitted with.
    async fn runtime_of(
        &self,
        store: &Store,
        run: &RunRecord,
        sha256: &str,
    ) -> Result<ScriptRuntime, WorkflowError> {
        let (run, stored) = (run.clone(), sha256.to_owned());
        let bytes = async { Ok(store.read(move |reader| reader.component(&run, &stored)).await?) };
        self.runtime(sha256, bytes).await
    }

    /// `stored` is awaited only for a runtime that is neither loaded nor the built-in one.
    pub async fn runtime(
        &self,
        sha256: &str,
        stored: impl Future<Output = Result<Vec<u8>, WorkflowError>>,
    ) -> Result<ScriptRuntime, WorkflowError> {
        let mut runtimes = self.runtimes.lock().await;
        if let Some(runtime) = runtimes.get(sha256) {
            return Ok(runtime.clone());
        }
        let loaded = if sha256 == SCRIPT_RUNTIME.sha256() {
            ScriptRuntime::load(&self.sandbox, SCRIPT_RUNTIME.bytes).await
        } else {
            ScriptRuntime::load(&self.sandbox, stored.await?).await
        };
        let unusable =
            |error: SandboxError| WorkflowError::fatal(ErrorCode::Unknown, error.to_string());
        Ok(runtimes.entry(sha256.to_owned()).insert_entry(loaded.map_err(unusable)?).get().clone())
    }
}

fn script_limits(limits: &Limits) -> GuestLimits {
    GuestLimits { memory_bytes: limits.script_memory_bytes.get(), cpu: limits.script_cpu() }
}
