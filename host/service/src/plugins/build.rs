//! Builds a plugin's crate with the user's Cargo.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use agentprism_core::config::Environment;
use agentprism_sandbox::plugins::is_core_module;
use serde::Deserialize;
use tokio::process::Command;
use wit_component::ComponentEncoder;

/// In order of preference. The first gives a component, and the second a module to wrap as one.
const TARGETS: [&str; 2] = ["wasm32-wasip2", "wasm32-unknown-unknown"];

/// One of Cargo's messages.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

/// Returns the component's path, which is in `folder`. Cargo's own output goes to stderr.
pub async fn build(folder: &Path, environment: &Environment) -> Result<PathBuf, String> {
    if !folder.join("Cargo.toml").is_file() {
        return Err(format!(
            "{} has no Cargo.toml. `agentprism plugin new` starts a plugin",
            folder.display()
        ));
    }
    let run = async |variable: &str, program: &str, args: &[&str]| {
        let mut command = Command::new(environment.get(variable).unwrap_or(OsStr::new(program)));
        command
            .args(args)
            .current_dir(folder)
            .env_clear()
            .envs(&environment.variables)
            .kill_on_drop(true);
        let output = async { command.stdout(Stdio::piped()).spawn()?.wait_with_output().await };
        let output = output.await.map_err(|error| {
            format!("cannot run {program}: {error}. A plugin needs Rust to build")
        })?;
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        output.status.success().then_some(text).ok_or(format!("{program} failed"))
    };
    let mut installed = None;
    for target in TARGETS {
        let libraries =
            run("RUSTC", "rustc", &["--print", "target-libdir", "--target", target]).await?;
        installed = installed.or(Path::new(libraries.trim_end()).is_dir().then_some(target));
    }
    let target = installed
        .ok_or(format!("Rust has no WebAssembly target. Run `rustup target add {}`", TARGETS[0]))?;

    let args =
        ["build", "--release", "--target", target, "--message-format=json-render-diagnostics"];
    let messages = run("CARGO", "cargo", &args).await?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let built = artifacts
        .flat_map(|artifact| artifact.filenames)
        .rfind(|path| path.extension() == Some("wasm".as_ref()));
    let built = built.ok_or("Cargo built no .wasm file. The crate must be a cdylib")?;

    let mut bytes = tokio::fs::read(&built)
        .await
        .map_err(|error| format!("cannot read {}: {error}", built.display()))?;
    if is_core_module(&bytes) {
        let encoded = ComponentEncoder::default()
            .validate(true)
            .module(&bytes)
            .and_then(|mut encoder| encoder.encode());
        bytes = encoded.map_err(|error| {
            format!("cannot make a component of {}: {error:#}", built.display())
        })?;
    }
    let output =
        folder.join(built.file_name().unwrap_or_default().to_string_lossy().replace('_', "-"));
    tokio::fs::write(&output, bytes)
        .await
        .map_err(|error| format!("cannot write {}: {error}", output.display()))?;
    Ok(output)
}
