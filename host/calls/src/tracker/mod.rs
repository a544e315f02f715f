//! Connects one live call to its owner. It passes the agent's reports up to the owner, and a halt
//! down to the call.
//!
//! Only the latest state is kept, so an agent that talks fast cannot fill a queue.

mod hearing;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use agentprism_core::CallIndex;
use agentprism_core::agent::{AgentSession, AnswerChannel, CallObserver, Route, SessionRef, Wait};
use agentprism_core::call::{CallInfo, CallKind};
use agentprism_core::event::{AgentProgress, EntryKind, Event, Operation, ProgressCause};
use agentprism_core::observe::Observation;
use agentprism_core::pause::Pause;
use agentprism_core::redact::redact;
use agentprism_core::text::truncate;
use agentprism_core::time::Timestamp;
use agentprism_core::transcript::{Body, Entry};
use agentprism_core::usage::{Spend, TokenUsage};
use agentprism_store::Presence;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::call::{CallEnd, CallJob, Halt, Work, Workers};
use crate::context::{Context, OwnerKind, TurnId};
use crate::conversation::Relation;
use crate::digest::Digest;
use crate::intervention::Interventions;
use crate::keeper::Keeper;
use crate::questions::Questions;
use crate::transcript::Transcriber;

const MOST_WARNINGS: usize = 16;
const MOST_TEXT_BYTES: usize = 1024;
const BETWEEN_REPORTS: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(15);

/// What is new with a call.
pub struct News {
    pub index: CallIndex,
    /// The call's usage in this execution.
    pub usage: TokenUsage,
    /// The call's total spend, including earlier executions.
    pub spend: Spend,
    /// How many prompts the agent has been sent in this execution.
    pub prompts: u32,
    pub presence: Presence,
    pub session: Option<SessionRef>,
    /// The title of a permission request that was denied because nobody could be asked.
    pub denied: Option<String>,
    pub warnings: Vec<String>,
    pub events: Vec<Event>,
    /// The entries that are new or have changed.
    pub transcript: Vec<Entry>,
}

pub struct Tracker {
    pub context: Arc<Context>,
    pub workers: Arc<Workers>,
    pub info: CallInfo,
    pub questions: Questions,
    pub interventions: Interventions,
    pub turn: TurnId,
    is_fork: bool,
    is_read_only: bool,
    used_before: Spend,
    /// The `seq` of the call's `agentStart` event.
    start_seq: u64,
    /// Set to `None` if the call's work ends before any halt.
    halt: OnceLock<Option<Halt>>,
    halted: CancellationToken,
    /// The turn's session, while it has one.
    session: Mutex<Option<Arc<dyn AgentSession>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: Spend,
    /// The spend so far of the prompt that is running.
    using: Spend,
    /// Set if the call ended in the middle of a prompt. That prompt's usage has been counted, so
    /// later reports are ignored.
    is_settled: bool,
    route: Option<Route>,
    alternative: usize,
    /// The session that has been given the turn.
    session: Option<SessionRef>,
    has_session_news: bool,
    /// The name of the worker that has the turn, if it is remote.
    worker: Option<String>,
    /// Whether the prompt has been sent to `session`.
    is_prompted: bool,
    has_own_session: bool,
    is_stand_in: bool,
    /// The id of the worktree that the turn works in.
    worktree: Option<String>,
    /// Set while a new session is being retold the conversation. It is not yet stored as the
    /// turn's.
    is_off_record: bool,
    is_urgent: bool,
    denied: Option<String>,
    warnings: Vec<String>,
    digest: Digest,
    transcript: Transcriber,
    /// The id of the session that the turn has open, or is about to open.
    wanted_session: Option<String>,
    is_attached: bool,
    waiting_for: Option<Wait>,
    turns: u32,
    updates: u64,
    active_at: Option<Timestamp>,
    has_news: bool,
    reported: Option<Instant>,
}

impl Tracker {
    pub fn new(context: Arc<Context>, job: &CallJob) -> Self {
        let (halt, halted, session, questions, interventions) = Default::default();
        let most_bytes =
            if job.info.kind == CallKind::Agent { context.owner.most_transcript_bytes } else { 0 };
        let state =
            Mutex::new(State { transcript: Transcriber::new(most_bytes), ..State::default() });
        let (index, link) = match &job.work {
            Work::Turn(turn) => (job.info.index, Some(&turn.link)),
            _ => (job.info.index, None),
        };
        Self {
            context,
            workers: job.workers.clone(),
            info: job.info.clone(),
            questions,
            interventions,
            turn: link.map_or(TurnId { call: index, session: index }, |link| link.id),
            is_fork: link.is_some_and(|link| link.relation == Relation::Fork),
            is_read_only: matches!(&job.work, Work::Turn(turn) if turn.request.setup.limits.read_only),
            used_before: job.used_before.clone(),
            start_seq: job.start_seq,
            halt,
            halted,
            session,
            state,
        }
    }

    /// Halts the call. Returns false if its work has already ended, or it was already halted.
    pub fn halt(&self, halt: Halt) -> bool {
        let is_first = self.halt.set(Some(halt)).is_ok();
        if is_first {
            self.halted.cancel();
        }
        is_first
    }

    pub fn halt_reason(&self) -> Option<Halt> {
        self.halt.get()?.clone()
    }

    /// Whether the call's work has ended or has been halted.
    pub fn has_stopped(&self) -> bool {
        self.halt.get().is_some()
    }

    pub fn keeper(&self) -> Keeper {
        Keeper::new(self.context.clone(), self.workers.worktrees.clone())
    }

    /// Marks the work as ended, so that later halts have no effect. Returns an earlier halt, if
    /// any.
    pub fn note_work_ended(&self) -> Option<Halt> {
        self.halt.get_or_init(|| None).clone()
    }

    /// Runs `wait` until it completes or the call is halted. Unlike `unless_halted`, this does not
    /// mark the call's work as ended.
    pub async fn before_halt<T>(&self, wait: impl Future<Output = T>) -> Result<T, Halt> {
        let waited = self.halted.run_until_cancelled(wait).await;
        waited.ok_or_else(|| self.halt_reason().unwrap_or(Halt::Abandoned))
    }

    /// Runs `work` until it ends or the call is halted. If an answer and a halt arrive together,
    /// the answer wins, because it has been paid for.
    pub async fn unless_halted(&self, work: impl Future<Output = CallEnd>) -> CallEnd {
        let end = self.halted.run_until_cancelled(work).await;
        let halt = self.note_work_ended();
        end.unwrap_or_else(|| halt.unwrap_or(Halt::Abandoned).into())
    }

    pub fn session(&self) -> Option<Arc<dyn AgentSession>> {
        self.session.lock().clone()
    }

    pub fn set_session(&self, session: Arc<dyn AgentSession>) -> Arc<dyn AgentSession> {
        self.session.lock().insert(session).clone()
    }

    pub fn take_session(&self) -> Option<Arc<dyn AgentSession>> {
        self.session.lock().take()
    }

    pub fn session_ref(&self) -> Option<SessionRef> {
        self.state.lock().session.clone()
    }

    pub fn is_prompted(&self) -> bool {
        self.state.lock().is_prompted
    }

    pub fn wants_session(&self, id: &str) -> bool {
        self.state.lock().wanted_session.as_deref() == Some(id)
    }

    pub fn note_wanted_session(&self, id: &str) {
        self.state.lock().wanted_session = Some(id.to_owned());
    }

    pub fn set_attached(&self, is_attached: bool) {
        if std::mem::replace(&mut self.state.lock().is_attached, is_attached) == is_attached {
            return;
        }
        self.note(match is_attached {
            true => "A person has the session open in a terminal. What is said there is not recorded here.",
            false => "The terminal has closed, and the call goes on.",
        });
    }

    /// Adds a note from the host to the transcript.
    pub fn note(&self, text: &str) {
        let mut state = self.state.lock();
        state.transcript.write(text, |text| Body::Note { text });
        state.has_news = true;
    }

    fn add_warning(&self, message: &str) {
        let mut state = self.state.lock();
        if state.warnings.len() < MOST_WARNINGS {
            state.warnings.push(truncate(message, MOST_TEXT_BYTES).into());
            state.has_news = true;
        }
    }

    pub fn note_steered(&self, text: String, channel: AnswerChannel) {
        self.state.lock().transcript.write(&text, |text| Body::Steer { text, channel });
        self.questions.emit(Event::Steered { call_index: self.info.index, text, channel });
        self.hurry();
    }

    /// Has the call's news reported at once, without waiting for the next report.
    pub fn hurry(&self) {
        self.state.lock().is_urgent = true;
        self.context.urgent_news.notify_one();
    }

    /// Notes in the transcript that the agent has stopped, perhaps in the middle of a tool call.
    pub fn note_agent_stopped(&self) {
        self.state.lock().transcript.end_turn();
    }

    /// Whether the call is a fork that has copied its parent's session, and so no longer needs it.
    pub fn has_own_session(&self) -> bool {
        self.state.lock().has_own_session
    }

    pub fn note_own_session(&self) {
        if self.is_fork {
            self.state.lock().has_own_session = true;
            self.context.urgent_news.notify_one();
        }
    }

    /// `alternative` is the route's place in the call's list of models.
    pub fn note_route(&self, route: &Route, alternative: usize, is_stand_in: bool) {
        let mut state = self.state.lock();
        state.route = Some(route.clone());
        (state.alternative, state.is_stand_in) = (alternative, is_stand_in);
    }

    pub fn alternative(&self) -> usize {
        self.state.lock().alternative
    }

    /// Makes a session that the call had left its stored session again, at the next report.
    pub fn restore_session(&self, session: SessionRef) {
        let mut state = self.state.lock();
        (state.session, state.has_session_news) = (Some(session), true);
    }

    /// Tells the owner whether the cost on this call's route is known. An answer that was recovered
    /// from the session without a prompt used nothing, so it is skipped.
    pub fn note_answered(&self) {
        let state = self.state.lock();
        let Some(route) = state.route.clone().filter(|_| state.turns > 0) else { return };
        let usage = state.used.of_backend(&route.backend);
        drop(state);
        if self.context.spending.escapes_cap(&usage) {
            self.warn(&format!("{route} reports no cost, so maxCost did not count its calls"));
        }
        self.context.spending.note_answered(route, &usage, false);
    }

    /// Counts the usage so far of a prompt that never ended. The session may report the same
    /// figures again as it closes, so later reports are ignored.
    pub fn settle(&self) {
        let mut state = self.state.lock();
        let unsettled = state.using.as_partial();
        self.count(&mut state, &unsettled);
        state.is_settled = !unsettled.models().is_empty();
    }

    fn count(&self, state: &mut State, spend: &Spend) {
        if !state.is_settled {
            self.context.spending.note(self.info.index, spend.total(), TokenUsage::default());
            state.used += spend;
            (state.using, state.has_news) = (Spend::default(), true);
        }
    }

    fn spend(&self, state: &State) -> Spend {
        let mut spend = self.used_before.clone();
        spend += &state.used;
        spend += &state.using;
        spend
    }

    fn route(&self) -> Route {
        let route = self.state.lock().route.clone();
        route.expect("a turn notes its route before it opens a session")
    }

    pub fn note_worktree(&self, id: &str) {
        self.state.lock().worktree = Some(id.to_owned());
    }

    pub fn is_off_record(&self) -> bool {
        self.state.lock().is_off_record
    }

    pub fn set_off_record(&self, is_off: bool) {
        self.state.lock().is_off_record = is_off;
    }

    /// Stores the answer now if the owner might not do so soon: before a clean-up, or in a
    /// workspace. An error is ignored, because the owner's own write will report it.
    pub async fn save_answer(&self, answer: &Value, has_clean_up: bool) {
        let owner = &self.context.owner;
        if has_clean_up || owner.kind == OwnerKind::Workspace {
            let spend = self.spend(&self.state.lock());
            let _ = owner.records.save_answer(self.info.index, answer, spend).await;
        }
    }

    /// Runs `wait`. If the run begins to pause first, the call is suspended and this never returns.
    pub async fn unless_pausing<T>(&self, wait: impl Future<Output = T>) -> T {
        match self.context.pausing.run_until_cancelled(wait).await {
            Some(value) => value,
            None => self.suspend(None).await,
        }
    }

    async fn suspend<T>(&self, pause: Option<Pause>) -> T {
        self.halt(Halt::Suspended(pause));
        std::future::pending().await
    }

    fn observe(&self, observation: Observation) {
        if let Some(observer) = &self.context.owner.observer {
            observer(observation);
        }
    }

    /// Returns the call's news if a report or a heartbeat is due.
    pub fn report(&self) -> Option<News> {
        let (cause, turn_count, observed_events, latest, waiting_for) = {
            let mut state = self.state.lock();
            let waited = |time| state.reported.is_none_or(|at| at.elapsed() >= time);
            let cause = match state.has_news || self.questions.have_news() {
                true if state.is_urgent || waited(BETWEEN_REPORTS) => ProgressCause::Activity,
                false if state.digest.latest.is_some() && waited(HEARTBEAT) => {
                    ProgressCause::Heartbeat
                }
                _ => return None,
            };
            state.reported = Some(Instant::now());
            (cause, state.turns, state.updates, state.digest.latest.clone(), state.waiting_for)
        };
        let mut news = self.take();
        let of_kind = |kind| {
            latest.as_ref().filter(|entry| entry.kind == kind).map(|entry| entry.text.clone())
        };
        let progress = AgentProgress {
            call_index: self.info.index,
            label: self.info.label.clone(),
            execution_start_seq: self.start_seq,
            turn_count,
            observed_events,
            cause,
            latest_text: of_kind(EntryKind::Text),
            last_tool_name: of_kind(EntryKind::ToolCall),
            waiting_for,
            usage: news.usage,
        };
        news.presence.activity = progress.activity().map(|activity| redact(&activity).into_owned());
        news.events.push(Event::AgentProgress(progress));
        Some(news)
    }

    /// Everything that has not been reported.
    pub fn take(&self) -> News {
        let can_steer = self.session().is_some_and(|session| session.status().can_steer);
        let mut state = self.state.lock();
        (state.has_news, state.is_urgent) = (false, false);
        let event = |(entry_index, revision, entry)| Event::AgentTranscript {
            call_index: self.info.index,
            label: self.info.label.clone(),
            execution_start_seq: self.start_seq,
            entry_index,
            revision,
            operation: Operation::Upsert,
            entry,
        };
        let mut events: Vec<_> = state.digest.take().map(event).collect();
        let permissions = self.questions.report(&mut events);
        let left_out = self.questions.take_left_out();
        if left_out > 0 {
            state.warnings.push(format!(
                "the policy's decisions on \"{}\" came too fast, so the events leave out {left_out} of them",
                self.info.label
            ));
        }
        let State { active_at, is_attached, .. } = *state;
        News {
            events,
            transcript: state.transcript.take(),
            index: self.info.index,
            usage: [&state.used, &state.using].map(Spend::total).into_iter().sum(),
            spend: self.spend(&state),
            presence: Presence { activity: None, active_at, permissions, can_steer, is_attached },
            prompts: state.turns,
            session: std::mem::take(&mut state.has_session_news)
                .then(|| state.session.clone())
                .flatten(),
            denied: state.denied.take(),
            warnings: std::mem::take(&mut state.warnings),
        }
    }
}
