//! Asks the host's user to approve what a script asks for. The calling model cannot approve it.

use agentprism_core::agent::AnswerChannel;
use agentprism_core::approval::{Approval, Terms};
use agentprism_service::{ResumeRequest, RunRequest, ServiceError};
use parking_lot::Mutex;
use rmcp::model::ElicitResult;

use super::action::RunOptions;
use super::forms::{self, Form, Forms};
use super::tickets::{Asked, Waiting};
use super::{Caller, Replied, reply};

const MOST_REMEMBERED: usize = 256;

/// What the user has approved on one connection, which is not asked again.
#[derive(Default)]
pub struct Approved(Mutex<Vec<Approval>>);

impl Approved {
    pub fn all(&self) -> Vec<Approval> {
        self.0.lock().clone()
    }
}

/// The operation to continue once the user has approved.
pub enum Sequel {
    Start(Box<RunRequest>),
    Resume(Box<ResumeRequest>),
}

impl Caller<'_> {
    pub(super) async fn seek_approval(
        &self,
        terms: Vec<Terms>,
        sequel: Sequel,
        run_options: RunOptions,
    ) -> Replied {
        let form = Form::approval(&terms);
        match self.forms {
            Forms::None => Err(ServiceError::Unapproved(terms)),
            Forms::Retries => {
                // The client will repeat its arguments, so keep only the state that they do not
                // hold.
                let waiting = match sequel {
                    Sequel::Start(request) => {
                        Waiting::Start(request.job.default_backend, request.job.site_models)
                    }
                    Sequel::Resume(request) => Waiting::Resume(request),
                };
                Ok(form
                    .into_reply(self.tickets.issue(self.digest, Asked::Approval(terms, waiting)))
                    .into())
            }
            Forms::Requests => {
                let answer = self.ask(form).await;
                self.after_approval(terms, answer, sequel, run_options).await
            }
        }
    }

    pub(super) async fn after_approval(
        &self,
        terms: Vec<Terms>,
        answer: Option<ElicitResult>,
        sequel: Sequel,
        run_options: RunOptions,
    ) -> Replied {
        let Some(is_approved) = answer.as_ref().and_then(forms::approval_answer) else {
            if let Sequel::Resume(request) = sequel {
                let outcome = self.service.outcome(&request.id, None).await?;
                if !outcome.cause.approvals.is_empty() {
                    return Ok(reply::outcome(outcome, &run_options).into());
                }
            }
            return Err(ServiceError::Unapproved(terms));
        };
        if !is_approved {
            let subjects: Vec<_> = terms.iter().map(|terms| terms.subject.as_str()).collect();
            let effect = match sequel {
                Sequel::Start(_) => "No run was started".to_owned(),
                Sequel::Resume(request) => format!("runId: {} was not resumed", request.id),
            };
            return Ok(reply::error(format!(
                "The user did not approve {}. {effect}.",
                subjects.join(", ")
            ))
            .into());
        }
        {
            let mut approved = self.approved.0.lock();
            approved.truncate(MOST_REMEMBERED);
            approved.splice(
                0..0,
                terms.iter().map(|terms| terms.approved_by(AnswerChannel::Elicitation)),
            );
        }
        match sequel {
            Sequel::Start(request) => Box::pin(self.run(*request, run_options)).await,
            Sequel::Resume(request) => Box::pin(self.resume(*request, run_options)).await,
        }
    }
}
