//! Runs a workflow whose "agents" are this program: each counts the words of a file.
//!
//! `cargo run -p own-runner -- README.md LICENSE`

use agentprism_sdk::{
    AgentRunner, Call, CallFailure, Checkpoint, CheckpointHandler, Client, Result, Script, Usage,
};
use serde_json::{Value, json};

struct WordCounter;

impl AgentRunner for WordCounter {
    async fn run(&self, call: Call) -> Result<Value, CallFailure> {
        let text = tokio::fs::read_to_string(call.cwd().join(call.prompt())).await?;
        let words = text.split_whitespace().count() as u64;
        call.report_usage(Usage::new(words, 1, 0.0));
        Ok(json!({ "words": words }))
    }
}

struct Agreeable;

impl CheckpointHandler for Agreeable {
    async fn answer(&self, checkpoint: Checkpoint) -> Option<Value> {
        println!("{} Yes.", checkpoint.prompt);
        Some(true.into())
    }
}

// No agent process is started, so this needs no `serve_helper()`.
#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::builder().runner(WordCounter).checkpoints(Agreeable).build()?;
    let files: Vec<_> = std::env::args().skip(1).collect();
    let outcome =
        client.workflow(Script::text(include_str!("count.workflow.js"))).args(files).run().await?;
    for call in &outcome.failed_calls {
        println!("{}: {}", call.label, call.reason);
    }
    println!("{} words, for {} tokens", outcome.result_as::<u64>()?, outcome.usage.total);
    client.shutdown().await;
    Ok(())
}
