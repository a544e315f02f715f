//! The owner's files: the commit that a turn is given, and the edits that it gives back.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use std::sync::{Arc, OnceLock};

use agentprism_core::agent::{CallError, CallObserver};
use agentprism_core::config::{Narrowing, PathPattern};
use agentprism_core::task::blocking;
use agentprism_core::worktree::Worktree;
use agentprism_core::{ErrorCode, RunId, WorkflowError, paths};
use agentprism_git::{BRANCH_PREFIX, Exchange, GitError, Likeness, PathTest, Repository, some_of};
use agentprism_process::confine::{Place, Roots};
use agentprism_service::remote::{RemoteProject, secrets_of};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

use super::branches::{self, Branches};
use super::pause;
use crate::names::{self, TurnId};
use crate::settings::Settings;
use crate::wire::Edits;

const TRANSFERS_AT_ONCE: usize = 8;
/// Refs of finished turns are deleted in batches of this size during the run, because each push
/// lists every ref on the remote.
const SPENT_REFS_AT_ONCE: usize = 64;

/// A lock that is held while a folder's files are read or changed. It guards their latest snapshot.
type FolderLock = Arc<tokio::sync::Mutex<Option<Arc<Snapshot>>>>;

struct Snapshot {
    begun_at: Instant,
    likeness: Likeness,
    /// The names of the repository's branches and tags.
    names: Vec<String>,
    withheld: Option<String>,
}

pub struct Files {
    pub project: RemoteProject,
    url: String,
    shown_url: String,
    exchange: OnceLock<Exchange>,
    project_lock: FolderLock,
    /// The bases that have been pushed or are being pushed, by the names of their refs.
    pushed: Mutex<HashMap<String, Arc<OnceCell<()>>>>,
    spent: Mutex<Vec<String>>,
    transfers: Semaphore,
}

/// The checkout that a session's turns would work in if they ran here.
pub struct Folder {
    pub top: PathBuf,
    /// The project's path, relative to the top of the user's checkout.
    pub project: PathBuf,
    pub worktree: Option<Worktree>,
    pub narrowing: Narrowing,
    own_files: Vec<PathBuf>,
    lock: FolderLock,
}

fn failure(message: String) -> CallError {
    WorkflowError::fatal(ErrorCode::WorktreeError, message).into()
}

impl Files {
    pub fn new(project: RemoteProject, settings: &Settings) -> Self {
        let (exchange, project_lock, pushed, spent) = Default::default();
        let (url, shown_url, transfers) = (
            settings.git_remote.clone(),
            settings.shown_remote(),
            Semaphore::new(TRANSFERS_AT_ONCE),
        );
        Self { project, url, shown_url, exchange, project_lock, pushed, spent, transfers }
    }

    /// Opens the project's repository on first use. This blocks.
    fn exchange(&self) -> Result<&Exchange, GitError> {
        if let Some(exchange) = self.exchange.get() {
            return Ok(exchange);
        }
        let worktrees = &self.project.worktrees;
        let repository = worktrees.git.repository(&worktrees.project)?;
        Ok(self.exchange.get_or_init(|| Exchange { repository, url: self.url.clone() }))
    }

    /// Runs a Git transfer once a slot is free. In an error, `action` comes before the remote's
    /// name, as in "push to".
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

    /// Checks that the remote can be read. This works even if the project is not a repository.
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
        let found = blocking(move || {
            files.exchange().map(|it| (it.repository.clone(), files.narrowing(&it.repository.top)))
        });
        let (Repository { top, git_dir, .. }, narrowing) = found.await.map_err(pause)?;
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
        Ok(Folder { top, project, worktree, narrowing, own_files, lock })
    }

    fn repository(&self, folder: &Folder) -> Result<Repository, GitError> {
        let worktrees = &self.project.worktrees;
        match &folder.worktree {
            Some(tree) => Repository::inside(&worktrees.git, tree),
            None => worktrees.git.repository(&worktrees.project),
        }
    }

    fn place(&self, folder: &Folder) -> Place {
        Place {
            project: Some(self.project.worktrees.project.clone()),
            worktree: folder.worktree.clone(),
        }
    }

    fn is_secret(&self, folder: &Folder) -> PathTest {
        secrets_of(&self.project.config, &self.project.policy, &self.place(folder))
    }

    /// The owner's policy, with its denied paths restated so that they also apply in a worker's
    /// copy of the folder. This blocks.
    fn narrowing(&self, top: &Path) -> Narrowing {
        let RemoteProject { config, policy, worktrees } = &self.project;
        let mut policy = policy.clone();
        for patterns in [&mut policy.deny_read, &mut policy.deny_write] {
            let inside = |it: &PathPattern| it.from_project(&worktrees.project, top, &config.home);
            patterns.extend(Vec::from_iter(patterns.iter().filter_map(inside)));
        }
        policy.into()
    }

    /// Which uncommitted files a snapshot takes.
    fn is_wanted(&self, folder: &Folder) -> impl Fn(&Path) -> bool + use<> {
        let origin = folder.worktree.as_ref().map_or(&*folder.top, Worktree::origin);
        let is_project_file = self.project.worktrees.is_project_file(origin, &folder.own_files);
        let (is_secret, top) = (self.is_secret(folder), folder.top.clone());
        move |path| {
            let whole = top.join(path);
            is_project_file(path) && !is_secret(&whole) && !paths::is_placeholder_file(&whole)
        }
    }

    fn push_advice(&self) -> &'static str {
        match self.exchange.get().is_some_and(|it| it.repository.git_dir.join("shallow").exists()) {
            true => {
                "\nThis clone is shallow. If the remote lacks its history, run `git fetch --unshallow`"
            }
            false => "",
        }
    }

    /// Takes a snapshot of the folder. Turns that ask at the same time share one.
    async fn snapshot(self: &Arc<Self>, folder: &Arc<Folder>) -> Result<Arc<Snapshot>, GitError> {
        let (asked_at, mut latest) = (Instant::now(), folder.lock.clone().lock_owned().await);
        if let Some(snapshot) = latest.clone().filter(|it| it.begun_at > asked_at) {
            return Ok(snapshot);
        }
        let (files, folder) = (self.clone(), folder.clone());
        blocking(move || {
            let (begun_at, repository) = (Instant::now(), files.repository(&folder)?);
            let (likeness, is_secret) =
                (repository.likeness(files.is_wanted(&folder))?, files.is_secret(&folder));
            let withheld =
                likeness.left_out.iter().filter(|path| is_secret(&folder.top.join(path)));
            let (withheld, names) =
                (some_of(&Vec::from_iter(withheld)), repository.named_commits()?);
            Ok(latest.insert(Snapshot { begun_at, likeness, names, withheld }.into()).clone())
        })
        .await
    }

    /// Pushes a snapshot of the files, and the branches that the prompt needs, to the remote.
    pub async fn send(
        self: &Arc<Self>,
        folder: &Arc<Folder>,
        (run, prompt): (&RunId, &str),
        observer: &dyn CallObserver,
    ) -> Result<(Likeness, Branches), CallError> {
        let unread = |error| pause(format!("cannot take a snapshot of the files: {error}"));
        let snapshot = self.snapshot(folder).await.map_err(unread)?;
        if let Some(names) = &snapshot.withheld {
            observer.warn(&format!(
                "workers do not get your uncommitted changes to {names}, which may hold secrets"
            ));
        }
        if let Some(names) = some_of(&snapshot.likeness.hidden) {
            observer.warn(&format!(
                "workers get {names} as committed, since Git is told to overlook changes there"
            ));
        }
        let (likeness, named) =
            (snapshot.likeness.clone(), branches::named_in(prompt, &snapshot.names));
        let mut branches = Branches::default();
        if !named.is_empty() {
            let (_slot, files, head) =
                (self.transfers.acquire().await, self.clone(), likeness.head.clone());
            let explain = move || branches::explain(&files.exchange()?.repository, &head, named);
            branches = blocking(explain).await.map_err(unread)?;
        }
        for commit in branches.commits.iter().chain([&likeness.files]).cloned().collect::<Vec<_>>()
        {
            let name = names::base_ref(run, &commit);
            let pushed = self.pushed.lock().entry(name.clone()).or_default().clone();
            let push = || {
                self.transfer("push to", move |exchange| exchange.create(&name, &commit).map(drop))
            };
            pushed
                .get_or_try_init(push)
                .await
                .map_err(|problem| pause(problem + self.push_advice()))?;
        }
        Ok((likeness, branches))
    }

    /// Applies a turn's edits to the folder, unless an earlier execution already has. If they
    /// cannot be applied, they are kept on a branch, which the error names.
    pub async fn apply(
        self: &Arc<Self>,
        folder: &Arc<Folder>,
        (id, base): (TurnId, String),
        Edits { tip, head, unsettled }: Edits,
        observer: &dyn CallObserver,
    ) -> Result<(), CallError> {
        if !(names::is_commit(&tip) && head.as_deref().is_none_or(names::is_commit)) {
            return Err(failure("its worker named no commit for its edits".to_owned()));
        }
        let (files, folder, lock) =
            (self.clone(), folder.clone(), folder.lock.clone().lock_owned().await);
        let applied = blocking(move || {
            let (_lock, repository) = (lock, files.repository(&folder)?);
            let mark = id.applied_ref(folder.worktree.is_some());
            if repository.find(&mark)?.is_some() {
                return Ok(Ok(false));
            }
            let forbidden = files.forbidden(&folder, &repository.changed_files(&base, &tip)?);
            let applied = match unsettled.or(forbidden) {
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
            // The agent's own commits are kept only in a worktree. The user's branch is never
            // moved.
            let has_lost_commits = match &head {
                Some(head) => {
                    !(folder.worktree.is_some() && repository.take_commits([&base, head, &tip])?)
                }
                None => false,
            };
            repository.set_ref(&mark, &tip)?;
            Ok(Ok(has_lost_commits))
        });
        match applied.await.map_err(|error: GitError| pause(format!("cannot apply a turn's edits: {error}")))? {
            Ok(false) => {}
            Ok(true) => observer.warn("a remote agent made commits of its own. Their changes were applied to the files, and no branch was moved"),
            Err(message) => return Err(WorkflowError::recoverable(ErrorCode::WorktreeError, message).into()),
        }
        Ok(())
    }

    /// Says why the changed paths are not allowed, if any is not. Under a policy that confines
    /// agents, a remote agent may change only what a local one could.
    fn forbidden(&self, folder: &Folder, changed: &[PathBuf]) -> Option<String> {
        let policy = Some(&self.project.policy).filter(|policy| policy.confines())?;
        let (config, place) = (&self.project.config, self.place(folder));
        let roots = Roots::new(&[], &[folder.top.display().to_string()], &place, config)
            .under(policy, &place, config);
        changed.iter().find_map(|path| {
            let reason = roots.check_write(&paths::resolve(&folder.top.join(path))).err()?;
            Some(format!("they change {}, and {reason}", path.display()))
        })
    }

    /// Queues the outcome ref of a turn for deletion. The turn's answer must already be stored.
    pub async fn forget(self: &Arc<Self>, id: &TurnId) {
        let due = {
            let mut spent = self.spent.lock();
            spent.push(id.outcome_ref());
            (spent.len() >= SPENT_REFS_AT_ONCE).then(|| std::mem::take(&mut *spent))
        };
        if let Some(names) = due {
            // A failure is harmless, because any refs that remain are deleted when the run
            // completes.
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
