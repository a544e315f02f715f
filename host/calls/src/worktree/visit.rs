//! A call's stay in its worktree.
//!
//! The worktree is on record before it exists, and the call's edits are on its branch before the
//! outcome is given. Each step can be repeated after a kill.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::agent::{CallError, CallObserver};
use agentprism_core::paths;
use agentprism_core::worktree::{Leftover, PendingStep, Worktree, WorktreeKind, WorktreeState};
use agentprism_git::{Checkout, GitError};
use tokio::sync::OwnedMutexGuard;

use crate::access::{Access, Site, Stay};
use crate::call::CallEnd;
use crate::keeper::{Keeper, Visitor, failed_to, failure};
use crate::tracker::Tracker;

/// Why a call enters its worktree.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    /// To run an agent or a tool, which may need what `setup` installs.
    Work,
    /// To run a Git operation, which needs no `setup`.
    Git,
    /// To commit the edits of a call whose answer is already stored.
    Finish,
}

pub struct Visit {
    pub tree: Worktree,
    /// Whether the folder had disappeared while it may have held uncommitted edits.
    pub has_lost_edits: bool,
    /// Whether this visit made the folder, and has run no command in it yet.
    pub(super) is_pristine: bool,
    pub(super) leftover: Option<Leftover>,
    pub(super) keeper: Keeper,
    /// The message for the commit of the call's edits.
    pub(super) message: String,
    pub(super) tracker: Arc<Tracker>,
    start: Option<String>,
    _lock: OwnedMutexGuard<()>,
}

impl Visit {
    /// Enters the call's worktree, making it and running its `setup` if needed. Returns `None` for
    /// a call that works in no worktree.
    pub async fn enter(
        tracker: &Arc<Tracker>,
        access: &Access,
        entry: Entry,
    ) -> Result<Option<Self>, CallEnd> {
        let (keeper, mut warnings, mut setup_limit) = (tracker.keeper(), Vec::new(), None);
        let (found, start) = match &access.site {
            Site::Nowhere => return Ok(None),
            Site::New(new) => {
                let (workers, folder) = (tracker.workers.clone(), new.folder.clone());
                let check =
                    move |k: &Keeper| workers.policy.check_cwd(&folder, &k.context.owner.project);
                keeper
                    .blocking(check)
                    .await
                    .map_err(|denial| CallError::from(tracker.denied(denial)))?;
                let planned =
                    keeper.plan(tracker.info.index, (new, &access.sources), &mut warnings).await;
                warnings.iter().for_each(|warning| tracker.warn(warning));
                setup_limit = new.setup_timeout_ms;
                (keeper.adopt(planned?).await?, None)
            }
            Site::In(tree) => (keeper.own(tree).await?, tree.tip.clone()),
        };
        let ((tree, _lock), tracker) = (found, tracker.clone());
        let (has_lost_edits, is_pristine, leftover) = Default::default();
        let (title, index) =
            (tracker.info.label.replace(char::is_control, " "), tracker.info.index);
        let message =
            format!("{title}\n\nCall {index} of agentprism run {}.\n", keeper.context.owner.id);
        let mut visit = Self {
            tree,
            has_lost_edits,
            is_pristine,
            leftover,
            message,
            keeper,
            tracker,
            start,
            _lock,
        };
        let (needs_setup, owed) = visit.get_ready(entry).await?;
        if needs_setup {
            visit.set_up(setup_limit).await?;
        }
        visit.run_owed(owed).await?;
        Ok(Some(visit))
    }

    /// Brings the folder to the commit that the call starts from. Returns whether `setup` must run,
    /// and the tools of reused calls that must run again.
    async fn get_ready(&mut self, entry: Entry) -> Result<(bool, Vec<String>), CallError> {
        let start = self.start.clone();
        if self.keeper.is_rehearsal() {
            let is_new = start.is_none() && self.tree.call_index == self.tracker.info.index;
            self.tree.tip = start.or(self.tree.tip.take());
            self.save().await?;
            return Ok((is_new && !self.tree.setup.is_empty(), Vec::new()));
        }
        let ready = self.git("make a worktree", move |checkout| {
            let was_open =
                checkout.tree.state == WorktreeState::Open && checkout.tree.pending.is_none();
            let was_emptied = checkout.tree.has_lost_edits;
            checkout.tree.state = WorktreeState::Open;
            // The command's answer is stored, so its changes must be committed and not undone.
            let has_ended =
                entry == Entry::Finish && checkout.tree.pending == Some(PendingStep::Command);
            let was_open = was_open || has_ended;
            let is_new = !(has_ended && checkout.has_folder()) && checkout.restore()?;
            match start.filter(|start| start != checkout.tree.commit()) {
                Some(start) => checkout.move_to(&start, true)?,
                None => checkout.save()?,
            }
            let has_lost_edits = is_new && (was_open || was_emptied);
            let Worktree { kind, base, .. } = &*checkout.tree;
            // `setup` is skipped during an unresolved merge, since the conflicts may be in files
            // that it reads.
            let prepares = (entry == Entry::Work || entry == Entry::Finish && has_lost_edits)
                && !(*kind == WorktreeKind::Merge
                    && checkout.origin.is_unresolved(base, checkout.tree.commit())?);
            let owed = if prepares { checkout.owed() } else { Vec::new() };
            Ok((is_new, has_lost_edits, prepares && checkout.needs_setup(), owed))
        });
        let (needs_setup, owed);
        (self.is_pristine, self.has_lost_edits, needs_setup, owed) = ready.await?;
        self.start = None;
        Ok((needs_setup, owed))
    }

    /// The worktree, or `None` in a mock run, which makes no folder.
    pub fn real(&self) -> Option<&Worktree> {
        Some(&self.tree).filter(|_| !self.keeper.is_rehearsal())
    }

    /// Where a folder of the user's checkout lies in the worktree.
    pub async fn folder_for(&self, cwd: &Path) -> Result<PathBuf, CallError> {
        let Some(tree) = self.real().cloned() else { return Ok(cwd.to_owned()) };
        // A worktree from version 0.1 has no origin, and its agent was started at the top. The call
        // that made it must continue there.
        if tree.origin.is_none() && tree.call_index == self.tracker.info.index {
            return Ok(tree.path);
        }
        let cwd = cwd.to_owned();
        let find = move |_: &Keeper| {
            let inside = tree.counterpart(&paths::resolve(&cwd)).map(|path| paths::resolve(&path));
            // The commit may have a symlink where the user has a folder, and it could lead outside.
            let inside =
                inside.filter(|path| path.is_dir() && path.starts_with(paths::resolve(&tree.path)));
            inside.ok_or_else(|| {
                failure(format!(
                    "its cwd {} is no folder in the worktree \"{}\"",
                    cwd.display(),
                    tree.label
                ))
            })
        };
        self.keeper.blocking(find).await
    }

    fn visitor(&self) -> Visitor {
        Visitor { turn: self.tracker.turn, start: self.start.clone(), leftover: self.leftover }
    }

    pub(super) async fn save(&self) -> Result<(), CallError> {
        let saved = match self.keeper.owns(&self.tree) {
            true => self.keeper.save(&self.tree, Some(&self.visitor())).await,
            false => Ok(()),
        };
        saved.map_err(|error| failed_to("save a worktree", error))
    }

    /// Runs `work` on the locked worktree. A mock run skips it and gets `T::default()`. `action`
    /// names the work in an error.
    pub(super) async fn git<T: Default + Send + 'static>(
        &mut self,
        action: &str,
        work: impl FnOnce(&mut Checkout) -> Result<T, GitError> + Send + 'static,
    ) -> Result<T, CallError> {
        if self.keeper.is_rehearsal() {
            return Ok(T::default());
        }
        let (visitor, mut warnings) = (Some(self.visitor()), Vec::new());
        let done = self.keeper.with_checkout(&mut self.tree, (visitor, &mut warnings), work).await;
        warnings.iter().for_each(|warning| self.tracker.warn(warning));
        done.map_err(|error| failed_to(action, error))
    }

    /// Commits the call's edits. A session's worktree is removed if nothing changed in it, unless
    /// the session `stays_open`. If anything fails, the folder stays and there is a warning.
    pub async fn leave(mut self, stays_open: bool) -> Stay {
        let (label, message) = (self.tracker.info.label.clone(), self.message.clone());
        let left = async {
            let keep = move |checkout: &mut Checkout| {
                let ran_command = checkout.tree.pending.take() == Some(PendingStep::Command);
                let committed = checkout.keep(&label, &message);
                let leftover = match &committed {
                    Some(kept) if kept.left_out.is_none() => (ran_command
                        && checkout.has_changed_ignored(kept))
                    .then_some(Leftover::Ignored),
                    _ => Some(Leftover::Uncommitted),
                };
                Ok((committed, leftover))
            };
            let committed;
            (committed, self.leftover) = self.git("commit", keep).await?;
            let is_unused =
                self.tree.kind == WorktreeKind::Session && self.tree.commit() == self.tree.base;
            if is_unused && stays_open && self.real().is_some() {
                self.tree.state = WorktreeState::Open;
            }
            self.save().await?;
            match committed.filter(|_| is_unused && !stays_open) {
                Some(kept) => {
                    self.git("remove a worktree", move |it| it.remove_if_unused(&kept)).await
                }
                None => Ok(()),
            }
        };
        if let Err(error) = left.await {
            self.tracker.warn(&error.to_string());
            self.leftover = Some(Leftover::Uncommitted);
        }
        self.into_stay()
    }

    pub(super) fn into_stay(self) -> Stay {
        Stay { tree: self.tree, leftover: self.leftover }
    }
}
