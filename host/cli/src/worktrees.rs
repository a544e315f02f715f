//! `agentprism worktrees`.

use agentprism_core::text::some_of;
use agentprism_core::worktree::WorktreeState;
use agentprism_service::{Service, ServiceError, WorktreeFate, WorktreeListing};

use crate::Exit;
use crate::names::find_run;
use crate::terminal::{self, inert, print, print_json, table};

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
    /// Print what merging them would bring, as a patch
    Diff {
        /// A worktree's id or branch, or a run's id
        #[arg(required = true)]
        which: Vec<String>,
    },
    /// Remove their folders, and their branches if those are merged
    Prune {
        /// A worktree's id or branch, or a run's id. With none, all
        which: Vec<String>,
        /// Also remove work that is not merged or not finished. With no names, only in this repository
        #[arg(long)]
        force: bool,
    },
}

pub async fn worktrees(service: &Service, args: WorktreesArgs) -> anyhow::Result<Exit> {
    let mut command =
        args.command.unwrap_or(WorktreesCommand::List { which: Vec::new(), json: args.json });
    let (WorktreesCommand::List { which, .. }
    | WorktreesCommand::Diff { which }
    | WorktreesCommand::Prune { which, .. }) = &mut command;
    for name in which {
        match find_run(service, name, None).await {
            Ok(run) => *name = run.to_string(),
            // It may be a worktree's id or branch, or the id of a run that has been pruned.
            Err(ServiceError::UnknownRun { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    match command {
        WorktreesCommand::List { which, json } => {
            let mut listings = Vec::new();
            for tree in service.worktrees(&which).await? {
                listings.push(service.inspect_worktree(tree).await?);
            }
            list(&listings, json)?
        }
        WorktreesCommand::Diff { which } => {
            let diff = service.worktree_diff(&which).await?;
            terminal::write(&diff.patch)?;
            diff.notes.iter().for_each(|note| terminal::line(&inert(note)));
        }
        WorktreesCommand::Prune { which, force } => {
            return prune_worktrees(service, &which, force).await;
        }
    }
    Ok(Exit::Success)
}

fn list(trees: &[WorktreeListing], json: bool) -> anyhow::Result<()> {
    let row = |WorktreeListing { tree, bytes, uncommitted }: &WorktreeListing| {
        let size =
            if *bytes == 0 { "-".to_owned() } else { indicatif::DecimalBytes(*bytes).to_string() };
        let uncommitted = match uncommitted.as_deref() {
            None => "?".to_owned(),
            Some([]) => "-".to_owned(),
            Some(names) => some_of(names, 2),
        };
        let (state, files) = (tree.state.to_string(), tree.changed_files.to_string());
        let repository = tree.origin().display().to_string();
        [tree.branch.clone(), state, files, size, uncommitted, tree.label.clone(), repository]
    };
    if json {
        print_json(&trees)
    } else if trees.is_empty() {
        terminal::line("there are no worktrees");
        Ok(())
    } else {
        print(&table(
            ["BRANCH", "STATE", "FILES", "SIZE", "UNCOMMITTED", "LABEL", "REPOSITORY"],
            trees.iter().map(row),
        ))
    }
}

async fn prune_worktrees(service: &Service, which: &[String], force: bool) -> anyhow::Result<Exit> {
    let mut exit = Exit::Success;
    // Prune the newest first, because a worktree from store format 1 may lie inside an older one.
    for mut tree in service.worktrees(which).await?.into_iter().rev() {
        let here = &service.config().environment.cwd;
        let is_meant = !which.is_empty()
            || here.starts_with(tree.origin())
            || tree.git_dir.parent().is_some_and(|top| here.starts_with(top));
        let fate = match service.prune_worktree(&mut tree, force && is_meant).await? {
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
        let is_spared = !is_meant
            && (tree.state == WorktreeState::BranchOnly
                || force && tree.state != WorktreeState::Removed);
        let note = if is_spared {
            " (it is in another repository, so --force needs its name)"
        } else {
            ""
        };
        print(&format!("{}: {fate}{note}", tree.branch))?;
    }
    Ok(exit)
}
