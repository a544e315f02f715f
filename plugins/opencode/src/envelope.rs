//! The envelope carries what the bridge must know of a session and OpenCode's ACP side would not
//! pass on: the session's instructions, and its server for answers. It is sent as the last block of
//! each prompt, and the bridge takes it out.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};

use agentprism_plugin_api::backend::Settings;
use serde_json::{Value, json};

thread_local! {
    /// The `Envelope` of `js/ambient.d.ts`.
    static ENVELOPE: RefCell<Value> = RefCell::new(json!({"output": null, "system": null}));
}

/// Moves the instructions into the envelope, and names the answer tool after its schema. Calls with
/// the same schema then have the same tool, so that their requests start alike and share a prompt
/// cache.
pub fn take_settings(settings: &mut Settings) {
    if settings.base_instructions.is_none() {
        let system = json!(settings.developer_instructions.take());
        ENVELOPE.with_borrow_mut(|envelope| envelope["system"] = system);
    }
    if let (Some(tool), Some(schema)) = (&mut settings.output_tool, &settings.schema) {
        let mut hasher = DefaultHasher::new();
        schema.given.to_string().hash(&mut hasher);
        tool.server = format!("structured_output_{:016x}", hasher.finish());
    }
}

/// Moves the host's server for answers from the `params` that open the session into the envelope.
/// That server is the last in the list.
pub fn take_server(settings: &Settings, params: &mut Value) {
    let Some(tool) = &settings.output_tool else { return };
    let server = params["mcpServers"].as_array_mut().and_then(Vec::pop).unwrap_or_default();
    let output = json!({"name": tool.server, "url": server["url"]});
    ENVELOPE.with_borrow_mut(|envelope| envelope["output"] = output);
}

/// Appends the envelope. Every prompt gets one, so that the user's text is never the last block and
/// cannot be mistaken for it.
pub fn add_to(params: &mut Value) {
    let text = ENVELOPE.with_borrow(|envelope| format!("agentprism:{envelope}"));
    if let Some(blocks) = params["prompt"].as_array_mut() {
        blocks.push(json!({"type": "text", "text": text}));
    }
}
