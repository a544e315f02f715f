//! A conversation that its caller holds open.

use std::marker::PhantomData;
use std::sync::Arc;

use agentprism_core::agent::{self, LoadedTurn};
use agentprism_service::embedding::HeldSession;
use serde::de::DeserializeOwned;

use crate::convert::typed;
use crate::reply::Tally;
use crate::{Client, Error, Prompt, Reply, Result};

/// An open session, from [`Agent::session`](crate::Agent::session). Dropping it closes it.
pub struct Session<T = String> {
    pub(crate) held: HeldSession,
    pub(crate) tally: Arc<Tally>,
    /// Keeps the client alive, since its agents end when its last clone is dropped.
    pub(crate) _client: Client,
    pub(crate) answer: PhantomData<fn() -> T>,
}

/// What became of the text that a session was steered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Steering {
    /// It went into the running turn.
    Injected,
    /// No turn was running, so it was dropped.
    Idle,
    /// The agent cannot be steered, so it was dropped.
    Unsupported,
}

impl<T: DeserializeOwned> Session<T> {
    /// The agent's own id for the session.
    pub fn id(&self) -> &str {
        self.held.id()
    }

    /// Runs one turn. This fails at once while another turn is running.
    ///
    /// Dropping the future ends the session, and so does a crash of the agent. To end only the
    /// turn, use [`cancel`](Self::cancel).
    pub async fn prompt(&self, prompt: impl Into<Prompt>) -> Result<Reply<T>> {
        self.tally.reply(self.held.prompt(&prompt.into().checked()?).await)
    }

    /// Adds a prompt to the running turn. This never starts a turn.
    pub async fn steer(&self, prompt: impl Into<Prompt>) -> Result<Steering> {
        Ok(match self.held.steer(&prompt.into().checked()?).await.map_err(Error::of_call)? {
            agent::Steering::Injected => Steering::Injected,
            agent::Steering::Idle => Steering::Idle,
            agent::Steering::Unsupported => Steering::Unsupported,
        })
    }

    /// Ends the turn that is running. If the agent ignores that, the session is closed.
    pub async fn cancel(&self) {
        self.held.cancel().await;
    }

    /// For a session that was just [loaded](crate::Agent::load_session): the answer to its last
    /// prompt, once that turn has ended. There is none if the turn was cut off.
    pub async fn last_answer(&self) -> Result<Option<T>> {
        match self.held.loaded_turn().await.map_err(Error::of_call)? {
            LoadedTurn::Completed(value) => typed(&value).map(Some),
            LoadedTurn::Interrupted => Ok(None),
            LoadedTurn::Failed(error) => Err(Error::of_call(error.into())),
        }
    }

    /// Closes the session, and returns when the agent has let go of it, so that it can be reopened.
    pub async fn close(self) {
        self.held.close().await;
    }
}
