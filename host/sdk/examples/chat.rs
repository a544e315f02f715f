//! Holds a session, with each line of stdin as a turn, and prints the agent's words as they come.
//! The agent may read files, and is denied whatever else it asks for.
//!
//! `cargo run -p agentprism-sdk --example chat -- claude`

use agentprism_sdk::{AgentEventKind, Client, Permission, PermissionRequest, PermissionResolver};
use tokio::io::{AsyncBufReadExt, BufReader};

struct ReadOnly;

impl PermissionResolver for ReadOnly {
    async fn resolve(&self, request: PermissionRequest) -> Permission {
        if request.tool_call["kind"] == "read" { Permission::Allow } else { Permission::Deny }
    }
}

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() -> Outcome {
    agentprism_sdk::serve_helper();
    chat(std::env::args().nth(1).unwrap_or_default())
}

#[tokio::main]
async fn chat(model: String) -> Outcome {
    let client = Client::builder().permissions(ReadOnly).build()?;
    let (session, mut events) = (client.agent(model).session().await?, client.events());
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let mut turn = std::pin::pin!(session.prompt(line));
        let mut ended = None;
        let reply = loop {
            tokio::select! {
                biased;
                Some(event) = events.next() => match event.kind {
                    AgentEventKind::Text { chunk, .. } => print!("{chunk}"),
                    AgentEventKind::Tool { title, is_new: true, .. } => println!("[{title}]"),
                    _ => {}
                },
                reply = &mut turn, if ended.is_none() => ended = Some(reply),
                // A turn's last events may come in the same moment as its reply, so they are shown first.
                Some(reply) = async { ended.take() } => break reply,
            }
        };
        match reply {
            Ok(reply) => println!(" ({} tokens)", reply.usage.total),
            Err(error) => eprintln!("{error}"),
        }
    }
    session.close().await;
    client.shutdown().await;
    Ok(())
}
