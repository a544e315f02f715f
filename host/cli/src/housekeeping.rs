//! `agentprism prune` and `agentprism worktrees`.

use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::text::counted;
use agentprism_core::worktree::{Worktree, WorktreeState};
use agentprism_service::{Pruned, Service, WorktreeFate};

use crate::Exit;
use crate::terminal::{self, print, print_json, table};

/// Delete runs from the store. Their worktrees and branches stay
#[derive(clap::Args)]
pub struct PruneArgs {
    /// The runs to delete. With none, those that ended long enough ago
    runs: Vec<RunId>,
    /// How long ago, as in 12h or 30d
    #[arg(long, value_name = "AGE", default_value = "30d", conflicts_with = "runs", value_parser = humantime::parse_duration)]
    older_than: Duration,
    /// Say what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

/// List, show and remove the worktrees that hold agents' edits
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct WorktreesArgs {
    #[command(subcommand)]
    command: Option<WorktreesCommand>,
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum WorktreesCommand {
    /// List them. This is the default
    List {
        /// A worktree's id or branch, or a run's id
        which: Vec<String>,
        #[arg(long)]
        json: bool,
    },
    /// Print their changes as a patch
    Diff {
        /// A worktree's id or branch, or a run's id
        #[arg(required = true)]
        which: Vec<String>,
    },
    /// Remove their folders, and their branches if those are merged
    Prune {
        /// A worktree's id or branch, or a run's id. With none, all
        which: Vec<String>,
        /// Also remove work that is not merged or not finished
        #[arg(long)]
        force: bool,
    },
}

pub async fn prune(service: &Service, args: PruneArgs) -> anyhow::Result<Exit> {
    let verb = if args.dry_run { "would delete" } else { "deleted" };
    for run in &args.runs {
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
    Ok(Exit::Success)
}

pub async fn worktrees(service: &Service, args: WorktreesArgs) -> anyhow::Result<Exit> {
    match args.command.unwrap_or(WorktreesCommand::List { which: Vec::new(), json: args.json }) {
        WorktreesCommand::List { which, json } => list(&service.worktrees(&which).await?, json)?,
        WorktreesCommand::Diff { which } => {
            for tree in service.worktrees(&which).await? {
                terminal::write(&service.worktree_diff(tree).await?)?;
            }
        }
        WorktreesCommand::Prune { which, force } => {
            return prune_worktrees(service, &which, force).await;
        }
    }
    Ok(Exit::Success)
}

fn list(trees: &[Worktree], json: bool) -> anyhow::Result<()> {
    let row = |tree: &Worktree| {
        let files = if tree.state == WorktreeState::Open {
            "?".to_owned()
        } else {
            tree.changed_files.to_string()
        };
        let repository = tree.git_dir.parent().unwrap_or(&tree.git_dir).display().to_string();
        [tree.branch.clone(), tree.state.to_string(), files, tree.label.clone(), repository]
    };
    if json {
        print_json(&trees)
    } else if trees.is_empty() {
        terminal::line("there are no worktrees");
        Ok(())
    } else {
        print(&table(["BRANCH", "STATE", "FILES", "LABEL", "REPOSITORY"], trees.iter().map(row)))
    }
}

async fn prune_worktrees(service: &Service, which: &[String], force: bool) -> anyhow::Result<Exit> {
    let mut exit = Exit::Success;
    for mut tree in service.worktrees(which).await? {
        let fate = match service.prune_worktree(&mut tree, force).await? {
            WorktreeFate::Pruned { ignored_files } => {
                let with = ignored_files.map(|files| format!(", with ignored files ({files})"));
                let with = with.unwrap_or_default();
                if tree.state == WorktreeState::Removed {
                    format!("removed{with}")
                } else {
                    format!(
                        "its folder is removed{with}. The branch is not merged, and stays unless you use --force"
                    )
                }
            }
            WorktreeFate::Held(reason) => format!("kept, because {reason}"),
            WorktreeFate::Failed(error) => {
                terminal::error(&error.to_string());
                exit = Exit::Failure;
                continue;
            }
        };
        print(&format!("{}: {fate}", tree.branch))?;
    }
    Ok(exit)
}
