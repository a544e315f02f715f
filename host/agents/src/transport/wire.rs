//! Lines of bounded length for the ACP crate, which sets no limit of its own.

use std::borrow::Cow;
use std::io;
use std::sync::{Arc, LazyLock};

use agent_client_protocol::Lines;
use agentprism_core::text;
use futures::{Sink, Stream};
use regex::{Captures, Regex};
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
    let state = (BufReader::with_capacity(64 << 10, output), diagnostics);
    let incoming =
        futures::stream::try_unfold(state, move |(mut output, diagnostics)| async move {
            let message = next_message(&mut output, most_bytes, &diagnostics).await?;
            Ok(message.map(|message| (message, (output, diagnostics))))
        });
    Lines::new(outgoing, incoming)
}

/// Skips lines that cannot be messages, such as a banner.
async fn next_message(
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
            return Ok(Some(without_lone_surrogates(String::from_utf8_lossy(&line).trim()).into()));
        }
        diagnostics.stray.push(&line);
        line.clear();
    }
    Ok(None)
}

/// Agents written in JavaScript send half of an emoji when they cut a string. Strict JSON would
/// refuse the whole message, and its text or its response would be lost.
fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        let escapes = r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)";
        Regex::new(escapes).expect("a valid pattern")
    });
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return json.into();
    }
    ESCAPES.replace_all(json, |found: &Captures| match found.get(1) {
        Some(_) => "\u{fffd}".to_owned(),
        None => found[0].to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::without_lone_surrogates;

    #[test]
    fn only_an_unpaired_surrogate_is_replaced() {
        let json = r#""\ud83d\ude00 \ud83d \\ud83d \uDE00""#;
        let text: String = serde_json::from_str(&without_lone_surrogates(json)).unwrap();
        assert_eq!(text, "😀 \u{fffd} \\ud83d \u{fffd}");
    }
}
