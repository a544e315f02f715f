//! A request to an agent whose answer the proxy itself waits for.

use agent_client_protocol::Error;
use agentprism_service::embedding::Relay;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::message::{Envelope, response};

/// Returns the response, or why none came within the time for a handshake. What the agent sends
/// meanwhile goes to the client. If there is no client, the agent's requests are refused.
pub async fn exchange(
    relay: &mut Relay,
    id: &Value,
    request: String,
    client: Option<&mpsc::Sender<String>>,
) -> Result<String, String> {
    let limit = relay.handshake;
    let answered = tokio::time::timeout(limit, async {
        let _ = relay.input.send(request).await;
        while let Some(line) = relay.output.recv().await {
            let Some(message) = Envelope::from_agent(&line) else { continue };
            if message.answers() == Some(id) {
                return Ok(line);
            } else if let Some(client) = client {
                let _ = client.send(line).await;
            } else if let Some(theirs) = message.asks() {
                let _ = relay.input.send(response(theirs, Err(Error::method_not_found()))).await;
            }
        }
        Err((&mut relay.ending).await.unwrap_or_default())
    });
    answered.await.unwrap_or_else(|_| Err(format!("it was silent for {limit:?}")))
}
