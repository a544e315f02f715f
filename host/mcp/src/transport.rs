//! MCP with one message per line. Unlike rmcp's own transport, it replies to an invalid line with
//! an error.

use std::io;
use std::sync::Arc;

use agentprism_daemon::write_line;
use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::lines::{self, Lines};

pub const CALL_FORM: &str = "tools/call takes `name` as a string, and `arguments` as an object";

pub struct LineTransport<R, W> {
    lines: Lines<R>,
    output: Arc<Mutex<W>>,
    /// The write of an error reply. It is a task so that cancelling `receive` cannot leave it half
    /// written.
    refusing: Option<JoinHandle<io::Result<()>>>,
    connected: Option<DropGuard>,
}

impl<R: AsyncBufRead + Unpin, W> LineTransport<R, W> {
    /// It cancels `gone` at the end of the input.
    pub fn new(input: R, output: W, most_bytes: usize, gone: CancellationToken) -> Self {
        let (lines, output) = (Lines::new(input, most_bytes), Arc::new(Mutex::new(output)));
        Self { lines, output, refusing: None, connected: Some(gone.drop_guard()) }
    }
}

fn is_wrong_call(message: &Value) -> bool {
    let (name, arguments) = (&message["params"]["name"], &message["params"]["arguments"]);
    message["method"] == "tools/call"
        && message.get("id").is_some()
        && !(name.is_string() && (arguments.is_null() || arguments.is_object()))
}

impl<R, W> Transport<RoleServer> for LineTransport<R, W>
where
    R: AsyncBufRead + Send + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let output = self.output.clone();
        async move { write_line(&mut *output.lock().await, &message).await }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusing) = &mut self.refusing {
                let _ = refusing.await;
                self.refusing = None;
            }
            let Some(line) = self.lines.next().await else {
                self.connected = None;
                return None;
            };
            let refusal = match line
                .map(|message| (ClientJsonRpcMessage::deserialize(&message), message))
            {
                // rmcp would refuse it without naming the field.
                Ok((Ok(_), mut message)) if is_wrong_call(&message) => {
                    lines::error(message["id"].take(), ErrorCode::INVALID_PARAMS, CALL_FORM)
                }
                Ok((Ok(message), _)) => return Some(message),
                // A notification gets no reply, however wrong it is.
                Ok((Err(_), message))
                    if message["method"].is_string() && message.get("id").is_none() =>
                {
                    continue;
                }
                Ok((Err(_), mut message)) => {
                    let form = "a request needs `jsonrpc`: \"2.0\", an `id`, a `method`, and `params` as an object";
                    lines::error(message["id"].take(), ErrorCode::INVALID_REQUEST, form)
                }
                Err(refusal) => refusal,
            };
            let output = self.output.clone();
            self.refusing =
                Some(tokio::spawn(
                    async move { write_line(&mut *output.lock().await, &refusal).await },
                ));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.lock().await.shutdown().await
    }
}
