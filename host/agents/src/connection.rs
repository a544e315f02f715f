//! The connection that a plugin sees: one session of one agent, behind the gate.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::task::blocking;
use agentprism_sandbox::backend::{
    Connection, Cut, Ending, Event, RpcError, Selector, Transcript, Usage,
};
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone, OptionFuture, maybe_done};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::gate::{Gate, Purpose};
use crate::pool::Lease;
use crate::records::Records;
use crate::transport::{Events, Inbox, OpenSession, Response};

/// A session on its agent's process. It outlives the plugin instances that take its turns, and
/// dropping it winds the session down.
pub struct Attachment {
    open: Mutex<Option<OpenSession>>,
    pub inbox: Arc<Inbox>,
    /// The `modes`, `models` and `configOptions` that the session last reported.
    pub catalog: Mutex<Map<String, Value>>,
    pub lease: Arc<Lease>,
}

impl Attachment {
    pub fn new(lease: Lease, inbox: Arc<Inbox>) -> Self {
        Self { open: Mutex::default(), inbox, catalog: Mutex::default(), lease: Arc::new(lease) }
    }

    /// The model that the session reports that it uses.
    pub fn model(&self) -> Option<String> {
        let catalog = self.catalog.lock();
        let mut options =
            catalog.get("configOptions").and_then(Value::as_array).into_iter().flatten();
        let option =
            options.find(|option| option["id"] == "model" || option["category"] == "model");
        let current = option.map(|option| &option["currentValue"]);
        current
            .or_else(|| catalog.get("models")?.get("currentModelId"))?
            .as_str()
            .map(str::to_owned)
    }
}

pub struct GatedConnection {
    attachment: Arc<Attachment>,
    gate: Gate,
    /// Whether this instance of the plugin has opened its session.
    has_opened: bool,
    followed: Option<FollowedTurn>,
}

struct FollowedTurn {
    events: Events,
    response: MaybeDone<BoxFuture<'static, Result<Response, Cut>>>,
}

impl GatedConnection {
    pub fn new(attachment: Arc<Attachment>, gate: Gate) -> Self {
        Self { attachment, gate, has_opened: false, followed: None }
    }

    fn admit(&self, method: &str, params: &str) -> Result<(Purpose, Value), Cut> {
        let inbox = &self.attachment.inbox;
        if self.followed.is_some() {
            return Err(Cut::Forbidden(format!("sent {method} while its prompt was running")));
        }
        if inbox.was_cancelled() {
            return Err(Cut::Misbehaved(format!("the turn was cancelled before {method}")));
        }
        let params: Value = serde_json::from_str(params)
            .map_err(|error| Cut::Forbidden(format!("sent {method} with bad JSON: {error}")))?;
        let id = inbox.id.get().filter(|_| self.has_opened).map(String::as_str);
        Ok((self.gate.check(id, method, &params).map_err(Cut::Forbidden)?, params))
    }

    async fn on_records<T: Send + 'static>(
        &mut self,
        path: &str,
        read: impl FnOnce(&Records, &str) -> T + Send + 'static,
    ) -> T {
        let (records, path) = (self.attachment.lease.agent.records.clone(), path.to_owned());
        blocking(move || read(&records, &path)).await
    }
}

fn for_plugin(response: Response) -> Result<String, RpcError> {
    response.map(|response| response.to_string()).map_err(|error| RpcError {
        code: error.code.value(),
        message: error.message,
        data: error.data.map(|data| data.to_string()),
    })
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
        let (purpose, params) = self.admit(method, params)?;
        let Attachment { open, inbox, catalog, lease } = &*self.attachment;
        let (agent, is_open) = (&lease.agent, open.lock().is_some());
        let response = match purpose {
            Purpose::Configure => agent.request(method, params).await?,
            // An earlier plugin instance opened the session. Answer from the catalog, since the
            // agent may be unable to reopen it.
            Purpose::Open if is_open => Ok(Value::Object(catalog.lock().clone())),
            Purpose::Open => {
                agent.open(method, params, inbox.clone()).await?.map(|(session, response)| {
                    *open.lock() = Some(session.holding(lease.clone()));
                    response
                })
            }
            Purpose::Prompt => {
                inbox.begin_turn(None).await;
                agent.clone().prompt(inbox.clone(), params).await?
            }
        };
        if let Ok(response) = &response {
            self.has_opened = true;
            self.gate.observe(response);
            let keys = ["modes", "models", "configOptions"].into_iter();
            for key in keys.filter(|&key| !response[key].is_null()) {
                catalog.lock().insert(key.to_owned(), response[key].clone());
            }
        }
        Ok(for_plugin(response))
    }

    fn take_transcript(&mut self) -> Transcript {
        self.attachment.inbox.take_transcript()
    }

    fn warn(&mut self, message: &str) {
        self.attachment.inbox.warn(message);
    }

    async fn start(&mut self, params: &str, selectors: Vec<Selector>) -> Result<(), Cut> {
        let (_, params) = self.admit("session/prompt", params)?;
        let Attachment { inbox, lease, .. } = &*self.attachment;
        let (follower, events) = crate::transport::Follower::new(selectors);
        inbox.begin_turn(Some(follower)).await;
        let mut response = maybe_done(lease.agent.clone().prompt(inbox.clone(), params).boxed());
        // Poll once, which sends the prompt.
        (&mut response).now_or_never();
        self.followed = Some(FollowedTurn { events, response });
        Ok(())
    }

    async fn next(&mut self, patience: Option<Duration>) -> Result<Event, Cut> {
        let idle = || Cut::Forbidden("waited for a prompt that it had not started".to_owned());
        let FollowedTurn { events, response } = self.followed.as_mut().ok_or_else(idle)?;
        tokio::select! {
            biased;
            Some((followed, _)) = events.recv() => return Ok(Event::Notified(followed)),
            () = &mut *response => {}
            Some(()) = OptionFuture::from(patience.map(tokio::time::sleep)) => return Ok(Event::Quiet),
        }
        // Deliver the notifications that came before the response first. All are queued by now.
        if let Ok((followed, _)) = events.try_recv() {
            return Ok(Event::Notified(followed));
        }
        let response = std::pin::Pin::new(response).take_output().ok_or_else(idle)??;
        self.followed = None;
        let inbox = &self.attachment.inbox;
        let (lost_messages, was_cancelled) = (inbox.lost_messages(), inbox.was_cancelled());
        Ok(Event::Ended(Ending { response: for_plugin(response), lost_messages, was_cancelled }))
    }

    fn report(&mut self, so_far: Vec<Usage>, is_partial: bool) {
        self.attachment.inbox.count_report(so_far, is_partial);
    }

    fn denied(&mut self, title: &str) {
        self.attachment.inbox.note_denied(title);
    }

    async fn record_names(&mut self, folder: &str) -> Result<Vec<String>, Cut> {
        self.on_records(folder, Records::names).await
    }

    async fn record_size(&mut self, file: &str) -> Result<Option<u64>, Cut> {
        self.on_records(file, Records::size).await
    }

    async fn read_record(&mut self, file: &str, offset: u64, most: u32) -> Result<Vec<u8>, Cut> {
        self.on_records(file, move |records, file| records.read(file, offset, most)).await
    }
}
