//! Admits a comparison, the run that `isolate` makes. Anything known to invalidate it is refused
//! here, before anything is spent. `run/reuse/comparison.rs` then checks the script against the
//! baseline as it runs.

mod targets;

use std::path::Path;

use agentprism_core::isolation::{Baseline, Refusal, Target};
use agentprism_core::run::RunStatus;
use agentprism_core::settings::RunSettings;
use agentprism_core::{ErrorCode, RunId, WorkflowError};
use agentprism_git::Git;
use agentprism_sandbox::builtin::SCRIPT_RUNTIME;
use agentprism_store::{
    Admission, Change, Durability, GitState, NewRun, Reader, RunRecord, SourceRecord, Store,
    StoreError,
};

use crate::files::Earlier;
use crate::run::Comparison;
use crate::{Admitted, Engine, Grant};

pub struct IsolationPlan {
    pub baseline: RunRecord,
    pub admission: Admission,
    sources: Vec<SourceRecord>,
    comparison: Comparison,
}

fn damaged(error: StoreError) -> Refusal {
    Refusal::of_baseline("corrupt-structure", error.to_string())
}

impl IsolationPlan {
    /// `backends` lists the backends that are available now. This reads the project's files.
    pub fn new(
        reader: &Reader,
        run: &RunRecord,
        targets: &[Target],
        (backends, git): (&[String], &Git),
        allows_changed_files: bool,
    ) -> Result<Self, Refusal> {
        let mut admission = reader.admission(run).map_err(damaged)?;
        check_baseline(reader, run, &admission)?;
        let recording = reader.recording(run).map_err(damaged)?;
        let backends = [backends, &admission.pins.backends].concat();
        let (live, targets) = targets::choose(reader, run, &recording, targets, &backends)?;
        let files = Earlier::read(reader, run, run.project_dir.as_ref()).map_err(damaged)?;
        let follows_edits = files.changed_files()
            && recording
                .calls
                .iter()
                .any(|call| call.after > 0 && live.contains_key(&call.record.info.index));
        let notes = match check_files(git, run, admission.pins.git.as_ref(), follows_edits) {
            Err(refusal) if allows_changed_files => vec![refusal.detail],
            Err(refusal) => {
                let advice = "To compare all the same, allow changed files (--allow-changed-files)";
                return Err(Refusal { detail: format!("{}. {advice}", refusal.detail), ..refusal });
            }
            Ok(()) => Vec::new(),
        };
        let (run_id, call_count) = (run.id.clone(), recording.calls.len() as u32);
        admission.pins.baseline = Some(Baseline { run_id, call_count, targets, notes });
        Ok(Self {
            baseline: run.clone(),
            admission,
            sources: reader.sources(run).map_err(damaged)?,
            comparison: Comparison::new(run.clone(), recording, live),
        })
    }
}

fn check_baseline(reader: &Reader, run: &RunRecord, admission: &Admission) -> Result<(), Refusal> {
    let refuse = |reason, problem: &str| {
        Err(Refusal::of_baseline(reason, format!("run {} {problem}", run.id)))
    };
    if let Some(Baseline { run_id, .. }) = &admission.pins.baseline {
        return refuse("isolation-artifact", &format!("is itself an isolation, of run {run_id}"));
    }
    if run.mock {
        return refuse("mock-recording", "has only mock answers");
    }
    if run.status != RunStatus::Completed {
        return refuse(
            "not-completed",
            &format!("has not completed. Its status is {}", run.status),
        );
    }
    if reader
        .refusals(run)
        .map_err(damaged)?
        .iter()
        .any(|e| e.code == ErrorCode::AgentLimitExceeded)
    {
        return refuse("agent-limit-boundary", "had calls refused for its maxAgents");
    }
    if !Path::new(&run.project_dir).is_dir() {
        return refuse("no-execution-cwd", &format!("ran in {}, which is gone", run.project_dir));
    }
    Ok(())
}

/// Returns `None` outside a repository that Git can read.
pub(crate) fn git_state(git: &Git, project: &Path) -> Option<GitState> {
    let (head, dirty) = git.repository(project).ok()?.fingerprint().ok()??;
    Some(GitState { head, dirty })
}

fn check_files(
    git: &Git,
    run: &RunRecord,
    then: Option<&GitState>,
    follows_edits: bool,
) -> Result<(), Refusal> {
    let (id, project) = (&run.id, &run.project_dir);
    let Some(then) = then else {
        let detail = format!(
            "{project} had no Git commit when run {id} began, so its files may have changed"
        );
        return Err(Refusal::of_baseline("no-environment-identity", detail));
    };
    let change = match git_state(git, project.as_ref()) {
        Some(now) if now == *then && !follows_edits => return Ok(()),
        Some(now) if now == *then => {
            "lacks the edits that a target may have seen, since it is as it was".to_owned()
        }
        Some(now) if now.head == then.head => "has other uncommitted changes than".to_owned(),
        _ => format!("is not at commit {}, as it was", then.head),
    };
    Err(Refusal::of_baseline(
        "environment-mismatch",
        format!("{project} {change} when run {id} began"),
    ))
}

impl Engine {
    /// A new run, with the baseline's script, args, pins, runtime and child workflows.
    pub async fn admit_isolation(
        &self,
        store: &Store,
        IsolationPlan { baseline, admission, sources, comparison }: IsolationPlan,
        settings: RunSettings,
        grant: Grant,
    ) -> Result<Admitted, WorkflowError> {
        let runtime = self.runtime_of(store, &baseline, &admission.runtime).await?;
        let (id, (limits, denials)) = (RunId::generate(), grant.policy.cap(baseline.limits));
        let run = NewRun {
            id: id.clone(),
            name: format!("{} (isolation)", baseline.name),
            project_dir: baseline.project_dir,
            earlier_places: baseline.earlier_places,
            mock: false,
            dialect: baseline.dialect,
            limits,
            settings,
            files: None,
            reuse: None,
            // Any runtime other than the built-in one is already in the store.
            runtime: if admission.runtime == SCRIPT_RUNTIME.sha256() {
                SCRIPT_RUNTIME.bytes
            } else {
                &[]
            },
            admission,
        };
        let writer = store.create_run(run).await?;
        let mut sources = sources.into_iter().map(|child| Change::Source(child.into())).collect();
        writer.write(&mut sources, Durability::Written).await?;
        let admitted = self.admitted(store, id, writer, runtime, grant, denials).await?;
        Ok(Admitted { comparison: Some(comparison), ..admitted })
    }
}
