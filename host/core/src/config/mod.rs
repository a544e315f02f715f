//! The user's configuration: `~/.agentprism/config.toml`, with the environment on top.

mod backends;
mod cluster;
mod commands;
mod environment;
mod limits;
mod native;
mod network;
mod notify;
mod permissions;
mod plugins;
mod policy;
mod prices;
mod server;
mod system;
mod worktrees;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use backends::{BackendConfig, Backends, normalise};
pub use cluster::ClusterConfig;
pub use commands::CommandPattern;
pub use environment::Environment;
pub use limits::Limits;
pub use native::NativeTool;
pub use network::{HostPattern, Network, is_private};
pub use notify::NotifyConfig;
pub use permissions::{PathPattern, Permissions, PlacedPattern};
pub use plugins::{PluginSettings, SettingValue};
pub use policy::{Narrowing, Policy, Profile, Protection, Sha256Hash};
pub use prices::{Price, Prices, Rate};
pub use server::{DaemonConfig, McpConfig, ToolSchema};
pub use system::SYSTEM_POLICY;
pub use worktrees::WorktreesConfig;

use self::system::SystemPolicy;
use self::worktrees::WorktreesTable;
use crate::dialect::OWN_FOLDER;
use crate::file::{self, Unreadable};
use crate::text::without_bom;
use crate::{approval, paths, secrets};

const FILE: &str = "config.toml";
const MOST_FILE_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("{name}: {problem}")]
    Variable { name: String, problem: String },
}

impl ConfigError {
    fn variable(name: &str, problem: impl ToString) -> Self {
        Self::Variable { name: name.to_owned(), problem: problem.to_string() }
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    /// The environment that agents inherit.
    pub environment: Environment,
    pub home: PathBuf,
    pub store_root: PathBuf,
    pub cache_dir: PathBuf,
    pub default_backend: Option<String>,
    /// By name, in lower case.
    pub backends: BTreeMap<String, BackendConfig>,
    pub limits: Limits,
    pub prices: Arc<Prices>,
    pub mcp: McpConfig,
    pub daemon: DaemonConfig,
    pub notify: Option<NotifyConfig>,
    pub cluster: Option<ClusterConfig>,
    pub worktrees: WorktreesConfig,
    pub native_tools: BTreeMap<String, NativeTool>,
    /// By the plugin's name.
    pub plugins: BTreeMap<String, PluginSettings>,
    /// The user's policy, narrowed by the system's. Runs use [`Config::policy_for`], which adds the
    /// project's files.
    pub policy: Policy,
    /// All that a script asks for is approved.
    pub trusts_scripts: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    default_backend: Option<String>,
    backends: BTreeMap<String, BackendConfig>,
    limits: Limits,
    prices: Prices,
    mcp: McpConfig,
    daemon: DaemonConfig,
    notify: Option<NotifyConfig>,
    cluster: Option<ClusterConfig>,
    worktrees: WorktreesTable,
    native_tools: BTreeMap<String, NativeTool>,
    plugins: BTreeMap<String, PluginSettings>,
    policy: Policy,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProjectFile {
    policy: Narrowing,
}

impl Config {
    /// Reads the configuration. It also registers the secrets among the variables, so that they are
    /// redacted from then on.
    pub fn load(environment: Environment) -> Result<Self, ConfigError> {
        let home = home_in(&environment)?;
        let folder = home.join(OWN_FOLDER);
        let path = folder.join(FILE);
        let in_file = |problem| ConfigError::File { path: path.clone(), problem };

        let file: ConfigFile = read(&path)?;
        let mut plugins = file.native_tools.keys().chain(file.plugins.keys());
        if let Some(name) = plugins.find(|name| !is_plugin_name(name)) {
            return Err(in_file(format!("\"{name}\" cannot name a plugin. {PLUGIN_NAME_RULE}")));
        }
        let mut backends = backends::normalise(file.backends, &folder, &home).map_err(in_file)?;
        backends::apply_environment(&mut backends, &environment, &home)?;
        let variables = environment.variables.iter();
        secrets::learn_variables(variables.filter_map(|(k, v)| k.to_str().zip(v.to_str())));
        secrets::learn_variables(backends.values().flat_map(|backend| &backend.env));
        secrets::learn_variables(
            file.cluster.iter().filter_map(|it| Some(("", it.git_remote.as_ref()?))),
        );
        let default_backend = environment.text("AGENTPRISM_DEFAULT_BACKEND")?.map(str::to_owned);
        // The XDG specification says to ignore a relative path.
        let cache = environment.absolute_path("XDG_CACHE_HOME").ok().flatten();
        let config = Self {
            store_root: store_root_in(&environment)?,
            cache_dir: cache.unwrap_or_else(|| home.join(".cache")).join("agentprism"),
            default_backend: default_backend.or(file.default_backend).map(|n| n.to_lowercase()),
            backends,
            limits: file.limits.with_environment(&environment)?,
            prices: file.prices.into(),
            mcp: file.mcp,
            daemon: file.daemon.with_environment(&environment)?,
            notify: file.notify,
            cluster: file.cluster.map(ClusterConfig::checked).transpose().map_err(in_file)?,
            worktrees: file.worktrees.resolve(&environment, &home).map_err(in_file)?,
            native_tools: file.native_tools,
            plugins: file.plugins,
            policy: within_system(file.policy, &path, &home)?,
            trusts_scripts: environment.flag(approval::VARIABLE)?,
            environment,
            home,
        };
        config.refuse_widening(&config.policy)?;
        Ok(config)
    }

    /// The user's policy within the system's, as their files are now.
    pub fn current_policy(&self) -> Result<Policy, ConfigError> {
        let own = self.folder().join(FILE);
        within_system(read::<ConfigFile>(&own)?.policy, &own, &self.home)
    }

    /// The current policy, narrowed by the project's own files.
    pub fn policy_for(&self, project: &Path) -> Result<Policy, ConfigError> {
        let (own, mut policy) = (self.folder().join(FILE), self.current_policy()?);
        let files =
            paths::up_to_repository(project).map(|folder| folder.join(OWN_FOLDER).join(FILE));
        for path in files.filter(|path| paths::resolve(path) != paths::resolve(&own)) {
            let file: ProjectFile = read(&path).map_err(|error| match error {
                ConfigError::File { path, problem } => {
                    let rule = "A project's file can only narrow the policy";
                    ConfigError::File { path, problem: format!("{problem}\n{rule}") }
                }
                other => other,
            })?;
            policy = policy.narrowed(file.policy);
            policy.files.extend(path.exists().then_some(path));
        }
        self.refuse_widening(&policy)?;
        Ok(policy)
    }

    fn refuse_widening(&self, policy: &Policy) -> Result<(), ConfigError> {
        let widens = |name: &&str| match name.strip_prefix("AGENTPRISM_") {
            _ if *name == approval::VARIABLE => self.trusts_scripts,
            _ if self.environment.get(name).is_none() => false,
            Some(rest) => {
                *name == backends::REGISTRY
                    || rest.ends_with("_ACP_CMD")
                    || rest.ends_with("_ACP_BIN")
            }
            None => false,
        };
        let mut names = self.environment.variables.keys().filter_map(|name| name.to_str());
        match names.find(widens).filter(|_| policy.is_strict()) {
            Some(name) => Err(ConfigError::variable(
                name,
                "the strict profile refuses this variable. Unset it, and use ~/.agentprism/config.toml",
            )),
            None => Ok(()),
        }
    }

    pub fn folder(&self) -> PathBuf {
        self.home.join(OWN_FOLDER)
    }

    pub fn plugins_folder(&self) -> PathBuf {
        self.folder().join("plugins")
    }

    /// The paths that no grant may reach, with their links resolved. The store's folder covers the
    /// daemon's sockets too.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let own = [self.folder(), self.folder().join(FILE), self.plugins_folder()];
        own.iter()
            .chain([&self.store_root, &self.cache_dir])
            .map(|path| paths::resolve(path))
            .collect()
    }
}

fn within_system(own: Policy, file: &Path, home: &Path) -> Result<Policy, ConfigError> {
    let files = Vec::from_iter(file.exists().then(|| file.to_owned()));
    let own = Policy { files, ..own }.narrowed(Narrowing::default());
    Ok(match SystemPolicy::read()? {
        Some(system) => {
            let given =
                read::<toml::Table>(file)?.remove("policy").and_then(|it| it.try_into().ok());
            system.hold(own, &given.unwrap_or_default(), home)
        }
        None => own,
    })
}

fn home_in(environment: &Environment) -> Result<PathBuf, ConfigError> {
    let home = environment.absolute_path("HOME")?;
    home.ok_or_else(|| ConfigError::variable("HOME", "it is not set"))
}

/// Finds the store's folder from the environment alone, so that this works even while the
/// configuration file is broken.
pub fn store_root_in(environment: &Environment) -> Result<PathBuf, ConfigError> {
    match environment.absolute_path("AGENTPRISM_PERSISTENCE_ROOT")? {
        Some(root) => Ok(root),
        None => Ok(home_in(environment)?.join(OWN_FOLDER).join("workflows")),
    }
}

pub const PLUGIN_NAME_RULE: &str =
    "A name is at most 32 lower-case letters, digits and `-`, and starts with a letter";

pub fn is_plugin_name(name: &str) -> bool {
    name.len() <= 32
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn read<T: Default + DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    if paths::is_missing(path) {
        return Ok(T::default());
    }
    let text = file::read(path, MOST_FILE_BYTES)?;
    let text = without_bom(&text);
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let problem = match error.span().and_then(|span| text.get(span)) {
            // A line that is added at the end of a file lands in its last section.
            Some(key @ "default_backend") if is_in_a_section(key, text) => {
                format!("{key} must be at the top of the file, before any [section]")
            }
            _ => error.to_string().trim_end().to_owned(),
        };
        ConfigError::File { path: path.to_owned(), problem }
    })
}

fn is_in_a_section(key: &str, text: &str) -> bool {
    text.parse::<toml::Table>().is_ok_and(|top| !top.contains_key(key))
}
