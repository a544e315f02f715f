//! Routes what an agent sends to the session that it is for.

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol::UntypedMessage;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Inbox;

#[derive(Default)]
pub struct Sessions {
    inboxes: Mutex<HashMap<String, Arc<Inbox>>>,
    /// The login status that the agent last reported, if it has.
    pub logged_in: watch::Sender<Option<bool>>,
}

impl Sessions {
    /// Registers a session's inbox. Returns false if another inbox already has the id.
    pub fn add(&self, id: &str, inbox: &Arc<Inbox>) -> bool {
        let mut inboxes = self.inboxes.lock();
        Arc::ptr_eq(inboxes.entry(id.to_owned()).or_insert_with(|| inbox.clone()), inbox)
    }

    pub fn remove(&self, id: &str) {
        self.inboxes.lock().remove(id);
    }

    pub fn inbox(&self, id: &str) -> Option<Arc<Inbox>> {
        self.inboxes.lock().get(id).cloned()
    }

    pub fn deliver(&self, UntypedMessage { method, params }: UntypedMessage) {
        if method == "_auth/status_update" {
            let kind = params["authStatus"]["kind"].as_str();
            self.logged_in.send_replace(kind.map(|kind| kind != "none"));
        } else if let Some(inbox) = params["sessionId"].as_str().and_then(|id| self.inbox(id)) {
            inbox.receive(method, params);
        }
    }
}
