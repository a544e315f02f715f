//! A session that has a pi. `turn`, `events` and `config` hold the rest of its methods.

use std::path::PathBuf;

use agent_client_protocol as acp;
use agent_client_protocol::v1::schema::NewSessionResponse;
use futures::future::OptionFuture;
use serde::Serialize;
use tokio::task::JoinSet;

use super::config::{Mode, Offer};
use super::events::{Decision, Streaming};
use super::lock::Lock;
use super::request::LiveRequest;
use super::turn::Turn;
use crate::client::{Client, Reply};
use crate::failure::{Failure, HOW_TO_LOG_IN, Kind};
use crate::pi::Pi;
use crate::pi::launch::History;
use crate::pi::wire::Event;
use crate::setup::Setup;
use crate::transcript::TurnStatus;

pub struct Live {
    pub pi: Pi,
    pub client: Client,
    pub setup: Setup,
    pub mode: Mode,
    pub turn: Option<Turn>,
    pub last_turn: TurnStatus,
    pub streaming: Streaming,
    /// Permission requests that the client has yet to answer.
    pub questions: JoinSet<Decision>,
    file: Option<PathBuf>,
    lock: Option<Lock>,
}

pub enum Input {
    Pi(Event),
    Decision(Decision),
    CancelIgnored,
}

impl Live {
    pub fn new(pi: Pi, client: Client, setup: Setup, mode: Mode, lock: Option<Lock>) -> Self {
        Self {
            pi,
            client,
            setup,
            mode,
            turn: None,
            last_turn: TurnStatus::Interrupted,
            streaming: Streaming::new(),
            questions: JoinSet::new(),
            file: None,
            lock,
        }
    }

    /// Builds the response to opening the session, and replays its history if asked. pi's early
    /// notices stay held until afterwards, when the client knows the session's id.
    pub async fn introduce(
        &mut self,
        history: &History,
        replay: bool,
    ) -> acp::Result<NewSessionResponse> {
        let offer = Offer::read(&mut self.pi).await?;
        if offer.has_no_models() {
            let message = format!("pi has credentials for no model. {HOW_TO_LOG_IN}");
            return Err(Failure::new(Kind::Auth, message).into());
        }
        self.file.clone_from(&offer.state.session_file);
        self.lock_file().await;
        let transcript = super::transcript(history).await?;
        self.last_turn = transcript.status();
        if replay {
            for update in transcript.replay(&self.setup.cwd) {
                self.client.update(update).await;
            }
        }
        let opened = NewSessionResponse::new(self.client.session.clone());
        Ok(opened.modes(self.mode.state()).config_options(offer.options(self.mode)))
    }

    /// Locks the session's file, if that is not yet done. A new session has no file until pi has
    /// saved its first message.
    pub async fn lock_file(&mut self) {
        if let (None, Some(file)) = (&self.lock, &self.file) {
            self.lock = Lock::try_take(&self.setup.cwd.join(file)).await.ok().flatten();
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Input {
        let deadline = self.turn.as_ref().and_then(|turn| turn.cancel_deadline);
        tokio::select! {
            event = self.pi.next() => Input::Pi(event),
            Some(Ok(decision)) = self.questions.join_next() => Input::Decision(decision),
            Some(()) = OptionFuture::from(deadline.map(tokio::time::sleep_until)) => {
                Input::CancelIgnored
            }
        }
    }

    pub async fn handle(&mut self, input: Input) {
        match input {
            Input::Pi(event) => self.on_event(event).await,
            Input::Decision(decision) => self.on_decision(decision).await,
            Input::CancelIgnored => self.abandon().await,
        }
    }

    pub async fn answer(&mut self, request: LiveRequest, reply: Reply) {
        match request {
            LiveRequest::Prompt(prompt) => self.prompt(prompt, reply).await,
            LiveRequest::Steer { prompt, may_start_turn } => {
                reply.send(self.steer(prompt, may_start_turn).await);
            }
            LiveRequest::SetOption { id, value } => reply.send(self.set_option(&id, &value).await),
            LiveRequest::SetMode(mode) => reply.send(self.set_mode(&mode).await),
            LiveRequest::QueryTurn => {
                #[derive(Serialize)]
                struct Answer {
                    status: TurnStatus,
                }
                let status = self.turn.as_mut().map_or(self.last_turn, |turn| {
                    turn.is_watched = true;
                    TurnStatus::Running
                });
                reply.send(Ok(Answer { status }));
            }
        }
    }

    /// Ends pi. A running turn is cancelled first, because pi exits at the end of its input without
    /// settling the turn.
    pub async fn close(&mut self) {
        self.cancel();
        while self.turn.is_some() {
            let input = self.next().await;
            self.handle(input).await;
        }
        self.pi.end("the session was closed").await;
    }
}
