//! The HTTP client through which one signal goes to its collector.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use tokio::sync::Notify;

#[derive(Clone, Debug)]
pub struct Collector {
    agent: ureq::Agent,
    /// Told each time that a request fails.
    pub failed: Arc<Notify>,
    /// Whether the last request failed, so that each outage is reported only once.
    is_down: Arc<AtomicBool>,
}

impl Collector {
    pub fn new(timeout: Duration) -> Self {
        let config =
            ureq::Agent::config_builder().timeout_global(Some(timeout)).http_status_as_error(false);
        Self { agent: config.build().into(), failed: Arc::default(), is_down: Arc::default() }
    }

    fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, ureq::Error> {
        let (head, mut body) = self.agent.run(request.map(Vec::from))?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec()?.into()))
    }
}

#[async_trait]
impl HttpClient for Collector {
    /// This blocks, which is safe because the OpenTelemetry SDK calls it on threads of its own.
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let uri = request.uri().clone();
        let response = self.send(request);
        let problem = match &response {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("it answered {}", response.status())),
            Err(error) => Some(error.to_string()),
        };
        let was_down = self.is_down.swap(problem.is_some(), Ordering::Relaxed);
        if let Some(problem) = problem {
            if !was_down {
                // Log only the host, port and path, since the rest of a URL may hold a credential.
                let (host, path) = (uri.host().unwrap_or_default(), uri.path());
                let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
                tracing::warn!("cannot export telemetry to {host}{port}{path}: {problem}");
            }
            self.failed.notify_waiters();
        }
        Ok(response?)
    }
}
