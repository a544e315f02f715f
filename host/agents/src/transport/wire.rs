//! Reads messages from an agent's stdout, one line of bounded length at a time.
//!
//! No message is skipped: when one cannot be read, the connection ends, and its calls fail.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use agent_client_protocol::Lines;
use agentprism_core::{json, secrets, text};
use futures::{Sink, Stream};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::endpoint::Diagnostics;
use super::salvage::{self, Line};

/// How many lines may start like a message without being one, before a real message comes.
const MOST_FALSE_LINES: usize = 100_000;

/// The ACP crate's transport for an agent inside this process.
pub fn lines(
    input: impl AsyncWrite + Send + Unpin + 'static,
    output: impl AsyncRead + Send + Unpin + 'static,
) -> Lines<impl Sink<String, Error = io::Error> + Send, impl Stream<Item = io::Result<String>> + Send>
{
    let outgoing = futures::sink::unfold(input, async |mut input, mut line: String| {
        line.push('\n');
        input.write_all(line.as_bytes()).await.map(|()| input)
    });
    let reader = Reader::new(output, usize::MAX, Arc::default());
    let incoming = futures::stream::try_unfold(reader, |mut reader| async move {
        Ok(reader.next_text().await?.map(|message| (message, reader)))
    });
    Lines::new(outgoing, incoming)
}

pub struct Reader<R> {
    output: BufReader<R>,
    most_bytes: usize,
    diagnostics: Arc<Diagnostics>,
    /// Messages from a line that held something else too.
    salvaged: VecDeque<String>,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(output: R, most_bytes: usize, diagnostics: Arc<Diagnostics>) -> Self {
        let output = BufReader::with_capacity(64 << 10, output);
        Self { output, most_bytes, diagnostics, salvaged: VecDeque::new() }
    }

    /// The next message as text, for a caller that passes it on unchanged. Any JSON object counts
    /// as a message.
    pub async fn next_text(&mut self) -> io::Result<Option<String>> {
        self.next(|text| serde_json::from_str(text).ok().map(|IgnoredAny| text.to_owned())).await
    }

    /// The next message, as `parse` reads it. Banners and logs are skipped.
    pub async fn next<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> io::Result<Option<T>> {
        let (mut false_lines, mut false_bytes) = (0, 0);
        loop {
            // Yield now and then, since one read from the pipe can hold thousands of lines.
            tokio::task::coop::consume_budget().await;
            if let Some(text) = self.salvaged.pop_front() {
                return parse(&self.without_secrets(&text)).map(Some).ok_or_else(|| self.damaged());
            }
            let Some(line) = self.next_line().await? else { return Ok(None) };
            let text = json::mend(line.trim());
            if text.starts_with('{') {
                if let Some(message) = parse(&self.without_secrets(&text)) {
                    return Ok(Some(message));
                }
                (false_lines, false_bytes) = (false_lines + 1, false_bytes + line.len());
            }
            match salvage::examine(&text) {
                Line::Messages(found) => self.salvaged.extend(found.into_iter().map(str::to_owned)),
                Line::Damaged if line.ends_with('\n') => {
                    self.keep_stray(&line);
                    return Err(self.damaged());
                }
                // A dying agent can leave half a line. Its exit status explains more, so that is no
                // fault.
                Line::Damaged | Line::Noise => self.keep_stray(&line),
            }
            if false_lines > MOST_FALSE_LINES || false_bytes > self.most_bytes {
                let fault = "the agent flooded its stdout with lines that are not ACP messages";
                return Err(self.diagnostics.give_up(fault));
            }
        }
    }

    async fn next_line(&mut self) -> io::Result<Option<String>> {
        let mut line = Vec::new();
        let mut bounded = (&mut self.output).take((self.most_bytes as u64).saturating_add(1));
        bounded.read_until(b'\n', &mut line).await?;
        if line.strip_suffix(b"\n").unwrap_or(&line).len() > self.most_bytes {
            let limit = text::bytes(self.most_bytes);
            return Err(self.diagnostics.give_up(&format!(
                "the agent sent a message of more than {limit} (limits.message_bytes)"
            )));
        }
        let line = String::from_utf8(line)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        Ok(Some(line).filter(|line| !line.is_empty()))
    }

    fn without_secrets<'a>(&self, message: &'a str) -> Cow<'a, str> {
        match matches!(secrets::hide(message), Cow::Borrowed(_)) || acts(message) {
            true => message.into(),
            false => self.diagnostics.secrets.hide(message.to_owned()).into(),
        }
    }

    fn keep_stray(&self, line: &str) {
        self.diagnostics.stray.push(self.diagnostics.secrets.hide(line.to_owned()).as_bytes());
    }

    fn damaged(&self) -> io::Error {
        self.diagnostics.give_up(
            "the agent sent a message that is not valid JSON-RPC, or that has other output mixed \
             into it. Only ACP may go to its stdout",
        )
    }
}

/// Whether the message is a request to the client's files or terminals. Such a request is never
/// stored, and hiding a secret in it would damage the file or the command.
fn acts(message: &str) -> bool {
    #[derive(Deserialize)]
    struct Request {
        method: String,
    }
    serde_json::from_str(message).is_ok_and(|Request { method }| {
        method.starts_with("fs/") || method.starts_with("terminal/")
    })
}

#[cfg(test)]
mod tests {
    use agent_client_protocol::RawJsonRpcMessage;

    use super::*;

    const MESSAGE: &str = r#"{"jsonrpc":"2.0","method":"m","params":{}}"#;

    /// How many messages come before the end of this output, or the fault that comes first.
    async fn count(output: &str, most_bytes: usize) -> Result<usize, String> {
        let mut reader = Reader::new(output.as_bytes(), most_bytes, Arc::default());
        let parse = |text: &str| serde_json::from_str::<RawJsonRpcMessage>(text).ok();
        let mut count = 0;
        while reader.next(parse).await.map_err(|fault| fault.to_string())?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    #[tokio::test]
    async fn every_message_is_read_and_nothing_else() {
        let output = format!("hello\n\n{MESSAGE}\r\n{{ a: 1 }}\n.{MESSAGE}{MESSAGE}.\n{MESSAGE}");
        assert_eq!(count(&output, 1000).await, Ok(4));
    }

    #[tokio::test]
    async fn a_message_that_is_not_valid_is_a_fault() {
        for line in [
            r#"{"jsonrpc":"2.0","id":1}"#,
            r#"{"jsonrpc":"2.0","id":1,"error":"no"}"#,
            r#"{"jsonrpc":"2.0","id":1,"result":{"n":1e999}}"#,
            r#"{"method":"session/update","params":{}}"#,
            r#"  "jsonrpc": "2.0","#,
        ] {
            let fault = count(&format!("{line}\n"), 1000).await.expect_err(line);
            assert!(fault.contains("not valid JSON-RPC"), "{fault}");
        }
    }

    #[tokio::test]
    async fn half_a_line_at_the_end_is_only_the_end() {
        assert_eq!(count(&format!("{MESSAGE}\n{}", &MESSAGE[..30]), 1000).await, Ok(1));
    }

    #[tokio::test]
    async fn logs_are_a_flood_only_with_no_message_among_them() {
        let logs = "{ level: info }\n".repeat(50);
        assert_eq!(count(&format!("{logs}{MESSAGE}\n").repeat(3), 1000).await, Ok(3));
        assert!(count(&logs.repeat(3), 1000).await.unwrap_err().contains("flooded"));
    }

    #[tokio::test]
    async fn a_line_may_be_as_long_as_the_limit_and_no_longer() {
        let line = format!("{MESSAGE}\n");
        assert_eq!(count(&line, MESSAGE.len()).await, Ok(1));
        assert!(count(&line, MESSAGE.len() - 1).await.unwrap_err().contains("message_bytes"));
    }
}
