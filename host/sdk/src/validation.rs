//! What checking a script found.

use serde::Deserialize;
use serde_json::Value;

/// From [`Workflow::validate`](crate::Workflow::validate).
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Validation {
    /// What would go wrong in a run. A valid script has none.
    pub errors: Vec<String>,
    /// What may be a mistake.
    pub warnings: Vec<String>,
    /// All of it, as `agentprism validate --json` prints it.
    #[serde(skip)]
    pub json: Value,
}
