//! Lists what has changed in a folder of a Git repository.

use std::path::Path;

use agentprism_core::paths;
use agentprism_sandbox::tool::{Change, ChangedFile};
use git2::{Delta, DiffOptions, ErrorCode, Repository};

/// Committed or not, since `HEAD` branched off from `base`.
pub fn since(folder: &Path, base: &str) -> Result<Vec<ChangedFile>, git2::Error> {
    let repository = Repository::discover(folder)?;
    let tree = match repository.head() {
        Err(error) if error.code() == ErrorCode::UnbornBranch && base == "HEAD" => None,
        head => {
            let (head, base) =
                (head?.peel_to_commit()?, repository.revparse_single(base)?.peel_to_commit()?);
            Some(repository.find_commit(repository.merge_base(head.id(), base.id())?)?.tree()?)
        }
    };
    let mut options = DiffOptions::new();
    options.include_untracked(true).recurse_untracked_dirs(true).include_typechange(true);
    let diff = repository.diff_tree_to_workdir_with_index(tree.as_ref(), Some(&mut options))?;
    let top = paths::resolve(repository.workdir().unwrap_or(folder));
    let changed = diff.deltas().filter_map(|delta| {
        let path = top.join(delta.new_file().path()?);
        let change = match delta.status() {
            Delta::Added | Delta::Untracked => Change::Added,
            Delta::Deleted => Change::Deleted,
            _ => Change::Modified,
        };
        Some(ChangedFile {
            path: path.strip_prefix(folder).ok()?.to_string_lossy().into_owned(),
            change,
        })
    });
    Ok(changed.collect())
}
