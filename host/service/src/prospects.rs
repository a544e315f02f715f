//! Detects in advance that resuming a run in this process would make no progress.

use std::collections::BTreeSet;

use agentprism_core::ErrorKind;
use agentprism_core::call::CallKind;

use crate::view::needs;
use crate::{ResumeRequest, Service, ServiceError};

impl Service {
    /// Fails if the policy would lower a cap that the request gives, if the run would still be at a
    /// cap that has paused it, or if a backend that it uses is not here. The run is not touched.
    pub async fn check_prospects(&self, request: &ResumeRequest) -> Result<(), ServiceError> {
        let read = self.view(&request.id, None, |reader, run| {
            let spent =
                (needs::counted_usage(reader, run)?, needs::reached_cap(reader, run)?.is_some());
            Ok((run.clone(), spent, reader.calls(run)?, reader.admission(run)?))
        });
        let (run, (spent, is_at_cap), calls, admission) = read.await?;
        let refuse = |problem: String| Err(ServiceError::Input(problem));
        let (scope, _) = self
            .scope(run.project_dir.as_ref(), &admission.pins.meta, Vec::new(), run.mock)
            .await?;
        let gives_cap = request.limits.max_cost.is_some() || request.limits.max_tokens.is_some();
        let (limits, lowered) =
            scope.consent.policy.cap(run.limits.with(request.limits).placed(run.settings.remote));
        if let Some(denial) = lowered.first().filter(|_| gives_cap) {
            return refuse(denial.error().message);
        }
        if let Some(problem) = limits.reached_cap(&spent).filter(|_| gives_cap || is_at_cap) {
            return refuse(format!("That cap is too low: {problem}"));
        }

        if run.settings.remote {
            return Ok(());
        }

        // Future calls are unknown, so estimate which backends the run needs. Take those that its
        // calls have used without finding them broken. Add any that it was admitted with and this
        // process lacks, if it is the default or its name appears in the script.
        let agents = calls.iter().filter(|call| call.info.kind == CallKind::Agent);
        let worked = agents.filter(|call| {
            call.error.as_ref().is_none_or(|it| it.kind != Some(ErrorKind::BrokenBackend))
        });
        let mut backends: BTreeSet<_> =
            worked.filter_map(|call| call.info.backend.as_ref()).collect();
        let (pins, known) = (&admission.pins, scope.backends());
        let texts = || pins.imports.files.iter().map(|it| &it.text).chain([&admission.script]);
        let may_be_named = |name: &&String| {
            pins.default_backend.as_ref() == Some(*name) || texts().any(|it| it.contains(*name))
        };
        backends
            .extend(pins.backends.iter().filter(|name| !known.contains(name)).filter(may_be_named));
        for backend in backends.into_iter().filter(|name| !run.mock && !scope.declares(name)) {
            if let Err(error) = self.agents.check_startable(backend).await {
                return refuse(format!(
                    "The run needs a backend that this process lacks: {error}. Resume it where it was started"
                ));
            }
        }
        Ok(())
    }
}
