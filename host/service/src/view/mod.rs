//! Runs as callers see them. These shapes are the JSON of `--json` and of the MCP tool.

mod board;
mod call_detail;
mod catalog;
mod checkup;
mod events;
mod failures;
mod finding;
mod isolation;
mod listing;
mod log_tail;
mod outcome;
mod page;
pub(crate) mod readable;
mod reuse;
mod snapshot;
mod validation;
mod worktrees;

pub use self::board::Board;
pub use self::call_detail::CallDetail;
pub use self::catalog::{HarnessModels, HarnessOptions, ModelFilter, choices};
pub use self::checkup::{Age, Checkup, Safeguards};
pub use self::validation::{CallGroup, DryRun, Parse, SeenCall, SeenCheckpoint, Validation};
pub(crate) use self::worktrees::listed as listed_worktrees;
pub use events::{EventLine, EventPage};
pub use failures::Failures;
pub use finding::{Finding, FindingKind};
pub use isolation::{Comparison, IsolationReport, IsolationStatus, answer_text};
pub use listing::{RunCard, RunSummary};
pub use log_tail::LogTail;
pub use outcome::{Cap, FailedCall, NestedRun, Outcome, PendingCheckpoint, Rejection};
pub use page::ResultPage;
pub use reuse::ReuseReport;
pub use snapshot::{CallCounts, CallView, Snapshot, SnapshotFilter};
