//! The connection that a plugin sees: one session of one agent, behind the gate.

use std::sync::Arc;

use agentprism_sandbox::backend::{Connection, Cut, RpcError, Transcript};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::gate::{Gate, Purpose};
use crate::pool::Lease;
use crate::transport::{Inbox, OpenSession};

/// The `modes` and `configOptions` that the session last said that it has.
pub type Catalog = Arc<Mutex<Map<String, Value>>>;

pub struct Session {
    open: Option<OpenSession>,
    gate: Gate,
    inbox: Arc<Inbox>,
    catalog: Catalog,
    lease: Arc<Lease>,
}

impl Session {
    pub fn new(lease: Lease, gate: Gate, inbox: Arc<Inbox>, catalog: Catalog) -> Self {
        Self { open: None, gate, inbox, catalog, lease: Arc::new(lease) }
    }
}

#[async_trait]
impl Connection for Session {
    fn agent(&self) -> String {
        self.lease.agent.initialized().to_string()
    }

    async fn request(
        &mut self,
        method: &str,
        params: &str,
    ) -> Result<Result<String, RpcError>, Cut> {
        let params: Value = serde_json::from_str(params)
            .map_err(|error| Cut::Forbidden(format!("sent {method} with bad JSON: {error}")))?;
        let id = self.open.as_ref().and(self.inbox.id.get()).map(String::as_str);
        let purpose = self.gate.check(id, method, &params).map_err(Cut::Forbidden)?;

        let agent = &self.lease.agent;
        let response = match purpose {
            Purpose::Configure => agent.request(method, params).await?,
            Purpose::Open => {
                agent.open(method, params, self.inbox.clone()).await?.map(|(open, response)| {
                    self.open = Some(open.holding(self.lease.clone()));
                    response
                })
            }
            Purpose::Prompt => agent.prompt(&self.inbox, params).await?,
        };
        if let Ok(response) = &response {
            self.gate.observe(response);
            for key in
                ["modes", "configOptions"].into_iter().filter(|&key| !response[key].is_null())
            {
                self.catalog.lock().insert(key.to_owned(), response[key].clone());
            }
        }
        Ok(response.map(|response| response.to_string()).map_err(|error| RpcError {
            code: error.code.value(),
            message: error.message,
            data: error.data.map(|data| data.to_string()),
        }))
    }

    fn take_transcript(&mut self) -> Transcript {
        self.inbox.take_transcript()
    }

    fn warn(&mut self, message: &str) {
        self.inbox.warn(message);
    }
}
