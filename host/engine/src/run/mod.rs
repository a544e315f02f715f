//! The one task that owns a run.
//!
//! It runs the script from the top, and gives it outcomes one at a time: first those in the
//! journal, and then new ones, each of which is journaled before the script sees it. The script
//! depends on nothing else. So the replay is exact, and a new run is a resume of an empty journal.
//!
//! This file acts on what the script does. `outcomes.rs` decides what it is given next.

mod bringing;
mod calls;
mod control;
mod conversations;
mod ending;
mod execution;
mod identity;
mod intake;
mod nest;
mod outcomes;
mod planning;
mod recorder;
mod records;
mod refusal;
mod reuse;
mod sources;
mod streaks;
mod timers;
mod trees;

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use agentprism_calls::{Executor, Workers};
use agentprism_core::agent::PermissionResolver;
use agentprism_core::call::Source as Giver;
use agentprism_core::checkpoint::CheckpointHandler;
use agentprism_core::config::Limits;
use agentprism_core::dialect::Dialect;
use agentprism_core::event::Event;
use agentprism_core::isolation::Divergence;
use agentprism_core::lapse::{Lapse, LapseKind};
use agentprism_core::observe::Observer;
use agentprism_core::pause::Pause;
use agentprism_core::{CallIndex, ErrorCode, ErrorKind, WorkflowError, text};
use agentprism_sandbox::script::{
    Budget, Completion, Effect, Failure, Fault, Halted, Position, Request, RequestKind,
    ScriptRuntime, Workflow,
};
use agentprism_store::{Change, Durability, JournalEntry, Lease, RunRecord, Store, StoreError};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::calls::Call;
use self::conversations::may_use_handles;
use self::intake::{Intake, Taken};
use self::nest::NestWatch;
use self::recorder::Recorder;
use self::reuse::ReusePolicy;
pub use self::reuse::{Comparison, LiveCall};
use self::sources::{ChildAnswer, ChildRequest, Handed, Sources};
use self::streaks::Streaks;
use self::timers::Timers;
use crate::files::Files;
use crate::routing::{DefaultBackend, Meta, check_default};
use crate::script_limits;

/// The channels and handlers that connect a run to whoever started it.
#[derive(Clone)]
pub struct RunLinks {
    /// Receives the run's events, neither truncated nor redacted. The run waits while the channel
    /// is full, and carries on if it is closed.
    pub events: mpsc::Sender<Event>,
    pub permissions: Arc<dyn PermissionResolver>,
    /// With none, a checkpoint's `headless` mode applies.
    pub checkpoints: Option<Arc<dyn CheckpointHandler>>,
    pub observer: Option<Observer>,
    /// Set if the run will be resumed after a spent quota. It is the time to wait when no reset
    /// time is known.
    pub quota_wait: Option<Duration>,
    /// Interrupts the run.
    pub shutdown: CancellationToken,
}

/// What the caller must do after an execution ends.
pub enum Afterwards {
    AsRecorded,
    /// The run must be resumed at once, to restart failed calls. It shows as running while this
    /// lease is held, or while the owner holds its own lease for waking it.
    Restart(Option<Lease>),
}

struct Run {
    record: RunRecord,
    store: Store,
    limits: Limits,
    sources: Sources,
    timers: Timers,
    intake: Intake,
    reuse: Box<dyn ReusePolicy>,
    /// `None` for a mock run or a comparison, which do not track files.
    files: Option<Files>,
    executor: Executor<Call>,
    workers: Arc<Workers>,
    default_backend: Arc<dyn DefaultBackend>,
    /// Whether someone is available to answer checkpoints.
    can_ask: bool,
    quota_wait: Option<Duration>,
    streaks: Streaks,
    recorder: Recorder,
    controls: mpsc::Receiver<control::Request>,
    nest: Option<NestWatch>,
    /// The calls that have no plan yet, by request. A call that may be reused stays here until the
    /// commits that it sees are known.
    fresh: BTreeMap<u32, Call>,
    /// The child workflows that the script waits for, each with its request.
    unloaded: Vec<(u32, ChildRequest, Option<Position>)>,
    /// Refusals that are not yet journaled.
    refused: Vec<JournalEntry>,
    /// The calls that the script has just cancelled.
    to_cancel: Vec<CallIndex>,
    /// The requests of `cancel()`s, by the request of the turn whose outcome they wait for.
    cancels: HashMap<u32, Vec<u32>>,
    /// The `cancel()` requests that can now be answered, each with whether it cancelled its turn.
    ended_cancels: Vec<(u32, bool)>,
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

impl Run {
    /// Returns the script's result as JSON.
    async fn drive(
        &mut self,
        runtime: &ScriptRuntime,
        workflow: Workflow,
        meta: Meta,
    ) -> Result<Option<String>, Break> {
        self.begin(
            0,
            Arc::new(meta),
            self.record.dialect,
            may_use_handles(&self.sources.root.all_text()),
        )?;
        let script = runtime.instantiate(script_limits(&self.limits)).await;
        let mut script = script.map_err(|halted| self.halted(halted))?;
        self.sources.root.link(0, &mut script).await.map_err(|halted| self.halted(halted))?;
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
            if entry.error.is_none() {
                self.intake.trees.note_answered(entry.request);
            }
            self.reuse.note_delivered(&entry);
            let cancels = self.cancels.remove(&entry.request).unwrap_or_default().into_iter();
            self.ended_cancels
                .extend(cancels.map(|cancel| (cancel, entry.source == Giver::Script)));
            self.delivered += 1;

            let failure =
                entry.error.as_ref().filter(|_| entry.value.is_none()).map(|error| Failure {
                    code: error.code.to_string(),
                    message: error.message.clone(),
                    recoverable: error.recoverable,
                    agent_label: waiting.call.map(|(_, label)| label),
                    details: error.output.as_ref().map(|said| json!({"output": said}).to_string()),
                });
            let mut value = entry.value.unwrap_or_default();
            if matches!(waiting.kind, RequestKind::Workflow)
                && let Ok(ChildAnswer::Loaded { source }) = serde_json::from_str(&value)
            {
                let child = self.sources.hand_over(source, self.record.dialect, &mut script).await;
                let child = child.map_err(|halted| self.halted(halted))?;
                let Handed { outcome, meta, dialect, uses_handles } =
                    child.ok_or_else(|| intake::diverged(entry.request))?;
                self.begin(entry.request + 1, meta, dialect, uses_handles)?;
                value = outcome.into();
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

    fn begin(
        &mut self,
        program: u32,
        meta: Arc<Meta>,
        dialect: Dialect,
        uses_handles: bool,
    ) -> Result<(), WorkflowError> {
        for name in meta.backends.iter().flatten().map(|(name, _)| name) {
            if !self.intake.has_backend(name) {
                self.recorder.warn(format!(
                    "the child workflow \"{}\" declares the backend \"{name}\", which only the run's own script may do",
                    meta.name
                ));
            }
        }
        self.intake
            .begin(program, meta, dialect, uses_handles)
            .map_or(Ok(()), |first| self.recorder.phase(first))
    }

    async fn apply(
        &mut self,
        step: Result<Vec<Effect>, Halted>,
    ) -> Result<ControlFlow<Option<String>>, Break> {
        let mut flow = ControlFlow::Continue(());
        self.timers.tick();
        for (count, effect) in step.map_err(|halted| self.halted(halted))?.into_iter().enumerate() {
            match effect {
                Effect::Request(request) => {
                    if self.intake.lacks_default_backend(&request) {
                        self.pin_default_backend().await?;
                    }
                    self.request(&request)?;
                }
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

    /// Chooses the default backend. The choice is stored before the call that needs it, because a
    /// replay must route that call the same way.
    async fn pin_default_backend(&mut self) -> Result<(), Break> {
        // Choosing can take seconds, so first show what the script has logged.
        self.recorder.write(Durability::Queued).await?;
        let name = self.timers.stopped_for(self.default_backend.choose()).await;
        check_default(&name, &self.workers.agents.backends())?;
        self.recorder.change(Change::DefaultBackend(name.clone()));
        self.intake.set_default_backend(name);
        Ok(())
    }

    fn request(&mut self, request: &Request) -> Result<(), WorkflowError> {
        match self.intake.take(request, self.delivered, self.reuse.lineage())? {
            Taken::Call { mut call, is_new, warnings } => {
                for warning in warnings {
                    self.recorder
                        .warn(self.sources.at(request.site).warning(&warning, request.site));
                }
                let site = request.site.map(|at| (at.line, at.column));
                let matched = self.reuse.note_call(&mut call, site, &self.intake.places);
                let matched = matched.map_err(|divergence| {
                    self.diverge(divergence).at(self.sources.at(request.site).locate(request.site))
                })?;
                if is_new {
                    self.recorder.queued(&call, request.site);
                }
                matched.into_iter().for_each(|event| self.recorder.emit(event));
                self.fresh.insert(request.id, *call);
            }
            Taken::Timer { millis } => {
                self.timers.set(request.id, millis);
                if let Some(name) = self.intake.timer_name(request.id) {
                    self.reuse.note_timer(request.id, name);
                }
            }
            Taken::Cancel(Some((turn, index))) => {
                self.cancels.entry(turn).or_default().push(request.id);
                self.to_cancel.push(index);
            }
            Taken::Cancel(None) => self.ended_cancels.push((request.id, false)),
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

    fn diverge(&mut self, divergence: Divergence) -> WorkflowError {
        let error = WorkflowError::fatal(ErrorCode::ReplayDivergence, divergence.to_string());
        self.recorder.emit(Event::Diverged(divergence));
        error
    }

    fn refuse(&mut self, request: u32, error: WorkflowError, site: Option<Position>) {
        let error = Some(error.at(self.sources.at(site).locate(site)));
        self.refused
            .push(JournalEntry { error, ..JournalEntry::new(request, None, Giver::Engine) });
    }

    /// Records a warning from the script. One with a code reports a throw that a fan-out turned
    /// into `null`. That counts as a lapse, unless it was a call's error, since the call is already
    /// recorded as failed.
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

    /// Reports a refusal that the script survived. A refusal has no call, so it would not show
    /// among the failed calls.
    fn warn_of_refusal(&mut self, refusal: &WorkflowError) {
        let place = refusal.location.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
        let message = format!("{place}a call was refused, and the script went on: {refusal}");
        // A missing workflow is only a warning, because a script may look for a child in several
        // places.
        match refusal.kind == Some(ErrorKind::NoSuchWorkflow) {
            true => self.recorder.warn(message),
            false => self.recorder.lapse(LapseKind::Refused, message),
        }
    }

    fn halted(&self, halted: Halted) -> WorkflowError {
        self.sources.at(halted.at).halted(halted, ErrorCode::ScriptError)
    }
}
