//! The MCP tool that takes a structured answer, for agents with no channel of their own.
//!
//! It checks its input at once, so that the model can correct it within the same turn.

use std::sync::Arc;

use agentprism_core::WorkflowError;
use agentprism_core::agent::McpServer;
use agentprism_sandbox::backend::Answer;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tokio::sync::watch;

use crate::backend::Backend;
use crate::listener::{self, Served};
use crate::schema::{Schema, Verdict};

pub const NAME: &str = "StructuredOutput";
pub const SERVER_NAME: &str = "structured_output";
const DESCRIPTION: &str = "Gives your final answer. Call it once, when the task is done.";
/// How many invalid inputs an agent may give for one answer before the turn fails.
const MOST_MISSES: usize = 15;

/// One session's tool.
pub struct OutputTool {
    pub served: Served,
    received: watch::Sender<Received>,
}

#[derive(Clone, Default)]
pub struct Received {
    /// The last valid input as JSON, or the last input if none was valid.
    pub input: String,
    is_valid: bool,
    /// How many inputs were invalid, and what was wrong with the last.
    pub count: usize,
    pub problem: String,
}

impl OutputTool {
    pub async fn serve(
        backend: &Arc<Backend>,
        schema: Arc<Schema>,
        others: &[McpServer],
    ) -> Result<Self, WorkflowError> {
        let received = watch::Sender::default();
        let handler = Handler { backend: backend.clone(), schema, received: received.clone() };
        Ok(Self {
            served: backend.shared.listener.serve(SERVER_NAME, handler, others).await?,
            received,
        })
    }

    /// Forgets what was received. Call this before each new task.
    pub fn reset(&self) {
        self.received.send_replace(Received::default());
    }

    pub fn has_answer(&self) -> bool {
        self.received.borrow().is_valid
    }

    /// Takes the input that was received in this turn, with whether it is valid.
    pub fn take(&self) -> (Option<String>, bool) {
        let mut taken = Default::default();
        self.received.send_modify(|received| {
            let input = std::mem::take(&mut received.input);
            taken = (
                Some(input).filter(|input| !input.is_empty()),
                std::mem::take(&mut received.is_valid),
            );
        });
        taken
    }

    /// Completes once the agent has missed the schema `MOST_MISSES` times with no valid answer.
    pub async fn exhausted(&self) -> Received {
        let mut received = self.received.subscribe();
        let exhausted = received.wait_for(|seen| seen.count >= MOST_MISSES && !seen.is_valid).await;
        exhausted.map(|seen| seen.clone()).unwrap_or_default()
    }
}

#[derive(Clone)]
struct Handler {
    backend: Arc<Backend>,
    schema: Arc<Schema>,
    received: watch::Sender<Received>,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        listener::server_info()
    }

    async fn list_tools(
        &self,
        _request: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        // Agents ask neither a person nor a model to approve a tool that is marked as read-only.
        let tool = Tool::new(NAME, DESCRIPTION, self.schema.as_object.clone());
        Ok(ListToolsResult::with_all_items(vec![
            tool.annotate(ToolAnnotations::new().read_only(true)),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != NAME {
            return Err(ErrorData::invalid_params(format!("the only tool is {NAME}"), None));
        }
        let input = Value::Object(request.arguments.unwrap_or_default()).to_string();
        let input = self.backend.credentials.secrets.hide(input);
        let answer = Answer { text: String::new(), value: Some(input.clone()) };
        let problem = match self.backend.shared.checker.check(&self.schema, &answer).await {
            Ok(Verdict::Valid(_)) => {
                self.received.send_modify(|seen| (seen.input, seen.is_valid) = (input, true));
                let reply = ContentBlock::text("The answer is recorded. End your turn.");
                return Ok(CallToolResult::success(vec![reply]).into());
            }
            Ok(Verdict::Invalid(problem)) => problem,
            Err(error) => format!("- {error}"),
        };
        let reply = format!(
            "The answer does not match the schema:\n{problem}\nCorrect it, and call again."
        );
        self.received.send_modify(|seen| {
            if !seen.is_valid {
                *seen = Received { input, is_valid: false, count: seen.count + 1, problem };
            }
        });
        Ok(CallToolResult::error(vec![ContentBlock::text(reply)]).into())
    }
}
