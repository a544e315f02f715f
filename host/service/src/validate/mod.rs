//! Checks a script at no cost: parses it, runs it on the mock agent in a store of its own, and
//! asks the real agents, with no prompt, whether they offer what it used.

mod findings;
mod offers;
mod preflight;
mod rehearsal;

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::Permission;
use agentprism_core::call::CallKind;
use agentprism_core::checkpoint::Headless;
use agentprism_core::run::RunStatus;
use agentprism_core::tool::RUN_TOOL;
use agentprism_core::tool::ToolRunner;
use agentprism_core::{ErrorCode, ErrorKind};
use agentprism_engine::{Admitted, DefaultBackend, Meta, RunLinks};
use agentprism_store::Store;
use serde::Deserialize;
use serde_json::Value;

use self::findings::{Findings, Records};
use self::offers::Place;
use self::rehearsal::Rehearsal;
use crate::default_backend::Method;
use crate::runs::mock_answers;
use crate::trust::Answerer;
use crate::view::{CallGroup, DryRun, FindingKind, Outcome, Parse, SeenCall, Validation};
use crate::{Job, Service, ServiceError};

pub struct ValidateRequest {
    pub job: Job,
    pub depth: Depth,
    /// For the dry run.
    pub timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Parse,
    DryRun,
    Probe,
}

/// A script admitted to a scratch store, with the mock agent and tools that will answer its calls.
struct Staged {
    admitted: Admitted,
    rehearsal: Arc<Rehearsal>,
    tools: Arc<dyn ToolRunner>,
}

/// A tool call, as a run stores it.
#[derive(Deserialize)]
struct ToolInput {
    name: String,
    input: Value,
}

impl Service {
    pub async fn validate(&self, request: ValidateRequest) -> Result<Validation, ServiceError> {
        let ValidateRequest { job: given, depth, timeout } = request;
        let mut job = given.clone();
        let answers = mock_answers(job.mock_answers.as_ref())?;
        job.limits.concurrency = Some(1);
        let words = std::mem::take(&mut job.arg_words);
        let mut spec = self.spec(job, true).await?;
        let guesses_backend = spec.default_backend.is_none();
        let lacks_args =
            spec.args.is_none() && words.is_empty() && spec.script.text.contains("args");

        let store = Store::scratch().await?;
        let admit = async {
            // Parsing alone needs no args, even if the script requires some.
            let inspected = match depth == Depth::Parse && spec.args.is_none() && words.is_empty() {
                true => {
                    let inspected = self.engine.inspect(&spec.script, &spec.library).await;
                    inspected.map_err(ServiceError::Rejected)?
                }
                false => self.inspect(&mut spec, &words).await?,
            };
            let meta = inspected.meta.clone();
            let answerer = Answerer::Mock { answers: answers.clone(), speaks_acp: false };
            let mut grant = self.grant(&spec.library.project, &meta, Vec::new(), answerer).await?;
            let (script, (calls, slipped, slip_warnings, checkpoints)) =
                (inspected.source.all_text(), Default::default());
            let rehearsal = Arc::new(Rehearsal {
                mock: grant.agents,
                answers,
                script,
                calls,
                slipped,
                slip_warnings,
                checkpoints,
            });
            grant.agents = rehearsal.clone();
            let tools = grant.tools.clone();
            let admitted = self.engine.admit(&store, spec, inspected, grant).await?;
            Ok::<_, ServiceError>((Staged { admitted, rehearsal, tools }, meta))
        };
        let (staged, meta) = match admit.await {
            Ok(staged) => staged,
            Err(error) => {
                let error = error.rejection().ok_or(error)?;
                let parse = Parse { error: Some(error.report()), ..Parse::default() };
                let (errors, warnings) = (vec![error.report().into()], Vec::new());
                return Ok(Validation {
                    ok: false,
                    exit_code: 1,
                    parse,
                    dry_run: None,
                    errors,
                    warnings,
                });
            }
        };
        let run = staged.admitted.record.clone();
        let (dialect, project) = (run.dialect, run.project_dir.clone());

        let mut findings = Findings::default();
        let mut dry_run = None;
        if depth != Depth::Parse {
            let dry_run =
                dry_run.insert(self.dry_run(staged, &store, timeout, &mut findings).await?);
            // The dry run starts no agent, so it may have used a backend that a real run would skip.
            let guessed = dry_run.agent_calls.iter().find(|call| call.uses_default);
            if let Some(call) = guessed.filter(|_| guesses_backend && depth == Depth::Probe) {
                let policy = self.policy(project.as_ref()).await?;
                let chosen =
                    self.backend_chooser(project.as_ref(), &policy, Method::Trial).choose().await;
                if chosen != call.backend {
                    let job = Job { default_backend: Some(chosen), ..given };
                    return Box::pin(self.validate(ValidateRequest { job, depth, timeout })).await;
                }
            }
            if dry_run.ok {
                let sources = store.read(move |reader| reader.sources(&run)).await?;
                let children: Vec<_> =
                    sources.iter().filter_map(|child| Meta::new(&child.meta).ok()).collect();
                let own = Meta::new(&meta).map_err(ServiceError::Rejected)?;
                advise(dry_run, &own, &children, &mut findings);
            }
            let type_error = FindingKind::Error(ErrorKind::TypeError);
            if lacks_args
                && meta["args"].is_null()
                && findings.errors.iter().any(|error| error.kind == type_error)
            {
                findings.warn("the script reads `args`, and was given none".to_owned());
            }
            if depth == Depth::Probe {
                let place = Place { project: project.as_ref(), is_entered: false };
                dry_run.harness_options =
                    Some(self.check_offers(&dry_run.agent_calls, place, &mut findings).await);
            }
            dry_run.ok = findings.errors.is_empty();
            dry_run.reason =
                dry_run.reason.take().or(findings.errors.first().map(ToString::to_string));
        }
        let (Findings { errors, warnings }, meta) = (findings, Some(meta));
        let (ok, parse) =
            (errors.is_empty(), Parse { ok: true, error: None, meta, dialect: Some(dialect) });
        Ok(Validation { ok, exit_code: if ok { 0 } else { 2 }, parse, dry_run, errors, warnings })
    }

    async fn dry_run(
        &self,
        Staged { admitted, rehearsal, tools }: Staged,
        store: &Store,
        timeout: Duration,
        findings: &mut Findings,
    ) -> Result<DryRun, ServiceError> {
        let (id, shutdown) = (admitted.record.id.clone(), self.shutdown.child_token());
        let links = RunLinks {
            quota_wait: None,
            observer: None,
            events: tokio::sync::mpsc::channel(1).0,
            permissions: Arc::new(Permission::Deny),
            checkpoints: Some(rehearsal.clone()),
            shutdown: shutdown.clone(),
        };
        let mut execution = std::pin::pin!(admitted.execute(links));
        let in_time = tokio::time::timeout(timeout, &mut execution).await;
        let timed_out = in_time.is_err();
        shutdown.cancel();
        match in_time {
            Ok(ended) => ended?,
            Err(_) => execution.await?,
        };
        let slips = std::mem::take(&mut *rehearsal.slip_warnings.lock());
        let read = store.read(move |reader| {
            let run = reader.owned_run(&id)?;
            let (mut call_errors, mut denials) = (reader.refusals(&run)?, Vec::new());
            for call in reader.calls(&run)? {
                call_errors.extend(call.error);
                if call.info.kind == CallKind::Tool {
                    let ToolInput { name, input } = reader.call_input(&run, call.info.index)?;
                    denials.extend(tools.foresee_denial(&name, &input));
                }
            }
            let setups =
                reader.run_worktrees(&run)?.into_iter().filter(|tree| !tree.setup.is_empty());
            let setups = setups.map(|tree| serde_json::json!({"command": tree.setup}));
            denials.extend(setups.filter_map(|input| tools.foresee_denial(RUN_TOOL, &input)));
            let (outcome, lapses) = (Outcome::read(reader, &run)?, reader.lapses(&run)?);
            Ok((outcome, Records { error: run.error, call_errors, lapses, slips, denials }))
        });
        let (outcome, records) = read.await?;

        if timed_out || outcome.cause.error_code == Some(ErrorCode::AgentLimitExceeded) {
            findings.warn("a loop may be waiting for an answer that the mock never gives. Mock answers can end it".to_owned());
        }
        let late = || format!("the dry run did not end within {timeout:?}");
        let reason = timed_out.then(late).or(outcome.cause.detail).or(outcome.cause.reason);
        records.sort(reason.clone(), outcome.warnings, findings);

        let agent_calls = std::mem::take(&mut *rehearsal.calls.lock());
        let mut phases_visited = outcome.phases;
        for phase in agent_calls.iter().filter_map(|call| call.phase.as_ref()) {
            if !phases_visited.contains(phase) {
                phases_visited.push(phase.clone());
            }
        }
        Ok(DryRun {
            ok: outcome.status == RunStatus::Completed,
            status: outcome.status,
            reason,
            timed_out,
            duration_ms: outcome.duration_ms.unwrap_or(0),
            call_counts: groups(&agent_calls),
            agent_calls,
            checkpoints: std::mem::take(&mut rehearsal.checkpoints.lock()),
            phases_visited,
            logs: outcome.logs.unwrap_or_default(),
            result: outcome.result,
            harness_options: None,
            mock_answers: rehearsal.answers.as_ref().map(|answers| answers.report()),
        })
    }
}

fn groups(calls: &[SeenCall]) -> Vec<CallGroup> {
    let mut groups = Vec::<CallGroup>::new();
    for SeenCall { phase, backend, .. } in calls {
        match groups.iter_mut().find(|group| group.phase == *phase && group.backend == *backend) {
            Some(group) => group.calls += 1,
            None => {
                groups.push(CallGroup { phase: phase.clone(), backend: backend.clone(), calls: 1 })
            }
        }
    }
    groups
}

/// Warns about things that are allowed but probably unintended.
fn advise(run: &DryRun, meta: &Meta, children: &[Meta], findings: &mut Findings) {
    if run.agent_calls.is_empty() {
        findings.warn("the script made no agent() call".to_owned());
    }
    for asked in run.checkpoints.iter().filter(|asked| asked.headless == Headless::Abort) {
        findings.warn(format!(
            "with nobody to ask, this checkpoint fails the run (headless: \"abort\"): {}",
            asked.prompt
        ));
    }
    for title in meta.phase_titles() {
        if !run.phases_visited.iter().any(|seen| seen == title) {
            findings.warn(format!(
                "the phase \"{title}\" is declared in meta.phases, and was never entered"
            ));
        }
    }
    if meta.phase_titles().next().is_some() {
        let declared: Vec<&str> =
            children.iter().chain([meta]).flat_map(Meta::phase_titles).collect();
        for title in run.phases_visited.iter().filter(|title| !declared.contains(&title.as_str())) {
            findings.warn(format!("the phase \"{title}\" is not declared in meta.phases"));
        }
    }
    for unused in run.mock_answers.iter().flat_map(|report| &report.unused) {
        findings.warn(format!(
            "a mock answer for \"{}\" was not used ({})",
            unused.glob, unused.reason
        ));
    }
}
