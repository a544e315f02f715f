//! `agentprism worktrees`.

use agentprism_core::worktree::{Worktree, WorktreeState};
use agentprism_service::{Service, WorktreeFate};

use crate::Exit;
use crate::terminal::{self, print, print_json, table};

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
