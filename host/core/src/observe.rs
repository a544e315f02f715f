//! What an execution tells an exporter of telemetry.

use std::sync::Arc;

use serde_json::Value;

use crate::CallIndex;
use crate::event::Event;

/// A callback that is told of things in the order that they happen. It runs on the run's own tasks,
/// so it must never block.
pub type Observer = Arc<dyn Fn(Observation) + Send + Sync>;

/// One thing that an [`Observer`] is told. Its contents are neither truncated nor redacted.
#[derive(Clone, Copy)]
pub enum Observation<'a> {
    Event(&'a Event),
    /// An agent's prompt, or a tool's input as JSON. It is sent after the call's start event.
    Input(CallIndex, &'a str),
    /// A call's result as JSON. It is sent before the call's end event.
    Result(CallIndex, &'a str),
    /// The id of the session that is about to get the call's prompt.
    Session(CallIndex, &'a str),
    /// ACP's `tool_call` or `tool_call_update`, from the call's agent.
    ToolUpdate(CallIndex, &'a Value),
}
