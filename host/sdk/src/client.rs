//! The client, and how it is set up.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::config::{Config, Environment};
use agentprism_core::settings::GivenSettings;
use agentprism_core::{RunId, agent, approval, checkpoint};
use agentprism_otel::Telemetry;
use agentprism_service::embedding::{Embedding, use_helper};
use agentprism_service::{Asker, Attendant, Service};
use tokio::sync::broadcast;

use crate::convert::convert;
use crate::hooks::Hook;
use crate::{
    Agent, AgentEvent, AgentRunner, Approver, Backend, CheckpointHandler, Error, Events, Isolation,
    PermissionResolver, RequestHandler, Result, Resume, Run, RunSummary, Script, Workflow, events,
};

/// The library's entry point. Clones share their agent processes, logins and runs.
#[derive(Clone)]
pub struct Client {
    pub(crate) service: Arc<Service>,
    pub(crate) asker: Asker,
    checkpoints: Option<Arc<dyn checkpoint::CheckpointHandler>>,
    approver: Option<Arc<dyn approval::Approver>>,
    events: broadcast::Sender<AgentEvent>,
    telemetry: Option<Arc<Telemetry>>,
}

/// Sets up a [`Client`].
#[derive(Default)]
#[must_use]
pub struct ClientBuilder {
    is_cleared: bool,
    exports_telemetry: bool,
    variables: BTreeMap<OsString, OsString>,
    cwd: PathBuf,
    store: Option<PathBuf>,
    helper: Option<PathBuf>,
    embedding: Embedding,
    permissions: Option<Arc<dyn agent::PermissionResolver>>,
    checkpoints: Option<Arc<dyn checkpoint::CheckpointHandler>>,
    approver: Option<Arc<dyn approval::Approver>>,
}

impl ClientBuilder {
    /// Sets a variable, for the configuration and for agents. Other variables come from this
    /// process.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Takes none of this process's variables. `HOME` must then be given with [`env`](Self::env).
    pub fn env_clear(self) -> Self {
        Self { is_cleared: true, ..self }
    }

    /// The default project folder, from which relative paths are resolved. It is the current folder
    /// unless you set this.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { cwd: folder.into(), ..self }
    }

    /// The folder of the store. By default it is the `agentprism` command's.
    pub fn store(self, folder: impl Into<PathBuf>) -> Self {
        Self { store: Some(folder.into()), ..self }
    }

    /// Names an installed `agentprism` of this crate's version, to use in place of
    /// [`serve_helper`](crate::serve_helper). The first helper that any client names is used by the
    /// whole process.
    pub fn helper(self, program: impl Into<PathBuf>) -> Self {
        Self { helper: Some(program.into()), ..self }
    }

    /// Makes every agent call with this runner, in place of the ACP backends.
    pub fn runner(mut self, runner: impl AgentRunner) -> Self {
        self.embedding.runner = Some(Arc::new(Hook(runner)));
        self
    }

    /// Sets the resolver that answers what agents ask. Without one, every request for permission is
    /// denied. A [`Reply`](crate::Reply) lists such a denial among its warnings, and an
    /// [`Outcome`](crate::Outcome) among its failures.
    pub fn permissions(self, resolver: impl PermissionResolver) -> Self {
        Self { permissions: Some(Arc::new(Hook(resolver))), ..self }
    }

    /// Sets the handler that answers scripts' checkpoints. Without one, a checkpoint that has no
    /// default pauses its run.
    pub fn checkpoints(self, handler: impl CheckpointHandler) -> Self {
        Self { checkpoints: Some(Arc::new(Hook(handler))), ..self }
    }

    /// Decides on what a script needs approval for. By default, only the policy can approve.
    pub fn approver(self, approver: impl Approver) -> Self {
        Self { approver: Some(Arc::new(Hook(approver))), ..self }
    }

    /// Serves `fs/read_text_file` to agents that are not confined.
    pub fn file_reader(mut self, handler: impl RequestHandler) -> Self {
        self.embedding.handlers.reader = Some(Arc::new(Hook(handler)));
        self
    }

    /// Serves `fs/write_text_file` to agents that are not confined.
    pub fn file_writer(mut self, handler: impl RequestHandler) -> Self {
        self.embedding.handlers.writer = Some(Arc::new(Hook(handler)));
        self
    }

    /// Serves the five `terminal/` methods to agents that are not confined.
    pub fn terminals(mut self, handler: impl RequestHandler) -> Self {
        self.embedding.handlers.terminals = Some(Arc::new(Hook(handler)));
        self
    }

    /// Tells agents that you can run a login command in a terminal, so that they offer one.
    pub fn terminal_login(mut self, is_offered: bool) -> Self {
        self.embedding.handlers.terminal_login = is_offered;
        self
    }

    /// Tells agents that you can log them in to a model gateway, so that they offer that.
    pub fn gateway_login(mut self, is_offered: bool) -> Self {
        self.embedding.handlers.gateway_login = is_offered;
        self
    }

    /// Exports runs over OTLP, as this process's own `OTEL_*` variables say. Call
    /// [`Client::shutdown`] to send what is still queued.
    pub fn telemetry(self, is_exported: bool) -> Self {
        Self { exports_telemetry: is_exported, ..self }
    }

    /// Reads the configuration. The store opens, and each agent starts, when it is first needed.
    pub fn build(mut self) -> Result<Client> {
        let no_folder = |cause| Error::invalid(format!("cannot read the current folder: {cause}"));
        let mut environment = Environment::current().map_err(no_folder)?;
        if let Some(program) = self.helper {
            let found = program.canonicalize();
            use_helper(found.map_err(|cause| {
                Error::invalid(format!("the helper {}: {cause}", program.display()))
            })?);
        }
        let telemetry = self.exports_telemetry.then(|| Telemetry::new(environment.clone()));
        self.embedding.exporter = telemetry.clone().map(|telemetry| telemetry as _);
        if self.is_cleared {
            environment.variables.clear();
        }
        environment.variables.extend(self.variables);
        environment.cwd.push(self.cwd);
        let mut config = Config::load(environment).map_err(Error::invalid)?;
        if let Some(store) = self.store {
            config.store_root = config.environment.cwd.join(store);
        }
        let (events, tap) = events::channel();
        self.embedding.tap = Some(tap);
        #[cfg(feature = "cluster")]
        self.embedding.cluster.replace(Arc::new(agentprism_cluster::OverTemporal));
        Ok(Client {
            service: Arc::new(Service::embedded(config, self.embedding)),
            asker: self.permissions.map_or(Asker::Nobody, Asker::Own),
            checkpoints: self.checkpoints,
            approver: self.approver,
            events,
            telemetry,
        })
    }
}

impl Client {
    /// Starts from this process's variables and folder.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// An agent to ask. `spec` is `backend`, `backend/model`, a model of the default backend, or
    /// empty for the default backend's default model.
    pub fn agent(&self, spec: impl Into<String>) -> Agent {
        Agent::new(self.clone(), spec.into())
    }

    /// A workflow to run.
    pub fn workflow(&self, script: Script) -> Workflow {
        Workflow::new(self.clone(), script)
    }

    /// Continues a run that has paused, stopped or failed. No finished call is made again.
    pub fn resume(&self, id: impl Into<String>) -> Resume {
        Resume::new(self.clone(), id.into())
    }

    /// Any run in the store, whichever process owns it.
    pub async fn run(&self, id: &str) -> Result<Run> {
        let run = Run::new(self.service.clone(), run_id(id)?, None);
        run.status().await.map(|_| run)
    }

    /// The newest runs in the store, newest first.
    pub async fn runs(&self, count: usize) -> Result<Vec<RunSummary>> {
        convert(self.service.list(None, count).await.map_err(Error::of_service)?)
    }

    /// Runs some calls of a completed run again, with all the others held fixed.
    pub fn isolate(&self, id: impl Into<String>) -> Isolation {
        Isolation::new(self.clone(), id.into())
    }

    /// The names of the backends.
    pub fn backends(&self) -> Vec<String> {
        self.service.backends()
    }

    /// An ACP backend's logins, providers and stored sessions.
    pub fn backend(&self, name: &str) -> Backend {
        Backend { service: self.service.clone(), name: name.to_lowercase() }
    }

    /// Streams what this client's agents do from now on: in single calls, in sessions and in
    /// workflows. Agents never wait for a slow reader, which [misses](AgentEvent::missed) events
    /// instead. The stream ends when the client and all that it made are dropped.
    pub fn events(&self) -> Events<AgentEvent> {
        events::follow(self.events.subscribe())
    }

    /// Pauses the runs that are still going, and returns when every agent has exited. The client
    /// and its clones can then only read runs.
    pub async fn shutdown(&self) {
        self.service.shutdown().await;
        if let Some(telemetry) = &self.telemetry {
            telemetry.close().await;
        }
    }

    pub(crate) fn attendant(&self, auto_resume: Option<bool>) -> Attendant {
        let Self { asker, checkpoints, approver, .. } = self.clone();
        let settings = GivenSettings { permissions: None, auto_resume };
        Attendant { settings, asker, checkpoints, approver, offer: None }
    }
}

pub(crate) fn run_id(text: &str) -> Result<RunId> {
    text.parse().map_err(Error::invalid)
}
