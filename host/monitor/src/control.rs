//! What a person does to a run from the page.

use agentprism_core::agent::Permission;
use agentprism_core::approval::Approval;
use agentprism_core::run::{GivenLimits, RunStatus};
use agentprism_service::{Effect, Restart, ResumeRequest};

use crate::replies::Reply;
use crate::requests::{Action, Control};
use crate::{Monitor, coded};

impl Monitor {
    pub(crate) async fn control(
        &self,
        Control { run_id: id, action }: Control,
    ) -> Result<Reply, String> {
        let (service, channel) = (&self.service, self.channel);
        let resume = ResumeRequest::of(id.clone(), channel);
        let effect = match action {
            Action::Stop => service.stop(&id).await,
            Action::Pause => service.pause(&id).await.map(|_| Effect::Done),
            Action::Cancel { call_index } => service.cancel(&id, call_index).await,
            Action::Steer { call_index, text } => {
                service.steer(&id, call_index, text, channel).await.map(|()| Effect::Done)
            }
            Action::Restart { call_index } => {
                match service.restart(&id, call_index, channel).await.map_err(coded)? {
                    Restart::Begun => {}
                    Restart::ByResume(request) => self.resume(*request).await?,
                    Restart::Deferred => return Ok(Reply::Done { note: Some(Restart::DEFERRED) }),
                }
                Ok(Effect::Done)
            }
            Action::Permit { permission_id, option_id } => {
                service.answer(&id, &permission_id, Permission::Select(option_id), channel).await
            }
            Action::Decide { call_index, answer } => {
                if service.run_status(&id).await.map_err(coded)? == RunStatus::Running {
                    service.decide(&id, call_index, answer, channel).await
                } else {
                    service.check_unanswered(&id, call_index, None).await.map_err(coded)?;
                    let answers = [(call_index.to_string(), answer.clone())].into();
                    let resumed = self.resume(ResumeRequest { answers, ..resume }).await;
                    // Another answer may have come in the same moment.
                    service
                        .check_unanswered(&id, call_index, Some(&answer))
                        .await
                        .map_err(coded)?;
                    resumed?;
                    Ok(Effect::Done)
                }
            }
            Action::Resume { retry_failed, max_cost, max_tokens, approve } => {
                let limits = GivenLimits {
                    max_cost,
                    max_tokens: max_tokens.map(Into::into),
                    ..resume.limits
                };
                let approvals = approve.into_iter().map(|id| Approval { id, channel }).collect();
                self.resume(ResumeRequest { retry_failed, limits, approvals, ..resume }).await?;
                Ok(Effect::Done)
            }
        };
        match effect.map_err(coded)? {
            Effect::Pending => {
                Err("The process that runs it has not yet acted. The request stands.".to_owned())
            }
            Effect::Done | Effect::Needless => Ok(Reply::Done { note: None }),
        }
    }

    /// Checks the resume before starting it, because the page cannot show the errors of the process
    /// that resumes.
    async fn resume(&self, request: ResumeRequest) -> Result<(), String> {
        self.service.check_prospects(&request).await.map_err(coded)?;
        self.resumer.resume(request).await
    }
}
