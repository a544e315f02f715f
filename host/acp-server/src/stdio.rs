//! One connection, on stdin and stdout.

use agentprism_core::text;
use futures::{StreamExt, future};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

use crate::Proxy;
use crate::connection::{self, MOST_WAITING_MESSAGES};

/// Serves the connection. An error says why it was closed before the client had left.
pub async fn serve_stdio(proxy: Proxy) -> Result<(), String> {
    let most_bytes = proxy.service.config().limits.message_bytes.get();
    let lines = FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(most_bytes));
    let incoming =
        lines.filter(|line| future::ready(!line.as_ref().is_ok_and(|line| line.trim().is_empty())));
    let incoming = incoming.map(|line| match line {
        Ok(line) => Ok(text::without_bom(&line).to_owned()),
        Err(LinesCodecError::Io(cause)) => Err(format!("cannot read a message: {cause}")),
        Err(LinesCodecError::MaxLineLengthExceeded) => Err(format!(
            "a message is larger than {} (limits.message_bytes)",
            text::bytes(most_bytes)
        )),
    });
    let (client, mut outgoing) = mpsc::channel::<String>(MOST_WAITING_MESSAGES);
    let write = async move {
        let mut stdout = tokio::io::stdout();
        while let Some(line) = outgoing.recv().await
            && stdout.write_all((line + "\n").as_bytes()).await.is_ok()
            && stdout.flush().await.is_ok()
        {}
    };
    tokio::join!(connection::serve(proxy, incoming, client), write).0
}
