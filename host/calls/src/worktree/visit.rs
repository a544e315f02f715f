//! A call's stay in its worktree.
//!
//! The worktree is on record before it exists, and the call's edits are on its branch before the
//! outcome is given. Each step can be repeated after a kill.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::agent::{CallError, CallObserver};
use agentprism_core::approval::quoted_all;
use agentprism_core::tool::{RUN_TOOL, ToolCall};
use agentprism_core::worktree::{Leftover, PendingStep, Worktree, WorktreeKind, WorktreeState};
use agentprism_core::{WorkflowError, paths};
use agentprism_git::{Checkout, GitError};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;

use super::keeper::{BETWEEN_CALLS, Keeper, Visitor, failed_to, failure};
use super::{Access, Site, Stay, TreeRef};
use crate::call::{CallEnd, Halt};
use crate::tracker::Tracker;

/// Of the output of a `setup` that failed.
const MOST_SHOWN_BYTES: usize = 3000;

/// Why a call enters.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    /// To run an agent or a tool, which may need what `setup` installs.
    ToWork,
    /// For a step of Git's alone.
    ToMerge,
    /// Its answer is on record, and only the commit is left.
    ToFinish,
}

pub struct Visit {
    pub tree: Worktree,
    /// Its folder was gone, with edits that may not have been committed.
    pub has_lost_edits: bool,
    /// Nobody but us has touched the folder since it was made.
    pub(super) is_pristine: bool,
    pub(super) leftover: Option<Leftover>,
    pub(super) keeper: Keeper,
    /// The ignored files that calls before this one made, as far as is known.
    ignored_before: BTreeSet<PathBuf>,
    tracker: Arc<Tracker>,
    start: Option<String>,
    _lock: OwnedMutexGuard<()>,
}

impl Visit {
    /// There is none for a call that works in no worktree.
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
        let (has_lost_edits, is_pristine, leftover, ignored_before) = Default::default();
        let mut visit = Self {
            tree,
            has_lost_edits,
            is_pristine,
            leftover,
            ignored_before,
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
    /// and the commands that it is owed.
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
            checkout
                .tree
                .pending
                .take_if(|step| *step == PendingStep::Command && entry == Entry::ToFinish);
            let is_new = checkout.restore()?;
            match start.filter(|start| start != checkout.tree.commit()) {
                Some(start) => checkout.move_to(&start, true)?,
                None => checkout.save()?,
            }
            let has_lost_edits = is_new && (was_open || was_emptied);
            let Worktree { kind, base, .. } = &*checkout.tree;
            // Conflicts may be in the very files that `setup` reads.
            let prepares = (entry == Entry::ToWork || entry == Entry::ToFinish && has_lost_edits)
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

    async fn set_up(&mut self, timeout_ms: Option<NonZeroU64>) -> Result<(), CallEnd> {
        let (command, label) = (quoted_all(&self.tree.setup), self.tree.label.clone());
        let call = ToolCall::new(RUN_TOOL.to_owned(), json!({"command": self.tree.setup}));
        let problem = match self.run_command(ToolCall { timeout_ms, ..call }).await? {
            Ok(Ok(output)) if output["exitCode"] == 0 => None,
            Ok(Ok(output)) => {
                Some(Ok(format!("it exited with {}:\n{}", output["exitCode"], tail(&output))))
            }
            Ok(Err(error)) => Some(Ok(error.message)),
            Err(halt) => Some(Err(halt)),
        };
        if let Some(problem) = problem {
            // The command's own failure is the one to tell.
            let _ = self.git("undo a setup", undo_setup).await;
            let problem = problem?;
            return Err(
                failure(format!("the setup of \"{label}\", {command}, failed: {problem}")).into()
            );
        }
        let finish = self.git("finish a setup", move |checkout| {
            let before = checkout.tree.commit().to_owned();
            let tip = checkout.commit(&format!("Set up with {command}\n"))?.tip;
            if let Some(files) =
                agentprism_git::some_of(&checkout.origin.changed_files(&before, &tip)?)
            {
                let warning =
                    format!("the setup {command} changed files, which are committed: {files}");
                checkout.warnings.push(warning);
            }
            (checkout.tree.tip, checkout.tree.pending) = (Some(tip), None);
            checkout.save().and_then(|()| checkout.note_set_up())
        });
        Ok(finish.await.map(drop)?)
    }

    /// A reused result brings its commit along, but not the ignored files that its tool made, such as
    /// installed packages. So the tool runs again, once a call comes that may need them.
    async fn run_owed(&mut self, mut owed: Vec<String>) -> Result<(), CallEnd> {
        while !owed.is_empty() {
            let Ok((name, input)) = serde_json::from_str(&owed.remove(0)) else { continue };
            let call = ToolCall::new(name, input);
            let mut warning = format!(
                "a reused call of {} ran again in \"{}\", to make the ignored files that it had left",
                call.name, self.tree.label
            );
            if let Err(error) = self.run_command(call).await?? {
                warning += &format!(", and failed: {error}");
            }
            self.tracker.warn(&warning);
            let left = owed.clone();
            let undo = move |checkout: &mut Checkout| {
                checkout.restore().and_then(|_| checkout.set_owed(&left))
            };
            self.git("undo a command", undo).await?;
        }
        Ok(())
    }

    /// Runs a tool in the worktree. Until the caller ends the pending step, its changes can be undone.
    pub(super) async fn run_command(
        &mut self,
        call: ToolCall,
    ) -> Result<Result<Result<Value, WorkflowError>, Halt>, CallError> {
        let is_pristine = std::mem::take(&mut self.is_pristine);
        let begin = self.git("start a command", move |checkout| {
            let mut ignored = BTreeSet::new();
            if !is_pristine {
                // Undoing would also take away any edits that cannot be committed.
                let Ok(committed) = checkout.commit(BETWEEN_CALLS) else { return Ok(ignored) };
                (checkout.tree.tip, ignored) = (Some(committed.tip), committed.ignored);
            }
            checkout.begin(PendingStep::Command).map(|()| ignored)
        });
        self.ignored_before = begin.await?;
        let call = ToolCall { worktree: self.real().cloned(), ..call };
        let tracker = &self.tracker;
        Ok(tracker.before_halt(tracker.workers.tools.call(&call, tracker.clone())).await)
    }

    /// Under a rehearsal there is no folder.
    pub fn real(&self) -> Option<&Worktree> {
        Some(&self.tree).filter(|_| !self.keeper.is_rehearsal())
    }

    /// Where a folder of the user's checkout lies in the worktree.
    pub async fn folder_for(&self, cwd: &Path) -> Result<PathBuf, CallError> {
        let Some(tree) = self.real().cloned() else { return Ok(cwd.to_owned()) };
        let cwd = cwd.to_owned();
        let find = move |_: &Keeper| {
            let inside = tree.counterpart(&paths::resolve(&cwd)).map(|path| paths::resolve(&path));
            // A commit may have a link where the user has a folder.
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

    /// A rehearsal does nothing, and gets the default. `action` names the work in an error.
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

    /// Commits the call's edits. If its session has changed nothing, and does not stay open there, the
    /// worktree is removed. Whatever fails, the folder stays, with a warning.
    pub async fn leave(mut self, stays_open: bool) -> Stay {
        let (label, owner) = (self.tracker.info.label.clone(), &self.keeper.context.owner.id);
        let (title, index) = (label.replace(char::is_control, " "), self.tracker.info.index);
        let message = format!("{title}\n\nCall {index} of agentprism run {owner}.\n");
        let left = async {
            let keep = move |checkout: &mut Checkout| {
                checkout.tree.pending = None;
                Ok(checkout.keep(&label, &message))
            };
            let committed = self.git("commit", keep).await?;
            self.leftover = match &committed {
                _ if self.keeper.is_rehearsal() => None,
                Some(kept) if kept.left_out.is_none() => {
                    (!kept.ignored.is_subset(&self.ignored_before)).then_some(Leftover::Ignored)
                }
                _ => Some(Leftover::Uncommitted),
            };
            let is_unused =
                self.tree.kind == WorktreeKind::Session && self.tree.commit() == self.tree.base;
            if is_unused && stays_open {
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

impl Keeper {
    /// An earlier owner may have begun to make this very worktree.
    pub(super) async fn adopt(
        &self,
        new: Worktree,
    ) -> Result<(Worktree, OwnedMutexGuard<()>), CallError> {
        let lock = self.context.lock_worktree(&new.id).await;
        Ok((self.stored(&new.id).await?.unwrap_or(new), lock))
    }

    /// In place of an earlier run's worktree, this gives a copy. A rehearsal changes neither.
    pub(super) async fn own(
        &self,
        tree: &TreeRef,
    ) -> Result<(Worktree, OwnedMutexGuard<()>), CallError> {
        match self.locked(tree).await? {
            (found, lock) if self.owns(&found) || self.is_rehearsal() => Ok((found, lock)),
            (earlier, _) => self.adopt(self.copy_of(&earlier, tree.maker, tree.tip.clone())).await,
        }
    }

    /// For the worktree of a session that stayed open, and has now closed. Returns any warnings.
    pub(crate) async fn tidy(&self, id: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        let _lock = self.context.lock_worktree(id).await;
        let found = self.stored(id).await.ok().flatten();
        let is_due = |tree: &Worktree| {
            (tree.kind, tree.state, tree.pending)
                == (WorktreeKind::Session, WorktreeState::Open, None)
        };
        if let Some(mut tree) = found.filter(is_due) {
            let tidied = self.with_checkout(&mut tree, (None, &mut warnings), |checkout| {
                let (label, tip) = (checkout.tree.label.clone(), checkout.tree.tip.clone());
                let committed = checkout.keep(&label, BETWEEN_CALLS);
                // Only a call moves that on.
                checkout.tree.tip = tip;
                checkout.save()?;
                committed.map_or(Ok(()), |committed| checkout.remove_if_unused(&committed))
            });
            let failure = tidied.await.err();
            warnings.extend(
                failure.map(|error| format!("cannot tidy {}: {error}", tree.path.display())),
            );
        }
        warnings
    }
}

/// A worktree that holds no work goes, so that the next try starts clean.
fn undo_setup(checkout: &mut Checkout) -> Result<(), GitError> {
    let is_empty = checkout.tree.pending.is_some() && checkout.tree.commit() == checkout.tree.base;
    if is_empty {
        return checkout.remove(true);
    }
    checkout.restore().and_then(|_| checkout.note_kept()).and_then(|()| checkout.save())
}

/// The end of what a command printed.
fn tail(output: &Value) -> String {
    let end = |name| {
        let text = output[name].as_str().unwrap_or_default().trim_end();
        &text[text.ceil_char_boundary(text.len().saturating_sub(MOST_SHOWN_BYTES))..]
    };
    [end("stdout"), end("stderr")].join("\n").trim().to_owned()
}
