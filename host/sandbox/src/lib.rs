//! Contains what agentprism does not trust: scripts and plugins as WebAssembly components, and
//! agents as guarded and confined processes. This is not a public API.

pub mod backend;
pub mod builtin;
mod compiler;
pub mod confine;
mod limits;
pub mod plugins;
pub mod process;
pub mod script;
#[cfg(target_os = "linux")]
mod stacks;
mod ticker;
pub mod tool;
mod wasi;

pub use compiler::{Sandbox, SandboxError};
pub use limits::{GuestLimits, Trap};
