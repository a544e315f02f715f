//! The vocabulary that the other crates of agentprism share: ids, errors, configuration, and the
//! traits at which the engine meets the agents. This is not a public API.

pub mod access;
pub mod agent;
pub mod approval;
pub mod call;
pub mod checkpoint;
pub mod config;
pub mod consent;
pub mod dialect;
mod error;
pub mod event;
pub mod file;
mod glob;
mod ids;
pub mod isolation;
pub mod json;
pub mod lapse;
pub mod observe;
pub mod paths;
pub mod pause;
mod permission;
pub mod preview;
pub mod redact;
pub mod run;
pub mod schema;
pub mod secrets;
pub mod settings;
pub mod task;
pub mod text;
pub mod time;
pub mod tool;
pub mod transcript;
pub mod usage;
pub mod worktree;

pub use error::{ErrorCode, ErrorKind, MOST_OUTPUT_BYTES, SourceLocation, WorkflowError};
pub use glob::LabelGlob;
pub use ids::{CallIndex, RunId};
