//! One call while it runs: its attempts, and what its agent reports meanwhile.

use std::sync::Arc;

use agentprism_core::WorkflowError;
use agentprism_core::agent::{
    AgentRunner, CallObserver, Permission, PermissionRequest, PermissionResolver,
};
use agentprism_core::run::TokenUsage;
use agentprism_core::text::truncate;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use super::requests::Call;

const MOST_WARNINGS: usize = 16;
const MOST_TEXT_BYTES: usize = 1024;

pub async fn attempt(
    runner: Arc<dyn AgentRunner>,
    call: Call,
    watch: Arc<Watch>,
) -> Result<Value, WorkflowError> {
    let mut retries = 0;
    loop {
        match runner.run(&call.agent_call, watch.clone()).await {
            Err(error) if error.recoverable && retries < call.retries => {
                retries += 1;
                let (label, most) = (&call.info.label, call.retries);
                watch.warn(&format!("\"{label}\" is on retry {retries} of {most}, after: {error}"));
            }
            result => return result,
        }
    }
}

#[derive(Clone, Default)]
pub struct Progress {
    /// Of all attempts so far.
    pub usage: TokenUsage,
    pub activity: Option<String>,
    pub warnings: Vec<String>,
}

/// Keeps only the latest state, so an agent that talks fast cannot fill a queue.
pub struct Watch {
    permissions: Arc<dyn PermissionResolver>,
    state: Mutex<(Progress, Seen)>,
}

#[derive(PartialEq)]
enum Seen {
    Yes,
    No,
}

impl Watch {
    pub fn new(permissions: Arc<dyn PermissionResolver>) -> Self {
        Self { permissions, state: Mutex::new((Progress::default(), Seen::Yes)) }
    }

    /// Each warning is given once.
    pub fn take(&self) -> Progress {
        let (progress, seen) = &mut *self.state.lock();
        *seen = Seen::Yes;
        Progress { warnings: std::mem::take(&mut progress.warnings), ..progress.clone() }
    }

    pub fn has_news(&self) -> bool {
        self.state.lock().1 == Seen::No
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        let (progress, seen) = &mut *self.state.lock();
        change(progress);
        *seen = Seen::No;
    }
}

#[async_trait]
impl CallObserver for Watch {
    fn used(&self, usage: TokenUsage) {
        self.update(|progress| progress.usage += usage);
    }

    fn activity(&self, text: &str) {
        self.update(|progress| progress.activity = Some(truncate(text, MOST_TEXT_BYTES).into()));
    }

    fn warn(&self, message: &str) {
        self.update(|progress| {
            if progress.warnings.len() < MOST_WARNINGS {
                progress.warnings.push(truncate(message, MOST_TEXT_BYTES).into());
            }
        });
    }

    async fn permit(&self, request: PermissionRequest) -> Permission {
        self.activity(&format!("waiting for permission: {}", request.title));
        let permission = self.permissions.resolve(&request).await;
        self.activity(&request.title);
        if permission == Permission::Deny {
            self.warn(&format!(
                "\"{}\" was denied permission for: {}",
                request.label, request.title
            ));
        }
        permission
    }
}
