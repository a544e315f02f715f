//! Relays one host's MCP messages between stdio and the daemon, and keeps the session alive if the
//! daemon dies.
//!
//! Requests in flight then get an error. The next request starts another daemon, and the messages
//! that set up the session are replayed to it first.
//!
//! Each daemon numbers its own requests from zero, so the shim gives them new ids for the host.
//! Otherwise an answer to a dead daemon's form could be mistaken for an answer to a new one.

use std::io;
use std::time::Duration;

use agentprism_daemon::{Client, DaemonError, write_line};
use rmcp::model::ErrorCode;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Stdout};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::lines::{self, Lines};

/// The id prefix of replayed requests. Their replies are dropped, since the host has already had
/// them.
const REPLAYED: &str = "agentprism-shim";
const LOST: &str = "the agentprism daemon ended during this request. No finished call is lost: \
    the `workflow` tool's `list` action finds the run, and `resume` continues it";
const CANCELLED: &str = "notifications/cancelled";
const MOST_QUEUED: usize = 64;
const LAST_REPLIES_WAIT: Duration = Duration::from_secs(5);

type Replies = tokio::io::Lines<BufReader<OwnedReadHalf>>;

struct DaemonConnection {
    replies: Replies,
    /// A separate task writes these, so that replies are still read while the daemon is slow to
    /// accept requests.
    requests: mpsc::Sender<Value>,
    _writer: AbortOnDropHandle<io::Result<()>>,
}

impl DaemonConnection {
    fn has_hung_up(&mut self) -> bool {
        let socket: &UnixStream = self.replies.get_mut().get_ref().as_ref();
        let mut polled = [PollFd::new(socket, PollFlags::IN)];
        poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().contains(PollFlags::HUP)
    }
}

#[derive(Default)]
struct Session {
    setup: Vec<Value>,
    in_flight: Vec<Value>,
    /// The daemon's requests that the host has not answered.
    questions: Vec<Question>,
    questions_asked: u64,
}

struct Question {
    daemon_id: Value,
    host_id: Value,
}

/// Returns when the host has closed stdin, and has had the replies that were on their way.
pub async fn relay(client: Client) -> Result<(), DaemonError> {
    let mut host =
        Lines::new(BufReader::new(tokio::io::stdin()), client.config().limits.message_bytes.get());
    let (mut stdout, mut session) = (tokio::io::stdout(), Session::default());
    let mut link = Some(connect(&client, &session).await?);
    loop {
        let has_room = link.as_ref().is_none_or(|link| link.requests.capacity() > 0);
        let reply = async {
            match &mut link {
                Some(link) => next_reply(&mut link.replies).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            reply = reply => match reply {
                Some((message, line)) => session.pass_on(message, line, &mut stdout).await?,
                None => {
                    link = None;
                    session.fail_in_flight(LOST, &mut stdout).await?;
                }
            },
            message = host.next(), if has_room => {
                // The daemon may have died without our having read the end of its output, so check
                // before sending it anything.
                if let Some(mut lost) = link.take_if(|link| link.has_hung_up()) {
                    while let Some((reply, line)) = next_reply(&mut lost.replies).await {
                        session.pass_on(reply, line, &mut stdout).await?;
                    }
                    session.fail_in_flight(LOST, &mut stdout).await?;
                }
                match message {
                    None => break,
                    Some(Err(refusal)) => write_line(&mut stdout, &refusal).await?,
                    // Start a new daemon only for a request.
                    Some(Ok(message)) if link.is_none() && !is_request(&message) => session.note(&message),
                    Some(Ok(message)) if link.is_none() && message["method"] == "ping" => {
                        let pong = json!({"jsonrpc": "2.0", "id": message["id"], "result": {}});
                        write_line(&mut stdout, &pong).await?;
                    }
                    Some(Ok(message)) => {
                        let Some(message) = session.for_daemon(message) else { continue };
                        let linked = match link.take() {
                            Some(link) => Ok(link),
                            None => connect(&client, &session).await,
                        };
                        session.note(&message);
                        match linked {
                            Ok(linked) => drop(link.insert(linked).requests.send(message).await),
                            Err(error) => session.fail_in_flight(&error.to_string(), &mut stdout).await?,
                        }
                    }
                }
            }
            () = tokio::time::sleep(Duration::from_millis(5)), if !has_room => {}
        }
    }
    let Some(DaemonConnection { mut replies, requests, _writer }) = link else { return Ok(()) };
    // The writer sends what is queued, and then the daemon sees the end of its input.
    drop(requests);
    while let Ok(Some((message, line))) = timeout(LAST_REPLIES_WAIT, next_reply(&mut replies)).await
    {
        if session.pass_on(message, line, &mut stdout).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Returns the daemon's next message, or `None` at the end of its output. A line that a dying
/// daemon left unfinished counts as the end.
async fn next_reply(replies: &mut Replies) -> Option<(Value, String)> {
    let line = replies.next_line().await.ok()??;
    Some((line.parse().ok()?, line))
}

async fn connect(client: &Client, session: &Session) -> Result<DaemonConnection, DaemonError> {
    // The daemon sends nothing unasked, so none of its bytes are in the reader's buffer.
    let (input, mut output) = client.mcp().await?.into_inner().into_split();
    let (requests, mut queued) = mpsc::channel(MOST_QUEUED);
    let setup = session.setup.clone();
    let writer = tokio::spawn(async move {
        for (number, mut message) in setup.into_iter().enumerate() {
            if is_request(&message) {
                message["id"] = format!("{REPLAYED}-{number}").into();
            }
            write_line(&mut output, &message).await?;
        }
        while let Some(message) = queued.recv().await {
            write_line(&mut output, &message).await?;
        }
        Ok(())
    });
    Ok(DaemonConnection {
        replies: BufReader::new(input).lines(),
        requests,
        _writer: AbortOnDropHandle::new(writer),
    })
}

fn is_request(message: &Value) -> bool {
    message.get("id").is_some() && message.get("method").is_some()
}

impl Session {
    fn note(&mut self, message: &Value) {
        let (method, params) = (message["method"].as_str().unwrap_or_default(), &message["params"]);
        match method {
            CANCELLED => self.in_flight.retain(|id| *id != params["requestId"]),
            "resources/unsubscribe" => self
                .setup
                .retain(|kept| kept["params"]["uri"] != params["uri"] || params["uri"].is_null()),
            "initialize"
            | "notifications/initialized"
            | "resources/subscribe"
            | "resources/list" => {
                let is_same = |kept: &Value| {
                    kept["method"] == method && kept["params"]["uri"] == params["uri"]
                };
                if !self.setup.iter().any(is_same) {
                    self.setup.push(message.clone());
                }
            }
            _ => {}
        }
        if is_request(message) {
            self.in_flight.push(message["id"].clone());
        }
    }

    /// Restores the daemon's id in the host's answer to a question. Returns `None` if that question
    /// is no longer open.
    fn for_daemon(&mut self, mut message: Value) -> Option<Value> {
        if message.get("result").is_some() || message.get("error").is_some() {
            let open = self.questions.iter().position(|open| open.host_id == message["id"])?;
            message["id"] = self.questions.swap_remove(open).daemon_id;
        }
        Some(message)
    }

    async fn pass_on(
        &mut self,
        mut message: Value,
        line: String,
        stdout: &mut Stdout,
    ) -> io::Result<()> {
        if is_request(&message) {
            let host_id = Value::from(self.questions_asked);
            self.questions_asked += 1;
            let daemon_id = std::mem::replace(&mut message["id"], host_id.clone());
            self.questions.push(Question { daemon_id, host_id });
            return write_line(stdout, &message).await;
        }
        if message["method"] == CANCELLED {
            let id = &mut message["params"]["requestId"];
            if let Some(open) = self.questions.iter().position(|open| open.daemon_id == *id) {
                *id = self.questions.swap_remove(open).host_id;
                return write_line(stdout, &message).await;
            }
            if !self.in_flight.contains(id) {
                // The host has already answered.
                return Ok(());
            }
        }
        if message.get("method").is_none() {
            self.in_flight.retain(|id| *id != message["id"]);
            if message["id"].as_str().is_some_and(|id| id.starts_with(REPLAYED)) {
                return Ok(());
            }
        }
        stdout.write_all((line + "\n").as_bytes()).await?;
        stdout.flush().await
    }

    async fn fail_in_flight(&mut self, reason: &str, stdout: &mut Stdout) -> io::Result<()> {
        for Question { host_id, .. } in std::mem::take(&mut self.questions) {
            let params = json!({"requestId": host_id, "reason": reason});
            write_line(stdout, &json!({"jsonrpc": "2.0", "method": CANCELLED, "params": params}))
                .await?;
        }
        for id in std::mem::take(&mut self.in_flight) {
            write_line(stdout, &lines::error(id, ErrorCode::INTERNAL_ERROR, reason)).await?;
        }
        Ok(())
    }
}
