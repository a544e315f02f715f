//! Runs coding agents, and durable workflows of them, from Rust.
//!
//! ```no_run
//! use agentprism_sdk::{Client, Error};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Verdict {
//!     safe: bool,
//! }
//!
//! fn main() -> Result<(), Error> {
//!     agentprism_sdk::serve_helper();
//!     review()
//! }
//!
//! #[tokio::main]
//! async fn review() -> Result<(), Error> {
//!     let client = Client::builder().build()?;
//!     let reply = client.agent("codex").returning::<Verdict>().ask("Is this change safe?").await?;
//!     println!("safe: {}, for ${}", reply.value.safe, reply.usage.cost);
//!     client.shutdown().await;
//!     Ok(())
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Ask one agent, or hold a session | [`Client::agent`] |
//! | Validate, run, watch, pause and resume a workflow | [`Client::workflow`], [`Client::run`], [`Client::resume`] |
//! | Try another model on one call of a run | [`Client::isolate`] |
//! | Follow what agents are doing | [`Client::events`] |
//! | List models, log in, set a provider, list stored sessions | [`Client::backend`] |
//! | Answer questions, or make the calls yourself | [`ClientBuilder`] |
//!
//! Agents' requests for permission are denied unless you give [`ClientBuilder::permissions`] a
//! resolver. A run can complete though some of its work failed, so check [`Outcome::is_success`].
//!
//! A client shares its configuration, policy and store with the `agentprism` command. It needs a
//! Tokio runtime with I/O and time enabled.

#![warn(missing_docs, missing_debug_implementations)]

mod agent;
mod backend;
mod client;
mod convert;
mod error;
mod events;
mod helper;
mod hooks;
mod isolation;
mod outcome;
mod prompt;
mod reply;
mod run;
mod run_event;
mod runner;
mod session;
mod transcript;
mod validation;
mod workflow;

pub use crate::agent::{Agent, Effort};
pub use crate::backend::{
    AuthMethod, AuthState, Backend, Choices, Login, Provider, SessionPage, StoredSession,
};
pub use crate::client::{Client, ClientBuilder};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::events::{AgentEvent, AgentEventKind, Events};
pub use crate::helper::serve_helper;
pub use crate::hooks::{
    Approver, Checkpoint, CheckpointHandler, CheckpointKind, ClientRequest, Form, Permission,
    PermissionOption, PermissionRequest, PermissionResolver, RequestHandler, Terms,
};
pub use crate::isolation::{
    Answer, CallSelector, Comparison, Divergence, Isolation, IsolationReport, IsolationStatus,
};
pub use crate::outcome::{
    FailedCall, Failures, Lapse, Outcome, PendingCheckpoint, RunSummary, Status, Worktree,
};
pub use crate::prompt::Prompt;
pub use crate::reply::{Reply, Usage};
pub use crate::run::{CallSession, PendingPermission, Run};
pub use crate::run_event::{RunEvent, RunEventKind};
pub use crate::runner::{AgentRunner, Call, CallFailure};
pub use crate::session::{Session, Steering};
pub use crate::transcript::{TranscriptEntry, TranscriptEntryKind, TranscriptPage};
pub use crate::validation::Validation;
pub use crate::workflow::{Limits, Resume, Script, Workflow};

/// A `Debug` that shows none of the fields, which hold trait objects or secrets.
macro_rules! opaque_debug {
    ($($name:ident $(<$parameter:ident>)?),+) => {$(
        impl$(<$parameter>)? std::fmt::Debug for $name$(<$parameter>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}

opaque_debug!(
    Agent<T>,
    Backend,
    Call,
    Client,
    ClientBuilder,
    Events<T>,
    Login,
    Provider,
    Resume,
    Run,
    Session<T>,
    Workflow
);
