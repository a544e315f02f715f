//! The `[mcp]` and `[daemon]` tables.

use serde::Deserialize;

use super::{ConfigError, Environment};

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpConfig {
    pub tool_schema: ToolSchema,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolSchema {
    #[default]
    Flat,
    Union,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DaemonConfig {
    /// The HTTP port. If it is 0 or already taken, the daemon uses any free port.
    pub port: u16,
    /// With 0, the daemon never exits by itself.
    pub idle_ms: u64,
    pub session_ms: u64,
    pub allowed_origins: Vec<String>,
}

impl Default for DaemonConfig {
    fn default() -> Self {
        Self { port: 29888, idle_ms: 900_000, session_ms: 300_000, allowed_origins: Vec::new() }
    }
}

impl DaemonConfig {
    pub(super) fn with_environment(self, env: &Environment) -> Result<Self, ConfigError> {
        let origins = env.text("AGENTPRISM_DAEMON_ALLOWED_ORIGINS")?;
        let origins =
            origins.map(|list| list.split(',').map(|one| one.trim().to_owned()).collect());
        Ok(Self {
            port: env.number("AGENTPRISM_DAEMON_PORT")?.unwrap_or(self.port),
            idle_ms: env.number("AGENTPRISM_DAEMON_IDLE_TTL_MS")?.unwrap_or(self.idle_ms),
            session_ms: env
                .positive("AGENTPRISM_SESSION_TTL_MS")?
                .map_or(self.session_ms, |ms| ms.get() as u64),
            allowed_origins: origins.unwrap_or(self.allowed_origins),
        })
    }
}
