//! Names a new worktree, and finds the commit that it starts from. Nothing here makes its folder.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use agentprism_core::agent::CallError;
use agentprism_core::worktree::{PendingStep, Worktree, WorktreeKind, WorktreeState};
use agentprism_core::{CallIndex, paths};
use agentprism_git::{BRANCH_PREFIX, GitError, INCLUDE_FILE, Repository, some_of};
use regex::Regex;
use tokio::sync::OwnedMutexGuard;

use super::{Keeper, failed_to, failure};
use crate::access::{NewTree, Source, TreeRef, WORKING};

const MOST_LABEL_CHARS: usize = 24;
const MOST_NAMED_EDITS: usize = 100;
/// Letters of any language, with their accents and vowel signs, and digits.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*").expect("the pattern is valid"));
const MAKE: &str = "make a worktree";
const LIST: &str = "list your uncommitted changes";

/// Whether a new worktree starts from `HEAD` where the user may expect it to have their edits.
pub(crate) fn leaves_out_edits(new: &NewTree, sources: &[Source]) -> bool {
    new.kind != WorktreeKind::Merge
        && matches!(sources, [Source::Revision { name, .. }] if name == "HEAD")
}

impl Keeper {
    /// The id of the worktree that the call `maker` makes, which stays the same if the call is
    /// started again. Only the label's letters and digits are used, so that a label cannot become a
    /// Git option or a path.
    fn id(&self, maker: CallIndex, label: &str) -> String {
        let (run, attempt) = (&self.context.owner.id, self.context.owner.attempt);
        let words = WORD.find_iter(label).map(|word| word.as_str());
        let slug: String = words.flat_map(|word| ["-", word]).collect::<String>().to_lowercase();
        let attempt = if attempt > 1 { format!("r{attempt}") } else { String::new() };
        format!("{run}-{maker}{attempt}{slug:.MOST_LABEL_CHARS$}").trim_end_matches('-').to_owned()
    }

    /// The record of a worktree that is yet to be made.
    fn named(&self, maker: CallIndex, new: &NewTree, base: String, git_dir: PathBuf) -> Worktree {
        let id = self.id(maker, &new.label);
        Worktree {
            run_id: self.context.owner.id.clone(),
            call_index: maker,
            label: new.label.clone(),
            state: if self.is_rehearsal() { WorktreeState::Removed } else { WorktreeState::Open },
            branch: format!("{BRANCH_PREFIX}{id}"),
            path: paths::resolve(&self.worktrees.folder).join(&id),
            git_dir,
            tip: Some(base.clone()),
            base,
            snapshot: None,
            changed_files: 0,
            kind: new.kind,
            origin: Some(new.folder.clone()),
            setup: new.setup.clone().unwrap_or_else(|| self.worktrees.setup.clone()),
            copy_of: None,
            pending: (!self.is_rehearsal()).then_some(PendingStep::Make),
            has_lost_edits: false,
            id,
        }
    }

    /// The record of this run's copy of an earlier run's worktree, whose results it has reused up
    /// to `tip`.
    fn copy_of(&self, earlier: &Worktree, maker: CallIndex, tip: Option<String>) -> Worktree {
        let Worktree { label, kind, base, git_dir, setup, .. } = earlier.clone();
        let (folder, setup) = (earlier.origin().to_owned(), Some(setup));
        let new = NewTree { label, folder, kind, setup, setup_timeout_ms: None };
        Worktree {
            snapshot: earlier.snapshot.clone(),
            copy_of: Some(earlier.family().to_owned()),
            tip: tip.or_else(|| Some(earlier.commit().to_owned())),
            ..self.named(maker, &new, base, git_dir)
        }
    }

    /// Locks a planned worktree. If an earlier execution had begun to make it, this returns the
    /// stored record instead of `new`.
    pub(crate) async fn adopt(
        &self,
        new: Worktree,
    ) -> Result<(Worktree, OwnedMutexGuard<()>), CallError> {
        let mut id = new.id.clone();
        loop {
            let lock = self.context.lock_worktree(&id).await;
            let stem = self.id(new.call_index, "");
            let found = self.context.owner.store.read(move |reader| reader.worktree_from(&stem));
            match found.await.map_err(|error| CallError::Paused(error.into()))? {
                // A stored run may have spelled the label's words differently in the id. Its
                // record must then be read under the lock of that id.
                Some(stored) if stored.id != id => id = stored.id,
                stored => return Ok((stored.unwrap_or(new), lock)),
            }
        }
    }

    /// Locks a worktree for a call to work in. If it belongs to an earlier run, this returns the
    /// current run's copy instead. A mock run changes no worktree, so it gets the original.
    pub(crate) async fn own(
        &self,
        tree: &TreeRef,
    ) -> Result<(Worktree, OwnedMutexGuard<()>), CallError> {
        match self.locked(tree).await? {
            (found, lock) if self.owns(&found) || self.is_rehearsal() => Ok((found, lock)),
            (earlier, _) => self.adopt(self.copy_of(&earlier, tree.maker, tree.tip.clone())).await,
        }
    }

    /// Plans the record of a new worktree. Where a real run would fail, a mock run warns and goes
    /// on.
    pub(crate) async fn plan(
        &self,
        maker: CallIndex,
        (new, sources): (&NewTree, &[Source]),
        warnings: &mut Vec<String>,
    ) -> Result<Worktree, CallError> {
        match self.start_of(new, sources, warnings).await {
            Ok((Repository { top, git_dir, .. }, base)) => {
                Ok(Worktree { origin: Some(top), ..self.named(maker, new, base, git_dir) })
            }
            Err(CallError::Failed(error)) if self.is_rehearsal() => {
                warnings.push(format!("a real run would fail here: {error}"));
                Ok(self.named(maker, new, "0".repeat(40), new.folder.join(".git")))
            }
            Err(error) => Err(error),
        }
    }

    async fn start_of(
        &self,
        new: &NewTree,
        sources: &[Source],
        warnings: &mut Vec<String>,
    ) -> Result<(Repository, String), CallError> {
        let (mut commits, folder) = (Vec::new(), new.folder.clone());
        for source in sources {
            commits.push(self.commit_of(source, &folder).await.map_err(|error| match error {
                CallError::Failed(error) => failure(format!("cannot {MAKE}: {error}")),
                other => other,
            })?);
        }
        let warns = leaves_out_edits(new, sources);
        let found = self.blocking(move |keeper| {
            let repository = keeper.worktrees.git.repository(&folder)?;
            let base = match &commits[..] {
                [commit] => commit.clone(),
                // A mock run's snapshots are not stored, so Git cannot find their common ancestor.
                [first, ..] if keeper.is_rehearsal() => first.clone(),
                all => repository.common_base(all)?,
            };
            let warning = warns.then(|| keeper.warn_of_uncommitted(&repository)).flatten();
            Ok((repository, base, warning))
        });
        let (repository, base, warning) = found.await.map_err(|error| failed_to(MAKE, error))?;
        warnings.extend(warning);
        Ok((repository, base))
    }

    /// The warning that worktrees lack the user's uncommitted changes. It is given once per
    /// checkout.
    fn warn_of_uncommitted(&self, repository: &Repository) -> Option<String> {
        if !self.context.surveyed.lock().insert(repository.top.clone()) {
            return None;
        }
        Some(match self.uncommitted(repository) {
            Ok(files) => format!(
                "worktrees start from HEAD, so they lack your uncommitted changes to {}. To include those, commit them first, or start from the base \"{WORKING}\"",
                some_of(&files)?
            ),
            Err(error) => format!("worktrees start from HEAD, and Git cannot {LIST}: {error}"),
        })
    }

    /// The script's `missingEdits`: up to `MOST_NAMED_EDITS` of the user's uncommitted files, in
    /// the checkout at `folder`.
    pub(crate) async fn missing_edits(&self, folder: &Path) -> Result<Vec<String>, CallError> {
        let folder = folder.to_owned();
        let listed = self
            .blocking(move |keeper| keeper.uncommitted(&keeper.worktrees.git.repository(&folder)?));
        let files = listed.await.map_err(|error| failed_to(LIST, error))?;
        Ok(files.iter().take(MOST_NAMED_EDITS).map(|path| path.to_string_lossy().into()).collect())
    }

    /// The files that the user has added, edited or deleted since `HEAD`.
    fn uncommitted(&self, repository: &Repository) -> Result<Vec<PathBuf>, GitError> {
        let is_project_file = self.is_project_file(&repository.top);
        let mut files = repository.uncommitted()?;
        files.retain(|path| is_project_file(path) && path != INCLUDE_FILE);
        Ok(files)
    }

    fn is_project_file(&self, top: &Path) -> impl Fn(&Path) -> bool + use<> {
        self.worktrees.is_project_file(top, &self.context.owner.own_files)
    }

    /// The commit that a revision, or `working`, names in the repository at `folder`.
    pub async fn resolve(&self, folder: &Path, name: &str) -> Result<String, GitError> {
        let (folder, name) = (folder.to_owned(), name.to_owned());
        self.blocking(move |keeper| {
            let repository = keeper.worktrees.git.repository(&folder)?;
            let snapshot = || {
                repository.snapshot(keeper.is_project_file(&repository.top), !keeper.is_rehearsal())
            };
            match &*name {
                WORKING => snapshot(),
                _ => repository.resolve(&name).or_else(|error| {
                    // A mock run does not store its snapshot, so Git cannot find that by its id.
                    let own = keeper.is_rehearsal().then(snapshot).and_then(Result::ok);
                    own.filter(|id| *id == name).ok_or(error)
                }),
            }
        })
        .await
    }
}
