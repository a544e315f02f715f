//! How a turn gives way to a person who restarts it, or who attaches to its session.

use std::time::Duration;

use agentprism_core::agent::{CallObserver, CloseReason};

use super::TurnTask;
use crate::conversation::Relation;
use crate::intervention::Intervention;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl TurnTask<'_> {
    /// Ends the current try and waits for the agent to stop. The next try starts over after a
    /// restart, and continues the session after a release.
    pub(super) async fn give_way(&mut self, intervention: Intervention) {
        let tracker = self.tracker;
        // A session that has been retold only part of its conversation is of no use.
        let is_blank = tracker.is_off_record();
        match intervention {
            // As for a retry, a first turn gets a new session, and a later one keeps its own.
            Intervention::Restart => {
                match tracker.session() {
                    Some(session) if self.relation() != Relation::First && !is_blank => {
                        session.interrupt().await
                    }
                    _ => self.close_session(CloseReason::Cancelled).await,
                }
                self.own.take_if(|_| self.turn.link.relation == Relation::First);
                tracker.note_agent_stopped();
                tracker.warn(&format!("\"{}\" was restarted", tracker.info.label));
            }
            Intervention::Release(closing) => {
                let was_open = tracker.session().is_some();
                self.close_session(CloseReason::Cancelled).await;
                if was_open && !is_blank {
                    self.own = tracker.session_ref().or(self.own.take());
                }
                tracker.note_agent_stopped();
                drop(closing);
            }
        }
        tracker.set_off_record(false);
    }

    /// Waits until nobody has the turn's session open in a terminal.
    ///
    /// `attach` takes the session's lock and then asks for a release. This function records which
    /// session it wants and then tests the lock, so at least one of the two sees the other.
    pub(super) async fn outwait_terminal(&self) {
        let (tracker, store) = (self.tracker, &self.context.owner.store);
        let Some(session) = self.earlier_session() else { return tracker.set_attached(false) };
        tracker.note_wanted_session(&session.id);
        while store.is_session_claimed(&session.id).await.unwrap_or(false) {
            tracker.set_attached(true);
            tracker.unless_pausing(tokio::time::sleep(POLL_INTERVAL)).await;
        }
        tracker.set_attached(false);
    }
}
