//! Offers tool plugins to an agent, as an MCP server.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{McpServer, Setup};
use agentprism_core::tool::{ToolCall, ToolRunner, ToolSpec, WRITE_TOOL};
use agentprism_core::worktree::Worktree;
use agentprism_core::{ErrorKind, WorkflowError};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::backend::Backend;
use crate::listener::{self, Served};
use crate::transport::Ledger;

const BETWEEN_PROGRESS: Duration = Duration::from_secs(10);

/// The server of a session's host tools. Dropping it ends the tool calls that are running.
pub struct HostTools {
    /// The names by which agents refer to these tools, which need no permission.
    pub names: Vec<String>,
    _served: Served,
    _ending: DropGuard,
}

/// The tools, by the names that agents see. Those have `_` for `.`, which models' APIs do not
/// allow.
type Offered = BTreeMap<String, ToolSpec>;

impl HostTools {
    pub async fn list(runner: &dyn ToolRunner, names: &[String]) -> Result<Offered, WorkflowError> {
        let mut offered = Offered::new();
        for name in names {
            let specs = runner.list(name).await.map_err(|error| WorkflowError {
                message: format!("agent(): option `hostTools`: {error}"),
                kind: Some(ErrorKind::BadCall),
                ..error
            })?;
            // Host tools need no permission, so the tool that writes files is offered only if the
            // script gives its full name.
            let specs =
                specs.into_iter().filter(|spec| spec.name != WRITE_TOOL || name == WRITE_TOOL);
            offered.extend(specs.map(|spec| (spec.name.replace('.', "_"), spec)));
        }
        Ok(offered)
    }

    /// Starts the server, and adds it to the MCP servers in `setup`.
    pub async fn serve(
        backend: &Backend,
        runner: Arc<dyn ToolRunner>,
        setup: &mut Setup,
        worktree: Option<Worktree>,
        ledger: Arc<Ledger>,
    ) -> Result<Self, WorkflowError> {
        let (offered, ended) =
            (Arc::new(Self::list(&*runner, &setup.host_tools).await?), CancellationToken::new());
        let handler = Handler {
            offered: offered.clone(),
            runner,
            ledger,
            worktree,
            is_confined: backend.is_confined(),
            is_read_only: setup.limits.read_only,
            ended: ended.clone(),
        };
        let served = backend
            .shared
            .listener
            .serve(McpServer::HOST_TOOLS, handler, &setup.mcp_servers)
            .await?;
        let names = offered.keys().flat_map(|name| served.names_of(name)).collect();
        setup.mcp_servers.push(served.server.clone());
        Ok(Self { names, _served: served, _ending: ended.drop_guard() })
    }
}

#[derive(Clone)]
struct Handler {
    offered: Arc<Offered>,
    runner: Arc<dyn ToolRunner>,
    ledger: Arc<Ledger>,
    worktree: Option<Worktree>,
    is_confined: bool,
    is_read_only: bool,
    ended: CancellationToken,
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
        let tool = |(name, spec): (&String, &ToolSpec)| {
            let tool = Tool::new(name.clone(), spec.description.clone(), spec.input_schema.clone());
            // An agent in read-only mode refuses any tool that is not marked as read-only.
            match self.is_read_only {
                true => tool.annotate(ToolAnnotations::new().read_only(true)),
                false => tool,
            }
        };
        Ok(ListToolsResult::with_all_items(self.offered.iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(ToolSpec { name, .. }) = self.offered.get(&*request.name) else {
            let known = Vec::from_iter(self.offered.keys().map(String::as_str)).join(", ");
            return Err(ErrorData::invalid_params(format!("the tools are {known}"), None));
        };
        let call = ToolCall {
            name: name.clone(),
            input: Value::Object(request.arguments.unwrap_or_default()),
            label: name.clone(),
            timeout_ms: None,
            worktree: self.worktree.clone(),
            is_confined: self.is_confined,
            is_for_agent: true,
            is_read_only: self.is_read_only,
        };
        let result = tokio::select! {
            result = self.runner.call(&call, self.ledger.observer()) => Some(result),
            () = self.ended.cancelled() => None,
            never = keep_waiting(&context) => match never {},
        };
        let content = |text: String| vec![ContentBlock::text(text)];
        Ok(match result.ok_or_else(|| ErrorData::internal_error("the call has ended", None))? {
            Ok(Value::String(text)) => CallToolResult::success(content(text)),
            Ok(value) => CallToolResult::success(content(value.to_string())),
            Err(error) => CallToolResult::error(content(error.message)),
        }
        .into())
    }
}

/// Sends progress notifications for ever, because some agents give up on a tool that has shown no
/// progress for a minute.
async fn keep_waiting(context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let mut progress = 0.0;
    loop {
        tokio::time::sleep(BETWEEN_PROGRESS).await;
        progress += BETWEEN_PROGRESS.as_secs_f64();
        // If the agent has gone, the call ends with its session.
        let _ = context
            .peer
            .notify_progress(ProgressNotificationParam::new(token.clone(), progress))
            .await;
    }
}
