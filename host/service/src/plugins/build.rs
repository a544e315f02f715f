//! Builds a plugin with the user's Cargo or npm.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use agentprism_core::config::Environment;
use agentprism_core::file;
use agentprism_core::text::without_bom;
use agentprism_sandbox::plugins::is_core_module;
use serde::Deserialize;
use tokio::process::Command;
use wit_component::ComponentEncoder;

/// In order of preference. The first gives a component, and the second a module to wrap as one.
const TARGETS: [&str; 2] = ["wasm32-wasip2", "wasm32-unknown-unknown"];
const MOST_MANIFEST_BYTES: usize = 1 << 20;

/// One of Cargo's messages.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

/// Returns the component's path, which is in `folder`. Cargo's own output goes to stderr.
pub async fn build(folder: &Path, environment: &Environment) -> Result<PathBuf, String> {
    if !folder.join("Cargo.toml").is_file() {
        if folder.join("package.json").is_file() {
            return build_package(folder, environment).await;
        }
        return Err(format!(
            "{} has no Cargo.toml and no package.json. `agentprism plugin new` starts a plugin",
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

/// The package's script `build` must write `NAME.wasm`.
async fn build_package(folder: &Path, environment: &Environment) -> Result<PathBuf, String> {
    #[derive(Deserialize)]
    struct Package {
        name: String,
    }
    let manifest = folder.join("package.json");
    let text = file::read(&manifest, MOST_MANIFEST_BYTES).map_err(|problem| problem.0)?;
    let Package { name } = serde_json::from_str(without_bom(&text))
        .map_err(|error| format!("{}: {error}", manifest.display()))?;
    let install =
        (!folder.join("node_modules").is_dir()).then_some(&["install", "--ignore-scripts"]);
    for args in install.into_iter().chain([&["run", "build"]]) {
        let mut npm = Command::new("npm");
        npm.args(args).current_dir(folder).env_clear().envs(&environment.variables);
        let status = npm.stdout(std::io::stderr()).kill_on_drop(true).status().await;
        let status = status.map_err(|error| {
            format!("cannot run npm: {error}. This plugin needs Node.js to build")
        })?;
        status.success().then_some(()).ok_or(format!("npm {} failed", args.join(" ")))?;
    }
    let output = folder.join(format!("{name}.wasm"));
    output
        .is_file()
        .then(|| output.clone())
        .ok_or(format!("npm run build wrote no {}", output.display()))
}
