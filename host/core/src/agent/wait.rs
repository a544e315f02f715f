//! Why a turn that has been started is still waiting to be sent to its agent.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Wait {
    Memory,
    Sessions,
    RateLimit,
    Cache,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "waiting for memory for another session",
            Self::Sessions => "waiting for a free session (limits.sessions)",
            Self::RateLimit => "waiting after its backend's rate limit or outage",
            Self::Cache => "waiting for another call to fill the prompt cache",
        })
    }
}
