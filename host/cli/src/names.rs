//! How a command names a run, and one of its calls.

use std::path::Path;

use agentprism_core::{CallIndex, RunId};
use agentprism_service::{Service, ServiceError};

#[derive(clap::Args)]
pub struct RunName {
    /// A run's id, the start of its id, or `last` for the project's newest
    run: String,
}

#[derive(clap::Args)]
pub struct CallName {
    #[command(flatten)]
    run: RunName,
    /// A call's index or label
    call: String,
}

impl RunName {
    pub async fn find(&self, service: &Service) -> Result<RunId, ServiceError> {
        find_run(service, &self.run, None).await
    }

    /// Like `find`, but accepts an id that no run has, so that the command can report that in its
    /// own format.
    pub async fn find_or_take(&self, service: &Service) -> Result<RunId, ServiceError> {
        service.find_or_take_run(&self.run, Some(Path::new("."))).await
    }
}

impl CallName {
    pub async fn find(
        &self,
        service: &Service,
        attempt: Option<u32>,
    ) -> Result<(RunId, CallIndex), ServiceError> {
        let run = self.run.find(service).await?;
        let call = service.find_call(&run, attempt, &self.call).await?;
        Ok((run, call))
    }
}

/// With no `project`, `last` is looked for from the current folder.
pub async fn find_run(
    service: &Service,
    name: &str,
    project: Option<&Path>,
) -> Result<RunId, ServiceError> {
    service.find_run(name, project.or(Some(Path::new(".")))).await
}
