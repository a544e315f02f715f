//! `agentprism mcp` and `agentprism skill`.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_mcp::skill;
use agentprism_service::{Service, nesting};
use anyhow::Context;

use crate::Exit;
use crate::daemon::{Port, client};
use crate::signals::termination;
use crate::terminal::print;

/// Serve the `workflow` and `repl` tools to an MCP host on stdin and stdout, through the shared daemon
#[derive(clap::Args)]
pub struct Args {
    /// Use no daemon. Runs are then interrupted when the host disconnects
    #[arg(long, conflicts_with = "port")]
    in_process: bool,
    #[command(flatten)]
    port: Port,
}

/// Print the guide from which a model writes workflows
#[derive(clap::Args)]
pub struct SkillArgs {
    /// Install it as a skill in this folder, such as ~/.claude/skills
    #[arg(long, value_name = "DIR")]
    install: Option<PathBuf>,
    /// Take the guide to the REPL instead
    #[arg(long)]
    repl: bool,
}

pub async fn serve(service: Arc<Service>, args: Args) -> anyhow::Result<Exit> {
    let served = async {
        // An agent must not start a daemon. It does not need one, since it is refused every
        // operation that does.
        if args.in_process || nesting::is_agent(&service.config().environment) {
            return anyhow::Ok(agentprism_mcp::serve_stdio(service).await?);
        }
        Ok(agentprism_mcp::relay(client(&service, args.port)?).await?)
    };
    tokio::select! {
        () = termination()? => {}
        served = served => served?,
    }
    Ok(Exit::Success)
}

pub fn skill(SkillArgs { install, repl }: SkillArgs) -> anyhow::Result<Exit> {
    let guide = if repl { skill::REPL } else { skill::WORKFLOWS };
    let Some(folder) = install.map(|folder| folder.join(guide.name)) else {
        return print(guide.text().trim_end()).map(|()| Exit::Success);
    };
    for (name, _, text) in guide.files {
        let path = folder.join(name);
        let written = std::fs::create_dir_all(path.parent().unwrap_or(&folder))
            .and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    print(&format!("installed {}", folder.display()))?;
    Ok(Exit::Success)
}
