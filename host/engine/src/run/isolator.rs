//! Holds an isolation's script to its baseline.
//!
//! Each call is matched to one of the baseline's, and outcomes are given in the baseline's order,
//! with a live call's in the place of its old one. So the script does exactly what it did until it
//! has a new answer. After that, a call is served only if it is plain which old one it stands for.
//! Any other ends the run, so nothing more is served or spent.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use agentprism_core::call::Reuse;
use agentprism_core::event::Event;
use agentprism_core::isolation::{Divergence, DivergenceKind as Kind, Mode};
use agentprism_core::{CallIndex, ErrorCode, WorkflowError};
use agentprism_sandbox::script::Position;
use agentprism_store::{Durability, JournalEntry, Recording, RunRecord};
use serde_json::Value;

use super::calls::{Call, Work};
use super::{Break, Run};
use crate::places::Places;
use crate::routing::Route;

type Site = Option<(u32, u32)>;

pub struct LiveCall {
    /// All that the baseline asked.
    pub input: Value,
    pub route: Option<Route>,
}

pub struct Isolator {
    baseline: RunRecord,
    recording: Recording,
    targets: HashMap<CallIndex, LiveCall>,
    /// The indexes of the recorded calls that nothing has matched, by identity and oldest first.
    unused: HashMap<(Site, String), VecDeque<usize>>,
    /// What the script waits for, by the place of its outcome in the baseline's journal.
    line: BTreeMap<usize, Slot>,
    /// The live calls that have finished, by request.
    finished: HashMap<u32, JournalEntry>,
    /// The script has made a call that the baseline never finished.
    has_unanswered: bool,
}

enum Slot {
    Served(Box<Call>),
    Live(u32),
    Timer(u32),
}

impl Isolator {
    pub fn new(
        baseline: RunRecord,
        recording: Recording,
        targets: HashMap<CallIndex, LiveCall>,
    ) -> Self {
        let mut unused: HashMap<_, VecDeque<_>> = HashMap::new();
        for (index, call) in recording.calls.iter().enumerate() {
            unused.entry((call.site, call.record.identity.clone())).or_default().push_back(index);
        }
        let (line, finished) = Default::default();
        Self { baseline, recording, targets, unused, line, finished, has_unanswered: false }
    }

    /// One that did not end in the baseline ends only when nothing else can happen.
    pub fn note_timer(&mut self, request: u32, name: &str) {
        if let Some(seq) = self.recording.timers.get(name) {
            self.line.insert(*seq, Slot::Timer(request));
        }
    }

    /// Returns the index of the recorded call that this one stands for.
    fn claim(&mut self, call: &Call, site: Site) -> Result<usize, (Kind, &'static str)> {
        let calls = &self.recording.calls;
        let key = (site, call.identity.clone());
        let has_label = |old: &usize| calls[*old].record.info.label == call.info.label;
        let is_repeat = self.unused.contains_key(&key);
        let mut equal = self.unused.get_mut(&key);
        if let Some(index) =
            equal.as_mut().and_then(|equal| equal.remove(equal.iter().position(has_label)?))
        {
            return Ok(index);
        }
        let at_site = |old: &usize| {
            calls[*old].site == site && calls[*old].record.info.kind == call.info.kind
        };
        let mut candidates: Vec<_> = (0..calls.len()).filter(at_site).collect();
        // A label that the engine made up only counts the calls, so it proves nothing.
        let is_named = !call.info.label.ends_with(&format!("agent {}", call.info.index.0 + 1));
        if is_named && candidates.iter().any(has_label) {
            candidates.retain(has_label);
        } else if let Some(index) = equal.and_then(VecDeque::pop_front) {
            return Ok(index);
        }
        let index = match candidates[..] {
            [] => return Err((Kind::UnrecordedCall, "is one that the baseline never made")),
            [index] => index,
            _ if is_repeat => {
                return Err((Kind::IdentityReexecuted, "is made more often than in the baseline"));
            }
            _ => {
                let problem = "has changed, and could be any of several that the baseline made there. Give each its own label";
                return Err((Kind::AmbiguousPath, problem));
            }
        };
        let is_target = self.targets.contains_key(&calls[index].record.info.index);
        let equal = self.unused.entry((site, calls[index].record.identity.clone())).or_default();
        let was_unused =
            equal.iter().position(|old| *old == index).and_then(|at| equal.remove(at)).is_some();
        match (is_target, was_unused) {
            (false, true) => Ok(index),
            (false, false) => {
                Err((Kind::IdentityReexecuted, "is made more often than in the baseline"))
            }
            (true, true) => Err((
                Kind::DependentOrDriftedTarget,
                "is a target, and another's new answer has changed what it asks",
            )),
            (true, false) => Err((Kind::TargetSiteReexecuted, "would run a target again")),
        }
    }

    /// Gives the call its place in line. A target gets its new model.
    fn place(
        &mut self,
        call: &mut Call,
        site: Site,
        places: &Places,
    ) -> Result<(Mode, Event), (Kind, &'static str)> {
        let index = self.claim(call, site)?;
        let old = &self.recording.calls[index];
        let (recorded_index, hash_matched) =
            (old.record.info.index, old.record.identity == call.identity);
        let (mode, slot) = match self.targets.get(&recorded_index) {
            Some(LiveCall { input, route }) => {
                if !call.work.to_json().parse().is_ok_and(|asked: Value| asked == *input) {
                    return Err((
                        Kind::TargetInputsDrift,
                        "is a target, and its label, phase or options have changed",
                    ));
                }
                route.iter().for_each(|route| reroute(call, route, places));
                (Mode::LiveTarget, Slot::Live(call.request))
            }
            None => {
                call.plan.reuse =
                    Some(if hash_matched { Reuse::Reused } else { Reuse::ReusedAfterLive });
                (Mode::Served, Slot::Served(Box::new(call.clone())))
            }
        };
        self.has_unanswered |= old.seq.is_none();
        self.line.extend(old.seq.map(|seq| (seq, slot)));
        Ok((
            mode,
            Event::CallMatched { call_index: call.info.index, recorded_index, mode, hash_matched },
        ))
    }
}

/// Nothing stands in for the model that is being tried.
fn reroute(call: &mut Call, Route { backend, model }: &Route, places: &Places) {
    if let Work::Agent(work) = &mut call.work {
        let asked = Arc::make_mut(&mut work.call);
        (asked.setup.backend, asked.setup.model) = (backend.clone(), model.clone());
        (asked.routing.fallback, work.fallback) = (None, None);
    }
    (call.info.backend, call.info.model) = (Some(backend.clone()), model.clone());
    call.identity = call.work.identity(places);
}

impl Run {
    pub(super) fn isolate(
        &mut self,
        isolator: &mut Isolator,
        mut call: Call,
        site: Option<Position>,
    ) -> Result<(), WorkflowError> {
        let (mode, matched) = isolator
            .place(&mut call, site.map(|at| (at.line, at.column)), &self.intake.places)
            .map_err(|(kind, problem)| {
                let error =
                    self.diverge(kind, format!("the call \"{}\" {problem}", call.info.label));
                error.at(self.sources.at(site).locate(site))
            })?;
        self.recorder.queued(&call, site);
        self.recorder.emit(matched);
        if mode == Mode::LiveTarget {
            self.scheduler.enqueue(call);
        }
        Ok(())
    }

    pub(super) fn diverge(&mut self, kind: Kind, detail: String) -> WorkflowError {
        let divergence = Divergence { kind, detail };
        let error = WorkflowError::fatal(ErrorCode::ReplayDivergence, divergence.to_string());
        self.recorder.emit(Event::Diverged(divergence));
        error
    }

    /// A live call starts only when its outcome is the next, or beside one whose outcome is.
    pub(super) async fn isolated_outcomes(
        &mut self,
        isolator: &mut Isolator,
    ) -> Result<Vec<JournalEntry>, Break> {
        while self.pause.is_none()
            && let Some((seq, slot)) = isolator.line.pop_first()
        {
            let old = self.recorded_entry(&isolator.baseline, seq).await?;
            let entry = match slot {
                Slot::Timer(request) if !self.timers.clear(request) => continue,
                Slot::Timer(request) => self.timer_entry(request),
                Slot::Served(call) => {
                    let (error, value) = (old.error, old.value);
                    let mut entry =
                        JournalEntry { reused: Some(seq), error, value, ..call.entry(old.source) };
                    self.recorder.planned(&call);
                    self.recorder.settled(&call, &mut entry, Default::default());
                    entry
                }
                Slot::Live(request) => loop {
                    if let Some(entry) = isolator.finished.remove(&request) {
                        break entry;
                    }
                    let entries = self.live_outcomes().await?;
                    isolator
                        .finished
                        .extend(entries.into_iter().map(|entry| (entry.request, entry)));
                },
            };
            self.recorder.write(Durability::Queued).await?;
            // What `budget` shows is held fixed too.
            return Ok(vec![JournalEntry { budget: old.budget, ..entry }]);
        }
        if isolator.has_unanswered && self.pause.is_none() && !self.timers.are_running() {
            let detail = "the script waits for a call that the baseline never finished".to_owned();
            return Err(self.diverge(Kind::UnrecordedCall, detail).into());
        }
        self.live_outcomes().await
    }

    async fn recorded_entry(
        &mut self,
        baseline: &RunRecord,
        seq: usize,
    ) -> Result<JournalEntry, Break> {
        let run = baseline.clone();
        let entry = self.store.read(move |reader| reader.journal(&run, seq, 1)).await?.pop();
        Ok(entry.ok_or_else(|| {
            WorkflowError::fatal(ErrorCode::PersistenceError, "the baseline has been pruned")
        })?)
    }
}
