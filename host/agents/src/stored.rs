//! The sessions that an agent has stored.

use std::path::Path;

use agentprism_core::agent::CallError;
use agentprism_core::{ErrorCode, WorkflowError};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agents::Agents;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionPage {
    pub sessions: Vec<StoredSession>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredSession {
    pub session_id: String,
    pub cwd: String,
    pub title: Option<String>,
    pub updated_at: Option<String>,
}

impl Agents {
    pub async fn list_sessions(
        &self,
        backend: &str,
        cwd: Option<&Path>,
        cursor: Option<&str>,
    ) -> Result<SessionPage, CallError> {
        let params = json!({"cwd": cwd.map(Path::to_string_lossy), "cursor": cursor});
        let named = self.backend(backend)?;
        let page = named.ask(Some("/sessionCapabilities/list"), "session/list", params);
        serde_json::from_value(page.await?).map_err(|error| {
            let message =
                format!("backend \"{backend}\": its list of sessions is not valid: {error}");
            WorkflowError::fatal(ErrorCode::AgentExecutionError, message).into()
        })
    }

    pub async fn delete_session(&self, backend: &str, id: &str) -> Result<(), CallError> {
        let (backend, params) = (self.backend(backend)?, json!({"sessionId": id}));
        backend.ask(Some("/sessionCapabilities/delete"), "session/delete", params).await.map(drop)
    }
}
