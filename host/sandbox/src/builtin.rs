//! The components that ship inside the binary. `cargo xtask components` builds them.

use std::sync::OnceLock;

use sha2::{Digest, Sha256};

/// The backend of a run that names none.
pub const DEFAULT_BACKEND: &str = "claude";

/// Backend names that always route, so that `codex/…` is never taken for a model of another
/// backend. One with no plugin of its own uses the generic plugin and needs a command.
pub const BACKEND_NAMES: [&str; 4] = ["claude", "codex", "opencode", "pi"];

pub static SCRIPT_RUNTIME: Builtin =
    Builtin::new("quickjs", include_bytes!("../components/quickjs.wasm"));

pub static GENERIC: Builtin = Builtin::new("generic", include_bytes!("../components/generic.wasm"));

static CLAUDE: Builtin = Builtin::new("claude", include_bytes!("../components/claude.wasm"));

pub static BACKENDS: [&Builtin; 2] = [&CLAUDE, &GENERIC];

pub struct Builtin {
    pub name: &'static str,
    pub bytes: &'static [u8],
    sha256: OnceLock<String>,
}

impl Builtin {
    const fn new(name: &'static str, bytes: &'static [u8]) -> Self {
        Self { name, bytes, sha256: OnceLock::new() }
    }

    pub fn sha256(&self) -> &str {
        self.sha256.get_or_init(|| hex::encode(Sha256::digest(self.bytes)))
    }
}
