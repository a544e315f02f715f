//! Passes the notifications that a plugin has selected to it, while its prompt runs.

use std::sync::Arc;

use agentprism_sandbox::backend::{Followed, Notification, Selector, Treatment};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::turn::Overflow;

const MOST_WAITING_BYTES: usize = 64 << 20;
/// The bytes counted for each queued notification in addition to its text.
const OVERHEAD_BYTES: usize = 128;
const MOST_OUTLINE_STRING_BYTES: usize = 1024;
const MOST_OUTLINE_ITEMS: usize = 256;

pub type Events = mpsc::UnboundedReceiver<(Followed, OwnedSemaphorePermit)>;

pub struct Follower {
    selectors: Vec<Selector>,
    events: mpsc::UnboundedSender<(Followed, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl Follower {
    pub fn new(selectors: Vec<Selector>) -> (Self, Events) {
        let (events, received) = mpsc::unbounded_channel();
        (Self { selectors, events, room: Semaphore::new(MOST_WAITING_BYTES).into() }, received)
    }

    /// Queues a notification for the plugin, if one of its selectors matches. Returns whether the
    /// host should process the notification too.
    pub fn offer(
        &self,
        method: &str,
        params: &Value,
        after_messages: u32,
    ) -> Result<bool, Overflow> {
        let has = |(pointer, wanted): &(String, Option<String>)| {
            let found = match pointer.strip_prefix("/params") {
                Some(rest) => params.pointer(rest).filter(|it| !it.is_null()).map(Value::as_str),
                None => (pointer == "/method").then_some(Some(method)),
            };
            found.is_some_and(|found| wanted.is_none() || found == wanted.as_deref())
        };
        let selector = self.selectors.iter().find(|selector| selector.places.iter().all(has));
        let Some(treatment) = selector.map(|selector| selector.treatment) else { return Ok(true) };
        let params = match treatment {
            Treatment::Copy => params.to_string(),
            Treatment::Outline => outline(params).to_string(),
        };
        let bytes = u32::try_from(params.len() + OVERHEAD_BYTES).map_err(|_| Overflow)?;
        let room = self.room.clone().try_acquire_many_owned(bytes).map_err(|_| Overflow)?;
        let notification = Notification { method: method.to_owned(), params };
        // If the plugin has gone, nobody needs it.
        let _ = self.events.send((Followed { notification, after_messages }, room));
        Ok(treatment == Treatment::Copy)
    }
}

fn outline(value: &Value) -> Value {
    match value {
        Value::String(text) => text[..text.floor_char_boundary(MOST_OUTLINE_STRING_BYTES)].into(),
        Value::Array(items) => items.iter().take(MOST_OUTLINE_ITEMS).map(outline).collect(),
        Value::Object(fields) => {
            let fields = fields.iter().take(MOST_OUTLINE_ITEMS);
            fields.map(|(key, value)| (key.clone(), outline(value))).collect()
        }
        other => other.clone(),
    }
}
