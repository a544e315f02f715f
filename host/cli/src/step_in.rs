//! `agentprism steer` and `agentprism attach`.

use agentprism_core::agent::AnswerChannel;
use agentprism_service::{Attachment, Service, ServiceError};
use anyhow::Context;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::Exit;
use crate::names::CallName;
use crate::person::Person;
use crate::terminal::{self, print};

/// Add text to the turn that a call's agent is taking
#[derive(clap::Args)]
pub struct SteerArgs {
    #[command(flatten)]
    call: CallName,
    /// What to tell the agent. Several words are joined
    #[arg(required = true)]
    text: Vec<String>,
}

/// Suspend a call, and open its session in the agent's own terminal program. It goes on when you leave
#[derive(clap::Args)]
pub struct AttachArgs {
    #[command(flatten)]
    call: CallName,
}

pub async fn steer(service: &Service, SteerArgs { call, text }: SteerArgs) -> anyhow::Result<Exit> {
    let (run, call) = call.find(service, None).await?;
    service.steer(&run, call, text.join(" "), AnswerChannel::Command).await?;
    print(&format!("the agent of call {call} has your text"))?;
    terminal::line(&format!("to follow it: agentprism show {run} {call} --follow"));
    Ok(Exit::Success)
}

pub async fn attach(service: &Service, AttachArgs { call }: AttachArgs) -> anyhow::Result<Exit> {
    let (run, call) = call.find(service, None).await?;
    if !Person::is_there() {
        let advice = format!("`agentprism steer {run} {call} TEXT` does not");
        return Err(ServiceError::Input(format!("attach needs a terminal. {advice}")).into());
    }
    let Attachment { command, suspended, lease } = service.attach(&run, call).await?;
    terminal::line(&match suspended {
        Some(call) => {
            format!("call {call} is suspended, and goes on when you leave its agent's program")
        }
        None => {
            format!("call {call} is not running, so what you do here does not change its result")
        }
    });
    // Ctrl-C and Ctrl-\ are meant for the agent's program, and the session stays claimed until it
    // ends.
    let _caught = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    let program = command.get_program().display().to_string();
    let status =
        Command::from(command).status().await.with_context(|| format!("cannot start {program}"))?;
    drop(lease);
    if let Some(call) = suspended {
        terminal::line(&format!(
            "call {call} goes on. To follow it: agentprism show {run} {call} --follow"
        ));
    }
    anyhow::ensure!(status.success(), "{program} ended with {status}");
    Ok(Exit::Success)
}
