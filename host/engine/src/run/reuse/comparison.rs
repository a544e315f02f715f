//! Checks a comparison's script against its baseline.
//!
//! Each call is matched to one of the baseline's, and outcomes are delivered in the baseline's
//! order. A live call's outcome takes the place of its old one. So the script does exactly what it
//! did before until it gets a new answer. After that, a call is served only if it clearly
//! corresponds to one recorded call. Any other call ends the run, so nothing more is served or
//! spent.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use agentprism_core::CallIndex;
use agentprism_core::agent::Route;
use agentprism_core::call::Reuse;
use agentprism_core::event::Event;
use agentprism_core::isolation::{Divergence, DivergenceKind as Kind, Mode};
use agentprism_store::{CallPlan, JournalEntry, Recording, RunRecord};
use serde_json::Value;

use super::{Due, ReusePolicy, Site, Source, Waits};
use crate::places::Places;
use crate::run::calls::{Call, Work};
use crate::run::identity;
use crate::run::trees::Trees;

pub struct LiveCall {
    /// The call's full input in the baseline.
    pub input: Value,
    pub route: Option<Route>,
}

pub struct Comparison {
    pub baseline: RunRecord,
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

impl Comparison {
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
        // A generated label such as `agent 3` only numbers the calls, so it cannot identify one.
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

    /// Matches the call, and queues it at its position in the baseline's order. A target gets its
    /// new model.
    fn place(
        &mut self,
        call: &mut Call,
        site: Site,
        places: &Places,
    ) -> Result<Event, (Kind, &'static str)> {
        let index = self.claim(call, site)?;
        let old = &self.recording.calls[index];
        let (recorded_index, hash_matched) =
            (old.record.info.index, old.record.identity == call.identity);
        let (mode, slot) = match self.targets.get(&recorded_index) {
            Some(LiveCall { input, route }) => {
                if !call.to_json().parse().is_ok_and(|asked: Value| asked == *input) {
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
                let CallPlan { session, worktree, tip, .. } = old.record.plan.clone();
                call.plan = CallPlan { session, worktree, tip, ..call.plan.clone() };
                (Mode::Served, Slot::Served(Box::new(call.clone())))
            }
        };
        self.has_unanswered |= old.seq.is_none();
        self.line.extend(old.seq.map(|seq| (seq, slot)));
        Ok(Event::CallMatched { call_index: call.info.index, recorded_index, mode, hash_matched })
    }
}

/// Sends the call to the model under comparison, and removes its fallbacks so that no other model
/// can answer.
fn reroute(call: &mut Call, Route { backend, model }: &Route, places: &Places) {
    if let Work::Agent(work) = &mut call.work {
        let asked = Arc::make_mut(&mut work.request);
        (asked.setup.backend, asked.setup.model) = (backend.clone(), model.clone());
        (asked.routing.fallback, work.fallback, work.alternatives) = Default::default();
    }
    (call.info.backend, call.info.model) = (Some(backend.clone()), model.clone());
    call.identity = identity::of((&call.work, &call.access), places, &Trees::default());
}

impl ReusePolicy for Comparison {
    fn source(&self) -> Source<'_> {
        Source::Baseline(&self.baseline)
    }

    fn note_call(
        &mut self,
        call: &mut Call,
        site: Site,
        places: &Places,
    ) -> Result<Option<Event>, Divergence> {
        self.place(call, site, places).map(Some).map_err(|(kind, problem)| Divergence {
            kind,
            detail: format!("the call \"{}\" {problem}", call.info.label),
        })
    }

    /// A timer that did not end in the baseline is not queued, so it ends only when nothing else
    /// can happen.
    fn note_timer(&mut self, request: u32, name: &str) {
        if let Some(seq) = self.recording.timers.get(name) {
            self.line.insert(*seq, Slot::Timer(request));
        }
    }

    fn note_new_child(&self, name: &str) -> Result<(), Divergence> {
        let detail = format!("the baseline never started the child workflow {name}");
        Err(Divergence { kind: Kind::NestedWorkflowCall, detail })
    }

    /// Returns only the targets. `note_call` has already queued the calls that are served from the
    /// baseline.
    fn plan(&mut self, mut calls: Vec<Call>) -> Vec<Call> {
        calls.retain(|call| call.plan.reuse.is_none());
        calls
    }

    /// The run starts live calls only when this returns `None`. So no target is paid for while an
    /// outcome that preceded it in the baseline could still make the script diverge.
    fn next(&mut self, waits: Waits) -> Option<Due> {
        let Some(first) = self.line.first_entry() else {
            let detail = "the script waits for a call that the baseline never finished".to_owned();
            let stuck = Due::Diverged(Divergence { kind: Kind::UnrecordedCall, detail });
            return (self.has_unanswered && !waits.for_timers).then_some(stuck);
        };
        if matches!(first.get(), Slot::Live(request) if !self.finished.contains_key(request)) {
            return None;
        }
        Some(match first.remove_entry() {
            (seq, Slot::Served(call)) => Due::Earlier(seq, call),
            (seq, Slot::Timer(request)) => Due::Timer(seq, request),
            (seq, Slot::Live(request)) => Due::Live(seq, self.finished.remove(&request)?),
        })
    }

    fn admit(&mut self, entries: Vec<JournalEntry>) -> Vec<JournalEntry> {
        let (of_calls, of_timers): (Vec<_>, _) =
            entries.into_iter().partition(|e| e.call.is_some());
        self.finished.extend(of_calls.into_iter().map(|entry| (entry.request, entry)));
        of_timers
    }
}
