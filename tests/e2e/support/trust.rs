//! Worlds with a policy, with plugins, and with backends that their scripts declare.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Ran, SCRIPT, TEST_AGENT, World, repository_file};

pub const TRUST: &str = "AGENTPRISM_ALLOW_SCRIPT_BACKENDS";
const BACKENDS: [&str; 7] = ["test", "claude", "codex", "copilot", "gemini", "opencode", "pi"];

/// The path of a prebuilt test plugin, which may have been built for an earlier release.
pub fn fixture(name: &str) -> PathBuf {
    repository_file(&format!("tests/fixtures/plugins/{name}"))
}

/// The approval ids in a message, where each appears as `(approval ID)`.
pub fn approval_ids(message: &str) -> Vec<&str> {
    message.split("(approval ").skip(1).map(|rest| rest.split(')').next().unwrap()).collect()
}

/// A script that makes each call in turn, and returns its result or its error's code and message.
pub fn attempts(calls: &[impl AsRef<str>]) -> String {
    let attempt = |call: &str| {
        format!("await {call}.catch((error) => `${{error.code}}: ${{error.message}}`)")
    };
    format!(
        "return [{}]",
        calls.iter().map(|call| attempt(call.as_ref())).collect::<Vec<_>>().join(",\n")
    )
}

impl World {
    /// Writes a configuration whose `[policy]` table has these lines. The configuration also points
    /// every backend at the test agent, since the `strict` profile refuses the usual variables.
    pub fn with_policy(self, policy: &str) -> Self {
        let backends =
            BACKENDS.map(|name| format!("backends.{name}.command = '{TEST_AGENT}'\n")).concat();
        let without = |world: Self, name: &&str| {
            world.without(&format!("AGENTPRISM_{}_ACP_CMD", name.to_uppercase()))
        };
        let world = BACKENDS.iter().fold(self.without("AGENTPRISM_BACKENDS"), without);
        world.env("PATH", "/usr/bin:/bin").with_config(&format!("{backends}[policy]\n{policy}"))
    }

    /// Makes Copilot the default backend, since it accepts `readOnly` even on a system that cannot
    /// confine.
    pub fn with_read_only_default(self) -> Self {
        self.env("AGENTPRISM_DEFAULT_BACKEND", "copilot")
    }

    /// Makes the test agent the only program on `PATH`, under this name.
    pub fn with_agent_named(self, name: &str) -> Self {
        let folder = self.path("programs");
        fs::create_dir_all(&folder).unwrap();
        symlink(TEST_AGENT, folder.join(name)).unwrap();
        self.env("PATH", folder.display())
    }

    /// Copies a test plugin into the project, and returns its file name. Each of `changes` replaces
    /// a text in the plugin's bytes with another of the same length.
    pub fn copy_plugin(&self, name: &str, changes: &[(&str, &str)]) -> String {
        let file = format!("{name}.wasm");
        let mut bytes = fs::read(fixture(&file)).unwrap();
        for (old, new) in changes {
            let places: Vec<_> =
                (0..bytes.len()).filter(|&at| bytes[at..].starts_with(old.as_bytes())).collect();
            assert!(!places.is_empty(), "{old}");
            places
                .into_iter()
                .for_each(|at| bytes[at..at + old.len()].copy_from_slice(new.as_bytes()));
        }
        self.write(&file, bytes);
        file
    }

    #[track_caller]
    pub fn with_plugin(self, name: &str, changes: &[(&str, &str)]) -> Self {
        let file = self.copy_plugin(name, changes);
        let ran = self.cli(&["plugin", "install", &file, "--yes"]);
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        fs::remove_file(self.project().join(file)).unwrap();
        self
    }

    /// Writes a script that declares the backend `mine`, and returns its text.
    pub fn declare(&self, backend: &Value, body: &str) -> String {
        let backends = json!({"mine": backend});
        let script = format!(
            "export const meta = {{ name: 'n', description: 'd', backends: {backends} }};\n{body}"
        );
        self.write(SCRIPT, &script);
        script
    }

    pub fn run_script(&self, flags: &[&str]) -> Ran {
        self.cli(&[&["run", SCRIPT, "--json"], flags].concat())
    }

    /// The newest run's grants or denials.
    pub fn decisions(&self, granted: bool) -> Value {
        let events = self.events().into_iter().map(|mut line| line["event"].take());
        events.filter(|event| event["type"] == "policy" && event["granted"] == granted).collect()
    }
}
