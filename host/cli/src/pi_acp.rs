//! `agentprism pi-acp`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::Exit;

/// Serve the pi coding agent to any ACP client, on stdin and stdout
#[derive(clap::Args)]
pub struct Args {
    /// The pi to run [default: pi on PATH, or else a pinned version through npx]
    #[arg(long, value_name = "PROGRAM")]
    pi: Option<PathBuf>,
    /// Arguments for every pi
    #[arg(last = true)]
    pi_args: Vec<OsString>,
}

pub async fn serve(Args { pi, pi_args }: Args) -> anyhow::Result<Exit> {
    agentprism_pi_acp::serve(agentprism_pi_acp::Options { program: pi, pi_args }).await?;
    Ok(Exit::Success)
}
