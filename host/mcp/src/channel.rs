//! Notifies a client that has a standing connection when one of its background runs ends or needs
//! someone.
//!
//! This uses Claude Code's channel extension. Other clients ignore the notification.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::RunId;
use agentprism_service::Service;
use agentprism_service::view::{Notice, NoticeCursor};
use parking_lot::Mutex;
use rmcp::model::{CustomNotification, ServerNotification};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::server::Context;
use crate::subscriptions::is_by_listening;

pub const CAPABILITY: &str = "claude/channel";
const METHOD: &str = "notifications/claude/channel";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MOST_RUNS: usize = 256;

/// The runs that one client is notified about.
pub struct Channel {
    service: Arc<Service>,
    followed: Mutex<HashMap<RunId, AbortOnDropHandle<()>>>,
}

impl Channel {
    pub fn new(service: Arc<Service>) -> Self {
        Self { service, followed: Mutex::default() }
    }

    /// Sends the client the run's notices, until the run ends or pauses with no time to resume.
    pub fn follow(&self, context: &Context, id: &RunId, mut cursor: NoticeCursor) {
        let mut followed = self.followed.lock();
        followed.retain(|run, task| !task.is_finished() && run != id);
        if is_by_listening(context) || followed.len() >= MOST_RUNS {
            return;
        }
        let (service, peer, run) = (self.service.clone(), context.peer.clone(), id.clone());
        let tell = async move {
            while !cursor.is_over {
                tokio::time::sleep(POLL_INTERVAL).await;
                let Ok(notices) = service.notices(&run, &mut cursor).await else { return };
                for notice in notices {
                    if peer.send_notification(notification(&notice)).await.is_err() {
                        return;
                    }
                }
            }
        };
        followed.insert(id.clone(), AbortOnDropHandle::new(tokio::spawn(tell)));
    }
}

/// The host puts the content into its model's prompt, inside a tag. The message may come from a
/// script or an agent, so it is quoted and escaped to keep it from closing that tag.
fn notification(Notice { event, run_id, message, .. }: &Notice) -> ServerNotification {
    let quoted = json!(message).to_string().replace('<', "\\u003c");
    let look = json!({"action": "status", "runId": run_id});
    let content =
        format!("News of a workflow: {quoted}\nFor the details and the next step: {look}");
    let params = json!({"content": content, "meta": {"run_id": run_id, "event": event}});
    ServerNotification::CustomNotification(CustomNotification::new(METHOD, Some(params)))
}
