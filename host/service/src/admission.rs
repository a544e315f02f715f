//! Checks a run that a model asks for, before it starts. The script is rehearsed, a backend is
//! chosen for the calls that name none, and the models and options are checked against what the
//! agents offer.

use std::collections::HashSet;
use std::path::Path;

use crate::view::{Finding, SeenCall, Validation};
use crate::{Job, RunRequest, Service, ServiceError};

/// A person chooses models for at most this many call sites. Further sites use the backend chosen
/// for the first.
const MOST_SITES: usize = 12;
const MOST_SPECS_OF_A_BACKEND: usize = 40;

pub enum Admission {
    /// The request can be started.
    Ready {
        warnings: Vec<Finding>,
    },
    Rejected(Box<Validation>),
    /// These calls, one for each call site, name no model. Ask the person, give the answer to
    /// [`Job::choose_models`], and admit the request again.
    NeedsModels(Vec<SeenCall>),
}

impl Service {
    /// Sets the request's default backend if the rehearsal needs one and the user has named none.
    /// `can_ask` says whether there is a person to choose models.
    pub async fn admit(
        &self,
        request: &mut RunRequest,
        can_ask: bool,
    ) -> Result<Admission, ServiceError> {
        if !request.mock {
            self.enclosing_run().await?;
        }
        let job = &mut request.job;
        if request.remote && !request.mock {
            let (served, known) =
                (self.served_backends(&self.project(&job.project_dir)?).await?, self.backends());
            // A worker serves a backend that this machine lacks. A local rehearsal would report
            // that backend's name as a mistake, so skip it.
            if served.iter().any(|name| !known.contains(name)) {
                return Ok(Admission::Ready { warnings: Vec::new() });
            }
        }
        let mut report = self.rehearse(job.clone()).await?;
        let project = self.project(&job.project_dir)?;
        let lacks_backend = job.default_backend.is_none()
            && self.named_backend(&self.policy(&project).await?).is_none();
        // The agents installed here tell us nothing about a worker's, so only a real, local run is
        // checked against them.
        let is_here = !request.mock && !request.remote;
        if report.ok && is_here && lacks_backend {
            let modelless = sites_without_model(&report);
            if let Some(earlier) = &request.reuse {
                // Keep the earlier run's models, because with others no result could be reused.
                let (backend, chosen) = self.chosen_models(earlier).await?;
                let spec = |call: SeenCall| call.site.zip(chosen.get(&call.label).cloned());
                job.site_models = modelless.into_iter().filter_map(spec).collect();
                job.default_backend = backend;
                report = self.rehearse(job.clone()).await?;
            } else if can_ask && !modelless.is_empty() {
                return Ok(Admission::NeedsModels(modelless));
            } else if calls_to_default(&report).next().is_some() {
                job.default_backend = Some(self.usable_backend(&project).await?);
            }
        }
        if report.ok && is_here {
            self.check_rehearsal(&mut report, job.default_backend.as_deref(), &job.project_dir)
                .await;
        }
        Ok(match report.ok {
            true => Admission::Ready { warnings: report.warnings },
            false => Admission::Rejected(report.into()),
        })
    }

    /// The model specs for a person to choose from. Those of the likeliest backend come first.
    pub async fn model_choices(&self, project: &Path) -> Result<Vec<String>, ServiceError> {
        let first = &self.usable_backend(project).await?;
        let mut harnesses = self.harness_options(&[], project).await?;
        harnesses.retain(|harness| harness.probed || harness.backend_id == *first);
        harnesses.sort_by_key(|harness| harness.backend_id != *first);
        let specs =
            harnesses.iter().flat_map(|harness| harness.specs().take(MOST_SPECS_OF_A_BACKEND));
        Ok(specs.collect())
    }

    /// Picks a backend when the person has declined to choose models. Returns a warning that names
    /// it.
    pub async fn choose_for_person(&self, job: &mut Job) -> Result<String, ServiceError> {
        let backend = self.usable_backend(&job.project_dir).await?;
        job.default_backend = Some(backend.clone());
        Ok(format!("no models were chosen, so backend \"{backend}\" is used"))
    }
}

impl Job {
    /// Gives each call site its model spec. The first spec's backend becomes the default.
    pub fn choose_models(&mut self, sites: Vec<String>, specs: Vec<String>) {
        let backend = specs.first().and_then(|spec| spec.split('/').next());
        self.default_backend = backend.map(str::to_owned);
        self.site_models = sites.into_iter().zip(specs).collect();
    }
}

fn calls_to_default(report: &Validation) -> impl Iterator<Item = &SeenCall> {
    report.dry_run.iter().flat_map(|run| &run.agent_calls).filter(|call| call.uses_default)
}

/// The first call of each site that names neither a backend nor a model.
fn sites_without_model(report: &Validation) -> Vec<SeenCall> {
    let mut sites = HashSet::new();
    let firsts = calls_to_default(report).filter(|call| {
        call.model.is_none() && call.site.as_ref().is_some_and(|site| sites.insert(site))
    });
    firsts.take(MOST_SITES).cloned().collect()
}
