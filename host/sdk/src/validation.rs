//! What checking a script found.

use serde::Deserialize;
use serde_json::Value;

/// The errors and warnings that [`Workflow::validate`](crate::Workflow::validate) found.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Validation {
    /// What would go wrong in a run. A valid script has none.
    pub errors: Vec<String>,
    /// What may be a mistake.
    pub warnings: Vec<String>,
    /// The whole report, as `agentprism validate --json` prints it.
    #[serde(skip)]
    pub json: Value,
}
