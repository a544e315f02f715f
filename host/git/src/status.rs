//! Reads what `git status` says of a checkout, and stages that as `git add --all` would.
//!
//! `git add` itself would start Git in each nested repository, under whatever configuration an
//! agent has put there.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use agentprism_core::paths;

use crate::Result;
use crate::program::{Runner, fields, joined, line, path};

#[derive(Default)]
pub(crate) struct Status {
    /// `None` before the first commit.
    pub head: Option<String>,
    pub branch: String,
    pub changes: Vec<Entry>,
    /// A nested repository is listed as its folder, with a `/` at the end.
    pub untracked: Vec<PathBuf>,
    /// A folder that is ignored as a whole is listed once.
    pub ignored: BTreeSet<PathBuf>,
}

/// A tracked file that differs from `HEAD`.
pub(crate) struct Entry {
    pub path: PathBuf,
    /// How the index differs from `HEAD`, and how the file differs from the index, in Git's
    /// letters.
    staged: u8,
    unstaged: u8,
    pub is_unmerged: bool,
    pub is_submodule: bool,
    /// The file's blob id in the index. It is set only for a regular file that Git lists as
    /// modified and whose mode is unchanged.
    indexed: Option<String>,
}

impl Status {
    pub fn read(runner: &Runner) -> Result<Self> {
        let printed = runner.run(&[
            "status",
            "--porcelain=v2",
            "-z",
            "--branch",
            "--no-ahead-behind",
            "--no-renames",
            "--untracked-files=all",
            "--ignored=matching",
            "--ignore-submodules=dirty",
        ])?;
        let mut status = Self::default();
        for field in fields(&printed) {
            let words = |count| field.splitn(count, |byte| *byte == b' ').collect::<Vec<_>>();
            match (field[0], &words(3)[..]) {
                (b'#', [_, b"branch.oid", id]) if *id != b"(initial)" => {
                    status.head = Some(line(id))
                }
                (b'#', [_, b"branch.head", name]) => status.branch = line(name),
                (b'?', _) => status.untracked.push(path(&field[2..])),
                (b'!', _) => drop(status.ignored.insert(path(&field[2..]))),
                (b'1', _) => status.changes.extend(Entry::of(&words(9))),
                (b'u', _) => status.changes.extend(Entry::of(&words(11))),
                _ => {}
            }
        }
        Ok(status)
    }

    /// All that differs from `HEAD`, and is not ignored.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.changes.iter().map(|entry| &entry.path).chain(&self.untracked)
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&Path) -> bool) {
        self.changes.retain(|entry| is_wanted(&entry.path));
        self.untracked.retain(|path| is_wanted(path));
        self.ignored.retain(|path| is_wanted(path));
    }

    /// Removes the entries that Git lists although nobody edited them. `origin` is the user's
    /// checkout.
    pub fn drop_false_changes(&mut self, runner: &Runner, origin: &Runner) -> Result<()> {
        // A file that was committed with other line ends than its attributes ask for, or without
        // its filter, always looks changed.
        let fits_a_line =
            |path: &Path| !path.as_os_str().as_bytes().iter().any(u8::is_ascii_control);
        let doubtful = |entry: &&mut Entry| entry.indexed.is_some() && fits_a_line(&entry.path);
        let mut doubtful: Vec<_> = self.changes.iter_mut().filter(doubtful).collect();
        if !doubtful.is_empty() {
            let lines =
                doubtful.iter().map(|e| [b"./", e.path.as_os_str().as_bytes(), b"\n"].concat());
            let lines: Vec<_> = lines.flatten().collect();
            let ids =
                line(&runner.feed(&["hash-object", "--no-filters", "--stdin-paths"], &lines)?);
            for (entry, id) in doubtful.iter_mut().zip(ids.lines()) {
                if entry.indexed.as_deref() == Some(id) {
                    entry.unstaged = b'.';
                }
            }
        }
        self.changes.retain(|entry| (entry.staged, entry.unstaged) != (b'.', b'.'));
        let is_link = |path: &mut PathBuf| links_to_ignored(path, runner, origin);
        self.ignored.extend(self.untracked.extract_if(.., is_link));
        Ok(())
    }

    /// Removes and returns the nested repositories, and the submodules that are at another commit.
    /// Their commits exist nowhere else, so a branch that named them could not be checked out.
    pub fn take_nested(&mut self) -> BTreeSet<PathBuf> {
        let has_moved = |entry: &mut Entry| entry.is_submodule && entry.unstaged == b'M';
        let moved = self.changes.extract_if(.., has_moved).map(|entry| entry.path);
        let nested =
            self.untracked.extract_if(.., |path| path.as_os_str().as_bytes().ends_with(b"/"));
        moved.chain(nested.map(|path| path.components().collect())).collect()
    }

    /// Brings the index up to date with the files.
    pub fn stage(&self, runner: &Runner) -> Result<()> {
        let mut added: Vec<_> = self.untracked.iter().collect();
        let mut deleted = Vec::new();
        for entry in self.changes.iter().filter(|entry| entry.unstaged != b'.') {
            match entry.unstaged {
                b'D' if !entry.is_unmerged => deleted.push(&entry.path),
                _ => added.push(&entry.path),
            }
        }
        // Deleted files go first, since the folder of a deleted file may have become a symlink.
        for (paths, how) in
            [(deleted, &["--force-remove"][..]), (added, &["--add", "--remove", "--replace"])]
        {
            if !paths.is_empty() {
                runner
                    .feed(&[&["update-index"], how, &["-z", "--stdin"]].concat(), &joined(paths))?;
            }
        }
        Ok(())
    }
}

impl Entry {
    pub fn is_staged(&self) -> bool {
        self.staged != b'.'
    }

    fn of(words: &[&[u8]]) -> Option<Self> {
        let [kind, &[staged, unstaged], submodule, ..] = *words else { return None };
        let is_unmerged = kind == b"u";
        // The fields are the modes in the index and on disk, and the id in the index.
        let indexed = match words {
            [.., indexed, on_disk, _, id, _] if !is_unmerged && unstaged == b'M' => {
                (indexed == on_disk && indexed.starts_with(b"100")).then(|| line(id))
            }
            _ => None,
        };
        let (path, is_submodule) = (path(words.last()?), submodule.starts_with(b"S"));
        Some(Self { path, staged, unstaged, is_unmerged, is_submodule, indexed })
    }
}

/// Whether an untracked symlink stands for something that Git ignores. A rule such as `.venv/`
/// matches only a folder, so Git lists a link to such a folder as a new file. Merged into the
/// user's checkout, that link would replace the very folder that it points to.
fn links_to_ignored(link: &Path, runner: &Runner, origin: &Runner) -> bool {
    let Ok(target) = runner.cwd.join(link).read_link() else { return false };
    let target = runner.cwd.join(link).with_file_name("").join(target);
    let is_ignored = |place: &Runner, path: &Path| {
        let as_folder = if target.is_dir() { path.join("") } else { path.to_owned() };
        let path = Path::new(".").join(as_folder);
        let args = ["check-ignore".as_ref(), OsStr::new("--quiet"), path.as_os_str()];
        place.ask(&args, b"").is_ok_and(|(is_ignored, _)| is_ignored)
    };
    let folder = paths::resolve(target.parent().unwrap_or(&target));
    let named = folder.join(target.file_name().unwrap_or_default());
    let holds = |place: &Runner| {
        let inside = [paths::resolve(&target), named.clone()];
        inside
            .iter()
            .filter_map(|path| path.strip_prefix(&place.cwd).ok())
            .any(|path| is_ignored(place, path))
    };
    holds(runner) || holds(origin) || is_ignored(origin, link)
}
