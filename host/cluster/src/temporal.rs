//! The requests that owners and workers make of Temporal.
//!
//! They use Temporal's client directly. The SDK's worker is unsuitable: it counts slots separately
//! for each queue, gives up on a result after ten seconds of an outage, and does not tell an
//! activity that its heartbeats are failing.

use std::error::Error;
use std::time::Duration;

use agentprism_core::agent::WorkerName;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_client::Connection;
use temporalio_client::errors::ClientConnectError;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, Request, Response, Status};
use temporalio_common::protos::temporal::api::activity::v1::{
    ActivityExecutionOutcome, activity_execution_outcome,
};
use temporalio_common::protos::temporal::api::common::v1::{
    ActivityType, Payload, Payloads, RetryPolicy,
};
use temporalio_common::protos::temporal::api::enums::v1::{
    ActivityExecutionStatus, ActivityIdConflictPolicy, ActivityIdReusePolicy,
    DescribeTaskQueueMode, TaskQueueKind, TaskQueueType,
};
use temporalio_common::protos::temporal::api::taskqueue::v1::{
    TaskQueue, TaskQueueVersionSelection,
};
use temporalio_common::protos::temporal::api::workflowservice::v1::*;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::names::{self, Queue};
use crate::settings::Settings;
use crate::wire::Message;

pub const TURN: &str = "agentprism-turn";
const MESSAGE: &str = "agentprism-message";
const REQUEST_WAIT: Duration = Duration::from_secs(10);
const LONG_POLL: Duration = Duration::from_secs(30);
const BETWEEN_TRIES: Duration = Duration::from_millis(500);
/// Temporal requires a time limit. It is long because a turn may wait days for a person.
const LONGEST_TURN: Duration = Duration::from_secs(30 * 86_400);
/// How long a worker has to take a message. A live worker takes it at once.
const MESSAGE_PICKUP: Duration = Duration::from_secs(5);
const LONGEST_REPLY: Duration = Duration::from_secs(60);

type Rpc<Q, T> =
    for<'a> fn(&'a mut Connection, Request<Q>) -> BoxFuture<'a, Result<Response<T>, Status>>;

pub struct Temporal {
    pub settings: Settings,
    identity: String,
    connection: OnceCell<Connection>,
}

/// JSON, as an activity's input, heartbeat or result.
pub struct Data(Vec<u8>);

/// An activity as its owner sees it.
pub struct Sighting {
    /// The activity's latest heartbeat.
    pub heartbeat: Option<Data>,
    pub state: State,
}

pub enum State {
    Open,
    Completed(Data),
    /// The activity timed out, or was cancelled before any worker took it.
    Closed,
    /// The activity never started, or ended so long ago that Temporal has forgotten it.
    Unknown,
}

/// The position of `Temporal::watch` in an activity's changes.
#[derive(Default)]
pub struct Cursor {
    run_id: String,
    token: Vec<u8>,
}

impl Cursor {
    /// Whether the activity has been observed at least once.
    pub fn is_set(&self) -> bool {
        !self.run_id.is_empty()
    }
}

/// An activity as its worker has it.
pub struct Task {
    pub id: String,
    pub kind: String,
    pub input: Data,
    /// How long Temporal waits for a heartbeat.
    pub heartbeat_timeout: Option<Duration>,
    token: Vec<u8>,
}

pub enum Beat {
    Heard,
    CancelRequested,
    /// The activity has timed out.
    Unknown,
    Unheard,
}

impl Data {
    pub fn of(value: &impl Serialize) -> Self {
        Self(serde_json::to_vec(value).expect("each path that is sent is UTF-8"))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_json::from_slice(&self.0)
            .map_err(|error| format!("a message of the cluster is unreadable: {error}"))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn into_payloads(self) -> Option<Payloads> {
        let metadata = [("encoding".to_owned(), b"json/plain".to_vec())].into();
        Some(Payloads { payloads: vec![Payload { metadata, data: self.0, ..Payload::default() }] })
    }

    fn from_payloads(given: Option<Payloads>) -> Option<Self> {
        Some(Self(given?.payloads.pop()?.data))
    }

    fn of_outcome(outcome: Option<ActivityExecutionOutcome>) -> Option<Self> {
        match outcome?.value? {
            activity_execution_outcome::Value::Result(result) => Self::from_payloads(Some(result)),
            activity_execution_outcome::Value::Failure(_) => None,
        }
    }
}

impl From<Vec<u8>> for Data {
    fn from(json: Vec<u8>) -> Self {
        Self(json)
    }
}

pub fn with_causes(error: &dyn Error) -> String {
    let mut parts = Vec::from_iter(
        std::iter::successors(Some(error), |it| (*it).source()).map(ToString::to_string),
    );
    parts.dedup_by(|later, earlier| earlier.contains(&**later));
    parts.join(": ")
}

fn is_transient(status: &Status) -> bool {
    use Code::*;
    [Aborted, Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown]
        .contains(&status.code())
}

impl Temporal {
    /// Makes a client, which connects at its first request.
    pub fn new(settings: Settings, identity: String) -> Self {
        Self { settings, identity, connection: OnceCell::new() }
    }

    /// Connects now, with no retries.
    pub async fn connect(&self) -> Result<(), String> {
        self.connection().await.map(drop).map_err(|status| self.explain(&status))
    }

    /// Fails unless the server answers, has the namespace, and lets us in.
    pub async fn check(&self) -> Result<(), String> {
        self.connect().await?;
        self.pollers(&Queue::Roster).await.map(drop)
    }

    pub async fn is_polling(&self, queue: &Queue) -> bool {
        self.pollers(queue).await.is_ok_and(|all| all.contains(&self.identity))
    }

    async fn connection(&self) -> Result<Connection, Status> {
        let connect = || Connection::connect(self.settings.connection.clone());
        let connected = self.connection.get_or_try_init(connect).await;
        connected.cloned().map_err(|error| match error {
            ClientConnectError::SystemInfoCallError(status) => status,
            // Skip the outer error, whose message only repeats its causes as a debug dump.
            error => Status::unavailable(with_causes(error.source().unwrap_or(&error))),
        })
    }

    fn explain(&self, status: &Status) -> String {
        let cause = status.source().map_or_else(|| status.message().to_owned(), with_causes);
        match is_transient(status) {
            true => format!(
                "cannot reach Temporal at {} ({}): {cause}",
                self.settings.address(),
                self.settings.security()
            ),
            false => format!("Temporal at {} refuses: {cause}", self.settings.address()),
        }
    }

    async fn once<Q, T>(&self, rpc: Rpc<Q, T>, message: Q, limit: Duration) -> Result<T, Status> {
        let mut request = Request::new(message);
        request.set_timeout(limit);
        let mut connection = self.connection().await?;
        rpc(&mut connection, request).await.map(Response::into_inner)
    }

    /// Makes a request, and retries transient failures for as long as the cluster's timeout.
    async fn patiently<Q: Clone, T>(
        &self,
        rpc: Rpc<Q, T>,
        message: Q,
        limit: Duration,
    ) -> Result<T, Status> {
        let mut first_failure = None;
        loop {
            match self.once(rpc, message.clone(), limit).await {
                Err(status)
                    if is_transient(&status)
                        && first_failure.get_or_insert_with(Instant::now).elapsed()
                            < self.settings.timeout =>
                {
                    tracing::debug!("{}", self.explain(&status));
                    tokio::time::sleep(BETWEEN_TRIES).await
                }
                result => return result,
            }
        }
    }

    fn task_queue(&self, queue: &Queue) -> Option<TaskQueue> {
        let name = queue.name(&self.settings.cluster);
        Some(TaskQueue { name, kind: TaskQueueKind::Normal.into(), ..TaskQueue::default() })
    }

    fn activity(
        &self,
        id: String,
        kind: &str,
        queue: &Queue,
        input: Data,
    ) -> StartActivityExecutionRequest {
        StartActivityExecutionRequest {
            namespace: self.settings.namespace.clone(),
            identity: self.identity.clone(),
            request_id: uuid::Uuid::new_v4().to_string(),
            activity_id: id,
            activity_type: Some(ActivityType { name: kind.to_owned() }),
            task_queue: self.task_queue(queue),
            input: input.into_payloads(),
            // With more attempts, a worker that was only frozen would run the turn alongside the
            // next.
            retry_policy: Some(RetryPolicy { maximum_attempts: 1, ..RetryPolicy::default() }),
            id_reuse_policy: ActivityIdReusePolicy::RejectDuplicate.into(),
            id_conflict_policy: ActivityIdConflictPolicy::UseExisting.into(),
            ..Default::default()
        }
    }

    async fn start(&self, activity: StartActivityExecutionRequest) -> Result<(), String> {
        match self.patiently(Connection::start_activity_execution, activity, REQUEST_WAIT).await {
            Err(status) if status.code() != Code::AlreadyExists => Err(self.explain(&status)),
            _ => Ok(()),
        }
    }

    pub async fn start_turn(&self, id: String, queue: &Queue, input: Data) -> Result<(), String> {
        self.start(StartActivityExecutionRequest {
            start_to_close_timeout: LONGEST_TURN.try_into().ok(),
            heartbeat_timeout: self.settings.timeout.try_into().ok(),
            ..self.activity(id, TURN, queue, input)
        })
        .await
    }

    /// Sends a message to a worker and returns its reply, or `None` if it does not reply in time.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        worker: &WorkerName,
        message: &Message,
    ) -> Result<Option<T>, String> {
        let (id, queue) = (format!("message-{}", names::random()), Queue::Worker(worker.clone()));
        // A frozen worker may still have a poll open and seem to take the message, so the reply has
        // a time limit too.
        let limit = if message.is_slow() { LONGEST_REPLY } else { MESSAGE_PICKUP };
        self.start(StartActivityExecutionRequest {
            schedule_to_start_timeout: MESSAGE_PICKUP.try_into().ok(),
            start_to_close_timeout: limit.try_into().ok(),
            ..self.activity(id.clone(), MESSAGE, &queue, Data::of(message))
        })
        .await?;
        let namespace = self.settings.namespace.clone();
        let request =
            PollActivityExecutionRequest { namespace, activity_id: id, ..Default::default() };
        loop {
            match self
                .patiently(Connection::poll_activity_execution, request.clone(), LONG_POLL)
                .await
            {
                Ok(response) if response.outcome.is_none() => {}
                Ok(response) => {
                    return Data::of_outcome(response.outcome)
                        .map(|reply| reply.read())
                        .transpose();
                }
                Err(status) if status.code() == Code::NotFound => return Ok(None),
                Err(status) => return Err(self.explain(&status)),
            }
        }
    }

    /// Returns the activity's state: at once if the cursor is new, and otherwise when the activity
    /// changes. This is cancel-safe.
    pub async fn watch(&self, id: String, cursor: &mut Cursor) -> Result<Sighting, String> {
        let look = DescribeActivityExecutionRequest {
            namespace: self.settings.namespace.clone(),
            activity_id: id,
            include_outcome: true,
            include_heartbeat_details: true,
            ..Default::default()
        };
        let mut changed = None;
        while changed.is_none() && !cursor.token.is_empty() {
            let (run_id, long_poll_token) = (cursor.run_id.clone(), cursor.token.clone());
            let wait = DescribeActivityExecutionRequest { run_id, long_poll_token, ..look.clone() };
            match self.once(Connection::describe_activity_execution, wait, LONG_POLL).await {
                Ok(response) => changed = response.info.is_some().then_some(response),
                // The server limits long polls, so fall back on a plain request, which does not
                // count.
                Err(_) => {
                    tokio::time::sleep(2 * BETWEEN_TRIES).await;
                    break;
                }
            }
        }
        let response = match changed {
            Some(response) => response,
            None => match self
                .patiently(Connection::describe_activity_execution, look, REQUEST_WAIT)
                .await
            {
                Err(status) if status.code() == Code::NotFound => {
                    return Ok(Sighting { heartbeat: None, state: State::Unknown });
                }
                response => response.map_err(|status| self.explain(&status))?,
            },
        };
        *cursor = Cursor { run_id: response.run_id, token: response.long_poll_token };
        let info = response.info.unwrap_or_default();
        let state = match info.status() {
            ActivityExecutionStatus::Running => State::Open,
            _ => Data::of_outcome(response.outcome).map_or(State::Closed, State::Completed),
        };
        Ok(Sighting { heartbeat: Data::from_payloads(info.heartbeat_details), state })
    }

    /// Asks to cancel an activity. It closes at once if no worker has taken it. Cancelling a closed
    /// or unknown activity is not an error.
    pub async fn cancel(&self, id: String) -> Result<(), String> {
        let request = RequestCancelActivityExecutionRequest {
            namespace: self.settings.namespace.clone(),
            identity: self.identity.clone(),
            request_id: uuid::Uuid::new_v4().to_string(),
            activity_id: id,
            ..Default::default()
        };
        match self
            .patiently(Connection::request_cancel_activity_execution, request, REQUEST_WAIT)
            .await
        {
            Err(status) if ![Code::NotFound, Code::FailedPrecondition].contains(&status.code()) => {
                Err(self.explain(&status))
            }
            _ => Ok(()),
        }
    }

    /// The identities that have polled a queue in the last few minutes, most recent first.
    // Only the deprecated mode asks every partition of a queue.
    #[allow(deprecated)]
    pub async fn pollers(&self, queue: &Queue) -> Result<Vec<String>, String> {
        let request = DescribeTaskQueueRequest {
            namespace: self.settings.namespace.clone(),
            task_queue: self.task_queue(queue),
            api_mode: DescribeTaskQueueMode::Enhanced.into(),
            versions: Some(TaskQueueVersionSelection { unversioned: true, ..Default::default() }),
            task_queue_types: vec![TaskQueueType::Activity.into()],
            report_pollers: true,
            ..Default::default()
        };
        let response = self.patiently(Connection::describe_task_queue, request, REQUEST_WAIT).await;
        let versions =
            response.map_err(|status| self.explain(&status))?.versions_info.into_values();
        let mut pollers = Vec::from_iter(
            versions.flat_map(|it| it.types_info.into_values()).flat_map(|it| it.pollers),
        );
        pollers.sort_by_key(|poller| {
            std::cmp::Reverse(poller.last_access_time.map(|time| time.seconds))
        });
        Ok(pollers.into_iter().map(|poller| poller.identity).collect())
    }

    /// Polls a queue once. Returns `None` if no task arrived in time.
    pub async fn poll(&self, queue: &Queue) -> Result<Option<Task>, String> {
        let request = PollActivityTaskQueueRequest {
            namespace: self.settings.namespace.clone(),
            identity: self.identity.clone(),
            task_queue: self.task_queue(queue),
            ..Default::default()
        };
        let task = match self.once(Connection::poll_activity_task_queue, request, LONG_POLL).await {
            Ok(task) if !task.task_token.is_empty() => task,
            Err(status) if status.code() != Code::DeadlineExceeded => {
                return Err(self.explain(&status));
            }
            _ => return Ok(None),
        };
        Ok(Some(Task {
            id: task.activity_id,
            kind: task.activity_type.unwrap_or_default().name,
            input: Data::from_payloads(task.input).unwrap_or(Data(Vec::new())),
            heartbeat_timeout: task
                .heartbeat_timeout
                .and_then(|it| it.try_into().ok())
                .filter(|it: &Duration| !it.is_zero()),
            token: task.task_token,
        }))
    }

    pub async fn heartbeat(&self, task: &Task, details: Data) -> Beat {
        let request = RecordActivityTaskHeartbeatRequest {
            namespace: self.settings.namespace.clone(),
            identity: self.identity.clone(),
            task_token: task.token.clone(),
            details: details.into_payloads(),
            ..Default::default()
        };
        match self.once(Connection::record_activity_task_heartbeat, request, REQUEST_WAIT).await {
            Ok(response) if response.cancel_requested => Beat::CancelRequested,
            Ok(_) => Beat::Heard,
            Err(status) if status.code() == Code::NotFound => Beat::Unknown,
            Err(_) => Beat::Unheard,
        }
    }

    pub async fn complete(&self, task: &Task, result: Data) -> Result<(), String> {
        let request = RespondActivityTaskCompletedRequest {
            namespace: self.settings.namespace.clone(),
            identity: self.identity.clone(),
            task_token: task.token.clone(),
            result: result.into_payloads(),
            ..Default::default()
        };
        let response = self
            .patiently(Connection::respond_activity_task_completed, request, REQUEST_WAIT)
            .await;
        response.map(drop).map_err(|status| self.explain(&status))
    }
}
