//! Takes over a stored run: to continue its journal, or to start another attempt.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use agentprism_core::agent::AnswerChannel;
use agentprism_core::event::Event;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::run::{Ending, GivenLimits, RunStatus};
use agentprism_core::settings::GivenSettings;
use agentprism_core::{CallIndex, ErrorCode, RunId, WorkflowError};
use agentprism_store::{Change, Durability, LockHolder, RunRecord, Store, StoreError};
use serde_json::Value;

use crate::answers::{self, Answered};
use crate::files::{Earlier, Files};
use crate::places::Places;
use crate::{Admitted, Engine, Grant};

pub struct ResumeSpec {
    pub id: RunId,
    /// Where the project is now.
    pub project: PathBuf,
    /// Limits and settings that are not given keep their stored values.
    pub limits: GivenLimits,
    pub settings: GivenSettings,
    /// By a checkpoint's index or label.
    pub answers: BTreeMap<String, Value>,
    /// Starts another attempt even if the run did not fail.
    pub retry_failed: bool,
    /// Starts another attempt, in which these are the only failed agent calls to run again.
    pub restarts: BTreeSet<CallIndex>,
    /// Globs of the labels that the new attempt must run again.
    pub rerun: Vec<String>,
    /// Files whose changes do not count against reuse, as in `RunSpec`.
    pub own_files: Vec<PathBuf>,
    /// Where the answers came from.
    pub channel: AnswerChannel,
}

#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    #[error("{0} is running it")]
    Owned(LockHolder),
    #[error("it has completed")]
    Completed,
    /// The caller's mistake.
    #[error("{0}")]
    Mismatch(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Unusable(#[from] WorkflowError),
}

impl Engine {
    /// The run is not changed unless this succeeds.
    pub async fn resume(
        &self,
        store: &Store,
        spec: ResumeSpec,
        grant: Grant,
    ) -> Result<Admitted, ResumeError> {
        let ResumeSpec {
            id,
            project,
            limits,
            settings,
            answers,
            retry_failed,
            mut restarts,
            rerun,
            own_files,
            channel,
        } = spec;
        // Read this before claiming the run, because a stop that arrives after the claim is meant
        // for the new owner.
        let last_request = store.read(|reader| reader.last_request()).await?;
        let writer = store.claim(&id).await?.map_err(ResumeError::Owned)?;
        let (run, policy, here) = (id.clone(), grant.policy.clone(), project.clone());
        let (record, admission, earlier, answered) = store
            .read(move |reader| {
                let record = reader.owned_run(&run)?;
                let total = policy.cap(record.limits.with(limits)).0.max_tokens;
                Ok((
                    record.clone(),
                    reader.admission(&record)?,
                    Earlier::read(reader, &record, &here)?,
                    answers::take(reader, &record, total, answers, channel),
                ))
            })
            .await?;
        if let Some(baseline) = &admission.pins.baseline {
            return Err(ResumeError::Mismatch(format!(
                "it is an isolation. Isolate run {} again instead",
                baseline.run_id
            )));
        }
        let Answered { mut changes, in_advance, mut warnings } = answered?;

        let mut settings = record.settings.clone().with(settings);
        settings.remote = grant.agents.is_remote();
        restarts.append(&mut settings.restarts);
        let retries = retry_failed
            || !(rerun.is_empty() && restarts.is_empty())
            || record.status == RunStatus::Failed;
        restarts.retain(|_| !retry_failed);
        if record.status == RunStatus::Completed && !retries {
            if project != Path::new(&record.project_dir) && project.is_dir() {
                writer.close(vec![move_project(store, &record, &project).await?]).await?;
            }
            let conflict = warnings.pop().map(|warning| format!("it has completed, and {warning}"));
            return Err(conflict.map_or(ResumeError::Completed, ResumeError::Mismatch));
        }
        if retries && !changes.is_empty() {
            warnings.push(
                "an answer does not hold if a call before its checkpoint runs again".to_owned(),
            );
        }
        if !project.is_dir() {
            return Err(ResumeError::Mismatch(format!(
                "its project folder {} is gone. If it has moved, give the new place (--cwd, or `projectDir` over MCP)",
                project.display()
            )));
        }
        let runtime = self.runtime_of(store, &record, &admission.runtime).await?;

        if record.pause.as_ref().is_some_and(|pause| pause.reason == PauseReason::PersistenceError)
        {
            writer.write(&mut vec![Change::ProveRoom], Durability::Written).await?;
        }
        if record.status == RunStatus::Running {
            // The previous owner died without recording that the run was interrupted.
            let pause = Pause::interrupted();
            changes.splice(
                0..0,
                [
                    Change::Event(Event::Paused(pause.clone()).into()),
                    Change::End(Ending::Paused(pause)),
                ],
            );
        }
        if project != Path::new(&record.project_dir) {
            changes.push(move_project(store, &record, &project).await?);
        }
        let (mut files, mut drops_unreached) = (None, false);
        if !record.mock {
            let (opened, drift) = Files::open(
                &project,
                &grant.private_paths,
                &own_files,
                &Default::default(),
                Some(earlier),
            )
            .await;
            let files = files.insert(opened);
            match retries {
                true => drops_unreached = files.begin_attempt(&drift),
                false => files.continue_attempt(&drift, record.attempt > 1),
            }
            changes.push(files.change(false).await);
        }
        let (limits, denials) =
            grant.policy.cap(record.limits.with(limits).placed(settings.remote));
        settings.answers.extend(in_advance);
        changes.extend(retries.then_some(Change::Retry {
            limits,
            rerun,
            drops_unreached,
            restarts,
        }));
        changes.extend([Change::Settings(settings), Change::Resume { limits, last_request }]);
        writer.write(&mut changes, Durability::Synced).await?;

        let admitted = self.admitted(store, id, writer, runtime, grant, denials).await?;
        Ok(Admitted { warnings, files, ..admitted })
    }
}

async fn move_project(store: &Store, run: &RunRecord, to: &Path) -> Result<Change, ResumeError> {
    let not_text = || ResumeError::Mismatch("the project's path is not UTF-8".to_owned());
    let project_dir = to.to_str().ok_or_else(not_text)?.to_owned();
    move_worktrees(store, run, to).await?;
    Ok(Change::Moved { earlier_places: Places::before(run, &project_dir), project_dir })
}

/// Links the run's worktrees to their repository again, if that has moved with the project.
pub(crate) async fn move_worktrees(
    store: &Store,
    run: &RunRecord,
    to: &Path,
) -> Result<(), WorkflowError> {
    let (record, to) = (run.clone(), to.to_owned());
    let trees = store.read(move |reader| {
        let follow = |mut tree| {
            let has_moved =
                agentprism_git::follow_move(&mut tree, record.project_dir.as_ref(), &to);
            has_moved.map(|has_moved| has_moved.then_some(tree)).transpose()
        };
        Ok(Vec::from_iter(reader.run_worktrees(&record)?.into_iter().filter_map(follow)))
    });
    for tree in trees.await? {
        let unmoved = |error| {
            WorkflowError::fatal(
                ErrorCode::WorktreeError,
                format!("cannot move a worktree: {error}"),
            )
        };
        store.save_worktree(tree.map_err(unmoved)?).await?;
    }
    Ok(())
}
