//! The owner's files: the commit that a turn is given, and the edits that it gives back.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use agentprism_core::agent::{CallError, CallObserver};
use agentprism_core::config::{Policy, Profile};
use agentprism_core::worktree::Worktree;
use agentprism_core::{ErrorCode, RunId, WorkflowError, paths};
use agentprism_git::{BRANCH_PREFIX, Exchange, GitError, Repository, some_of};
use agentprism_process::confine::{Place, Roots};
use agentprism_service::remote::RemoteProject;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

use super::pause;
use crate::blocking;
use crate::names::{self, TurnId};
use crate::settings::Settings;
use crate::wire::Edits;

const TRANSFERS_AT_ONCE: usize = 8;
/// Each push lists every ref of the remote, so those that are done with go while the run goes on.
const SPENT_REFS_AT_ONCE: usize = 64;

/// Held while a folder's files are read or changed. It has their latest snapshot, and when that was begun.
type FolderLock = Arc<tokio::sync::Mutex<Option<(Instant, String)>>>;

pub struct Files {
    pub project: RemoteProject,
    url: String,
    shown_url: String,
    exchange: OnceLock<Exchange>,
    project_lock: FolderLock,
    /// By the names of their refs.
    pushed: Mutex<HashMap<String, Arc<OnceCell<()>>>>,
    spent: Mutex<Vec<String>>,
    transfers: Semaphore,
    has_named_withheld: AtomicBool,
}

/// The checkout that a session's turns would work in if they ran here.
pub struct Folder {
    pub top: PathBuf,
    /// The project, from the top of its own checkout.
    pub project: PathBuf,
    pub worktree: Option<Worktree>,
    own_files: Vec<PathBuf>,
    lock: FolderLock,
}

fn failure(message: String) -> CallError {
    WorkflowError::fatal(ErrorCode::WorktreeError, message).into()
}

impl Files {
    pub fn new(project: RemoteProject, settings: &Settings) -> Self {
        let (exchange, project_lock, pushed, spent, has_named_withheld) = Default::default();
        let (url, shown_url, transfers) = (
            settings.git_remote.clone(),
            settings.shown_remote(),
            Semaphore::new(TRANSFERS_AT_ONCE),
        );
        Self {
            project,
            url,
            shown_url,
            exchange,
            project_lock,
            pushed,
            spent,
            transfers,
            has_named_withheld,
        }
    }

    /// This blocks.
    fn exchange(&self) -> Result<&Exchange, GitError> {
        if let Some(exchange) = self.exchange.get() {
            return Ok(exchange);
        }
        let worktrees = &self.project.worktrees;
        let repository = worktrees.git.repository(&worktrees.project)?;
        Ok(self.exchange.get_or_init(|| Exchange { repository, url: self.url.clone() }))
    }

    /// `action` comes before the remote's name in an error, as in "push to".
    pub async fn transfer<T: Send + 'static>(
        self: &Arc<Self>,
        action: &str,
        work: impl FnOnce(&Exchange) -> Result<T, GitError> + Send + 'static,
    ) -> Result<T, String> {
        let (_slot, files) = (self.transfers.acquire().await, self.clone());
        let done = blocking(move || work(files.exchange()?)).await;
        done.map_err(|error| {
            format!("cannot {action} the cluster's Git remote {}: {error}", self.shown_url)
        })
    }

    pub async fn check(self: &Arc<Self>) -> Result<(), String> {
        let files = self.clone();
        let head = blocking(move || files.exchange()?.repository.resolve("HEAD")).await;
        head.map_err(|error| format!("a remote run sends its files as commits, and {error}"))?;
        self.check_remote().await
    }

    /// It needs no repository here.
    pub async fn check_remote(&self) -> Result<(), String> {
        let (worktrees, url) = (self.project.worktrees.clone(), self.url.clone());
        let listed = blocking(move || worktrees.git.check_remote(&worktrees.project, &url)).await;
        listed.map_err(|error| {
            format!("cannot reach the cluster's Git remote {}: {error}", self.shown_url)
        })
    }

    pub async fn folder(
        self: &Arc<Self>,
        worktree: Option<Worktree>,
        own_files: Vec<PathBuf>,
    ) -> Result<Folder, CallError> {
        let files = self.clone();
        let found = blocking(move || files.exchange().map(|it| it.repository.clone())).await;
        let Repository { top, git_dir, .. } = found.map_err(pause)?;
        if worktree.as_ref().is_some_and(|tree| tree.git_dir != git_dir) {
            return Err(failure(
                "a remote call cannot work in a worktree of another repository than the project's"
                    .to_owned(),
            ));
        }
        let project =
            self.project.worktrees.project.strip_prefix(&top).unwrap_or(Path::new("")).to_owned();
        let (top, lock) = match &worktree {
            Some(tree) => (tree.path.clone(), FolderLock::default()),
            None => (top, self.project_lock.clone()),
        };
        Ok(Folder { top, project, worktree, own_files, lock })
    }

    fn repository(&self, folder: &Folder) -> Result<Repository, GitError> {
        let worktrees = &self.project.worktrees;
        match &folder.worktree {
            Some(tree) => Repository::inside(&worktrees.git, tree),
            None => worktrees.git.repository(&worktrees.project),
        }
    }

    /// The whole folder, as a grant under this policy.
    fn roots(&self, folder: &Folder, policy: &Policy) -> Roots {
        let RemoteProject { config, worktrees, .. } = &self.project;
        let place =
            Place { project: Some(worktrees.project.clone()), worktree: folder.worktree.clone() };
        Roots::new(&[], &[folder.top.display().to_string()], &place, config)
            .under(policy, &place, config)
    }

    /// Whoever can read the remote could read a file that is sent, so `.env` files stay whatever the profile.
    fn is_secret(&self, folder: &Folder) -> impl Fn(&Path) -> bool + use<> {
        let policy = Policy {
            profile: Profile::Strict,
            deny_write: Vec::new(),
            ..self.project.policy.clone()
        };
        let (is_denied, top) = (self.roots(folder, &policy).denied(), folder.top.clone());
        move |path| is_denied(&top.join(path))
    }

    /// Which uncommitted files a snapshot takes.
    fn is_wanted(&self, folder: &Folder) -> impl Fn(&Path) -> bool + use<> {
        let origin = folder.worktree.as_ref().map_or(&*folder.top, Worktree::origin);
        let is_project_file = self.project.worktrees.is_project_file(origin, &folder.own_files);
        let (is_secret, top) = (self.is_secret(folder), folder.top.clone());
        move |path| {
            is_project_file(path)
                && !is_secret(path)
                && !paths::is_placeholder_file(&top.join(path))
        }
    }

    /// Returns a commit of the files as they are, once the remote has it.
    pub async fn send(
        self: &Arc<Self>,
        folder: &Arc<Folder>,
        run: &RunId,
        observer: &dyn CallObserver,
    ) -> Result<String, CallError> {
        let (asked_at, mut latest) = (Instant::now(), folder.lock.clone().lock_owned().await);
        let (files, folder) = (self.clone(), folder.clone());
        let snapshot = blocking(move || {
            if let Some((_, commit)) = latest.as_ref().filter(|(begun_at, _)| *begun_at > asked_at)
            {
                return Ok((commit.clone(), Vec::new()));
            }
            let (begun_at, repository, mut withheld) =
                (Instant::now(), files.repository(&folder)?, Vec::new());
            let commit = repository.snapshot(files.is_wanted(&folder), true)?;
            if !files.has_named_withheld.swap(true, Ordering::Relaxed) {
                let is_secret = files.is_secret(&folder);
                withheld
                    .extend(repository.uncommitted()?.into_iter().filter(|path| is_secret(path)));
            }
            *latest = Some((begun_at, commit.clone()));
            Ok((commit, withheld))
        });
        let (commit, withheld) = snapshot.await.map_err(|error: GitError| {
            pause(format!("cannot take a snapshot of the files: {error}"))
        })?;
        if let Some(names) = some_of(&withheld) {
            observer.warn(&format!(
                "workers do not get your uncommitted changes to {names}, which may hold secrets"
            ));
        }
        let (name, pushed_commit) = (names::base_ref(run, &commit), commit.clone());
        let pushed = self.pushed.lock().entry(name.clone()).or_default().clone();
        let push = || {
            self.transfer("push to", move |exchange| {
                exchange.create(&name, &pushed_commit).map(drop)
            })
        };
        pushed.get_or_try_init(push).await.map_err(pause)?;
        Ok(commit)
    }

    /// Makes a turn's edits in the folder, unless an earlier owner has. If they cannot be made, they are
    /// kept on a branch, and the error says so.
    pub async fn apply(
        self: &Arc<Self>,
        folder: &Arc<Folder>,
        (id, base): (TurnId, String),
        Edits { tip, head }: Edits,
        observer: &dyn CallObserver,
    ) -> Result<(), CallError> {
        if !(names::is_commit(&tip) && head.as_deref().is_none_or(names::is_commit)) {
            return Err(failure("its worker named no commit for its edits".to_owned()));
        }
        let (files, folder, lock) =
            (self.clone(), folder.clone(), folder.lock.clone().lock_owned().await);
        let applied = blocking(move || {
            let (_lock, repository) = (lock, files.repository(&folder)?);
            if repository.find(&id.applied_ref())?.is_some() {
                return Ok(Ok(false));
            }
            let applied = match files.forbidden(&folder, &repository.changed_files(&base, &tip)?) {
                Some(cause) => Err(cause),
                None => repository.apply([&base, &tip], files.is_wanted(&folder))?,
            };
            if let Err(cause) = applied {
                let branch =
                    format!("{BRANCH_PREFIX}{}-unapplied", id.to_string().replace('_', "-"));
                repository.set_ref(&format!("refs/heads/{branch}"), &tip)?;
                return Ok(Err(format!(
                    "its edits were not applied: {cause}. They are on the branch {branch}"
                )));
            }
            // In the user's own checkout, no branch is moved.
            let has_lost_commits = match &head {
                Some(head) => {
                    !(folder.worktree.is_some() && repository.take_commits(&base, head)?)
                }
                None => false,
            };
            repository.set_ref(&id.applied_ref(), &tip)?;
            Ok(Ok(has_lost_commits))
        });
        match applied.await.map_err(|error: GitError| pause(format!("cannot apply a turn's edits: {error}")))? {
            Ok(false) => {}
            Ok(true) => observer.warn("a remote agent made commits of its own. Their changes were applied to the files, and no branch was moved"),
            Err(message) => return Err(WorkflowError::recoverable(ErrorCode::WorktreeError, message).into()),
        }
        Ok(())
    }

    /// Where agents here are confined, one elsewhere may change no more than they could.
    fn forbidden(&self, folder: &Folder, changed: &[PathBuf]) -> Option<String> {
        let policy = Some(&self.project.policy).filter(|policy| policy.confines())?;
        let roots = self.roots(folder, policy);
        changed.iter().find_map(|path| {
            let reason = roots.check_write(&paths::resolve(&folder.top.join(path))).err()?;
            Some(format!("they change {}, and {reason}", path.display()))
        })
    }

    /// For a turn whose answer is on record.
    pub async fn forget(self: &Arc<Self>, id: &TurnId) {
        let due = {
            let mut spent = self.spent.lock();
            spent.push(id.outcome_ref());
            (spent.len() >= SPENT_REFS_AT_ONCE).then(|| std::mem::take(&mut *spent))
        };
        if let Some(names) = due {
            // Any that stay go when the run completes.
            let _ = self.transfer("push to", move |exchange| exchange.delete(&names)).await;
        }
    }

    pub async fn release(self: &Arc<Self>, run: RunId) -> Result<(), String> {
        let release = move |exchange: &Exchange| {
            let names = exchange.list(&format!("{}/*", names::refs_of(&run)))?;
            exchange.delete(&Vec::from_iter(names.into_iter().map(|(name, _)| name)))?;
            exchange.repository.delete_refs(&[names::refs_of(&run)])
        };
        self.transfer("push to", release).await
    }
}
