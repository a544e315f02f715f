//! The run monitor as an MCP App, for clients that can show one.

use std::sync::Arc;

use agentprism_core::agent::AnswerChannel;
use agentprism_core::approval::Approval;
use agentprism_core::settings::GivenSettings;
use agentprism_monitor::requests::{self, Events, Request, Runs};
use agentprism_monitor::{Monitor, PAGE, Resumer};
use agentprism_service::{Attendant, ResumeRequest, Service};
use async_trait::async_trait;
use rmcp::model::{
    CallToolResult, ContentBlock, JsonObject, MetaObject, ReadResourceResult, Resource,
    ResourceContents, Tool, ToolAnnotations,
};
use serde_json::{Value, json};

use crate::arguments::flat_schema;
use crate::server::{Context, Door};
use crate::workflow::Approved;

pub const URI: &str = "ui://agentprism-workflow/run-monitor.html";
const EXTENSION: &str = "io.modelcontextprotocol/ui";
const MIME_TYPE: &str = "text/html;profile=mcp-app";

pub fn is_wanted(context: &Context) -> bool {
    let extensions = context.client_capabilities().and_then(|client| client.extensions);
    let offered =
        extensions.as_ref().and_then(|all| all.get(EXTENSION)?.get("mimeTypes")?.as_array());
    offered.is_some_and(|types| types.contains(&MIME_TYPE.into()))
}

fn meta(ui: Value) -> MetaObject {
    MetaObject(JsonObject::from_iter([("ui".to_owned(), ui)]))
}

/// Has the host show the page beside each call of the tool.
pub fn attached_to(tool: Tool) -> Tool {
    tool.with_meta(meta(json!({"resourceUri": URI})))
}

/// Returns the tools that only the monitor's page calls. The host hides them from its model.
pub fn tools() -> impl Iterator<Item = Tool> {
    let any = || JsonObject::from_iter([("type".to_owned(), "object".into())]);
    let tools = [
        (requests::EVENTS, "A page of a run's events.", flat_schema::<Events>()),
        (requests::RUNS, "A project's active and recent runs.", flat_schema::<Runs>()),
        (requests::VIEW, "What the run monitor shows. Only its page uses this.", any()),
        (
            requests::CONTROL,
            "What a person does in the run monitor. Only its page uses this.",
            any(),
        ),
    ];
    tools.into_iter().map(|(name, description, schema)| {
        Tool::new(name, description, schema)
            .with_annotations(ToolAnnotations::new().read_only(name != requests::CONTROL))
            .with_meta(meta(json!({"visibility": ["app"]})))
    })
}

pub fn resource() -> Resource {
    Resource::new(URI, "run monitor").with_mime_type(MIME_TYPE)
}

pub fn page() -> ReadResourceResult {
    let page = ResourceContents::text(PAGE, URI).with_mime_type(MIME_TYPE);
    ReadResourceResult::new(vec![page.with_meta(meta(json!({"prefersBorder": true})))])
}

pub async fn call(
    door: &Door,
    approved: &Approved,
    request: Result<Request, String>,
) -> CallToolResult {
    let monitor = Monitor {
        service: door.service.clone(),
        project: door.folder.clone(),
        channel: AnswerChannel::App,
        resumer: Box::new(InProcess { service: door.service.clone(), approved: approved.all() }),
    };
    match async { monitor.respond(request?).await }.await {
        Ok(reply) => {
            // No model reads this, so it is not repeated as text.
            let mut result = CallToolResult::success(Vec::new());
            result.structured_content = Some(json!(reply));
            result
        }
        Err(problem) => CallToolResult::error(vec![ContentBlock::text(problem)]),
    }
}

struct InProcess {
    service: Arc<Service>,
    /// What the client's user has approved in forms.
    approved: Vec<Approval>,
}

#[async_trait]
impl Resumer for InProcess {
    async fn resume(&self, mut request: ResumeRequest) -> Result<(), String> {
        request.approvals.extend(self.approved.clone());
        let attendant = Attendant::remote(GivenSettings::default());
        self.service.resume(request, attendant).await.map(drop).map_err(|error| error.to_string())
    }
}
