//! Shows and removes the worktrees that runs have left.

use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;

use agentprism_core::run::RunStatus;
use agentprism_core::task::blocking;
use agentprism_core::worktree::{Worktree, WorktreeKind, WorktreeState};
use agentprism_git::{Git, GitError, Pruning, Repository, Worktrees};
use agentprism_store::StoreError;
use serde::Serialize;
use serde_json::Value;
use tokio::runtime::Handle;

use crate::branches::uncommitted_note;
use crate::trust::{may_confine, worktrees_of};
use crate::{Service, ServiceError, view};

#[derive(Debug)]
pub enum WorktreeFate {
    /// The worktree was pruned, and its state says what remains. `ignored_files` names the
    /// Git-ignored files that were deleted with its folder.
    Pruned {
        ignored_files: Option<String>,
    },
    /// Nothing was touched, for this reason.
    Held(String),
    Failed(ServiceError),
}

/// A worktree, and what its folder holds now.
#[derive(Serialize)]
pub struct WorktreeListing {
    #[serde(flatten)]
    pub tree: Worktree,
    /// Its size on disk.
    pub bytes: u64,
    /// The edits that its branch lacks. Null if Git cannot tell.
    pub uncommitted: Option<Vec<String>>,
}

#[derive(Default)]
pub struct WorktreeDiff {
    /// What merging the branches would bring.
    pub patch: Vec<u8>,
    /// Notes on what the patch leaves out.
    pub notes: Vec<String>,
}

impl Service {
    /// Returns the Git for a worktree, which trusts the project no more than the worktree's run
    /// would. If the run or the policy cannot be read, the project is not trusted.
    pub(crate) async fn git_for(&self, tree: &Worktree) -> Worktrees {
        let may_confine = self.may_confine_in(tree).await.unwrap_or(true);
        worktrees_of(&self.config, tree.origin(), may_confine)
    }

    async fn may_confine_in(&self, tree: &Worktree) -> Result<bool, ServiceError> {
        let (id, origin) = (tree.run_id.clone(), tree.origin().to_owned());
        let read = self.store().await?.read(move |reader| {
            Ok(match reader.run(&id, None)? {
                Some(run) => (PathBuf::from(&run.project_dir), reader.admission(&run)?.pins.meta),
                // The worktree belongs to a REPL, or its run was pruned.
                None => (origin, Value::Null),
            })
        });
        let (project, meta) = read.await?;
        Ok(may_confine(&self.config, &self.policy(&project).await?, &meta))
    }

    async fn with_git(&self, trees: Vec<Worktree>) -> Vec<(Git, Worktree)> {
        let (mut pairs, mut known) = (Vec::new(), HashMap::new());
        for tree in trees {
            let git = match known.entry((tree.run_id.clone(), tree.origin().to_owned())) {
                Entry::Occupied(found) => found.into_mut(),
                Entry::Vacant(place) => place.insert(self.git_for(&tree).await.git),
            };
            pairs.push((git.clone(), tree));
        }
        pairs
    }

    /// Lists the worktrees that have not been removed, oldest first. Each selector is a worktree's
    /// id or branch, or a run's id. An empty list selects all.
    pub async fn worktrees(&self, selectors: &[String]) -> Result<Vec<Worktree>, ServiceError> {
        let selects = |tree: &Worktree, name: &String| {
            [&tree.id, &tree.branch, tree.run_id.as_str()].contains(&name.as_str())
        };
        let mut trees = self.store().await?.read(|reader| reader.worktrees()).await?;
        trees.retain(|tree| {
            let is_chosen =
                selectors.is_empty() || selectors.iter().any(|name| selects(tree, name));
            is_chosen && tree.state != WorktreeState::Removed
        });
        let trees = self.with_git(trees).await;
        let refresh = |(git, mut tree): (Git, _)| {
            git.refresh(&mut tree);
            Some(tree).filter(|tree| tree.state != WorktreeState::Removed)
        };
        let trees: Vec<_> = blocking(move || trees.into_iter().filter_map(refresh).collect()).await;
        match selectors.iter().find(|name| !trees.iter().any(|tree| selects(tree, name))) {
            Some(name) => {
                Err(ServiceError::Input(format!("no worktree has the id, branch or run {name}")))
            }
            None => Ok(trees),
        }
    }

    pub async fn inspect_worktree(&self, tree: Worktree) -> Result<WorktreeListing, ServiceError> {
        let git = self.git_for(&tree).await.git;
        let inspect = move || {
            let (bytes, uncommitted) = (agentprism_git::size(&tree), git.uncommitted(&tree).ok());
            WorktreeListing { tree, bytes, uncommitted }
        };
        Ok(blocking(inspect).await)
    }

    /// Adds, for each run, the worktrees of other runs that its outcome lists.
    async fn with_reused(&self, selectors: &[String]) -> Result<Vec<String>, ServiceError> {
        let selectors = selectors.to_owned();
        let expand = self.store().await?.read(move |reader| {
            let mut all = Vec::new();
            for name in selectors {
                let run = name.parse().ok().map(|id| reader.run(&id, None)).transpose()?.flatten();
                let trees = run
                    .map(|run| view::listed_worktrees(reader, &run))
                    .transpose()?
                    .unwrap_or_default();
                let reused = trees
                    .iter()
                    .filter(|tree| tree.run_id.as_str() != name)
                    .map(|tree| tree.id.clone());
                let reused: Vec<_> = reused.collect();
                all.extend((reused.is_empty() || reused.len() < trees.len()).then_some(name));
                all.extend(reused);
            }
            Ok(all)
        });
        Ok(expand.await?)
    }

    /// Returns the patch of the selected worktrees. A branch that another selected branch contains
    /// is shown only as part of that one.
    pub async fn worktree_diff(&self, selectors: &[String]) -> Result<WorktreeDiff, ServiceError> {
        let trees = self.worktrees(&self.with_reused(selectors).await?).await?;
        let trees = self.with_git(trees).await;
        let compare = move || {
            let (mut diff, mut branches) = (WorktreeDiff::default(), Vec::new());
            let failed =
                |tree: &Worktree, cause| ServiceError::Worktree { id: tree.id.clone(), cause };
            for (git, tree) in &trees {
                let read = || {
                    let repository = Repository::of(git, tree)?;
                    Ok((repository.branch_tip(tree)?, git.uncommitted(tree)?, repository))
                };
                let (tip, uncommitted, repository) = read().map_err(|cause| failed(tree, cause))?;
                diff.notes.extend(uncommitted_note(tree, &uncommitted));
                if tree.kind == WorktreeKind::Merge && tree.state == WorktreeState::Open {
                    diff.notes.push(format!(
                        "{} is left out, since its merge has not finished",
                        tree.branch
                    ));
                    continue;
                }
                branches
                    .extend(tip.filter(|tip| *tip != tree.base).map(|tip| (tree, tip, repository)));
            }
            for (place, (tree, tip, repository)) in branches.iter().enumerate() {
                let holds =
                    |(at, (other, its_tip, _)): &(usize, &(&Worktree, String, Repository))| {
                        (its_tip != tip || *at > place)
                            && other.git_dir == tree.git_dir
                            && repository.reaches(its_tip, tip).unwrap_or(false)
                    };
                if let Some((_, (other, ..))) = branches.iter().enumerate().rfind(holds) {
                    diff.notes
                        .push(format!("{} is shown as a part of {}", tree.branch, other.branch));
                    continue;
                }
                let patch = repository.incoming(tip).map_err(|cause| failed(tree, cause))?;
                diff.notes.extend(
                    patch
                        .is_empty()
                        .then(|| format!("{} has nothing that HEAD lacks", tree.branch)),
                );
                diff.patch.extend(patch);
            }
            Ok(diff)
        };
        blocking(compare).await
    }

    /// Removes the folder, and the branch if it is merged. With `force`, work that is not merged
    /// or not finished goes too.
    pub async fn prune_worktree(
        &self,
        tree: &mut Worktree,
        force: bool,
    ) -> Result<WorktreeFate, ServiceError> {
        let store = self.store().await?.clone();
        let in_use = || Ok(WorktreeFate::Held("its run has not finished with it".to_owned()));
        // Owning the run keeps it from being resumed meanwhile.
        let Ok(_owner) = store.claim(&tree.run_id).await? else { return in_use() };
        let (run, id) = (tree.run_id.clone(), tree.id.clone());
        let (run, stored) =
            store.read(move |reader| Ok((reader.run(&run, None)?, reader.worktree(&id)?))).await?;
        let mut pruned = stored.unwrap_or_else(|| tree.clone());
        let is_needed = match run.map(|run| run.status) {
            None | Some(RunStatus::Completed) => false,
            Some(RunStatus::Paused) if pruned.kind != WorktreeKind::Session => true,
            Some(_) => pruned.state == WorktreeState::Open,
        };
        if is_needed && !force {
            return in_use();
        }
        let (worktrees, runtime) = (self.git_for(tree).await, Handle::current());
        let prune = move || {
            let unrecorded = |error: StoreError| GitError::Unrecorded(Box::new(error.into()));
            let save = |tree: &Worktree| {
                runtime.block_on(store.save_worktree(tree.clone())).map_err(unrecorded)
            };
            (worktrees.prune(&mut pruned, force, &save), pruned)
        };
        let result;
        (result, *tree) = blocking(prune).await;
        Ok(match result {
            Ok(Pruning::Done { ignored_files }) => WorktreeFate::Pruned { ignored_files },
            Ok(Pruning::Held(reason)) => WorktreeFate::Held(reason),
            Err(cause) => {
                WorktreeFate::Failed(ServiceError::Worktree { id: tree.id.clone(), cause })
            }
        })
    }
}
