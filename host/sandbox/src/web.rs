//! Serves `wasi:http`, as `machine.http` does: only a tool can send, and only to its granted hosts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use crate::tool::{Access, Fault, HttpRequest};

const MOST_AT_ONCE: usize = 8;
/// The limit on all the responses of one call together, since the host holds each response until
/// the guest reads it.
const MOST_RECEIVED_BYTES: usize = 256 << 20;

type Later<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

#[derive(Clone)]
pub(crate) struct Web(Arc<Shared>);

struct Shared {
    access: Option<Arc<Access>>,
    most_body_bytes: usize,
    slots: Semaphore,
    received: AtomicUsize,
    /// The latest failure, kept for the host because the guest's error does not carry it. A denial
    /// is never replaced by another fault.
    fault: Mutex<Option<Fault>>,
}

impl Web {
    pub fn new(access: Option<Arc<Access>>, most_body_bytes: usize) -> Self {
        let (slots, received, fault) = (Semaphore::new(MOST_AT_ONCE), 0.into(), Mutex::default());
        Self(Arc::new(Shared { access, most_body_bytes, slots, received, fault }))
    }

    pub fn take_fault(&self) -> Option<Fault> {
        self.0.fault.lock().take()
    }
}

impl Shared {
    async fn send(
        &self,
        access: &Access,
        request: Request<WasiBody>,
    ) -> Result<Response<WasiBody>, Fault> {
        let failed = |error: &dyn std::fmt::Display| Fault::Failed(error.to_string());
        let (_slot, (head, body)) = (self.slots.acquire().await, request.into_parts());
        let body =
            Limited::new(body, self.most_body_bytes).collect().await.map_err(|it| failed(&it))?;
        let headers = head.headers.iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
        let request = HttpRequest {
            method: head.method.to_string(),
            url: head.uri.to_string(),
            headers: headers.collect(),
            body: body.to_bytes().into(),
        };
        let reply = access.machine()?.http(request).await?;
        if self.received.fetch_add(reply.body.len(), Ordering::Relaxed) > MOST_RECEIVED_BYTES {
            return Err(failed(&"one call may receive at most 256 MiB"));
        }
        let head = Response::builder().status(reply.status);
        let head =
            reply.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        let body = Full::from(reply.body).map_err(|never| match never {}).boxed_unsync();
        head.body(body).map_err(|error| failed(&error))
    }
}

impl WasiHttpHooks for Web {
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Later<()>,
    ) -> Later<(Response<WasiBody>, Later<()>)> {
        let shared = self.0.clone();
        Box::new(async move {
            let access = shared.access.as_ref().ok_or(Error::HttpRequestDenied)?;
            let fault = match shared.send(access, request).await {
                Ok(response) => return Ok((response, Box::new(async { Ok(()) }) as Later<()>)),
                Err(fault) => fault,
            };
            let (error, mut noted) =
                (Error::InternalError(Some(fault.to_string())), shared.fault.lock());
            if !matches!(*noted, Some(Fault::Denied { .. })) {
                *noted = Some(fault);
            }
            Err(error)
        })
    }
}
