//! The first line that a client sends on a daemon's socket, and the line that it gets back.
//!
//! Builds of different ages exchange these, so fields and variants are only ever added.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use agentprism_core::config::Environment;
use agentprism_core::settings::PermissionMode;
use agentprism_core::time::Timestamp;
use agentprism_core::{RunId, WorkflowError};
use agentprism_service::{ResumeRequest, RunRequest, repl};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hello {
    Status,
    Retire,
    Stop,
    /// MCP follows, on the same connection.
    Mcp(ClientEnvironment),
    Detach {
        whose: ClientEnvironment,
        what: Box<Detached>,
        permissions: Option<PermissionMode>,
        auto_resume: Option<bool>,
    },
    /// The sender counts as a client of the workspace until it closes the connection.
    Repl {
        whose: ClientEnvironment,
        project: OsString,
        request: repl::Request,
    },
}

/// A client's variables and working folder, which its agents get.
#[derive(Serialize, Deserialize)]
pub struct ClientEnvironment {
    variables: Vec<(OsString, OsString)>,
    cwd: OsString,
}

impl From<&Environment> for ClientEnvironment {
    fn from(Environment { variables, cwd }: &Environment) -> Self {
        Self { variables: variables.clone().into_iter().collect(), cwd: cwd.into() }
    }
}

impl From<ClientEnvironment> for Environment {
    fn from(ClientEnvironment { variables, cwd }: ClientEnvironment) -> Self {
        Self { variables: variables.into_iter().collect(), cwd: PathBuf::from(cwd) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detached {
    Run(Box<RunRequest>),
    Resume(Box<ResumeRequest>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Welcome {
    Status(Status),
    Ready,
    Started(Started),
    Retired,
    Refused { message: String, is_bad_input: bool },
    Rejected(Box<WorkflowError>),
    NeedlessResume(String),
    Repl(repl::Reply),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub run_id: RunId,
    pub workflow_name: String,
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    /// When its binary was written, which orders builds of one version.
    pub built_at: Timestamp,
    pub pid: u32,
    pub port: u16,
    pub started_at: Timestamp,
    pub sessions: usize,
    pub active_runs: usize,
    /// Whether it has retired: it finishes its runs, and a newer daemon takes the new clients.
    pub lame_duck: bool,
}

#[derive(Clone, PartialEq, PartialOrd)]
pub struct Build(Vec<u64>, pub Timestamp);

impl Build {
    pub const VERSION: &str = env!("CARGO_PKG_VERSION");

    pub fn of_program(path: &Path) -> io::Result<Self> {
        Ok(Self::new(Self::VERSION, path.metadata()?.modified()?.into()))
    }

    fn new(version: &str, built_at: Timestamp) -> Self {
        Self(version.split(['.', '-']).map_while(|part| part.parse().ok()).collect(), built_at)
    }
}

impl Status {
    /// Whether a client of this build should use it.
    pub(crate) fn serves(&self, client: &Build) -> bool {
        !self.lame_duck && Build::new(&self.version, self.built_at) >= *client
    }
}
