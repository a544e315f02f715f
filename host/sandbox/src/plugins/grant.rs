//! What a plugin asks for. It is shown and recorded at install, and the plugin is held to it.

use agentprism_core::approval::{quoted, quoted_all};
use serde::{Deserialize, Serialize};

use crate::manifest::{About, Kind};
use crate::{backend, tool};

/// This is stored in the records of installed plugins. So fields may only be added, and a new
/// field's default must grant nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Grant {
    /// The commands that start a backend's agent.
    pub launch: Vec<Vec<String>>,
    /// Other programs that the `launch` commands start.
    pub requires: Vec<String>,
    pub sets: Vec<(String, String)>,
    /// Whether a backend may add arguments to its agent's command for a call. `changes` lists the
    /// variables that it may set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adds_arguments: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// The agent's folders that the plugin itself reads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<String>,
    /// The commands that open a session in a terminal.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub terminal: Vec<Vec<String>>,
    pub default_mode: Option<String>,
    pub full_access_modes: Vec<String>,
    /// The `_meta` keys that need no approval, or `*`.
    pub harmless_meta: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub env: Vec<String>,
    pub hosts: Vec<String>,
    pub commands: Vec<String>,
    pub policy_commands: bool,
    /// The hosts of a backend's providers. `base_urls` lists the variables and files in which the
    /// user can name more.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reaches: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub base_urls: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub harmless_options: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_own_sandbox: bool,
    /// The name of each secret setting, with the variable that holds it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<(String, String)>,
    /// The settings whose values are hosts that the plugin may reach.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_settings: Vec<String>,
}

impl From<&About> for Grant {
    fn from(about: &About) -> Self {
        let mut grant = Self::default();
        for setting in &about.settings {
            match &setting.kind {
                Kind::Secret(variable) => {
                    grant.secrets.push((setting.name.clone(), variable.clone()))
                }
                Kind::Host => grant.host_settings.push(setting.name.clone()),
                Kind::Text => {}
            }
        }
        grant
    }
}

impl From<&backend::BackendPlugin> for Grant {
    fn from(plugin: &backend::BackendPlugin) -> Self {
        let (descriptor, facts) = (plugin.descriptor(), plugin.facts());
        let backend::Descriptor { launch, env, needs, default_mode, full_access_modes, .. } =
            descriptor.clone();
        let of_providers = |part: fn(&backend::Provider) -> &Vec<String>| {
            facts.providers.iter().flat_map(part).cloned()
        };
        let files = facts.base_url_files.iter().map(|file| &file.path);
        Self {
            requires: launch.iter().filter_map(|way| way.requires.clone()).collect(),
            launch: launch.into_iter().map(|way| [vec![way.command], way.args].concat()).collect(),
            sets: env,
            adds_arguments: facts.adds_arguments,
            changes: facts.variables.clone(),
            records: facts.records.clone(),
            terminal: facts.terminal.clone(),
            default_mode,
            full_access_modes,
            harmless_meta: match &descriptor.harmless_meta {
                backend::HarmlessMeta::All => vec!["*".to_owned()],
                backend::HarmlessMeta::Only(keys) => keys.clone(),
            },
            read: needs.read.into_iter().chain(of_providers(|it| &it.read)).collect(),
            write: [needs.write, facts.state.clone()].concat(),
            env: needs.env.into_iter().chain(of_providers(|it| &it.env)).collect(),
            reaches: of_providers(|it| &it.hosts).collect(),
            base_urls: facts.base_url_variables.iter().chain(files).cloned().collect(),
            has_own_sandbox: facts.has_own_sandbox,
            harmless_options: facts.harmless_options.clone(),
            ..(&plugin.about).into()
        }
    }
}

impl From<&tool::ToolPlugin> for Grant {
    fn from(plugin: &tool::ToolPlugin) -> Self {
        let tool::Needs { read, write, hosts, commands, policy_commands } =
            plugin.descriptor.needs.clone();
        Self { read, write, hosts, commands, policy_commands, ..(&plugin.about).into() }
    }
}

impl Grant {
    /// Describes the grant for a person to read.
    pub fn lines(&self) -> Vec<String> {
        self.describe(usize::MAX)
    }

    /// As `lines`, but with one item on each line, so that two grants can be compared.
    pub fn items(&self) -> Vec<String> {
        self.describe(1)
    }

    fn describe(&self, most_on_a_line: usize) -> Vec<String> {
        let mut lines: Vec<_> =
            self.launch.iter().map(|words| format!("start: {}", quoted_all(words))).collect();
        lines.extend(
            self.sets
                .iter()
                .map(|(name, value)| format!("set: {}={}", quoted(name), quoted(value))),
        );
        lines.extend(self.adds_arguments.then(|| "add: any arguments to that command".to_owned()));
        let attach = |words: &Vec<String>| format!("start, when you attach: {}", quoted_all(words));
        lines.extend(self.terminal.iter().map(attach));
        let lists = [
            ("read, and set to anything, the variables", &self.changes[..]),
            ("read the agent's records in", &self.records),
            ("also use the programs", &self.requires),
            ("use by default the mode", self.default_mode.as_slice()),
            ("let scripts set the _meta keys", &self.harmless_meta),
            ("read", &self.read),
            ("write", &self.write),
            ("see the variables", &self.env),
            ("send requests to", &self.hosts),
            ("send requests to the address that you set as", &self.host_settings),
            ("let its agent reach", &self.reaches),
            ("let its agent reach the addresses in", &self.base_urls),
            ("let scripts set the options", &self.harmless_options),
            ("run", &self.commands),
        ];
        for (action, list) in lists {
            let parts = list.chunks(most_on_a_line);
            lines.extend(parts.map(|part| format!("{action}: {}", quoted_all(part))));
        }
        let sandbox = "let its agent make mounts, and use Unix sockets for datagrams";
        lines.extend(self.has_own_sandbox.then(|| sandbox.to_owned()));
        lines.extend(self.secrets.iter().map(|(setting, variable)| {
            format!("read the secret {} from the variable: {}", quoted(setting), quoted(variable))
        }));
        lines.extend(self.policy_commands.then(|| "run: the commands of the policy".to_owned()));
        lines
    }
}
