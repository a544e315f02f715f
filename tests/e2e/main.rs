//! Tests of the `agentprism` binary, as its users run it.
//!
//! Each has its own home and project, an empty environment, and the test agent behind every
//! backend.

mod agents;
mod checkpoints;
mod claude;
mod cli;
mod config;
mod control;
mod crash;
mod errors;
mod events;
mod language;
mod mcp;
mod pauses;
mod processes;
mod resume;
mod reuse;
mod sandbox;
mod schemas;
mod store;
mod support;
mod worktrees;
