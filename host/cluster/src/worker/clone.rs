//! What a worker keeps on disk: its id, its clone, and the reports that it has yet to push. All of
//! this blocks.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use agentprism_core::agent::WorkerName;
use agentprism_core::config::Config;
use agentprism_core::worktree::{Worktree, WorktreeKind, WorktreeState};
use agentprism_core::{CallIndex, RunId, paths};
use agentprism_git::{Checkout, Exchange, Git, GitError, Worktrees};
use agentprism_service::remote::worktrees_of;
use parking_lot::Mutex;

use crate::names::{self, TurnId};
use crate::settings::Settings;
use crate::temporal::Data;
use crate::wire::MOST_PARCEL_BYTES;

/// How many fetched bases keep their refs. Those tell the remote what this clone has, so that a
/// fetch brings only what is new.
const MOST_KEPT_BASES: usize = 64;
const FETCHES_BETWEEN_TIDYING: usize = 256;

pub struct WorkersClone {
    pub worker: WorkerName,
    pub exchange: Exchange,
    /// Whether the user supplied the clone. Only such a clone can have submodules and filters set
    /// up.
    pub is_users: bool,
    pub worktrees: Worktrees,
    shown_remote: String,
    /// The refs of the bases that are kept, and how many have been fetched in all. The lock is held
    /// during a fetch, since two fetches of one ref would race.
    bases: Mutex<(VecDeque<String>, usize)>,
    /// No other worker uses the folder while this is open.
    _lock: File,
}

/// Locks a folder that no running worker uses. A named worker always gets the same folder, and an
/// unnamed one gets the first free numbered folder.
fn claim(root: &Path, name: Option<&str>) -> Result<(PathBuf, File), String> {
    for number in 1.. {
        let folder =
            root.join(name.map_or_else(|| number.to_string(), |name| format!("named-{name}")));
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let locked = made.and_then(|()| File::create(folder.join("lock")));
        let lock =
            locked.map_err(|error| format!("cannot write to {}: {error}", folder.display()))?;
        match (lock.try_lock(), name) {
            (Ok(()), _) => return Ok((folder, lock)),
            (Err(fs::TryLockError::WouldBlock), None) => {}
            (Err(fs::TryLockError::WouldBlock), Some(name)) => {
                return Err(format!("a worker named {name} is running here already"));
            }
            (Err(error), _) => return Err(format!("cannot lock {}: {error}", folder.display())),
        }
    }
    unreachable!("there are more numbers than processes")
}

fn identify(folder: &Path, name: Option<String>) -> Result<WorkerName, String> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    // The file is named after the host, so that a copy of this disk elsewhere gets its own id.
    let file = folder.join(format!("id-{}", host.replace('/', "_")));
    let id = fs::read_to_string(&file)
        .ok()
        .filter(|id| names::is_plain(id))
        .unwrap_or_else(names::random);
    fs::write(&file, &id).map_err(|error| format!("cannot write {}: {error}", file.display()))?;
    Ok(WorkerName { name: name.unwrap_or_else(|| format!("{host}-{id:.4}")), id })
}

impl WorkersClone {
    pub fn open(
        config: &Config,
        settings: &Settings,
        name: Option<String>,
        given: Option<PathBuf>,
    ) -> Result<Self, String> {
        if name
            .as_ref()
            .is_some_and(|name| name.len() > 64 || !names::is_plain(&name.replace('.', "_")))
        {
            return Err("a worker's name is at most 64 letters, digits, dots, - and _".to_owned());
        }
        let (folder, _lock) =
            claim(&paths::resolve(&config.worktrees.folder).join("workers"), name.as_deref())?;
        let (worker, shown_remote) = (identify(&folder, name)?, settings.shown_remote());
        let (git, url, is_users) =
            (Git::new(&config.environment, None), settings.git_remote.clone(), given.is_some());
        let path =
            given.map_or_else(|| folder.join("clone"), |given| config.environment.cwd.join(given));
        if !is_users && !path.exists() {
            git.clone_anonymously(&url, &path).map_err(|error| {
                format!("cannot clone the cluster's Git remote {shown_remote}: {error}")
            })?;
        }
        let repository =
            git.repository(&path).map_err(|error| format!("cannot use the clone: {error}"))?;
        let worktrees = Worktrees {
            folder: folder.join("turns"),
            ..worktrees_of(config, &repository.top, true)
        };
        let clone = Self {
            worker,
            exchange: Exchange { repository, url },
            is_users,
            worktrees,
            shown_remote,
            bases: Mutex::default(),
            _lock,
        };
        clone.check_push().map_err(|error| clone.cannot("push to", error))?;
        clone.clear_up().map_err(|error| {
            format!("cannot clear up after the last worker in {}: {error}", folder.display())
        })?;
        Ok(clone)
    }

    pub fn cannot(&self, action: &str, error: GitError) -> String {
        format!("cannot {action} the cluster's Git remote {}: {error}", self.shown_remote)
    }

    /// The prefix of this worker's refs of one kind in the clone.
    fn own_refs(&self, kind: &str) -> String {
        format!("refs/agentprism/workers/{}/{kind}", self.worker.id)
    }

    fn check_push(&self) -> Result<(), GitError> {
        let name = format!("{}/{}", self.own_refs("trials"), names::random());
        self.exchange.create(&name, &self.exchange.pack(b"", None)?)?;
        self.exchange.delete(&[name])
    }

    /// Pushes the reports that are still here, and removes the folders and refs that turns have
    /// left. Call this only when the worker starts or ends.
    pub fn clear_up(&self) -> Result<(), GitError> {
        let (repository, unpushed) = (&self.exchange.repository, self.own_refs("unpushed"));
        for name in repository.refs(&unpushed)? {
            if let Some(Ok(id)) = name.rsplit('/').next().map(|id| TurnId::try_from(id.to_owned()))
            {
                self.push_late(&id)?;
            }
        }
        for entry in fs::read_dir(&self.worktrees.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if let Some(name) =
                name.strip_suffix(&format!("-{}", self.worker.id)).filter(|it| names::is_plain(it))
            {
                self.with_checkout(&mut self.worktree(name), |checkout| checkout.remove(true))?;
            }
        }
        repository.delete_refs(&[self.own_refs("fetched")])
    }

    /// Deletes the branches, tags and stashes that agents have made, so that no later turn finds
    /// them. Call this only while no turn is running.
    pub fn sweep(&self) -> Result<(), GitError> {
        let (repository, ours) =
            (&self.exchange.repository, format!("refs/heads/{}", agentprism_git::BRANCH_PREFIX));
        let mut names = if self.is_users { Vec::new() } else { repository.refs("refs")? };
        names.retain(|name| !name.starts_with("refs/agentprism/") && !name.starts_with(&ours));
        repository.delete_refs(&names)
    }

    /// The record of a new folder, with no commit set yet.
    pub fn worktree(&self, name: &str) -> Worktree {
        let (id, repository) = (format!("{name}-{}", self.worker.id), &self.exchange.repository);
        Worktree {
            run_id: RunId::generate(),
            call_index: CallIndex(0),
            label: name.to_owned(),
            state: WorktreeState::Open,
            branch: format!("{}{id}", agentprism_git::BRANCH_PREFIX),
            path: self.worktrees.folder.join(&id),
            git_dir: repository.git_dir.clone(),
            base: String::new(),
            snapshot: None,
            tip: None,
            changed_files: 0,
            kind: WorktreeKind::Held,
            origin: Some(repository.top.clone()),
            setup: Vec::new(),
            copy_of: None,
            pending: None,
            has_lost_edits: false,
            id,
        }
    }

    /// Runs `work` on a locked folder, and returns its result with any warnings. Pending steps are
    /// not stored, since a worker removes all its folders when it starts.
    pub fn with_checkout<T>(
        &self,
        tree: &mut Worktree,
        work: impl FnOnce(&mut Checkout) -> Result<T, GitError>,
    ) -> Result<(T, Vec<String>), GitError> {
        let mut warnings = Vec::new();
        let value = work(&mut Checkout::lock(&self.worktrees, tree, &mut warnings, &|_| Ok(()))?)?;
        Ok((value, warnings))
    }

    /// Fetches a ref from the remote, and returns its commit.
    fn fetch(&self, name: &str) -> Result<String, GitError> {
        let (bases, count) = &mut *self.bases.lock();
        let local = name.replacen(names::RUN_REFS, &self.own_refs("fetched"), 1);
        let commit = self.exchange.fetch(name, &local)?;
        if !bases.contains(&local) {
            bases.push_back(local);
            let surplus = bases.len().saturating_sub(MOST_KEPT_BASES);
            self.exchange.repository.delete_refs(&Vec::from_iter(bases.drain(..surplus)))?;
            *count += 1;
            if *count % FETCHES_BETWEEN_TIDYING == 0
                && let Err(error) = self.exchange.tidy()
            {
                tracing::warn!("cannot tidy the worker's clone: {error}");
            }
        }
        Ok(commit)
    }

    pub fn fetch_base(&self, run: &RunId, base: &str) -> Result<(), GitError> {
        match self.fetch(&names::base_ref(run, base))? == base {
            true => Ok(()),
            false => Err(GitError::Failed(format!("its ref for {base} is at another commit"))),
        }
    }

    pub fn fetch_order(&self, id: &TurnId) -> Result<Data, GitError> {
        self.exchange.unpack(&self.fetch(&id.order_ref())?, MOST_PARCEL_BYTES).map(Data::from)
    }

    fn unpushed_ref(&self, id: &TurnId) -> String {
        format!("{}/{id}", self.own_refs("unpushed"))
    }

    /// Stores a report under a ref in the clone, so that it survives this process.
    pub fn keep(&self, id: &TurnId, report: &Data, edits: Option<&str>) -> Result<(), GitError> {
        self.exchange
            .repository
            .set_ref(&self.unpushed_ref(id), &self.exchange.pack(report.bytes(), edits)?)
    }

    /// Pushes a report that was kept. Returns false if the owner had given the turn up.
    pub fn push(&self, id: &TurnId) -> Result<bool, GitError> {
        let Some(commit) = self.exchange.repository.find(&self.unpushed_ref(id))? else {
            return Ok(true);
        };
        let is_first = self.exchange.create(&id.outcome_ref(), &commit)?;
        self.forget(id).map(|()| is_first)
    }

    /// Like `push`, but drops the report if the run's refs have been removed from the remote,
    /// because nobody would then delete the new ref.
    pub fn push_late(&self, id: &TurnId) -> Result<bool, GitError> {
        match self.exchange.list(&format!("{}/bases/*", names::refs_of(&id.run)))?.is_empty() {
            true => self.forget(id).map(|()| false),
            false => self.push(id),
        }
    }

    fn forget(&self, id: &TurnId) -> Result<(), GitError> {
        self.exchange.repository.delete_refs(&[self.unpushed_ref(id)])
    }
}
