//! Runs the calls of a workflow or a REPL: agents' turns, tools and checkpoints. This is not a
//! public API.
//!
//! The *owner* of the calls, a run or a workspace, decides what is asked and keeps the outcomes.
//! It queues each call in an [`Executor`], starts those that the scheduler lets through, and waits
//! for their news. What must be stored while a call runs reaches the owner through [`Records`].

mod access;
mod call;
mod checkpoint;
mod context;
mod conversation;
mod daily;
mod digest;
mod executor;
mod idle;
mod intervention;
mod keeper;
mod questions;
mod scheduler;
mod spending;
mod steering;
mod tool;
mod tracker;
mod transcript;
mod turn;
pub mod worktree;

pub use crate::call::{CallEnd, CallJob, Earlier, Halt, Turn, Work, Workers};
pub use crate::checkpoint::pause_for;
pub use crate::context::{Context, Owner, OwnerKind, Records, TurnId};
pub use crate::conversation::{Lost, Relation, TurnEnd, TurnLink};
pub use crate::daily::DailySpend;
pub use crate::executor::{Executor, Finished, Woken};
pub use crate::scheduler::{Slots, Ticket};
pub use crate::spending::{Nest, Spending};
pub use crate::tracker::News;
