//! Stores all that a run depends on, before anything is spent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use agentprism_core::dialect::Dialect;
use agentprism_core::file::Unreadable;
use agentprism_core::run::RunLimits;
use agentprism_core::settings::RunSettings;
use agentprism_core::task::blocking;
use agentprism_core::text::some_of;
use agentprism_core::{RunId, WorkflowError};
use agentprism_sandbox::builtin::SCRIPT_RUNTIME;
use agentprism_store::{Admission, Imports, NewRun, Pins, ReusePlan, RunRecord, Store, StoreError};
use futures::future::OptionFuture;
use serde_json::Value;

use crate::files::{self, Drift, Earlier, Files};
use crate::isolation::git_state;
use crate::library::Library;
use crate::places::Places;
use crate::resume::move_worktrees;
use crate::routing::{Meta, check_default};
use crate::{Admitted, Engine, Grant, Inspected, Script, args, options};

const MOST_NAMED_FILES: usize = 10;

pub struct RunSpec {
    pub script: Script,
    pub args: Option<Value>,
    pub library: Library,
    /// Overrides the dialect that is detected from the script.
    pub dialect: Option<Dialect>,
    pub limits: RunLimits,
    pub settings: RunSettings,
    /// Files whose changes do not count against reuse, such as those of the run's args and output.
    pub own_files: Vec<PathBuf>,
    /// With `None`, the grant chooses one when a call first needs it.
    pub default_backend: Option<String>,
    pub site_models: BTreeMap<String, String>,
    /// Whether the run's answers are made up.
    pub mock: bool,
    /// Stored, so that a resume gives the same answers.
    pub mock_answers: Option<Value>,
    pub reuse: Option<ReuseSpec>,
}

pub struct ReuseSpec {
    pub from: RunRecord,
    /// Globs of the labels whose calls must run again, even if they have a result to reuse.
    pub rerun: Vec<String>,
    /// Reuse agents' results even if files have changed since that run ended.
    pub allows_changed_files: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum AdmitError {
    #[error(transparent)]
    Rejected(#[from] WorkflowError),
    /// Files may have changed since the run to reuse ended, so its results may be stale.
    #[error("{0}")]
    FilesChanged(String),
}

impl From<StoreError> for AdmitError {
    fn from(error: StoreError) -> Self {
        Self::Rejected(error.into())
    }
}

impl Engine {
    /// The spec's args must be those that `settle_args` returned.
    pub async fn admit(
        &self,
        store: &Store,
        mut spec: RunSpec,
        script: Inspected,
        grant: Grant,
    ) -> Result<Admitted, AdmitError> {
        let args = spec.args.as_ref().map(Value::to_string);
        let denials;
        (spec.limits, denials) = grant.policy.cap(spec.limits);
        let project_dir = spec.library.project.to_str().map(str::to_owned);
        let project_dir =
            project_dir.ok_or_else(|| WorkflowError::invalid("the project's path is not UTF-8"))?;
        let sha256 = SCRIPT_RUNTIME.sha256();
        let runtime = self.runtime(sha256, std::future::pending()).await?;

        let dialect = spec.dialect.unwrap_or_else(|| script.dialect(&spec.script));
        let Inspected { meta: literal, source, folders } = script;
        let meta = Meta::new(&literal)?;
        let path = spec.script.path.clone();
        let lacks_schema = !literal["args"].is_null() && args::schema_of(&literal).is_none();
        let (mut files, drift) = open_files(store, &spec, &source.imports, &grant).await?.unzip();
        let (library, backends) = (spec.library.clone(), grant.agents.backends());
        let (default_backend, site_models) = (
            spec.default_backend.as_deref().map(str::to_lowercase),
            std::mem::take(&mut spec.site_models),
        );
        let (mock_answers, git) = (spec.mock_answers.take(), grant.worktrees.git.clone());
        let pins = blocking(move || {
            Ok::<_, Unreadable>(Pins {
                meta: literal,
                default_backend,
                backends,
                git: (!spec.mock).then(|| git_state(&git, &library.project)).flatten(),
                site_models,
                tiers: library.tiers()?,
                definitions: library.definitions(path.as_deref())?,
                workflow_folders: folders.saved,
                plugin_folders: folders.plugins,
                imports: source.imports,
                budget: spec.limits.max_tokens,
                mock_answers,
                baseline: None,
            })
        });
        let pins = pins.await.map_err(|problem| WorkflowError::invalid(problem.0))?;
        pins.default_backend.iter().try_for_each(|name| check_default(name, &pins.backends))?;

        let drift = drift.unwrap_or_default();
        let warnings = spec.reuse.as_ref().map(|reuse| reuse.judge(&drift)).transpose()?;
        let drops_unreached = files.as_mut().is_some_and(|files| files.begin_attempt(&drift));

        if let Some(ReuseSpec { from, .. }) = spec.reuse.as_ref().filter(|_| !spec.mock) {
            move_worktrees(store, from, project_dir.as_ref()).await?;
        }
        let id = RunId::generate();
        let Script { name: script_name, text: script, .. } = spec.script;
        let earlier_places = spec.reuse.as_ref().map(|r| Places::before(&r.from, &project_dir));
        let run = NewRun {
            id: id.clone(),
            name: options::name(&meta.name).unwrap_or_default(),
            project_dir,
            earlier_places: earlier_places.unwrap_or_default(),
            mock: spec.mock,
            dialect,
            limits: spec.limits,
            settings: spec.settings,
            files: OptionFuture::from(files.as_mut().map(|files| files.stored(false))).await,
            reuse: spec.reuse.map(|ReuseSpec { from, rerun, .. }| ReusePlan {
                restarts: Default::default(),
                from: from.id,
                attempt: from.attempt,
                rerun,
                drops_unreached,
            }),
            admission: Admission { runtime: sha256.to_owned(), pins, script_name, script, args },
            // A run in a scratch store is never resumed, so its runtime need not be stored.
            runtime: if store.is_scratch() { &[] } else { SCRIPT_RUNTIME.bytes },
        };
        let writer = store.create_run(run).await?;
        let admitted = self.admitted(store, id, writer, runtime, grant, denials).await?;
        let mut warnings = warnings.unwrap_or_default();
        warnings.extend(lacks_schema.then(|| args::NOT_A_SCHEMA.to_owned()));
        Ok(Admitted { files, warnings, ..admitted })
    }
}

/// Takes the state of the files, and compares it with what the run to reuse left.
async fn open_files(
    store: &Store,
    spec: &RunSpec,
    imports: &Imports,
    grant: &Grant,
) -> Result<Option<(Files, Drift)>, StoreError> {
    let (source, project) = (spec.reuse.as_ref().map(|r| r.from.clone()), &spec.library.project);
    // Made-up answers say nothing about files.
    if spec.mock && source.as_ref().is_none_or(|run| run.mock) {
        return Ok(None);
    }
    let here = project.clone();
    let earlier = source.map(|run| store.read(move |reader| Earlier::read(reader, &run, &here)));
    let earlier = OptionFuture::from(earlier).await.transpose()?;
    let own_files: Vec<_> = spec.own_files.iter().chain(&spec.script.path).cloned().collect();
    Ok(Some(Files::open(project, &grant.private_paths, &own_files, imports, earlier).await))
}

impl ReuseSpec {
    /// Fails if the changes to the files rule out reuse. Otherwise returns warnings about them.
    fn judge(&self, drift: &Drift) -> Result<Vec<String>, AdmitError> {
        let id = &self.from.id;
        let tracked = some_of(&drift.tracked, MOST_NAMED_FILES);
        let problem = match drift.unknown.first() {
            _ if !tracked.is_empty() && drift.may_be_own => Some(format!(
                "run {id} was killed, so its own edits cannot be told from later ones. These files differ from what it last saw: {tracked}"
            )),
            _ if !tracked.is_empty() => {
                Some(format!("these files have changed since run {id} ended: {tracked}"))
            }
            Some(folder) => Some(format!(
                "{} has more than {} files that Git neither tracks nor ignores, so nothing shows whether they have changed since run {id} ended",
                folder.display(),
                files::MOST_UNTRACKED
            )),
            None => None,
        };
        let untracked = Some(some_of(&drift.untracked, MOST_NAMED_FILES)).filter(|n| !n.is_empty());
        let untracked = untracked.map(|names| {
            format!(
                "these files, which Git does not track, have changed since run {id} ended: {names}"
            )
        });
        match problem {
            Some(problem) if !self.allows_changed_files => Err(AdmitError::FilesChanged(format!(
                "{problem}\nIts results may be about other files, so nothing was started. To take its agents' results all the same, and run its tools again, allow changed files (--allow-changed-files, or `allowChangedFiles` over MCP)"
            ))),
            problem => Ok(Vec::from_iter(problem.into_iter().chain(untracked).map(|warning| {
                format!("{warning}. Its agents' results are reused, and its tools run again")
            }))),
        }
    }
}
