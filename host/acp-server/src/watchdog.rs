//! Ends the HTTP connections whose clients have gone.
//!
//! The transport ends a connection only on `DELETE`, which a client that dies never sends. A living
//! client keeps an event stream open, so the watchdog sends the `DELETE` for a connection that has
//! had no stream for a while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::Response;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tower::ServiceExt;

pub const CONNECTION_ID: &str = "acp-connection-id";
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Watchdog {
    transport: Router,
    /// How many event streams each connection has open.
    connections: Arc<Mutex<HashMap<HeaderValue, watch::Sender<usize>>>>,
}

struct OpenStream(watch::Sender<usize>);

impl OpenStream {
    fn new(streams: &watch::Sender<usize>) -> Self {
        streams.send_modify(|count| *count += 1);
        Self(streams.clone())
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Watchdog {
    pub fn new(transport: Router) -> Self {
        Self { transport, connections: Arc::default() }
    }

    pub async fn handle(&self, request: Request) -> Response {
        let method = request.method().clone();
        let Ok(response) = self.transport.clone().oneshot(request).await;
        let id = response.headers().get(CONNECTION_ID).cloned();
        let Some(id) = id.filter(|_| response.status() == StatusCode::OK) else { return response };
        if method == Method::POST {
            let (counter, streams) = watch::channel(0);
            self.connections.lock().insert(id.clone(), counter);
            tokio::spawn(self.clone().watch(id, streams));
            return response;
        }
        let held = self.connections.lock().get(&id).map(OpenStream::new);
        response.map(|body| {
            Body::from_stream(body.into_data_stream().inspect(move |_| {
                let _open = &held;
            }))
        })
    }

    async fn watch(self, id: HeaderValue, mut streams: watch::Receiver<usize>) {
        while streams.wait_for(|count| *count == 0).await.is_ok()
            && tokio::time::timeout(GRACE, streams.changed()).await.is_ok()
        {}
        self.connections.lock().remove(&id);
        let mut delete = Request::new(Body::empty());
        *delete.method_mut() = Method::DELETE;
        delete.headers_mut().insert(CONNECTION_ID, id);
        let _ = self.transport.oneshot(delete).await;
    }
}
