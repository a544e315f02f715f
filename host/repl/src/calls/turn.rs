//! The task of one turn: it finds or opens its session, and gets the answer.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::ErrorCode;
use agentprism_core::agent::{CallError, LoadedTurn, Opening, Prompt, Setup};
use agentprism_engine::session::SessionWork;
use agentprism_store::{Durability, WorkspaceChange};
use serde_json::json;

use super::link::{Finish, Job, Recovery};
use super::seat::{Held, Seat};
use super::watch::Watch;
use crate::ask::{self, Ask, Control};
use crate::outcome::{Outcome, Reason, Rejection};

/// A cancel that comes just before its prompt is sent has no effect, so it is repeated.
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

struct Turn<'a> {
    seat: &'a Seat,
    job: &'a Job,
}

/// The edits are on their branch before the outcome is stored.
pub async fn take(seat: &Seat, job: Arc<Job>) -> Option<Finish> {
    let outcome = Turn { seat, job: &job }.run().await;
    match seat.session() {
        Some(session) if session.is_open() => seat.keep_edits(false).await,
        _ => seat.close().await,
    }
    seat.link.finish(job, outcome).await
}

impl Turn<'_> {
    fn is_founding(&self) -> bool {
        self.job.name == self.seat.founder
    }

    async fn run(&self) -> Outcome {
        let (link, crew) = (&self.seat.link, &self.job.crew);
        let founder = link.row(&self.seat.founder).await?;
        let earlier = ask::session_of(&founder).map(|(_, id)| id);
        if !self.is_founding() && (founder.lost.is_some() || earlier.is_none()) {
            let reason = founder.lost.and_then(|lost| serde_json::from_str(&lost).ok());
            return Err(reason.unwrap_or(Reason::FoundingTurnCancelledBeforeSession).into());
        }
        let SessionWork { mut setup, mut prompt, in_worktree } =
            ask::founding(&founder, &link.project, crew)?;
        if !self.is_founding()
            && let Ask::Control(Control::Queue(addition)) =
                Ask::read(&link.row(&self.job.name).await?)?
        {
            prompt = addition.prompt("queue")?;
        }

        let is_new = earlier.is_none();
        let prepared = async {
            if in_worktree {
                self.seat.enter_worktree(&founder, &mut setup, &crew.policy).await?;
            }
            let opened = self.job.stopped.run_until_cancelled(self.session(&setup, earlier)).await;
            opened.unwrap_or_else(|| Err(Rejection::cancelled()))
        };
        let (held, is_loaded) = match prepared.await {
            Err(rejection) if is_new && !self.job.stopped.is_cancelled() => {
                return Err(self.lose(Reason::SessionOpenFailed, rejection).await);
            }
            prepared => prepared?,
        };
        if is_loaded
            && held.session.was_last_given(&prompt.text)
            && let Some(outcome) = self.rejoin(&held).await
        {
            link.recovered(&self.job.name, Recovery::Reattached);
            return outcome;
        }
        if self.job.is_recovered {
            link.recovered(&self.job.name, Recovery::Reissued);
        }
        match self.converse(&held, &prompt).await {
            Err(rejection) if !held.session.is_open() => {
                let reason = if self.job.stopped.is_cancelled() {
                    Reason::CancellationNotHonored
                } else {
                    Reason::SessionEnded
                };
                Err(self.lose(reason, rejection).await)
            }
            outcome => outcome,
        }
    }

    /// Also says whether it was loaded with a history that may hold this turn.
    async fn session(
        &self,
        setup: &Setup,
        earlier: Option<String>,
    ) -> Result<(Held, bool), Rejection> {
        if let Some(held) = self.seat.usable(&self.job.crew.policy).await {
            return Ok((held, false));
        }
        if let Some(id) = earlier {
            let resumed = if self.job.was_started {
                None
            } else {
                self.open(setup, Opening::Resume(id.clone())).await.ok()
            };
            let reopened = match resumed {
                Some(held) => Ok(held),
                None => self.open(setup, Opening::Load(id.clone())).await,
            };
            let error = match reopened {
                Ok(held) => return Ok((held, self.job.was_started)),
                // A login or a change of policy can bring the session back.
                Err(CallError::Failed(error)) if error.code == ErrorCode::PolicyDenied => {
                    return Err(error.into());
                }
                Err(error @ CallError::Paused(_)) => return Err(error.into()),
                Err(error) => error,
            };
            if self.job.was_started
                && let Ok(held) = self.open(setup, Opening::Resume(id)).await
            {
                return Ok((held, false));
            }
            // A later turn builds on the earlier ones, so it never gets a blank session.
            if !self.is_founding() {
                let mut rejection = Rejection::from(Reason::SessionReattachFailed);
                rejection.message = format!("{}. The cause: {error}", rejection.message);
                if self.job.is_recovered {
                    self.seat.link.lost(&self.job.name, &rejection);
                }
                return Err(self.lose(Reason::SessionReattachFailed, rejection).await);
            }
        }
        let held = self.open(setup, Opening::Fresh).await?;
        let session = json!([setup.backend, held.session.id()]).to_string();
        self.seat
            .link
            .write(
                WorkspaceChange::Session(self.seat.founder.clone(), session),
                Durability::Written,
            )
            .await?;
        Ok((held, false))
    }

    async fn open(&self, setup: &Setup, opening: Opening) -> Result<Held, CallError> {
        let crew = &self.job.crew;
        let watch = Arc::new(Watch::new(self.seat.link.clone(), crew.policy.is_strict()));
        let session = crew.sessions.open(setup.clone(), opening, watch.clone()).await?;
        let held = Held { session: session.into(), watch, crew: crew.clone() };
        self.seat.keep(held.clone());
        Ok(held)
    }

    /// With nothing, the turn has to be asked for again.
    async fn rejoin(&self, held: &Held) -> Option<Outcome> {
        loop {
            match self.job.stopped.run_until_cancelled(held.session.loaded_turn()).await {
                Some(Ok(LoadedTurn::Completed(value))) => return Some(Ok(value)),
                Some(Ok(LoadedTurn::Failed(error))) => return Some(Err(error.into())),
                Some(Ok(LoadedTurn::Running)) => {}
                Some(Ok(LoadedTurn::Interrupted) | Err(_)) => return None,
                None => {
                    held.session.close().await;
                    return Some(Err(Rejection::cancelled()));
                }
            }
        }
    }

    async fn converse(&self, Held { session, watch, .. }: &Held, prompt: &Prompt) -> Outcome {
        if self.job.stopped.is_cancelled() {
            return Err(Rejection::cancelled());
        }
        let begun = watch.begin_turn(&self.job.name);
        let note_begun = async {
            if begun.await.is_ok() {
                // Without this note, a restart only sends the prompt again.
                let _ = self
                    .seat
                    .link
                    .write(WorkspaceChange::Begun(self.job.name.clone()), Durability::Written)
                    .await;
            }
        };
        let cancel = async {
            self.job.stopped.cancelled().await;
            loop {
                session.cancel().await;
                tokio::time::sleep(CANCEL_INTERVAL).await;
            }
        };
        let answer = tokio::select! {
            answer = session.prompt(prompt) => answer,
            ((), never) = async { tokio::join!(note_begun, cancel) } => never,
        };
        watch.end_turn();
        Ok(answer?)
    }

    /// The session takes no more turns.
    async fn lose(&self, reason: Reason, rejection: Rejection) -> Rejection {
        let lost = WorkspaceChange::Lost(self.seat.founder.clone(), json!(reason).to_string());
        match self.seat.link.write(lost, Durability::Written).await {
            Ok(()) => rejection.because(reason),
            Err(error) => error.into(),
        }
    }
}
