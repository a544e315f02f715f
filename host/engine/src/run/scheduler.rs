//! Starts calls in the order that they were made, a limited number at a time.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use agentprism_core::agent::{AgentRunner, PermissionResolver};
use agentprism_core::run::{CallInfo, TokenUsage};
use agentprism_core::{CallIndex, ErrorCode, WorkflowError};
use serde_json::Value;
use tokio::task::{Id, JoinError, JoinSet};

use super::call::{self, Progress, Watch};
use super::requests::Call;

type CallResult = Result<Value, WorkflowError>;

pub struct Finished {
    pub call: Call,
    pub result: CallResult,
    pub usage: TokenUsage,
    pub warnings: Vec<String>,
}

pub struct Scheduler {
    runner: Arc<dyn AgentRunner>,
    permissions: Arc<dyn PermissionResolver>,
    concurrency: usize,
    waiting: VecDeque<Call>,
    running: HashMap<Id, (Call, Arc<Watch>)>,
    tasks: JoinSet<CallResult>,
    held_bytes: usize,
}

impl Scheduler {
    pub fn new(
        runner: Arc<dyn AgentRunner>,
        permissions: Arc<dyn PermissionResolver>,
        concurrency: u32,
    ) -> Self {
        Self {
            runner,
            permissions,
            concurrency: concurrency as usize,
            waiting: VecDeque::new(),
            running: HashMap::new(),
            tasks: JoinSet::new(),
            held_bytes: 0,
        }
    }

    pub fn enqueue(&mut self, call: Call) {
        self.held_bytes += call.bytes;
        self.waiting.push_back(call);
    }

    pub fn start_waiting(&mut self, mut started: impl FnMut(&CallInfo)) {
        while self.running.len() < self.concurrency {
            let Some(call) = self.waiting.pop_front() else { break };
            started(&call.info);
            let watch = Arc::new(Watch::new(self.permissions.clone()));
            let task =
                self.tasks.spawn(call::attempt(self.runner.clone(), call.clone(), watch.clone()));
            self.running.insert(task.id(), (call, watch));
        }
    }

    /// Waits for one call, and takes any others that have finished too.
    pub async fn finished(&mut self) -> Vec<Finished> {
        let first = self.tasks.join_next_with_id().await;
        let joined: Vec<_> = first
            .into_iter()
            .chain(std::iter::from_fn(|| self.tasks.try_join_next_with_id()))
            .collect();
        joined.into_iter().filter_map(|joined| self.collect(joined)).collect()
    }

    /// Cancels the running calls, and returns those that had already finished.
    pub async fn cancel(&mut self) -> Vec<Finished> {
        self.tasks.abort_all();
        let mut finished = Vec::new();
        while let Some(joined) = self.tasks.join_next_with_id().await {
            finished.extend(self.collect(joined));
        }
        finished
    }

    fn collect(&mut self, joined: Result<(Id, CallResult), JoinError>) -> Option<Finished> {
        let (id, result) = match joined {
            Ok(done) => done,
            Err(error) if error.is_cancelled() => return None,
            Err(error) => {
                (error.id(), Err(WorkflowError::fatal(ErrorCode::Unknown, error.to_string())))
            }
        };
        let (call, watch) = self.running.remove(&id)?;
        self.held_bytes -= call.bytes;
        let Progress { usage, warnings, .. } = watch.take();
        Some(Finished { call, result, usage, warnings })
    }

    /// What is new with the running calls.
    pub fn progress(&self) -> Vec<(CallIndex, Progress)> {
        let changed = self.running.values().filter(|(_, watch)| watch.has_news());
        changed.map(|(call, watch)| (call.info.index, watch.take())).collect()
    }

    pub fn unfinished(&self) -> usize {
        self.waiting.len() + self.running.len()
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished() == 0
    }

    /// The size of the unfinished calls' requests.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }
}
