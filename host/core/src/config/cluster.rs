//! The `[cluster]` table.

use std::time::Duration;

use serde::Deserialize;

const LEAST_TIMEOUT_MS: u64 = 3000;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    /// This and `namespace` take precedence over Temporal's own variables and configuration file.
    pub address: Option<String>,
    pub namespace: Option<String>,
    /// The cluster's name. Owners and workers find each other only if they use the same name.
    pub name: String,
    pub git_remote: Option<String>,
    pub accept_plaintext: bool,
    timeout_ms: u64,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            address: None,
            namespace: None,
            name: "default".to_owned(),
            git_remote: None,
            accept_plaintext: false,
            timeout_ms: 60_000,
        }
    }
}

impl ClusterConfig {
    /// How long the server or a worker may be silent before it counts as gone.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    pub(super) fn checked(mut self) -> Result<Self, String> {
        let texts = [
            ("address", self.address.as_mut()),
            ("namespace", self.namespace.as_mut()),
            ("name", Some(&mut self.name)),
            ("git_remote", self.git_remote.as_mut()),
        ];
        for (key, text) in texts.into_iter().filter_map(|(key, text)| Some((key, text?))) {
            *text = text.trim().to_owned();
            if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
                return Err(format!(
                    "cluster.{key} must be one line that is not blank, and does not start with -"
                ));
            }
        }
        if !super::is_plugin_name(&self.name) {
            return Err(format!("cluster.name: {}", super::PLUGIN_NAME_RULE));
        }
        if !(LEAST_TIMEOUT_MS..=86_400_000).contains(&self.timeout_ms) {
            return Err(format!(
                "cluster.timeout_ms is in milliseconds, from {LEAST_TIMEOUT_MS} up to a day"
            ));
        }
        Ok(self)
    }
}
