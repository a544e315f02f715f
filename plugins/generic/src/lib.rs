//! The backend for any agent that speaks standard ACP. The user names its command.

use agentprism_plugin_api::backend::{Backend, Descriptor, HarmlessMeta, Sharing};

struct Generic;

impl Backend for Generic {
    fn describe() -> Descriptor {
        // An unknown agent may keep one list of tools for all of its sessions.
        let generic = Descriptor::new("generic")
            .sharing(Sharing::ExclusiveTools)
            .with_output_tool()
            .full_access_modes(&["agent-full-access", "bypassPermissions", "full-access", "yolo"]);
        Descriptor { harmless_meta: HarmlessMeta::All, ..generic }
    }
}

agentprism_plugin_api::export_backend!(Generic);
