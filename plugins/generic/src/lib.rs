//! The backend for any agent that speaks standard ACP. The user names its command.

use agentprism_plugin_api::backend::{Backend, Descriptor, HarmlessMeta, Sharing};

struct Generic;

impl Backend for Generic {
    fn describe() -> Descriptor {
        Descriptor {
            // An unknown agent may keep one list of tools for all of its sessions.
            sharing: Sharing::ExclusiveTools,
            wants_output_tool: true,
            harmless_meta: HarmlessMeta::All,
            ..Descriptor::new("generic")
        }
    }
}

agentprism_plugin_api::export_backend!(Generic);
