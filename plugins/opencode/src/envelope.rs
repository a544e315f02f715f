//! What the bridge must know of a session, and OpenCode's ACP side would not pass on: its instructions,
//! and its server for answers. It goes as the last block of each prompt, and the bridge takes it out.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};

use agentprism_plugin_api::backend::Settings;
use serde_json::{Value, json};

thread_local! {
    /// The `Envelope` of `js/ambient.d.ts`.
    static ENVELOPE: RefCell<Value> = RefCell::new(json!({"output": null, "system": null}));
}

/// Calls with one schema get one name for their tool, so that their requests start alike.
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

/// `params` are those that open the session. The host's server for answers is the last.
pub fn take_server(settings: &Settings, params: &mut Value) {
    let Some(tool) = &settings.output_tool else { return };
    let server = params["mcpServers"].as_array_mut().and_then(Vec::pop).unwrap_or_default();
    let output = json!({"name": tool.server, "url": server["url"]});
    ENVELOPE.with_borrow_mut(|envelope| envelope["output"] = output);
}

/// Every prompt gets one, so no text of the user's can pass for it.
pub fn add_to(params: &mut Value) {
    let text = ENVELOPE.with_borrow(|envelope| format!("agentprism:{envelope}"));
    if let Some(blocks) = params["prompt"].as_array_mut() {
        blocks.push(json!({"type": "text", "text": text}));
    }
}
