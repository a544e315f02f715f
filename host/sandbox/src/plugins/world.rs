//! Tells which world a component is for, and whether this host serves that version of it.

use std::fmt;

use serde::{Deserialize, Serialize};
use wasmtime::component::Component;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum World {
    Backend,
    Tool,
}

impl fmt::Display for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl World {
    /// The versions of the world's WIT package that this host serves. A released version is never
    /// removed.
    fn versions(self) -> &'static [&'static str] {
        match self {
            Self::Backend | Self::Tool => &["0.1.0"],
        }
    }

    pub(super) fn of(component: &Component) -> Result<Self, String> {
        let kind = component.component_type();
        let found = kind.exports(component.engine()).find_map(|(name, _)| {
            match name.split_once('@').unwrap_or((name, "no version")) {
                ("agentprism:backend/driver", version) => Some((Self::Backend, version)),
                ("agentprism:tool/tools", version) => Some((Self::Tool, version)),
                _ => None,
            }
        });
        let (world, version) =
            found.ok_or("it exports neither the backend world nor the tool world")?;
        if !world.versions().contains(&version) {
            let served = world.versions().join(", ");
            return Err(format!(
                "it was built for agentprism:{world}@{version}, and this agentprism serves \
                 agentprism:{world}@{served}. Upgrade agentprism, or build the plugin for that version"
            ));
        }
        Ok(world)
    }
}
