//! Moves messages between an agent's pipes and the ACP crate.
//!
//! The crate's own transport would answer each line that is no message with an error, and queue
//! its replies without bound. Here it gets only valid messages, and a [`Backlog`] bounds the rest.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::{Channel, RawJsonRpcMessage, RawJsonRpcResponse, TransportFrame};
use futures::StreamExt;
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::backlog::{Backlog, Full};
use super::endpoint::Diagnostics;
use super::wire::Reader;

/// How long a closing connection may take to send what it has queued.
pub const FLUSH_WAIT: Duration = Duration::from_secs(1);

pub struct Pump {
    most_bytes: usize,
    diagnostics: Arc<Diagnostics>,
    backlog: Mutex<Backlog>,
}

struct Outgoing {
    line: String,
    is_reply: bool,
}

impl Pump {
    pub fn new(most_bytes: usize, diagnostics: Arc<Diagnostics>) -> Self {
        Self { most_bytes, diagnostics, backlog: Mutex::new(Backlog::new(most_bytes)) }
    }

    /// Returns when the other end of `channel` has closed and all that it sent is written, or
    /// when the agent has failed.
    pub async fn run(
        &self,
        channel: Channel,
        input: impl AsyncWrite + Unpin,
        output: impl AsyncRead + Unpin,
    ) -> io::Result<()> {
        let (from_host, to_host) = channel.into_parts();
        let (queue, queued) = mpsc::unbounded();
        let send =
            futures::future::try_join(self.enqueue(from_host, queue), self.write(queued, input));
        let receive = async {
            let ending = self.read(output, to_host).await;
            // The host still handles the messages that came before the end, and then closes.
            tokio::time::sleep(FLUSH_WAIT).await;
            ending
        };
        // Reading is polled last, since a flood of output uses up the task's budget.
        tokio::select! {
            biased;
            sent = send => sent.map(drop),
            ending = receive => ending,
        }
    }

    async fn read(
        &self,
        output: impl AsyncRead + Unpin,
        to_host: UnboundedSender<TransportFrame>,
    ) -> io::Result<()> {
        let mut reader = Reader::new(output, self.most_bytes, self.diagnostics.clone());
        let parse = |text: &str| Some((serde_json::from_str(text).ok()?, text.len()));
        while let Some((message, bytes)) = reader.next(parse).await? {
            if let RawJsonRpcMessage::Request(request) = &message {
                self.backlog.lock().asked(&request.id, bytes).map_err(|Full| self.overrun())?;
            }
            // Once the host has closed, reading goes on so that the agent can take the last writes.
            let _ = to_host.unbounded_send(TransportFrame::Single(message));
        }
        Ok(())
    }

    /// Queues the host's messages for writing. This never waits for the agent, so each reply counts
    /// against the backlog as soon as it exists.
    async fn enqueue(
        &self,
        mut from_host: UnboundedReceiver<TransportFrame>,
        queue: UnboundedSender<Outgoing>,
    ) -> io::Result<()> {
        while let Some(frame) = from_host.next().await {
            let line = frame.to_json().map_err(io::Error::other)? + "\n";
            let is_reply = match &frame {
                TransportFrame::Single(RawJsonRpcMessage::Response(
                    RawJsonRpcResponse::Result { id, .. } | RawJsonRpcResponse::Error { id, .. },
                )) => {
                    self.backlog.lock().answered(id, line.len()).map_err(|Full| self.overrun())?;
                    true
                }
                _ => false,
            };
            queue.unbounded_send(Outgoing { line, is_reply }).map_err(io::Error::other)?;
        }
        Ok(())
    }

    async fn write(
        &self,
        mut queued: UnboundedReceiver<Outgoing>,
        mut input: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        while let Some(Outgoing { line, is_reply }) = queued.next().await {
            input.write_all(line.as_bytes()).await?;
            if is_reply {
                self.backlog.lock().release(line.len());
            }
        }
        Ok(())
    }

    fn overrun(&self) -> io::Error {
        self.diagnostics.give_up(
            "the agent sent too many requests without waiting for the replies and reading them",
        )
    }
}
