//! One client's server: what it offers, and where each request goes.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_monitor::requests::Request;
use agentprism_service::Service;
use agentprism_service::repl::Client;
use futures::FutureExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CompleteRequestParams,
    CompleteResult, CustomRequest, CustomResult, ErrorCode, GetPromptRequestParams,
    GetPromptResponse, GetSkillRequestParams, GetSkillResult, GetTaskParams, GetTaskResult,
    Implementation, ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult,
    ListSkillsResult, ListToolsResult, PaginatedRequestParams, ReadResourceDirectoryRequestParams,
    ReadResourceDirectoryResult, ReadResourceRequestParams, ReadResourceResponse,
    ServerCapabilities, ServerConfig, SubscribeRequestParams, SubscriptionFilter,
    UnsubscribeRequestParams, UpdateTaskParams,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::channel::{self, Channel};
use crate::pulse::Pulse;
use crate::subscriptions::{self, Subscriptions};
use crate::workflow::{self, Approved, Caller, Tickets};
use crate::{app, peer, repl, resources, skill};

pub type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;
type Reply<T> = Result<T, ErrorData>;

/// What the clients with one environment share.
pub struct Door {
    pub service: Arc<Service>,
    /// The project of a request that names none.
    pub folder: Option<PathBuf>,
    pub tickets: Tickets,
    /// The tool calls that are in flight.
    pub calls: TaskTracker,
}

impl Door {
    /// For a client that started us, or our shim, in its own folder.
    pub fn local(service: Arc<Service>, calls: TaskTracker) -> Arc<Self> {
        let folder = Some(service.config().environment.cwd.clone());
        Arc::new(Self { service, folder, tickets: Tickets::default(), calls })
    }

    fn for_agent(&self) -> Self {
        let (service, folder) = (Arc::new(self.service.for_agent()), self.folder.clone());
        Self { service, folder, tickets: Tickets::default(), calls: self.calls.clone() }
    }
}

pub struct Server {
    door: Arc<Door>,
    pub(crate) gone: CancellationToken,
    subscriptions: Subscriptions,
    pub(crate) approved: Approved,
    pub(crate) channel: Channel,
    repl: Client,
}

impl Server {
    /// `gone` is cancelled when the client disconnects.
    pub fn new(door: Arc<Door>, gone: CancellationToken) -> Self {
        Self {
            subscriptions: Subscriptions::new(door.service.clone()),
            channel: Channel::new(door.service.clone()),
            door,
            gone,
            approved: Approved::default(),
            repl: Client::default(),
        }
    }
}

/// Refuses a cursor, since every list fits in one page.
fn first_page(page: Page) -> Reply<()> {
    match page.and_then(|page| page.cursor) {
        Some(_) => Err(ErrorData::invalid_params("this list has no `cursor`", None)),
        None => Ok(()),
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_prompts()
            .enable_completions()
            .enable_resources()
            .enable_resources_subscribe()
            .enable_resources_list_changed()
            .enable_tasks()
            .enable_experimental_with([(channel::CAPABILITY.to_owned(), Default::default())].into())
            .enable_skills_with_directory_read();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("agentprism-workflow", env!("CARGO_PKG_VERSION")))
            .with_instructions(include_str!("../text/instructions.md").trim_end())
    }

    async fn list_tools(&self, page: Page, context: Context) -> Reply<ListToolsResult> {
        first_page(page)?;
        let tool = workflow::tool(self.door.service.config().mcp.tool_schema);
        Ok(ListToolsResult::with_all_items(match app::is_wanted(&context) {
            true => {
                [app::attached_to(tool), repl::tool()].into_iter().chain(app::tools()).collect()
            }
            false => vec![tool, repl::tool()],
        }))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Reply<CallToolResponse> {
        let for_agent = peer::is_from_agent(&context).await.then(|| self.door.for_agent());
        let door = for_agent.as_ref().unwrap_or(&self.door);
        let (pulse, waiting) = (Pulse::default(), context.clone());
        let call = match &*request.name {
            workflow::NAME => Caller::call(door, self, &pulse, context, request).boxed(),
            // Stop waiting if the request is cancelled or the client leaves. The output then goes
            // into the next reply.
            repl::NAME => async move {
                tokio::select! {
                    result = repl::call(door, &self.repl, request.arguments.unwrap_or_default()) => result.into(),
                    () = context.ct.cancelled() => repl::failure("the request was cancelled".to_owned()).into(),
                    () = self.gone.cancelled() => repl::failure("the client has gone".to_owned()).into(),
                }
            }
            .boxed(),
            other if app::is_wanted(&context)
                && let Some(asked) = Request::parse(other, request.arguments.clone().unwrap_or_default().into()) =>
            {
                app::call(door, &self.approved, asked).map(Into::into).boxed()
            }
            other => {
                let message = format!("there is no tool \"{other}\". Use \"{}\" or \"{}\"", workflow::NAME, repl::NAME);
                return Err(ErrorData::invalid_params(message, None));
            }
        };
        Ok(self.door.calls.track_future(pulse.during(&waiting, call)).await)
    }

    async fn get_task(&self, request: GetTaskParams, _: Context) -> Reply<GetTaskResult> {
        workflow::tasks::get(&self.door.service, &request.task_id).await
    }

    /// No task asks for input, so this only checks that the task exists.
    async fn update_task(&self, request: UpdateTaskParams, _: Context) -> Reply<()> {
        workflow::tasks::get(&self.door.service, &request.task_id).await.map(drop)
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: Context) -> Reply<()> {
        workflow::tasks::cancel(&self.door.service, &request.task_id).await
    }

    async fn list_resources(&self, page: Page, context: Context) -> Reply<ListResourcesResult> {
        first_page(page)?;
        let page = app::is_wanted(&context).then(app::resource);
        if !subscriptions::is_by_listening(&context) {
            self.subscriptions.watch_list(context.peer).await?;
        }
        Ok(ListResourcesResult::with_all_items(
            page.into_iter().chain(resources::list(&self.door.service).await?).collect(),
        ))
    }

    async fn list_resource_templates(
        &self,
        page: Page,
        _: Context,
    ) -> Reply<ListResourceTemplatesResult> {
        first_page(page)
            .map(|()| ListResourceTemplatesResult::with_all_items(resources::templates()))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Reply<ReadResourceResponse> {
        Ok(resources::read(&self.door.service, &request.uri).await?.into())
    }

    async fn complete(&self, request: CompleteRequestParams, _: Context) -> Reply<CompleteResult> {
        resources::complete(&self.door.service, request.argument).await
    }

    async fn subscribe(&self, request: SubscribeRequestParams, context: Context) -> Reply<()> {
        self.subscriptions.add(request.uri, context.peer).await
    }

    async fn unsubscribe(&self, request: UnsubscribeRequestParams, _: Context) -> Reply<()> {
        self.subscriptions.remove(&request.uri);
        Ok(())
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.supported_by(&self.get_info().capabilities))
    }

    async fn listen(&self, context: SubscriptionContext) -> Reply<()> {
        self.gone
            .run_until_cancelled(subscriptions::listen(&self.door.service, context))
            .await
            .unwrap_or(Ok(()))
    }

    async fn list_prompts(&self, page: Page, _: Context) -> Reply<ListPromptsResult> {
        first_page(page).map(|()| ListPromptsResult::with_all_items(vec![skill::prompt()]))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: Context,
    ) -> Reply<GetPromptResponse> {
        skill::get_prompt(request).map(Into::into)
    }

    async fn list_skills(&self, page: Page, _: Context) -> Reply<ListSkillsResult> {
        first_page(page).map(|()| ListSkillsResult::with_all_items(skill::entries().collect()))
    }

    async fn get_skill(&self, request: GetSkillRequestParams, _: Context) -> Reply<GetSkillResult> {
        let skill = skill::entries().find(|skill| skill.uri == request.uri);
        skill.map(GetSkillResult::new).ok_or_else(|| resources::unknown(&request.uri))
    }

    async fn read_resource_directory(
        &self,
        request: ReadResourceDirectoryRequestParams,
        _: Context,
    ) -> Reply<ReadResourceDirectoryResult> {
        let entries = Some(skill::directory(&request.uri))
            .filter(|all| !all.is_empty() && request.cursor.is_none());
        entries
            .map(ReadResourceDirectoryResult::with_all_items)
            .ok_or_else(|| resources::unknown(&request.uri))
    }

    /// A known method whose params have the wrong shape arrives here too.
    async fn on_custom_request(&self, request: CustomRequest, _: Context) -> Reply<CustomResult> {
        Err(match request.method.as_str() {
            "tools/call" => ErrorData::invalid_params(crate::transport::CALL_FORM, None),
            method @ ("resources/read" | "resources/subscribe" | "resources/unsubscribe") => {
                ErrorData::invalid_params(format!("{method} takes `uri` as a string"), None)
            }
            "prompts/get" => ErrorData::invalid_params(
                "prompts/get takes `name` as a string, and `arguments` as an object",
                None,
            ),
            _ => ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None),
        })
    }
}
