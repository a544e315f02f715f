//! The backend for OpenCode, through `opencode acp`.
//!
//! OpenCode passes on a provider's error without its status, so only the words tell one from another.

use agentprism_plugin_api::backend::{
    Backend, Descriptor, FailureKind, RpcError, Sharing, standard,
};

/// In order, since a spent quota may also be called a rate limit.
const PHRASES: [(FailureKind, &[&str]); 4] = [
    (
        FailureKind::Quota,
        &["usage limit", "current quota", "insufficient", "credit balance", "billing"],
    ),
    (FailureKind::ContextOverflow, &["context window", "context length", "prompt is too long"]),
    (FailureKind::Login, &["401", "unauthorized", "api key", "api-key", "authentication"]),
    (
        FailureKind::Passing,
        &[
            "429",
            "500",
            "502",
            "503",
            "504",
            "529",
            "rate limit",
            "too many requests",
            "overloaded",
            "exhausted",
            "unavailable",
            "server error",
            "gateway",
            "connection",
            "connect to",
            "timed out",
        ],
    ),
];

struct OpenCode;

impl Backend for OpenCode {
    fn describe() -> Descriptor {
        Descriptor::new("opencode")
            .launch("opencode", &["acp"])
            .install("npm install -g opencode-ai")
            .env("XDG_DATA_HOME", "${AGENTPRISM_OPENCODE_DATA_ROOT}/data")
            .env("XDG_STATE_HOME", "${AGENTPRISM_OPENCODE_DATA_ROOT}/state")
            .env("XDG_CACHE_HOME", "${AGENTPRISM_OPENCODE_DATA_ROOT}/cache")
            // Otherwise it pays a model to name each session.
            .env("OPENCODE_CONFIG_CONTENT", r#"{"agent":{"title":{"disable":true}}}"#)
            .default_mode("build")
            .auth_method("opencode-login", None, "run `opencode auth login`")
            // A session's MCP servers reach every session in its folder, even after it has closed.
            .sharing(Sharing::ExclusiveTools)
            .with_output_tool()
            .needs(
                &[
                    "~/.local/share/opencode",
                    "~/.local/state/opencode",
                    "~/.cache/opencode",
                    "~/.config/opencode",
                ],
                &["OPENCODE_*", "ANTHROPIC_*", "OPENAI_*", "OPENROUTER_*", "GEMINI_*"],
            )
            // It does not start unless these exist.
            .settings(&[
                "~/.config/opencode/",
                "~/.config/opencode/.gitignore",
                ".opencode/.gitignore",
            ])
    }

    fn classify(error: &RpcError) -> FailureKind {
        match error.data["errorName"].as_str() {
            Some("ProviderAuthError") => FailureKind::Login,
            Some("ContextOverflowError") => FailureKind::ContextOverflow,
            Some("MessageOutputLengthError") => FailureKind::Truncated,
            Some("APIError") => {
                let message = error.message.to_lowercase();
                let found =
                    PHRASES.iter().find(|(_, all)| all.iter().any(|phrase| says(&message, phrase)));
                found.map_or(FailureKind::Other, |(kind, _)| *kind)
            }
            _ => standard::classify(error),
        }
    }
}

/// Not inside a longer word or number, as 500 is in "at most 15000 tokens".
fn says(message: &str, phrase: &str) -> bool {
    message.match_indices(phrase).any(|(at, _)| {
        !message[..at].ends_with(char::is_alphanumeric)
            && !message[at + phrase.len()..].starts_with(char::is_numeric)
    })
}

agentprism_plugin_api::export_backend!(OpenCode);
