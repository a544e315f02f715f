//! Reads a client's messages, one per line, and builds an error reply for each invalid line.

use std::sync::LazyLock;

use agentprism_core::{json, text};
use regex::Regex;
use rmcp::model::ErrorCode;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

/// How much of each end of a refused line is searched for its id.
const END_BYTES: usize = 256;

pub struct Lines<R> {
    input: R,
    most_bytes: usize,
    /// The line read so far. Once it exceeds the limit, only its two ends are kept.
    line: Vec<u8>,
    is_oversize: bool,
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    pub fn new(input: R, most_bytes: usize) -> Self {
        Self { input, most_bytes, line: Vec::new(), is_oversize: false }
    }

    /// A message, or the reply that refuses it. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Value, Value>> {
        loop {
            let buffer = self.input.fill_buf().await.ok()?;
            let end = buffer.iter().position(|&byte| byte == b'\n');
            let (is_last, used) = (buffer.is_empty(), end.map_or(buffer.len(), |end| end + 1));
            self.line.extend(&buffer[..end.unwrap_or(used)]);
            self.input.consume(used);
            self.is_oversize |= self.line.len() > self.most_bytes;
            if self.is_oversize && self.line.len() > 2 * END_BYTES {
                self.line.drain(END_BYTES..self.line.len() - END_BYTES);
            }
            if end.is_none() && !is_last {
                continue;
            }
            let (line, is_oversize) =
                (std::mem::take(&mut self.line), std::mem::take(&mut self.is_oversize));
            match text::without_bom(&String::from_utf8_lossy(&line)).trim() {
                "" if is_last => return None,
                "" => {}
                line => return Some(self.parse(line, is_oversize)),
            }
        }
    }

    fn parse(&self, line: &str, is_oversize: bool) -> Result<Value, Value> {
        let refuse = |code, message: String| Err(error(id_in(line), code, &message));
        if is_oversize {
            let limit = text::bytes(self.most_bytes);
            let advice = "Give a large script as `scriptPath`, and large data as a file for the agents to read";
            return refuse(
                ErrorCode::INVALID_REQUEST,
                format!("the message is larger than {limit} (limits.message_bytes). {advice}"),
            );
        }
        match json::mend(line).parse::<Value>() {
            Ok(message) if message.is_object() => Ok(message),
            Ok(_) => {
                refuse(ErrorCode::INVALID_REQUEST, "a message must be one JSON object".to_owned())
            }
            Err(problem) => {
                refuse(ErrorCode::PARSE_ERROR, format!("the line is not JSON: {problem}"))
            }
        }
    }
}

pub fn error(id: Value, code: ErrorCode, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

/// Finds the request id in a line that could not be parsed. Clients write the id either before the
/// params or at the very end.
fn id_in(line: &str) -> Value {
    static ID: LazyLock<Regex> = LazyLock::new(|| {
        let id = r#""id"\s*:\s*(-?[0-9]+|"[^"\\]*")"#;
        Regex::new(&format!(r"^\{{[^{{]*?{id}|{id}[^{{}}]*\}}$")).expect("a valid pattern")
    });
    let found = ID.captures(line).and_then(|found| found.get(1).or(found.get(2)));
    found.and_then(|id| id.as_str().parse().ok()).unwrap_or_default()
}
