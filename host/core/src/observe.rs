//! What an execution tells an exporter of telemetry.

use std::sync::Arc;

use serde_json::Value;

use crate::CallIndex;
use crate::event::Event;

/// It is called in the order that things happen, on the run's own tasks, so it must never wait.
pub type Observer = Arc<dyn Fn(Observation) + Send + Sync>;

/// Whole, and not redacted.
#[derive(Clone, Copy)]
pub enum Observation<'a> {
    Event(&'a Event),
    /// An agent's prompt, or a tool's input as JSON. It follows the call's start.
    Input(CallIndex, &'a str),
    /// As JSON. It comes before the call's end.
    Result(CallIndex, &'a str),
    /// The id of the session that is about to get the call's prompt.
    Session(CallIndex, &'a str),
    /// ACP's `tool_call` or `tool_call_update`, from the call's agent.
    ToolUpdate(CallIndex, &'a Value),
}
