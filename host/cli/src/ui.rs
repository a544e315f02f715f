//! `agentprism ui`.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::AnswerChannel;
use agentprism_core::settings::GivenSettings;
use agentprism_daemon::{Client, Detached};
use agentprism_monitor::{Listener, Monitor, Resumer};
use agentprism_service::{ResumeRequest, Service};
use anyhow::Context;
use async_trait::async_trait;

use crate::daemon::{Port, client};
use crate::names::find_run;
use crate::signals::termination;
use crate::{Exit, terminal};

/// Serve the run monitor to a browser on this machine, and print its address
#[derive(clap::Args)]
pub struct Args {
    /// The run to show first
    run: Option<String>,
    /// List only this project's runs
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// 0 takes a free one
    #[arg(long, value_name = "N", default_value_t = 0)]
    port: u16,
}

/// Resumes runs in the daemon, so that they continue after this command ends.
struct Handover(Client);

#[async_trait]
impl Resumer for Handover {
    async fn resume(&self, request: ResumeRequest) -> Result<(), String> {
        let detached =
            self.0.detach(Detached::Resume(request.into()), GivenSettings::default()).await;
        detached.map(drop).map_err(|error| error.to_string())
    }
}

pub async fn serve(service: &Arc<Service>, Args { run, cwd, port }: Args) -> anyhow::Result<Exit> {
    let run = match &run {
        Some(name) => Some(find_run(service, name, cwd.as_deref()).await?),
        None => None,
    };
    let monitor = Monitor {
        service: service.clone(),
        project: cwd.map(|folder| service.project(&folder)).transpose()?,
        channel: AnswerChannel::Ui,
        resumer: Box::new(Handover(client(service, Port::default())?)),
    };
    let listener = Listener::bind(monitor, port)
        .await
        .with_context(|| format!("cannot listen on port {port}"))?;
    let terminated = termination()?;
    terminal::print(&format!(
        "{}{}",
        listener.url,
        run.map(|id| format!("#{id}")).unwrap_or_default()
    ))?;
    terminal::line(
        "Open that in a browser. Whoever has it can control your runs. Ctrl-C ends the monitor, and no run",
    );
    tokio::select! {
        () = terminated => {}
        served = listener.serve() => served?,
    }
    Ok(Exit::Success)
}
