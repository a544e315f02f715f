//! The connection that a plugin sees: one session of one agent, behind the gate.

use std::sync::Arc;

use agentprism_sandbox::backend::{Connection, Cut, RpcError, Transcript};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::gate::{Gate, Purpose};
use crate::pool::Lease;
use crate::transport::{Inbox, OpenSession};

/// A session on its agent's process. It outlives the plugin instances that take its turns, and
/// dropping it winds the session down.
pub struct Attachment {
    open: Mutex<Option<OpenSession>>,
    pub inbox: Arc<Inbox>,
    /// The `modes` and `configOptions` that the session last said that it has.
    pub catalog: Mutex<Map<String, Value>>,
    pub lease: Arc<Lease>,
}

impl Attachment {
    pub fn new(lease: Lease, inbox: Arc<Inbox>) -> Self {
        Self { open: Mutex::default(), inbox, catalog: Mutex::default(), lease: Arc::new(lease) }
    }
}

pub struct GatedConnection {
    attachment: Arc<Attachment>,
    gate: Gate,
    /// This instance of the plugin has asked for its session.
    has_opened: bool,
}

impl GatedConnection {
    pub fn new(attachment: Arc<Attachment>, gate: Gate) -> Self {
        Self { attachment, gate, has_opened: false }
    }
}

#[async_trait]
impl Connection for GatedConnection {
    fn agent(&self) -> String {
        self.attachment.lease.agent.initialized().to_string()
    }

    async fn request(
        &mut self,
        method: &str,
        params: &str,
    ) -> Result<Result<String, RpcError>, Cut> {
        let params: Value = serde_json::from_str(params)
            .map_err(|error| Cut::Forbidden(format!("sent {method} with bad JSON: {error}")))?;
        let Attachment { open, inbox, catalog, lease } = &*self.attachment;
        let id = inbox.id.get().filter(|_| self.has_opened).map(String::as_str);
        let purpose = self.gate.check(id, method, &params).map_err(Cut::Forbidden)?;

        let (agent, is_open) = (&lease.agent, open.lock().is_some());
        let response = match purpose {
            Purpose::Configure => agent.request(method, params).await?,
            // An earlier instance opened it, so the agent need not be able to open it again.
            Purpose::Open if is_open => Ok(Value::Object(catalog.lock().clone())),
            Purpose::Open => {
                agent.open(method, params, inbox.clone()).await?.map(|(session, response)| {
                    *open.lock() = Some(session.holding(lease.clone()));
                    response
                })
            }
            Purpose::Prompt => agent.prompt(inbox, params).await?,
        };
        if let Ok(response) = &response {
            self.has_opened = true;
            self.gate.observe(response);
            for key in
                ["modes", "configOptions"].into_iter().filter(|&key| !response[key].is_null())
            {
                catalog.lock().insert(key.to_owned(), response[key].clone());
            }
        }
        Ok(response.map(|response| response.to_string()).map_err(|error| RpcError {
            code: error.code.value(),
            message: error.message,
            data: error.data.map(|data| data.to_string()),
        }))
    }

    fn take_transcript(&mut self) -> Transcript {
        self.attachment.inbox.take_transcript()
    }

    fn warn(&mut self, message: &str) {
        self.attachment.inbox.warn(message);
    }
}
