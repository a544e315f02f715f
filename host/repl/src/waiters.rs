//! The clients that wait for a reply, and what each is told.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::owner::Replier;
use crate::state::State;
use crate::workspace::Workspace;
use crate::{ReplError, Reply, Report, Wait};

/// How long a reply that is ready waits for outcomes that are about to be delivered.
const SETTLING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Waiters {
    /// The client whose order is being carried out.
    served: Option<Replier>,
    waiting: Vec<Waiter>,
}

struct Waiter {
    /// `None` for a poll.
    cell: Option<u32>,
    wants_output: bool,
    deadline: Option<Instant>,
    reply: Replier,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn serve(&mut self, reply: Replier) {
        self.served = Some(reply);
    }

    /// Replies to the client that is being served.
    pub fn reply(&mut self, reply: Reply) {
        self.served.take().map(|served| served.send(Ok(reply)));
    }

    /// Moves the client that is being served to the waiting list.
    pub fn wait(&mut self, cell: Option<u32>, wait: Wait) {
        let deadline = match wait {
            Wait::AtMost(limit) => Instant::now().checked_add(limit),
            Wait::ForOutput => None,
        };
        self.waiting.extend(self.served.take().map(|reply| Waiter {
            cell,
            wants_output: deadline.is_none(),
            deadline,
            reply,
        }));
    }

    pub fn fail(&mut self, error: &ReplError) {
        for reply in self.waiting.drain(..).map(|waiter| waiter.reply).chain(self.served.take()) {
            let _ = reply.send(Err(error.clone()));
        }
    }

    pub async fn due(&self) {
        match self.waiting.iter().filter_map(|waiter| waiter.deadline).min() {
            Some(deadline) => sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }

    fn is_claimed(&self, cell: u32) -> bool {
        self.waiting.iter().any(|waiter| waiter.cell == Some(cell))
    }

    fn take_unclaimed(&self, state: &mut State) -> BTreeMap<u32, String> {
        state.finished.extract_if(.., |cell, _| !self.is_claimed(*cell)).collect()
    }

    /// Moves into the output the values of finished cells that no client waits for.
    pub fn announce_unclaimed(&self, state: &mut State) {
        announce(self.take_unclaimed(state), state);
    }

    /// Replies to the clients whose wait is over. The first reply takes all the output, so order
    /// matters: first the client whose code has asked a question, then the newest, since the output
    /// is most likely from its code.
    pub fn answer(&mut self, workspace: &mut Workspace) {
        self.waiting.retain(|waiter| !waiter.reply.is_closed());
        self.waiting.sort_by_key(|waiter| waiter.cell.is_some() && waiter.cell == workspace.asker);
        let is_asker_here = workspace.asker.is_some_and(|cell| self.is_claimed(cell));
        let now = Instant::now();
        for index in (0..self.waiting.len()).rev() {
            let state = &workspace.state;
            let is_over = match self.waiting[index].cell {
                Some(cell) => !state.suspended.contains(&cell),
                None => {
                    state.suspended.is_empty()
                        || state.finished.keys().any(|cell| !self.is_claimed(*cell))
                }
            };
            let waiter = &mut self.waiting[index];
            let is_asked =
                state.needs_attention && (!is_asker_here || waiter.cell == workspace.asker);
            if is_over || is_asked || (waiter.wants_output && !state.output.is_empty()) {
                waiter.deadline = waiter.deadline.into_iter().chain([now + SETTLING]).min();
            }
            if (is_over && !workspace.calls.has_ready())
                || waiter.deadline.is_some_and(|deadline| deadline <= now)
            {
                let waiter = self.waiting.remove(index);
                self.tell(waiter, workspace);
            }
        }
    }

    fn tell(&self, Waiter { cell, reply, .. }: Waiter, workspace: &mut Workspace) {
        let state = &mut workspace.state;
        let mut values = self.take_unclaimed(state);
        let (own, is_suspended) = match cell {
            Some(cell) => (values.remove_entry(&cell), state.suspended.contains(&cell)),
            None => (values.pop_last(), !state.suspended.is_empty()),
        };
        announce(values, state);
        let (finished, result) = own.unzip();
        let mut output = workspace.state.take_output(&mut workspace.calls.changes);
        output.pop();
        workspace.asker = None;
        let report = Report {
            cell,
            output,
            result: result
                .or_else(|| (cell.is_none() && !is_suspended).then(|| "undefined".to_owned())),
            running: is_suspended.then(|| workspace.calls.open_names()),
            needs_attention: take(&mut workspace.state.needs_attention),
            is_incomplete: cell.is_some() && workspace.incomplete == cell,
        };
        if let Err(Ok(Reply::Report(unsent))) = reply.send(Ok(Reply::Report(report))) {
            workspace.state.finished.extend(finished.zip(unsent.result));
            workspace.state.needs_attention |= unsent.needs_attention;
            if !unsent.output.is_empty() {
                workspace.state.lead(&unsent.output);
            }
        } else {
            workspace.state.note_shown();
        }
    }
}

fn announce(values: BTreeMap<u32, String>, state: &mut State) {
    values.iter().for_each(|(cell, value)| state.say(&format!("eval {cell} finished: {value}")));
}
