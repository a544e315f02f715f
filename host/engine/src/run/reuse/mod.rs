//! Which calls get the outcome of an earlier execution, and in what order.
//!
//! There are two policies. The [`Matcher`] serves `--reuse` and a new attempt: it reuses what still
//! fits, and lets the rest run. A [`Comparison`] serves `isolate`: it holds the script to its
//! baseline, and lets only the targets run. Neither touches the store or starts anything.

mod comparison;
mod matcher;
#[cfg(test)]
mod tests;
mod vetting;

use agentprism_core::CallIndex;
use agentprism_core::event::Event;
use agentprism_core::isolation::Divergence;
use agentprism_store::{JournalEntry, RunRecord};

pub use self::comparison::{Comparison, LiveCall};
pub use self::matcher::Matcher;
pub use self::vetting::{Vetted, vet};
use super::calls::{Call, Lineage};
use crate::places::Places;

/// The line and the column of the script that made a call.
pub type Site = Option<(u32, u32)>;

/// What the policy wants delivered to the script next. Each `usize` is an outcome's position in the
/// earlier order.
pub enum Due {
    /// A call gets the earlier outcome at this position.
    Earlier(usize, Box<Call>),
    /// A live call has finished, and its outcome takes this position.
    Live(usize, JournalEntry),
    /// The timer with this request ends, because it ended at this position before.
    Timer(usize, u32),
    /// The timer that would end first ends now.
    FirstTimer,
    /// The script cannot go on as the policy needs it to.
    Diverged(Divergence),
}

/// Where the earlier outcomes are.
pub enum Source<'a> {
    /// The outcomes are the attempt's candidates. A retry also keeps the `budget.spent()` that each
    /// was delivered with.
    Candidates { is_retry: bool },
    /// The outcomes are in this baseline run's journal. Each keeps the `budget` that it was
    /// delivered with.
    Baseline(&'a RunRecord),
}

/// What the run is waiting for.
#[derive(Clone, Copy)]
pub struct Waits {
    pub for_timers: bool,
    pub for_live_calls: bool,
}

pub trait ReusePolicy: Send + Sync {
    fn source(&self) -> Source<'_>;

    /// Called for each call as the script makes it, before it is recorded. The policy may reroute
    /// the call, and may return an event that says how it was matched.
    fn note_call(
        &mut self,
        call: &mut Call,
        site: Site,
        places: &Places,
    ) -> Result<Option<Event>, Divergence>;

    fn note_timer(&mut self, _request: u32, _name: &str) {}

    /// The script starts a child workflow that the run has not read before.
    fn note_new_child(&self, _name: &str) -> Result<(), Divergence> {
        Ok(())
    }

    /// The script has cancelled this call, which may have yet to be planned.
    fn note_cancelled(&mut self, _call: CallIndex) {}

    /// Called when the script has been given this entry.
    fn note_delivered(&mut self, _entry: &JournalEntry) {}

    /// The lineage to give the calls that the script makes now.
    fn lineage(&self) -> Lineage {
        Lineage::Live
    }

    /// Whether a call in a worktree can be planned only once its commits are known.
    fn compares_commits(&self) -> bool {
        false
    }

    /// Whether an earlier result exists for the call. Only then does the state of its files matter.
    fn has_result_for(&self, _call: &Call) -> bool {
        false
    }

    /// Plans the calls that the script made before it went idle. The policy keeps those that it
    /// will serve from earlier outcomes, and returns those that must run.
    fn plan(&mut self, calls: Vec<Call>) -> Vec<Call>;

    /// Returns what to deliver next. On `None`, the run waits for its live calls and timers.
    fn next(&mut self, waits: Waits) -> Option<Due>;

    /// Takes the outcomes of live calls, and returns those that the script may have at once.
    fn admit(&mut self, entries: Vec<JournalEntry>) -> Vec<JournalEntry> {
        entries
    }
}
