//! Finds where a path really leads, so that a grant is judged by that.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// Whether `.ENV` may name the file `.env`, as on the default file system of macOS.
pub const IGNORES_CASE: bool = cfg!(target_os = "macos");

/// A leading `~` is `home`, and a relative path starts from `base`.
pub fn expand(given: &str, base: &Path, home: &Path) -> PathBuf {
    let path = Path::new(given);
    path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| home.join(rest))
}

/// Follows the links in as much of an absolute path as exists. Where case is ignored, that part
/// also gets the spelling that it has on disk, so that paths can be compared.
pub fn resolve(path: &Path) -> PathBuf {
    resolve_on(IGNORES_CASE, path)
}

fn resolve_on(ignores_case: bool, path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(resolved.pop()),
            Component::CurDir => {}
            _ => resolved.push(part),
        }
        if ignores_case || resolved.is_symlink() {
            // A dangling link stays in the path. That is safe because the code that opens a
            // resolved path does not follow links.
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

pub fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// The project and each folder above it, up to its repository's root. An empty `.git` does not
/// count as a repository: a confined process is given one as a placeholder, so that it cannot
/// create a real one.
pub fn up_to_repository(project: &Path) -> impl Iterator<Item = &Path> {
    let is_root =
        |folder: &Path| folder.join(".git").is_file() || folder.join(".git/HEAD").exists();
    project.ancestors().take(project.ancestors().position(is_root).unwrap_or(0) + 1)
}

/// Moves a path from inside `from` to the same place inside `to`. Any other path is unchanged.
pub fn rebase(path: &Path, from: impl AsRef<Path>, to: impl AsRef<Path>) -> PathBuf {
    let (from, to) = (from.as_ref(), to.as_ref());
    let inside = path.strip_prefix(from).ok().filter(|_| from != to);
    inside.map_or(path.to_owned(), |rest| to.join(rest).components().collect())
}

/// The sticky bit. It marks the placeholders that occupy the paths of missing settings files while
/// a confined process runs.
pub const PLACEHOLDER_MARK: u32 = 0o1000;

pub fn is_placeholder_file(path: &Path) -> bool {
    let is_marked = |found: Metadata| found.len() == 0 && found.mode() & PLACEHOLDER_MARK != 0;
    path.symlink_metadata().is_ok_and(is_marked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_the_disk_for_each_spelling_leads_to_the_same_place() {
        let top = Path::new(env!("CARGO_MANIFEST_DIR"));
        for given in ["src/../Cargo.toml", "src/missing/new", "missing/../src", "/tmp/missing"] {
            let path = top.join(given);
            assert_eq!(resolve_on(true, &path), resolve_on(false, &path), "{given}");
        }
    }
}
