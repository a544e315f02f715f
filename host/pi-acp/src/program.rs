//! Finds pi, without letting the folder that we run in choose it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use serde::Deserialize;
use tokio::process::Command;

const PACKAGE: &str = "@earendil-works/pi-coding-agent";
const PINNED_VERSION: &str = "1.11.0";
const FETCH_WAIT: Duration = Duration::from_secs(300);

pub struct Program {
    path: PathBuf,
    search_path: OsString,
    pub version: Option<String>,
}

impl Program {
    pub async fn find(chosen: Option<PathBuf>) -> Result<Self, String> {
        let folders = env::var_os("PATH").unwrap_or_default();
        let absolute = env::split_paths(&folders).filter(|folder| folder.is_absolute());
        let search_path = env::join_paths(absolute).map_err(|error| error.to_string())?;
        let which = async |name: PathBuf| {
            let folders = Some(search_path.clone()).filter(|folders| !folders.is_empty());
            // `here` matters only to a name with a slash in it.
            let here = env::current_dir().unwrap_or_else(|_| "/".into());
            let search = move || which::which_in(name, folders, here).ok();
            tokio::task::spawn_blocking(search).await.ok().flatten()
        };

        let found = if let Some(chosen) = chosen {
            let missing = format!("{} is not a program that can be run", chosen.display());
            which(chosen).await.ok_or(missing)
        } else if let Some(path) = which("pi".into()).await {
            Ok(path)
        } else if let Some(npx) = which("npx".into()).await {
            fetch(&npx, &search_path).await
        } else {
            Err("neither pi nor npx is on PATH".to_owned())
        };
        let path =
            found.map_err(|why| format!("{why}. Install pi with `npm install -g {PACKAGE}`."))?;
        let program = path.clone();
        let version = tokio::task::spawn_blocking(move || version(&program)).await.ok().flatten();
        Ok(Self { path, search_path, version })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        // Without relative entries, which pi's `#!/usr/bin/env node` would follow into the project.
        command.env("PATH", &self.search_path);
        command
    }
}

/// Has npx install pi, and returns its path. npx runs in `/`, because it obeys the `.npmrc` and
/// `node_modules` of its folder and of every parent, and those of a project are not trusted.
async fn fetch(npx: &Path, search_path: &OsString) -> Result<PathBuf, String> {
    let package = format!("--package={PACKAGE}@{PINNED_VERSION}");
    let mut command = Command::new(npx);
    command.args(["--yes", "--ignore-scripts", &package, "--call", "command -v pi"]);
    command.current_dir("/").env("PATH", search_path).stdin(Stdio::null()).kill_on_drop(true);
    let failed = |why: &str| format!("pi is not on PATH, and npx could not fetch it: {why}");
    let output = tokio::time::timeout(FETCH_WAIT, command.output()).await;
    let output = output.map_err(|_| failed("it took too long"))?;
    let output = output.map_err(|error| failed(&error.to_string()))?;
    match String::from_utf8_lossy(&output.stdout).lines().last().map(PathBuf::from) {
        Some(path) if output.status.success() && path.is_absolute() => Ok(path),
        _ => Err(failed(String::from_utf8_lossy(&output.stderr).trim())),
    }
}

/// Reads pi's version from its `package.json`, which avoids starting pi to ask.
fn version(program: &Path) -> Option<String> {
    #[derive(Deserialize)]
    struct Package {
        name: String,
        version: String,
    }
    program.canonicalize().ok()?.ancestors().skip(1).take(3).find_map(|folder| {
        let text = fs::read(folder.join("package.json")).ok()?;
        let package: Package = serde_json::from_slice(&text).ok()?;
        (package.name == PACKAGE).then_some(package.version)
    })
}
