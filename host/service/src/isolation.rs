//! Starts a comparison (`isolate`), and reads its report.

use std::sync::Arc;

use agentprism_core::RunId;
use agentprism_core::isolation::{Refusal, Target};
use agentprism_core::settings::RunSettings;
use agentprism_engine::IsolationPlan;
use agentprism_git::Git;

use crate::trust::Answerer;
use crate::view::IsolationReport;
use crate::{Attendant, Service, ServiceError, Started};

pub struct IsolationRequest {
    pub baseline: RunId,
    pub targets: Vec<Target>,
    /// Go on though the project's files may not be those that the baseline began with.
    pub allows_changed_files: bool,
}

impl Service {
    pub async fn isolate(
        self: &Arc<Self>,
        request: IsolationRequest,
        attendant: Attendant,
    ) -> Result<Started, ServiceError> {
        self.refuse_agent("start a run")?;
        let IsolationRequest { baseline, targets, allows_changed_files } = request;
        let (backends, git) = (self.backends(), Git::new(&self.config.environment, None));
        let planned = self.view(&baseline, None, move |reader, run| {
            let plan =
                IsolationPlan::new(reader, run, &targets, (&backends, &git), allows_changed_files)
                    .map_err(ServiceError::NotIsolated)?;
            Ok((plan, reader.approvals(run)?))
        });
        let (plan, approvals) = planned.await.map_err(|error| match error {
            ServiceError::UnknownRun { .. } => {
                ServiceError::NotIsolated(Refusal::of_baseline("not-found", error.to_string()))
            }
            other => other,
        })?;
        let (project, meta) = (plan.baseline.project_dir.as_ref(), &plan.admission.pins.meta);
        let remote = plan.baseline.settings.remote;
        let answerer = match remote {
            true => Answerer::Remote(self.served_backends(project).await?),
            false => Answerer::Real(attendant.approver.as_deref()),
        };
        let grant = self.grant(project, meta, approvals, answerer).await?;
        // A comparison cannot be resumed, so it gets no approver and does not resume by itself.
        let permissions = attendant.settings.permissions;
        let settings = RunSettings { permissions, remote, ..RunSettings::default() };
        let attendant = Attendant { approver: None, ..attendant };
        let admitted =
            self.engine.admit_isolation(self.store().await?, plan, settings, grant).await;
        Ok(self.launch(admitted.map_err(ServiceError::Rejected)?, attendant))
    }

    pub async fn isolation_report(&self, id: &RunId) -> Result<IsolationReport, ServiceError> {
        self.view(id, None, IsolationReport::read).await
    }
}
