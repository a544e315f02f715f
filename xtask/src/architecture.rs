//! Checks the invariants of `docs/architecture.md`.

use walkdir::WalkDir;

use crate::workspace::{cargo, members, output, read_toml, root};

/// Each crate of `host/`, and those of the others that it may depend on.
const LAYERS: [(&str, &[&str]); 20] = [
    ("core", &[]),
    ("sandbox", &["core"]),
    ("process", &["core"]),
    ("store", &["core"]),
    ("git", &["core"]),
    ("calls", &["core", "git", "store"]),
    ("engine", &["core", "git", "sandbox", "store", "calls"]),
    ("repl", &["core", "sandbox", "store", "calls", "engine"]),
    ("agents", &["core", "sandbox", "process"]),
    ("tools", &["core", "git", "sandbox", "process"]),
    (
        "service",
        &[
            "core", "git", "sandbox", "process", "store", "calls", "engine", "repl", "agents",
            "tools",
        ],
    ),
    ("cluster", &["core", "git", "process", "calls", "service"]),
    ("monitor", &["core", "service"]),
    ("otel", &["core", "service"]),
    ("daemon", &["core", "process", "service"]),
    ("mcp", &["core", "service", "daemon", "monitor"]),
    ("pi-acp", &[]),
    ("acp-server", &["core", "service"]),
    ("sdk", &["core", "service", "cluster", "otel", "pi-acp"]),
    (
        "cli",
        &[
            "core",
            "process",
            "service",
            "daemon",
            "mcp",
            "monitor",
            "otel",
            "acp-server",
            "pi-acp",
            "cluster",
        ],
    ),
];
const DOORS: [&str; 5] = ["acp-server", "cli", "mcp", "pi-acp", "sdk"];
const VENDORS: [&str; 8] =
    ["anthropic", "claude", "codex", "copilot", "gemini", "openai", "opencode", "pi"];
const MAY_NAME_VENDORS: [&str; 3] = [
    "host/sandbox/src/builtin.rs",
    "host/process/src/confine/project_settings.rs",
    "host/core/src/dialect.rs",
];

fn dependencies(folder: &str) -> Vec<String> {
    let manifest = read_toml(&format!("{folder}/Cargo.toml")).unwrap();
    manifest["dependencies"].as_table().unwrap().keys().cloned().collect()
}

#[test]
fn dependencies_point_one_way() {
    for name in members("host").unwrap() {
        let (_, allowed) = LAYERS.iter().find(|(layer, _)| *layer == name).expect("a known crate");
        for dependency in dependencies(&format!("host/{name}")) {
            if let Some(ours) = dependency.strip_prefix("agentprism-") {
                assert!(allowed.contains(&ours), "{name} may not depend on {ours}");
            }
            assert!(
                name == "sandbox" || !dependency.starts_with("wasmtime"),
                "{name} names wasmtime"
            );
        }
    }
}

#[test]
fn only_the_feature_cluster_compiles_any_of_temporal() {
    for package in ["agentprism", "agentprism-sdk"] {
        let compiles_it = |features: &str| {
            let tree =
                ["tree", "--locked", "--offline", "--edges=normal,build", "--package", package];
            output(cargo().unwrap().args(tree).args(["--features", features]))
                .unwrap()
                .contains("temporalio")
        };
        assert_eq!([compiles_it(""), compiles_it("cluster")], [false, true], "{package}");
    }
}

#[test]
fn built_in_plugins_use_only_the_public_plugin_api() {
    for name in members("plugins").unwrap() {
        let mut ours = dependencies(&format!("plugins/{name}"));
        ours.retain(|dependency| dependency.starts_with("agentprism"));
        assert_eq!(ours, ["agentprism-plugin-api"], "{name}");
    }
}

#[test]
fn below_the_doors_only_the_listed_files_name_a_vendor() {
    let root = root().unwrap();
    let crates = members("host").unwrap().into_iter().filter(|name| !DOORS.contains(&&**name));
    let folders =
        crates.map(|name| format!("host/{name}/src")).chain(["plugin-api/src".to_owned()]);
    for entry in folders.flat_map(|folder| WalkDir::new(root.join(folder))) {
        let path = entry.unwrap().into_path();
        if path.is_file() && !MAY_NAME_VENDORS.iter().any(|file| path.ends_with(file)) {
            let text = std::fs::read_to_string(&path).unwrap().to_lowercase();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            let mut words = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric()));
            let vendor = words.find(|word| VENDORS.contains(word));
            assert_eq!(vendor, None, "in {}", path.display());
        }
    }
}
