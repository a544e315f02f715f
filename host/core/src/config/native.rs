//! The `[native_tools.NAME]` tables.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NativeTool {
    /// A shared library.
    pub path: String,
    pub sha256: String,
}
