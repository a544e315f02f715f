//! One client's connection, on any transport: its first request, and then its agent's messages.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use agent_client_protocol::{Error, ErrorCode};
use agentprism_service::embedding::Relay;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::exchange::exchange;
use crate::message::{Envelope, error, response};
use crate::negotiation::{self, Pin, Selection};
use crate::{Proxy, discovery};

pub const MOST_WAITING_MESSAGES: usize = 16;
/// How long a handshake may go on after the client has closed its sending side. The client may
/// still be reading.
const LAST_WAIT: Duration = Duration::from_secs(10);
pub const NOT_INITIALIZED: &str = "the first request must be initialize";

/// A message from the client, or why no more can be read.
pub type Incoming = Result<String, String>;

/// Serves a connection until the client or its agent has gone. An error says why the proxy closed
/// the connection, and the client has been told the same. Dropping the future ends the agent.
pub async fn serve(
    proxy: Proxy,
    incoming: impl Stream<Item = Incoming>,
    client: mpsc::Sender<String>,
) -> Result<(), String> {
    let mut incoming = pin!(incoming.peekable());
    let Some(first) = incoming.next().await else { return Ok(()) };
    let mut id = Value::Null;
    let opened = async {
        let first = first.map_err(|problem| error(ErrorCode::PARSE_ERROR, problem))?;
        let message = Envelope::read(&first)?;
        id = message.id.clone().unwrap_or_default();
        if message.asks().is_none() || message.method.as_deref() != Some("initialize") {
            return Err(error(ErrorCode::INVALID_REQUEST, NOT_INITIALIZED));
        }
        let params = message.params();
        let agent = match negotiation::select(&proxy, &params)? {
            Selection::Discovery => None,
            Selection::Backend(pin) => {
                let left = async {
                    if incoming.as_mut().peek().await.is_some() {
                        std::future::pending::<()>().await;
                    }
                    tokio::time::sleep(LAST_WAIT).await;
                    Err(error(
                        ErrorCode::INTERNAL_ERROR,
                        "the client left before the agent's handshake",
                    ))
                };
                let relay = tokio::select! {
                    relay = start(&proxy, &pin, &id, first, &client) => relay,
                    left = left => left,
                };
                Some((relay?, pin))
            }
        };
        Ok((params, agent))
    };
    match opened.await {
        Ok((_, Some((relay, pin)))) => forward(&pin, relay, incoming, &client).await,
        Ok((params, None)) => {
            let _ = client.send(response(&id, Ok(negotiation::discovery_result()))).await;
            discovery::serve(&proxy, params, incoming, &client).await
        }
        Err(refusal) => close(&client, [id], refusal).await,
    }
}

pub async fn close(
    client: &mpsc::Sender<String>,
    ids: impl IntoIterator<Item = Value>,
    why: Error,
) -> Result<(), String> {
    for id in ids {
        let _ = client.send(response(&id, Err(why.clone()))).await;
    }
    Err(why.message)
}

/// Returns once the client has the agent's answer to `initialize`.
async fn start(
    proxy: &Proxy,
    pin: &Pin,
    id: &Value,
    initialize: String,
    client: &mpsc::Sender<String>,
) -> Result<Relay, Error> {
    let relay = proxy.service.agents().relay(&pin.backend, &proxy.project).await;
    let mut relay = relay.map_err(|cause| error(ErrorCode::INTERNAL_ERROR, cause.to_string()))?;
    let answer = exchange(&mut relay, id, initialize, Some(client)).await;
    let mut line = answer.map_err(|problem| {
        error(
            ErrorCode::INTERNAL_ERROR,
            format!("backend \"{}\" gave no ACP handshake: {problem}", pin.backend),
        )
    })?;
    let mut answer: Value = line.parse().map_err(Error::into_internal_error)?;
    if let Some(refusal) = answer.get("error") {
        return Err(
            serde_json::from_value(refusal.clone()).unwrap_or_else(Error::into_internal_error)
        );
    }
    if pin.is_negotiated {
        pin.confirm(&mut answer);
        line = answer.to_string();
    }
    let _ = client.send(line).await;
    Ok(relay)
}

/// Relays messages both ways, and neither direction waits for the other. When the client stops
/// sending, the agent's last answers are still passed on.
async fn forward(
    pin: &Pin,
    Relay { input, mut output, ending, .. }: Relay,
    mut incoming: impl Stream<Item = Incoming> + Unpin,
    client: &mpsc::Sender<String>,
) -> Result<(), String> {
    let unanswered = Mutex::new(HashSet::new());
    let mut has_left = false;
    let up = async {
        while let Some(line) = incoming.next().await {
            let line = match line {
                Ok(line) => line,
                Err(problem) => return error(ErrorCode::PARSE_ERROR, problem),
            };
            let checked = Envelope::read(&line)
                .map(|message| (message.asks().cloned(), pin.admits(&message)));
            match checked.unwrap_or_else(|refusal| (Some(Value::Null), Err(refusal))) {
                (id, Ok(())) => {
                    unanswered.lock().extend(id);
                    let _ = input.send(line).await;
                }
                (Some(id), Err(refusal)) => drop(client.send(response(&id, Err(refusal))).await),
                (None, Err(_)) => {}
            }
        }
        has_left = true;
        drop(input);
        std::future::pending().await
    };
    let down = async {
        while let Some(line) = output.recv().await {
            let Some(message) = Envelope::from_agent(&line) else { continue };
            if let Some(id) = message.answers() {
                unanswered.lock().remove(id);
            }
            let _ = client.send(line).await;
        }
        let ending = ending.await.unwrap_or_default();
        error(
            ErrorCode::INTERNAL_ERROR,
            format!("the agent of backend \"{}\" has gone: {ending}", pin.backend),
        )
    };
    let why = tokio::select! {
        why = up => {
            unanswered.lock().insert(Value::Null);
            why
        }
        why = down => why,
        () = client.closed() => return Ok(()),
    };
    let closed = close(client, unanswered.into_inner(), why).await;
    if has_left { Ok(()) } else { closed }
}
