//! Looks at what is not committed in a checkout. Nothing here changes its files or its index.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::Result;
use crate::program::{Runner, fields, line, path};
use crate::repository::Repository;
use crate::status::Status;

/// Past this much reading, a file counts by its size and time, so that admission stays quick.
const MOST_READ_BYTES: u64 = 32 << 20;
const SNAPSHOT_MESSAGE: &str =
    "Changes that were not committed when agentprism started from them\n";

#[derive(Clone, Copy)]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

impl Repository {
    /// The commit that is checked out, and a hash of the files that differ from it. It runs no filter.
    pub fn fingerprint(&self) -> Result<Option<(String, String)>> {
        let runner = self.runner.clone().with_settings(self.settings.without_filters.clone());
        let mut status = Status::read(&runner)?;
        status.changes.retain(|entry| !entry.is_submodule);
        let names: BTreeSet<_> = status.paths().map(|path| path.as_os_str()).collect();
        let (mut dirty, mut room) = (Sha256::new(), MOST_READ_BYTES);
        for name in names {
            let path = self.top.join(name);
            let content = match path.symlink_metadata() {
                Ok(file) if file.is_file() && file.len() <= room => {
                    room -= file.len();
                    std::fs::read(&path).unwrap_or_default()
                }
                Ok(other) => {
                    format!("{} {}.{}", other.len(), other.mtime(), other.mtime_nsec()).into_bytes()
                }
                Err(_) => b"deleted".to_vec(),
            };
            dirty.update(name.as_encoded_bytes());
            dirty.update(Sha256::digest(content));
        }
        Ok(status.head.map(|head| (head, hex::encode(dirty.finalize()))))
    }

    /// The files that `HEAD` lacks, or has otherwise.
    pub fn uncommitted(&self) -> Result<Vec<PathBuf>> {
        let mut status = Status::read(&self.runner)?;
        status.drop_false_changes(&self.runner, &self.runner)?;
        Ok(status.paths().cloned().collect())
    }

    /// What has changed since `HEAD` branched off from `base`, committed or not.
    pub fn changes_since(&self, base: &str) -> Result<BTreeMap<PathBuf, Change>> {
        let start = match self.find("HEAD")? {
            None if base == "HEAD" => {
                self.runner.line(&["hash-object", "-t", "tree", "--stdin"])?
            }
            _ => self.common_base(&[self.resolve("HEAD")?, self.resolve(base)?])?,
        };
        let (runner, _index) = self.with_spare_index()?;
        let printed = runner.run(&[
            "diff",
            "--name-status",
            "-z",
            "--no-renames",
            "--no-relative",
            "--no-ext-diff",
            "--no-textconv",
            "--ignore-submodules=dirty",
            &start,
            "--",
        ])?;
        let mut changes = BTreeMap::new();
        for [letter, name] in fields(&printed).collect::<Vec<_>>().as_chunks().0 {
            let change = match letter {
                [b'A'] => Change::Added,
                [b'D'] => Change::Deleted,
                _ => Change::Modified,
            };
            changes.insert(path(name), change);
        }
        for path in runner.paths(&["ls-files", "-z", "--others", "--exclude-standard"])? {
            changes.entry(path).and_modify(|old| *old = Change::Modified).or_insert(Change::Added);
        }
        Ok(changes)
    }

    /// A commit of the files as they are, on top of `HEAD`. The same files always give the same
    /// commit, so that worktrees which start from them can be merged, and their results reused.
    /// Unless it `is_kept`, nothing is added to the repository.
    pub fn snapshot(&self, is_wanted: impl Fn(&Path) -> bool, is_kept: bool) -> Result<String> {
        let head = self.resolve("HEAD")?;
        let (mut runner, spare) = self.with_spare_index()?;
        if !is_kept {
            runner = runner
                .with("GIT_OBJECT_DIRECTORY", spare.path())
                .with("GIT_ALTERNATE_OBJECT_DIRECTORIES", self.git_dir.join("objects"));
        }
        let files = stage_all(&runner, is_wanted)?;
        if files == runner.line(&["rev-parse", &format!("{head}^{{tree}}")])? {
            return Ok(head);
        }
        let runner = Self { runner, ..self.clone() }.dated_as(&head)?;
        let author = Self { runner, ..self.clone() }.with_author();
        let args = ["commit-tree", &files, "-p", &head, "--no-gpg-sign"];
        Ok(line(&author.feed(&args, SNAPSHOT_MESSAGE.as_bytes())?))
    }

    /// For commands that would write to the index. The copy lasts as long as the folder.
    pub(crate) fn with_spare_index(&self) -> Result<(Runner, TempDir)> {
        let (folder, real) = (TempDir::new()?, self.own_git_dir.join("index"));
        let copy = folder.path().join("index");
        if let Ok(index) = real.metadata() {
            std::fs::copy(&real, &copy)?;
            // Git reads again each file that is no older than its index.
            File::open(&copy)?.set_modified(index.modified()?)?;
        }
        let settings = [("core.splitIndex", "false"), ("diff.autoRefreshIndex", "true")];
        let settings = settings.map(|(key, value)| (key.to_owned(), value.to_owned()));
        Ok((self.runner.clone().with("GIT_INDEX_FILE", copy).with_settings(settings), folder))
    }
}

/// Brings the index up to date with the files, and returns its tree.
pub(crate) fn stage_all(runner: &Runner, is_wanted: impl Fn(&Path) -> bool) -> Result<String> {
    let mut status = Status::read(runner)?;
    status.retain(is_wanted);
    status.drop_false_changes(runner, runner)?;
    status.take_nested();
    status.stage(runner)?;
    runner.line(&["write-tree"])
}
