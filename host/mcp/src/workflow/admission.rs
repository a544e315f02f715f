//! What comes before a run: a rehearsal, models for the calls that have none, and a look at the agents.

use std::collections::HashSet;

use agentprism_service::view::{SeenCall, Validation};
use agentprism_service::{RunRequest, ServiceError, nesting};
use rmcp::model::ElicitResult;

use super::action::Manner;
use super::approval::Sequel;
use super::forms::{self, Form, Forms};
use super::tickets::Asked;
use super::{Caller, Replied, reply, reports};

/// Any further sites get the backend of the first.
const MOST_SITES: usize = 12;
const MOST_SPECS_OF_A_BACKEND: usize = 40;

impl Caller<'_> {
    pub(super) async fn run(&self, mut request: RunRequest, mut manner: Manner) -> Replied {
        let service = self.service;
        if !request.mock {
            nesting::refuse_agent(&service.config().environment, "start a run")?;
        }
        let mut report = service.rehearse(request.job.clone()).await?;
        if report.ok && !request.mock {
            let is_open = request.job.default_backend.is_none() && !service.has_default_backend();
            let unrouted: Vec<_> =
                calls(&report).filter(|call| is_open && call.uses_default).collect();
            let mut sites = HashSet::new();
            let modelless = unrouted.iter().copied().filter(|call| {
                call.model.is_none() && call.site.as_ref().is_some_and(|site| sites.insert(site))
            });
            let modelless: Vec<_> = modelless.take(MOST_SITES).collect();
            if let Some(earlier) = request.reuse.as_ref().filter(|_| is_open) {
                // Other models would match none of its results.
                let (backend, chosen) = service.chosen_models(earlier).await?;
                let spec =
                    |call: &SeenCall| call.site.clone().zip(chosen.get(&call.label).cloned());
                request.job.site_models = modelless.into_iter().filter_map(spec).collect();
                request.job.default_backend = Some(backend);
                return Box::pin(self.run(request, manner)).await;
            }
            if self.forms != Forms::None && !modelless.is_empty() {
                return self.ask_models(&modelless, request, manner).await;
            }
            if !unrouted.is_empty() {
                request.job.default_backend =
                    Some(service.find_backend(&request.job.project_dir).await?.clone());
            }
            service
                .check_rehearsal(
                    &mut report,
                    request.job.default_backend.as_deref(),
                    &request.job.project_dir,
                )
                .await;
        }
        if !report.ok {
            return Ok(reports::rejection(report).into());
        }
        if self.context.ct.is_cancelled() {
            return Ok(reply::error("Cancelled. No run was started.".to_owned()).into());
        }
        let warnings = std::mem::take(&mut report.warnings);
        drop(report);
        request.approvals = self.approved.all();
        let (attendant, questions) = self.attendant(&manner);
        match service.start(request.clone(), attendant).await {
            Err(ServiceError::Unapproved(terms)) => {
                self.seek_approval(terms, Sequel::Start(request.into()), manner).await
            }
            started => {
                drop(request);
                manner.warnings.extend(warnings);
                self.follow_started(started?, questions, manner).await
            }
        }
    }

    async fn ask_models(
        &self,
        calls: &[&SeenCall],
        request: RunRequest,
        manner: Manner,
    ) -> Replied {
        let folder = &request.job.project_dir;
        let (first, mut harnesses) = (
            self.service.find_backend(folder).await?,
            self.service.harness_options(&[], folder).await?,
        );
        harnesses.retain(|harness| harness.probed || harness.backend_id == *first);
        harnesses.sort_by_key(|harness| harness.backend_id != *first);
        let specs: Vec<_> = harnesses
            .iter()
            .flat_map(|harness| harness.specs().take(MOST_SPECS_OF_A_BACKEND))
            .collect();
        let (form, sites) = (
            Form::models(calls, &specs),
            calls.iter().filter_map(|call| call.site.clone()).collect(),
        );
        if self.forms == Forms::Retries {
            return Ok(form
                .into_reply(self.tickets.issue(self.digest, Asked::Models(sites)))
                .into());
        }
        let answer = self.ask(form).await;
        self.run_with_models(sites, answer, request, manner).await
    }

    pub(super) async fn run_with_models(
        &self,
        sites: Vec<String>,
        answer: Option<ElicitResult>,
        mut request: RunRequest,
        mut manner: Manner,
    ) -> Replied {
        let Some(answer) = answer.filter(forms::is_accepted) else {
            let backend = self.service.find_backend(&request.job.project_dir).await?;
            manner
                .warnings
                .push(format!("no models were chosen, so backend \"{backend}\" is used").into());
            request.job.default_backend = Some(backend.clone());
            return Box::pin(self.run(request, manner)).await;
        };
        let specs = forms::model_answers(sites.len(), &answer).ok_or_else(|| {
            let advice = "Give each call a `model`, or set AGENTPRISM_DEFAULT_BACKEND";
            ServiceError::Input(format!("No models were chosen, so no run was started. {advice}"))
        })?;
        request.job.default_backend = specs[0].split('/').next().map(str::to_owned);
        request.job.site_models = sites.into_iter().zip(specs).collect();
        Box::pin(self.run(request, manner)).await
    }
}

fn calls(report: &Validation) -> impl Iterator<Item = &SeenCall> {
    report.dry_run.iter().flat_map(|run| &run.agent_calls)
}
