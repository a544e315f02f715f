//! The components that ship inside the binary. `cargo xtask components` builds them.

use std::sync::OnceLock;

use sha2::{Digest, Sha256};

/// The backend of a run that names none.
pub const DEFAULT_BACKEND: &str = "claude";

/// The backends that are tried last when a default backend is chosen.
pub const LAST_RESORTS: [&str; 2] = ["copilot", "gemini"];

pub static SCRIPT_RUNTIME: Builtin =
    Builtin::new("quickjs", include_bytes!("../components/quickjs.wasm"));

/// The plugin for a backend that has no plugin of its own.
pub static GENERIC: Builtin = Builtin::new("generic", include_bytes!("../components/generic.wasm"));

/// The vendors' plugins. Each is also a backend of the same name.
pub static VENDORS: [Builtin; 6] = [
    Builtin::new("claude", include_bytes!("../components/claude.wasm")),
    Builtin::new("codex", include_bytes!("../components/codex.wasm")),
    Builtin::new("copilot", include_bytes!("../components/copilot.wasm")),
    Builtin::new("gemini", include_bytes!("../components/gemini.wasm")),
    Builtin::new("opencode", include_bytes!("../components/opencode.wasm")),
    Builtin::new("pi", include_bytes!("../components/pi.wasm")),
];

pub static WORKSPACE: Builtin =
    Builtin::new("workspace", include_bytes!("../components/workspace.wasm"));

pub fn backends() -> impl Iterator<Item = &'static Builtin> {
    VENDORS.iter().chain([&GENERIC])
}

/// OpenTelemetry's name for the maker of the models that a backend or a provider stands for.
pub fn maker_of(name: &str) -> &str {
    match name {
        "claude" => "anthropic",
        "codex" => "openai",
        "gemini" | "google" => "gcp.gemini",
        other => other,
    }
}

pub struct Builtin {
    pub name: &'static str,
    pub bytes: &'static [u8],
    sha256: OnceLock<String>,
}

impl PartialEq for Builtin {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Builtin {
    const fn new(name: &'static str, bytes: &'static [u8]) -> Self {
        Self { name, bytes, sha256: OnceLock::new() }
    }

    pub fn sha256(&self) -> &str {
        self.sha256.get_or_init(|| hex::encode(Sha256::digest(self.bytes)))
    }
}
