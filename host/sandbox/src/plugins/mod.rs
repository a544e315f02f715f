//! Finds and loads backend and tool plugins, and keeps those that the user has installed.
//!
//! An installed plugin is two files: `NAME.wasm`, and `NAME.json` with its hash and its grant.

mod grant;
mod world;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use agentprism_core::approval::Decision;
use agentprism_core::config::{Config, PLUGIN_NAME_RULE, Policy, SettingValue, is_plugin_name};
use agentprism_core::{file, paths, secrets, text};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::grant::Grant;
pub use self::world::World;
use crate::backend::BackendPlugin;
use crate::builtin::{self, Builtin};
use crate::manifest::{About, LEAST_SECRET_BYTES};
use crate::tool::ToolPlugin;
use crate::wasi::Mould;
use crate::{GuestLimits, Sandbox};

const FORMAT: u32 = 1;
pub const MOST_BYTES: usize = 32 << 20;
const MOST_RECORD_BYTES: usize = 64 << 10;
/// The first bytes of a core module. A component has another version number in them.
const MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub world: World,
    pub sha256: String,
    pub grant: Grant,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// Where a plugin's bytes are. Equal origins have equal bytes.
#[derive(Clone, PartialEq)]
pub enum Origin {
    Builtin(&'static Builtin),
    Installed(String, Box<Record>),
    File { path: PathBuf, sha256: String },
}

pub enum Plugin {
    Backend(Box<BackendPlugin>),
    Tool(Box<ToolPlugin>),
}

#[derive(Clone)]
pub struct Plugins {
    sandbox: Sandbox,
    folder: PathBuf,
    limits: GuestLimits,
}

impl Origin {
    /// Makes the origin of a file, pinned to the hash that the file has now.
    pub fn file(path: PathBuf) -> Result<Self, String> {
        Ok(Self::File { sha256: sha256(&read(&path)?), path })
    }

    pub fn check(&self, policy: &Policy) -> Result<(), Decision> {
        match self {
            Self::Builtin(_) => Ok(()),
            Self::Installed(name, record) => policy.check_plugin(name, &record.sha256),
            Self::File { path, sha256 } => policy.check_plugin(&path.to_string_lossy(), sha256),
        }
    }

    pub fn sha256(&self) -> &str {
        match self {
            Self::Builtin(builtin) => builtin.sha256(),
            Self::Installed(_, record) => &record.sha256,
            Self::File { sha256, .. } => sha256,
        }
    }
}

impl Plugin {
    pub fn world(&self) -> World {
        match self {
            Self::Backend(_) => World::Backend,
            Self::Tool(_) => World::Tool,
        }
    }

    pub fn grant(&self) -> Grant {
        match self {
            Self::Backend(plugin) => (&**plugin).into(),
            Self::Tool(plugin) => (&**plugin).into(),
        }
    }

    pub fn about(&self) -> &About {
        match self {
            Self::Backend(plugin) => &plugin.about,
            Self::Tool(plugin) => &plugin.about,
        }
    }

    /// Gives the plugin the user's settings from `[plugins.NAME]`. Until then it has no settings.
    pub fn configure(mut self, name: &str, config: &Config) -> Result<Self, String> {
        let given = config.plugins.get(name).cloned().unwrap_or_default();
        let values = self.about().values(name, &given, &config.environment)?.into();
        let mould = match &mut self {
            Self::Backend(plugin) => plugin.mould(),
            Self::Tool(plugin) => &mut plugin.mould,
        };
        (mould.name, mould.settings) = (name.into(), values);
        Ok(self)
    }
}

impl Plugins {
    pub fn new(sandbox: Sandbox, config: &Config) -> Self {
        let memory_bytes = config.limits.plugin_memory_bytes.get();
        let limits = GuestLimits { memory_bytes, cpu: config.limits.plugin_cpu() };
        Self { sandbox, folder: config.plugins_folder(), limits }
    }

    pub fn built_in() -> impl Iterator<Item = (&'static Builtin, World)> {
        let backends = builtin::backends().map(|plugin| (plugin, World::Backend));
        backends.chain([(&builtin::WORKSPACE, World::Tool)])
    }

    /// The installed plugins, sorted by name. If a plugin's record cannot be read, the reason is
    /// listed in its place.
    pub fn installed(&self) -> Vec<(String, Result<Record, String>)> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let names = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned()));
        let mut names: Vec<_> = names.filter(|name| is_plugin_name(name)).collect();
        names.sort();
        names.into_iter().map(|name| (name.clone(), self.record(&name))).collect()
    }

    /// Registers the secrets of all installed plugins for redaction, since an agent may repeat a
    /// plugin's secret before that plugin is first loaded.
    pub fn hide_secrets(&self, config: &Config) {
        for (name, record) in self.installed() {
            for (setting, usual) in record.iter().flat_map(|record| &record.grant.secrets) {
                let variable = match config.plugins.get(&name).and_then(|given| given.get(setting))
                {
                    Some(SettingValue::Variable(own)) => own,
                    _ => usual,
                };
                let value = config.environment.get(variable).and_then(|value| value.to_str());
                let value = value.map(str::trim).filter(|value| value.len() >= LEAST_SECRET_BYTES);
                value.into_iter().for_each(secrets::learn_declared);
            }
        }
    }

    /// The built-in or installed plugin of this name.
    pub fn find(&self, name: &str) -> Result<Option<(Origin, World)>, String> {
        if let Some((builtin, world)) = Self::built_in().find(|(plugin, _)| plugin.name == name) {
            return Ok(Some((Origin::Builtin(builtin), world)));
        }
        if !is_plugin_name(name) || paths::is_missing(&self.path(name, "json")) {
            return Ok(None);
        }
        let record = self.record(name)?;
        let world = record.world;
        Ok(Some((Origin::Installed(name.to_owned(), record.into()), world)))
    }

    /// The names of the plugins for this world, with the built-in ones first.
    pub fn names(&self, world: World) -> Vec<String> {
        let built_in = Self::built_in().map(|(plugin, world)| (plugin.name.to_owned(), world));
        // A plugin with a broken record is listed for both worlds, so that using it reports the
        // real error.
        let installed = self
            .installed()
            .into_iter()
            .map(|(name, record)| (name, record.map_or(world, |r| r.world)));
        built_in.chain(installed).filter(|(_, its)| *its == world).map(|(name, _)| name).collect()
    }

    pub async fn load(&self, origin: &Origin) -> Result<Plugin, String> {
        let (name, compiled) = match origin {
            Origin::Builtin(Builtin { name, bytes, .. }) => {
                (name.to_string(), self.sandbox.compile(name, *bytes).await)
            }
            Origin::Installed(name, _) => {
                (name.clone(), self.sandbox.compile(name, self.bytes(origin).await?).await)
            }
            Origin::File { path, .. } => {
                let name = path.display().to_string();
                (name.clone(), self.sandbox.compile(&name, self.bytes(origin).await?).await)
            }
        };
        let (component, clock) = compiled.map_err(|error| error.to_string())?;
        let unusable = |problem| format!("cannot load the {name} component: {problem}");
        let mould = Mould {
            name: (*name).into(),
            clock,
            limits: self.limits,
            settings: Default::default(),
        };
        let plugin = match World::of(&component).map_err(unusable)? {
            World::Backend => {
                BackendPlugin::new(&component, mould).await.map(|p| Plugin::Backend(p.into()))
            }
            World::Tool => ToolPlugin::new(&component, mould).await.map(|p| Plugin::Tool(p.into())),
        };
        let plugin = plugin.map_err(|error| unusable(format!("{error:#}")))?;
        match origin {
            Origin::Installed(_, record) if plugin.grant() != record.grant => Err(unusable(
                "what it asks for is not what was granted. Install it again".to_owned(),
            )),
            _ => Ok(plugin),
        }
    }

    /// Reads the plugin's bytes, and fails if they no longer have the pinned hash.
    pub async fn bytes(&self, origin: &Origin) -> Result<Vec<u8>, String> {
        let (path, since) = match origin {
            Origin::Builtin(builtin) => return Ok(builtin.bytes.to_vec()),
            Origin::Installed(name, _) => {
                (self.path(name, "wasm"), "it was installed. If you trust it, install it again")
            }
            Origin::File { path, .. } => (path.clone(), "it was approved"),
        };
        let pinned = origin.sha256().to_owned();
        let checked = tokio::task::spawn_blocking(move || {
            let bytes = read(&path)?;
            if sha256(&bytes) != pinned {
                return Err(format!("{} has changed since {since}", path.display()));
            }
            Ok(bytes)
        });
        checked.await.map_err(|error| error.to_string())?
    }

    pub fn check_name(name: &str) -> Result<(), String> {
        if !is_plugin_name(name) {
            return Err(format!("{name:?} cannot name a plugin. {PLUGIN_NAME_RULE}"));
        }
        if Self::built_in().any(|(plugin, _)| plugin.name == name) {
            return Err(format!("{name:?} is the name of a built-in plugin"));
        }
        Ok(())
    }

    /// Installs a plugin, replacing any other of this name.
    pub async fn install(
        &self,
        name: &str,
        origin: &Origin,
        world: World,
        grant: Grant,
        version: Option<String>,
    ) -> Result<(), String> {
        Self::check_name(name)?;
        let record =
            Record { format: FORMAT, world, sha256: origin.sha256().to_owned(), grant, version };
        let record = serde_json::to_vec_pretty(&record).map_err(|error| error.to_string())?;
        if record.len() > MOST_RECORD_BYTES {
            return Err(format!(
                "what it asks for takes more than {}",
                text::bytes(MOST_RECORD_BYTES)
            ));
        }
        for (extension, bytes) in [("wasm", self.bytes(origin).await?), ("json", record)] {
            let path = self.path(name, extension);
            self.replace(&path, &bytes)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        Ok(())
    }

    pub fn remove(&self, name: &str) -> Result<(), String> {
        Self::check_name(name)?;
        if paths::is_missing(&self.path(name, "json")) {
            return Err(format!("no plugin {name:?} is installed"));
        }
        let files = ["json", "wasm"].map(|extension| self.path(name, extension));
        files.iter().filter(|path| !paths::is_missing(path)).try_for_each(|path| {
            fs::remove_file(path)
                .map_err(|error| format!("cannot remove {}: {error}", path.display()))
        })
    }

    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        file.persist(path)?.sync_all()
    }

    fn path(&self, name: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("{name}.{extension}"))
    }

    fn record(&self, name: &str) -> Result<Record, String> {
        let path = self.path(name, "json");
        let text = file::read(&path, MOST_RECORD_BYTES).map_err(|problem| problem.0)?;
        match serde_json::from_str::<Record>(&text) {
            Ok(record) if record.format == FORMAT => Ok(record),
            Ok(_) => Err(format!("{} was written by a newer agentprism", path.display())),
            Err(error) => {
                Err(format!("{} is damaged ({error}). Install the plugin again", path.display()))
            }
        }
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Hashes a file of any size, without holding it in memory.
pub fn file_sha256(path: &Path) -> Result<String, String> {
    let hash = || {
        let (mut file, mut hasher, mut buffer) =
            (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
        while let count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
        Ok(hex::encode(hasher.finalize()))
    };
    hash().map_err(|error: io::Error| format!("cannot read {}: {error}", path.display()))
}

pub fn is_core_module(bytes: &[u8]) -> bool {
    bytes.starts_with(MODULE_HEADER)
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let unreadable = |error| format!("cannot read {name}: {error}");
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(format!("{name} is not a file"));
    }
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    match bytes {
        _ if bytes.len() > MOST_BYTES => {
            Err(format!("{name} is larger than the limit of {}", text::bytes(MOST_BYTES)))
        }
        _ if is_core_module(&bytes) => Err(format!(
            "{name} is a core module, and not a component. `agentprism plugin build` makes one"
        )),
        _ if !bytes.starts_with(b"\0asm") => Err(format!("{name} is not WebAssembly")),
        _ => Ok(bytes),
    }
}
