//! Contains what agentprism does not trust: scripts and plugins as WebAssembly components, and
//! agents as guarded processes. This is not a public API.

pub mod backend;
pub mod builtin;
mod compiler;
mod limits;
pub mod process;
pub mod script;
mod ticker;

pub use compiler::{Sandbox, SandboxError};
pub use limits::{GuestLimits, Trap};
