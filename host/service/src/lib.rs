//! The operations that every door offers: the CLI, the MCP server and the library only translate
//! to and from these. This is not a public API.

mod admission;
mod answering;
mod attendant;
mod backends;
mod branches;
mod calls;
mod control;
mod default_backend;
pub mod embedding;
mod error;
mod execution;
mod housekeeping;
mod input;
mod isolation;
mod naming;
pub mod nesting;
mod new_workflow;
mod notify;
mod overview;
pub mod plugins;
mod prospects;
mod queries;
pub mod remote;
pub mod repl;
mod runs;
mod stepping_in;
mod tools;
mod trust;
mod twins;
mod validate;
pub mod view;
mod workflows;
mod worktrees;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use agentprism_agents::{Agents, CHECKER_MODE, serve_checker};
use agentprism_core::config::Config;
use agentprism_engine::Engine;
use agentprism_process::confine::{
    LAUNCHER_MODE, SURVEY_MODE, TRIAL_MODE, serve_launcher, serve_survey, serve_trial,
};
use agentprism_process::{GUARD_MODE, serve_guard, use_self_as_helper};
use agentprism_repl::Workspaces;
use agentprism_sandbox::Sandbox;
use agentprism_store::{Store, StoreError};
use agentprism_tools::{NATIVE_MODE, Toolbox, serve_native};
use futures::future::OptionFuture;
use tokio::sync::{Mutex, OnceCell};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use agentprism_sandbox::builtin::maker_of;

pub use crate::admission::Admission;
pub use crate::attendant::{Asker, Attendant, ResumeOffer};
pub use crate::calls::TranscriptRange;
pub use crate::control::Effect;
use crate::embedding::Embedding;
pub use crate::error::ServiceError;
pub use crate::execution::{Started, StartedRun};
pub use crate::housekeeping::Pruned;
pub use crate::input::ScriptInput;
pub use crate::isolation::IsolationRequest;
pub use crate::new_workflow::{NewWorkflow, WrittenWorkflow};
use crate::notify::Deliveries;
pub use crate::overview::RunFilter;
pub use crate::queries::EventCursor;
pub use crate::runs::{Job, ResumeRequest, RunRequest};
pub use crate::stepping_in::{Attachment, Restart};
pub use crate::validate::{Depth, ValidateRequest};
pub use crate::worktrees::{WorktreeDiff, WorktreeFate, WorktreeListing};

/// Call this at the top of `main`. The service starts its own binary as a helper, and this serves
/// that mode and returns its exit code. In any other process it returns nothing.
pub fn serve_helper() -> Option<ExitCode> {
    use_self_as_helper();
    let mut args = std::env::args_os().skip(1);
    match args.next().as_deref().and_then(|mode| mode.to_str())? {
        GUARD_MODE => Some(serve_guard(args.collect::<Vec<OsString>>())),
        LAUNCHER_MODE => Some(serve_launcher(args.collect())),
        SURVEY_MODE => Some(serve_survey()),
        TRIAL_MODE => Some(serve_trial(args.collect())),
        NATIVE_MODE => Some(serve_native()),
        CHECKER_MODE => Some(serve_checker()),
        _ => None,
    }
}

/// Cheap to make: the store opens, and components load, when they are first needed.
pub struct Service {
    config: Config,
    embedding: Embedding,
    engine: Engine,
    agents: Arc<Agents>,
    toolbox: Arc<Toolbox>,
    sandbox: Sandbox,
    store: Arc<OnceCell<Store>>,
    backend_search: Arc<Mutex<Option<default_backend::Search>>>,
    workspaces: Workspaces,
    runs: TaskTracker,
    deliveries: Arc<Deliveries>,
    shutdown: CancellationToken,
}

impl Service {
    pub fn new(config: Config) -> Self {
        Self::embedded(config, Embedding::default())
    }

    pub fn embedded(config: Config, embedding: Embedding) -> Self {
        let sandbox = Sandbox::new(config.cache_dir.clone());
        let (runs, shutdown) = (TaskTracker::new(), CancellationToken::new());
        let agents = Agents::new(config.clone(), sandbox.clone(), embedding.handlers.clone());
        Self {
            engine: Engine::new(sandbox.clone(), config.limits, agents.checker()),
            agents: Arc::new(agents),
            toolbox: Arc::new(Toolbox::new(config.clone(), sandbox.clone())),
            sandbox,
            store: Arc::default(),
            backend_search: Arc::default(),
            workspaces: Workspaces::new(runs.clone(), shutdown.clone()),
            runs,
            deliveries: Arc::default(),
            shutdown,
            embedding,
            config,
        }
    }

    /// Makes a service for a client with its own configuration and environment. It shares this
    /// service's store and runs, and shuts down with it. Its agents end when it is dropped.
    pub fn sibling(&self, config: Config) -> Self {
        Self {
            engine: self.engine.sibling(config.limits),
            agents: Arc::new(self.agents.sibling(config.clone())),
            toolbox: Arc::new(Toolbox::new(config.clone(), self.sandbox.clone())),
            sandbox: self.sandbox.clone(),
            store: self.store.clone(),
            backend_search: self.backend_search.clone(),
            workspaces: self.workspaces.clone(),
            runs: self.runs.clone(),
            deliveries: self.deliveries.clone(),
            shutdown: self.shutdown.clone(),
            embedding: self.embedding.clone(),
            config,
        }
    }

    /// Counts the runs that this service and its siblings own. A REPL's workspace counts while it
    /// has work.
    pub fn active_runs(&self) -> usize {
        self.runs.len()
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Pauses the runs that this service owns, cutting their calls short. It starts no more.
    pub fn interrupt(&self) {
        self.shutdown.cancel();
    }

    /// Interrupts the runs that are still going, and returns when every agent has exited.
    pub async fn shutdown(&self) {
        self.interrupt();
        self.runs.close();
        self.runs.wait().await;
        // SQLite's write-ahead log is as durable as the main file, so failing to consolidate it
        // loses nothing.
        let consolidated = OptionFuture::from(self.store.get().map(Store::consolidate));
        let _ = tokio::join!(self.agents.shutdown(), self.deliveries.close(), consolidated);
    }

    async fn store(&self) -> Result<&Store, StoreError> {
        self.store.get_or_try_init(|| Store::open(self.config.store_root.clone())).await
    }
}
