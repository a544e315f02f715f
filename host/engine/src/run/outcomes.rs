//! Decides what the script is given next. In order of preference:
//!
//! 1. The journal's entries, until the replay is over.
//! 2. The sources of child workflows, whose own calls may then be matched.
//! 3. Refusals, since one often ends the run before anything is spent.
//! 4. One result that is reused, the earliest in its own run's order, or a timer that came before it.
//! 5. A timer's end, or the outcomes of live calls, which start only when there is none of the above.
//!
//! A pause lets the running calls finish. Their outcomes go into the journal, and the script gets
//! them when it is resumed.

use agentprism_core::call::{CallKind, Reuse, Source};
use agentprism_core::isolation::DivergenceKind;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::preview::Preview;
use agentprism_core::run::Control;
use agentprism_core::text::truncate;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_store::{Change, Durability, JournalEntry};
use serde_json::{Value, json};

use super::attempts::CallEnd;
use super::calls::Call;
use super::recorder::Traces;
use super::scheduler::{Finished, Woken};
use super::sources::Loaded;
use super::{Break, Run};

const REPLAY_PAGE: usize = 256;
/// Refusals cost no time, so a loop that catches them would never meet the limit on computing.
const MOST_REFUSAL_ROUNDS: usize = 2000;
const MOST_ERROR_BYTES: usize = 8192;

impl Run {
    /// They are in the journal, or in line for it, when this returns.
    pub(super) async fn next_outcomes(&mut self) -> Result<Vec<JournalEntry>, Break> {
        if self.delivered < self.replay_length {
            let (run, from) = (self.record.clone(), self.delivered);
            let count = REPLAY_PAGE.min(self.replay_length - from);
            let page = self.store.read(move |reader| reader.journal(&run, from, count)).await?;
            if page.is_empty() {
                return Err(WorkflowError::fatal(
                    ErrorCode::PersistenceError,
                    "the journal is gone",
                )
                .into());
            }
            return Ok(page);
        }
        self.recorder.check_journal_size()?;
        self.plan_fresh_calls().await;
        while let Ok(control) = self.controls.try_recv() {
            self.obey(control);
        }
        let loaded = if self.pause.is_none() { self.load_children().await? } else { Vec::new() };
        if !loaded.is_empty() {
            self.recorder.write(Durability::Queued).await?;
            return Ok(loaded);
        }
        if self.pause.is_none() && !self.refused.is_empty() {
            return self.refusals().await;
        }
        self.refusal_rounds = 0;
        if let Some(mut isolator) = self.isolator.take() {
            let outcomes = self.isolated_outcomes(&mut isolator).await;
            self.isolator = Some(isolator);
            return outcomes;
        }
        if self.timers.are_running()
            && self.scheduler.is_empty()
            && self.matcher.may_skip_timer()
            && let Some(request) = self.timers.skip()
        {
            return self.end_timer(request).await;
        }
        if self.pause.is_none()
            && let Some((seq, call)) = self.matcher.next()
        {
            return Ok(vec![self.reuse(seq, call).await?]);
        }
        self.live_outcomes().await
    }

    /// One that cannot be loaded is refused.
    async fn load_children(&mut self) -> Result<Vec<JournalEntry>, WorkflowError> {
        let mut entries = Vec::new();
        for (request, target, site) in std::mem::take(&mut self.unloaded) {
            match self.sources.load(target).await {
                Ok((_, Some(child))) if self.isolator.is_some() => {
                    let detail =
                        format!("the baseline never started the child workflow {}", child.name);
                    return Err(self.diverge(DivergenceKind::NestedWorkflowCall, detail));
                }
                Ok((source, new)) => {
                    if let Some(record) = new {
                        self.files
                            .iter_mut()
                            .for_each(|files| files.leave_out(record.name.as_ref()));
                        self.recorder.change(Change::Source(record.into()));
                    }
                    entries.push(self.engine_entry(request, json!(Loaded { source })));
                }
                Err(error) => {
                    let place = error
                        .location
                        .as_ref()
                        .map(|place| format!("{place}: "))
                        .unwrap_or_default();
                    let refusal = WorkflowError::invalid(format!("workflow(): {place}{error}"));
                    self.refuse(request, WorkflowError { kind: error.kind, ..refusal }, site);
                }
            }
        }
        Ok(entries)
    }

    fn engine_entry(&mut self, request: u32, value: Value) -> JournalEntry {
        let mut entry = JournalEntry::new(request, None, Source::Engine);
        entry.value = Some(value.to_string().into());
        self.recorder.journal(&mut entry);
        entry
    }

    /// The script ignores its value.
    pub(super) fn timer_entry(&mut self, request: u32) -> JournalEntry {
        self.engine_entry(request, json!({"timer": self.intake.timer_name(request)}))
    }

    async fn end_timer(&mut self, request: u32) -> Result<Vec<JournalEntry>, Break> {
        let entry = self.timer_entry(request);
        self.recorder.write(Durability::Queued).await?;
        Ok(vec![entry])
    }

    async fn refusals(&mut self) -> Result<Vec<JournalEntry>, Break> {
        let mut entries = std::mem::take(&mut self.refused);
        self.refusal_rounds += 1;
        if self.refusal_rounds > MOST_REFUSAL_ROUNDS
            && let Some(mut error) = entries[0].error.clone()
        {
            error.message.insert_str(0, "the script keeps making a call that is refused: ");
            return Err(error.into());
        }
        entries.iter_mut().for_each(|entry| self.recorder.journal(entry));
        // The same refusal would be given again, so nothing is lost if this write is.
        self.recorder.write(Durability::Queued).await?;
        Ok(entries)
    }

    async fn reuse(&mut self, seq: usize, call: Call) -> Result<JournalEntry, Break> {
        let run = self.record.clone();
        let (value, source, spent) =
            self.store.read(move |reader| reader.candidate_value(&run, seq)).await?;
        let mut entry =
            JournalEntry { reused: Some(seq), value: Some(value.into()), ..call.entry(source) };
        // A retry must take the path that it took before, for as long as it can.
        if self.matcher.is_retry {
            self.recorder.spent(spent);
        }
        self.recorder.planned(&call);
        self.recorder.settled(&call, &mut entry, Traces::default());
        // The value is on disk already, among the candidates.
        self.recorder.write(Durability::Queued).await?;
        Ok(entry)
    }

    pub(super) async fn live_outcomes(&mut self) -> Result<Vec<JournalEntry>, Break> {
        loop {
            self.start_calls().await?;
            let is_idle = self.scheduler.is_idle();
            if is_idle && !self.timers.are_running() {
                let stuck = "the script waits for a promise that nothing can settle";
                let stuck = || WorkflowError::fatal(ErrorCode::ScriptError, stuck).into();
                return Err(self.pause.take().map_or_else(stuck, Break::Paused));
            }
            let woken = tokio::select! {
                woken = self.scheduler.wait() => woken,
                request = self.timers.next(is_idle) => return self.end_timer(request).await,
                Some(control) = self.controls.recv() => {
                    self.obey(control);
                    continue;
                }
            };
            match woken {
                Woken::Progress(all) => {
                    all.into_iter().for_each(|news| self.recorder.progressed(news))
                }
                Woken::Finished(all) => {
                    let entries: Vec<_> =
                        all.into_iter().filter_map(|f| self.conclude(f)).collect();
                    self.recorder.used(self.scheduler.usage());
                    self.recorder.write(Durability::Synced).await?;
                    if self.pause.is_none() && !entries.is_empty() {
                        return Ok(entries);
                    }
                }
            }
        }
    }

    async fn start_calls(&mut self) -> Result<(), Break> {
        if let Some(question) = self.scheduler.durable_question() {
            self.set_pause(Pause::new(PauseReason::CheckpointRequired, question));
        }
        // A run that has nothing more to start may finish, whatever it has spent.
        if self.scheduler.would_start_agent()
            && let Some(cap) = self.record.limits.reached_cap(&self.scheduler.usage())
        {
            self.set_pause(Pause::new(PauseReason::Budget, cap));
        }
        let starting = self.scheduler.take_startable(self.pause.is_some());
        let starts: Vec<_> = starting.iter().map(|call| self.recorder.started(call)).collect();
        // A made-up answer changes no file.
        if let Some(files) = self.files.as_mut().filter(|_| !self.record.mock) {
            let sights = starting.iter().filter_map(|call| Some((call.info.index, call.sight()?)));
            sights.for_each(|(index, sight)| files.note_start(index, sight));
        }
        // A call's own writes must come after its row.
        self.recorder.write(Durability::Queued).await?;
        starting.into_iter().zip(starts).for_each(|(call, seq)| self.scheduler.start(call, seq));
        Ok(())
    }

    fn obey(&mut self, control: Control) {
        match control {
            Control::Pause => {
                self.set_pause(Pause::new(PauseReason::Requested, "a pause was requested"))
            }
            Control::Cancel(index) => self.scheduler.cancel(index),
            Control::Answer { permission_id, permission, channel } => {
                self.scheduler.answer(&permission_id, &permission, channel)
            }
            Control::Decide { call, answer, channel } => {
                self.scheduler.decide(call, answer, channel)
            }
            Control::Denied(denial) => self.recorder.decided(denial),
            Control::Stop => {}
        }
    }

    /// The first reason stands.
    fn set_pause(&mut self, pause: Pause) {
        self.pause.get_or_insert(pause);
        self.scheduler.begin_pause();
        self.timers.freeze();
    }

    /// Records how a call ended. An agent's recoverable failure gives the script `null`. Any other is thrown.
    pub(super) fn conclude(&mut self, finished: Finished) -> Option<JournalEntry> {
        let Finished { mut call, end, news, branch, channel } = finished;
        let usage = news.usage;
        self.recorder.progressed(news);
        self.files.iter_mut().for_each(|files| files.note_end(call.info.index));
        let (source, result) = match end {
            CallEnd::Settled(source, result) => (source, result),
            CallEnd::Unfinished(pause) => {
                // It has been put to a person, so a resume must not take its default.
                if call.takes_default() && !call.was_asked() {
                    call.plan.reuse = Some(Reuse::UnfinishedBefore);
                    self.recorder.planned(&call);
                }
                let why = pause.as_ref().map(|pause| Preview::of_text(&pause.message).text);
                self.recorder.change(Change::CallUnfinished(call.info.index, why));
                pause.into_iter().for_each(|pause| self.set_pause(pause));
                return None;
            }
        };
        self.recorder.spent(self.scheduler.usage().budgeted());
        let mut entry = call.entry(source);
        match result {
            Ok(value) => entry.value = Some(value.to_string().into()),
            Err(mut error) => {
                error.message = truncate(&error.message, MOST_ERROR_BYTES).into_owned();
                let is_null = error.recoverable && call.info.kind != CallKind::Tool;
                entry.value = is_null.then(|| "null".to_owned().into());
                entry.error = Some(error);
            }
        }
        // A rehearsal spends nothing, so it has nothing to save by pausing.
        if let Some(backend) = call.info.backend.as_deref()
            && source == Source::Agent
            && !self.record.mock
            && let Some(pause) = self.streaks.note(backend, entry.error.as_ref())
        {
            self.set_pause(pause);
        }
        let is_unpriced = source == Source::Agent && entry.error.is_none() && usage.cost == 0.0;
        if is_unpriced && self.record.limits.max_cost.is_some() && !self.record.mock {
            let backend = call.info.backend.as_deref().unwrap_or_default();
            self.recorder.warn(format!(
                "backend \"{backend}\" reports no cost, so maxCost cannot limit it. Use maxTokens"
            ));
        }
        self.recorder.settled(&call, &mut entry, Traces { usage, branch, channel });
        Some(entry)
    }
}
