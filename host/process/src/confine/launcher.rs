//! The launcher's own `main`, and what passes between it and its guard.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use agentprism_core::config::Protection;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::covers::Cover;
use super::sweep::Identity;
use super::{Orders, os};
use crate::helper_program;

/// The first argument of the binary when it runs as the launcher. The file of its plan follows, and
/// then the command.
pub const LAUNCHER_MODE: &str = "__confine";
/// The first argument of the binary when it looks for each protection.
pub const SURVEY_MODE: &str = "__survey";
const MOST_NOTE_BYTES: usize = 32 << 10;

/// What the guard tells the launcher.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub orders: Orders,
    pub covers: Vec<Cover>,
    /// If the process gets a copy of its worktree's Git folder, the subfolders of the real one.
    pub git_folders: Option<Vec<PathBuf>>,
    pub private: Private,
    /// The inherited socket on which the launcher sends each [`Note`].
    pub notes: RawFd,
}

/// The folder that a guard makes for its process.
#[derive(Serialize, Deserialize)]
pub(super) struct Private(pub PathBuf);

impl Private {
    pub fn folders(&self) -> [PathBuf; 6] {
        [
            self.temporary(),
            self.tmp(),
            self.home(),
            self.stand_ins(),
            self.worktree_git(),
            self.root(),
        ]
    }

    /// Its `TMPDIR`. The name is short, because the path of a socket must be.
    pub fn temporary(&self) -> PathBuf {
        self.0.join("t")
    }

    /// Its `/tmp`.
    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub fn stand_ins(&self) -> PathBuf {
        self.0.join("stand-ins")
    }

    pub fn worktree_git(&self) -> PathBuf {
        self.0.join("git")
    }

    /// Where its view of the files is put together.
    pub fn root(&self) -> PathBuf {
        self.0.join("root")
    }
}

/// What the launcher tells the guard. The first two come with a listener that the process can reach.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    Proxy,
    Relay(SocketAddr),
    /// A file was replaced from outside, and covered again before anything else touched it.
    Covered {
        path: PathBuf,
        identity: Identity,
    },
}

impl Note {
    #[cfg(target_os = "linux")]
    pub fn send(&self, socket: impl AsFd, listener: Option<&TcpListener>) -> io::Result<()> {
        use std::io::IoSlice;

        use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let passed = Vec::from_iter(listener.map(AsFd::as_fd));
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !passed.is_empty() {
            attached.push(SendAncillaryMessage::ScmRights(&passed));
        }
        let json = serde_json::to_vec(self)?;
        Ok(sendmsg(socket, &[IoSlice::new(&json)], &mut attached, SendFlags::empty()).map(drop)?)
    }

    pub fn receive(socket: impl AsFd) -> io::Result<(Self, Option<TcpListener>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut attached, mut json) =
            (RecvAncillaryBuffer::new(&mut space), vec![0; MOST_NOTE_BYTES]);
        let got =
            recvmsg(socket, &mut [IoSliceMut::new(&mut json)], &mut attached, RecvFlags::empty())?;
        let listener = attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut passed) => passed.next().map(TcpListener::from),
            _ => None,
        });
        Ok((serde_json::from_slice(&json[..got.bytes])?, listener))
    }
}

pub fn serve_launcher(args: Vec<OsString>) -> ExitCode {
    let Err(error) = launch(&args);
    eprintln!(
        "cannot start {} confined: {error}",
        args.get(1).cloned().unwrap_or_default().display()
    );
    126.into()
}

fn launch(args: &[OsString]) -> io::Result<Infallible> {
    let [file, program, args @ ..] = args else { return Err(io::ErrorKind::InvalidInput.into()) };
    let mut plan: Plan = serde_json::from_slice(&std::fs::read(file)?)?;
    std::fs::remove_file(file)?;
    let lacking = os::restrict(&mut plan)?;
    let Orders { confinement, env, cwd } = plan.orders;
    if let Some((protection, why)) =
        lacking.iter().find(|(lacking, _)| !confinement.may_lack.contains(lacking))
    {
        return Err(io::Error::other(format!(
            "this system cannot enforce the protection \"{protection}\": {why}. `agentprism doctor` \
             gives the fix. To go without it, list it under `accept_unenforced` in the [policy] of \
             ~/.agentprism/config.toml"
        )));
    }
    if let Some(most) = confinement.limits.file_bytes {
        let most = getrlimit(Resource::Fsize).current.into_iter().chain([most.get()]).min();
        setrlimit(Resource::Fsize, Rlimit { current: most, maximum: most })?;
    }
    Err(Command::new(program).args(args).env_clear().envs(env).current_dir(cwd).exec())
}

/// Each protection that this system lacks, and why.
pub type Lacking = BTreeMap<Protection, String>;

/// Finds the protections that this system lacks. A helper process tries them, because restricting a
/// process cannot be undone.
pub async fn survey() -> io::Result<Lacking> {
    let mut helper = tokio::process::Command::new(helper_program()?);
    Ok(serde_json::from_slice(&helper.arg(SURVEY_MODE).env_clear().output().await?.stdout)?)
}

pub fn serve_survey() -> ExitCode {
    let lacking = os::survey().unwrap_or_else(|error| {
        Protection::ALL.map(|protection| (protection, error.to_string())).into()
    });
    println!("{}", serde_json::json!(lacking));
    ExitCode::SUCCESS
}
