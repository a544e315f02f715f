//! Records what passes between a plugin and its real agent, and plays the agent's part again.

use std::sync::Arc;

use agentprism_core::redact::redact;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio_util::io::{InspectReader, InspectWriter};

use crate::transport::{Endpoint, Supervision};

/// One JSON-RPC message, under the name of the side that sent it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Message {
    Host(Value),
    Agent(Value),
}

#[derive(Clone, Default)]
pub struct Tape(pub Arc<Mutex<Vec<Message>>>);

impl Tape {
    pub fn record(&self, endpoint: Endpoint) -> Endpoint {
        Endpoint {
            input: Box::pin(InspectWriter::new(endpoint.input, self.recorder(Message::Host))),
            output: Box::pin(InspectReader::new(endpoint.output, self.recorder(Message::Agent))),
            ..endpoint
        }
    }

    fn recorder(&self, from: fn(Value) -> Message) -> impl FnMut(&[u8]) + Send + use<> {
        let (tape, mut line) = (self.clone(), Vec::new());
        move |bytes| {
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    let text = String::from_utf8_lossy(&std::mem::take(&mut line)).into_owned();
                    tape.0.lock().extend(serde_json::from_str(&redact(&text)).map(from));
                }
            }
        }
    }

    /// An endpoint that replays the tape. Each request is answered with what followed the next
    /// recorded request of the same method.
    pub fn play(&self, supervision: &Supervision) -> Endpoint {
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        let (input, mut output) = tokio::io::split(theirs);
        let mut rest = self.0.lock().clone();
        supervision.spawn(async move {
            let mut lines = BufReader::new(input).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                let request: Value = serde_json::from_str(&line).unwrap_or_default();
                for reply in replies(&mut rest, &request) {
                    let _ = output.write_all(format!("{reply}\n").as_bytes()).await;
                }
            }
        });
        Endpoint::from_stream(ours)
    }
}

/// Removes and returns the recorded replies to `request`: all that the agent sent until it had
/// answered and the host had sent another request.
fn replies(rest: &mut Vec<Message>, request: &Value) -> Vec<Value> {
    let is_request = |message: &Value| message["method"].is_string() && !message["id"].is_null();
    if !is_request(request) {
        return Vec::new();
    }
    let same = rest.iter().enumerate().find_map(|(at, message)| match message {
        Message::Host(old) if old["method"] == request["method"] => Some((at, old["id"].clone())),
        _ => None,
    });
    let Some((at, id)) = same else {
        let message = format!("the recording has no further {}", request["method"]);
        return vec![
            json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": message}}),
        ];
    };
    let (mut later, mut replies, mut is_answered) =
        (rest.split_off(at).into_iter().skip(1), Vec::new(), false);
    for message in later.by_ref() {
        match message {
            Message::Agent(mut sent) if sent["method"].is_null() && sent["id"] == id => {
                (sent["id"], is_answered) = (request["id"].clone(), true);
                replies.push(sent);
            }
            Message::Agent(sent) if sent["method"].is_string() => replies.push(sent),
            other => {
                let is_next = matches!(&other, Message::Host(sent) if is_request(sent));
                rest.push(other);
                if is_answered && is_next {
                    break;
                }
            }
        }
    }
    rest.extend(later);
    replies
}
