//! Tells clients when a run has new events, or the list of runs changes. Any process may be the
//! cause, so the store is polled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::RunId;
use agentprism_service::Service;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use rmcp::model::{ProtocolVersion, ResourceUpdatedNotificationParam};
use rmcp::service::SubscriptionContext;
use rmcp::{ErrorData, Peer, RoleServer};
use tokio_util::task::AbortOnDropHandle;

use crate::resources::{self, Part, failure};
use crate::server::Context;
use crate::skill;

const EVENTS_INTERVAL: Duration = Duration::from_millis(250);
const LIST_INTERVAL: Duration = Duration::from_secs(1);
const MOST_SUBSCRIPTIONS: usize = 256;
/// The key of the subscription to the resource list. No URI is empty, so it cannot collide.
const LIST: &str = "";

/// Whether the client's protocol version has no standing connection, so that it gets notifications
/// only through a listen request.
pub fn is_by_listening(context: &Context) -> bool {
    context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28)
}

/// The subscriptions of a client that uses `resources/subscribe`.
pub struct Subscriptions {
    service: Arc<Service>,
    tasks: Mutex<HashMap<String, AbortOnDropHandle<()>>>,
}

impl Subscriptions {
    pub fn new(service: Arc<Service>) -> Self {
        Self { service, tasks: Mutex::default() }
    }

    pub async fn add(&self, uri: String, peer: Peer<RoleServer>) -> Result<(), ErrorData> {
        let updated = ResourceUpdatedNotificationParam::new(&uri);
        let tell = move || {
            let (peer, updated) = (peer.clone(), updated.clone());
            async move { peer.notify_resource_updated(updated).await.is_ok() }
        };
        let watch = events(&self.service, &uri, tell).await?;
        self.keep(uri, watch)
    }

    /// Only a client that has listed the resources cares when they change.
    pub async fn watch_list(&self, peer: Peer<RoleServer>) -> Result<(), ErrorData> {
        let tell = move || {
            let peer = peer.clone();
            async move { peer.notify_resource_list_changed().await.is_ok() }
        };
        self.keep(LIST.to_owned(), list(&self.service, tell).await?)
    }

    fn keep(&self, key: String, watch: Watch) -> Result<(), ErrorData> {
        let mut tasks = self.tasks.lock();
        tasks.retain(|known, task| !task.is_finished() && *known != key);
        if tasks.len() >= MOST_SUBSCRIPTIONS {
            return Err(too_many());
        }
        tasks.insert(key, AbortOnDropHandle::new(tokio::spawn(watch)));
        Ok(())
    }

    pub fn remove(&self, uri: &str) {
        self.tasks.lock().remove(uri);
    }
}

/// Serves a listen request. The request is acknowledged before watching begins, so each subject is
/// reported once at the start in case it changed in between.
pub async fn listen(service: &Arc<Service>, context: SubscriptionContext) -> Result<(), ErrorData> {
    let (wanted, mut watches) = (context.accepted(), Vec::new());
    if wanted.resource_subscriptions.as_ref().is_some_and(|uris| uris.len() > MOST_SUBSCRIPTIONS) {
        return Err(too_many());
    }
    for uri in wanted.resource_subscriptions.iter().flatten() {
        let (sink, updated) = (context.sink().clone(), uri.clone());
        let tell = move || {
            let (sink, updated) = (sink.clone(), updated.clone());
            async move { sink.notify_resource_updated(updated).await.is_ok() }
        };
        watches.push(events(service, uri, tell.clone()).await?);
        tell().await;
    }
    if wanted.resources_list_changed == Some(true) {
        let sink = context.sink().clone();
        let tell = move || {
            let sink = sink.clone();
            async move { sink.notify_resource_list_changed().await.is_ok() }
        };
        watches.push(list(service, tell.clone()).await?);
        tell().await;
    }
    context.request_context().ct.run_until_cancelled(join_all(watches)).await;
    context.cancelled().await;
    Ok(())
}

fn too_many() -> ErrorData {
    ErrorData::invalid_params(format!("a client may have {MOST_SUBSCRIPTIONS} subscriptions"), None)
}

/// A polling loop, which ends when its client cannot be notified or its run is gone.
type Watch = BoxFuture<'static, ()>;

async fn events<T>(
    service: &Arc<Service>,
    uri: &str,
    tell: impl Fn() -> T + Send + 'static,
) -> Result<Watch, ErrorData>
where
    T: Future<Output = bool> + Send,
{
    let fixed = Ok(async {}.boxed());
    if skill::read(uri).is_some() {
        return fixed;
    }
    let (run, part, None) = resources::parse(uri)? else {
        return Err(ErrorData::invalid_params("subscribe to the events with no query", None));
    };
    let last = async |service: &Service, run: &RunId| {
        service.event_page(run, None, 0).await.map(|page| page.end_cursor)
    };
    let (service, mut seen) = (service.clone(), last(service, &run).await.map_err(failure)?);
    let watch = async move {
        while let Ok(now) = last(&service, &run).await
            && (std::mem::replace(&mut seen, now) == now || tell().await)
        {
            tokio::time::sleep(EVENTS_INTERVAL).await;
        }
    };
    if part == Part::Events { Ok(watch.boxed()) } else { fixed }
}

async fn list<T>(
    service: &Arc<Service>,
    tell: impl Fn() -> T + Send + 'static,
) -> Result<Watch, ErrorData>
where
    T: Future<Output = bool> + Send,
{
    let (service, mut seen) = (service.clone(), service.listing_version().await.map_err(failure)?);
    let watch = async move {
        while let Ok(now) = service.listing_version().await
            && (seen == now || tell().await)
        {
            seen = now;
            tokio::time::sleep(LIST_INTERVAL).await;
        }
    };
    Ok(watch.boxed())
}
