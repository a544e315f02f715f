//! For a folder that is lent to one turn after another, each of which brings a commit and takes its edits away.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agentprism_core::worktree::PendingStep;

use super::notes::{Note, changed_at};
use super::{Checkout, Survey};
use crate::program::{fields, joined, line, path};
use crate::{Result, some_of};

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
    /// Brings the folder to a commit, whatever it holds. Files that Git ignores stay.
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

    /// Makes the files differ from `HEAD` and from the index as they did where the snapshot was taken, so that
    /// `git status` and `git diff` say the same here.
    pub fn imitate(&mut self, head: &str, staged: &str) -> Result<()> {
        if head != self.tree.base {
            let inside = self.inside()?.runner;
            inside.run(&["reset", "--quiet", staged, "--"])?;
            inside.run(&["reset", "--quiet", "--soft", head, "--"])?;
        }
        Ok(())
    }

    /// The ids of those that were made on its branch.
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
        // The newest comes first, and our own entries are named so.
        let entries = log.lines().filter_map(|entry| entry.split_once(' '));
        for (id, what) in entries.take_while(|(_, what)| !what.starts_with("agentprism")) {
            if was_left && what.starts_with("commit") && !self.origin.reaches(now, id)? {
                return Ok(true);
            }
            was_left = what.starts_with("checkout:");
        }
        Ok(false)
    }

    /// `head` is the commit that was checked out when the turn began.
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

    /// Adds to `tip` the files that it lacks only because Git no longer tracks them, where they were or where
    /// they have been moved to.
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

    /// The ignored files that the turn has made, and that have the contents of one of these files of its base.
    fn moved_out_of_sight(&mut self, gone: BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
        let inside = self.inside()?.runner;
        let (mut ids, mut sizes) = (BTreeSet::new(), BTreeSet::new());
        for entry in fields(&inside.run(&["ls-tree", "-r", "-z", "--long", &self.tree.base])?) {
            let Some(tab) = entry.iter().position(|byte| *byte == b'\t') else { continue };
            if let [_, _, id, size] = Vec::from_iter(line(&entry[..tab]).split_whitespace())[..]
                && let Ok(size @ 1..) = size.parse::<u64>()
                && gone.contains(&path(&entry[tab + 1..]))
            {
                ids.insert(id.to_owned());
                sizes.insert(size);
            }
        }
        // That note is written just before a turn begins.
        let began = changed_at(&Note::Stashes.file(self.tree));
        let mut moved = Vec::new();
        for file in
            inside.paths(&["ls-files", "-z", "--others", "--ignored", "--exclude-standard"])?
        {
            let whole = self.tree.path.join(&file);
            let may_be = whole.metadata().is_ok_and(|found| sizes.contains(&found.len()))
                && changed_at(&whole) >= began
                && self.has_file(&file);
            let hash = [OsString::from("hash-object"), "--".into(), file.clone().into()];
            if may_be && ids.contains(&line(&inside.run(&hash)?)) {
                moved.push(file);
            }
        }
        Ok(moved)
    }

    /// Makes a folder that no commit has because it is empty. Returns false if Git ignores it.
    pub fn make_folder(&mut self, path: &Path) -> Result<bool> {
        std::fs::create_dir_all(self.tree.path.join(path))?;
        let is_ignored = !self.inside()?.ignored_among(&[path.to_owned()])?.is_empty();
        if is_ignored {
            std::fs::remove_dir(self.tree.path.join(path))?;
        }
        Ok(!is_ignored)
    }

    /// What the files need beyond their commit, which only a clone that was set up for them has.
    pub fn special_needs(&mut self) -> Result<Option<&'static str>> {
        if self.tree.path.join(".gitmodules").exists() {
            return Ok(Some("submodules"));
        }
        let args = ["ls-files", "-z", "--", ":(attr:filter=lfs)", ":(attr:filter=git-crypt)"];
        let filtered = self.inside()?.runner.paths(&args)?;
        Ok((!filtered.is_empty()).then_some("files in Git LFS or git-crypt"))
    }
}
