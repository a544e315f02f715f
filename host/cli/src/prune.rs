//! `agentprism prune`.

use std::time::Duration;

use agentprism_core::text::counted;
use agentprism_service::{Pruned, Service};
use anyhow::Context;

use crate::Exit;
use crate::names::find_run;
use crate::terminal::{self, print};

/// Delete runs from the store, and give their space back. Their worktrees and branches stay
/// until `worktrees prune`
#[derive(clap::Args)]
pub struct PruneArgs {
    /// The runs to delete. With none, those that ended long enough ago
    runs: Vec<String>,
    /// How long ago, as in 12h or 30d
    #[arg(long, value_name = "AGE", default_value = "30d", conflicts_with = "runs", value_parser = humantime::parse_duration)]
    older_than: Duration,
    /// Say what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn prune(service: &Service, args: PruneArgs) -> anyhow::Result<Exit> {
    let verb = if args.dry_run { "would delete" } else { "deleted" };
    let mut named = Vec::new();
    for name in &args.runs {
        named.push(find_run(service, name, None).await?);
    }
    for run in &named {
        service.prune(run, args.dry_run).await?;
        print(&format!("{verb} run {run}"))?;
    }
    if args.runs.is_empty() {
        let Pruned { removed, paused } = service.prune_old(args.older_than, args.dry_run).await?;
        removed.iter().try_for_each(|run| print(&format!("{verb} run {run}")))?;
        let age = humantime::format_duration(args.older_than);
        terminal::line(&format!(
            "{verb} {} that ended over {age} ago",
            counted(removed.len(), "run")
        ));
        if paused > 0 {
            terminal::line(&format!(
                "kept {}. To delete one, name it",
                counted(paused, "paused run")
            ));
        }
    }
    if !args.dry_run {
        let shrunk = service.give_space_back().await;
        shrunk.context("the runs are deleted, but the store could not be made smaller")?;
    }
    Ok(Exit::Success)
}
