//! Looks at what is not committed in a checkout. Nothing here changes its files or its index.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::Result;
use crate::checkout::Index;
use crate::program::{Runner, fields, joined, line, literal, path};
use crate::repository::Repository;
use crate::status::{Entry, Status};

/// Once this many bytes have been read, further files are fingerprinted by size and time, so that
/// admission stays quick.
const MOST_READ_BYTES: u64 = 32 << 20;
const SNAPSHOT_MESSAGE: &str =
    "Changes that were not committed when agentprism started from them\n";

#[derive(Clone, Copy)]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

/// A checkout's state as three commits: `HEAD`, the index and the files. Each is either the same as
/// the commit before it or a child of that commit.
#[derive(Clone)]
pub struct Likeness {
    pub head: String,
    pub staged: String,
    pub files: String,
    /// The uncommitted files that were not wanted.
    pub left_out: Vec<PathBuf>,
    /// The files whose changes Git has been told to overlook.
    pub hidden: Vec<PathBuf>,
}

impl Repository {
    /// The commit that is checked out, and a hash of the files that differ from it. It runs no
    /// filter.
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

    /// The files that differ from `HEAD`, untracked ones included.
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

    /// Makes a commit of the files as they are, on top of `HEAD`. The same files always give the
    /// same commit, so that worktrees which start from them can be merged, and their results
    /// reused. If `is_kept` is false, nothing is added to the repository.
    pub fn snapshot(&self, is_wanted: impl Fn(&Path) -> bool, is_kept: bool) -> Result<String> {
        let head = self.resolve("HEAD")?;
        let (mut runner, spare) = self.with_spare_index()?;
        if !is_kept {
            runner = runner
                .with("GIT_OBJECT_DIRECTORY", spare.path())
                .with("GIT_ALTERNATE_OBJECT_DIRECTORIES", self.git_dir.join("objects"));
        }
        wanted_changes(&runner, is_wanted)?.0.stage(&runner)?;
        let files = runner.line(&["write-tree"])?;
        Self { runner, ..self.clone() }.snapshot_of(&files, &head)
    }

    /// The newest commit made by `snapshot` that `commit` reaches and `HEAD` does not.
    pub fn unmerged_snapshot(&self, commit: &str) -> Result<Option<String>> {
        let search = format!("--grep=^{}$", SNAPSHOT_MESSAGE.trim_end());
        // HEAD is missing on a branch that has no commit yet.
        let args =
            ["rev-list", "--max-count=1", "--ignore-missing", &search, commit, "^HEAD", "--"];
        Ok(Some(self.runner.line(&args)?).filter(|id| !id.is_empty()))
    }

    /// Like `snapshot`, but with a separate commit for what is staged, so that another checkout can
    /// reproduce both the index and the files.
    pub fn likeness(&self, is_wanted: impl Fn(&Path) -> bool) -> Result<Likeness> {
        let (head, (runner, _index)) = (self.resolve("HEAD")?, self.with_spare_index()?);
        let (status, left_out) = wanted_changes(&runner, is_wanted)?;
        // An index with conflicts cannot be written as a tree.
        let has_staged = status.changes.iter().any(Entry::is_staged)
            && !status.changes.iter().any(|it| it.is_unmerged);
        let staged = match has_staged {
            true => self.snapshot_of(&runner.line(&["write-tree"])?, &head)?,
            false => head.clone(),
        };
        let files = match status.paths().next() {
            Some(_) => status
                .stage(&runner)
                .and_then(|()| self.snapshot_of(&runner.line(&["write-tree"])?, &staged))?,
            None => head.clone(),
        };
        Ok(Likeness { head, staged, files, left_out, hidden: Index::read(self)?.hidden })
    }

    fn snapshot_of(&self, files: &str, parent: &str) -> Result<String> {
        if files == self.runner.line(&["rev-parse", &format!("{parent}^{{tree}}")])? {
            return Ok(parent.to_owned());
        }
        let author = Self { runner: self.dated_as(parent)?, ..self.clone() }.with_author();
        let args = ["commit-tree", files, "-p", parent, "--no-gpg-sign"];
        Ok(line(&author.feed(&args, SNAPSHOT_MESSAGE.as_bytes())?))
    }

    /// Returns a runner that uses a copy of the index, for commands that would write to it. The
    /// copy lasts until the returned folder is dropped.
    pub(crate) fn with_spare_index(&self) -> Result<(Runner, TempDir)> {
        let (folder, real) = (TempDir::new()?, self.own_git_dir.join("index"));
        let copy = folder.path().join("index");
        if let Ok(index) = real.metadata() {
            std::fs::copy(&real, &copy)?;
            // Keep the index's time, because Git uses it to decide which files it must read again.
            File::open(&copy)?.set_modified(index.modified()?)?;
        }
        let settings = [("core.splitIndex", "false"), ("diff.autoRefreshIndex", "true")];
        let settings = settings.map(|(key, value)| (key.to_owned(), value.to_owned()));
        Ok((self.runner.clone().with("GIT_INDEX_FILE", copy).with_settings(settings), folder))
    }
}

/// Returns the status of the wanted changes, and the paths of the unwanted ones. It unstages the
/// unwanted ones, so `runner` must use a spare index.
pub(crate) fn wanted_changes(
    runner: &Runner,
    is_wanted: impl Fn(&Path) -> bool,
) -> Result<(Status, Vec<PathBuf>)> {
    let mut status = Status::read(runner)?;
    let left_out = status.paths().filter(|path| !is_wanted(path)).cloned().collect();
    let staged = status.changes.iter().filter(|entry| entry.is_staged() && !is_wanted(&entry.path));
    let staged = joined(staged.map(|entry| literal(&entry.path)));
    if !staged.is_empty() {
        runner.feed(
            &["reset", "--quiet", "HEAD", "--pathspec-from-file=-", "--pathspec-file-nul"],
            &staged,
        )?;
    }
    status.retain(is_wanted);
    status.drop_false_changes(runner, runner)?;
    status.take_nested();
    Ok((status, left_out))
}
