//! Starts a run that the service admits, and first asks the host's user for models if it needs
//! them.

use agentprism_service::view::SeenCall;
use agentprism_service::{Admission, RunRequest, ServiceError};
use futures::FutureExt;
use rmcp::model::ElicitResult;

use super::action::RunOptions;
use super::approval::Sequel;
use super::forms::{self, Form, Forms};
use super::tickets::Asked;
use super::{Caller, Replied, reply, reports};

impl Caller<'_> {
    /// Admits and starts a run. Answering a form calls this recursively, so the large futures are
    /// boxed to keep the stack small.
    pub(super) async fn run(
        &self,
        mut request: RunRequest,
        mut run_options: RunOptions,
    ) -> Replied {
        let service = self.service;
        if run_options.settings.permissions.is_some() {
            service.check_model_may_permit(&request.job.project_dir).await?;
        }
        let warnings = match service.admit(&mut request, self.forms != Forms::None).boxed().await? {
            Admission::Ready { warnings } => warnings,
            Admission::Rejected(report) => return Ok(reports::rejection(*report).into()),
            Admission::NeedsModels(calls) => {
                return self.ask_models(&calls, request, run_options).await;
            }
        };
        if self.context.ct.is_cancelled() {
            return Ok(reply::error("Cancelled. No run was started.".to_owned()).into());
        }
        request.approvals = self.approved.all();
        let (attendant, questions) = self.attendant(&run_options);
        match service.start(request.clone(), attendant).boxed().await {
            Err(ServiceError::Unapproved(terms)) => {
                self.seek_approval(terms, Sequel::Start(request.into()), run_options).await
            }
            started => {
                drop(request);
                run_options.warnings.extend(warnings);
                Box::pin(self.follow_started(started?, questions, run_options)).await
            }
        }
    }

    async fn ask_models(
        &self,
        calls: &[SeenCall],
        request: RunRequest,
        run_options: RunOptions,
    ) -> Replied {
        let specs = self.service.model_choices(&request.job.project_dir).await?;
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
        self.run_with_models(sites, answer, request, run_options).await
    }

    pub(super) async fn run_with_models(
        &self,
        sites: Vec<String>,
        answer: Option<ElicitResult>,
        mut request: RunRequest,
        mut run_options: RunOptions,
    ) -> Replied {
        let Some(answer) = answer.filter(forms::is_accepted) else {
            run_options
                .warnings
                .push(self.service.choose_for_person(&mut request.job).await?.into());
            return Box::pin(self.run(request, run_options)).await;
        };
        let specs = forms::model_answers(sites.len(), &answer).ok_or_else(|| {
            let advice = "Give each call a `model`, or set AGENTPRISM_DEFAULT_BACKEND";
            ServiceError::Input(format!("No models were chosen, so no run was started. {advice}"))
        })?;
        request.job.choose_models(sites, specs);
        Box::pin(self.run(request, run_options)).await
    }
}
