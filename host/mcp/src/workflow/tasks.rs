//! Presents a background run as an MCP task. The host polls the task, and tells its model the
//! result.
//!
//! The task completes when the run ends or needs someone. Its id holds all of its state, so any
//! daemon can answer for it.

use agentprism_core::RunId;
use agentprism_core::run::RunStatus;
use agentprism_core::time::Timestamp;
use agentprism_service::view::{NoticeCursor, Snapshot};
use agentprism_service::{Service, ServiceError};
use rmcp::ErrorData;
use rmcp::model::{
    CallToolResponse, CallToolResult, CreateTaskResult, DetailedTask, GetTaskResult, Task,
    TaskPayload, TaskStatus,
};
use serde_json::{Value, json};

use super::{Caller, Replied, reply};

const POLL_INTERVAL_MS: u64 = 1000;

/// The run's id, the `seq` of the last event before the task began, and the time that the task
/// began.
struct TaskId(RunId, u64, Timestamp);

impl TaskId {
    fn parse(text: &str) -> Option<Self> {
        let [run, after, began] = Vec::from_iter(text.split('.')).try_into().ok()?;
        Some(Self(run.parse().ok()?, after.parse().ok()?, Timestamp(began.parse().ok()?)))
    }

    fn task(&self, message: String) -> Task {
        let Self(run, after, began) = self;
        Task::new(
            format!("{run}.{after}.{}", began.0),
            TaskStatus::Working,
            began.to_string(),
            Timestamp::now().to_string(),
        )
        .with_status_message(message)
        .with_poll_interval_ms(POLL_INTERVAL_MS)
    }
}

impl Caller<'_> {
    /// Arranges to tell the client when the run ends or needs someone: through a task if it
    /// supports tasks, or else through the channel.
    pub(super) async fn in_background(
        &self,
        id: &RunId,
        cursor: NoticeCursor,
        reply: CallToolResult,
    ) -> Replied {
        if self.context.client_capabilities().is_some_and(|client| client.supports_tasks()) {
            let task =
                TaskId(id.clone(), cursor.after, Timestamp::now()).task(format!("runId: {id}"));
            return Ok(CallToolResponse::Task(CreateTaskResult::new(task)));
        }
        self.channel.follow(&self.context, id, cursor);
        Ok(reply.into())
    }
}

/// Whether the run needs nobody, and is running or will resume by itself.
pub(super) fn goes_on(snapshot: &Snapshot) -> bool {
    snapshot.waiting.is_empty()
        && (snapshot.status == RunStatus::Running || snapshot.resumes_at.is_some())
}

pub async fn get(service: &Service, id: &str) -> Result<GetTaskResult, ErrorData> {
    let unknown = || ErrorData::invalid_params(format!("there is no task {id:?}"), None);
    let task = TaskId::parse(id).ok_or_else(unknown)?;
    let read = async {
        let notices = service.notices(&task.0, &mut NoticeCursor::after(task.1)).await?;
        Ok((notices, service.status(&task.0, None, Default::default()).await?))
    };
    let (notices, snapshot) = read.await.map_err(|error| match error {
        ServiceError::UnknownRun { .. } => unknown(),
        error => ErrorData::internal_error(error.to_string(), None),
    })?;
    // A completed task must stay completed, even if its question has since been answered.
    let has_news = notices.iter().any(|notice| notice.resumes_at.is_none());
    let payload = match json!(reply::status(&snapshot, None, json!({}))) {
        Value::Object(result) if has_news || !goes_on(&snapshot) => {
            TaskPayload::Completed { result }
        }
        _ => TaskPayload::Working,
    };
    let wakes =
        snapshot.resumes_at.map(|time| format!(". It resumes at {time}")).unwrap_or_default();
    let message = format!("run {}: {}{wakes}", task.0, snapshot.call_counts);
    Ok(GetTaskResult::new(DetailedTask::new(task.task(message), payload)))
}

/// Cancels a task by pausing its run, just as cancelling a request that follows a run does.
pub async fn cancel(service: &Service, id: &str) -> Result<(), ErrorData> {
    let is_working = get(service, id).await?.task.status() == TaskStatus::Working;
    if let Some(TaskId(run, ..)) = TaskId::parse(id).filter(|_| is_working) {
        service
            .pause(&run)
            .await
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
    }
    Ok(())
}
