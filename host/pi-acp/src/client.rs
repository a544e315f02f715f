//! The connection to the ACP client.
//!
//! The ACP crate's queues have no bounds, so credits bound them. Sending an update or reading a
//! request takes a credit, which comes back when the update or the answer has been written. A
//! client that stops reading then stalls pi and its own requests, and memory does not grow.

use std::io;
use std::sync::Arc;

use agent_client_protocol::v1::schema::{
    Notice, NoticeSeverity, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, SessionId, SessionNotification, SessionUpdate, ToolCallUpdate,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{self as acp, Lines, UntypedMessage};
use futures::FutureExt;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::Semaphore;

use crate::lines::{self, Line};

const MOST_UNWRITTEN_UPDATES: usize = 256;
const MOST_UNANSWERED_REQUESTS: usize = 1024;

pub type Peer = ConnectionTo<acp::Client>;

#[derive(Clone)]
pub struct Credits {
    updates: Arc<Semaphore>,
    requests: Arc<Semaphore>,
}

#[derive(Deserialize)]
struct Envelope {
    id: Option<IgnoredAny>,
    method: Option<String>,
}

impl Credits {
    pub fn new() -> Self {
        let credits = |count| Arc::new(Semaphore::new(count));
        Self {
            updates: credits(MOST_UNWRITTEN_UPDATES),
            requests: credits(MOST_UNANSWERED_REQUESTS),
        }
    }

    async fn read(&self, line: &str) {
        let needs_answer = match serde_json::from_str(line) {
            Ok(Envelope { id, method }) => id.is_some() && method.is_some(),
            Err(_) => true,
        };
        if needs_answer {
            take(&self.requests).await;
        }
    }

    fn wrote(&self, line: &str) {
        let method = serde_json::from_str(line).ok().and_then(|sent: Envelope| sent.method);
        match method.as_deref() {
            Some("session/update") => self.updates.add_permits(1),
            None if self.requests.available_permits() < MOST_UNANSWERED_REQUESTS => {
                self.requests.add_permits(1);
            }
            _ => {}
        }
    }
}

async fn take(credits: &Semaphore) {
    if let Ok(credit) = credits.acquire().await {
        credit.forget();
    }
}

pub fn stdio(credits: Credits) -> impl acp::ConnectTo<acp::Agent> {
    let state = (tokio::io::stdout(), credits.clone());
    let outgoing = futures::sink::unfold(state, async |(mut stdout, credits), mut line: String| {
        line.push('\n');
        stdout.write_all(line.as_bytes()).await?;
        stdout.flush().await?;
        credits.wrote(&line);
        io::Result::Ok((stdout, credits))
    });
    let state = (BufReader::with_capacity(64 << 10, tokio::io::stdin()), credits);
    let incoming = futures::stream::try_unfold(state, async |(mut stdin, credits)| {
        let line = loop {
            match lines::read(&mut stdin, lines::MOST_BYTES).await? {
                None => return io::Result::Ok(None),
                Some(Line::Whole(line)) if line.is_empty() => {}
                Some(Line::Whole(line)) => break lines::mend(&line).into_owned(),
                // Not JSON, so the ACP crate answers with a parse error that quotes it.
                Some(Line::TooLong(start)) => {
                    break format!("a line of more than {} MiB: {start}", lines::MOST_BYTES >> 20);
                }
            }
        };
        credits.read(&line).await;
        Ok(Some((line, (stdin, credits))))
    });
    Lines::new(outgoing, incoming)
}

/// The answer that a request is owed. The lock is only there to make it `Sync`.
pub struct Reply(Mutex<Box<Responder<Value>>>);

impl Reply {
    pub fn new(responder: Responder<Value>) -> Self {
        Self(Mutex::new(Box::new(responder)))
    }

    pub fn send(self, result: acp::Result<impl Serialize>) {
        let result = result.and_then(|value| Ok(serde_json::to_value(value)?));
        // Sending fails only once the client has gone.
        _ = self.0.into_inner().respond_with_result(result);
    }

    pub fn fail(self, error: acp::Error) {
        self.send(Err::<(), _>(error));
    }
}

#[derive(Serialize)]
pub struct Empty {}

/// The client, as one session sees it.
#[derive(Clone)]
pub struct Client {
    pub peer: Peer,
    pub credits: Credits,
    pub session: SessionId,
    pub takes_notices: bool,
}

impl Client {
    pub async fn update(&self, update: SessionUpdate) {
        take(&self.credits.updates).await;
        _ = self.peer.send_notification(SessionNotification::new(self.session.clone(), update));
    }

    pub async fn warn(&self, text: &str) {
        self.notice(NoticeSeverity::Warning, text).await;
    }

    pub async fn notice(&self, severity: NoticeSeverity, text: &str) {
        if !self.takes_notices {
            return log(text).await;
        }
        let (title, description) = match text.trim().split_once('\n') {
            Some((first, rest)) => (first.trim_end_matches(':'), Some(rest.trim().to_owned())),
            None => (text.trim(), None),
        };
        let notice = Notice::new(severity, title).description(description);
        self.update(SessionUpdate::Notice(notice)).await;
    }

    pub fn notify(&self, method: &str, params: impl Serialize) {
        _ = UntypedMessage::new(method, params).and_then(|sent| self.peer.send_notification(sent));
    }

    /// Asks permission for a tool call. Anything but a clear yes counts as no. Dropping the future
    /// withdraws the question.
    pub fn allows(&self, call: ToolCallUpdate) -> impl Future<Output = bool> + use<> {
        const ALLOW: &str = "allow_once";
        let options = vec![
            PermissionOption::new(ALLOW, "Allow", PermissionOptionKind::AllowOnce),
            PermissionOption::new("reject_once", "Reject", PermissionOptionKind::RejectOnce),
        ];
        let meta = call.meta.clone();
        let request = RequestPermissionRequest::new(self.session.clone(), call, options).meta(meta);
        let answer = self.peer.send_request(request).block_task();
        answer.map(|answer| match answer.map(|answer| answer.outcome) {
            Ok(RequestPermissionOutcome::Selected(choice)) => &*choice.option_id.0 == ALLOW,
            _ => false,
        })
    }
}

/// Unlike `eprintln!`, it neither blocks the runtime nor panics when stderr is closed.
pub async fn log(text: &str) {
    let mut stderr = tokio::io::stderr();
    _ = stderr.write_all(format!("pi: {text}\n").as_bytes()).await;
    _ = stderr.flush().await;
}
