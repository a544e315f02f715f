//! Looks at, checks, installs and removes plugins.

mod build;
mod scaffold;
mod source;
mod testing;

use std::path::{Path, PathBuf};

pub use agentprism_agents::Check;
use agentprism_core::config::{Sha256Hash, is_plugin_name};
use agentprism_core::tool::ToolSpec;
use agentprism_sandbox::manifest::{Kind, Setting};
pub use agentprism_sandbox::plugins::World;
use agentprism_sandbox::plugins::{Grant, Origin, Plugin, Plugins};
use serde::Serialize;
use tempfile::TempPath;

pub use self::scaffold::{Template, scaffold};
use crate::{Service, ServiceError};

/// A plugin that loads, and what it says of itself.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspected {
    pub name: String,
    pub world: World,
    pub version: Option<String>,
    pub homepage: Option<String>,
    pub sha256: String,
    pub grant: Grant,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<DeclaredSetting>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    #[serde(skip)]
    origin: Origin,
    #[serde(skip)]
    _download: Option<TempPath>,
}

#[derive(Serialize)]
pub struct DeclaredSetting {
    pub name: String,
    pub description: String,
    /// `text`, `host` or `secret`.
    pub kind: &'static str,
    pub required: bool,
}

impl From<&Setting> for DeclaredSetting {
    fn from(Setting { name, description, kind, is_required }: &Setting) -> Self {
        let kind = match kind {
            Kind::Text => "text",
            Kind::Host => "host",
            Kind::Secret(_) => "secret",
        };
        Self { name: name.clone(), description: description.clone(), kind, required: *is_required }
    }
}

/// How an install would change the installed plugin of the same name.
pub struct Replacement {
    pub version: Option<String>,
    /// The lines that the new grant adds.
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

impl Inspected {
    /// Whether the plugin's grant is in force. Nobody has agreed to that of a plugin read from a
    /// file.
    pub fn is_granted(&self) -> bool {
        !matches!(self.origin, Origin::File { .. })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedPlugin {
    pub name: String,
    pub world: Option<World>,
    pub version: Option<String>,
    /// `built-in`, `installed` or `native`.
    pub source: &'static str,
    pub sha256: Option<String>,
    /// Why it would be refused.
    pub problem: Option<String>,
}

impl Service {
    fn plugins(&self) -> Plugins {
        Plugins::new(self.sandbox.clone(), &self.config)
    }

    pub(crate) fn unused_plugin_settings(&self) -> Vec<String> {
        let is_unused = |name: &&String| {
            !matches!(self.plugins().find(name), Ok(Some((Origin::Installed(..), _))))
        };
        self.config.plugins.keys().filter(is_unused).cloned().collect()
    }

    pub async fn list_plugins(&self) -> Vec<ListedPlugin> {
        let plugins = self.plugins();
        let entry = |name: &str, world, source, sha256: Option<&str>, problem| ListedPlugin {
            name: name.to_owned(),
            world,
            version: None,
            source,
            sha256: sha256.map(str::to_owned),
            problem,
        };
        let built_in = Plugins::built_in()
            .map(|(it, world)| entry(it.name, Some(world), "built-in", Some(it.sha256()), None));
        let mut all: Vec<_> = built_in.collect();
        for (name, record) in plugins.installed() {
            all.push(match record {
                Ok(record) => {
                    let problem = plugins
                        .bytes(&Origin::Installed(name.clone(), record.clone().into()))
                        .await
                        .err();
                    let denial = self.config.policy.check_plugin(&name, &record.sha256).err();
                    let problem = problem.or(denial.map(|denial| denial.details.concat()));
                    let listed = entry(
                        &name,
                        Some(record.world),
                        "installed",
                        Some(&record.sha256),
                        problem,
                    );
                    ListedPlugin { version: record.version, ..listed }
                }
                Err(problem) => entry(&name, None, "installed", None, Some(problem)),
            });
        }
        let native = self.config.native_tools.iter();
        all.extend(
            native
                .map(|(name, it)| entry(name, Some(World::Tool), "native", Some(&it.sha256), None)),
        );
        all
    }

    /// `source` is the name of a built-in or installed plugin, a file or a URL. Without a `name`, a
    /// file's plugin takes the one that it gives itself.
    pub async fn inspect_plugin(
        &self,
        source: &Path,
        name: Option<String>,
        sha256: Option<Sha256Hash>,
    ) -> Result<Inspected, ServiceError> {
        let download = self.download_plugin(source, sha256.is_some()).await?;
        let inspect = async {
            let (plugins, known) =
                (self.plugins(), source.to_str().filter(|name| is_plugin_name(name)));
            let origin = match known {
                Some(name) if self.config.native_tools.contains_key(name) => {
                    return Err(format!(
                        "\"{name}\" is a native plugin, which is no component and has no grant"
                    ));
                }
                Some(name) => {
                    plugins
                        .find(name)?
                        .ok_or(format!(
                            "there is no plugin \"{name}\". A file's name ends in .wasm"
                        ))?
                        .0
                }
                None => Origin::file(download.as_deref().unwrap_or(source).to_owned())?,
            };
            if let Some(Sha256Hash(wanted)) = sha256.filter(|wanted| wanted.0 != origin.sha256()) {
                return Err(format!(
                    "the plugin's SHA-256 is {}, and not {wanted}",
                    origin.sha256()
                ));
            }
            let plugin = plugins.load(&origin).await?;
            let own_name = match &plugin {
                Plugin::Backend(plugin) => &plugin.descriptor().id,
                Plugin::Tool(plugin) => &plugin.descriptor.id,
            };
            let name = name.unwrap_or_else(|| known.unwrap_or(own_name).to_owned());
            let tools = match &plugin {
                Plugin::Backend(_) => Vec::new(),
                Plugin::Tool(plugin) => agentprism_tools::tools_of(&name, plugin)?,
            };
            Ok(Inspected {
                name,
                world: plugin.world(),
                version: plugin.about().version.clone(),
                homepage: plugin.about().homepage.clone(),
                settings: plugin.about().settings.iter().map(Into::into).collect(),
                _download: download,
                sha256: origin.sha256().to_owned(),
                grant: plugin.grant(),
                tools,
                origin,
            })
        };
        inspect.await.map_err(ServiceError::Plugin)
    }

    /// Fails if the plugin cannot be installed. Otherwise describes the plugin that it would
    /// replace, if any.
    pub fn check_install(&self, plugin: &Inspected) -> Result<Option<Replacement>, ServiceError> {
        self.check_plugin_name(&plugin.name)?;
        let policy = self.current_policy()?;
        policy
            .check_plugin(&plugin.name, &plugin.sha256)
            .map_err(|denial| ServiceError::Rejected(denial.error()))?;
        let Ok(Some((Origin::Installed(_, record), _))) = self.plugins().find(&plugin.name) else {
            return Ok(None);
        };
        let (before, after) = (record.grant.items(), plugin.grant.items());
        let only_in = |one: &[String], other: &[String]| {
            one.iter().filter(|line| !other.contains(line)).cloned().collect()
        };
        Ok(Some(Replacement {
            version: record.version,
            added: only_in(&after, &before),
            removed: only_in(&before, &after),
        }))
    }

    fn check_plugin_name(&self, name: &str) -> Result<(), ServiceError> {
        let mut checked = Plugins::check_name(name);
        if self.config.native_tools.contains_key(name) {
            checked = Err(format!("\"{name}\" is the name of a native plugin"));
        }
        checked.map_err(|problem| {
            ServiceError::Input(format!("{problem}. Give it another with --name"))
        })
    }

    /// Installs exactly the bytes that were inspected, with the grant that the inspection showed.
    pub async fn install_plugin(&self, plugin: &Inspected) -> Result<(), ServiceError> {
        self.check_install(plugin)?;
        let Inspected { name, world, grant, origin, version, .. } = plugin;
        self.plugins()
            .install(name, origin, *world, grant.clone(), version.clone())
            .await
            .map_err(ServiceError::Plugin)
    }

    pub fn remove_plugin(&self, name: &str) -> Result<(), ServiceError> {
        self.plugins().remove(name).map_err(ServiceError::Input)
    }

    pub async fn build_plugin(&self, folder: &Path) -> Result<PathBuf, ServiceError> {
        build::build(folder, &self.config.environment).await.map_err(ServiceError::Plugin)
    }
}
