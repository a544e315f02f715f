//! `agentprism stop` and `agentprism pause`.

use agentprism_core::{CallIndex, RunId};
use agentprism_service::{Effect, Service};

use crate::Exit;
use crate::terminal::print;

/// Stop a run now, whichever process is running it. It can be resumed
#[derive(clap::Args)]
pub struct StopArgs {
    run: RunId,
    /// Cancel only this call, which gives the script null
    #[arg(long, value_name = "INDEX")]
    call: Option<u32>,
}

/// Pause a run once its running calls have finished
#[derive(clap::Args)]
pub struct PauseArgs {
    run: RunId,
}

pub async fn stop(service: &Service, StopArgs { run, call }: StopArgs) -> anyhow::Result<Exit> {
    let (effect, done) = match call.map(CallIndex) {
        Some(call) => (
            service.cancel(&run, call).await?,
            format!("call {call} of run {run} is no longer in flight"),
        ),
        None => (service.stop(&run).await?, format!("run {run} stopped")),
    };
    match effect {
        Effect::Done => print(&done)?,
        Effect::Needless => print(&format!("run {run} had already ended"))?,
        Effect::Pending => {
            let owner = service.name_owner(&run).await?;
            anyhow::bail!(
                "run {run} belongs to {owner}, which has not yet acted. The request stands. If that process is stuck, end it: the run can then be resumed"
            )
        }
    }
    Ok(Exit::Success)
}

pub async fn pause(service: &Service, PauseArgs { run }: PauseArgs) -> anyhow::Result<Exit> {
    print(&match service.pause(&run).await? {
        Effect::Needless => format!("run {run} is not running"),
        Effect::Done => format!("run {run} is paused, and will not resume by itself"),
        Effect::Pending => {
            format!("run {run} will pause when its running calls have finished")
        }
    })?;
    Ok(Exit::Success)
}
