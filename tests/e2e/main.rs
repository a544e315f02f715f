//! Tests of the `agentprism` binary, as its users run it.
//!
//! Each has its own home and project, an empty environment, and the test agent behind every
//! backend.

mod agents;
mod auth;
mod checkpoints;
mod children;
mod claude;
mod cli;
mod codex;
mod compat;
mod config;
mod control;
mod crash;
mod daemon;
mod daemon_http;
mod daemon_load;
mod doctor;
mod errors;
mod events;
mod failures;
mod handlers;
mod inputs;
mod language;
mod library;
mod mcp;
mod mcp_hosts;
mod mcp_input;
mod mcp_skill;
mod output_tool;
mod pauses;
mod permissions;
mod processes;
mod resume;
mod reuse;
mod sandbox;
mod schemas;
mod sessions;
mod store;
mod support;
mod time_limits;
mod timers;
mod validate;
mod worktrees;
