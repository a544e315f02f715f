//! How a turn gets its answer: its tries, and the session that it takes them in.

use std::sync::Arc;

use agentprism_core::ErrorKind;
use agentprism_core::agent::{
    AgentSession, CallError, CallObserver, CloseReason, Opening, SessionPlan, TurnKey, TurnRequest,
};
use agentprism_core::call::Source;
use agentprism_store::Exchange;
use serde_json::Value;

use super::TurnTask;
use crate::call::CallEnd;
use crate::context::OwnerKind;
use crate::conversation::{Lost, Relation};

const RETELL: &str = include_str!("../../prompts/retell.md");

impl TurnTask<'_> {
    /// Tries the turn until it has an answer or no retries are left. A first turn is retried in a
    /// new session, and a later turn in its existing one.
    pub(super) async fn retry_until_answered(&mut self) -> CallEnd {
        let (mut request, retries) = (TurnRequest::clone(&self.turn.request), self.turn.retries);
        let (tracker, mut retried) = (self.tracker, 0);
        if self.own.is_some() {
            tracker.note("The call goes on in its session.");
        }
        if let Some(visit) = &self.visit {
            match visit.folder_for(&request.setup.cwd).await {
                Ok(folder) => request.setup.cwd = folder,
                Err(error) => return error.into(),
            }
        }
        if let Err(error) = self.check_listed_routes(&request.setup).await {
            return error.into();
        }
        let owner = &self.context.owner;
        let (attempt, index, mut try_number) = (owner.attempt, self.turn.link.id.call, 0);
        loop {
            request.key = Some(TurnKey { run: owner.id.clone(), attempt, index, try_number });
            try_number += 1;
            let tried = tokio::select! {
                biased;
                tried = self.try_listed_routes(&mut request) => tried,
                intervention = tracker.interventions.next() => {
                    self.give_way(intervention).await;
                    continue;
                }
            };
            match tried {
                Ok(value) => {
                    self.tracker.note_answered();
                    return CallEnd::Settled(Source::Agent, Ok(value));
                }
                Err(CallError::Failed(error)) if error.recoverable && retried < retries => {
                    retried += 1;
                    let label = &request.setup.label;
                    self.tracker.warn(&format!(
                        "\"{label}\" is on retry {retried} of {retries}, after: {error}"
                    ));
                    if self.relation() == Relation::First {
                        self.own = None;
                        self.close_session(CloseReason::Idle).await;
                    }
                }
                Err(CallError::SessionLost(cause)) if cause.kind == Some(ErrorKind::OutOfReach) => {
                    if let Err(end) = self.move_on(&cause.message, &mut request).await {
                        return end;
                    }
                }
                Err(CallError::SessionLost(cause)) if self.lost.is_none() => {
                    return self
                        .lost
                        .insert(Lost::SessionReattachFailed)
                        .error(Some(&cause.message))
                        .into();
                }
                Err(error) => return error.into(),
            }
        }
    }

    pub(super) async fn try_once(&mut self, request: &TurnRequest) -> Result<Value, CallError> {
        let session = match self.tracker.session() {
            Some(session) => session,
            None => self.find_session(request).await?,
        };
        session.turn(request, self.tracker.clone()).await
    }

    /// Opens, resumes or forks the session for this turn. A later turn is never given a session
    /// that lacks its conversation.
    async fn find_session(
        &mut self,
        request: &TurnRequest,
    ) -> Result<Arc<dyn AgentSession>, CallError> {
        let (tracker, relation) = (self.tracker, self.relation());
        self.outwait_terminal().await;
        if let Some(session) = self.own.clone() {
            if !session.id.is_empty() {
                tracker.note_own_session();
            }
            let is_later_turn = relation != Relation::First;
            return self.open(request, Opening::Continue { session, is_later_turn }).await;
        }
        if relation == Relation::First {
            return self.open(request, Opening::Fresh).await;
        }
        if let Some(turns) = &self.retelling {
            return self.retell(request, turns).await;
        }
        let session = self.before().and_then(|end| end.session.ok());
        let session =
            session.ok_or_else(|| self.lost.insert(Lost::SessionOpenFailed).error(None))?;
        if relation == Relation::Fork {
            return self.open(request, Opening::Fork(session)).await;
        }
        match self.idle.take(self.turn.link.id.session, &tracker.workers) {
            Some(open) => Ok(tracker.set_session(open)),
            None => self.open(request, Opening::Resume(session)).await,
        }
    }

    async fn open(
        &self,
        request: &TurnRequest,
        opening: Opening,
    ) -> Result<Arc<dyn AgentSession>, CallError> {
        let (owner, agents) = (&self.context.owner, self.tracker.workers.agents.clone());
        if opening.session().is_some_and(|it| it.remote.is_some() != agents.is_remote()) {
            return Err(CallError::out_of_reach("its session is on another machine"));
        }
        let plan = SessionPlan {
            opening,
            worktree: self.visit.as_ref().and_then(|visit| visit.real().cloned()),
            is_alone: owner.kind == OwnerKind::Workspace,
            may_be_followed: self.turn.may_be_followed,
            own_files: owner.own_files.clone(),
        };
        let session = agents.open(request, plan, self.tracker.clone()).await?;
        Ok(self.tracker.set_session(session.into()))
    }

    /// Opens a new session and tells it the turns that the script has seen, because no agent can
    /// rewind a session to an earlier turn. The new session is stored only after it has been told.
    async fn retell(
        &self,
        request: &TurnRequest,
        turns: &[Exchange],
    ) -> Result<Arc<dyn AgentSession>, CallError> {
        self.tracker.warn(&format!(
            "\"{}\" got a new session, which was told its conversation's prompts and answers, since the \
             old one has other turns in it or worked in another place. Its agent has to read any files again",
            request.setup.label
        ));
        let quote = |text: &str| format!("> {}", text.replace('\n', "\n> "));
        let tell = |Exchange { prompt, answer }: &Exchange| {
            let answer = answer.as_deref().map_or("That turn failed.".to_owned(), |json| {
                let text = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
                format!("You answered:\n{}", quote(&text))
            });
            format!("You were asked:\n{}\n\n{answer}", quote(prompt))
        };
        let turns = turns.iter().map(tell).collect::<Vec<_>>().join("\n\n");
        let mut story = request.clone();
        (story.setup.schema, story.role, story.notes) = Default::default();
        story.prompt = RETELL.trim_end().replace("{turns}", &turns).as_str().into();

        let session = self.open(request, Opening::Fresh).await?;
        self.tracker.set_off_record(true);
        if let Err(error) = session.turn(&story, self.tracker.clone()).await {
            self.close_session(CloseReason::Cancelled).await;
            return Err(error);
        }
        self.tracker.set_off_record(false);
        Ok(session)
    }
}
