//! Between one live call and its run: what the agent reports goes up, and a halt comes down.
//!
//! Only the latest state is kept, so an agent that talks fast cannot fill a queue.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use agentprism_core::CallIndex;
use agentprism_core::agent::{Activity, CallObserver, PermissionResolver, SessionRef};
use agentprism_core::approval::Decision;
use agentprism_core::event::{
    AgentProgress, EntryKind, Event, Operation, ProgressCause, TranscriptEntry,
};
use agentprism_core::observe::Observation;
use agentprism_core::pause::Pause;
use agentprism_core::preview::Preview;
use agentprism_core::redact::redact;
use agentprism_core::run::TokenUsage;
use agentprism_core::text::truncate;
use agentprism_core::time::Timestamp;
use agentprism_store::{Change, Durability, Presence};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::attempts::{CallEnd, Context};
use super::calls::Call;
use super::questions::Questions;

const MOST_WARNINGS: usize = 16;
const MOST_TEXT_BYTES: usize = 1024;
const MOST_TRANSCRIPT_ENTRIES: usize = 200;
const BETWEEN_REPORTS: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(15);

/// Why a call is cut short.
#[derive(Clone)]
pub enum Halt {
    /// Someone cancelled this call, which gives the script `null`.
    Cancelled,
    /// It will go on when the run is resumed.
    Suspended(Option<Pause>),
    /// The script has returned without it.
    Abandoned,
}

/// What is new with a call.
pub struct News {
    pub index: CallIndex,
    /// In this execution.
    pub usage: TokenUsage,
    pub used_before: TokenUsage,
    pub presence: Presence,
    pub session: Option<SessionRef>,
    /// A request that was denied because nobody could be asked.
    pub denied: Option<String>,
    pub warnings: Vec<String>,
    pub events: Vec<Event>,
}

pub struct Watch {
    pub context: Arc<Context>,
    pub index: CallIndex,
    pub backend: String,
    pub questions: Questions,
    label: String,
    used_before: TokenUsage,
    /// The `seq` of the call's `agentStart` event.
    start_seq: u64,
    halt: OnceLock<Halt>,
    halted: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    usage: TokenUsage,
    session: Option<SessionRef>,
    denied: Option<String>,
    warnings: Vec<String>,
    transcript: Vec<Entry>,
    /// It is the last of `transcript`, unless that is full.
    latest: Option<TranscriptEntry>,
    turns: u32,
    updates: u64,
    active_at: Option<Timestamp>,
    has_news: bool,
    reported: Option<Instant>,
}

struct Entry {
    entry: TranscriptEntry,
    revision: u32,
    is_reported: bool,
}

impl Watch {
    pub fn new(context: Arc<Context>, call: &Call, start_seq: u64) -> Self {
        let (halt, halted, state, questions) = Default::default();
        let (index, label) = (call.info.index, call.info.label.clone());
        Self {
            context,
            index,
            backend: call.info.backend.clone().unwrap_or_default(),
            questions,
            label,
            used_before: call.used_before,
            start_seq,
            halt,
            halted,
            state,
        }
    }

    /// The first reason stands.
    pub fn halt(&self, halt: Halt) {
        self.halt.get_or_init(|| halt);
        self.halted.cancel();
    }

    pub fn is_abandoned(&self) -> bool {
        matches!(self.halt.get(), Some(Halt::Abandoned))
    }

    pub async fn unless_halted(&self, work: impl Future<Output = CallEnd>) -> CallEnd {
        let end = self.halted.run_until_cancelled(work).await;
        end.unwrap_or_else(|| self.halt.get().cloned().unwrap_or(Halt::Abandoned).into())
    }

    /// If the run begins to pause first, the call is suspended, and this never returns.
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
        if let Some(observer) = &self.context.observer {
            observer(observation);
        }
    }

    pub fn note(&self, warning: &str) {
        let mut state = self.state.lock();
        if state.warnings.len() < MOST_WARNINGS {
            state.warnings.push(truncate(warning, MOST_TEXT_BYTES).into());
            state.has_news = true;
        }
    }

    pub fn note_denied(&self, title: &str) {
        let mut state = self.state.lock();
        state.denied.get_or_insert_with(|| Preview::of_text(title).text);
        state.has_news = true;
    }

    /// News, if there is any and it is time for it.
    pub fn report(&self) -> Option<News> {
        let (cause, turn_count, observed_events, latest) = {
            let mut state = self.state.lock();
            let waited = |time| state.reported.is_none_or(|at| at.elapsed() >= time);
            let cause = match state.has_news || self.questions.have_news() {
                true if waited(BETWEEN_REPORTS) => ProgressCause::Activity,
                false if state.latest.is_some() && waited(HEARTBEAT) => ProgressCause::Heartbeat,
                _ => return None,
            };
            state.reported = Some(Instant::now());
            (cause, state.turns, state.updates, state.latest.clone())
        };
        let mut news = self.take();
        let of_kind = |kind| {
            latest.as_ref().filter(|entry| entry.kind == kind).map(|entry| entry.text.clone())
        };
        let progress = AgentProgress {
            call_index: self.index,
            label: self.label.clone(),
            execution_start_seq: self.start_seq,
            turn_count,
            observed_events,
            cause,
            latest_text: of_kind(EntryKind::Text),
            last_tool_name: of_kind(EntryKind::ToolCall),
            usage: news.usage,
        };
        news.presence.activity = progress.activity().map(|activity| redact(&activity).into_owned());
        news.events.push(Event::AgentProgress(progress));
        Some(news)
    }

    /// Everything that has not been reported.
    pub fn take(&self) -> News {
        let mut state = self.state.lock();
        state.has_news = false;
        let changed = (0..).zip(&mut state.transcript).filter(|(_, entry)| !entry.is_reported);
        let events = changed.map(|(entry_index, entry)| {
            (entry.is_reported, entry.revision) = (true, entry.revision + 1);
            Event::AgentTranscript {
                call_index: self.index,
                label: self.label.clone(),
                execution_start_seq: self.start_seq,
                entry_index,
                revision: entry.revision,
                operation: Operation::Upsert,
                entry: entry.entry.clone(),
            }
        });
        let mut events: Vec<_> = events.collect();
        let permissions = self.questions.report(&mut events);
        News {
            events,
            index: self.index,
            usage: state.usage,
            used_before: self.used_before,
            presence: Presence { activity: None, active_at: state.active_at, permissions },
            session: state.session.take(),
            denied: state.denied.take(),
            warnings: std::mem::take(&mut state.warnings),
        }
    }
}

impl State {
    /// An entry keeps the start of its text.
    fn write(&mut self, kind: EntryKind, text: &str, is_new: bool) {
        let continued = self.latest.take_if(|latest| !is_new && latest.kind == kind);
        let is_new = continued.is_none();
        let mut entry = continued
            .filter(|_| kind == EntryKind::Text)
            .unwrap_or(TranscriptEntry { kind, text: String::new() });
        let added =
            &text[..text.floor_char_boundary(MOST_TEXT_BYTES.saturating_sub(entry.text.len()))];
        entry.text.push_str(added);
        let has_room = self.transcript.len() < MOST_TRANSCRIPT_ENTRIES;
        match self.transcript.last_mut() {
            _ if !has_room || (added.is_empty() && !is_new) => {}
            Some(last) if !is_new => (last.entry, last.is_reported) = (entry.clone(), false),
            _ => self.transcript.push(Entry {
                entry: entry.clone(),
                revision: 0,
                is_reported: false,
            }),
        }
        self.latest = Some(entry);
    }
}

#[async_trait]
impl CallObserver for Watch {
    async fn begin(&self, session: SessionRef, continued: bool) {
        self.unless_pausing(async {}).await;
        self.state.lock().session = None;
        self.observe(Observation::Session(self.index, &session.id));
        if continued {
            return;
        }
        let mut change = vec![Change::CallSession(self.index, session)];
        if let Err(error) = self.context.writer.write(&mut change, Durability::Written).await {
            self.suspend(Some(error.into())).await
        }
    }

    fn used(&self, usage: TokenUsage, session: Option<SessionRef>) {
        *self.context.usage.lock() += usage;
        let mut state = self.state.lock();
        state.usage += usage;
        state.session = session.or(state.session.take());
        state.has_news = true;
    }

    fn activity(&self, activity: Activity) {
        let mut state = self.state.lock();
        match activity {
            Activity::Turn => state.turns += 1,
            Activity::Other => {}
            Activity::Text { chunk, starts_message } => {
                state.write(EntryKind::Text, chunk, starts_message)
            }
            Activity::Tool { title, is_new } => state.write(EntryKind::ToolCall, title, is_new),
        }
        state.updates += u64::from(!matches!(activity, Activity::Turn));
        (state.active_at, state.has_news) = (Some(Timestamp::now()), true);
    }

    fn updated(&self, update: &serde_json::Value) {
        if matches!(update["sessionUpdate"].as_str(), Some("tool_call" | "tool_call_update")) {
            self.observe(Observation::ToolUpdate(self.index, update));
        }
    }

    fn warn(&self, message: &str) {
        self.note(message);
    }

    fn decided(&self, decision: Decision) {
        let key = || (decision.subject.clone(), decision.details.clone());
        if !decision.granted || self.context.granted.lock().insert(key()) {
            self.questions.emit(Event::Policy { call_index: Some(self.index), decision });
        }
    }

    async fn back_off(&self, delay: Duration) {
        self.unless_pausing(tokio::time::sleep(delay)).await;
    }

    fn resolver(&self) -> &dyn PermissionResolver {
        self
    }
}
