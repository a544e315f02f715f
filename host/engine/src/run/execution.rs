//! Sets an execution up from what its run has on record, and sees it to its end.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_calls::{Context, Executor, Owner, OwnerKind, Workers};
use agentprism_core::agent::Route;
use agentprism_core::call::CallState;
use agentprism_core::pause::Pause;
use agentprism_core::run::Ending;
use agentprism_sandbox::script::{Budget, Workflow};
use agentprism_store::{Change, StoreError};
use tokio::sync::mpsc;

use super::intake::Intake;
use super::nest::{self, NestWatch};
use super::recorder::Recorder;
use super::records::{self, RunRecords};
use super::reuse::{Matcher, ReusePolicy, vet};
use super::sources::Sources;
use super::streaks::Streaks;
use super::timers::Timers;
use super::trees::Trees;
use super::{Afterwards, Run, RunLinks, control};
use crate::files::Files;
use crate::library::definitions;
use crate::places::Places;
use crate::routing::{Meta, Router};
use crate::saved::ScriptFolders;
use crate::script::Source;
use crate::{Admitted, Grant};

impl Admitted {
    /// Runs the script until it ends or pauses. An error means that the ending could not be
    /// recorded.
    pub async fn execute(self, links: RunLinks) -> Result<Afterwards, StoreError> {
        let writer = self.writer.clone();
        tokio::select! {
            biased;
            ended = self.run_to_its_end(&links) => ended,
            never = records::watch_for_delays(&writer, &links) => never,
        }
    }

    async fn run_to_its_end(self, links: &RunLinks) -> Result<Afterwards, StoreError> {
        let Self {
            record,
            store,
            writer,
            runtime,
            grant,
            limits,
            schemas,
            denials,
            warnings,
            comparison,
            files,
            last_event: _,
        } = self;
        let Grant {
            agents,
            default_backend,
            tools,
            worktrees,
            policy,
            is_hidden,
            approvals,
            warnings: of_grant,
            ..
        } = grant;
        let (run, git) = (record.clone(), worktrees.git.clone());
        let baseline = comparison.as_ref().map(|comparison| comparison.baseline.clone());
        let read = store.read(move |reader| {
            let (mut history, earlier) = (reader.history(&run)?, reader.candidate_worktrees(&run)?);
            let is_retry = run.reuse.as_ref().is_some_and(|plan| plan.from == run.id);
            let vetted =
                vet(&mut history.candidates, &earlier, (&git, &Places::of(&run)), is_retry);
            let mut trees = Trees::default();
            let own = reader.run_worktrees(baseline.as_ref().unwrap_or(&run))?;
            earlier.into_iter().chain(own).for_each(|tree| trees.add_record(tree));
            Ok((reader.admission(&run)?, history, trees, vetted))
        });
        let (mut admission, mut history, trees, vetted) = read.await?;
        let mut recorder = Recorder::new(writer.clone(), links, limits, &record, &history);
        recorder.audit(&policy);
        of_grant.into_iter().chain(warnings).for_each(|warning| recorder.warn(warning));
        approvals.into_iter().for_each(|approval| recorder.change(Change::Approval(approval)));
        for denial in denials {
            recorder.warn(denial.error().message);
            recorder.decided(denial);
        }
        let is_strict = policy.is_strict();
        let source = Source::new(
            &admission.script_name,
            &admission.script,
            std::mem::take(&mut admission.pins.imports),
        );
        let workflow = Workflow {
            source: source.text.clone(),
            args: admission.args,
            cwd: record.project_dir.clone(),
            dialect: record.dialect.to_string(),
            budget: Budget { total: admission.pins.budget, spent: 0 },
        };
        let places = Places::of(&record);
        let current = |all: &[PathBuf]| all.iter().map(|it| places.current_path(it)).collect();
        let plugins = admission.pins.plugin_folders.iter();
        let folders = ScriptFolders {
            project: record.project_dir.clone().into(),
            plugin_problem: definitions::plugin_problem(&admission.pins.definitions),
            is_hidden,
            saved: current(&admission.pins.workflow_folders),
            plugins: plugins.map(|(name, folders)| (name.clone(), current(folders))).collect(),
        };
        let mut sources = Sources::new(source, folders, runtime.clone(), schemas, limits);
        let added =
            std::mem::take(&mut history.sources).iter().try_for_each(|child| sources.add(child));
        let meta = match added.and_then(|()| Meta::new(&admission.pins.meta)) {
            Ok(meta) => meta,
            Err(error) => {
                return recorder
                    .end(Ending::Failed(error), history.usage)
                    .await
                    .map(|()| Afterwards::AsRecorded);
            }
        };
        let router = Router { pins: admission.pins };

        let is_comparison = comparison.is_some();
        let records =
            RunRecords { run: record.clone(), store: store.clone(), writer, is_comparison };
        let script_file = Path::new(&record.project_dir).join(&admission.script_name);
        let owner = Owner {
            kind: if record.mock { OwnerKind::MockRun } else { OwnerKind::Run },
            id: record.id.clone(),
            attempt: record.attempt,
            project: record.project_dir.clone().into(),
            own_files: files.iter().flat_map(Files::own_files).chain([script_file]).collect(),
            store: store.clone(),
            records: Arc::new(records),
            checkpoints: links.checkpoints.clone(),
            observer: links.observer.clone(),
            most_idle_sessions: limits.idle_sessions(record.limits.concurrency),
            most_result_bytes: limits.result_bytes.get(),
            most_transcript_bytes: limits.transcript_bytes,
        };
        let (requests, controls) = mpsc::channel(64);
        let stopped = control::watch(store.clone(), record.id.clone(), requests);
        let candidates = std::mem::take(&mut history.candidates);
        let changed_files = files.as_ref().is_some_and(Files::earlier_changed_files);
        let can_ask = links.checkpoints.is_some();
        let reuse: Box<dyn ReusePolicy> = match comparison {
            Some(comparison) => Box::new(comparison),
            None => {
                let plan = record.reuse.as_ref();
                Box::new(Matcher::new(
                    &record.id,
                    plan,
                    (candidates, vetted),
                    can_ask,
                    changed_files,
                ))
            }
        };
        let context = Context::new(owner, history.usage);
        context.spending.set_limits(record.limits);
        for call in history.calls.iter().filter(|call| call.state == CallState::Done) {
            let Some(backend) = call.info.backend.clone() else { continue };
            let usage = call.spend.of_backend(&backend);
            let route = Route { backend, model: call.info.model.clone() };
            context.spending.note_answered(route, &usage, true);
        }
        let nest = NestWatch::start(&store, &record, &context.spending, policy.nested_runs).await;
        let mut run = Run {
            reuse,
            nest: nest.clone(),
            streaks: Streaks::default(),
            files,
            executor: Executor::new(context),
            quota_wait: links.quota_wait,
            workers: Workers {
                agents,
                tools,
                worktrees,
                policy,
                permissions: links.permissions.clone(),
            }
            .into(),
            default_backend,
            can_ask,
            timers: Timers::new(record.mock || is_comparison, std::mem::take(&mut history.timers)),
            to_cancel: Vec::new(),
            cancels: HashMap::new(),
            ended_cancels: Vec::new(),
            unloaded: Vec::new(),
            replay_length: history.journal_entries,
            intake: Intake::new(router, &record, history, trees, is_strict),
            fresh: BTreeMap::new(),
            refused: Vec::new(),
            refusal_rounds: 0,
            delivered: 0,
            pause: None,
            record,
            store,
            limits,
            sources,
            recorder,
            controls,
        };
        run.executor.hold_to_daily_cap(&run.workers.policy).await;
        let ending = tokio::select! {
            biased;
            () = links.shutdown.cancelled() => Ending::Paused(Pause::interrupted()),
            () = stopped => Ending::Stopped,
            never = nest::keep_fresh(nest) => match never {},
            result = run.drive(&runtime, workflow, meta) => {
                result.map_or_else(Ending::from, Ending::Completed)
            }
        };
        run.finish(ending).await
    }
}
