//! One `pi --mode rpc`: commands go in, and their responses come back among the events.

pub mod launch;
mod process;
pub mod wire;

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::process::Process;
use self::wire::{Command, Event, Response};

/// Long enough for pi to start on a busy machine.
const RESPONSE_WAIT: Duration = Duration::from_secs(120);
const MOST_HELD_EVENTS: usize = 16_384;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Exited(String),
    #[error("pi is not answering")]
    Silent,
    #[error("pi's answer was not understood: {0}")]
    Garbled(#[from] serde_json::Error),
}

pub struct Pi {
    process: Process,
    /// Events that arrived while a response was awaited.
    held: VecDeque<Event>,
    sent: u64,
    exit: Option<String>,
}

impl Pi {
    fn new(process: Process) -> Self {
        Self { process, held: VecDeque::new(), sent: 0, exit: None }
    }

    pub fn is_alive(&self) -> bool {
        self.exit.is_none()
    }

    /// Returns the id that the response will have.
    pub fn send(&mut self, command: Command) -> Result<String, Fault> {
        self.sent += 1;
        let id = self.sent.to_string();
        self.write(&id, command).map(|()| id)
    }

    pub fn write(&self, id: &str, command: Command) -> Result<(), Fault> {
        #[derive(Serialize)]
        struct Line<'a> {
            id: &'a str,
            #[serde(flatten)]
            command: Command<'a>,
        }
        if let Some(exit) = &self.exit {
            return Err(Fault::Exited(exit.clone()));
        }
        let line = serde_json::to_string(&Line { id, command })? + "\n";
        self.process.write(line).then_some(()).ok_or(Fault::Silent)
    }

    /// Sends a command and waits for its response. Use it only for commands that pi answers at
    /// once, since no event is handled meanwhile.
    pub async fn call<T: DeserializeOwned>(&mut self, command: Command<'_>) -> Result<T, Fault> {
        let id = self.send(command)?;
        self.first_response(&[id]).await?.read()
    }

    async fn first_response(&mut self, ids: &[String]) -> Result<Response, Fault> {
        let wait = async {
            while self.exit.is_none() && self.held.len() < MOST_HELD_EVENTS {
                match self.receive().await {
                    Event::Response(it) if it.id.as_ref().is_some_and(|id| ids.contains(id)) => {
                        return Some(it);
                    }
                    event => self.held.push_back(event),
                }
            }
            None
        };
        let response = tokio::time::timeout(RESPONSE_WAIT, wait).await.ok().flatten();
        response.ok_or_else(|| self.exit.clone().map_or(Fault::Silent, Fault::Exited))
    }

    /// Safe to cancel. After [`Event::Exited`] it never returns.
    pub async fn next(&mut self) -> Event {
        match self.held.pop_front() {
            Some(event) => event,
            None if self.is_alive() => self.receive().await,
            None => std::future::pending().await,
        }
    }

    async fn receive(&mut self) -> Event {
        let event = self.process.events.recv().await;
        let event = event.unwrap_or_else(|| Event::Exited("pi has ended".to_owned()));
        if let Event::Exited(exit) = &event {
            self.exit = Some(exit.clone());
        }
        event
    }

    /// Returns once the process is gone. Later commands fail with `why`.
    pub async fn end(&mut self, why: &str) {
        self.process.end().await;
        self.exit.get_or_insert_with(|| why.to_owned());
    }
}

impl Response {
    pub fn read<T: DeserializeOwned>(self) -> Result<T, Fault> {
        if !self.success {
            return Err(Fault::Refused(self.error));
        }
        Ok(serde_json::from_value(self.data)?)
    }
}
