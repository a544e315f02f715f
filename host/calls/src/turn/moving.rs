//! How a turn continues when its session is on a machine that is out of reach, such as a lost
//! worker.

use agentprism_core::agent::{CallObserver, TurnRequest};
use agentprism_core::pause::{Pause, PauseReason};

use super::TurnTask;
use super::routes::note_taking_over;
use crate::call::CallEnd;
use crate::conversation::Relation;

/// The limit on moves. The turn itself may be what kills its workers, for example by using up their
/// memory.
const MOST_MOVES: u32 = 3;

impl TurnTask<'_> {
    /// Abandons the unreachable session, so that the next try opens a new one. For a later turn,
    /// the new session is first retold the conversation.
    pub(super) async fn move_on(
        &mut self,
        cause: &str,
        request: &mut TurnRequest,
    ) -> Result<(), CallEnd> {
        let (tracker, label) = (self.tracker, &self.turn.request.setup.label);
        self.moves += 1;
        if self.moves > MOST_MOVES {
            let message =
                format!("\"{label}\" has lost {} sessions. The last: {cause}", self.moves);
            return Err(CallEnd::Unfinished(Some(Pause::new(PauseReason::Cluster, message))));
        }
        tracker.note_agent_stopped();
        tracker.warn(&format!("{cause}, so \"{label}\" goes on in a new session"));
        if tracker.session_ref().or(self.own.clone()).is_some_and(|session| session.has_task) {
            note_taking_over(request);
        }
        self.leave_session().await;
        tracker.set_off_record(false);
        if let Some(before) = self.before() {
            let is_fork = self.relation() == Relation::Fork;
            let turns = self.context.owner.records.take_session(before.call, is_fork, true).await;
            self.retelling = turns.map_err(|error| CallEnd::Unfinished(Some(error.into())))?;
        }
        Ok(())
    }
}
