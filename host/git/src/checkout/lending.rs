//! A worker's folder, which one turn after another uses. Each turn starts from a given commit, and
//! its edits are collected as a new commit.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agentprism_core::worktree::PendingStep;

use super::notes::{Note, changed_at};
use super::{Checkout, Survey};
use crate::program::{fields, joined, line, path};
use crate::{Result, some_of};

const MOST_COMPARED_BYTES: u64 = 16 << 20;

/// What a turn has left in the folder.
pub struct Gathered {
    /// A commit of the files.
    pub tip: String,
    /// The last commit that the agent made itself, if it made any.
    pub own_commit: Option<String>,
    /// Why the files alone would misrepresent what the agent did.
    pub unsettled: Option<String>,

    /// The new files that Git ignores.
    pub ignored: Vec<PathBuf>,
}

impl Checkout<'_> {
    /// Resets the folder to a commit, discarding whatever it holds. Files that Git ignores are
    /// kept.
    pub fn start_from(&mut self, commit: &str) -> Result<()> {
        (self.tree.base, self.tree.tip) = (commit.to_owned(), None);
        if self.has_folder() {
            self.tree.pending = Some(PendingStep::Command);
            self.discard_command()?;
            self.note_ignored()?;
        } else {
            self.origin.set_ref(&super::branch_ref(self.tree), commit)?;
            self.tree.pending = Some(PendingStep::Make);
            self.make()?;
        }
        let stashes = joined(self.stashes()?);
        Note::Stashes.write(self.tree, stashes)
    }

    /// Sets `HEAD` and the index to what they were where the snapshot was taken, so that `git
    /// status` and `git diff` give the same output here.
    pub fn imitate(&mut self, head: &str, staged: &str) -> Result<()> {
        if head != self.tree.base {
            let inside = self.inside()?.runner;
            inside.run(&["reset", "--quiet", staged, "--"])?;
            inside.run(&["reset", "--quiet", "--soft", head, "--"])?;
        }
        Ok(())
    }

    /// The ids of the stashes that were made on this worktree's branch.
    fn stashes(&mut self) -> Result<Vec<String>> {
        let args = [
            "log",
            "--walk-reflogs",
            "--no-show-signature",
            "--format=%H %gs",
            "--ignore-missing",
            "refs/stash",
            "--",
        ];
        let (log, place) = (self.inside()?.runner.line(&args)?, format!(" {}:", self.tree.branch));
        let ours = log.lines().filter(|entry| entry.contains(&place));
        Ok(ours.filter_map(|entry| Some(entry.split_once(' ')?.0.to_owned())).collect())
    }

    /// Whether the agent has made a commit in this turn, and then checked out one that lacks it.
    fn has_left_commits(&mut self, now: &str) -> Result<bool> {
        let args = [
            "log",
            "--walk-reflogs",
            "--no-show-signature",
            "--format=%H %gs",
            "--ignore-missing",
            "HEAD",
            "--",
        ];
        let (log, mut was_left) = (self.inside()?.runner.line(&args)?, false);
        // The reflog is newest first. Stop at our own latest entry, whose message starts with
        // `agentprism`.
        let entries = log.lines().filter_map(|entry| entry.split_once(' '));
        for (id, what) in entries.take_while(|(_, what)| !what.starts_with("agentprism")) {
            if was_left && what.starts_with("commit") && !self.origin.reaches(now, id)? {
                return Ok(true);
            }
            was_left = what.starts_with("checkout:");
        }
        Ok(false)
    }

    /// Commits the turn's edits, and reports anything that the commit cannot represent. `head` is
    /// the commit that was checked out when the turn began.
    pub fn gather(&mut self, head: &str, message: &str) -> Result<Gathered> {
        let survey = Survey::take(&self.tree.clone(), &self.inside()?, &self.origin)?;
        let tip = self.commit_files(&survey, message)?;
        let Survey { status, left_out, unsettled, .. } = survey;
        let (now, stashes) =
            (status.head.unwrap_or_else(|| head.to_owned()), Note::Stashes.paths(self.tree));
        let unsettled = if let Some(names) = some_of(&left_out) {
            Some(format!("no commit can hold what its agent did to {names}"))
        } else if status.branch != self.tree.branch && !self.origin.reaches(&now, head)? {
            Some("its agent checked out another commit".to_owned())
        } else if self.has_left_commits(&now)? {
            Some("its agent left commits on another branch".to_owned())
        } else if self.stashes()?.iter().any(|id| !stashes.contains(Path::new(id))) {
            Some("its agent left changes in a stash".to_owned())
        } else {
            unsettled.map(str::to_owned)
        };
        let own_commit = Some(now).filter(|now| now != head);
        Ok(Gathered { tip, own_commit, unsettled, ignored: status.ignored.into_iter().collect() })
    }

    /// Adds back to `tip` the files that look deleted only because Git no longer tracks them,
    /// whether they are still in place or were moved to an ignored path.
    pub fn keep_untracked(&mut self, tip: String) -> Result<String> {
        let inside = self.inside()?.runner;
        let options = ["diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=D"];
        let deleted = match tip == self.tree.base {
            true => Vec::new(),
            false => inside.paths(&[&options[..], &[&self.tree.base, &tip]].concat())?,
        };
        let (mut kept, gone): (Vec<_>, _) =
            deleted.into_iter().partition(|path| self.has_file(path));
        if !gone.is_empty() {
            kept.extend(self.moved_out_of_sight(gone.into_iter().collect())?);
        }
        if kept.is_empty() {
            return Ok(tip);
        }
        inside.feed(&["update-index", "--add", "-z", "--stdin"], &joined(kept))?;
        self.origin.carrier(&inside.line(&["write-tree"])?, Some(&tip))
    }

    fn has_file(&self, path: &Path) -> bool {
        self.tree.path.join(path).is_file()
            && !path.ancestors().any(|it| self.tree.path.join(it).is_symlink())
    }

    /// For each of these deleted files, the new ignored file that it most likely became: one with the
    /// same contents, or else one with the same name and at least half of its lines.
    fn moved_out_of_sight(&mut self, gone: BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
        let inside = self.inside()?.runner;
        // The list of stashes is written just before a turn begins, so that file's time marks the
        // start of the turn.
        let began = changed_at(&Note::Stashes.file(self.tree));
        let mut new =
            inside.paths(&["ls-files", "-z", "--others", "--ignored", "--exclude-standard"])?;
        new.retain(|file| changed_at(&self.tree.path.join(file)) >= began && self.has_file(file));
        let size_of = |file: &Path| self.tree.path.join(file).metadata().map_or(0, |it| it.len());
        let new: Vec<_> = new.into_iter().map(|file| (size_of(&file), file)).collect();

        let mut moved = Vec::new();
        for entry in fields(&inside.run(&["ls-tree", "-r", "-z", "--long", &self.tree.base])?) {
            let Some(tab) = entry.iter().position(|byte| *byte == b'\t') else { continue };
            let (facts, old) = (line(&entry[..tab]), path(&entry[tab + 1..]));
            let [_, _, id, size] = Vec::from_iter(facts.split_whitespace())[..] else { continue };
            let (true, Ok(size @ 1..)) = (gone.contains(&old), size.parse::<u64>()) else {
                continue;
            };
            let (mut best, mut contents) = (None, None);
            for (new_size, file) in &new {
                let hash = [OsString::from("hash-object"), "--".into(), file.into()];
                if *new_size == size && line(&inside.run(&hash)?) == id {
                    best = Some((1.0, file));
                    break;
                }
                if file.file_name() == old.file_name() && size.max(*new_size) <= MOST_COMPARED_BYTES
                {
                    let before = match &contents {
                        Some(read) => read,
                        None => contents.insert(inside.run(&["cat-file", "blob", id])?),
                    };
                    let share = shared_lines(before, &std::fs::read(self.tree.path.join(file))?);
                    if share >= 0.5 && best.is_none_or(|(most, _)| share > most) {
                        best = Some((share, file));
                    }
                }
            }
            moved.extend(best.map(|(_, file)| file.clone()));
        }
        Ok(moved)
    }

    /// Creates an empty folder, which a commit cannot contain. Returns false if Git ignores it.
    pub fn make_folder(&mut self, path: &Path) -> Result<bool> {
        std::fs::create_dir_all(self.tree.path.join(path))?;
        let is_ignored = !self.inside()?.ignored_among(&[path.to_owned()])?.is_empty();
        if is_ignored {
            std::fs::remove_dir(self.tree.path.join(path))?;
        }
        Ok(!is_ignored)
    }

    /// Names any Git feature that these files use and that works only in a clone set up for it.
    pub fn special_needs(&mut self) -> Result<Option<&'static str>> {
        if self.tree.path.join(".gitmodules").exists() {
            return Ok(Some("submodules"));
        }
        let args = ["ls-files", "-z", "--", ":(attr:filter=lfs)", ":(attr:filter=git-crypt)"];
        let filtered = self.inside()?.runner.paths(&args)?;
        Ok((!filtered.is_empty()).then_some("files in Git LFS or git-crypt"))
    }
}

/// The share of the first text's distinct lines that the second has too.
fn shared_lines(before: &[u8], after: &[u8]) -> f64 {
    let [before, after] = [before, after].map(|text| {
        BTreeSet::from_iter(text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()))
    });
    before.intersection(&after).count() as f64 / before.len().max(1) as f64
}
