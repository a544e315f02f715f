//! What a plugin asks for. It is shown and recorded at install, and the plugin is held to it.

use agentprism_core::approval::{quoted, quoted_all};
use serde::{Deserialize, Serialize};

use crate::{backend, tool};

/// Users' records hold this, so a field is only ever added, and its default grants nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Grant {
    /// The commands that start a backend's agent.
    pub launch: Vec<Vec<String>>,
    /// Other programs that those start.
    pub requires: Vec<String>,
    pub sets: Vec<(String, String)>,
    /// What a backend may change for each call: the command's arguments, and these variables.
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
}

impl From<&backend::BackendPlugin> for Grant {
    fn from(plugin: &backend::BackendPlugin) -> Self {
        let (descriptor, facts) = (plugin.descriptor(), plugin.facts());
        let backend::Descriptor { launch, env, needs, default_mode, full_access_modes, .. } =
            descriptor.clone();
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
            read: needs.read,
            write: needs.write,
            env: needs.env,
            ..Self::default()
        }
    }
}

impl From<&tool::Descriptor> for Grant {
    fn from(descriptor: &tool::Descriptor) -> Self {
        let tool::Needs { read, write, hosts, commands, policy_commands } =
            descriptor.needs.clone();
        Self { read, write, hosts, commands, policy_commands, ..Self::default() }
    }
}

impl Grant {
    /// For a person to read.
    pub fn lines(&self) -> Vec<String> {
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
            ("run", &self.commands),
        ];
        let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
        lines.extend(lists.map(|(action, list)| format!("{action}: {}", quoted_all(list))));
        lines.extend(self.policy_commands.then(|| "run: the commands of the policy".to_owned()));
        lines
    }
}
