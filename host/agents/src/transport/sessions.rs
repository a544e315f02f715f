//! Routes what an agent sends to the session that it is for.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use agent_client_protocol::v1::schema::{
    CancelNotification, CloseSessionRequest, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, RequestPermissionResponse, SelectedPermissionOutcome,
};
use agent_client_protocol::{self as acp, ErrorCode, UntypedMessage};
use agentprism_core::agent::Permission;
use parking_lot::Mutex;
use serde_json::json;

use super::{Inbox, Peer};

#[derive(Default)]
pub struct Sessions {
    inboxes: Mutex<HashMap<String, Arc<Inbox>>>,
}

impl Sessions {
    pub fn register(
        self: Arc<Self>,
        id: Option<String>,
        inbox: Arc<Inbox>,
        peer: Peer,
        can_close: bool,
    ) -> acp::Result<OpenSession> {
        let broken = |message| acp::Error::new(ErrorCode::INTERNAL_ERROR, message);
        let id = id.ok_or_else(|| broken("the agent gave its session no id"))?;
        match self.inboxes.lock().entry(id.clone()) {
            Entry::Occupied(_) => return Err(broken("the agent gave two sessions the same id")),
            Entry::Vacant(entry) => entry.insert(inbox.clone()),
        };
        Ok(OpenSession { id, inbox, sessions: self, peer, can_close })
    }

    fn inbox(&self, id: &str) -> Option<Arc<Inbox>> {
        self.inboxes.lock().get(id).cloned()
    }

    pub fn deliver(&self, notification: UntypedMessage) {
        if let Some(inbox) = notification.params["sessionId"].as_str().and_then(|id| self.inbox(id))
        {
            inbox.receive(notification.method, notification.params);
        }
    }

    /// Option ids differ between agents, so the answer goes by kind, the narrower one first.
    pub fn ask_permission(
        &self,
        request: RequestPermissionRequest,
    ) -> impl Future<Output = RequestPermissionResponse> + use<> {
        use PermissionOptionKind::{AllowAlways, AllowOnce, RejectAlways, RejectOnce};
        let inbox = self.inbox(&request.session_id.0);
        async move {
            let tool = request.tool_call.fields;
            let has_more = tool.content.is_some() || tool.locations.is_some();
            let shown =
                has_more.then(|| json!({"content": tool.content, "locations": tool.locations}));
            let permission = match inbox {
                Some(inbox) => inbox.permit(tool.title, tool.raw_input.or(shown)).await,
                None => None,
            };
            let kinds: &[_] = match permission {
                Some(Permission::Allow) => &[AllowOnce, AllowAlways],
                Some(Permission::Deny) => &[RejectOnce, RejectAlways],
                None => &[],
            };
            let option =
                kinds.iter().find_map(|kind| request.options.iter().find(|o| o.kind == *kind));
            RequestPermissionResponse::new(option.map_or(
                RequestPermissionOutcome::Cancelled,
                |o| {
                    RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                        o.option_id.clone(),
                    ))
                },
            ))
        }
    }
}

/// Dropping it cancels its turn, if one is running, and closes the session.
pub struct OpenSession {
    id: String,
    inbox: Arc<Inbox>,
    sessions: Arc<Sessions>,
    peer: Peer,
    can_close: bool,
}

impl OpenSession {
    pub fn id(&self) -> &str {
        &self.id
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        self.sessions.inboxes.lock().remove(&self.id);
        // Sending fails only when the connection is gone, and the session with it.
        if self.inbox.is_in_turn() {
            let _ = self.peer.send_notification(CancelNotification::new(self.id.clone()));
        }
        self.inbox.close();
        if self.can_close {
            self.peer.send_request(CloseSessionRequest::new(self.id.clone())).detach();
        }
    }
}
