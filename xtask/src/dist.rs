//! Makes the release archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use cargo_metadata::MetadataCommand;
use walkdir::WalkDir;

use crate::notices;
use crate::workspace::{self, cargo, output, root};

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/agentprism"),
    ("zsh", "zsh/site-functions/_agentprism"),
    ("fish", "fish/vendor_completions.d/agentprism.fish"),
];

/// Builds the binary that users get, and returns its path.
pub fn build() -> anyhow::Result<PathBuf> {
    workspace::run(cargo()?.args([
        "build",
        "--release",
        "--locked",
        "--package=agentprism",
        "--features=cluster",
    ]))?;
    let metadata = MetadataCommand::new().current_dir(root()?).no_deps().exec()?;
    Ok(metadata.target_directory.join("release/agentprism").into())
}

/// Makes the archive, laid out as an installation prefix such as `~/.local`.
pub fn run() -> anyhow::Result<()> {
    let root = root()?;
    let built = build()?;
    let metadata = MetadataCommand::new().current_dir(&root).exec()?;
    let target = metadata.target_directory.as_std_path();

    let about = output(cargo()?.arg("-vV"))?;
    let platform = about
        .lines()
        .find_map(|line| line.strip_prefix("host: "))
        .context("cargo names no host")?;
    let name = format!("agentprism-{}-{platform}", env!("CARGO_PKG_VERSION"));
    let (folder, prefix) = (target.join("dist"), target.join("dist").join(&name));
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    let place = |path: &str| {
        let path = prefix.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&prefix)).map(|()| path)
    };

    let binary = place("bin/agentprism")?;
    fs::copy(built, &binary)?;
    for (shell, path) in COMPLETIONS {
        fs::write(
            place(&format!("share/{path}"))?,
            output(Command::new(&binary).args(["completions", shell]))?,
        )?;
    }
    workspace::run(Command::new(&binary).arg("man").arg(place("share/man/man1")?))?;
    fs::write(place("share/doc/agentprism/THIRD-PARTY-NOTICES")?, notices::gather(&metadata)?)?;
    for path in documents(&root)? {
        fs::copy(root.join(&path), place(&format!("share/doc/agentprism/{path}"))?)?;
    }

    let archive = folder.join(format!("{name}.tar.gz"));
    workspace::run(
        Command::new("tar")
            .args(["--owner=0", "--group=0", "-czf"])
            .arg(&archive)
            .arg("-C")
            .arg(&folder)
            .arg(&name),
    )?;
    println!("{}", archive.display());
    Ok(())
}

fn documents(root: &Path) -> anyhow::Result<Vec<String>> {
    let mut paths = ["README.md", "CHANGELOG.md", "LICENSE"].map(str::to_owned).to_vec();
    for folder in ["docs", "examples", "host/sdk/examples", "plugin-api/include", "wit"] {
        for entry in WalkDir::new(root.join(folder)) {
            let entry = entry?;
            if entry.file_type().is_file() {
                paths.push(entry.path().strip_prefix(root)?.display().to_string());
            }
        }
    }
    Ok(paths)
}
