//! Tests of the `agentprism` binary, as its users run it.
//!
//! Each has its own home and project, an empty environment, and the test agent behind every
//! backend.

mod agents;
mod claude;
mod cli;
mod config;
mod errors;
mod language;
mod mcp;
mod processes;
mod sandbox;
mod schemas;
mod store;
mod support;
