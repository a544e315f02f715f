//! Tells the store and the watcher what happens in a run, in batches and within the limits.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use agentprism_core::config::Limits;
use agentprism_core::run::{CallInfo, Ending, RunEvent, TokenUsage};
use agentprism_core::{CallIndex, ErrorCode, WorkflowError, text};
use agentprism_store::{Change, JournalEntry, NoteKind, RunWriter, StoreError};
use tokio::sync::mpsc;

use super::requests::Call;

const MOST_WARNINGS: usize = 200;
/// What a line counts for beyond its text, so that empty lines meet the limit too.
const LINE_OVERHEAD_BYTES: usize = 64;
/// How long a watcher that has stopped reading can delay the end of a run.
const LAST_EVENTS_WAIT: Duration = Duration::from_secs(2);

pub struct Recorder {
    writer: RunWriter,
    watcher: mpsc::Sender<RunEvent>,
    limits: Limits,
    changes: Vec<Change>,
    events: VecDeque<RunEvent>,
    journal_entries: usize,
    notes: usize,
    log_bytes: usize,
    warnings: HashSet<String>,
}

impl Recorder {
    pub fn new(writer: RunWriter, watcher: mpsc::Sender<RunEvent>, limits: Limits) -> Self {
        Self {
            writer,
            watcher,
            limits,
            changes: Vec::new(),
            events: VecDeque::new(),
            journal_entries: 0,
            notes: 0,
            log_bytes: 0,
            warnings: HashSet::new(),
        }
    }

    pub fn phase(&mut self, title: String) -> Result<(), WorkflowError> {
        self.count_as_log(&title)?;
        self.note(NoteKind::Phase, title.clone());
        self.events.push_back(RunEvent::Phase(title));
        Ok(())
    }

    pub fn log(&mut self, line: String) -> Result<(), WorkflowError> {
        self.count_as_log(&line)?;
        self.note(NoteKind::Log, line.clone());
        self.events.push_back(RunEvent::Log(line));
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
        self.note(NoteKind::Warning, message.clone());
        self.events.push_back(RunEvent::Warning(message));
    }

    pub fn queued(&mut self, call: &Call) {
        let site = call.site.map(|at| (at.line, at.column));
        let (info, call) = (call.info.clone(), call.agent_call.clone());
        self.events.push_back(RunEvent::CallQueued(info.index));
        self.changes.push(Change::CallQueued { info, call, site });
    }

    pub fn started(&mut self, call: &CallInfo) {
        self.changes.push(Change::CallStarted(call.index));
        self.events.push_back(RunEvent::CallStarted(call.clone()));
    }

    pub fn progressed(&mut self, index: CallIndex, activity: Option<String>, usage: TokenUsage) {
        if usage != TokenUsage::default() {
            self.changes.push(Change::CallUsed(index, usage));
        }
        self.events.push_back(RunEvent::CallProgress { index, activity, usage });
    }

    pub fn ended(&mut self, call: &CallInfo, error: Option<&WorkflowError>, usage: TokenUsage) {
        if let Some(error) = error.filter(|error| error.recoverable) {
            let line = format!("agent \"{}\" failed ({}): {error}", call.label, error.code);
            self.note(NoteKind::Log, line);
        }
        self.changes.push(Change::CallUsed(call.index, usage));
        self.events.push_back(RunEvent::CallEnded {
            call: call.clone(),
            error: error.cloned(),
            usage,
        });
    }

    /// Gives the entry its place in the journal.
    pub fn journal(&mut self, entry: &mut JournalEntry) {
        entry.seq = self.journal_entries;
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

    /// Hands everything on, without waiting for the disk.
    pub async fn flush(&mut self) -> Result<(), StoreError> {
        if !self.changes.is_empty() {
            self.writer.append(&mut self.changes).await?;
        }
        self.tell_watcher().await;
        Ok(())
    }

    /// Hands everything on, and waits until it is durable.
    pub async fn commit(&mut self) -> Result<(), StoreError> {
        self.writer.commit(&mut self.changes).await?;
        self.tell_watcher().await;
        Ok(())
    }

    pub async fn end(mut self, ending: Ending) -> Result<(), StoreError> {
        let ending = match self.writer.commit(&mut self.changes).await {
            Ok(()) => ending,
            Err(error) => Ending::Failed(error.into()),
        };
        let _ = tokio::time::timeout(LAST_EVENTS_WAIT, self.tell_watcher()).await;
        self.writer.end(ending).await
    }

    async fn tell_watcher(&mut self) {
        while !self.events.is_empty() {
            match self.watcher.reserve().await {
                Ok(permit) => self.events.pop_front().map_or((), |event| permit.send(event)),
                Err(_) => self.events.clear(),
            }
        }
    }

    fn note(&mut self, kind: NoteKind, text: String) {
        self.changes.push(Change::Note { kind, seq: self.notes, text });
        self.notes += 1;
    }

    fn count_as_log(&mut self, line: &str) -> Result<(), WorkflowError> {
        self.log_bytes += line.len() + LINE_OVERHEAD_BYTES;
        let most = self.limits.log_bytes.get();
        if self.log_bytes > most {
            let limit = text::bytes(most);
            let message =
                format!("the script logged more than its limit of {limit} (limits.log_bytes)");
            return Err(WorkflowError::fatal(ErrorCode::ScriptError, message));
        }
        Ok(())
    }
}
