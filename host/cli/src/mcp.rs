//! `agentprism mcp`.

use std::sync::Arc;

use agentprism_service::Service;

use crate::{Exit, termination};

/// Serve the `workflow` tool to an MCP host, on stdin and stdout
#[derive(clap::Args)]
pub struct Args {
    /// Keep runs in this process, so that they are interrupted when the host disconnects
    #[arg(long, required = true)]
    in_process: bool,
}

pub async fn serve(service: Arc<Service>, _args: Args) -> anyhow::Result<Exit> {
    tokio::select! {
        () = termination()? => {}
        served = agentprism_mcp::serve_stdio(service) => served?,
    }
    Ok(Exit::Success)
}
