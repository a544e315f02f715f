//! Where things are in the repository.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;

/// The repository's root. It is read at run time and not compiled in, so that checkouts can share
/// one target folder.
pub fn root() -> anyhow::Result<PathBuf> {
    let xtask = std::env::var_os("CARGO_MANIFEST_DIR").context("run this through cargo")?;
    Ok(Path::new(&xtask).parent().context("xtask is not in a workspace")?.to_owned())
}

/// A command without the variables by which cargo describes xtask's own package. Some build scripts
/// watch those, so their crates would be rebuilt at each switch between `cargo` and `cargo xtask`.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub fn cargo() -> anyhow::Result<Command> {
    let mut cargo = command(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root()?);
    Ok(cargo)
}

pub fn run(command: &mut Command) -> anyhow::Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs a command, and returns what it prints on stdout.
pub fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {program}"))?;
    anyhow::ensure!(output.status.success(), "{program} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The names of the folders in `folder`, sorted.
pub fn members(folder: &str) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(root()?.join(folder))? {
        let entry = entry?;
        if entry.path().join("Cargo.toml").exists() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    names.sort();
    Ok(names)
}

pub fn read_toml(path: &str) -> anyhow::Result<toml::Table> {
    let text = std::fs::read_to_string(root()?.join(path)).with_context(|| path.to_owned())?;
    text.parse().with_context(|| path.to_owned())
}
