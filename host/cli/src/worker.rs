//! `agentprism worker`, and all else here that depends on the feature `cluster`.

use std::num::NonZeroU16;
use std::path::PathBuf;

pub use self::built::{cluster, serve};

/// Take the agent turns of remote runs, with this machine's logins, plugins and policy
#[derive(clap::Args)]
#[command(
    after_help = "On SIGTERM or Ctrl-C it finishes its turns and takes no more. A second signal cuts them short, and other workers go on with them"
)]
pub struct Args {
    /// A backend to serve. Give it again for each further one
    #[arg(long, value_name = "NAME", required = true, value_delimiter = ',')]
    backend: Vec<String>,
    /// Turns at once
    #[arg(long, value_name = "N", default_value = "4")]
    slots: NonZeroU16,
    /// What views call it [default: the host's name and four characters of its own]
    #[arg(long)]
    name: Option<String>,
    /// Work from this clone, with its submodules, filters and .worktreeinclude [default: a clone of its own]
    #[arg(long, value_name = "DIR")]
    clone: Option<PathBuf>,
}

#[cfg(feature = "cluster")]
mod built {
    use std::sync::Arc;

    use agentprism_cluster::{OverTemporal, Worker, WorkerOptions};
    use agentprism_service::remote::Cluster;
    use agentprism_service::{Service, ServiceError};

    use super::Args;
    use crate::signals::termination;
    use crate::{Exit, terminal};

    pub fn cluster() -> Option<Arc<dyn Cluster>> {
        Some(Arc::new(OverTemporal))
    }

    pub async fn serve(service: &Service, args: Args) -> anyhow::Result<Exit> {
        let Args { backend: backends, slots, name, clone } = args;
        let log = |line: &str| terminal::line(&terminal::inert(line));
        let options = WorkerOptions { backends, slots: slots.get().into(), name, clone, log };
        let worker = Worker::start(service.config(), options).await.map_err(ServiceError::Input)?;
        let (first, mut serving) = (termination()?, std::pin::pin!(worker.serve()));
        let signals = async {
            first.await;
            let second = termination()?;
            worker.drain();
            second.await;
            worker.cut_short();
            anyhow::Ok(())
        };
        tokio::select! {
            () = &mut serving => {}
            signalled = signals => {
                signalled?;
                serving.await
            }
        }
        Ok(Exit::Success)
    }
}

#[cfg(not(feature = "cluster"))]
mod built {
    use std::sync::Arc;

    use agentprism_service::remote::{Cluster, NOT_BUILT};
    use agentprism_service::{Service, ServiceError};

    pub fn cluster() -> Option<Arc<dyn Cluster>> {
        None
    }

    pub async fn serve(_: &Service, _: super::Args) -> anyhow::Result<crate::Exit> {
        Err(ServiceError::Input(NOT_BUILT.to_owned()).into())
    }
}
