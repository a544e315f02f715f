//! The backend for pi, through `agentprism pi-acp`.

use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Failure, FailureKind, Launch, Reply, RpcError, Settings, standard,
};

struct Pi;

impl Backend for Pi {
    fn describe() -> Descriptor {
        let server = || Launch::new("agentprism", &["pi-acp"]);
        Descriptor::new("pi")
            .launch_with(server().requiring("pi"))
            .launch_with(server().requiring("npx").downloading())
            .install("npm install -g @earendil-works/pi-coding-agent")
            .auth_method("pi-login", None, "run `pi` and type /login")
            .auth_method("anthropic-api-key", Some("ANTHROPIC_API_KEY"), "set ANTHROPIC_API_KEY")
            .auth_method("openai-api-key", Some("OPENAI_API_KEY"), "set OPENAI_API_KEY")
            .with_output_tool()
            .needs(&["~/.pi"], &["PI_*", "ANTHROPIC_*", "OPENAI_*", "OPENROUTER_*", "GEMINI_*"])
            .settings(&["~/.pi/agent/settings.json", "~/.pi/agent/extensions/"])
    }

    fn answer(_settings: &Settings, reply: Reply) -> Result<Answer, Failure> {
        let resets_at = reply.response.as_ref().err().and_then(|e| e.data["resetsAt"].as_u64());
        standard::answer::<Self>(reply).map_err(|failure| Failure { resets_at, ..failure })
    }

    fn classify(error: &RpcError) -> FailureKind {
        match error.data["errorKind"].as_str() {
            Some("usage_limit" | "billing_error") => FailureKind::Quota,
            Some("rate_limit" | "server_error") => FailureKind::Passing,
            Some("context_overflow") => FailureKind::ContextOverflow,
            Some("agent_exited") => FailureKind::Crash,
            _ => standard::classify(error),
        }
    }
}

agentprism_plugin_api::export_backend!(Pi);
