//! The state of one folder: a fingerprint of each file in it that Git would not ignore.
//!
//! A file is read only if its size and times do not already tell what it holds, by Git's index or
//! by an earlier state. Nothing here runs a program, so a project's hooks and filters stay idle.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agentprism_core::dialect::{OTHER_FOLDER, OWN_FOLDER};
use agentprism_git::SUBMODULE_MODE;
use git2::{IndexEntry, ObjectType, Oid, Repository};
use ignore::WalkBuilder;
use serde::{Deserialize, Serialize};

/// A folder with more untracked files than this, such as a home folder, is not fingerprinted.
pub const MOST_UNTRACKED: usize = 50_000;
/// A larger file is fingerprinted by its size and time, not its content. So is any file that would
/// take the total read past `MOST_READ_BYTES`.
const MOST_FILE_BYTES: u64 = 8 << 20;
const MOST_READ_BYTES: u64 = 64 << 20;
/// File systems keep coarse times, so a file this new could change again and keep its stamp.
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// Folders that programs generate. They are skipped even when no `.gitignore` lists them.
const GENERATED_FOLDERS: [&str; 5] =
    [".pytest_cache", ".venv", "__pycache__", "node_modules", ".mypy_cache"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FolderState {
    /// The commit that is checked out, in a repository.
    pub head: Option<String>,
    /// Keyed by path, relative to the folder.
    files: BTreeMap<String, File>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(u64, bool)", into = "(u64, bool)")]
struct File {
    fingerprint: u64,
    /// Git tracks it, a run has changed it, or the folder is in no repository.
    is_tracked: bool,
    /// The file need not be read again while its stamp is unchanged. Stamps are not stored.
    stamp: Option<Stamp>,
}

impl From<(u64, bool)> for File {
    fn from((fingerprint, is_tracked): (u64, bool)) -> Self {
        Self { fingerprint, is_tracked, stamp: None }
    }
}

impl From<File> for (u64, bool) {
    fn from(file: File) -> Self {
        (file.fingerprint, file.is_tracked)
    }
}

/// The times are seconds and nanoseconds.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        let (modified, changed) =
            ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self { size: file.len(), modified, changed }
    }

    fn in_index(entry: &IndexEntry) -> Self {
        let time = |time: git2::IndexTime| (time.seconds().into(), time.nanoseconds().into());
        let (modified, changed) = (time(entry.mtime), time(entry.ctime));
        Self { size: entry.file_size.into(), modified, changed }
    }
}

/// A file that was added, changed or deleted.
pub struct Difference<'a> {
    pub path: &'a str,
    pub is_tracked: bool,
}

impl FolderState {
    /// Fingerprints the folder, skipping the `private` folders. Returns `None` if it has too many
    /// untracked files.
    pub fn take(folder: &Path, private: &[PathBuf], earlier: Option<&Self>) -> Option<Self> {
        let settled = SystemTime::now() - SETTLING_TIME;
        let settled = settled.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let git = Git::of(folder).filter(|git| !git.entries.is_empty());
        let (mut files, mut room) = (BTreeMap::new(), MOST_READ_BYTES);
        for (path, metadata) in list(folder, git.as_ref(), private)? {
            let (name, stamp) = (name_of(&path), Stamp::of(&metadata));
            let earlier = earlier.and_then(|state| state.files.get(&name));
            let mut content = git.as_ref().and_then(|git| git.content_of(&path, stamp));
            let may_read = content.is_none() && stamp.size <= room.min(MOST_FILE_BYTES);
            room -= if may_read { stamp.size } else { 0 };
            let fingerprint = match earlier.filter(|file| file.stamp == Some(stamp)) {
                Some(unchanged) => unchanged.fingerprint,
                None => {
                    if may_read {
                        content = read(&folder.join(&path), &metadata);
                    }
                    fingerprint(content, &metadata)
                }
            };
            let is_tracked = git.as_ref().is_none_or(|git| git.tracks(&path))
                || earlier.is_some_and(|file| file.is_tracked);
            let stamp = Some(stamp).filter(|stamp| stamp.changed.0 < settled as i64);
            files.insert(name, File { fingerprint, is_tracked, stamp });
        }
        Some(Self { head: git.and_then(|git| git.head), files })
    }

    pub fn differences<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = Difference<'a>> {
        let changed = self.files.iter().filter(|(path, file)| {
            earlier.files.get(*path).is_none_or(|old| old.fingerprint != file.fingerprint)
        });
        let deleted = earlier.files.iter().filter(|(path, _)| !self.files.contains_key(*path));
        changed.chain(deleted).map(|(path, file)| Difference { path, is_tracked: file.is_tracked })
    }

    /// From now on, this file counts as tracked.
    pub fn adopt(&mut self, path: &str) {
        self.files.get_mut(path).into_iter().for_each(|file| file.is_tracked = true);
    }

    pub fn tracked_files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().filter(|(_, file)| file.is_tracked).map(|(path, _)| path.as_str())
    }

    /// Whether it holds any file of this subfolder.
    pub fn covers(&self, subfolder: &Path) -> bool {
        let start = name_of(&subfolder.join(""));
        self.files.range(start.clone()..).next().is_some_and(|(path, _)| path.starts_with(&start))
    }
}

/// What a repository's index says of the files in one of its folders.
struct Git {
    head: Option<String>,
    /// Keyed by path, relative to the folder.
    entries: HashMap<PathBuf, IndexEntry>,
    written: (i64, i64),
}

impl Git {
    fn of(folder: &Path) -> Option<Self> {
        let repository = Repository::discover(folder).ok()?;
        let inside = folder.strip_prefix(repository.workdir()?).ok()?;
        let index = repository.index().ok()?;
        let written = Stamp::of(&index.path()?.metadata().ok()?).modified;
        let entries = index.iter().filter_map(|entry| {
            let path = Path::new(OsStr::from_bytes(&entry.path)).strip_prefix(inside).ok()?;
            Some((path.to_owned(), entry))
        });
        let head = repository.refname_to_id("HEAD").ok().map(|commit| commit.to_string());
        Some(Self { head, entries: entries.collect(), written })
    }

    /// Returns the file's blob id from the index, if the entry is current. Like Git, this distrusts
    /// the entry of a file that is no older than the index itself.
    fn content_of(&self, path: &Path, stamp: Stamp) -> Option<Oid> {
        let entry = self.entries.get(path)?;
        (Stamp::in_index(entry) == stamp && stamp.modified < self.written).then_some(entry.id)
    }

    fn tracks(&self, path: &Path) -> bool {
        let is_submodule = |path| self.entries.get(path).is_some_and(|e| e.mode == SUBMODULE_MODE);
        self.entries.contains_key(path) || path.ancestors().any(is_submodule)
    }
}

/// The files and links, in the order of their paths from the folder.
fn list(folder: &Path, git: Option<&Git>, private: &[PathBuf]) -> Option<Vec<(PathBuf, Metadata)>> {
    let tracked = git.iter().flat_map(|git| git.entries.keys());
    let mut paths: Vec<_> = tracked.filter(|path| !is_ours(path)).cloned().collect();
    let (most, private) = (paths.len() + MOST_UNTRACKED, private.to_owned());
    let mut walk = WalkBuilder::new(folder);
    walk.hidden(false).ignore(false).same_file_system(true).current_dir(folder);
    // An untracked folder may lie inside a repository that ignores all of it, so its parents'
    // ignore rules are not applied.
    walk.parents(git.is_some()).require_git(git.is_some()).git_global(git.is_some());
    let root = folder.to_owned();
    walk.filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        let is_left_out = || {
            GENERATED_FOLDERS.iter().any(|name| entry.file_name() == *name)
                || entry.path().strip_prefix(&root).is_ok_and(is_ours)
                || private.iter().any(|path| path == entry.path())
                || entry.path().join("CACHEDIR.TAG").exists()
        };
        entry.file_name() != ".git" && !(is_folder && is_left_out())
    });
    for entry in walk.build().flatten() {
        let Ok(path) = entry.path().strip_prefix(folder) else { continue };
        let is_known = || git.is_some_and(|git| git.entries.contains_key(path));
        if entry.file_type().is_some_and(|kind| !kind.is_dir()) && !is_known() {
            paths.push(path.to_owned());
        }
        if paths.len() > most {
            return None;
        }
    }
    paths.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    let with_metadata = paths.into_iter().filter_map(|path| {
        let metadata = folder.join(&path).symlink_metadata().ok()?;
        (metadata.is_file() || metadata.is_symlink()).then_some((path, metadata))
    });
    Some(with_metadata.collect())
}

/// Whether to leave this path out of the state. Saved workflows and agent definitions count as part
/// of the script, and worktrees are separate folders.
fn is_ours(path: &Path) -> bool {
    let is_library = |(part, next): (&OsStr, &OsStr)| {
        part == OTHER_FOLDER
            && ["agents", "workflows", "worktrees"].iter().any(|name| next == *name)
    };
    path.iter().any(|part| part == OWN_FOLDER)
        || path.iter().zip(path.iter().skip(1)).any(is_library)
}

fn name_of(path: &Path) -> String {
    path.to_str().map_or_else(|| path.as_os_str().as_bytes().escape_ascii().to_string(), Into::into)
}

/// Hashes the content as Git does, so that the result can be compared with an id from the index.
fn read(path: &Path, metadata: &Metadata) -> Option<Oid> {
    match metadata.is_symlink() {
        true => Oid::hash_object(ObjectType::Blob, path.read_link().ok()?.as_os_str().as_bytes()),
        false => Oid::hash_file(ObjectType::Blob, path),
    }
    .ok()
}

fn fingerprint(content: Option<Oid>, metadata: &Metadata) -> u64 {
    let Stamp { size, modified: (seconds, nanoseconds), .. } = Stamp::of(metadata);
    let by_time = || size.rotate_left(40) ^ (seconds as u64).rotate_left(30) ^ nanoseconds as u64;
    let by_content = content.and_then(|id| id.as_bytes().first_chunk().copied());
    let is_executable = metadata.mode() & 0o100 != 0;
    by_content.map_or_else(by_time, u64::from_be_bytes) ^ u64::from(is_executable)
}
