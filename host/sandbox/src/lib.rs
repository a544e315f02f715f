//! Runs scripts and plugins, which agentprism does not trust, as WebAssembly components. This is
//! not a public API.

pub mod backend;
pub mod builtin;
mod cache;
mod compiler;
mod limits;
pub mod manifest;
pub mod plugins;
pub mod script;
#[cfg(target_os = "linux")]
mod stacks;
mod ticker;
pub mod tool;
mod wasi;
mod web;

pub use compiler::{Sandbox, SandboxError};
pub use limits::{GuestLimits, Trap};
