//! Decides which calls start. It holds no task and reads no clock.
//!
//! Calls start oldest first, a limited number at a time. Tools have slots of their own, and
//! checkpoints take none. A call also waits for the older calls in each *lane* that it claims:
//!
//! - A session takes one turn at a time. A fork waits for the turns that were queued before it, and
//!   holds back those after it only until its copy has been made.
//! - A worktree takes one call at a time. Calls that only read its commit go together.
//!
//! The oldest call is first in all of its lanes, so no calls can wait for each other in a circle.

use std::collections::{BTreeSet, HashMap};

use agentprism_core::CallIndex;
use agentprism_core::call::CallKind;

/// All that the scheduler knows of a call.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub index: CallIndex,
    pub kind: CallKind,
    pub(crate) claims: Vec<Claim>,
}

/// A session or a worktree that calls queue for, identified by the call that created it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Session(CallIndex),
    Worktree(CallIndex),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Claim {
    Alone(Lane),
    Shared(Lane),
}

impl Claim {
    fn lane(self) -> Lane {
        let (Self::Alone(lane) | Self::Shared(lane)) = self;
        lane
    }
}

/// The calls that claim one lane, and have not ended.
#[derive(Default)]
struct Queue {
    all: BTreeSet<CallIndex>,
    alone: BTreeSet<CallIndex>,
}

/// How many calls of each kind may run at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slots {
    pub turns: usize,
    pub tools: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    /// The call was cancelled while it waited. It starts at once, out of order, so that it can end.
    Cancelled,
    Running,
}

#[derive(Default)]
pub struct Scheduler {
    calls: HashMap<CallIndex, (Ticket, Stage)>,
    lanes: HashMap<Lane, Queue>,
    /// The turns that wait only for a free slot. `ready_tools` is the same for tool calls.
    ready_turns: BTreeSet<CallIndex>,
    ready_tools: BTreeSet<CallIndex>,
    /// The calls that need no slot: checkpoints, and calls that were cancelled while they waited.
    unlimited: BTreeSet<CallIndex>,
    running: Slots,
}

impl Scheduler {
    pub fn enqueue(&mut self, ticket: Ticket) {
        let index = ticket.index;
        for claim in &ticket.claims {
            let queue = self.lanes.entry(claim.lane()).or_default();
            queue.all.insert(index);
            queue.alone.extend(matches!(claim, Claim::Alone(_)).then_some(index));
        }
        self.calls.insert(index, (ticket, Stage::Waiting));
        self.admit(index);
    }

    /// Marks the call as ready, if no older one is in its way.
    fn admit(&mut self, index: CallIndex) {
        let (ticket, stage) = &self.calls[&index];
        let is_free = |claim: &Claim| {
            let Queue { all, alone } = &self.lanes[&claim.lane()];
            let rivals = if matches!(claim, Claim::Alone(_)) { all } else { alone };
            rivals.first().is_none_or(|first| *first >= index)
        };
        if *stage == Stage::Waiting && ticket.claims.iter().all(is_free) {
            let ready = match ticket.kind {
                CallKind::Agent => &mut self.ready_turns,
                CallKind::Tool => &mut self.ready_tools,
                CallKind::Checkpoint => &mut self.unlimited,
            };
            ready.insert(index);
        }
    }

    fn leave(&mut self, lane: Lane, index: CallIndex) {
        let Some(queue) = self.lanes.get_mut(&lane) else { return };
        queue.all.remove(&index);
        let was_alone = queue.alone.remove(&index);
        let sharing = queue.all.iter().take_while(|next| was_alone && !queue.alone.contains(next));
        let freed: Vec<_> = queue.all.first().into_iter().chain(sharing).copied().collect();
        if freed.is_empty() {
            self.lanes.remove(&lane);
        }
        freed.into_iter().for_each(|next| self.admit(next));
    }

    pub fn would_start_turn(&self, slots: Slots) -> bool {
        !self.ready_turns.is_empty() && self.running.turns < slots.turns
    }

    /// The checkpoints that would start next.
    pub fn checkpoints(&self) -> impl Iterator<Item = CallIndex> {
        self.unlimited.iter().copied().filter(|index| self.calls[index].1 == Stage::Waiting)
    }

    /// Returns the calls that start now, each with whether it was cancelled. If `slots` is `None`,
    /// the owner is pausing, and only cancelled calls start.
    pub fn start(&mut self, slots: Option<Slots>) -> Vec<(CallIndex, bool)> {
        let is_due = |index: &CallIndex| slots.is_some() || self.calls[index].1 == Stage::Cancelled;
        let mut starting: Vec<_> = self.unlimited.extract_if(.., is_due).collect();
        let Slots { turns, tools } = slots.unwrap_or_default();
        for (ready, free) in [
            (&mut self.ready_turns, turns.saturating_sub(self.running.turns)),
            (&mut self.ready_tools, tools.saturating_sub(self.running.tools)),
        ] {
            starting.extend(std::iter::from_fn(|| ready.pop_first()).take(free));
        }
        let start = |index| {
            let (ticket, stage) = self.calls.get_mut(&index)?;
            self.running.turns += usize::from(ticket.kind == CallKind::Agent);
            self.running.tools += usize::from(ticket.kind == CallKind::Tool);
            Some((index, std::mem::replace(stage, Stage::Running) == Stage::Cancelled))
        };
        starting.into_iter().filter_map(start).collect()
    }

    /// Cancels a turn or a tool call that has not started. Returns false for any other call.
    pub fn cancel(&mut self, index: CallIndex) -> bool {
        match self.calls.get_mut(&index) {
            Some((ticket, stage @ Stage::Waiting)) if ticket.kind != CallKind::Checkpoint => {
                *stage = Stage::Cancelled;
                self.ready_turns.remove(&index);
                self.ready_tools.remove(&index);
                self.unlimited.insert(index)
            }
            _ => false,
        }
    }

    /// Notes that a fork has its own copy of the session, so the parent session can take turns
    /// again.
    pub fn note_copied(&mut self, index: CallIndex) {
        let Some((ticket, _)) = self.calls.get_mut(&index) else { return };
        let is_parent = |claim: &mut Claim| matches!(claim, Claim::Shared(Lane::Session(_)));
        let parent = ticket.claims.extract_if(.., is_parent).next();
        parent.inspect(|parent| self.leave(parent.lane(), index));
    }

    /// Frees the slot and the lanes of a call that was started.
    pub fn finish(&mut self, index: CallIndex) {
        let Some((ticket, _)) = self.calls.remove(&index) else { return };
        self.running.turns -= usize::from(ticket.kind == CallKind::Agent);
        self.running.tools -= usize::from(ticket.kind == CallKind::Tool);
        ticket.claims.iter().for_each(|claim| self.leave(claim.lane(), index));
    }

    /// The session's turns that have not ended, in order.
    pub fn turns_of(&self, session: CallIndex) -> impl Iterator<Item = CallIndex> {
        self.lanes
            .get(&Lane::Session(session))
            .into_iter()
            .flat_map(|queue| queue.alone.iter().copied())
    }

    /// Whether no turn or tool call is running or waiting.
    pub fn has_no_work(&self) -> bool {
        self.calls.len() == self.checkpoints().count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `steps` through a scheduler. Calls are numbered from 0 as they are made: `a` opens a
    /// session, `qN` is a turn of session N, `fN` is a fork of session N, `t` is a tool and `k` is
    /// a checkpoint. `wN` is an agent in worktree N, and `rN` reads that worktree's commit.
    ///
    /// `-N` ends call N, `xN` cancels it, and `cN` says that fork N has copied its session. `|`
    /// starts all that can start with two slots, and `/` does the same during a pause. `expected`
    /// lists the calls that each of those started, with `!` after a cancelled call.
    #[track_caller]
    fn check(steps: &str, expected: &str) {
        let (mut scheduler, mut made, mut started) = (Scheduler::default(), 0, Vec::new());
        for step in steps.split(' ') {
            let (named, index) = (CallIndex(step[1..].parse().unwrap_or(0)), CallIndex(made));
            let mut make = |kind, claims: &[Claim]| {
                made += 1;
                scheduler.enqueue(Ticket { index, kind, claims: claims.to_vec() })
            };
            let (own, tree) = (Claim::Alone(Lane::Session(index)), Lane::Worktree(named));
            match &step[..1] {
                "a" => make(CallKind::Agent, &[own]),
                "q" => make(CallKind::Agent, &[Claim::Alone(Lane::Session(named))]),
                "f" => make(CallKind::Agent, &[own, Claim::Shared(Lane::Session(named))]),
                "t" => make(CallKind::Tool, &[]),
                "k" => make(CallKind::Checkpoint, &[]),
                "w" => make(CallKind::Agent, &[own, Claim::Alone(tree)]),
                "r" => make(CallKind::Tool, &[Claim::Shared(tree)]),
                "-" => scheduler.finish(named),
                "x" => drop(scheduler.cancel(named)),
                "c" => scheduler.note_copied(named),
                mark => {
                    let slots = (mark == "|").then_some(Slots { turns: 2, tools: 2 });
                    let show = |(index, is_cancelled)| match is_cancelled {
                        true => format!("{index}!"),
                        false => format!("{index}"),
                    };
                    started.push(scheduler.start(slots).into_iter().map(show).collect::<String>());
                }
            }
        }
        assert_eq!(started.join("|"), expected, "{steps}");
    }

    #[test]
    fn calls_start_oldest_first_within_the_slots_of_their_kind() {
        check("a a a a | | -1 | -0 -2 |", "01||2|3");
        check("a a a t t t k | -3 |", "60134|5");
    }

    #[test]
    fn a_session_takes_one_turn_at_a_time_and_holds_no_other_back() {
        check("a q0 q0 a | -0 | -3 | -1 |", "03|1||2");
        check("a | -0 q0 q0 |", "0|1");
    }

    #[test]
    fn a_waiting_turn_keeps_its_age() {
        check("a q0 a a | -0 |", "02|1");
    }

    #[test]
    fn forks_wait_for_earlier_turns_and_then_run_together() {
        check("a q0 f0 f0 | -0 | -1 |", "0|1|23");
    }

    #[test]
    fn a_parent_goes_on_once_every_copy_is_made() {
        check("a | -0 f0 q0 | | c1 |", "0|1||2");
        check("a | -0 f0 f0 q0 | -1 | c2 |", "0|12||3");
        check("a | -0 f0 q0 f0 | c1 | -1 | -2 |", "0|1|2||3");
    }

    #[test]
    fn what_follows_a_fork_waits_for_it() {
        check("a f0 q1 f1 | -0 | c1 | -1 | -2 |", "0|1||2|3");
    }

    #[test]
    fn a_cancelled_call_ends_at_once_and_lets_no_later_turn_overtake() {
        check("a q0 q0 | x1 | -1 | -0 |", "0|1!||2");
        check("a a a | x2 / x0 /", "01|2!|");
    }

    #[test]
    fn a_worktree_takes_one_call_at_a_time_and_one_that_waits_holds_no_slot() {
        check("w0 w0 w0 a | -0 | -1 |", "03|1|2");
    }

    #[test]
    fn readers_of_a_worktree_go_together_between_its_calls() {
        check("w0 r0 r0 w0 r0 | -0 | -1 | -2 | -3 |", "0|12||3|4");
        check("w0 w0 r0 | x1 | -1 | -0 |", "0|1!||2");
    }

    #[test]
    fn a_pause_starts_nothing_else() {
        check("a t k / |", "|201");
    }
}
