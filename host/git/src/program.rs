//! Starts the `git` program.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use agentprism_core::config::Environment;
use agentprism_core::redact::redact;
use agentprism_core::text::truncate;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::repository::Repository;
use crate::settings::{Listing, Programs};
use crate::{GitError, Result};

/// Where programs are looked for if `PATH` is not set.
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const MOST_MESSAGE_BYTES: usize = 2000;

/// Variables that are not passed on. If a Git hook started us, they point at the hook's repository.
const REPOSITORY_VARIABLES: [&str; 8] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
];

const FIXED_SETTINGS: [&str; 9] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    // The journal names commits, so they must survive a power cut as it does.
    "core.fsync=committed",
    "core.fsyncMethod=batch",
    "gc.auto=0",
    "maintenance.auto=false",
    // An `ext::` address is a command.
    "protocol.ext.allow=never",
    "submodule.recurse=false",
];

/// The user's `git` program. Clones of this value share cached facts about repositories, so each
/// run creates its own.
#[derive(Clone)]
pub struct Git(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    variables: BTreeMap<OsString, OsString>,
    program: OnceLock<Option<PathBuf>>,
    pub home: PathBuf,
    /// A project that confined agents may write to.
    pub distrusted: Option<PathBuf>,
    /// The results of `repository::layout`, by the folder that was asked about.
    pub layouts: Mutex<HashMap<PathBuf, [PathBuf; 3]>>,
    /// Recent output of `git config`, by each checkout's own Git folder.
    pub listings: Mutex<HashMap<PathBuf, Listing>>,
    /// The programs that each repository configured when it was first used, by its Git folder.
    pub programs: Mutex<HashMap<PathBuf, Programs>>,
}

impl Git {
    /// Git will run no program that is configured or stored in a file under `distrusted`, unless
    /// that file is in the project's `.git`.
    pub fn new(environment: &Environment, distrusted: Option<&Path>) -> Self {
        let mut variables = environment.variables.clone();
        variables.retain(|name, _| !REPOSITORY_VARIABLES.iter().any(|ours| name == ours));
        // Drop the relative entries of `PATH`. Git starts filters in the worktree, where such an
        // entry would find an agent's files.
        let path = std::env::split_paths(environment.get("PATH").unwrap_or(USUAL_PATH.as_ref()));
        let path = std::env::join_paths(path.filter(|folder| folder.is_absolute()));
        variables.insert("PATH".into(), path.unwrap_or_default());
        // A filter that runs `python -m` would likewise import an agent's files from the worktree.
        variables.insert("PYTHONSAFEPATH".into(), "1".into());
        variables.insert("GIT_TERMINAL_PROMPT".into(), "0".into());
        // Git runs outside the terminal's process group, so an ssh that prompted on the terminal
        // would be stopped and never continued.
        variables.insert("SSH_ASKPASS_REQUIRE".into(), "force".into());
        // Otherwise `git status` would write to the user's index.
        variables.insert("GIT_OPTIONAL_LOCKS".into(), "0".into());
        let (program, layouts, listings, programs) = Default::default();
        let home = environment.get("HOME").unwrap_or_default().into();
        let distrusted = distrusted.map(Path::to_owned);
        Self(Arc::new(Shared { variables, program, home, distrusted, layouts, listings, programs }))
    }

    /// The repository that holds a folder.
    pub fn repository(&self, folder: &Path) -> Result<Repository> {
        Repository::discover(self, folder)
    }

    fn program(&self) -> Result<&Path> {
        let path = self.0.variables.get(OsStr::new("PATH"));
        let found = self.0.program.get_or_init(|| which::which_in("git", path, "/").ok());
        found.as_deref().ok_or_else(|| {
            GitError::Failed("`git` is not on PATH. Install Git 2.38 or later".to_owned())
        })
    }
}

/// Runs Git in one place, with one set of options.
#[derive(Clone)]
pub(crate) struct Runner {
    pub git: Git,
    pub cwd: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    settings: Vec<(String, String)>,
    /// A locked file, which each Git process gets as its stdin. A process that outlives us then
    /// keeps the lock, and a resume waits for it.
    lock: Option<Arc<File>>,
}

impl Runner {
    pub fn new(git: &Git, cwd: &Path) -> Self {
        let (variables, settings, lock) = Default::default();
        Self { git: git.clone(), cwd: cwd.to_owned(), variables, settings, lock }
    }

    /// A runner for the checkout at `top`. Git is told `git_dir`, and does not search for it.
    pub fn in_checkout(git: &Git, top: &Path, git_dir: &Path) -> Self {
        Self::new(git, top).with("GIT_DIR", git_dir).with("GIT_WORK_TREE", top)
    }

    pub fn with(mut self, variable: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((variable, value.as_ref().to_owned()));
        self
    }

    pub fn with_settings(mut self, settings: impl IntoIterator<Item = (String, String)>) -> Self {
        self.settings.extend(settings);
        self
    }

    pub fn holding(self, lock: &Arc<File>) -> Self {
        Self { lock: Some(lock.clone()), ..self }
    }

    fn spawn(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Child> {
        let inherited = &self.git.0.variables;
        let mut command = Command::new(self.git.program()?);
        command.env_clear().envs(inherited).envs(self.variables.iter().cloned());
        // Unlike `-c`, these variables take a key that has `=` in it.
        let count = inherited.get(OsStr::new("GIT_CONFIG_COUNT"));
        let count = count.and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
        for (number, (key, value)) in (count..).zip(&self.settings) {
            command.env(format!("GIT_CONFIG_KEY_{number}"), key);
            command.env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        command.env("GIT_CONFIG_COUNT", (count + self.settings.len()).to_string());
        command.args(FIXED_SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        command.arg("--no-replace-objects").args(args);
        // Git gets its own process group, so that Ctrl-C leaves no step half done.
        command.current_dir(&self.cwd).process_group(0);
        command.stdin(self.stdin(input)?).stdout(Stdio::piped()).stderr(Stdio::piped());
        let unstarted = |error| format!("cannot start git in {}: {error}", self.cwd.display());
        command.spawn().map_err(|error| GitError::Failed(unstarted(error)))
    }

    fn stdin(&self, input: &[u8]) -> Result<Stdio> {
        let mut file = match &self.lock {
            Some(lock) => lock.try_clone()?,
            None if input.is_empty() => return Ok(Stdio::null()),
            None => tempfile::tempfile()?,
        };
        file.rewind()?;
        file.write_all(input)?;
        file.set_len(input.len() as u64)?;
        file.rewind()?;
        Ok(file.into())
    }

    /// Runs a command that answers yes or no by exiting with 0 or 1. Also returns its output.
    pub fn ask(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<(bool, Vec<u8>)> {
        let output = self.spawn(args, input)?.wait_with_output()?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok((code == 0, output.stdout)),
            _ => Err(failure(args, &output)),
        }
    }

    pub fn feed(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        succeeded(args, self.spawn(args, input)?.wait_with_output()?)
    }

    pub fn run(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.feed(args, b"")
    }

    /// Runs a command, and returns its output as text without trailing whitespace.
    pub fn line(&self, args: &[&str]) -> Result<String> {
        Ok(line(&self.run(args)?))
    }

    /// Runs a command that prints paths, each followed by a zero byte.
    pub fn paths(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<PathBuf>> {
        Ok(fields(&self.run(args)?).map(path).collect())
    }

    /// Runs a command and returns its output, or `None` if it prints more than `most_bytes`.
    pub fn at_most(&self, args: &[&str], most_bytes: usize) -> Result<Option<Vec<u8>>> {
        let (mut child, mut printed) = (self.spawn(args, b"")?, Vec::new());
        if let Some(stdout) = child.stdout.take() {
            stdout.take((most_bytes as u64).saturating_add(1)).read_to_end(&mut printed)?;
        }
        let output = child.wait_with_output()?;
        if printed.len() > most_bytes {
            return Ok(None);
        }
        succeeded(args, output).map(|_| Some(printed))
    }

    /// Runs a command that could hang, for example on a prompt, and kills it after `limit`.
    pub fn within(&self, limit: Duration, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let (child, (sender, ended)) = (self.spawn(args, input)?, mpsc::channel());
        let group = Pid::from_child(&child);
        std::thread::Builder::new().spawn(move || sender.send(child.wait_with_output()))?;
        let Ok(output) = ended.recv_timeout(limit) else {
            let _ = kill_process_group(group, Signal::KILL);
            return Err(GitError::Failed(format!("git {} did not end within {limit:?}", args[0])));
        };
        succeeded(args, output?)
    }
}

fn succeeded(args: &[impl AsRef<OsStr>], output: Output) -> Result<Vec<u8>> {
    if output.status.success() { Ok(output.stdout) } else { Err(failure(args, &output)) }
}

fn failure(args: &[impl AsRef<OsStr>], output: &Output) -> GitError {
    let said = match output.status.code() {
        // Git's code for an option that it does not know.
        Some(129) => "this Git is too old. Install 2.38 or later".to_owned(),
        _ if output.stderr.is_empty() => output.status.to_string(),
        _ => line(&output.stderr),
    };
    let (command, said) = (args[0].as_ref().display(), redact(&said));
    GitError::Failed(format!("git {command}: {}", truncate(&said, MOST_MESSAGE_BYTES)))
}

pub(crate) fn line(printed: &[u8]) -> String {
    String::from_utf8_lossy(printed).trim_end().to_owned()
}

/// Splits what a command prints under `-z`.
pub(crate) fn fields(printed: &[u8]) -> impl Iterator<Item = &[u8]> {
    printed.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

pub(crate) fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The input of a command that reads paths under `-z`.
pub(crate) fn joined(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    paths
        .into_iter()
        .flat_map(|path| [path.as_ref().as_os_str().as_bytes(), b"\0"].concat())
        .collect()
}

/// A pathspec that means this path, whatever characters it has.
pub(crate) fn literal(path: &Path) -> OsString {
    [OsStr::new(":(literal)"), path.as_os_str()].into_iter().collect()
}
