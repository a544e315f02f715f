//! Refuses a repository in which libgit2 would check out or commit other bytes than Git does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use git2::{AttrCheckFlags, AttrValue, Repository};

use super::GitError;

pub const SUBMODULE_MODE: u32 = 0o160_000;

/// Returns a warning, if the worktree will lack something that the repository has.
pub fn check(repository: &Repository) -> Result<Option<String>, GitError> {
    let refuse = |what: String| {
        let advice =
            "which libgit2 cannot check out and commit faithfully. Run this call without isolation";
        Err(GitError::Unusable(format!("the repository uses {what}, {advice}")))
    };
    let config = repository.config()?;
    if config.get_bool("core.sparseCheckout").unwrap_or(false) {
        return refuse("a sparse checkout".to_owned());
    }
    if config.get_bool("core.splitIndex").unwrap_or(false) {
        return refuse("a split index".to_owned());
    }
    if config.entries(Some(r"^(remote\..*\.promisor|extensions\.partialclone)$"))?.next().is_some()
    {
        return refuse("a partial clone".to_owned());
    }

    let mut has_submodules = false;
    for entry in repository.index()?.iter() {
        has_submodules |= entry.mode == SUBMODULE_MODE;
        let path = Path::new(OsStr::from_bytes(&entry.path));
        if let Some(what) = unsupported_attribute(repository, path)? {
            return refuse(format!("{what} (for {})", path.display()));
        }
    }
    Ok(has_submodules
        .then(|| "the repository's submodules are empty folders in a worktree".to_owned()))
}

/// What Git would do to this file on its way in or out, and libgit2 would not.
pub fn unsupported_attribute(
    repository: &Repository,
    path: &Path,
) -> Result<Option<String>, GitError> {
    for attribute in ["filter", "working-tree-encoding"] {
        let value = repository.get_attr(path, attribute, AttrCheckFlags::FILE_THEN_INDEX)?;
        match AttrValue::from_string(value) {
            AttrValue::String("lfs") => return Ok(Some("Git LFS".to_owned())),
            AttrValue::String(name) => return Ok(Some(format!("{attribute}={name}"))),
            _ => {}
        }
    }
    Ok(None)
}
