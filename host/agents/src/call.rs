//! One attempt at a call, across the sessions and processes that it takes.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{CallError, CallObserver, Prompt, SessionRef, Setup};
use agentprism_core::approval::{Decision, quoted};
use agentprism_sandbox::backend::{Cut, Failure, FailureKind, Opened, Opening};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::backend::Backend;
use crate::backoff::Backoff;
use crate::conversation::Conversation;
use crate::failure::Stop;
use crate::transport::Ledger;

/// How long an answer is held back, so that the next call can have its process.
const HANDOVER_WAIT: Duration = Duration::from_millis(250);

pub async fn run(
    backend: &Arc<Backend>,
    setup: &Setup,
    preamble: &[String],
    prompt: &Prompt,
    earlier: Option<SessionRef>,
    observer: Arc<dyn CallObserver>,
) -> Result<Value, CallError> {
    let _permit = backend.shared.sessions.acquire().await;
    let descriptor = backend.plugin().await?.descriptor();
    let paragraphs: Vec<_> = preamble.iter().chain([&prompt.text]).map(String::as_str).collect();
    let (images, meta) = (prompt.images.clone(), prompt.meta.clone());
    let mut attempt = Attempt {
        backend,
        setup,
        task: Prompt { text: paragraphs.join("\n\n"), images, meta },
        ledger: Arc::new(Ledger::new(
            backend.name.clone(),
            setup.label.clone(),
            earlier,
            observer.clone(),
        )),
        backoff: Backoff::new(backend.shared.config.limits.backoff()),
        conversation: None,
    };

    let mut result = Stop::within(setup.timeout_ms, attempt.persist()).await;
    if let (Err(Stop::OutOfTime(limit, _)), Some(conversation)) =
        (&result, &mut attempt.conversation)
        && let Some(value) = conversation.salvage().await
    {
        attempt.ledger.warn(&format!("it had given its answer, and then {limit}"));
        result = Ok(value);
    }
    if let Err(Stop::Cut(Cut::Forbidden(what))) = &result {
        let subject = format!("a request of backend {}", quoted(&backend.name));
        observer.decided(Decision::denial(subject, format!("its plugin {what}")));
    }
    let result =
        result.map_err(|stop| stop.having_said(attempt.conversation.as_ref().map(|c| &*c.inbox)));
    if let Some(conversation) = attempt.conversation {
        if conversation.inbox.is_in_turn() {
            // A retry must not start while this agent is still at work in the same folder.
            conversation.close().await;
        } else if conversation.is_reserved {
            let _ = tokio::time::timeout(HANDOVER_WAIT, conversation.close()).await;
        }
    }
    let value = result.map_err(|stop| stop.explain(backend, descriptor))?;
    attempt.ledger.estimate_if_unreported(|| prompt.text.len() + value.to_string().len());
    Ok(value)
}

struct Attempt<'a> {
    backend: &'a Arc<Backend>,
    setup: &'a Setup,
    task: Prompt,
    ledger: Arc<Ledger>,
    backoff: Backoff,
    conversation: Option<Conversation>,
}

impl Attempt<'_> {
    async fn persist(&mut self) -> Result<Value, Stop> {
        let mut is_alone = false;
        loop {
            match self.converse(is_alone).await {
                // The process may have died of another session's doing, so the call gets its own.
                Err(
                    Stop::Cut(Cut::Lost(reason))
                    | Stop::Failed(Failure { kind: FailureKind::Crash, message: reason, .. }),
                ) if !is_alone => {
                    self.ledger
                        .warn(&format!("calls moved to processes of their own, because {reason}"));
                    is_alone = true;
                }
                Err(Stop::Failed(failure)) if self.backoff.wait(&failure, &self.ledger).await => {}
                result => return result,
            }
        }
    }

    async fn converse(&mut self, is_alone: bool) -> Result<Value, Stop> {
        if let Some(broken) = self.conversation.take() {
            broken.close().await;
        }
        let earlier = self.ledger.session().map(|session| session.id);
        let opening = earlier.clone().map_or(Opening::Fresh, Opening::Continued);
        let opened = Conversation::open(self.backend, self.setup, opening, &self.ledger, is_alone);
        let conversation = self.conversation.insert(opened.await?);
        let is_begun = matches!(conversation.opened, Opened::Continued);
        if earlier.is_some() && !is_begun {
            self.ledger.warn("a session could not be reopened, so its call started again");
        }
        conversation
            .answer(&self.task, is_begun, &mut self.backoff, &CancellationToken::new())
            .await
    }
}
