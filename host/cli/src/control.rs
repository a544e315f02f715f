//! `agentprism stop` and `agentprism pause`.

use agentprism_core::CallIndex;
use agentprism_service::{Effect, Service, ServiceError};

use crate::Exit;
use crate::names::RunName;
use crate::terminal::print;

/// Stop a run now, whichever process is running it. It can be resumed
#[derive(clap::Args)]
pub struct StopArgs {
    #[command(flatten)]
    run: RunName,
    /// Cancel only this call, which gives the script null
    #[arg(long, value_name = "INDEX_OR_LABEL")]
    call: Option<String>,
}

/// Pause a run once its running calls have finished
#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    run: RunName,
}

pub async fn stop(service: &Service, StopArgs { run, call }: StopArgs) -> anyhow::Result<Exit> {
    let run = run.find(service).await?;
    let (effect, done) = match call {
        Some(name) => {
            let call = match name.parse() {
                Ok(index) => CallIndex(index),
                Err(_) => service.find_call(&run, None, &name).await?,
            };
            (
                service.cancel(&run, call).await?,
                format!("call {call} of run {run} is no longer in flight"),
            )
        }
        None => (service.stop(&run).await?, format!("run {run} stopped")),
    };
    match effect {
        Effect::Done => print(&done)?,
        Effect::Needless => print(&format!("run {run} had already ended"))?,
        Effect::Pending => {
            let owner = service.name_owner(&run).await?;
            return Err(ServiceError::Unanswered { id: run, owner }.into());
        }
    }
    Ok(Exit::Success)
}

pub async fn pause(service: &Service, PauseArgs { run }: PauseArgs) -> anyhow::Result<Exit> {
    let run = run.find(service).await?;
    print(&match service.pause(&run).await? {
        Effect::Needless => format!("run {run} is not running"),
        Effect::Done => format!("run {run} is paused, and will not resume by itself"),
        Effect::Pending => {
            format!("run {run} will pause when its running calls have finished")
        }
    })?;
    Ok(Exit::Success)
}
