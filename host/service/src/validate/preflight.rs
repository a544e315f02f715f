//! The check before a model's script runs. It rejects only what no real answer could change.

use std::path::Path;
use std::time::Duration;

use agentprism_core::ErrorKind;
use agentprism_core::run::RunLimits;

use super::findings::{Findings, quotes, quotes_mock};
use super::offers::Place;
use super::{Depth, ValidateRequest};
use crate::view::{Finding, FindingKind, Validation};
use crate::{Job, Service, ServiceError};

/// These limits keep the check from delaying a real run for long. A large or slow script is checked
/// only in part.
const MOST_CALLS: u64 = 200;
const MOST_TIME: Duration = Duration::from_secs(5);

impl Service {
    /// Runs the script on mock answers, and starts no agent.
    pub async fn rehearse(&self, mut job: Job) -> Result<Validation, ServiceError> {
        let most_calls = u64::from(RunLimits::default().with(job.limits).max_agents);
        job.limits.max_agents = Some(most_calls.min(MOST_CALLS));
        let mut report = self
            .validate(ValidateRequest { job, depth: Depth::DryRun, timeout: MOST_TIME })
            .await?;
        if report.parse.ok {
            let has_answers = report
                .dry_run
                .as_ref()
                .is_some_and(|run| !run.agent_calls.is_empty() && !run.timed_out);
            let (errors, others): (_, Vec<_>) = std::mem::take(&mut report.errors)
                .into_iter()
                .partition(|error| rejects(error, has_answers));
            // Keep only the warnings about prompts. The real run will repeat any others that apply.
            report.warnings.retain(|warning| warning.kind == FindingKind::PromptSlip);
            let thrown =
                others.iter().filter(|it| has_answers && it.kind != FindingKind::CallLimit);
            report.warnings.extend(thrown.map(|error| Finding {
                message: format!("on mock answers, the script failed: {error}"),
                kind: FindingKind::FailedOnMock,
            }));
            report.conclude(errors);
        }
        Ok(report)
    }

    /// Asks the agents about the models, modes and options that the rehearsal named.
    pub async fn check_rehearsal(
        &self,
        report: &mut Validation,
        default_backend: Option<&str>,
        cwd: &Path,
    ) {
        let Some(run) = &mut report.dry_run else { return };
        let (mut named, mut findings) = (std::mem::take(&mut run.agent_calls), Findings::default());
        for call in named.iter_mut().filter(|call| call.uses_default) {
            default_backend.inspect(|name| call.backend = (*name).to_owned());
        }
        let (named, plain): (Vec<_>, _) = named.into_iter().partition(|call| {
            call.model_id.is_some() || call.mode.is_some() || !call.config_options.is_empty()
        });
        // The run is about to open its sessions there.
        let place = Place { project: cwd, is_entered: true };
        run.harness_options = Some(self.check_offers(&named, place, &mut findings).await);
        run.agent_calls = named.into_iter().chain(plain).collect();
        report.conclude(
            findings.errors.into_iter().filter(|error| !quotes_mock(&error.message)).collect(),
        );
    }
}

/// Whether an error of the rehearsal would be the same on real answers.
fn rejects(error: &Finding, has_answers: bool) -> bool {
    let FindingKind::Error(kind) = error.kind else { return false };
    let holds = match kind {
        // A made-up answer may lack a part that a real one has.
        ErrorKind::BadCall => !(has_answers && quotes(&error.message, "undefined")),
        ErrorKind::BadData => !has_answers,
        // If the script made no agent call, the real run reports the same error at no cost.
        ErrorKind::ReferenceError | ErrorKind::NoSuchTool => has_answers,
        _ => false,
    };
    holds && !quotes_mock(&error.message)
}

impl Validation {
    fn conclude(&mut self, errors: Vec<Finding>) {
        (self.ok, self.exit_code) = if errors.is_empty() { (true, 0) } else { (false, 2) };
        self.errors = errors;
    }
}
