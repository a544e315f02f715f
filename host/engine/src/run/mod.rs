//! The one task that owns a run.
//!
//! It runs the script from the top, and gives it outcomes one at a time: first those in the
//! journal, and then new ones, each of which is journaled before the script sees it. The script
//! depends on nothing else. So the replay is exact, and a new run is a resume of an empty journal.
//!
//! This file acts on what the script does. `outcomes.rs` decides what it is given next.

mod attempts;
mod calls;
mod control;
mod ending;
mod intake;
mod isolator;
mod outcomes;
mod planning;
mod questions;
mod recorder;
mod refusal;
mod reuse;
mod scheduler;
mod sources;
mod streaks;
mod timers;
mod watch;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use agentprism_core::agent::PermissionResolver;
use agentprism_core::call::Source as Giver;
use agentprism_core::checkpoint::CheckpointHandler;
use agentprism_core::config::Limits;
use agentprism_core::event::Event;
use agentprism_core::lapse::{Lapse, LapseKind};
use agentprism_core::observe::Observer;
use agentprism_core::pause::Pause;
use agentprism_core::run::{Control, Ending};
use agentprism_core::{ErrorCode, ErrorKind, WorkflowError, text};
use agentprism_sandbox::script::{
    Budget, Completion, Effect, Failure, Fault, Halted, Position, Request, RequestKind,
    ScriptRuntime, Workflow,
};
use agentprism_store::{Change, Durability, JournalEntry, RunRecord, Store, StoreError};
use serde::de::IgnoredAny;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::attempts::Context;
use self::calls::Call;
use self::intake::{Intake, Taken};
pub use self::isolator::{Isolator, LiveCall};
use self::recorder::Recorder;
use self::reuse::Matcher;
use self::scheduler::Scheduler;
use self::sources::{Sources, Target};
use self::streaks::Streaks;
use self::timers::Timers;
use crate::files::Files;
use crate::places::Places;
use crate::routing::{Meta, Router};
use crate::script::Source;
use crate::{Admitted, script_limits};

/// How a run reaches whoever started it.
#[derive(Clone)]
pub struct RunLinks {
    /// Whole and not redacted. The run waits while this is full, and carries on if it is closed.
    pub events: mpsc::Sender<Event>,
    pub permissions: Arc<dyn PermissionResolver>,
    /// With none, a checkpoint's `headless` mode applies.
    pub checkpoints: Option<Arc<dyn CheckpointHandler>>,
    pub observer: Option<Observer>,
    /// Interrupts the run.
    pub shutdown: CancellationToken,
}

struct Run {
    record: RunRecord,
    store: Store,
    limits: Limits,
    sources: Sources,
    timers: Timers,
    intake: Intake,
    matcher: Matcher,
    /// In an isolation, it takes the place of the matcher.
    isolator: Option<Isolator>,
    /// A rehearsal and an isolation do not follow the files.
    files: Option<Files>,
    scheduler: Scheduler,
    streaks: Streaks,
    recorder: Recorder,
    controls: mpsc::Receiver<Control>,
    /// The calls that the script has made and that have no plan yet, by request.
    fresh: BTreeMap<u32, Call>,
    /// The child workflows that the script waits for, each with its request.
    unloaded: Vec<(u32, Target, Option<Position>)>,
    /// Refusals that are not yet journaled.
    refused: Vec<JournalEntry>,
    /// How many times in a row the script has been given nothing but refusals.
    refusal_rounds: usize,
    /// The length of the journal when this execution began.
    replay_length: usize,
    /// How many entries the script has been given.
    delivered: usize,
    /// Once this is set, nothing starts and nothing is delivered.
    pause: Option<Pause>,
}

/// Why the script was not run to its end.
enum Break {
    Failed(WorkflowError),
    Paused(Pause),
}

impl From<WorkflowError> for Break {
    fn from(error: WorkflowError) -> Self {
        Self::Failed(error)
    }
}

impl From<StoreError> for Break {
    fn from(error: StoreError) -> Self {
        Self::Paused(error.into())
    }
}

impl Admitted {
    /// Runs the script until it ends or pauses. An error means that not even that is on record.
    pub async fn execute(self, links: RunLinks) -> Result<(), StoreError> {
        let Self {
            record,
            store,
            writer,
            runtime,
            mut workers,
            limits,
            denials,
            warnings,
            isolator,
            files,
        } = self;
        let run = record.clone();
        let (admission, mut history) =
            store.read(move |reader| Ok((reader.admission(&run)?, reader.history(&run)?))).await?;
        let mut recorder = Recorder::new(writer.clone(), &links, limits, &record, &history);
        workers.warnings.drain(..).chain(warnings).for_each(|warning| recorder.warn(warning));
        workers
            .approvals
            .drain(..)
            .for_each(|approval| recorder.change(Change::Approval(approval)));
        for denial in denials {
            recorder.warn(denial.error().message);
            recorder.decided(denial);
        }
        let is_strict = workers.policy.is_strict();
        let source = Source::new(&admission.script_name, &admission.script);
        let workflow = Workflow {
            source: source.text.clone(),
            args: admission.args,
            cwd: record.project_dir.clone(),
            dialect: record.dialect.to_string(),
            budget: Budget { total: admission.pins.budget, spent: 0 },
        };
        let (project, places) = (record.project_dir.clone().into(), Places::of(&record));
        let folders = admission.pins.workflow_folders.iter();
        let folders = folders.map(|folder| places.current_path(folder)).collect();
        let mut sources = Sources::new(source, project, folders, runtime.clone(), limits);
        let added =
            std::mem::take(&mut history.sources).iter().try_for_each(|child| sources.add(child));
        let meta = match added.and_then(|()| Meta::new(&admission.pins.meta)) {
            Ok(meta) => meta,
            Err(error) => return recorder.end(Ending::Failed(error), history.usage).await,
        };
        let router = Router { pins: admission.pins, dialect: record.dialect };

        let can_ask = links.checkpoints.is_some();
        let context = Context::new(&record, store.clone(), writer, workers, history.usage, &links);
        let (requests, controls) = mpsc::channel(64);
        let stopped = control::watch(store.clone(), record.id.clone(), requests);
        let candidates = std::mem::take(&mut history.candidates);
        let changed_files = files.as_ref().is_some_and(Files::earlier_changed_files);
        let mut run = Run {
            matcher: Matcher::new(&record, candidates, can_ask, changed_files),
            streaks: Streaks::default(),
            files,
            scheduler: Scheduler::new(context, record.limits.concurrency),
            timers: Timers::new(
                record.mock || isolator.is_some(),
                std::mem::take(&mut history.timers),
            ),
            unloaded: Vec::new(),
            replay_length: history.journal_entries,
            intake: Intake::new(router, &record, history, is_strict),
            fresh: BTreeMap::new(),
            refused: Vec::new(),
            refusal_rounds: 0,
            delivered: 0,
            pause: None,
            isolator,
            record,
            store,
            limits,
            sources,
            recorder,
            controls,
        };
        let ending = tokio::select! {
            biased;
            () = links.shutdown.cancelled() => Ending::Paused(Pause::interrupted()),
            () = stopped => Ending::Stopped,
            result = run.drive(&runtime, workflow, meta) => match result {
                Ok(result) => Ending::Completed(result),
                Err(Break::Failed(error)) => Ending::Failed(error),
                Err(Break::Paused(pause)) => Ending::Paused(pause),
            },
        };
        run.finish(ending).await
    }
}

impl Run {
    /// Returns the script's result as JSON.
    async fn drive(
        &mut self,
        runtime: &ScriptRuntime,
        workflow: Workflow,
        meta: Meta,
    ) -> Result<Option<String>, Break> {
        self.begin(0, Arc::new(meta))?;
        let script = runtime.instantiate(script_limits(&self.limits)).await;
        let mut script = script.map_err(|halted| self.halted(halted))?;
        let mut flow = self.apply(script.start(&workflow).await).await?;
        drop(workflow);

        let mut ready = Vec::new().into_iter();
        loop {
            if let ControlFlow::Break(result) = flow {
                return Ok(result);
            }
            let Some(entry) = ready.next() else {
                ready = self.next_outcomes().await?.into_iter();
                continue;
            };
            let waiting = self.intake.settle(entry.request)?;
            self.fresh.remove(&entry.request);
            self.matcher.delivered(&entry);
            self.delivered += 1;

            let failure =
                entry.error.as_ref().filter(|_| entry.value.is_none()).map(|error| Failure {
                    code: error.code.to_string(),
                    message: error.message.clone(),
                    recoverable: error.recoverable,
                    agent_label: waiting.label,
                    details: None,
                });
            let mut value = entry.value.unwrap_or_default();
            if matches!(waiting.kind, RequestKind::Workflow) && failure.is_none() {
                let child = self.sources.hand_over(&value);
                let (given, meta) = child.ok_or_else(|| intake::diverged(entry.request))?;
                self.begin(entry.request + 1, meta)?;
                value = given.into();
            }
            let budget = Budget { total: entry.budget.total, spent: entry.budget.spent };
            let step =
                script.settle(entry.request, failure.as_ref().map_or(Ok(&value), Err), budget);
            flow = self.apply(step.await).await?;
            if let (None, Some(refusal)) = (entry.call, entry.error) {
                self.warn_of_refusal(&refusal);
            }
        }
    }

    fn begin(&mut self, program: u32, meta: Arc<Meta>) -> Result<(), WorkflowError> {
        for name in meta.backends.iter().flatten().map(|(name, _)| name) {
            if !self.intake.has_backend(name) {
                self.recorder.warn(format!(
                    "the child workflow \"{}\" declares the backend \"{name}\", which only the run's own script may do",
                    meta.name
                ));
            }
        }
        self.intake.begin(program, meta).map_or(Ok(()), |first| self.recorder.phase(first))
    }

    async fn apply(
        &mut self,
        step: Result<Vec<Effect>, Halted>,
    ) -> Result<ControlFlow<Option<String>>, Break> {
        let mut flow = ControlFlow::Continue(());
        self.timers.tick();
        for (count, effect) in step.map_err(|halted| self.halted(halted))?.into_iter().enumerate() {
            match effect {
                Effect::Request(request) => self.request(&request)?,
                Effect::Withdraw(request) => {
                    if self.timers.clear(request) {
                        self.intake.settle(request)?;
                    }
                }
                Effect::Phase(phase) => {
                    if let Some(title) = self.intake.enter_phase(phase.program, &phase.title) {
                        self.recorder.phase(title)?;
                    }
                }
                Effect::Log(line) => self.recorder.log(line)?,
                Effect::Warning(fault) => self.warn(fault),
                Effect::Unhandled(fault) => {
                    let mut error = self.sources.at(fault.at).error(fault, ErrorCode::ScriptError);
                    error.message.insert_str(0, "unhandled rejection: ");
                    return Err(error.into());
                }
                Effect::Finished(Completion { outcome, .. }) => {
                    let result = outcome
                        .map_err(|f| self.sources.at(f.at).error(f, ErrorCode::ScriptError))?;
                    if result
                        .as_ref()
                        .is_some_and(|json| serde_json::from_str::<IgnoredAny>(json).is_err())
                    {
                        return Err(WorkflowError::fatal(
                            ErrorCode::ScriptError,
                            "the result is not JSON",
                        )
                        .into());
                    }
                    flow = ControlFlow::Break(result);
                }
            }
            if count % 1024 == 1023 {
                self.recorder.write(Durability::Written).await?;
            }
        }
        Ok(flow)
    }

    fn request(&mut self, request: &Request) -> Result<(), WorkflowError> {
        match self.intake.take(request, self.delivered, self.matcher.lineage())? {
            Taken::Call { call, is_new, warnings } => {
                for warning in warnings {
                    self.recorder
                        .warn(self.sources.at(request.site).warning(&warning, request.site));
                }
                if let Some(mut isolator) = self.isolator.take() {
                    self.isolate(&mut isolator, *call, request.site)?;
                    self.isolator = Some(isolator);
                } else {
                    if is_new {
                        self.recorder.queued(&call, request.site);
                    }
                    self.fresh.insert(request.id, *call);
                }
            }
            Taken::Timer { millis } => {
                self.timers.set(request.id, millis);
                if let Some((isolator, name)) =
                    self.isolator.as_mut().zip(self.intake.timer_name(request.id))
                {
                    isolator.note_timer(request.id, name);
                }
            }
            Taken::Child(target) => self.unloaded.push((request.id, target, request.site)),
            Taken::Refused(error) => self.refuse(request.id, error, request.site),
            Taken::Journaled => {}
        }
        let most = self.limits.script_memory_bytes.get();
        if self.intake.held_bytes() > most {
            let limit = text::bytes(most);
            let message = format!(
                "the script's timers and waiting calls hold more than its limit of {limit} of memory"
            );
            return Err(WorkflowError::fatal(ErrorCode::ScriptError, message)
                .at(self.sources.at(request.site).locate(request.site)));
        }
        Ok(())
    }

    fn refuse(&mut self, request: u32, error: WorkflowError, site: Option<Position>) {
        let error = Some(error.at(self.sources.at(site).locate(site)));
        self.refused
            .push(JournalEntry { error, ..JournalEntry::new(request, None, Giver::Engine) });
    }

    /// A warning with a code is of a throw that a fan-out has turned into `null`. If that was the
    /// error of a call, the call is on record as failed already.
    fn warn(&mut self, Fault { code, message, at }: Fault) {
        let message = self.sources.at(at).warning(&message, at);
        match code.as_deref() {
            Some(name) if let cause @ Some(_) = ErrorKind::of_exception(name) => {
                self.recorder.add_lapse(Lapse { kind: LapseKind::ScriptMistake, message, cause })
            }
            Some("Error") => self.recorder.lapse(LapseKind::Thrown, message),
            _ => self.recorder.warn(message),
        }
    }

    /// A refusal has no call, so it is not among the failed calls.
    fn warn_of_refusal(&mut self, refusal: &WorkflowError) {
        let place = refusal.location.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
        let message = format!("{place}a call was refused, and the script went on: {refusal}");
        // A script may look for a child workflow in several places.
        match refusal.kind == Some(ErrorKind::NoSuchWorkflow) {
            true => self.recorder.warn(message),
            false => self.recorder.lapse(LapseKind::Refused, message),
        }
    }

    fn halted(&self, halted: Halted) -> WorkflowError {
        self.sources.at(halted.at).halted(halted, ErrorCode::ScriptError)
    }
}
