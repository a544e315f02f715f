//! Tracks the files that a run's calls work on, because a result is valid only for the files that
//! its call saw.
//!
//! An execution fingerprints the files when it starts and when it ends. In between, it does so only
//! if a result could be reused and a live call has run since the last check. A difference between
//! two executions is called *drift*: somebody else changed the files.

mod folder;
mod record;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::dialect::{OTHER_FOLDER, OWN_FOLDER};
use agentprism_core::task::blocking;
use agentprism_core::time::Timestamp;
use agentprism_core::{CallIndex, paths};
use agentprism_store::{Change, Imports};

use self::folder::FolderState;
pub use self::folder::MOST_UNTRACKED;
pub use self::record::Earlier;
use self::record::Record;

/// `None` for a folder that is too large to track.
type State = Option<Arc<FolderState>>;

/// The files that a call depends on.
#[derive(Clone, Copy)]
pub enum Sight<'a> {
    /// An agent works in this folder.
    Folder(&'a Path),
    /// An agent works on a copy of the commit that this folder's repository is at.
    Worktree(&'a Path),
    /// The call sees only commits, which the matcher compares itself.
    Commits,
    /// A tool works in the project.
    Tool,
}

pub struct Files {
    project: PathBuf,
    /// Paths to skip, such as the store and the cache, in case they lie in a tracked folder.
    private: Arc<[PathBuf]>,
    record: Record,
    /// The real path of each `cwd` that a call has named.
    resolved: HashMap<PathBuf, PathBuf>,
    /// The calls that have been live since the last look.
    live: HashMap<CallIndex, LiveCall>,
}

struct LiveCall {
    /// The folder that the call works in. `None` for a call in a worktree.
    folder: Option<PathBuf>,
    has_ended: bool,
}

/// How the files differ from those that an earlier execution left.
#[derive(Default)]
pub struct Drift {
    /// Paths here and in `untracked` are relative to the project, if they are inside it.
    pub tracked: Vec<String>,
    pub untracked: Vec<String>,
    /// The folders that are too large to compare.
    pub unknown: Vec<PathBuf>,
    /// The earlier execution was killed, so the differences may be its own work.
    pub may_be_own: bool,
    has_other_imports: bool,
    has_other_commit: bool,
    has_no_record: bool,
}

impl Drift {
    fn is_any(&self) -> bool {
        !(self.tracked.is_empty() && self.untracked.is_empty() && self.unknown.is_empty())
            || self.has_other_imports
            || self.has_other_commit
            || self.has_no_record
    }
}

impl Files {
    /// Takes the state of the project, and of each other folder that the earlier execution followed.
    /// `own_files`, such as the script, never count.
    pub async fn open(
        project: &Path,
        private: &[PathBuf],
        own_files: &[PathBuf],
        imports: &Imports,
        earlier: Option<Earlier>,
    ) -> (Self, Drift) {
        let is_recorded = earlier.as_ref().is_none_or(|earlier| earlier.record.is_some());
        let Earlier { record, ended_here_at, children } = earlier.unwrap_or_default();
        let mut files = Self {
            project: project.to_owned(),
            private: private.into(),
            record: record.unwrap_or_default(),
            resolved: HashMap::new(),
            live: HashMap::new(),
        };
        own_files.iter().chain(&children).for_each(|file| files.leave_out(file));
        files.note_imports(imports);
        let keys = files.record.folders.keys().cloned().chain([PathBuf::new()]).collect();
        let states = files.take(keys).await;
        let mut drift = files.drift(&states);
        drift.has_no_record = !is_recorded;
        files.record.folders = states;
        if let Some(time) = ended_here_at.filter(|_| !is_recorded) {
            drift.tracked = files.modified_after(time).await;
        }
        (files, drift)
    }

    /// For a new run or a new attempt. Returns whether the earlier attempt changed files.
    pub fn begin_attempt(&mut self, drift: &Drift) -> bool {
        let record = &mut self.record;
        let changed_files = !record.changed_folders.is_empty()
            || record.has_moved_head
            || drift.may_be_own && drift.is_any();
        record.earlier_tools_are_stale =
            std::mem::take(&mut record.own_tools_are_stale) || drift.is_any();
        record.earlier_changed_files |= changed_files;
        (record.changed_folders, record.has_moved_head) = Default::default();
        changed_files
    }

    /// Applies drift when an attempt is resumed. Any drift makes tool results stale. In a retry,
    /// agents' results stay reusable despite changes that somebody else made.
    pub fn continue_attempt(&mut self, drift: &Drift, is_retry: bool) {
        if !drift.is_any() {
            return;
        }
        (self.record.earlier_tools_are_stale, self.record.own_tools_are_stale) = (true, true);
        if drift.may_be_own || !(is_retry || drift.tracked.is_empty()) {
            self.record.changed_folders.extend(self.record.folders.keys().cloned());
        }
    }

    /// Whether the results to reuse come from calls that changed files, so that their order matters.
    pub fn earlier_changed_files(&self) -> bool {
        self.record.earlier_changed_files
    }

    /// Whether the files that such a call sees had changed at the last `look`, which makes its
    /// earlier result stale.
    pub fn are_changed_for(&self, sight: Sight) -> bool {
        let is_changed = |folder: &Path| {
            let mut changed = self.record.changed_folders.iter().map(|key| self.path_of(key));
            changed.any(|changed| changed.starts_with(folder) || folder.starts_with(changed))
        };
        match sight {
            Sight::Folder(cwd) => is_changed(self.resolved.get(cwd).map_or(cwd, PathBuf::as_path)),
            Sight::Worktree(_) => self.record.has_moved_head,
            Sight::Commits => false,
            Sight::Tool => self.record.earlier_tools_are_stale || is_changed(&self.project),
        }
    }

    /// Starts tracking the call's folder, if it is not tracked yet. Call this before a call starts
    /// or is matched. Returns whether the record has changed.
    pub async fn follow(&mut self, sight: Sight<'_>) -> bool {
        let (Sight::Folder(cwd) | Sight::Worktree(cwd)) = sight else { return false };
        if self.resolved.contains_key(cwd) {
            return false;
        }
        let folder = paths::resolve(cwd);
        let is_covered = self.record.folders.iter().any(|(key, state)| {
            folder.strip_prefix(self.path_of(key)).is_ok_and(|inside| {
                inside == Path::new("") || state.as_ref().is_none_or(|state| state.covers(inside))
            })
        });
        if !is_covered {
            let states = self.take([self.key_of(cwd)].into()).await;
            self.record.folders.extend(states);
        }
        self.resolved.insert(cwd.to_owned(), folder);
        !is_covered
    }

    pub fn note_start(&mut self, call: CallIndex, sight: Sight) {
        let folder = match sight {
            Sight::Folder(cwd) => self.resolved.get(cwd).cloned(),
            Sight::Worktree(_) | Sight::Commits => None,
            Sight::Tool => Some(self.project.clone()),
        };
        self.live.insert(call, LiveCall { folder, has_ended: false });
    }

    pub fn note_end(&mut self, call: CallIndex) {
        self.live.get_mut(&call).into_iter().for_each(|call| call.has_ended = true);
    }

    /// Finds what live calls have changed since the last look. Returns whether there is anything.
    ///
    /// A change counts for the whole folder of each live call that could have made it. So after a
    /// call in the project has edited `lib`, a call in `tests` runs again too.
    pub async fn look(&mut self) -> bool {
        if self.live.is_empty() {
            return false;
        }
        let followed = self.record.folders.iter().filter(|(_, state)| state.is_some());
        let states = self.take(followed.map(|(key, _)| key.clone()).collect()).await;
        let worked_in: BTreeSet<_> =
            self.live.values().flat_map(|call| call.folder.clone()).collect();
        let mut changed = BTreeSet::new();
        for (key, mut state) in states {
            let root = self.path_of(&key);
            if let (Some(now), Some(before)) = (&mut state, &self.record.folders[&key]) {
                let differing = now.differences(before).map(|file| file.path.to_owned());
                let differing: Vec<_> = differing.filter(|path| !self.is_own(&key, path)).collect();
                for path in differing {
                    let (file, name) = (root.join(&path), self.name_of(&key, &path));
                    if self.record.imports.contains(&name) {
                        self.record.edited_imports.insert(name);
                    }
                    let mut holding = worked_in.iter().filter(|f| file.starts_with(f)).peekable();
                    changed.extend(holding.peek().is_none().then(|| root.clone()));
                    changed.extend(holding.cloned());
                    Arc::make_mut(now).adopt(&path);
                }
                if now.head != before.head {
                    self.record.has_moved_head = true;
                    changed.insert(root);
                }
            }
            self.record.folders.insert(key, state);
        }
        // In a folder that is too large to follow, any call may have changed files.
        for (key, _) in self.record.folders.iter().filter(|(_, state)| state.is_none()) {
            let root = self.path_of(key);
            changed.extend(worked_in.iter().filter(|folder| folder.starts_with(&root)).cloned());
        }
        self.live.retain(|_, call| !call.has_ended);
        let keys: Vec<_> = changed.iter().map(|folder| self.key_of(folder)).collect();
        self.record.changed_folders.extend(keys);
        !changed.is_empty()
    }

    /// The files whose changes are ignored, such as the script itself.
    pub fn own_files(&self) -> impl Iterator<Item = PathBuf> {
        self.record.own_files.iter().map(|file| self.project.join(file))
    }

    /// Ignores changes to a file that is part of the script, such as a child workflow.
    pub fn leave_out(&mut self, file: &Path) {
        self.record.own_files.insert(self.key_of(&paths::resolve(&self.project.join(file))));
    }

    /// An import among the saved workflows is a part of the script. Any other may be the project's
    /// own code, so it is followed, though the user's edits to it do not stop a reuse.
    pub fn note_imports(&mut self, imports: &Imports) {
        for name in imports.names().map(Path::new) {
            match name.iter().any(|part| part == OWN_FOLDER || part == OTHER_FOLDER) {
                true => self.leave_out(name),
                false => drop(self.record.imports.insert(name.to_owned())),
            }
        }
    }

    /// The record for the store. `is_final` says that no live call can change the files any more.
    pub async fn stored(&mut self, is_final: bool) -> Vec<u8> {
        self.record.is_final = is_final;
        let record = self.record.clone();
        blocking(move || record.encode()).await
    }

    pub async fn change(&mut self, is_final: bool) -> Change {
        Change::Files(self.stored(is_final).await)
    }

    async fn take(&self, keys: BTreeSet<PathBuf>) -> BTreeMap<PathBuf, State> {
        let earlier = |key: &PathBuf| self.record.folders.get(key).cloned().flatten();
        let folders: Vec<_> =
            keys.into_iter().map(|key| (self.path_of(&key), earlier(&key), key)).collect();
        let private = self.private.clone();
        let take = move |(folder, earlier, key): (PathBuf, State, PathBuf)| {
            (key, FolderState::take(&folder, &private, earlier.as_deref()).map(Arc::new))
        };
        blocking(move || folders.into_iter().map(take).collect()).await
    }

    fn drift(&self, now: &BTreeMap<PathBuf, State>) -> Drift {
        let may_be_own = !self.record.is_final && !self.record.folders.is_empty();
        let mut drift = Drift { may_be_own, ..Drift::default() };
        for (key, before) in &self.record.folders {
            let (Some(now), Some(before)) = (&now[key], before) else {
                drift.unknown.push(self.path_of(key));
                continue;
            };
            drift.has_other_commit |= now.head != before.head;
            for file in now.differences(before).filter(|file| !self.is_own(key, file.path)) {
                let (record, name) = (&self.record, self.name_of(key, file.path));
                if record.imports.contains(&name)
                    && !record.edited_imports.contains(&name)
                    && !may_be_own
                {
                    drift.has_other_imports = true;
                    continue;
                }
                let list = if file.is_tracked { &mut drift.tracked } else { &mut drift.untracked };
                list.push(key.join(file.path).display().to_string());
            }
        }
        drift
    }

    /// Lists the tracked files modified after `time`. This is the fallback for a run that has no
    /// record of its files.
    async fn modified_after(&self, time: Timestamp) -> Vec<String> {
        let (project, state) = (self.project.clone(), self.record.folders[Path::new("")].clone());
        let mut newer: Vec<String> = blocking(move || {
            let is_newer = |path: &&str| {
                let modified = project.join(path).symlink_metadata().and_then(|f| f.modified());
                modified.is_ok_and(|modified| Timestamp::from(modified) > time)
            };
            let tracked = state.iter().flat_map(|state| state.tracked_files());
            tracked.filter(is_newer).map(str::to_owned).collect()
        })
        .await;
        newer.retain(|path| !self.is_own(Path::new(""), path));
        newer
    }

    fn is_own(&self, key: &Path, path: &str) -> bool {
        self.record.own_files.contains(&self.name_of(key, path))
    }

    /// The record's name for the file at `path` in the folder with that key.
    fn name_of(&self, key: &Path, path: &str) -> PathBuf {
        match key == Path::new("") {
            true => path.into(),
            false => self.key_of(&self.path_of(key).join(path)),
        }
    }

    /// Makes a path inside the project relative to it, so that the record stays valid if the
    /// project moves.
    fn key_of(&self, path: &Path) -> PathBuf {
        let key = path.strip_prefix(&self.project).unwrap_or(path);
        key.to_string_lossy().into_owned().into()
    }

    fn path_of(&self, key: &Path) -> PathBuf {
        match key == Path::new("") {
            true => self.project.clone(),
            false => paths::resolve(&self.project.join(key)),
        }
    }
}
