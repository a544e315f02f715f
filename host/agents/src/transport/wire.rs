//! Lines of bounded length for the ACP crate, which sets no limit of its own.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use agent_client_protocol::Lines;
use agentprism_core::{json, secrets, text};
use futures::{Sink, Stream};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::endpoint::Diagnostics;

pub fn lines(
    input: impl AsyncWrite + Send + Unpin + 'static,
    output: impl AsyncRead + Send + Unpin + 'static,
    most_bytes: usize,
    diagnostics: Arc<Diagnostics>,
) -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send>
{
    let outgoing = futures::sink::unfold(input, async |mut input, mut line: String| {
        line.push('\n');
        input.write_all(line.as_bytes()).await.map(|()| input)
    });
    let state = (buffered(output), diagnostics);
    let incoming =
        futures::stream::try_unfold(state, move |(mut output, diagnostics)| async move {
            let message = next_message(&mut output, most_bytes, &diagnostics).await?;
            Ok(message.map(|message| (message, (output, diagnostics))))
        });
    Lines::new(outgoing, incoming)
}

pub fn buffered<R: AsyncRead>(output: R) -> BufReader<R> {
    BufReader::with_capacity(64 << 10, output)
}

/// Skips lines that cannot be messages, such as a banner.
pub async fn next_message(
    output: &mut BufReader<impl AsyncRead + Unpin>,
    most_bytes: usize,
    diagnostics: &Diagnostics,
) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    while output.take((most_bytes as u64).saturating_add(1)).read_until(b'\n', &mut line).await? > 0
    {
        if line.trim_ascii_end().len() > most_bytes {
            let limit = text::bytes(most_bytes);
            let fault =
                format!("the agent sent a message of more than {limit} (limits.message_bytes)");
            return Err(io::Error::other(diagnostics.fault.get_or_init(|| fault).clone()));
        }
        if line.trim_ascii_start().starts_with(b"{") {
            let message = json::mend(String::from_utf8_lossy(&line).trim()).into_owned();
            let is_exact = matches!(secrets::hide(&message), Cow::Borrowed(_)) || acts(&message);
            return Ok(Some(if is_exact { message } else { diagnostics.secrets.hide(message) }));
        }
        diagnostics
            .stray
            .push(diagnostics.secrets.hide(String::from_utf8_lossy(&line).into()).as_bytes());
        line.clear();
    }
    Ok(None)
}

/// Whether it asks the client to write a file or run a command. Such a request is never stored,
/// and hiding a secret in it would damage the file or the command.
fn acts(message: &str) -> bool {
    #[derive(serde::Deserialize)]
    struct Request {
        method: String,
    }
    serde_json::from_str(message).is_ok_and(|Request { method }| {
        method.starts_with("fs/") || method.starts_with("terminal/")
    })
}
