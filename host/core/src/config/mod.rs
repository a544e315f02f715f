//! The user's configuration: `~/.agentprism/config.toml`, with the environment on top.

mod backends;
mod environment;
mod limits;
mod server;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use backends::{BackendConfig, is_backend_name};
pub use environment::Environment;
pub use limits::Limits;
pub use server::{DaemonConfig, McpConfig, ToolSchema};

use crate::file::{self, Unreadable};
use crate::text::without_bom;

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
    /// What agents inherit.
    pub environment: Environment,
    pub home: PathBuf,
    pub store_root: PathBuf,
    pub cache_dir: PathBuf,
    pub default_backend: Option<String>,
    /// By name, in lower case.
    pub backends: BTreeMap<String, BackendConfig>,
    pub limits: Limits,
    pub mcp: McpConfig,
    pub daemon: DaemonConfig,
    /// A script may give agents MCP servers, and any `_meta`.
    pub trusts_scripts: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    default_backend: Option<String>,
    backends: BTreeMap<String, BackendConfig>,
    limits: Limits,
    mcp: McpConfig,
    daemon: DaemonConfig,
}

impl Config {
    pub fn load(environment: Environment) -> Result<Self, ConfigError> {
        let home = environment.absolute_path("HOME")?;
        let home = home.ok_or_else(|| ConfigError::variable("HOME", "it is not set"))?;
        let folder = home.join(".agentprism");
        let path = folder.join("config.toml");
        let in_file = |problem| ConfigError::File { path: path.clone(), problem };

        let file = read(&path)?;
        let mut backends = backends::normalise(file.backends, &folder, &home).map_err(in_file)?;
        backends::apply_environment(&mut backends, &environment, &home)?;
        let default_backend = environment.text("AGENTPRISM_DEFAULT_BACKEND")?.map(str::to_owned);
        // The XDG specification says to ignore a relative path.
        let cache = environment.absolute_path("XDG_CACHE_HOME").ok().flatten();
        let store_root = environment.absolute_path("AGENTPRISM_PERSISTENCE_ROOT")?;
        Ok(Self {
            store_root: store_root.unwrap_or_else(|| folder.join("workflows")),
            cache_dir: cache.unwrap_or_else(|| home.join(".cache")).join("agentprism"),
            default_backend: default_backend.or(file.default_backend).map(|n| n.to_lowercase()),
            backends,
            limits: file.limits.with_environment(&environment)?,
            mcp: file.mcp,
            daemon: file.daemon.with_environment(&environment)?,
            trusts_scripts: environment.flag("AGENTPRISM_ALLOW_SCRIPT_BACKENDS")?,
            environment,
            home,
        })
    }
}

fn read(path: &Path) -> Result<ConfigFile, ConfigError> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        return Ok(ConfigFile::default());
    }
    let text = file::read(path, MOST_FILE_BYTES)?;
    let problem = |error: toml::de::Error| error.to_string().trim_end().to_owned();
    toml::from_str(without_bom(&text))
        .map_err(|error| ConfigError::File { path: path.to_owned(), problem: problem(error) })
}
