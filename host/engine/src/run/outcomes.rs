//! Decides what the script is given next. In order of preference:
//!
//! 1. The journal's entries, until the replay is over.
//! 2. The sources of child workflows, whose own calls may then be matched.
//! 3. Refusals, since one often ends the run before anything is spent, and the answers to `cancel()`.
//! 4. One result that is reused, the earliest in its own run's order, or a timer that came before it.
//! 5. A timer's end, or the outcomes of live calls, which start only when there is none of the above.
//!
//! A pause lets the running calls finish. Their outcomes go into the journal, and the script gets
//! them when it is resumed.

use agentprism_calls::worktree::Stay;
use agentprism_calls::{CallEnd, Finished, Lost, Slots, Woken, pause_for};
use agentprism_core::call::{CallKind, Reuse, Source};
use agentprism_core::checkpoint::Headless;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::preview::Preview;
use agentprism_core::run::RunLimits;
use agentprism_core::text::truncate;
use agentprism_core::worktree::WorktreeState;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_store::{Change, Durability, JournalEntry, StoreError};
use serde_json::{Value, json};

use super::calls::{Call, Work};
use super::recorder::Traces;
use super::reuse::{self, Due, Waits};
use super::{Break, Run};

const REPLAY_PAGE: usize = 256;
/// Refusals are instant, so a loop that catches them would never reach the script's CPU limit.
const MOST_REFUSAL_ROUNDS: usize = 2000;
const MOST_ERROR_BYTES: usize = 8192;

impl Run {
    /// Returns the next outcomes for the script. By then they are journaled, or queued to be.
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
        if self.pause.is_none() && !(self.refused.is_empty() && self.ended_cancels.is_empty()) {
            return self.refusals_and_cancels().await;
        }
        self.refusal_rounds = 0;
        loop {
            let (for_timers, for_live_calls) =
                (self.timers.are_running(), !self.executor.is_empty());
            let due =
                self.pause.is_none().then(|| self.reuse.next(Waits { for_timers, for_live_calls }));
            let entries = match due.flatten() {
                Some(due) => Vec::from_iter(self.serve(due).await?),
                None => {
                    let entries = self.live_outcomes().await?;
                    self.reuse.admit(entries)
                }
            };
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
    }

    /// Loads child workflows and checks their args. A request that fails either is refused.
    async fn load_children(&mut self) -> Result<Vec<JournalEntry>, WorkflowError> {
        let mut entries = Vec::new();
        for (request, target, site) in std::mem::take(&mut self.unloaded) {
            match self.sources.answer(target).await {
                Ok((answer, new)) => {
                    if let Some(record) = new {
                        let noted = self.reuse.note_new_child(&record.name);
                        noted.map_err(|divergence| self.diverge(divergence))?;
                        if let Some(files) = &mut self.files {
                            files.leave_out(record.name.as_ref());
                            files.note_imports(&record.imports);
                        }
                        self.recorder.change(Change::Source(record.into()));
                    }
                    entries.push(self.engine_entry(request, json!(answer)));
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

    /// Journals the end of a timer. The script ignores the entry's value.
    fn timer_entry(&mut self, request: u32) -> JournalEntry {
        self.engine_entry(request, json!({"timer": self.intake.timer_name(request)}))
    }

    async fn end_timer(&mut self, request: u32) -> Result<Vec<JournalEntry>, Break> {
        let entry = self.timer_entry(request);
        self.recorder.write(Durability::Queued).await?;
        Ok(vec![entry])
    }

    async fn refusals_and_cancels(&mut self) -> Result<Vec<JournalEntry>, Break> {
        let mut entries = std::mem::take(&mut self.refused);
        self.refusal_rounds += 1;
        if self.refusal_rounds > MOST_REFUSAL_ROUNDS
            && let Some(mut error) = entries.first().and_then(|entry| entry.error.clone())
        {
            error.message.insert_str(0, "the script keeps making a call that is refused: ");
            return Err(error.into());
        }
        entries.iter_mut().for_each(|entry| self.recorder.journal(entry));
        for (request, has_cancelled) in std::mem::take(&mut self.ended_cancels) {
            let outcome = if has_cancelled { "cancelled" } else { "idle" };
            entries.push(self.engine_entry(request, outcome.into()));
        }
        // A resume would produce the same entries, so this write need not be durable.
        self.recorder.write(Durability::Queued).await?;
        Ok(entries)
    }

    /// Returns nothing for a timer that the script has cleared since.
    async fn serve(&mut self, due: Due) -> Result<Option<JournalEntry>, Break> {
        let (seq, mut entry) = match due {
            Due::Diverged(divergence) => return Err(self.diverge(divergence).into()),
            Due::FirstTimer => (None, self.timers.skip().map(|request| self.timer_entry(request))),
            Due::Timer(seq, request) => {
                (Some(seq), self.timers.clear(request).then(|| self.timer_entry(request)))
            }
            Due::Live(seq, entry) => (Some(seq), Some(entry)),
            Due::Earlier(seq, mut call) => (None, Some(self.reuse_outcome(seq, &mut call).await?)),
        };
        if let Some((seq, entry)) = seq.zip(entry.as_mut()) {
            entry.budget = self.earlier_entry(seq).await?.budget;
        }
        // This write need not be durable: a reused outcome is already on disk, and a timer would
        // end again after a resume.
        self.recorder.write(Durability::Queued).await?;
        Ok(entry)
    }

    async fn reuse_outcome(&mut self, seq: usize, call: &mut Call) -> Result<JournalEntry, Break> {
        let JournalEntry { source, value, error, budget, .. } = self.earlier_entry(seq).await?;
        let mut entry = JournalEntry { reused: Some(seq), value, error, ..call.entry(source) };
        if matches!(self.reuse.source(), reuse::Source::Candidates { .. }) {
            self.bring_along(call, &mut entry).await?;
        }
        self.intake.trees.note_end(call.request, call.left(), true);
        // Show the same `budget.spent()` as before, so that a retry takes the same path for as long
        // as it can.
        if matches!(self.reuse.source(), reuse::Source::Candidates { is_retry: true }) {
            self.recorder.spent(budget.spent);
        }
        call.note_recorded_end(entry.error.as_ref());
        self.recorder.planned(call);
        self.recorder.settled(call, &mut entry, Traces::default());
        if matches!(self.reuse.source(), reuse::Source::Baseline(_)) {
            entry.budget = budget;
        }
        Ok(entry)
    }

    async fn earlier_entry(&mut self, seq: usize) -> Result<JournalEntry, Break> {
        let reuse::Source::Baseline(baseline) = self.reuse.source() else {
            let run = self.record.clone();
            return Ok(self.store.read(move |reader| reader.candidate_entry(&run, seq)).await?);
        };
        let baseline = baseline.clone();
        let entry = self.store.read(move |reader| reader.journal(&baseline, seq, 1)).await?.pop();
        let pruned =
            || WorkflowError::fatal(ErrorCode::PersistenceError, "the baseline has been pruned");
        Ok(entry.ok_or_else(pruned)?)
    }

    async fn live_outcomes(&mut self) -> Result<Vec<JournalEntry>, Break> {
        loop {
            self.start_calls().await?;
            let is_idle = self.executor.is_idle();
            if is_idle && !self.timers.are_running() {
                let stuck = "the script waits for a promise that nothing can settle";
                let stuck = || WorkflowError::fatal(ErrorCode::ScriptError, stuck).into();
                return Err(self.pause.take().map_or_else(stuck, Break::Paused));
            }
            let woken = tokio::select! {
                woken = self.executor.wait() => woken,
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
                    self.recorder.used(self.executor.usage());
                    self.recorder.write(Durability::Synced).await?;
                    if let Some(nest) = &self.nest {
                        nest.refresh().await;
                    }
                    self.executor.hold_to_daily_cap(&self.workers.policy).await;
                    if self.pause.is_none() && !entries.is_empty() {
                        return Ok(entries);
                    }
                }
            }
        }
    }

    async fn start_calls(&mut self) -> Result<(), Break> {
        // Check first for a checkpoint that must pause the run, so that no other call starts with
        // it.
        let question = self
            .executor
            .checkpoints()
            .filter(|_| self.record.settings.restarts.is_empty())
            .find_map(|call| match &call.work {
                Work::Checkpoint(asked) if asked.headless == Headless::Pause => {
                    (!self.can_ask && call.advance_answer.is_none()).then(|| pause_for(asked))
                }
                _ => None,
            });
        question.into_iter().for_each(|pause| self.set_pause(pause));
        let concurrency = self.record.limits.concurrency as usize;
        let slots = Slots {
            turns: concurrency,
            tools: concurrency.min(RunLimits::MOST_TOOL_CONCURRENCY as usize),
        };
        // A run that has nothing more to start may finish, whatever it has spent.
        if self.executor.would_start_turn(slots)
            && let Some(pause) = self.executor.reached_cap()
        {
            self.set_pause(pause);
        }
        Ok(self.start(self.pause.is_none().then_some(slots)).await?)
    }

    /// Starts the calls that fit in `slots`. With `None`, it starts only cancelled calls, so that
    /// they get their outcomes.
    pub(super) async fn start(&mut self, slots: Option<Slots>) -> Result<(), StoreError> {
        let mut starting = self.executor.take_startable(slots);
        for call in &mut starting {
            if self.locate(call) {
                self.recorder.planned(call);
            }
        }
        let starts: Vec<_> = starting.iter().map(|call| self.recorder.started(call)).collect();
        // A made-up answer changes no file.
        if let Some(files) = self.files.as_mut().filter(|_| !self.record.mock) {
            let sights = starting.iter().filter_map(|call| Some((call.info.index, call.sight()?)));
            sights.for_each(|(index, sight)| files.note_start(index, sight));
        }
        // Queue the calls' rows first, so that they precede anything that the calls write
        // themselves.
        self.recorder.write(Durability::Queued).await?;
        for (mut call, seq) in starting.into_iter().zip(starts) {
            let job = call.job(self.workers.clone(), seq);
            self.executor.start(call, job);
        }
        Ok(())
    }

    /// Pauses the run. The first pause's reason is kept, unless it is a restart, which would let
    /// the run resume by itself.
    pub(super) fn set_pause(&mut self, pause: Pause) {
        self.pause.take_if(|first| first.reason == PauseReason::Restarting);
        self.pause.get_or_insert(pause);
        self.executor.begin_pause();
        self.timers.freeze();
    }

    /// Records how a call ended. An agent's recoverable failure gives the script `null`. Any other is thrown.
    pub(super) fn conclude(&mut self, finished: Finished<Call>) -> Option<JournalEntry> {
        let Finished { mut call, end, news, stay, channel, lost: _ } = finished;
        let mut branch = None;
        if let Some(Stay { tree, .. }) = &stay {
            let has_work = tree.state == WorktreeState::Kept && tree.changed_files > 0;
            branch = has_work.then(|| tree.branch.clone());
            (call.plan.worktree, call.plan.tip) =
                (Some(tree.id.clone()), Some(tree.commit().to_owned()));
            self.intake.trees.add_record(tree.clone());
        }
        if stay.is_some() || matches!(end, CallEnd::Settled(..)) {
            self.intake.trees.note_end(call.request, call.left(), false);
        }
        let usage = news.usage;
        self.recorder.progressed(news);
        self.files.iter_mut().for_each(|files| files.note_end(call.info.index));
        let (source, result) = match end {
            CallEnd::Settled(source, result) => (source, result),
            CallEnd::Unfinished(pause) => {
                // The checkpoint has been put to a person, so a resume must not take its default.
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
        let left = call.link().and_then(|link| link.end()).map(|end| end.session);
        if let Some(Err(Lost::SessionOpenFailed | Lost::FoundingTurnCancelledBeforeSession)) = left
        {
            self.recorder.change(Change::ForgetSession(call.info.index));
        }
        self.recorder.spent(self.executor.usage().budgeted());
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
        self.recorder.settled(&call, &mut entry, Traces { usage, branch, channel });
        Some(entry)
    }
}
