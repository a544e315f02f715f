//! Matches calls to the results of an earlier attempt, by identity.
//!
//! Only calls that the script has made are matched, so reuse never waits. Their results are then
//! given in the earlier attempt's order, so a script that has not changed takes the same path.
//!
//! Two conversations can ask the same things and get different answers. So a follow-up or a fork is
//! matched only if the turn before it has been given the very result that its candidate went on from.
//!
//! A call in a worktree sees only commits. So it is matched by those, whatever else has changed.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use agentprism_calls::worktree::Site as Place;
use agentprism_core::agent::SessionRef;
use agentprism_core::call::{CallKind, CallState, Reuse};
use agentprism_core::event::Event;
use agentprism_core::isolation::Divergence;
use agentprism_core::{CallIndex, LabelGlob, RunId};
use agentprism_store::{CallPlan, Candidate, JournalEntry, ReusePlan};

use super::{Due, ReusePolicy, Site, Source, Vetted, Waits};
use crate::places::Places;
use crate::run::calls::{AgentWork, Call, Lineage, ToolWork, Work};
use crate::run::identity::have_same_prompt;

pub struct Matcher {
    is_reusing: bool,
    /// The earlier attempt is of the same run, so its script is the same and its sessions are ours.
    is_retry: bool,
    /// A person has named the calls to run again, so those must not take the result of an identical
    /// call.
    is_restart: bool,
    /// The `seq` of every candidate, in order. Timers and the like leave gaps.
    seqs: Vec<usize>,
    /// Whether someone is available to answer checkpoints.
    can_ask: bool,
    rerun: Vec<LabelGlob>,
    vetted: Vetted,
    /// The unused results by identity, oldest call first.
    results: HashMap<String, VecDeque<Candidate>>,
    /// The candidates that have no result, by identity. They explain why a call runs again, and
    /// supply the session to continue.
    others: HashMap<String, Vec<Candidate>>,
    identity_of_label: HashMap<String, String>,
    /// For each call that reuses a turn's result, that turn's id.
    reused_turns: HashMap<CallIndex, String>,
    /// For each live call that the earlier script cancelled, that turn's id. If this script cancels it
    /// too, the conversation is still the same.
    cancelled_before: HashMap<CallIndex, String>,
    cancelled_now: HashSet<CallIndex>,
    /// The ids of the turns that another went on from.
    followed_turns: HashSet<String>,
    /// Matched calls whose results are waiting to be delivered, by their candidate's `seq`.
    held: BTreeMap<usize, Call>,
    reused: usize,
    /// The number of candidates up to and including the furthest one that has been delivered.
    reach: usize,
    /// The number of candidates up to and including the one delivered last. `None` if a live
    /// outcome has been delivered since.
    last_given: Option<usize>,
    /// How many delivered entries were not calls, such as timers.
    gaps: usize,
    /// A result has changed places with a timer or another entry that is not a call.
    is_reordered: bool,
    has_live: bool,
    /// If the earlier attempt's calls changed files: by `seq`, how many of its outcomes came before
    /// each call was made.
    made_after: HashMap<usize, usize>,
    /// The largest value in `made_after` among the results delivered so far.
    latest_made_after: usize,
}

/// Returns the ids of all turns that lead to a turn which reached a session, even through cancelled
/// turns.
fn followed_turns(candidates: &[Candidate]) -> HashSet<String> {
    let before: HashMap<_, _> = candidates
        .iter()
        .filter_map(|old| old.plan.turn.as_ref().zip(old.follows.as_ref()))
        .collect();
    let mut followed = HashSet::new();
    for old in candidates.iter().filter(|old| old.plan.session.is_some()) {
        let mut turn = old.follows.as_ref();
        while let Some(id) = turn.filter(|id| followed.insert((*id).clone())) {
            turn = before.get(id).copied();
        }
    }
    followed
}

impl Matcher {
    pub fn new(
        run: &RunId,
        plan: Option<&ReusePlan>,
        (candidates, vetted): (Vec<Candidate>, Vetted),
        can_ask: bool,
        changed_files: bool,
    ) -> Self {
        let mut matcher = Self {
            is_reusing: plan.is_some(),
            is_retry: plan.is_some_and(|plan| plan.from == *run),
            is_restart: plan.is_some_and(|plan| !plan.restarts.is_empty()),
            can_ask,
            vetted,
            seqs: candidates.iter().map(|candidate| candidate.seq).collect(),
            rerun: plan
                .iter()
                .flat_map(|plan| &plan.rerun)
                .map(|glob| LabelGlob::new(glob))
                .collect(),
            reused_turns: HashMap::new(),
            cancelled_before: HashMap::new(),
            cancelled_now: HashSet::new(),
            followed_turns: followed_turns(&candidates),
            results: HashMap::new(),
            others: HashMap::new(),
            identity_of_label: HashMap::new(),
            held: BTreeMap::new(),
            reused: 0,
            reach: 0,
            last_given: Some(0),
            gaps: 0,
            is_reordered: false,
            has_live: false,
            made_after: HashMap::new(),
            latest_made_after: 0,
        };
        matcher.seqs.sort_unstable();
        for mut candidate in candidates {
            candidate.after = matcher.calls_before(candidate.after);
            if changed_files && !matcher.is_retry {
                matcher.made_after.insert(candidate.seq, candidate.after);
            }
            if candidate.is_used {
                continue;
            }
            let identity = candidate.identity.clone();
            matcher.identity_of_label.entry(candidate.label.clone()).or_insert(identity.clone());
            match candidate.state {
                CallState::Done => {
                    matcher.results.entry(identity).or_default().push_back(candidate)
                }
                _ => matcher.others.entry(identity).or_default().push(candidate),
            }
        }
        matcher
    }

    fn calls_before(&self, seq: usize) -> usize {
        self.seqs.partition_point(|earlier| *earlier < seq)
    }

    /// Whether a retry can end its first timer at once. It can if the earlier attempt had a timer
    /// end at this point, followed by a reusable result. Other runs wait for their timers, because
    /// an edit to the script may have changed them.
    fn may_skip_timer(&self) -> bool {
        let Some(&next) = self.seqs.get(self.reused) else { return false };
        let is_result = || {
            self.held.contains_key(&next)
                || self.results.values().flatten().any(|old| old.seq == next)
        };
        self.is_retry
            && self.lineage() == Lineage::Same(self.reused)
            && next > self.reused + self.gaps
            && is_result()
    }

    /// Whether an edit to the script has moved this call after one that used to follow it, and that
    /// may have changed files. For example, "test, implement" has become "implement, test". The
    /// check is skipped after a live outcome, because a live call can change the order just by
    /// taking time.
    fn is_overtaken(&self, call: &Call, old: &Candidate) -> bool {
        call.lineage != Lineage::Live
            && !call.sees_only_commits()
            && self.calls_before(old.seq) < self.latest_made_after
    }

    /// The id of the earlier attempt's turn that this call corresponds to.
    fn turn_of(&self, call: CallIndex) -> Option<&String> {
        let cancelled =
            || self.cancelled_before.get(&call).filter(|_| self.cancelled_now.contains(&call));
        self.reused_turns.get(&call).or_else(cancelled)
    }

    /// Whether the call is a first turn, or it and `old` continue from the same turn.
    fn is_same_conversation(&self, call: &Call, old: &Candidate) -> bool {
        call.info.follows.is_none_or(|before| {
            old.follows.is_some() && self.turn_of(before) == old.follows.as_ref()
        })
    }

    /// Whether `old` ran in the same worktree family as this call. Always true for a call that is
    /// not in an existing worktree.
    fn is_same_tree(&self, call: &Call, old: &Candidate) -> bool {
        let family = old.plan.worktree.as_ref().and_then(|id| self.vetted.families.get(id));
        !matches!(call.access.site, Place::In(_)) || family == call.family.as_ref()
    }

    /// A retry ignores where a revision now points, since the run's own later steps may have moved it.
    fn has_same_commits(&self, call: &Call, old: &Candidate) -> bool {
        old.plan.base == call.plan.base || self.is_retry && call.starts_from_revisions()
    }

    fn claim(&mut self, call: &mut Call, by_label: bool) -> Option<usize> {
        let forced = self.forced(call);
        // In a retry, a call that failed must not take the result of an identical call that was
        // made after later outcomes.
        let mut own = self.others.get(&call.identity).into_iter().flatten();
        let own = own.find(|old| self.is_retry && !by_label && old.label == call.info.label);
        let latest = own.map_or(usize::MAX, |failed| self.calls_before(failed.seq) + 1);
        let fits = |old: &Candidate| match &call.work {
            // A person's answer depended on everything before it, so it is reused only after the
            // same outcomes. A default is not a person's answer, so it is reused only if the
            // checkpoint would take the same default now.
            Work::Checkpoint(asked) => {
                let comes_to_the_same = match &call.advance_answer {
                    Some(given) if old.took_default || !self.is_retry => {
                        !old.took_default && old.decision.as_ref() == Some(&given.value)
                    }
                    _ if old.took_default => {
                        (self.is_retry || !self.can_ask) && asked.unattended() == old.decision
                    }
                    _ => true,
                };
                comes_to_the_same && call.lineage == Lineage::Same(old.after)
            }
            // A tool costs nothing to run again, and may read files that are not tracked, such as
            // ignored ones. So its result is reused only after the same outcomes.
            Work::Tool(_) if !call.sees_only_commits() => call.lineage == Lineage::Same(old.after),
            // The worktree must match as well as the commits, because another worktree may have had
            // a different `setup`.
            Work::Tool(_) | Work::Worktree(_) => {
                self.has_same_commits(call, old) && self.is_same_tree(call, old)
            }
            Work::Agent(_) => {
                self.has_same_commits(call, old)
                    && (!self.is_retry || self.is_same_tree(call, old))
                    && old.after <= latest
                    && self.is_same_conversation(call, old)
                    && !self.is_overtaken(call, old)
            }
        };
        let results = self.results.get(&call.identity).into_iter().flatten().enumerate();
        let fitting = results.filter(|(_, old)| {
            (!by_label || old.label == call.info.label)
                && !self.vetted.gone.contains(&old.seq)
                && fits(old)
        });
        let best = fitting.min_by_key(|(_, old)| self.distance(call, old));
        if forced.is_none() && self.is_restarted(call, best.map(|(_, old)| old)) {
            call.plan.reuse = Some(self.explain(call));
            return None;
        }
        let position = best.map(|(at, _)| at);
        let found = position.and_then(|at| self.results.get_mut(&call.identity)?.remove(at));
        // A call that must run again still uses up its old result, so that no identical call takes
        // it.
        if let Some(reason) = forced {
            let mut equals =
                found.iter().chain(self.results.get(&call.identity).into_iter().flatten());
            let was_answered =
                equals.any(|old| old.kind == CallKind::Checkpoint && !old.took_default);
            call.plan.reuse = Some(if was_answered { Reuse::EarlierChange } else { reason });
            return None;
        }
        let old = found?;
        if call.sees_other_files {
            call.plan.reuse = Some(Reuse::FilesChanged);
            return None;
        }
        let reuse = Some(if call.lineage == Lineage::Live {
            Reuse::ReusedAfterLive
        } else {
            Reuse::Reused
        });
        self.reused_turns.extend(old.plan.turn.clone().map(|turn| (call.info.index, turn)));
        call.plan = CallPlan { reuse, ..old.plan };
        Some(old.seq)
    }

    /// Ranks candidates with the same identity. The call corresponds to the one with the smallest
    /// distance. A restart changes the order of calls, so it prefers a candidate that was made
    /// after the same outcome.
    fn distance(&self, call: &Call, old: &Candidate) -> (bool, bool, usize) {
        let has_other_cause = self.is_restart && self.last_given != Some(old.after);
        (!self.is_same_tree(call, old), has_other_cause, old.call)
    }

    /// Whether, in a restart, the call corresponds to a candidate with no result, rather than to
    /// `result`, an identical call that succeeded.
    fn is_restarted(&self, call: &Call, result: Option<&Candidate>) -> bool {
        let is_own = |old: &Candidate| {
            old.label == call.info.label
                && self.is_same_conversation(call, old)
                && self.is_same_tree(call, old)
                && result
                    .is_none_or(|result| self.distance(call, old) < self.distance(call, result))
        };
        self.is_restart
            && call.info.kind == CallKind::Agent
            && self.others.get(&call.identity).into_iter().flatten().any(is_own)
    }

    fn forced(&self, call: &Call) -> Option<Reuse> {
        match &call.work {
            // A retry ignores `reuse: false`, because it is the same run and its finished calls
            // stay finished.
            Work::Agent(AgentWork { may_reuse: false, .. })
            | Work::Tool(ToolWork { may_reuse: false, .. })
                if !self.is_retry =>
            {
                Some(Reuse::OptedOut)
            }
            _ => {
                self.rerun.iter().any(|glob| glob.matches(&call.info.label)).then_some(Reuse::Rerun)
            }
        }
    }

    /// Returns why the call is not reused. In a retry, a call that was unfinished also takes over
    /// its old session and worktree. So does a follow-up or fork that failed, unless another turn
    /// has continued from it.
    fn explain(&mut self, call: &mut Call) -> Reuse {
        let others = self.others.get(&call.identity).into_iter().flatten().enumerate();
        let others = others.filter(|(_, old)| self.is_same_conversation(call, old));
        let found = others
            .min_by_key(|(_, old)| {
                (
                    !self.is_same_tree(call, old),
                    old.label != call.info.label,
                    self.distance(call, old),
                )
            })
            .map(|(at, _)| at);
        if let Some(old) =
            found.and_then(|at| Some(self.others.get_mut(&call.identity)?.remove(at)))
        {
            let cancelled = old.plan.turn.clone().filter(|_| old.was_cancelled);
            self.cancelled_before.extend(cancelled.map(|turn| (call.info.index, turn)));
            let has_failed = old.state == CallState::Failed;
            let is_last =
                old.plan.turn.as_ref().is_some_and(|id| !self.followed_turns.contains(id));
            let is_in_place = match &call.access.site {
                Place::In(tree) => {
                    tree.id == old.plan.worktree && self.has_same_commits(call, &old)
                }
                Place::New(_) | Place::Nowhere => self.has_same_commits(call, &old),
            };
            if self.is_retry && is_in_place && (!has_failed || old.follows.is_some() && is_last) {
                let base = old.plan.base.or(call.plan.base.take());
                call.plan = CallPlan { turn: None, base, ..old.plan };
                call.answer = old.answer.map(Box::new);
                // Forget the failed turn's task, or an agent that can report its last turn's
                // outcome would return the same answer again.
                call.plan
                    .session
                    .iter_mut()
                    .filter(|_| has_failed)
                    .for_each(SessionRef::forget_task);
            }
            return if has_failed { Reuse::FailedBefore } else { Reuse::UnfinishedBefore };
        }
        if call.info.follows.is_some_and(|before| self.turn_of(before).is_none()) {
            return Reuse::EarlierChange;
        }
        match (self.results.get(&call.identity), self.identity_of_label.get(&call.info.label)) {
            (Some(results), _) if results.is_empty() => Reuse::AlreadyUsed,
            (Some(results), _)
                if results.iter().any(|old| {
                    self.vetted.gone.contains(&old.seq) && self.has_same_commits(call, old)
                }) =>
            {
                Reuse::WorkGone
            }
            (Some(results), _) if results.iter().all(|old| old.took_default) => {
                Reuse::UnansweredBefore
            }
            (Some(results), _)
                if call.sees_other_files
                    || call.info.kind == CallKind::Agent
                        && results.iter().all(|old| self.is_overtaken(call, old)) =>
            {
                Reuse::FilesChanged
            }
            (Some(results), _)
                if call.info.kind != CallKind::Agent && !call.sees_only_commits()
                    || !results.iter().any(|old| self.is_same_conversation(call, old)) =>
            {
                Reuse::EarlierChange
            }
            (Some(_), _) => Reuse::BaseChanged,
            (None, Some(old)) if have_same_prompt(old, &call.identity) => Reuse::OptionsChanged,
            (None, Some(_)) => Reuse::PromptChanged,
            (None, None) => Reuse::New,
        }
    }
}

impl ReusePolicy for Matcher {
    fn source(&self) -> Source<'_> {
        Source::Candidates { is_retry: self.is_retry }
    }

    fn note_call(
        &mut self,
        call: &mut Call,
        _: Site,
        _: &Places,
    ) -> Result<Option<Event>, Divergence> {
        // An earlier execution of this attempt may have matched it.
        self.reused_turns.extend(call.plan.turn.clone().map(|turn| (call.info.index, turn)));
        Ok(None)
    }

    fn note_cancelled(&mut self, call: CallIndex) {
        self.cancelled_now.insert(call);
    }

    fn note_delivered(&mut self, entry: &JournalEntry) {
        match entry.reused {
            Some(seq) => {
                let before = self.calls_before(seq);
                (self.reused, self.reach) = (self.reused + 1, self.reach.max(before + 1));
                self.last_given = Some(before + 1);
                self.is_reordered |= seq - before != self.gaps;
                let made_after = self.made_after.get(&seq).copied().unwrap_or(0);
                self.latest_made_after = self.latest_made_after.max(made_after);
            }
            None if entry.call.is_some() => (self.has_live, self.last_given) = (true, None),
            None => self.gaps += 1,
        }
    }

    fn lineage(&self) -> Lineage {
        match self.has_live {
            true => Lineage::Live,
            false if self.reach == self.reused && !self.is_reordered => Lineage::Same(self.reused),
            false => Lineage::Altered,
        }
    }

    fn compares_commits(&self) -> bool {
        self.is_reusing
    }

    fn has_result_for(&self, call: &Call) -> bool {
        self.results.get(&call.identity).is_some_and(|results| !results.is_empty())
    }

    /// Among identical calls, a candidate with the same label is preferred, and then the oldest. A
    /// turn is matched after the turn that it continues.
    fn plan(&mut self, calls: Vec<Call>) -> Vec<Call> {
        if !self.is_reusing {
            return calls;
        }
        let (mut depths, mut waves) = (HashMap::new(), Vec::<Vec<_>>::new());
        for call in calls {
            let depth = call.info.follows.and_then(|turn| depths.get(&turn)).map_or(0, |d| d + 1);
            depths.insert(call.info.index, depth);
            waves.resize_with(waves.len().max(depth + 1), Vec::new);
            waves[depth].push((call, None));
        }
        let mut live = Vec::new();
        for mut wave in waves {
            for by_label in [true, false] {
                for (call, seq) in wave.iter_mut().filter(|(call, _)| call.plan.reuse.is_none()) {
                    *seq = self.claim(call, by_label);
                }
            }
            for (mut call, seq) in wave {
                if call.plan.reuse.is_none() {
                    call.plan.reuse = Some(self.explain(&mut call));
                }
                match seq {
                    Some(seq) => drop(self.held.insert(seq, call)),
                    None => live.push(call),
                }
            }
        }
        live.sort_by_key(|call| call.info.index);
        live
    }

    fn next(&mut self, Waits { for_timers, for_live_calls }: Waits) -> Option<Due> {
        if for_timers && !for_live_calls && self.may_skip_timer() {
            return Some(Due::FirstTimer);
        }
        self.held.pop_first().map(|(seq, call)| Due::Earlier(seq, call.into()))
    }
}
