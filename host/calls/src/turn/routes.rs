//! Which backend and model a turn goes to, when it has more than one.
//!
//! A session stays on the route that it was opened on, so only a first turn can change routes.

use std::time::Duration;

use agentprism_core::agent::{
    CallError, CallObserver, CloseReason, Route, SessionRef, Setup, TurnRequest,
};
use agentprism_core::event::Event;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::time::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::TurnTask;
use crate::conversation::Relation;

const TAKEN_OVER: &str = include_str!("../../prompts/taken-over.md");
/// How long other calls pass over a route whose quota is spent, or that has no login.
const PASSED_OVER_FOR: Duration = Duration::from_secs(300);

impl TurnTask<'_> {
    /// Checks that every alternative backend accepts the call's limits. Otherwise a refusal would
    /// show only when a quota runs out, perhaps hours later.
    pub(super) async fn check_listed_routes(&self, setup: &Setup) -> Result<(), CallError> {
        for route in self.turn.alternatives.iter().filter(|_| !setup.limits.is_empty()) {
            let setup = Setup { backend: route.backend.clone(), ..setup.clone() };
            self.tracker.workers.agents.clone().check_limits(&setup).await?;
        }
        Ok(())
    }

    /// Tries the call's models in order, moving on while each has a spent quota or no login. A turn
    /// that already has a session is first tried on that session's route.
    pub(super) async fn try_listed_routes(
        &mut self,
        request: &mut TurnRequest,
    ) -> Result<Value, CallError> {
        let first = self.turn.request.setup.route();
        let routes: Vec<_> = [&first].into_iter().chain(&self.turn.alternatives).collect();
        let begun = self.earlier_session().map(|session| session.alternative);
        let current = begun.or(self.tracker.session().map(|_| self.tracker.alternative()));
        let others = (0..routes.len()).filter(|place| Some(*place) != current);
        let others = others.filter(|_| self.relation() == Relation::First || current.is_none());
        let order: Vec<_> = current.into_iter().chain(others).collect();

        let (mut walls, mut worked) = (Vec::<(&Route, Pause)>::new(), None::<SessionRef>);
        for place in order {
            let route = routes.get(place).copied().unwrap_or(&first);
            let is_free_to_go = routes.len() > 1 && Some(place) != current;
            if let Some(pause) = self.known_wall(route).filter(|_| is_free_to_go) {
                walls.push((route, pause));
                continue;
            }
            if let Some((passed, pause)) = walls.last() {
                self.leave_session().await;
                self.announce(passed, pause, route);
                if worked.is_some() {
                    note_taking_over(request);
                }
            }
            let result = match place {
                0 => self.try_or_stand_in(request).await,
                _ => self.try_on(route, (place, false), request).await,
            };
            match result {
                Err(CallError::Paused(pause)) if routes.len() > 1 && is_wall(&pause) => {
                    let session = self.tracker.session_ref().or(self.own.clone());
                    worked = session.filter(|session| session.has_task).or(worked);
                    let until = Instant::now() + PASSED_OVER_FOR;
                    self.context.walls.lock().insert(route.clone(), (until, pause.clone()));
                    walls.push((route, pause));
                }
                result => return result,
            }
        }
        // Store the session that did paid work, so that a resume continues it and not a later
        // session that never began.
        if let Some(session) = worked {
            self.tracker.restore_session(session);
        }
        Err(CallError::Paused(soonest_to_clear(walls)))
    }

    pub(super) fn earlier_session(&self) -> Option<SessionRef> {
        self.own.clone().or_else(|| self.before()?.session.ok())
    }

    fn known_wall(&self, route: &Route) -> Option<Pause> {
        let (until, pause) = self.context.walls.lock().get(route).cloned()?;
        let has_reset = pause.resets_at.is_some_and(|time| time <= Timestamp::now());
        (Instant::now() < until && !has_reset).then_some(pause)
    }

    pub(super) async fn leave_session(&mut self) {
        self.own = None;
        self.close_session(CloseReason::Idle).await;
    }

    fn announce(&self, passed: &Route, pause: &Pause, next: &Route) {
        let cause = match pause.reason {
            PauseReason::AuthRequired => "has no login",
            _ => "has spent its quota",
        };
        self.tracker.warn(&format!("{passed} {cause}, so calls fell back on {next}"));
        self.note_stand_in(next);
    }

    fn note_stand_in(&self, route: &Route) {
        let (call_index, model) = (self.turn.link.id.call, route.to_string());
        self.tracker.questions.emit(Event::StandIn { call_index, model });
    }

    /// Tries the requested model, and falls back on the stand-in if the agent lacks it. Only the
    /// agent knows which models it has, so a refusal is remembered for the owner's other calls.
    async fn try_or_stand_in(&mut self, request: &mut TurnRequest) -> Result<Value, CallError> {
        let wanted = self.turn.request.setup.route();
        let Some(stand_in) = &self.turn.fallback else {
            return self.try_on(&wanted, (0, false), request).await;
        };
        let is_lacking = self.context.lacking.lock().contains(&wanted);
        if !self.earlier_session().map_or(is_lacking, |session| session.is_stand_in) {
            match self.try_on(&wanted, (0, false), request).await {
                Err(CallError::NoSuchModel(_)) if self.relation() == Relation::First => {
                    self.context.lacking.lock().insert(wanted.clone());
                    self.close_session(CloseReason::Idle).await;
                }
                result => return result,
            }
        }
        let name = match &stand_in.model {
            Some(_) => stand_in.to_string(),
            None => format!("the default model of \"{}\"", stand_in.backend),
        };
        let (backend, model) = (wanted.backend, wanted.model.unwrap_or_default());
        self.tracker
            .warn(&format!("backend \"{backend}\" has no model \"{model}\", so {name} stands in"));
        self.note_stand_in(stand_in);
        self.try_on(stand_in, (0, true), request).await
    }

    async fn try_on(
        &mut self,
        route: &Route,
        (alternative, is_stand_in): (usize, bool),
        request: &mut TurnRequest,
    ) -> Result<Value, CallError> {
        self.tracker.note_route(route, alternative, is_stand_in);
        Route { backend: request.setup.backend, model: request.setup.model } = route.clone();
        self.try_once(request).await
    }
}

/// Tells the next agent that another has worked on the task.
pub(super) fn note_taking_over(request: &mut TurnRequest) {
    let paragraph = TAKEN_OVER.trim_end().to_owned();
    if !request.notes.contains(&paragraph) {
        request.notes.push(paragraph);
    }
}

fn is_wall(pause: &Pause) -> bool {
    matches!(pause.reason, PauseReason::UsageLimit | PauseReason::AuthRequired)
}

/// Picks the pause that is likely to clear first. A spent quota is preferred to a missing login,
/// because a run can wait it out unattended. A quota with no reset time comes first of all, since
/// it may clear at any moment.
fn soonest_to_clear(walls: Vec<(&Route, Pause)>) -> Pause {
    let messages: Vec<_> = walls.iter().map(|(_, pause)| pause.message.clone()).collect();
    let pauses = walls.into_iter().map(|(_, pause)| pause);
    let soonest =
        pauses.min_by_key(|pause| (pause.reason != PauseReason::UsageLimit, pause.resets_at));
    Pause { message: messages.join("\n"), ..soonest.expect("a call has at least one route") }
}
