//! Names and makes a worktree.

use std::path::Path;

use agentprism_core::worktree::{Worktree, WorktreeState};
use git2::{BranchType, ErrorCode, Oid, Repository, WorktreeAddOptions};

use super::{
    BRANCH_PREFIX, GitError, Purpose, admin_dir, faithful, open, remove_folder, take_turn,
};

const MOST_LABEL_CHARS: usize = 24;

pub fn discover(folder: &Path) -> Result<Repository, GitError> {
    Repository::discover(folder).map_err(|error| {
        let folder = folder.display();
        GitError::Unusable(match error.code() {
            ErrorCode::NotFound => format!("{folder} is not in a Git repository"),
            _ => format!("libgit2 cannot open the repository at {folder}: {}", error.message()),
        })
    })
}

pub fn head(repository: &Repository) -> Result<String, GitError> {
    match repository.head() {
        Err(error) if error.code() == ErrorCode::UnbornBranch => {
            Err(GitError::Unusable("the repository has no commit yet".to_owned()))
        }
        head => Ok(head?.peel_to_commit()?.id().to_string()),
    }
}

pub fn plan(
    Purpose { run, attempt, index, label }: Purpose,
    folder: &Path,
    base: Option<String>,
) -> Result<(Worktree, Option<String>), GitError> {
    let repository = discover(folder)?;
    let root = repository
        .workdir()
        .ok_or_else(|| GitError::Unusable("the repository is bare".to_owned()))?;
    let base = base.map_or_else(|| head(&repository), Ok)?;
    let warning = faithful::check(&repository)?;

    let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String = words.flat_map(|word| ["-", word]).collect::<String>().to_lowercase();
    let attempt = if attempt > 1 { format!("r{attempt}") } else { String::new() };
    let id = format!("{run}-{index}{attempt}{slug:.MOST_LABEL_CHARS$}");
    let id = id.trim_end_matches('-').to_owned();
    let tree = Worktree {
        run_id: run,
        call_index: index,
        label,
        state: WorktreeState::Open,
        branch: format!("{BRANCH_PREFIX}{id}"),
        path: root.join(Worktree::FOLDER).join(&id),
        git_dir: repository.commondir().components().collect(),
        base,
        tip: None,
        changed_files: 0,
        id,
    };
    Ok((tree, warning))
}

pub fn ensure(tree: &Worktree, is_used: bool) -> Result<bool, GitError> {
    let _turn = take_turn(tree)?;
    if is_used && tree.path.is_dir() {
        return Ok(false);
    }
    // What is there, if anything, was half made when a process died, and no agent has seen it.
    remove_folder(tree)?;
    for folder in [&tree.path, &admin_dir(tree)].into_iter().filter_map(|path| path.parent()) {
        std::fs::create_dir_all(folder)?;
    }
    // So that the worktrees do not show in the repository's own status.
    std::fs::write(tree.path.with_file_name(".gitignore"), "*\n")?;

    let repository = open(&tree.git_dir)?;
    // A branch that has been pruned starts again from the work of the last turn in it.
    let branch = match repository.find_branch(&tree.branch, BranchType::Local) {
        Err(error) if error.code() == ErrorCode::NotFound => repository.branch(
            &tree.branch,
            &repository.find_commit(Oid::from_str(tree.tip.as_ref().unwrap_or(&tree.base))?)?,
            false,
        )?,
        found => found?,
    };
    repository.worktree(
        &tree.id,
        &tree.path,
        Some(WorktreeAddOptions::new().reference(Some(branch.get()))),
    )?;
    Ok(true)
}
