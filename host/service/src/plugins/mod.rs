//! Looks at, checks, installs and removes plugins.

mod build;
mod scaffold;

use std::path::{Path, PathBuf};

pub use agentprism_agents::Check;
use agentprism_core::config::is_plugin_name;
use agentprism_core::tool::ToolSpec;
pub use agentprism_sandbox::plugins::World;
use agentprism_sandbox::plugins::{Grant, Origin, Plugin, Plugins};
use serde::Serialize;

pub use self::scaffold::scaffold;
use crate::{Service, ServiceError};

/// A plugin that loads, and what it says of itself.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspected {
    pub name: String,
    pub world: World,
    pub sha256: String,
    pub grant: Grant,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    #[serde(skip)]
    origin: Origin,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedPlugin {
    pub name: String,
    pub world: Option<World>,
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

    pub async fn list_plugins(&self) -> Vec<ListedPlugin> {
        let plugins = self.plugins();
        let entry = |name: &str, world, source, sha256: Option<&str>, problem| ListedPlugin {
            name: name.to_owned(),
            world,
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
                    entry(&name, Some(record.world), "installed", Some(&record.sha256), problem)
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

    /// `source` is the name of a built-in or installed plugin, or a file. Without a `name`, a file's
    /// plugin takes the one that it gives itself.
    pub async fn inspect_plugin(
        &self,
        source: &Path,
        name: Option<String>,
    ) -> Result<Inspected, ServiceError> {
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
                None => Origin::file(source.to_owned())?,
            };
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
                sha256: origin.sha256().to_owned(),
                grant: plugin.grant(),
                tools,
                origin,
            })
        };
        inspect.await.map_err(ServiceError::Plugin)
    }

    pub fn check_plugin_name(&self, name: &str) -> Result<(), ServiceError> {
        let mut checked = Plugins::check_name(name);
        if self.config.native_tools.contains_key(name) {
            checked = Err(format!("\"{name}\" is the name of a native plugin"));
        }
        checked.map_err(|problem| {
            ServiceError::Input(format!("{problem}. Give it another with --name"))
        })
    }

    /// Grants what the inspection showed, to the bytes that it saw.
    pub async fn install_plugin(
        &self,
        Inspected { name, world, grant, origin, .. }: &Inspected,
    ) -> Result<(), ServiceError> {
        self.check_plugin_name(name)?;
        self.plugins()
            .install(name, origin, *world, grant.clone())
            .await
            .map_err(ServiceError::Plugin)
    }

    pub fn remove_plugin(&self, name: &str) -> Result<(), ServiceError> {
        self.plugins().remove(name).map_err(ServiceError::Input)
    }

    /// It starts no agent and runs no tool.
    pub async fn test_plugin(&self, plugin: &Inspected) -> Vec<Check> {
        if plugin.world == World::Backend {
            return self.agents.check_conformance(&plugin.name, plugin.origin.clone()).await;
        }
        let (checker, mut problems) = (self.agents.checker(), Vec::new());
        for ToolSpec { name, input_schema, output_schema, .. } in &plugin.tools {
            for schema in [input_schema].into_iter().chain(output_schema) {
                problems.extend(
                    checker
                        .problems(schema, None)
                        .await
                        .map(|problem| format!("{name}: {problem}")),
                );
            }
        }
        vec![
            Check {
                name: "lists a tool",
                problem: plugin.tools.is_empty().then(|| "it has none".to_owned()),
            },
            Check {
                name: "gives valid schemas",
                problem: (!problems.is_empty()).then(|| problems.join("\n")),
            },
        ]
    }

    pub async fn build_plugin(&self, folder: &Path) -> Result<PathBuf, ServiceError> {
        build::build(folder, &self.config.environment).await.map_err(ServiceError::Plugin)
    }
}
