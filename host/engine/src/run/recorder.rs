//! Tells the store and the watcher what happens in a run, in batches and within the limits.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use agentprism_calls::News;
use agentprism_core::agent::AnswerChannel;
use agentprism_core::approval::Decision;
use agentprism_core::call::{CallKind, Source};
use agentprism_core::config::Limits;
use agentprism_core::config::Policy;
use agentprism_core::event::{AgentEnd, CallOutcome, CallRecord, ErrorRecord, Event, Summary};
use agentprism_core::lapse::{Lapse, LapseKind};
use agentprism_core::observe::{Observation, Observer};
use agentprism_core::preview::Preview;
use agentprism_core::run::{Budget, Ending, RunStatus};
use agentprism_core::usage::TokenUsage;
use agentprism_core::{CallIndex, ErrorCode, WorkflowError, text};
use agentprism_sandbox::script::Position;
use agentprism_store::{
    Change, Durability, History, JournalEntry, NewCall, NoteKind, Patience, RunRecord, RunWriter,
    StoreError,
};
use std::sync::LazyLock;
use tokio::sync::mpsc;

use super::RunLinks;
use super::calls::{Call, Work};

const MOST_WARNINGS: usize = 200;
/// Added to the size of each log line, so that empty lines count towards the limit too.
const LINE_OVERHEAD_BYTES: usize = 64;
/// How long a watcher that has stopped reading can delay the end of a run.
const LAST_EVENTS_WAIT: Duration = Duration::from_secs(2);

/// What is recorded with a call's outcome. It is empty for a call that did not run live.
#[derive(Default)]
pub struct Traces {
    pub usage: TokenUsage,
    /// The branch that holds its edits.
    pub branch: Option<String>,
    /// How a person answered it.
    pub channel: Option<AnswerChannel>,
}

pub struct Recorder {
    observer: Option<Observer>,
    writer: RunWriter,
    watcher: mpsc::Sender<Event>,
    limits: Limits,
    changes: Vec<Change>,
    unsent: VecDeque<Event>,
    last_event: u64,
    journal_entries: usize,
    calls: usize,
    settled_calls: usize,
    notes: usize,
    /// How many of the script's coming notes an earlier execution has already recorded.
    replayed_notes: usize,
    log_bytes: usize,
    warnings: HashSet<String>,
    lapses: HashSet<Lapse>,
    /// The calls that have failed, or were denied a permission because nobody could be asked.
    failed_calls: HashSet<CallIndex>,
    reported_usage: TokenUsage,
    /// The budget that the next journal entry will show the script.
    budget: Budget,
}

impl Recorder {
    pub fn new(
        writer: RunWriter,
        links: &RunLinks,
        limits: Limits,
        run: &RunRecord,
        history: &History,
    ) -> Self {
        let (calls, usage) = (history.calls.len(), history.usage);
        let settled_calls = history.calls.iter().filter(|call| call.source.is_some()).count();
        let failed = history.calls.iter().filter(|call| call.counts_as_failed());
        let mut recorder = Self {
            observer: links.observer.clone(),
            writer,
            watcher: links.events.clone(),
            limits,
            changes: Vec::new(),
            unsent: VecDeque::new(),
            last_event: history.last_event,
            journal_entries: history.journal_entries,
            calls,
            settled_calls,
            notes: history.notes,
            replayed_notes: history.script_notes,
            log_bytes: 0,
            warnings: history.warnings.iter().cloned().collect(),
            lapses: history.lapses.iter().cloned().collect(),
            failed_calls: failed.map(|call| call.info.index).collect(),
            reported_usage: usage,
            budget: Budget { total: run.limits.max_tokens, spent: history.spent },
        };
        if run.resumed_at.is_some() {
            recorder.emit(Event::Resumed {
                attempt: run.attempt,
                call_count: calls,
                settled_count: settled_calls,
                usage,
            });
        }
        recorder
    }

    pub fn audit(&mut self, policy: &Policy) {
        /// The system's name for the user, which no variable can change.
        static USER: LazyLock<Option<String>> =
            LazyLock::new(|| Some(uzers::get_effective_username()?.to_string_lossy().into_owned()));
        self.emit(Event::Audit {
            user: USER.clone(),
            uid: uzers::get_effective_uid(),
            profile: policy.profile,
            policy_sha256: policy.sha256(),
            policy_files: policy.files.iter().map(|file| file.to_string_lossy().into()).collect(),
        });
    }

    pub fn phase(&mut self, title: String) -> Result<(), WorkflowError> {
        self.script_note(NoteKind::Phase, title, |title| Event::Phase { title })
    }

    pub fn log(&mut self, line: String) -> Result<(), WorkflowError> {
        self.script_note(NoteKind::Log, line, |message| Event::Log { message })
    }

    fn script_note(
        &mut self,
        kind: NoteKind,
        text: String,
        event: fn(String) -> Event,
    ) -> Result<(), WorkflowError> {
        self.log_bytes += text.len() + LINE_OVERHEAD_BYTES;
        let most = self.limits.log_bytes.get();
        if self.log_bytes > most {
            let limit = text::bytes(most);
            let message =
                format!("the script logged more than its limit of {limit} (limits.log_bytes)");
            return Err(WorkflowError::fatal(ErrorCode::ScriptError, message));
        }
        if self.replayed_notes > 0 {
            self.replayed_notes -= 1;
        } else {
            self.note(kind, true, text.clone());
            self.emit(event(text));
        }
        Ok(())
    }

    /// A warning is given once, however often its cause recurs.
    pub fn warn(&mut self, mut message: String) {
        if self.warnings.len() > MOST_WARNINGS || !self.warnings.insert(message.clone()) {
            return;
        }
        if self.warnings.len() > MOST_WARNINGS {
            message =
                format!("there were more than {MOST_WARNINGS} warnings, and the rest are left out");
        }
        self.note(NoteKind::Warning, false, message.clone());
        self.emit(Event::Warning { message });
    }

    /// Records a lapse, and a warning with the same text. Each is stored once, however often a
    /// replay repeats it.
    pub fn lapse(&mut self, kind: LapseKind, message: String) {
        self.add_lapse(Lapse::new(kind, message));
    }

    /// A message that an earlier execution stored as a plain warning does not become a lapse,
    /// because errors stored by older builds have no kind to classify them by.
    pub fn add_lapse(&mut self, lapse: Lapse) {
        let message = lapse.message.clone();
        let is_known = self.warnings.contains(&message)
            || self.lapses.iter().any(|known| known.message == message);
        if self.lapses.len() < Lapse::MOST && !is_known {
            self.note(NoteKind::Lapse, false, serde_json::json!(lapse).to_string());
            self.lapses.insert(lapse);
        }
        self.warn(message);
    }

    pub fn decided(&mut self, decision: Decision) {
        self.emit(Event::Policy { call_index: None, decision });
    }

    pub fn queued(&mut self, call: &Call, site: Option<Position>) {
        self.calls += 1;
        self.changes.push(Change::CallQueued(Box::new(NewCall {
            info: call.info.clone(),
            request: call.request,
            after: call.after,
            identity: call.identity.clone(),
            site: site.map(|at| (at.line, at.column)),
            input: call.to_json(),
        })));
        self.emit(Event::CallQueued { call_index: call.info.index });
    }

    pub fn planned(&mut self, call: &Call) {
        self.changes.push(Change::CallPlanned(call.info.index, call.plan.clone()));
        self.denied(call.info.index, call.plan.denied.clone().map(Into::into));
    }

    /// Records that a call has started, and returns the `seq` of its event. From now on the writer
    /// waits indefinitely for the store, since there may be paid answers to write.
    pub fn started(&mut self, call: &Call) -> u64 {
        self.writer.set_patience(Patience::Endless);
        self.changes.push(Change::CallStarted(call.info.index));
        let (info, index) = (call.info.clone(), call.info.index);
        match &call.work {
            Work::Agent(work) => {
                let prompt = &work.request.prompt.text;
                self.emit(Event::AgentStart { call: info, prompt: Preview::of_text(prompt) });
                self.observe(Observation::Input(index, prompt));
            }
            Work::Tool(work) => {
                let input = &work.call.input;
                self.emit(Event::ToolStart { call: info, input: Preview::of_value(input) });
                self.observe(Observation::Input(index, &input.to_string()));
            }
            Work::Worktree(work) => {
                let input = Preview::of_value(&work.input(&call.access));
                self.emit(Event::ToolStart { call: info, input });
            }
            Work::Checkpoint(_) => {}
        }
        self.last_event
    }

    pub fn progressed(&mut self, news: News) {
        let News { index, spend, presence, session, denied, warnings, events, transcript, .. } =
            news;
        self.changes.push(Change::CallProgress { call: index, spend, presence });
        if !transcript.is_empty() {
            let most_bytes = self.limits.transcript_bytes;
            self.changes.push(Change::Transcript { call: index, entries: transcript, most_bytes });
        }
        self.changes.extend(session.map(|session| Change::CallSession(index, session)));
        self.denied(index, denied);
        warnings.into_iter().for_each(|warning| self.warn(warning));
        events.into_iter().for_each(|event| self.emit(event));
    }

    /// Marks the call as failed if `request` is set. That is the title of a permission request
    /// which was denied because nobody could be asked.
    fn denied(&mut self, call: CallIndex, request: Option<String>) {
        self.failed_calls.extend(request.is_some().then_some(call));
        self.changes.extend(request.map(|title| Change::CallDenied(call, title)));
    }

    /// Reports the whole run's usage, if it has changed.
    pub fn used(&mut self, usage: TokenUsage) {
        if std::mem::replace(&mut self.reported_usage, usage) != usage {
            self.emit(Event::TokenUsage { usage });
        }
    }

    /// Journals a call's outcome, in one transaction with its events.
    pub fn settled(
        &mut self,
        call: &Call,
        entry: &mut JournalEntry,
        Traces { usage, branch, channel }: Traces,
    ) {
        self.settled_calls += 1;
        let has_failed = entry.error.is_some() && entry.source != Source::Script;
        self.failed_calls.extend(has_failed.then_some(call.info.index));
        self.journal(entry);
        let (info, source) = (call.info.clone(), entry.source);
        let json = entry.value.as_deref().map_or("null", String::as_str);
        self.observe(Observation::Result(info.index, json));
        let result = Preview::of_json(json);
        let outcome = match &entry.error {
            None => CallOutcome::Result,
            Some(_) if source == Source::Script => CallOutcome::Null,
            Some(error) if entry.value.is_some() => {
                self.remark(format!("agent \"{}\" failed ({}): {error}", info.label, error.code));
                CallOutcome::Null
            }
            Some(_) => CallOutcome::Error,
        };
        let record = CallRecord {
            index: info.index,
            kind: info.kind,
            hash: call.identity.clone(),
            outcome,
            source,
            reused: entry.reused.is_some(),
            settlement_ordinal: entry.seq,
        };
        if source == Source::HeadlessDefault {
            let (index, label, default) = (info.index, &info.label, &result.text);
            self.warn(format!("nobody answered checkpoint {index} (\"{label}\"), so it took its default: {default}"));
        }
        self.emit(match info.kind {
            CallKind::Checkpoint => Event::Checkpoint {
                call_index: info.index,
                prompt: match &call.work {
                    Work::Checkpoint(asked) => asked.prompt.clone(),
                    _ => info.label,
                },
                decision: result,
                source,
                channel,
            },
            kind => {
                let error = entry.error.as_ref().map(ErrorRecord::from);
                let event = if kind == CallKind::Tool { Event::ToolEnd } else { Event::AgentEnd };
                event(AgentEnd { call: info, result, usage, error, reuse: call.plan.reuse, branch })
            }
        });
        self.emit(Event::CallRecord { record });
    }

    /// Raises the value that `budget.spent()` shows. It never falls.
    pub fn spent(&mut self, tokens: u64) {
        self.budget.spent = self.budget.spent.max(tokens);
    }

    pub fn change(&mut self, change: Change) {
        self.changes.push(change);
    }

    /// Gives the entry its place in the journal.
    pub fn journal(&mut self, entry: &mut JournalEntry) {
        (entry.seq, entry.budget) = (self.journal_entries, self.budget);
        self.journal_entries += 1;
        self.changes.push(Change::Journal(entry.clone()));
    }

    pub fn check_journal_size(&self) -> Result<(), WorkflowError> {
        let most = self.limits.journal_entries.get();
        if self.journal_entries > most {
            let message =
                format!("the run passed its limit of {most} results (limits.journal_entries)");
            return Err(WorkflowError::fatal(ErrorCode::ScriptError, message));
        }
        Ok(())
    }

    pub fn has_failed(&self, call: CallIndex) -> bool {
        self.failed_calls.contains(&call)
    }

    /// The calls that have no outcome.
    pub fn open_calls(&self) -> usize {
        self.calls - self.settled_calls
    }

    /// Hands everything to the store.
    pub async fn save(&mut self, durability: Durability) -> Result<(), StoreError> {
        match self.changes.is_empty() {
            true => Ok(()),
            false => self.writer.write(&mut self.changes, durability).await,
        }
    }

    /// Hands everything to the store, and then to the watcher.
    pub async fn write(&mut self, durability: Durability) -> Result<(), StoreError> {
        self.save(durability).await?;
        self.tell_watcher().await;
        Ok(())
    }

    /// Records how the run ended. If any write has failed, the run is paused whatever the script
    /// did, and a resume continues from what was recorded.
    pub async fn end(mut self, ending: Ending, usage: TokenUsage) -> Result<(), StoreError> {
        self.used(usage);
        let delay = self.writer.delays().borrow().clone();
        delay.inspect(|cause| self.warn(format!("the run had to wait for its store: {cause}")));
        let ending = match self.writer.write(&mut self.changes, Durability::Written).await {
            Ok(()) => ending,
            Err(error) => {
                self.unsent.clear();
                Ending::Paused(error.into())
            }
        };
        self.changes.clear();
        self.emit(match &ending {
            Ending::Completed(json) => {
                let result = Preview::of_json(json.as_deref().unwrap_or("null"));
                let summary = Summary {
                    status: RunStatus::Completed,
                    has_failures: !(self.failed_calls.is_empty() && self.lapses.is_empty()),
                    call_count: self.calls,
                    token_usage: usage,
                    result,
                };
                Event::Complete { summary }
            }
            Ending::Failed(error) => Event::Error { error_record: error.into() },
            Ending::Paused(pause) => Event::Paused(pause.clone()),
            Ending::Stopped => Event::Stopped,
        });
        self.changes.push(Change::End(ending));
        self.writer.clone().close(std::mem::take(&mut self.changes)).await?;
        let _ = tokio::time::timeout(LAST_EVENTS_WAIT, self.tell_watcher()).await;
        Ok(())
    }

    async fn tell_watcher(&mut self) {
        while !self.unsent.is_empty() {
            match self.watcher.reserve().await {
                Ok(permit) => self.unsent.pop_front().map_or((), |event| permit.send(event)),
                Err(_) => self.unsent.clear(),
            }
        }
    }

    fn observe(&self, observation: Observation) {
        if let Some(observer) = &self.observer {
            observer(observation);
        }
    }

    pub fn emit(&mut self, event: Event) {
        self.observe(Observation::Event(&event));
        self.last_event += 1;
        if !self.watcher.is_closed() {
            self.unsent.push_back(event.clone());
        }
        self.changes.push(Change::Event(Box::new(event)));
    }

    /// Adds a line of the engine's to the run's log.
    pub fn remark(&mut self, line: String) {
        self.note(NoteKind::Log, false, line);
    }

    fn note(&mut self, kind: NoteKind, from_script: bool, text: String) {
        self.changes.push(Change::Note { kind, seq: self.notes, from_script, text });
        self.notes += 1;
    }
}
