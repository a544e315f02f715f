//! The check before a model's script runs. It rejects only what no real answer could change.

use std::path::Path;
use std::time::Duration;

use agentprism_core::run::RunLimits;

use super::offers::Place;
use super::{Depth, Findings, ValidateRequest, quotes_mock};
use crate::view::Validation;
use crate::{Job, Service, ServiceError};

/// A real run is not held up for long, so a large or slow script is checked only in part.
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
            let is_bad_call = |error: &str| {
                let starts = ["agent(): ", "checkpoint(): "];
                // With no calls, the run itself says so at no cost.
                starts.iter().any(|start| error.starts_with(start))
                    && !(has_answers && lacks_data(error))
                    || has_answers
                        && error
                            .lines()
                            .next()
                            .is_some_and(|line| line.contains("ReferenceError: "))
                    || has_answers && error.starts_with("tool(): there is no")
            };
            let (errors, others): (_, Vec<_>) = std::mem::take(&mut report.errors)
                .into_iter()
                .partition(|error| is_bad_call(error) && !quotes_mock(error));
            // The run itself will give the other warnings, if they hold.
            report.warnings.retain(|warning| warning.starts_with("the prompt of"));
            let thrown = others.iter().filter(|error| has_answers && !error.contains("maxAgents"));
            report
                .warnings
                .extend(thrown.map(|error| format!("on mock answers, the script failed: {error}")));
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
        report.conclude(findings.errors.into_iter().filter(|error| !quotes_mock(error)).collect());
    }
}

/// A made-up answer may lack a part that a real one has.
fn lacks_data(error: &str) -> bool {
    let message = error.lines().next().unwrap_or_default();
    ["the prompt", "choices", "undefined"].iter().any(|word| message.contains(word))
}

impl Validation {
    fn conclude(&mut self, errors: Vec<String>) {
        (self.ok, self.exit_code) = if errors.is_empty() { (true, 0) } else { (false, 2) };
        self.errors = errors;
    }
}
