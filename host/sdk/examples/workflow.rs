//! Runs a workflow with a cap on its cost, prints its progress, and resumes it past its checkpoint.
//!
//! `cargo run -p agentprism-sdk --example workflow -- src docs`

use agentprism_sdk::{Client, Limits, Outcome, Result, Run, RunEventKind, Script};

fn main() -> Result<()> {
    agentprism_sdk::serve_helper();
    survey(std::env::args().skip(1).collect())
}

#[tokio::main]
async fn survey(folders: Vec<String>) -> Result<()> {
    let client = Client::builder().build()?;
    let workflow = client.workflow(Script::text(include_str!("survey.workflow.js")));
    let mut outcome =
        watch(workflow.args(folders).limits(Limits::new().max_cost(5.0)).start().await?).await?;

    // The run is in the store, so this could be another process on another day.
    if let Some(pending) = outcome.pending_checkpoints.first() {
        println!("paused: {}", pending.checkpoint.prompt);
        outcome = client.resume(&outcome.run_id).answer(pending.call_index, true).run().await?;
    }
    println!("summary: {}", outcome.result_as::<String>()?);
    client.shutdown().await;
    Ok(())
}

async fn watch(run: Run) -> Result<Outcome> {
    let mut events = run.events();
    while let Some(event) = events.next().await {
        match event?.kind {
            RunEventKind::Phase { title, .. } => println!("phase: {title}"),
            RunEventKind::CallEnded { label, error: None, .. } => println!("done: {label}"),
            RunEventKind::CallEnded { label, error: Some(error), .. } => {
                println!("{label}: {error}")
            }
            _ => {}
        }
    }
    run.outcome().await
}
