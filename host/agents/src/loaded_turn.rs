//! Finds out what became of the turn that a loaded session was last given.
//!
//! An agent with the `_session/loaded_turn` extension is asked. Any other agent is watched for a
//! moment, and if it keeps sending, the turn is still running. Otherwise the turn counts as
//! finished only if the history ends in a message of the agent's, and the plugin says that this
//! agent never stores a partial message.
//!
//! A running turn is followed for as long as its agent shows signs of work.

use agentprism_core::agent::{CallError, LoadedTurn};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::backend::Answer;
use serde_json::json;
use tokio::time::timeout;

use crate::backend::Backend;
use crate::conversation::Conversation;
use crate::schema::Verdict;
use crate::transport::Agent;

pub async fn outcome(backend: &Backend, session: &Conversation) -> Result<LoadedTurn, CallError> {
    let (inbox, agent) = (&session.inbox, session.agent());
    if !inbox.is_as_loaded() {
        let problem = "the session was not loaded, or has been prompted since";
        return Err(WorkflowError::invalid(problem).into());
    }
    let (limits, descriptor) =
        (&backend.shared.config.limits, backend.plugin().await?.descriptor());
    let (wait, mut has_waited) = (limits.loaded_turn_wait(), false);
    let ending = loop {
        match query(agent, inbox.id.get().map_or("", String::as_str)).await.as_deref() {
            Some("completed") => return answer(backend, session).await,
            Some("interrupted") => return Ok(LoadedTurn::Interrupted),
            status
                if has_waited && inbox.has_loaded_turn_stalled(wait, status == Some("running")) =>
            {
                let problem = format!(
                    "the agent sent nothing of its last turn for {wait:?}, and did not say that it had ended (limits.loaded_turn_wait_ms)"
                );
                return Ok(failed(backend, &problem));
            }
            Some("running") => {}
            _ if timeout(limits.loaded_turn_observe(), inbox.loaded_turn_moves()).await.is_ok() => {
            }
            _ if descriptor.replays_only_whole_messages => return answer(backend, session).await,
            _ => return Ok(LoadedTurn::Interrupted),
        }
        let ending = tokio::select! {
            biased;
            ending = timeout(wait, inbox.loaded_turn_ends()) => ending,
            _ = agent.lost() => return Ok(LoadedTurn::Interrupted),
        };
        match ending {
            Ok(ending) => break ending,
            // The agent has not announced the end in time, so ask it again.
            Err(_) => has_waited = true,
        }
    };
    if !ending["error"].is_null() {
        return Ok(failed(backend, &format!("the turn failed: {}", ending["error"])));
    }
    if ending["stopReason"] == "end_turn" {
        answer(backend, session).await
    } else {
        Ok(LoadedTurn::Interrupted)
    }
}

fn failed(backend: &Backend, problem: &str) -> LoadedTurn {
    let message = format!("backend \"{}\": {problem}", backend.name);
    LoadedTurn::Failed(WorkflowError::recoverable(ErrorCode::AgentExecutionError, message))
}

async fn query(agent: &Agent, id: &str) -> Option<String> {
    if !agent.has_extension("loadedTurn") {
        return None;
    }
    let response = agent.request("_session/loaded_turn/query", json!({"sessionId": id})).await;
    response.ok()?.ok()?["status"].as_str().map(str::to_owned)
}

async fn answer(backend: &Backend, session: &Conversation) -> Result<LoadedTurn, CallError> {
    let text = session.inbox.closing_message().filter(|text| !text.trim().is_empty());
    let Some(text) = text else { return Ok(LoadedTurn::Interrupted) };
    let Some(schema) = &session.schema else { return Ok(LoadedTurn::Completed(text.into())) };
    Ok(match backend.shared.checker.check(schema, &Answer { text, value: None }).await? {
        Verdict::Valid(value) => LoadedTurn::Completed(value),
        Verdict::Invalid(_) => LoadedTurn::Interrupted,
    })
}
