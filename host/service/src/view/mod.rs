//! Runs as callers see them. These shapes are the JSON of `--json` and of the MCP tool.

mod outcome;
mod page;
mod preview;
mod snapshot;

pub use outcome::{FailedCall, Outcome, Rejection};
pub use page::ResultPage;
pub use preview::LogTail;
pub use snapshot::{CallView, Snapshot, SnapshotFilter};
