//! A workspace that is open: its steps, and their commits.

mod machine;
mod opening;

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::text::counted;
use agentprism_sandbox::Trap;
use agentprism_sandbox::script::{Completion, Effect, Fault, RequestKind};
use agentprism_store::{Durability, WorkspaceCall, WorkspaceChange};
use serde_json::json;

pub use self::machine::Interrupter;
use self::machine::{Broken, Machine, Stimulus};
use crate::ask::{self, Ask};
use crate::calls::{Calls, RequestSource};
use crate::long_text::piece_name;
use crate::outcome::{self, Outcome};
use crate::state::State;
use crate::{Interrupted, ReplError, Resources};

pub struct Workspace {
    /// The resources of the latest client request.
    pub resources: Arc<Resources>,
    pub state: State,
    pub calls: Calls,
    /// The last cell whose code was incomplete.
    pub incomplete: Option<u32>,
    /// The cell whose checkpoint is in the output.
    pub asker: Option<u32>,
    machine: Machine,
    /// Counts the commits, so it is 0 until the first.
    generation: u64,
    saved_state: String,
}

impl Workspace {
    /// Delivers the outcomes that are ready now. Later ones wait for the next round, so that a loop
    /// of calls cannot keep clients out.
    pub async fn catch_up(&mut self, interrupter: &mut Interrupter) -> Result<(), ReplError> {
        for _ in 0..self.calls.collect(&mut self.state) {
            let Some((request, outcome)) = self.calls.next_ready() else { break };
            self.deliver(request, outcome, interrupter).await?;
        }
        self.proceed().await
    }

    pub async fn evaluate(
        &mut self,
        code: &str,
        interrupter: &mut Interrupter,
    ) -> Result<(), ReplError> {
        self.state.cells += 1;
        let cell = self.state.cells;
        let Err(broken) = self.step(Stimulus::Cell(cell, code), interrupter).await? else {
            return Ok(());
        };
        // A workspace that can run nothing must still be able to start afresh.
        let is_stuck = matches!(broken, Broken::Unusable(_) | Broken::Halted(Trap::Memory(_), _));
        if is_stuck && code.trim().trim_end_matches(';') == "reset()" {
            self.calls.wants_reset = true;
            self.state.finished.insert(cell, "undefined".to_owned());
        } else {
            self.state.say(&format!(
                "eval {cell} {broken}. Its changes and its output are undone, and it made no call"
            ));
        }
        Ok(())
    }

    pub async fn interrupt(
        &mut self,
        call: Option<&str>,
        interrupter: &mut Interrupter,
    ) -> Result<Interrupted, ReplError> {
        if let Some(call) = call {
            let outcome = self.calls.cancel(call);
            return self.proceed().await.map(|()| outcome);
        }
        if self.state.suspended.is_empty() {
            return Ok(Interrupted::RefusedIdle);
        }
        if let Err(broken) = self.step(Stimulus::Interrupt, interrupter).await? {
            self.state.say(&format!("the interrupt {broken}"));
        }
        Ok(Interrupted::Targeted)
    }

    /// Cancels all work, and discards everything except the output that has not been shown.
    pub async fn reset(&mut self) -> Result<(), ReplError> {
        self.calls.close_all(&mut self.state).await;
        let rows = self.calls.rows.clone();
        let mut pieces = Vec::new();
        for name in self.state.unshown_texts() {
            for number in 0.. {
                let Some(piece) = rows.find(&piece_name(&name, number)).await? else { break };
                pieces.push(WorkspaceChange::Call(piece.into()));
            }
        }
        rows.write(vec![WorkspaceChange::Delete], Durability::Synced).await?;
        let mut old = std::mem::replace(
            self,
            Self::empty(&rows.project, &rows.owner, self.resources.clone()),
        )
        .state;
        let suspended = take(&mut old.suspended);
        (self.state, self.calls.changes) = (old.into_unshown(), pieces);
        suspended
            .iter()
            .for_each(|cell| self.state.say(&format!("eval {cell} was ended by reset()")));
        Ok(())
    }

    /// Cancels the calls, whose errors are delivered when the workspace next opens.
    pub async fn give_up(mut self, bound: Duration) -> Result<(), ReplError> {
        let cancelled = self.calls.close_all(&mut self.state).await;
        if cancelled > 0 {
            let notice = format!(
                "{} had to be cancelled, after {bound:?} with no client",
                counted(cancelled, "call")
            );
            self.state.lead(&notice);
            self.state.drain_error = Some(notice);
        }
        self.save().await
    }

    async fn deliver(
        &mut self,
        request: u32,
        outcome: Outcome,
        interrupter: &mut Interrupter,
    ) -> Result<(), ReplError> {
        let outcome = outcome::for_guest(outcome);
        let broken = match self.step(Stimulus::Settle(request, &outcome), interrupter).await? {
            Ok(()) => return Ok(()),
            // No code has run, and the outcome is still in the store.
            Err(Broken::Unusable(_)) => return Ok(()),
            Err(broken) => broken,
        };
        self.state.needs_attention = true;
        self.state.say(&match self.calls.recallable(request) {
            Some(name) => format!(
                "the code that {name} woke {broken}. Its changes are undone, and it will not run again. Read the outcome with await recall(\"{name}\")"
            ),
            None => format!("the code after an await {broken}. Its changes are undone, and it will not run again"),
        });
        if self.step(Stimulus::Abandon(request), interrupter).await?.is_err() {
            self.calls.close(request);
        }
        Ok(())
    }

    /// Either commits all that the stimulus leads to, or changes nothing.
    async fn step(
        &mut self,
        stimulus: Stimulus<'_>,
        interrupter: &mut Interrupter,
    ) -> Result<Result<(), Broken>, ReplError> {
        let effects = match self
            .machine
            .run(&self.resources, stimulus, interrupter, self.calls.room(), &mut self.calls.changes)
            .await
        {
            Ok(effects) => effects,
            Err(broken) => return Ok(Err(broken)),
        };
        self.state.seal = self.machine.image.seal;
        match stimulus {
            Stimulus::Cell(cell, _) => drop(self.state.suspended.insert(cell)),
            Stimulus::Settle(request, _) | Stimulus::Abandon(request) => self.calls.close(request),
            Stimulus::Interrupt => {}
        }
        let mut made: Vec<WorkspaceCall> = Vec::new();
        for effect in effects {
            match effect {
                Effect::Request(request) => {
                    if matches!(request.kind, RequestKind::Checkpoint) {
                        self.asker = Some(request.program);
                    }
                    made.push(ask::record(request))
                }
                Effect::Withdraw(request) => {
                    made.retain(|call| call.request != Some(request));
                    self.calls.close(request);
                }
                Effect::Log(line) => self.state.say(&line),
                Effect::Warning(fault) => self.state.say(&format!("warn: {}", fault.message)),
                Effect::Unhandled(fault) => self.state.say(&format!("Uncaught {}", fault.message)),
                Effect::Finished(completion) => self.finish(completion),
                Effect::Phase(_) => {}
            }
        }
        let asks: Vec<_> = made.iter().map(Ask::read).collect();
        self.state.needs_attention |=
            asks.iter().flatten().any(|ask| matches!(ask, Ask::Checkpoint));
        let is_work = asks.iter().flatten().any(Ask::is_work);
        self.calls
            .changes
            .extend(made.iter().map(|call| WorkspaceChange::Call(call.clone().into())));
        self.commit(if is_work { Durability::Synced } else { Durability::Written }).await?;
        for (call, ask) in made.into_iter().zip(asks) {
            self.calls.dispatch(call, ask, RequestSource::Step, &self.resources).await?;
        }
        self.proceed().await.map(Ok)
    }

    fn finish(&mut self, Completion { program: cell, outcome }: Completion) {
        self.state.suspended.remove(&cell);
        match outcome {
            Ok(json) => {
                let text = json.and_then(|json| serde_json::from_str(&json).ok());
                self.state.finished.insert(cell, text.unwrap_or_default());
            }
            Err(Fault { code, message, .. }) => {
                self.incomplete = code.is_some_and(|code| code == "INCOMPLETE").then_some(cell);
                self.state.say(&message);
            }
        }
    }

    /// Saves, then starts queued calls. The save comes first because a call reads its rows when it
    /// starts.
    async fn proceed(&mut self) -> Result<(), ReplError> {
        self.save().await?;
        self.calls.schedule(&self.resources, &mut self.state.spent).await;
        Ok(())
    }

    pub async fn save(&mut self) -> Result<(), ReplError> {
        self.commit(Durability::Written).await
    }

    async fn commit(&mut self, durability: Durability) -> Result<(), ReplError> {
        self.state.fit(&mut self.calls.changes);
        let state = json!(self.state).to_string();
        if state == self.saved_state && self.calls.changes.is_empty() {
            return Ok(());
        }
        self.calls.count_daily_spend().await;
        let mut changes = Vec::from_iter((self.generation == 0).then(|| self.creation()));
        self.generation += 1;
        self.saved_state.clone_from(&state);
        changes.push(WorkspaceChange::State { generation: self.generation, state });
        changes.extend(take(&mut self.calls.changes));
        Ok(self.calls.rows.write(changes, durability).await?)
    }
}
