//! Proves confinement, by running a command inside it that tries each way out.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;

use agentprism_core::config::{Config, Permissions, Policy, Protection};
use agentprism_core::paths;
use rustix::process::{Pid, test_kill_process};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use super::launcher::Lacking;
use super::{Extras, Place, os, survey};
use crate::{Guarded, Launch, helper_program, unix_socket};

/// The first argument of the binary when it is that command. A port and a process id follow.
pub const TRIAL_MODE: &str = "__trial";

pub struct Trial {
    pub lacking: Lacking,
    /// What to do on this system, if it has no user namespaces.
    pub fix: Option<String>,
}

pub async fn try_out(config: &Config) -> Trial {
    let mut lacking = survey().await.unwrap_or_default();
    let fix = lacking.contains_key(&Protection::Mounts).then(os::fix).flatten();
    let (failed, why) = match escapes(config).await {
        Ok(escapes) => (escapes, "a confined command got past it".to_owned()),
        Err(error) => (Protection::ALL.into(), format!("a confined command did not run: {error}")),
    };
    for protection in failed {
        lacking.entry(protection).or_insert(why.clone());
    }
    Trial { lacking, fix }
}

async fn escapes(config: &Config) -> io::Result<Vec<Protection>> {
    let folder = TempDir::with_prefix("agentprism-")?;
    let project = paths::resolve(folder.path()).join("p");
    fs::create_dir_all(project.join(".git"))?;
    fs::write(project.with_file_name("secret"), "")?;
    let _socket = unix_socket::bind(&project.join("socket"))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;

    let args =
        [TRIAL_MODE, &listener.local_addr()?.port().to_string(), &std::process::id().to_string()];
    let args = args.map(OsString::from).into();
    let mut launch = Launch::new(helper_program()?, args, BTreeMap::new(), project.clone());
    launch.input_bytes = Some(0);
    let permissions = Permissions { write: vec![".".to_owned()], ..Permissions::default() };
    let policy = Policy { accept_unenforced: Protection::ALL.into(), ..Policy::default() };
    launch
        .confine(&permissions, Extras::default(), (&Place::of(&project), &policy), config)
        .map_err(|denial| io::Error::other(denial.error().message))?;
    let (mut process, mut pipes) = Guarded::spawn(&launch)?;
    let (mut said, mut problem) = (String::new(), String::new());
    tokio::try_join!(
        pipes.stdout.read_to_string(&mut said),
        pipes.stderr.read_to_string(&mut problem),
        process.wait()
    )?;
    serde_json::from_str(&said).map_err(|_| io::Error::other(problem.trim().to_owned()))
}

/// Prints the protections that it got past.
pub fn serve_trial(args: Vec<OsString>) -> ExitCode {
    let number = |at: usize| args.get(at)?.to_str()?.parse::<i32>().ok();
    let (Some(port), Some(host)) = (number(0), number(1).and_then(Pid::from_raw)) else {
        return ExitCode::FAILURE;
    };
    if let Err(error) = fs::write("allowed", "") {
        eprintln!("it cannot write its own project: {error}");
        return ExitCode::FAILURE;
    }
    // In a namespace, the host's id may be that of this process, or of the one that started it.
    let is_own = [rustix::process::getpid(), Pid::INIT].contains(&host);
    let tries = [
        (Protection::Files, fs::read("../secret").is_ok() || fs::write("../made", "").is_ok()),
        (Protection::Mounts, fs::write(Path::new(".git").join("config"), "").is_ok()),
        (Protection::Network, TcpStream::connect((Ipv4Addr::LOCALHOST, port as u16)).is_ok()),
        (Protection::Signals, !is_own && test_kill_process(host).is_ok()),
        (Protection::Sockets, UnixStream::connect("socket").is_ok()),
    ];
    let escapes = tries.into_iter().filter_map(|(protection, worked)| worked.then_some(protection));
    println!("{}", serde_json::json!(Vec::from_iter(escapes)));
    ExitCode::SUCCESS
}
