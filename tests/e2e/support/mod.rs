//! The helpers that the end-to-end tests share. Most tests start with a [`World`].

mod cluster;
mod daemon;
pub mod gauges;
mod library;
mod mcp;
mod repl;
mod system;
mod terminal;
mod trust;
mod ui;
mod watchdog;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Once, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::cluster::{Cluster, Network, Worker};
pub use self::daemon::{DaemonWorld, is_alive};
pub use self::library::{Observer, hold};
pub use self::mcp::McpClient;
#[cfg(target_os = "linux")]
pub use self::system::answer_call;
pub use self::system::{Site, without_landlock, without_namespaces};
pub use self::terminal::Terminal;
pub use self::trust::{TRUST, approval_ids, attempts, fixture};
pub use self::ui::Ui;
use self::watchdog::Watchdog;

pub const BINARY: &str = env!("CARGO_BIN_EXE_agentprism");
pub const TEST_AGENT: &str = env!("CARGO_BIN_EXE_test-agent");
pub const META: &str = "export const meta = { name: \"test\", description: \"A test\" };\n";
pub const SCRIPT: &str = "test.js";

/// The time limit of each wait. Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// One test's temporary home and project, and the variables that the binary gets there. Every
/// backend points at the test agent.
pub struct World {
    root: TempDir,
    env: BTreeMap<String, String>,
    /// A command to put in front of the binary, such as `unshare`. It is usually empty.
    wrapper: Vec<String>,
    _watchdog: Watchdog,
}

impl World {
    pub fn new() -> Self {
        static PREPARED: Once = Once::new();
        PREPARED.call_once(|| {
            // Under `nohup`, children would inherit an ignored SIGHUP. So install a handler, which
            // a new program replaces with the default action.
            let always = Arc::new(true.into());
            signal_hook::flag::register_conditional_default(libc::SIGHUP, always).unwrap();
            // Tests share one compile cache. Fill it first, or they would all compile the same
            // plugins at the same time.
            let body = "for (const model of ['test', 'claude', 'codex', 'copilot', 'gemini', 'opencode', 'pi']) await agent('a', { model })";
            drop(Self::cold().run(body))
        });
        Self::cold()
    }

    fn cold() -> Self {
        let (root, _watchdog) = (TempDir::new().unwrap(), Watchdog::new(5 * PATIENCE));
        let world = Self { root, env: BTreeMap::new(), wrapper: Vec::new(), _watchdog };
        for folder in [world.home(), world.project()] {
            fs::create_dir(folder).unwrap();
        }
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache");
        let (home, log) = (world.home(), world.path("agent.log"));
        let names = ["CLAUDE", "CODEX", "COPILOT", "GEMINI", "OPENCODE", "PI"];
        let world = names
            .iter()
            .fold(world, |w, name| w.env(&format!("AGENTPRISM_{name}_ACP_CMD"), TEST_AGENT));
        world
            .env("HOME", home.display())
            .env("XDG_CACHE_HOME", cache.display())
            .env("TEST_AGENT_LOG", log.display())
            .env("AGENTPRISM_DEFAULT_BACKEND", "test")
            .env("AGENTPRISM_BACKENDS", json!({"test": {"command": TEST_AGENT}}))
    }

    /// Adds `time` to the test's time limit, for a test that is meant to run for long.
    pub fn lasting(self, time: Duration) -> Self {
        Self { _watchdog: Watchdog::new(time + 5 * PATIENCE), ..self }
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// Lets the test agent reopen its sessions in another process.
    pub fn with_agent_state(self) -> Self {
        let folder = self.path("agent-state");
        fs::create_dir_all(&folder).unwrap();
        self.env("TEST_AGENT_STATE", folder.display())
    }

    /// Lets the test agent reopen and fork its sessions.
    pub fn with_forks(self) -> Self {
        let offered =
            serde_json::json!({"agentCapabilities": {"sessionCapabilities": {"fork": {}}}});
        self.with_agent_state().offering(offered)
    }

    /// Lets the test agent be steered. It answers a steering message by repeating its text.
    pub fn with_steering(self) -> Self {
        self.offering(json!({"_meta": {"steering": {"supported": true}}}))
    }

    /// Merges `offers` into the test agent's answer to `initialize`.
    pub fn offering(self, offers: Value) -> Self {
        self.env("TEST_AGENT_OFFERS", offers)
    }

    /// The ids of the test agent's processes, living or not.
    pub fn agent_pids(&self) -> Vec<String> {
        self.received("initialize").iter().map(|message| message["pid"].to_string()).collect()
    }

    pub fn living_agents(&self) -> usize {
        self.agent_pids().iter().filter(|pid| Path::new("/proc").join(pid).exists()).count()
    }

    /// Makes a shell command the default backend's agent.
    pub fn with_shell_agent(self, command: &str) -> Self {
        let backend = json!({"command": "/bin/sh", "args": ["-c", command], "env": {"PATH": "/usr/bin:/bin"}});
        self.env("AGENTPRISM_BACKENDS", json!({"test": backend}))
    }

    pub fn with_config(self, toml: &str) -> Self {
        self.write("../home/.agentprism/config.toml", toml);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    pub fn project(&self) -> PathBuf {
        self.path("my prøject")
    }

    pub fn database(&self) -> PathBuf {
        self.home().join(".agentprism/workflows/store.db")
    }

    /// Writes a file in the project.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Runs a shell in the project, with the world's variables, and returns what it printed. Only
    /// this shell gets a Git author and committer: the binary does not.
    #[track_caller]
    pub fn sh(&self, lines: &str) -> String {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", lines]).env_clear().envs(&self.env).current_dir(self.project());
        for role in ["AUTHOR", "COMMITTER"] {
            shell
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        let ran = Ran::from(shell.output().unwrap());
        assert_eq!(ran.code, Some(0), "{lines}\n{}{}", ran.stdout, ran.stderr);
        ran.stdout.trim_end().to_owned()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        // The benchmarks set this variable, to measure a release build.
        let binary = std::env::var_os("AGENTPRISM_TEST_BINARY").unwrap_or(BINARY.into());
        let mut words = self.wrapper.iter().map(Into::into).chain([binary]);
        let mut command = Command::new::<std::ffi::OsString>(words.next().unwrap());
        command.args(words).args(args).env_clear().envs(&self.env).current_dir(self.project());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts the binary from a shell that first runs `setup`, such as a `trap` or a `ulimit`.
    pub fn spawn_after(&self, setup: &str, args: &[&str]) -> Started {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("{setup}; exec \"$@\""), "sh"]);
        shell.arg(self.command(&[]).get_program()).args(args);
        shell.env_clear().envs(&self.env).current_dir(self.project());
        Started::spawn(shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        self.spawn(args).finish()
    }

    /// Runs a script with `--json`. A `meta` goes on line 1, so `body` starts on line 2.
    pub fn run(&self, body: &str) -> Ran {
        self.run_with(body, &[])
    }

    pub fn run_with(&self, body: &str, flags: &[&str]) -> Ran {
        self.start(body, flags).finish()
    }

    pub fn run_file(&self, contents: impl AsRef<[u8]>) -> Ran {
        self.write(SCRIPT, contents);
        self.cli(&["run", SCRIPT, "--json"])
    }

    pub fn start(&self, body: &str, flags: &[&str]) -> Started {
        self.write(SCRIPT, format!("{META}{body}\n"));
        self.spawn(&[&["run", SCRIPT, "--json"], flags].concat())
    }

    pub fn spawn(&self, args: &[&str]) -> Started {
        Started::spawn(&mut self.command(args))
    }

    /// Every message that the test agents have received. An agent also logs an entry with the
    /// method `ended` when it finishes a turn.
    pub fn agent_log(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.path("agent.log")).unwrap_or_default();
        log.lines().filter_map(|line| line.parse().ok()).collect()
    }

    pub fn received(&self, method: &str) -> Vec<Value> {
        self.agent_log().into_iter().filter(|message| message["method"] == method).collect()
    }

    pub fn prompts(&self) -> Vec<String> {
        let text =
            |message: &Value| message["params"]["prompt"][0]["text"].as_str().unwrap().to_owned();
        self.received("session/prompt").iter().map(text).collect()
    }

    /// The last line of each task that agents were sent, without the notes that the host appends.
    /// Prompts that continue an interrupted task are left out.
    pub fn tasks(&self) -> Vec<String> {
        let tasks = self.prompts().into_iter().filter(|prompt| !prompt.contains("was cut off"));
        let task =
            |prompt: &str| Some(prompt.split("\n\n---\n\n").next()?.lines().last()?.to_owned());
        tasks.map(|prompt| task(&prompt).unwrap()).collect()
    }

    pub fn forget_prompts(&self) {
        fs::write(self.path("agent.log"), "").unwrap();
    }

    /// The id of the newest run.
    pub fn latest_run(&self) -> String {
        self.cli(&["runs", "--json"]).json()[0]["runId"].as_str().unwrap().to_owned()
    }

    /// Runs a CLI command with the newest run's id as its first argument.
    pub fn on_latest(&self, command: &str, flags: &[&str]) -> Ran {
        self.cli(&[&[command, &self.latest_run()], flags].concat())
    }

    pub fn resume(&self, flags: &[&str]) -> Ran {
        self.on_latest("resume", &[&["--json"], flags].concat())
    }

    pub fn status(&self) -> Value {
        self.on_latest("status", &["--json"]).json()
    }

    pub fn events(&self) -> Vec<Value> {
        self.on_latest("events", &[]).stdout.lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Waits until the newest run has this many calls in this state.
    pub fn wait_for_calls(&self, state: &str, count: usize) {
        self.wait_for_prompts(1);
        wait_until("the calls are recorded", || self.status()["callCounts"][state] == count);
    }

    /// Asks the newest run to cancel a call. A run handles requests in order, so once the call is
    /// cancelled, the run has also seen every earlier request, such as a pause.
    pub fn cancel_call(&self, index: &str) {
        assert_eq!(self.on_latest("stop", &["--call", index]).code, Some(0));
    }

    pub fn sql(&self, statements: &str) {
        rusqlite::Connection::open(self.database()).unwrap().execute_batch(statements).unwrap();
    }

    pub fn wait_for_prompts(&self, count: usize) {
        wait_until("the agent has its prompts", || self.prompts().len() >= count);
    }
}

/// A running process, which is killed when this value is dropped.
pub struct Started(Option<Child>);

impl Started {
    pub fn spawn(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    pub fn finish(mut self) -> Ran {
        let (child, (sender, ended)) = (self.0.take().unwrap(), mpsc::channel());
        let pid = Pid::from_child(&child);
        std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
        let output = ended.recv_timeout(PATIENCE).unwrap_or_else(|_| {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
            panic!("it has not ended within {PATIENCE:?}: {:?}", ended.recv_timeout(PATIENCE))
        });
        output.into()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// The exit code and output of a process that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let ran = Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        };
        assert!(!ran.stderr.contains("panicked"), "{}", ran.stderr);
        ran
    }
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        self.stdout.parse().unwrap_or_else(|_| panic!("stdout is not JSON: {self:?}"))
    }

    /// The outcome of a run that must have completed, with no failure.
    #[track_caller]
    pub fn completed(&self) -> Value {
        self.completed_with(0)
    }

    #[track_caller]
    pub fn with_failures(&self) -> Value {
        self.completed_with(5)
    }

    #[track_caller]
    fn completed_with(&self, code: i32) -> Value {
        assert_eq!(
            (self.code, &self.json()["status"]),
            (Some(code), &json!("completed")),
            "{}",
            self.stderr
        );
        self.json()
    }

    /// The result of a run that must have completed with failures.
    #[track_caller]
    pub fn partial_result(&self) -> Value {
        self.with_failures()["result"].take()
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        self.completed()["result"].take()
    }

    /// The reason of a run that must have failed, or been rejected, with this code.
    #[track_caller]
    pub fn failure(&self, code: &str) -> String {
        assert_eq!(
            (self.code, &self.json()["errorCode"]),
            (Some(1), &json!(code)),
            "{}",
            self.stderr
        );
        self.json()["reason"].as_str().unwrap().to_owned()
    }

    /// The outcome of a run that must have paused for this reason.
    #[track_caller]
    pub fn paused(&self, reason: &str) -> Value {
        let outcome = self.json();
        assert_eq!(
            (self.code, &outcome["status"], &outcome["reason"]),
            (Some(4), &json!("paused"), &json!(reason)),
            "{}",
            self.stderr
        );
        outcome
    }

    #[track_caller]
    pub fn usage_error(&self) -> &str {
        assert_eq!((self.code, self.stdout.as_str()), (Some(3), ""), "{}", self.stderr);
        &self.stderr
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Reads `CARGO_MANIFEST_DIR` at run time. A path that was compiled in would be wrong when several
/// checkouts share one target folder.
pub fn repository_file(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("../..").join(path)
}
