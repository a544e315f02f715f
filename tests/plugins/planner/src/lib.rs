//! OpenCode as a planner: it starts in plan mode, and every prompt carries one more rule.

use agentprism_plugin_api::backend::{
    Backend, Descriptor, FailureKind, RpcError, Settings, Sharing, standard,
};
use agentprism_plugin_api::serde_json::Value;

struct Plugin;

impl Backend for Plugin {
    fn describe() -> Descriptor {
        Descriptor::new("planner")
            .launch("opencode", &["acp"])
            .install("npm install -g opencode-ai")
            .default_mode("plan")
            // One session of this agent sees the MCP servers of the others in its process.
            .sharing(Sharing::ExclusiveTools)
            .with_output_tool()
    }

    fn prepare_prompt(settings: &Settings, params: &mut Value) {
        standard::append_text(params, "Name each file that your plan would change.");
        standard::request_schema(settings, params);
    }

    fn classify(error: &RpcError) -> FailureKind {
        if error.to_string().contains("quota") {
            // The run pauses, and loses nothing.
            FailureKind::Quota
        } else {
            standard::classify(error)
        }
    }
}

agentprism_plugin_api::export_backend!(Plugin);
