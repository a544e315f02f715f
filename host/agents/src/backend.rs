//! One named backend: its plugin, its configuration and its agent's processes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use agentprism_core::agent::CallError;
use agentprism_core::approval::quoted;
use agentprism_core::config::{BackendConfig, Policy, Prices};
use agentprism_core::pause::Pause;
use agentprism_core::task::blocking;
use agentprism_core::{ErrorCode, ErrorKind, WorkflowError, paths};
use agentprism_process::Launch;
use agentprism_process::confine::{self, Extras, Overseer, Place};
use agentprism_sandbox::backend::{BackendPlugin, Descriptor, Process, Sharing};
use agentprism_sandbox::plugins::{Origin, Plugin, file_sha256};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::credentials::Credentials;
use crate::failure::{self, Stop, cannot};
use crate::launch::{self, Found, Surroundings, Variables};
use crate::plan::{self, Restraint};
use crate::pool::{Lane, Lease, Pool, Starting};
use crate::records::{PRIVATE, Records};
use crate::shared::Shared;
use crate::tape::Tape;
use crate::transport::{Agent, Endpoint, Supervision};

/// An agent that must be downloaded first gets this many times as long for its handshake.
const DOWNLOAD_FACTOR: u32 = 10;

#[derive(Clone, Copy)]
pub enum Program {
    /// A program from the user's configuration or plugins.
    Configured,
    /// A program that a script declares in `meta.backends`.
    Declared,
    /// An agent that this function starts inside the host, such as the mock.
    InProcess(fn(&Descriptor, &Supervision) -> Endpoint),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    Pooled(Lane),
    /// On a process that no other session shares, and that ends with the session.
    Alone,
}

/// Who prompts an agent.
#[derive(Clone, Copy, PartialEq)]
pub enum Prompter {
    Host,
    /// A person's own ACP client. Its agent may start runs, like any other MCP host.
    Client,
}

pub struct Spawned {
    pub endpoint: Endpoint,
    records: Records,
    /// The factor by which the time limit for the agent's handshake is multiplied.
    pub slowness: u32,
}

pub struct Backend {
    pub name: String,
    pub config: BackendConfig,
    pub shared: Arc<Shared>,
    pub credentials: Arc<Credentials>,
    pub origin: Result<Origin, String>,
    pub program: Program,
    plugin: Arc<OnceCell<BackendPlugin>>,
    /// Where, and under which policy, the processes are confined. If it is `None`, they have the
    /// user's rights.
    place: Option<(Place, Policy)>,
    /// The tape on which the agent's messages are recorded, or from which they are replayed.
    tape: Option<Tape>,
    /// If set, processes start here instead of in the folder of the backend's configuration.
    start_folder: Option<PathBuf>,
    /// The plan and the seal that every process gets. If it is `None`, they get the usual plan.
    restraint: Option<Restraint>,
    usual_plan: OnceCell<Process>,
    download_notice: OnceLock<Option<String>>,
    /// The price list from the backend's plugin.
    pub prices: OnceLock<Arc<Prices>>,
    /// Two pools: one of agents that were not told that forms can be answered, and one of agents
    /// that were.
    pools: [Arc<Pool>; 2],
    initialized: Mutex<Option<Arc<Value>>>,
}

impl Backend {
    pub fn new(
        name: &str,
        config: BackendConfig,
        origin: Result<Origin, String>,
        program: Program,
        shared: &Arc<Shared>,
    ) -> Arc<Self> {
        let is_confined = match program {
            Program::Configured => {
                config.confine || config.permissions.is_some() || shared.config.policy.confines()
            }
            Program::Declared => true,
            Program::InProcess(_) => false,
        };
        Arc::new(Self {
            name: name.to_owned(),
            config,
            shared: shared.clone(),
            credentials: Arc::default(),
            origin,
            program,
            plugin: Arc::default(),
            place: is_confined.then(|| (Place::default(), shared.config.policy.clone())),
            tape: None,
            start_folder: None,
            restraint: None,
            usual_plan: OnceCell::new(),
            download_notice: OnceLock::new(),
            prices: OnceLock::new(),
            pools: pools(shared),
            initialized: Mutex::default(),
        })
    }

    pub fn confined_to(&self, place: Place, policy: Policy) -> Arc<Self> {
        Arc::new(Self { place: Some((place, policy)), ..self.twin() })
    }

    pub fn taped(&self, tape: Tape) -> Arc<Self> {
        Arc::new(Self { tape: Some(tape), ..self.twin() })
    }

    pub fn restrained(&self, restraint: Restraint) -> Arc<Self> {
        Arc::new(Self { restraint: Some(restraint), ..self.twin() })
    }

    pub fn is_restrained_by(&self, restraint: &Restraint) -> bool {
        self.restraint.as_ref() == Some(restraint)
    }

    /// The modes that its plugin may set in place of a call's own, because they allow less.
    pub fn narrower_modes(&self) -> &[String] {
        self.restraint.as_ref().map_or(&[], |restraint| &restraint.process.modes)
    }

    pub async fn usual_plan(&self) -> Result<&Process, WorkflowError> {
        self.usual_plan.get_or_try_init(|| self.plan(None)).await
    }

    /// Returns a backend whose processes start in `folder` instead of in `project`, because an
    /// agent also loads plugins from the folder that it starts in. A command with a relative file
    /// among its arguments is left where it is.
    pub fn started_outside(self: Arc<Self>, project: &Path, folder: &Path) -> Arc<Self> {
        let BackendConfig { command, args, folder: usual, .. } = &self.config;
        let names_a_file =
            args.iter().any(|arg| Path::new(arg).is_relative() && usual.join(arg).is_file());
        if command.is_none() || names_a_file || !paths::resolve(usual).starts_with(project) {
            return self;
        }
        Arc::new(Self { start_folder: Some(folder.to_owned()), ..self.twin() })
    }

    /// A copy with the same plugin and logins, but with its own processes.
    fn twin(&self) -> Self {
        Self {
            name: self.name.clone(),
            config: self.config.clone(),
            shared: self.shared.clone(),
            credentials: self.credentials.clone(),
            origin: self.origin.clone(),
            program: self.program,
            plugin: self.plugin.clone(),
            place: self.place.clone(),
            tape: self.tape.clone(),
            start_folder: self.start_folder.clone(),
            restraint: self.restraint.clone(),
            usual_plan: OnceCell::new(),
            download_notice: OnceLock::new(),
            prices: self.prices.clone(),
            pools: pools(&self.shared),
            initialized: Mutex::default(),
        }
    }

    pub fn is_confined(&self) -> bool {
        self.place.is_some()
    }

    /// The `initialize` response of the most recently leased agent.
    pub fn initialized(&self) -> Option<Arc<Value>> {
        self.initialized.lock().clone()
    }

    /// Retires the pooled processes, so that new sessions go to new ones. Returns whether there
    /// were any.
    pub fn recycle(&self) -> bool {
        self.pools.each_ref().map(|pool| pool.recycle()).contains(&true)
    }

    pub fn loaded_plugin(&self) -> Option<&BackendPlugin> {
        self.plugin.get()
    }

    pub async fn plugin(&self) -> Result<&BackendPlugin, WorkflowError> {
        let load = || async {
            let origin = self.origin.clone()?;
            let mut plugin = self.shared.plugins.load(&origin).await?;
            // A script's backend gets none of the plugin's settings, because it could pass the
            // user's secrets to its own program.
            plugin = match (&origin, self.program) {
                (Origin::Installed(name, _), Program::Configured | Program::InProcess(_)) => {
                    plugin.configure(name, &self.shared.config)?
                }
                _ => plugin,
            };
            match plugin {
                Plugin::Backend(plugin) => Ok(*plugin),
                Plugin::Tool(_) => Err("its plugin is for tools, and not for a backend".to_owned()),
            }
        };
        self.plugin.get_or_try_init(load).await.map_err(|problem| self.unusable(&problem))
    }

    pub fn find_program(&self, descriptor: &Descriptor) -> Result<Found, String> {
        self.surrounded(descriptor, |around| {
            launch::find(&self.name, &self.config, descriptor, around)
        })
    }

    /// What to tell the user before its agent starts, if that start must fetch the agent.
    pub fn download_notice(&self, descriptor: &Descriptor) -> Option<&str> {
        let notice = || {
            let is_program = !matches!(self.program, Program::InProcess(_));
            let found = is_program.then(|| self.find_program(descriptor).ok()).flatten();
            let command = found.filter(|found| found.downloads)?.command_line();
            let advice =
                descriptor.install.as_ref().map(|it| format!(". To avoid this, run `{it}`"));
            Some(format!(
                "the agent of backend {} is not installed, so `{command}` is downloading it, which needs the network and can take minutes{}",
                quoted(&self.name),
                advice.unwrap_or_default()
            ))
        };
        self.download_notice.get_or_init(notice).as_deref()
    }

    /// Whether the program is one that the plugin names, and not a wrapper or another agent.
    pub fn has_known_command(&self, descriptor: &Descriptor) -> bool {
        self.config.command.as_deref().and_then(Path::file_name).is_none_or(|name| {
            descriptor.launch.iter().any(|way| !way.downloads && name == &*way.command)
        })
    }

    /// Whether the agent sends its own tools and instructions to a model. That is assumed if its
    /// plugin names a provider and knows its command.
    pub fn has_own_prompt(&self) -> bool {
        self.loaded_plugin().is_some_and(|plugin| {
            !plugin.facts().providers.is_empty() && self.has_known_command(plugin.descriptor())
        })
    }

    /// The environment variables that the agent starts with.
    pub fn variables(&self, descriptor: &Descriptor) -> Variables {
        self.surrounded(descriptor, |around| launch::variables(&self.config, descriptor, around))
    }

    fn surrounded<T>(&self, descriptor: &Descriptor, act: impl FnOnce(&Surroundings) -> T) -> T {
        let all = &self.shared.config.environment;
        let visible =
            self.is_confined().then(|| confine::visible(all, &self.visible_variables(descriptor)));
        let inherited = visible.as_ref().unwrap_or(all);
        act(&Surroundings {
            inherited,
            for_templates: if matches!(self.program, Program::Declared) { inherited } else { all },
            may_download: !self.is_confined(),
        })
    }

    /// The agent's folders that its plugin may read. A plugin that was never installed has no
    /// grant, so it gets only the private folder.
    fn records(&self, launch: Option<&Launch>) -> Records {
        let (config, is_granted) =
            (&self.shared.config, !matches!(self.origin, Ok(Origin::File { .. })));
        let is_ours = |path: &PathBuf| {
            let path = paths::resolve(path);
            config
                .private_paths()
                .iter()
                .any(|ours| ours.starts_with(&path) || path.starts_with(ours))
        };
        let locate = |name: &String| {
            let launch = launch.filter(|_| is_granted);
            let folder = launch.and_then(|launch| launch::locate(name, &launch.env, &config.home));
            (name.clone(), folder.filter(|folder| !is_ours(folder)))
        };
        let declared = self.loaded_plugin().into_iter().flat_map(|plugin| &plugin.facts().records);
        let private = (PRIVATE.to_owned(), launch.and_then(|launch| launch.scratch.clone()));
        Records(declared.map(locate).chain([private]).collect())
    }

    pub async fn spawn(
        self: &Arc<Self>,
        descriptor: &Descriptor,
        prompter: Prompter,
    ) -> Result<Spawned, String> {
        let port = match self.place {
            Some(_) => Some(self.shared.listener.port().await.map_err(|error| error.message)?),
            None => None,
        };
        let plan = match (&self.restraint, prompter) {
            (_, Prompter::Client) => None,
            (Some(restraint), _) => Some(restraint.process.clone()),
            (None, _) => Some(self.usual_plan().await.map_err(|error| error.message)?.clone()),
        };
        let (backend, descriptor) = (self.clone(), descriptor.clone());
        blocking(move || backend.spawn_blocking(&descriptor, plan.as_ref(), port)).await
    }

    /// Starts the agent's process. `plan` is set only if the host prompts the agent. `port` is that
    /// of the host's MCP listener, which a confined agent must be able to reach.
    fn spawn_blocking(
        &self,
        descriptor: &Descriptor,
        plan: Option<&Process>,
        port: Option<u16>,
    ) -> Result<Spawned, String> {
        let Found { mut launch, name, downloads, requires } = self.find_program(descriptor)?;
        launch.cwd = self.start_folder.clone().unwrap_or(launch.cwd);
        check_pinned(&self.config.pinned)?;
        if let Some((place, policy)) = &self.place {
            let reach = self.reach(descriptor, policy);
            let extras = Extras {
                programs: Vec::from_iter(requires),
                settings: reach.settings,
                port,
                configured_hosts: reach.configured_hosts,
                within: None,
                has_own_sandbox: self.granted_facts().is_some_and(|facts| facts.has_own_sandbox),
                is_scripts: matches!(self.program, Program::Declared),
            };
            let confined =
                launch.confine(&reach.permissions, extras, (place, policy), &self.shared.config);
            confined.map_err(|denial| denial.error().message)?;
        }
        self.credentials.supply(&mut launch);
        if let Some(seal) = self.restraint.as_ref().and_then(|restraint| restraint.seal.as_ref()) {
            launch.seal(seal);
        }
        if let Some(plan) = plan {
            match self.restraint.as_ref().and_then(|restraint| restraint.run.as_ref()) {
                Some(run) => launch.mark_as_agent_of(run.as_str()),
                None => launch.mark_as_agent(),
            }
            let temporary = self.shared.config.environment.get("TMPDIR").map(Path::new);
            let temporary = temporary.filter(|folder| folder.is_absolute());
            plan::apply(plan, &mut launch, temporary.unwrap_or("/tmp".as_ref()))
                .map_err(|error| format!("its private folder cannot be made: {error}"))?;
        }
        let overseer = Overseer::of(&mut launch, format!("backend {}", quoted(&self.name)));
        let overseer = overseer.map_err(|error| format!("its guard cannot be heard: {error}"))?;
        let endpoint = Endpoint::spawn(&launch, name, self.credentials.secrets.clone(), overseer)?;
        Ok(Spawned {
            endpoint: match &self.tape {
                Some(tape) => tape.record(endpoint),
                None => endpoint,
            },
            records: self.records(Some(&launch)),
            slowness: if downloads { DOWNLOAD_FACTOR } else { 1 },
        })
    }

    /// Leases an agent process that has finished its handshake, starting one if needed.
    pub async fn lease(
        self: &Arc<Self>,
        placement: Placement,
        takes_forms: bool,
    ) -> Result<Lease, WorkflowError> {
        let descriptor = self.plugin().await?.descriptor();
        let start = || self.start(descriptor, takes_forms);
        let lease = match placement {
            Placement::Pooled(lane) if !matches!(descriptor.sharing, Sharing::Exclusive) => {
                self.pools[usize::from(takes_forms)].lease(lane, start).await
            }
            _ => Lease::alone(start()).await,
        };
        let lease = lease.map_err(|problem| self.unusable(&problem))?;
        *self.initialized.lock() = Some(lease.agent.initialized().clone());
        Ok(lease)
    }

    pub async fn any_agent(self: &Arc<Self>) -> Result<Lease, WorkflowError> {
        self.lease(Placement::Pooled(Lane::Shared), false).await
    }

    /// Sends a request that belongs to no session. If `capability` is given, the agent must offer
    /// it.
    pub async fn ask(
        self: &Arc<Self>,
        capability: Option<&str>,
        method: &str,
        params: Value,
    ) -> Result<Value, CallError> {
        let (descriptor, lease) = (self.plugin().await?.descriptor(), self.any_agent().await?);
        if capability.is_some_and(|capability| !lease.agent.offers(capability)) {
            return Err(cannot(&self.name, &format!("serve {method}")).into());
        }
        let response = lease.agent.request(method, params).await;
        Stop::of(method, response).map_err(|stop| self.explain(stop, descriptor))
    }

    pub fn explain(&self, stop: Stop, descriptor: &Descriptor) -> CallError {
        let (name, credentials, initialized) = (&self.name, &self.credentials, self.initialized());
        let initialized = initialized.as_deref();
        let mut error =
            stop.explain(failure::FailedBackend { name, descriptor, credentials, initialized });
        if let CallError::Paused(Pause { auth_context: Some(_), message, .. }) = &mut error
            && self.is_confined()
        {
            message.push_str(". It is confined, so a key in another variable must be listed under `env` in its `permissions`");
        }
        error
    }

    fn start(self: &Arc<Self>, descriptor: &Descriptor, takes_forms: bool) -> Starting {
        let (backend, descriptor) = (Arc::downgrade(self), descriptor.clone());
        async move {
            let backend = backend.upgrade().ok_or("it has shut down")?;
            let Self { shared, credentials, .. } = &*backend;
            let capabilities =
                serde_json::from_str(&descriptor.client_capabilities).map_err(|error| {
                    format!("its plugin's client capabilities are not valid: {error}")
                })?;
            // A confined agent gets no handlers, since they would act for it with the host's
            // rights.
            let handlers =
                if backend.is_confined() { Arc::default() } else { shared.handlers.clone() };
            let capabilities = handlers.advertise(capabilities, takes_forms);
            let Spawned { endpoint, records, slowness } = match backend.program {
                Program::InProcess(start) => Spawned {
                    endpoint: match &backend.tape {
                        Some(tape) => tape.play(&shared.supervision),
                        None => start(&descriptor, &shared.supervision),
                    },
                    records: backend.records(None),
                    slowness: 1,
                },
                Program::Configured | Program::Declared => {
                    backend.spawn(&descriptor, Prompter::Host).await?
                }
            };
            let (limits, owner) = (&shared.config.limits, &shared.supervision);
            let handshake = limits.handshake().saturating_mul(slowness);
            let agent = Agent::connect(
                (endpoint, records),
                capabilities,
                handshake,
                handlers,
                limits,
                owner,
            )
            .await?;
            credentials.replay(&agent).await?;
            Ok(agent)
        }
        .boxed()
    }

    /// The error for a backend that cannot start. Every other call would fail in the same way, so
    /// the script gets an exception and not `null`.
    pub fn unusable(&self, problem: &str) -> WorkflowError {
        let message = format!("backend \"{}\" cannot start: {problem}", self.name);
        WorkflowError::fatal(ErrorCode::AgentExecutionError, message)
            .of_kind(ErrorKind::BrokenBackend)
    }
}

fn pools(shared: &Shared) -> [Arc<Pool>; 2] {
    let limits = &shared.config.limits;
    std::array::from_fn(|_| {
        Pool::new(limits.pool_size.get(), limits.idle_process(), shared.supervision.clone())
    })
}

/// Fails if a file no longer has the hash that it was approved with.
pub fn check_pinned(pinned: &[(PathBuf, String)]) -> Result<(), String> {
    for (file, hash) in pinned {
        if file_sha256(file)? != *hash {
            return Err(format!("{} has changed since it was approved", file.display()));
        }
    }
    Ok(())
}
