//! The folder and the branch of one worktree: making them, moving them to a commit, and removing
//! them.
//!
//! Each of those steps is put on record as `pending` before it begins, and can be repeated. Whoever
//! finds a pending step finishes it before looking at the files. So a folder that is half made,
//! half moved or half removed is never taken for an agent's work.

mod commit;
mod lending;
mod local_files;
mod notes;
mod submodules;
mod survey;

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::worktree::{PendingStep, Worktree, WorktreeKind, WorktreeState};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use walkdir::WalkDir;

pub use self::commit::Committed;
pub use self::lending::Gathered;
pub use self::local_files::INCLUDE_FILE;
pub use self::notes::is_set_up;
pub(crate) use self::survey::{Index, Survey};
use crate::repository::Repository;
use crate::{Result, Worktrees};

/// A Git lock file this old, in a worktree that no call is using, was left by a killed process.
const STALE_LOCK_AGE: Duration = Duration::from_secs(2);
/// What Git keeps in a worktree's Git folder while a merge, a rebase or the like is under way.
const OPERATIONS: [&str; 7] = [
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

/// A locked worktree. No other agentprism process changes it while this value exists.
pub struct Checkout<'a> {
    pub tree: &'a mut Worktree,
    pub warnings: &'a mut Vec<String>,
    /// The repository, as seen from the user's checkout.
    pub origin: Repository,
    worktrees: &'a Worktrees,
    inside: Option<Repository>,
    lock: Arc<File>,
    save: &'a dyn Fn(&Worktree) -> Result<()>,
}

impl<'a> Checkout<'a> {
    /// Locks the worktree. `save` must return only once the record would survive this process.
    pub fn lock(
        worktrees: &'a Worktrees,
        tree: &'a mut Worktree,
        warnings: &'a mut Vec<String>,
        save: &'a dyn Fn(&Worktree) -> Result<()>,
    ) -> Result<Self> {
        let mut origin = Repository::of(&worktrees.git, tree)?;
        let lock = Arc::new(lock_beside(&tree.path).map_err(|error| {
            let folder = tree.path.with_file_name("");
            io::Error::other(format!("cannot write to {}: {error}", folder.display()))
        })?);
        origin.runner = origin.runner.holding(&lock);
        let checkout = Self { tree, warnings, origin, worktrees, inside: None, lock, save };
        checkout.clear_stale_locks()?;
        Ok(checkout)
    }

    pub fn save(&self) -> Result<()> {
        (self.save)(self.tree)
    }

    pub fn has_folder(&self) -> bool {
        is_whole(self.tree)
    }

    fn begin(&mut self, step: PendingStep) -> Result<()> {
        self.tree.pending = Some(step);
        self.save()
    }

    fn inside(&mut self) -> Result<Repository> {
        if let Some(inside) = &self.inside {
            return Ok(inside.clone());
        }
        let mut inside = Repository::inside(&self.worktrees.git, self.tree)?;
        inside.runner = inside
            .runner
            .holding(&self.lock)
            .with("GIT_OPTIONAL_LOCKS", "1")
            .with("GIT_REFLOG_ACTION", "agentprism");
        Ok(self.inside.insert(inside).clone())
    }

    fn clear_stale_locks(&self) -> Result<()> {
        let own = ["index.lock", "HEAD.lock", "ORIG_HEAD.lock", "reftable/tables.list.lock"];
        let of_branch = self.tree.git_dir.join(format!("{}.lock", branch_ref(self.tree)));
        for lock in own.map(|name| self.tree.admin_dir().join(name)).into_iter().chain([of_branch])
        {
            let Ok(made) = lock.symlink_metadata().and_then(|file| file.modified()) else {
                continue;
            };
            std::thread::sleep(STALE_LOCK_AGE.saturating_sub(made.elapsed().unwrap_or_default()));
            remove(&lock)?;
        }
        Ok(())
    }

    /// Makes the folder if it is not there, and finishes any step that was cut short. Returns
    /// whether the folder is new.
    pub fn restore(&mut self) -> Result<bool> {
        let (is_new, tip) = (!is_whole(self.tree), self.tree.commit().to_owned());
        match self.tree.pending {
            _ if is_new => self.make()?,
            Some(PendingStep::Command) => self.move_to(&tip, false)?,
            Some(_) => self.check_out()?,
            None => {}
        }
        Ok(is_new)
    }

    fn make(&mut self) -> Result<()> {
        let is_ours = matches!(self.tree.pending, Some(PendingStep::Make | PendingStep::Remove));
        if !is_ours && self.tree.path.exists() && !self.tree.admin_dir().exists() {
            return Err(crate::GitError::Failed(format!(
                "Git has no record of {}, so its edits cannot be told. Move that folder away",
                self.tree.path.display()
            )));
        }
        self.begin(PendingStep::Make)?;
        if let Err(error) = self.add() {
            // The error of `add` is the one to report. If the removal fails too, the step stays
            // pending.
            let is_empty =
                self.origin.branch_tip(self.tree)?.is_none_or(|tip| tip == self.tree.base);
            let _ = self.remove(is_empty);
            return Err(error);
        }
        (self.tree.pending, self.tree.has_lost_edits) = (None, false);
        self.save()
    }

    fn add(&mut self) -> Result<()> {
        remove_folder(self.tree)?;
        let Worktree { path, branch, git_dir, .. } = &*self.tree;
        let path = path.to_string_lossy();
        let mut args = vec!["worktree", "add", "--quiet", "--no-checkout"];
        // If the branch has been pruned, it is made again at the commit that the last call left.
        match self.origin.branch_tip(self.tree)? {
            Some(_) => args.extend(["--", &path, branch]),
            None => args.extend(["--no-track", "-b", branch, "--", &path, self.tree.commit()]),
        }
        take_turn(git_dir).map_err(Into::into).and_then(|_turn| self.origin.runner.run(&args))?;
        // git-crypt looks for its keys in the worktree's own Git folder.
        if git_dir.join("git-crypt").is_dir() {
            std::os::unix::fs::symlink("../../git-crypt", self.tree.admin_dir().join("git-crypt"))?;
        }
        self.inside()?.runner.run(&["reset", "--quiet", "--hard"])?;
        backdate_newest_files(self.tree)?;
        self.fill_submodules()?;
        self.copy_local_files()
    }

    /// Moves the branch and the files to `target`. Edits that no call has committed are set aside
    /// under a ref, with a warning. With `keeps_tip`, the last call's commit is set aside too.
    pub fn move_to(&mut self, target: &str, keeps_tip: bool) -> Result<()> {
        let files = self.commit_as_it_is()?;
        let on_branch = self.origin.branch_tip(self.tree)?;
        let mut kept = vec![target.to_owned()];
        kept.extend((!keeps_tip).then(|| self.tree.commit().to_owned()));
        for commit in [files].into_iter().chain(on_branch) {
            let mut reached = kept.iter().map(|kept| self.origin.reaches(kept, &commit));
            if !reached.try_fold(false, |any, reaches| reaches.map(|reaches| any || reaches))? {
                self.set_aside(&commit)?;
                kept.push(commit);
            }
        }
        self.tree.tip = Some(target.to_owned());
        self.begin(PendingStep::Move)?;
        self.check_out()
    }

    /// Undoes what the pending command has changed.
    pub fn discard_command(&mut self) -> Result<()> {
        if self.tree.pending != Some(PendingStep::Command) {
            return Ok(());
        }
        // Committing adds new files to the index. A reset removes only files that the index has.
        self.commit_as_it_is()?;
        self.check_out()
    }

    fn set_aside(&mut self, commit: &str) -> Result<()> {
        let name = aside_ref(self.tree, commit);
        self.origin.runner.run(&["update-ref", &name, commit])?;
        let what = match self.tree.pending {
            Some(PendingStep::Command) => "the changes of a command that was cut short",
            _ => "edits that its script no longer builds on",
        };
        let label = &self.tree.label;
        self.warnings.push(format!("the worktree \"{label}\" had {what}. They are kept as {name}"));
        Ok(())
    }

    fn check_out(&mut self) -> Result<()> {
        OPERATIONS.iter().try_for_each(|name| remove(&self.tree.admin_dir().join(name)))?;
        let inside = self.inside()?.runner;
        inside.run(&["symbolic-ref", "HEAD", &branch_ref(self.tree)])?;
        inside.run(&["reset", "--quiet", "--hard", self.tree.commit()])?;
        self.fill_submodules()?;
        self.restore_local_files()?;
        self.tree.pending = None;
        self.save()
    }

    /// Updates the record now that the branch holds all of the work. A merge with an unresolved
    /// conflict stays open.
    pub fn note_kept(&mut self) -> Result<()> {
        let (base, tip) = (&self.tree.base, self.tree.commit());
        let is_open =
            self.tree.kind == WorktreeKind::Merge && self.origin.is_unresolved(base, tip)?;
        (self.tree.changed_files, self.tree.snapshot) =
            (self.origin.changed_files(base, tip)?.len(), self.origin.unmerged_snapshot(tip)?);
        self.tree.state = if is_open { WorktreeState::Open } else { WorktreeState::Kept };
        Ok(())
    }

    /// Removes the folder, and the branch too if asked.
    pub fn remove(&mut self, with_branch: bool) -> Result<()> {
        self.begin(PendingStep::Remove)?;
        remove_folder(self.tree)?;
        self.inside = None;
        self.tree.state = WorktreeState::BranchOnly;
        if with_branch {
            self.origin.runner.run(&["update-ref", "-d", &branch_ref(self.tree)])?;
            self.tree.state = WorktreeState::Removed;
        }
        self.tree.pending = None;
        self.save()
    }
}

impl Drop for Checkout<'_> {
    fn drop(&mut self) {
        if !self.tree.path.exists() {
            let _ = remove(&beside(&self.tree.path, "lock"));
        }
    }
}

pub(crate) fn branch_ref(tree: &Worktree) -> String {
    format!("refs/heads/{}", tree.branch)
}

pub(crate) fn aside_refs(tree: &Worktree) -> String {
    format!("refs/agentprism/aside/{}/", tree.id)
}

fn aside_ref(tree: &Worktree, commit: &str) -> String {
    format!("{}{commit:.12}", aside_refs(tree))
}

/// Whether the worktree's folder exists and was fully made.
pub(crate) fn is_whole(tree: &Worktree) -> bool {
    !matches!(tree.pending, Some(PendingStep::Make | PendingStep::Remove))
        && tree.path.is_dir()
        && tree.admin_dir().join("index").exists()
}

/// Backdates the files that are as new as the index. Git compares times in whole seconds, so it
/// would otherwise reread those files in every command, and not just in the first.
fn backdate_newest_files(tree: &Worktree) -> io::Result<()> {
    let newest = tree.admin_dir().join("index").metadata()?.mtime();
    let earlier = Timespec { tv_sec: newest - 1, tv_nsec: 0 };
    let times = Timestamps { last_access: earlier, last_modification: earlier };
    for file in WalkDir::new(&tree.path).into_iter().flatten() {
        if file.file_type().is_file() && file.metadata()?.mtime() >= newest {
            utimensat(CWD, file.path(), &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
    }
    Ok(())
}

/// A hidden file of ours, next to a worktree's folder.
fn beside(folder: &Path, ending: &str) -> PathBuf {
    folder.with_file_name(format!(".{}.{ending}", folder.file_name().unwrap_or_default().display()))
}

fn lock_beside(folder: &Path) -> io::Result<File> {
    let parent = folder.with_file_name("");
    if parent.read_dir().map_or(true, |mut entries| entries.next().is_none()) {
        // Worktrees hold copies of private code, and of files such as `.env`.
        DirBuilder::new().recursive(true).mode(0o700).create(&parent)?;
        // The worktrees may lie inside a repository, such as a home folder that is tracked in Git.
        fs::write(parent.join(".gitignore"), "*\n")?;
    }
    // The holder deletes the file when it removes the worktree. A process that was waiting then
    // holds a file that nobody else can open, so it starts again.
    loop {
        let mut options = File::options();
        let lock = options.read(true).write(true).create(true).open(beside(folder, "lock"))?;
        lock.lock()?;
        if lock.metadata()?.nlink() > 0 {
            return Ok(lock);
        }
    }
}

/// Takes the repository's lock for adding or removing a worktree, which holds across processes. Git
/// reads every worktree when it adds one, and fails if another is half made.
fn take_turn(git_dir: &Path) -> io::Result<File> {
    let turn = File::open(git_dir)?;
    turn.lock()?;
    Ok(turn)
}

/// Removes the folder and Git's record of it, and leaves the branch. The folder is first renamed,
/// so that nobody can find it half deleted.
pub(crate) fn remove_folder(tree: &Worktree) -> Result<()> {
    let doomed = beside(&tree.path, "removed");
    remove(&doomed)?;
    if tree.path.symlink_metadata().is_ok() {
        fs::rename(&tree.path, &doomed)?;
    }
    if tree.admin_dir().exists() {
        let _turn = take_turn(&tree.git_dir)?;
        remove(&tree.admin_dir())?;
    }
    Ok(remove(&doomed)?)
}

/// Removes a file or a folder, if it exists.
fn remove(path: &Path) -> io::Result<()> {
    let removed = path.symlink_metadata().and_then(|found| match found.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    });
    match removed {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(())
        }
        Err(error) => Err(io::Error::other(format!("cannot remove {}: {error}", path.display()))),
        Ok(()) => Ok(()),
    }
}
