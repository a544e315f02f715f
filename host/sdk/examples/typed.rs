//! Asks one agent for a typed answer.
//!
//! `cargo run -p agentprism-sdk --example typed -- codex "Is the last commit safe to ship?"`

use agentprism_sdk::Client;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Verdict {
    safe: bool,
    /// What should be fixed first.
    problems: Vec<Problem>,
}

#[derive(Deserialize, JsonSchema)]
struct Problem {
    file: String,
    line: Option<u32>,
}

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() -> Outcome {
    agentprism_sdk::serve_helper();
    let [_, model, question] = std::env::args()
        .collect::<Vec<_>>()
        .try_into()
        .map_err(|_| "give a model spec and a question")?;
    ask(model, question)
}

#[tokio::main]
async fn ask(model: String, question: String) -> Outcome {
    let client = Client::builder().build()?;
    let reply = client.agent(model).label("verdict").returning::<Verdict>().ask(question).await;
    client.shutdown().await;

    let reply = reply?;
    println!("safe: {}", reply.value.safe);
    for Problem { file, line } in reply.value.problems {
        println!("{file}:{}", line.unwrap_or(1));
    }
    eprintln!("{} tokens", reply.usage.total);
    Ok(())
}
