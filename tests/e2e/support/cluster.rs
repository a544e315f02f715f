//! A real Temporal server, a Git remote, an owner, and workers that each have a world of their own.

use std::fs::{self, File};
use std::net::TcpListener;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::{Ran, Started, World, wait_until};

const PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";

/// Dereferences to the world of the owner, the process that runs the script. Its project is a
/// repository with `a.txt`. Only the workers have the backend `test`, and their agents all write to
/// the owner's agent log.
pub struct Cluster {
    owner: World,
    pub address: String,
    pub git_remote: String,
    /// Extra lines for the `[cluster]` table of each configuration.
    settings: String,
    pub server: Option<Started>,
}

pub struct Worker {
    pub name: String,
    pub world: World,
    args: Vec<String>,
    pub process: Option<Started>,
}

/// A network namespace, in which the test is root.
pub struct Network(Started);

impl Network {
    pub fn new() -> Self {
        Self::made_by(Command::new("/usr/bin/unshare").args(["-Urn", "sleep", "86400"]))
    }

    /// Makes a second network namespace in the same user namespace, so the two can be linked.
    pub fn sibling(&self) -> Self {
        Self::made_by(self.command("unshare").args(["-n", "sleep", "86400"]))
    }

    fn made_by(command: &mut Command) -> Self {
        let holder = Started::spawn(command.env_clear().env("PATH", PATH));
        let name = format!("/proc/{}/comm", holder.pid());
        wait_until("the namespace is made", || fs::read_to_string(&name).unwrap() == "sleep\n");
        let network = Self(holder);
        network.ip("link set lo up");
        network
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    fn wrapper(&self) -> Vec<String> {
        let words = [
            "/usr/bin/nsenter",
            "-U",
            "-n",
            "--preserve-credentials",
            "-t",
            &self.pid().to_string(),
        ];
        words.map(str::to_owned).into()
    }

    pub fn command(&self, program: &str) -> Command {
        let words = self.wrapper();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(program).env_clear().env("PATH", PATH);
        command
    }

    pub fn ip(&self, line: &str) {
        assert!(self.command("ip").args(line.split(' ')).status().unwrap().success(), "ip {line}");
    }

    pub fn holding(&self, world: World) -> World {
        World { wrapper: self.wrapper(), ..world }
    }
}

/// Picks a port below the range that the system assigns by itself, so that the port is still free
/// when the server restarts.
fn free_port() -> u16 {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(10_000..30_000)).find(is_free).unwrap()
}

impl Cluster {
    pub fn new() -> Self {
        Self::with("")
    }

    /// Starts a cluster with extra lines in the `[cluster]` table.
    pub fn with(settings: &str) -> Self {
        Self::of(World::new(), "127.0.0.1", settings)
    }

    pub fn of(owner: World, host: &str, settings: &str) -> Self {
        let owner = owner.env("PATH", PATH).without("AGENTPRISM_BACKENDS");
        owner.sh(r"git init -q -b main; printf 'one\ntwo\nthree\nfour\nfive\n' > a.txt; echo '*.log' > .gitignore
            git add -A; git commit -qm first; git init -q --bare ../remote.git");
        let (address, git_remote) =
            (format!("{host}:{}", free_port()), owner.path("remote.git").display().to_string());
        let mut cluster =
            Self { owner, address, git_remote, settings: settings.to_owned(), server: None };
        cluster.configure(&cluster.owner, "");
        cluster.start_server();
        cluster
    }

    /// Writes a world's configuration, which starts with `more`.
    pub fn configure(&self, world: &World, more: &str) {
        let Self { address, git_remote, settings, .. } = self;
        let table =
            format!("[cluster]\naddress = '{address}'\ngit_remote = '{git_remote}'\n{settings}");
        world.write("../home/.agentprism/config.toml", format!("{more}\n{table}\n"));
    }

    pub fn start_server(&mut self) {
        let paths = std::env::var_os("PATH").unwrap();
        let found = std::env::split_paths(&paths)
            .map(|folder| folder.join("temporal"))
            .find(|path| path.is_file());
        let program = found.expect("the tests of the cluster need `temporal` on PATH");
        let ((host, port), log) =
            (self.address.split_once(':').unwrap(), self.path("temporal.log"));
        // Temporal's services reach each other on loopback, so another host needs `0.0.0.0`. Tests
        // use another host only inside their own network namespace.
        let host = if host == "127.0.0.1" { host } else { "0.0.0.0" };
        // Temporal picks its internal ports before it binds them, so another test may take one
        // first. Try again if the server exits.
        for _ in 0..3 {
            let mut words = self.owner.wrapper.iter().map(PathBuf::from).chain([program.clone()]);
            let (mut command, output) =
                (Command::new(words.next().unwrap()), File::create(&log).unwrap());
            command.args(words).args([
                "server",
                "start-dev",
                "--headless",
                "--ip",
                host,
                "--port",
                port,
            ]);
            command
                .arg("--db-filename")
                .arg(self.path("temporal.db"))
                .env_clear()
                .env("HOME", self.path("temporal"));
            let mut server = Started::spawn(
                command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output),
            );
            wait_until("the server is up", || {
                server.has_ended() || fs::read_to_string(&log).unwrap().contains("Server:")
            });
            if !server.has_ended() {
                self.server = Some(server);
                return;
            }
        }
        panic!("Temporal did not start: {}", fs::read_to_string(log).unwrap());
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    /// Restarts Temporal with an empty database, as if it had deleted its old activities.
    pub fn make_server_forget(&mut self) {
        self.kill_server();
        self.sh("rm ../temporal.db*");
        self.start_server();
    }

    /// A world for a worker. Its test agent can reopen and fork sessions, and can be steered.
    pub fn machine(&self) -> World {
        let offers = serde_json::json!({"agentCapabilities": {"sessionCapabilities": {"fork": {}}}, "_meta": {"steering": {"supported": true}}});
        let world = World::new().with_agent_state().offering(offers).env("PATH", PATH);
        let world = World {
            wrapper: self.owner.wrapper.clone(),
            ..world.env("TEST_AGENT_LOG", self.path("agent.log").display())
        };
        self.configure(&world, "");
        world
    }

    /// Starts a worker that serves the backend `test` with two slots.
    pub fn worker(&self, name: &str) -> Worker {
        Worker::start(name, self.machine(), &[])
    }

    pub fn start_remote(&self, body: &str, flags: &[&str]) -> Started {
        self.start(body, &[&["--remote"], flags].concat())
    }

    pub fn remote(&self, body: &str) -> Ran {
        self.start_remote(body, &[]).finish()
    }

    /// The names of the refs on the Git remote.
    pub fn refs(&self) -> String {
        self.sh("git -C ../remote.git for-each-ref --format='%(refname)'")
    }

    /// Gives the Git remote a hook that runs these shell lines.
    pub fn hook(&self, name: &str, lines: &str) {
        self.write("../new-hook", format!("#!/bin/sh\n{lines}\n"));
        // Install a copy. Another test's child may have inherited the file while it was open for
        // writing, and running that file would fail with "Text file busy".
        self.sh(&format!("install ../new-hook ../hook; mkdir -p ../remote.git/hooks; mv ../hook ../remote.git/hooks/{name}"));
    }
}

impl Deref for Cluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.owner
    }
}

impl Worker {
    /// Starts a worker, and waits until owners can find it.
    pub fn start(name: &str, world: World, flags: &[&str]) -> Self {
        let mut args = [&["worker", "--name", name], flags].concat();
        for usual in [["--backend", "test"], ["--slots", "2"]] {
            args.extend(usual.iter().filter(|_| !flags.contains(&usual[0])));
        }
        let args = args.into_iter().map(str::to_owned).collect();
        let mut worker = Self { name: name.to_owned(), world, args, process: None };
        worker.start_again();
        worker
    }

    pub fn start_again(&mut self) {
        let args: Vec<_> = self.args.iter().map(String::as_str).collect();
        let log = File::create(self.world.path("worker.log")).unwrap();
        let mut process = Started::spawn(self.world.command(&args).stderr(log));
        wait_until("the worker is ready", || {
            process.has_ended() || self.log().contains(" serves ")
        });
        assert!(!process.has_ended(), "{}", self.log());
        self.process = Some(process);
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.world.path("worker.log")).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.process.take().unwrap().finish().code
    }

    /// The names of the worktrees that the worker has for its turns.
    pub fn folders(&self) -> String {
        self.world.sh("ls ~/.local/share/agentprism/worktrees/workers/*/turns")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("worker {}:\n{}", self.name, self.log());
        }
    }
}
