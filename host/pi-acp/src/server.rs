//! Reads each request and hands it on. Nothing here waits, so one session never holds up another.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use agent_client_protocol::v1::schema::{
    InitializeRequest, ListSessionsRequest, ListSessionsResponse, SessionId,
};
use agent_client_protocol::{self as acp, Agent, UntypedMessage};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{OnceCell, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::client::{self, Client, Credits, Peer, Reply};
use crate::failure::{blocking, busy, invalid, other};
use crate::program::Program;
use crate::session::{self, Letter, request};
use crate::store::{Cursor, Store};
use crate::{Options, handshake};

const MOST_WAITING_PER_SESSION: usize = 256;
/// How long after the end of input the last answers may take to be made and written.
const FAREWELL_WAIT: Duration = Duration::from_secs(3);

pub struct Server {
    pub options: Options,
    pub store: Store,
    pub tasks: TaskTracker,
    program: OnceCell<Program>,
    mailboxes: Mutex<HashMap<SessionId, mpsc::Sender<Letter>>>,
    takes_notices: AtomicBool,
    credits: Credits,
    input_ended: CancellationToken,
    /// Cancelled at shutdown, to end the tasks that belong to no session.
    gave_up: CancellationToken,
}

pub async fn run(options: Options) -> acp::Result<()> {
    let server = Arc::new(Server {
        store: Store::new(&options.pi_args),
        options,
        tasks: TaskTracker::new(),
        program: OnceCell::new(),
        mailboxes: Mutex::default(),
        takes_notices: AtomicBool::new(false),
        credits: Credits::new(),
        input_ended: CancellationToken::new(),
        gave_up: CancellationToken::new(),
    });
    server.tasks.close();
    let connection = Agent
        .v1()
        .on_receive_request(
            async |request: UntypedMessage, responder, peer: Peer| {
                server.answer(request, Reply::new(responder), peer);
                Ok(())
            },
            acp::on_receive_request!(),
        )
        .on_receive_notification(
            async |notification: UntypedMessage, _peer| {
                server.hear(notification);
                Ok(())
            },
            acp::on_receive_notification!(),
        )
        .connect_with(client::stdio(server.credits.clone()), async |peer: Peer| {
            peer.incoming_closed().await;
            server.input_ended.cancel();
            server.tasks.wait().await;
            Ok(())
        });
    let overdue = async {
        server.input_ended.cancelled().await;
        tokio::time::sleep(FAREWELL_WAIT).await;
    };
    let result = tokio::select! {
        result = pin!(connection) => result,
        () = overdue => Ok(()),
    };
    server.input_ended.cancel();
    server.gave_up.cancel();
    server.tasks.wait().await;
    result
}

pub fn parse<T: DeserializeOwned>(params: &Value) -> acp::Result<T> {
    T::deserialize(params).map_err(|error| invalid(format!("invalid params: {error}")))
}

impl Server {
    pub async fn program(&self) -> acp::Result<&Program> {
        let find = || Program::find(self.options.program.clone());
        self.program.get_or_try_init(find).await.map_err(other)
    }

    fn answer(self: &Arc<Self>, request: UntypedMessage, reply: Reply, peer: Peer) {
        let (method, params) = request.into_parts();
        let server = self.clone();
        match method.as_str() {
            "initialize" => match parse::<InitializeRequest>(&params) {
                Ok(request) => {
                    let notices = request.client_capabilities.session.and_then(|it| it.notices);
                    self.takes_notices.store(notices.is_some(), Ordering::Relaxed);
                    self.spawn(&self.gave_up, async move {
                        reply.send(server.program().await.map(handshake::describe));
                    });
                }
                Err(error) => reply.fail(error),
            },
            "authenticate" => reply.send(parse(&params).and_then(handshake::authenticate)),
            "session/list" => {
                self.spawn(&self.gave_up, async move { reply.send(server.list(params).await) });
            }
            _ => match request::read(&method, &params, |id| self.mailboxes.lock().contains_key(id))
            {
                Ok((id, request)) => self.post(id, Letter::Request(request, reply), peer),
                Err(error) => reply.fail(error),
            },
        }
    }

    fn hear(&self, notification: UntypedMessage) {
        if notification.method() == "session/cancel"
            && let Ok(id) = request::session_id(notification.params())
            && let Some(mailbox) = self.mailboxes.lock().get(&id)
        {
            _ = mailbox.try_send(Letter::Cancel);
        }
    }

    fn post(self: &Arc<Self>, id: SessionId, letter: Letter, peer: Peer) {
        let mut mailboxes = self.mailboxes.lock();
        let mailbox = mailboxes.entry(id.clone()).or_insert_with(|| {
            let (mailbox, letters) = mpsc::channel(MOST_WAITING_PER_SESSION);
            let takes_notices = self.takes_notices.load(Ordering::Relaxed);
            let client = Client { peer, credits: self.credits.clone(), session: id, takes_notices };
            self.spawn(&self.input_ended, session::run(self.clone(), client, letters));
            mailbox
        });
        // The mailbox's last slot is kept free for a cancel.
        match letter {
            Letter::Request(_, reply) if mailbox.capacity() <= 1 => {
                reply.fail(busy("too many requests are waiting for this session"));
            }
            letter => _ = mailbox.try_send(letter),
        }
    }

    /// Returns the next letter for a session that is not open. If there is none, this removes the
    /// mailbox, and the session's task must end.
    pub fn next_or_retire(
        &self,
        id: &SessionId,
        letters: &mut mpsc::Receiver<Letter>,
    ) -> Option<Letter> {
        let mut mailboxes = self.mailboxes.lock();
        let letter = letters.try_recv().ok();
        if letter.is_none() {
            mailboxes.remove(id);
        }
        letter
    }

    fn spawn(&self, until: &CancellationToken, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(until.clone().run_until_cancelled_owned(task));
    }

    async fn list(&self, params: Value) -> acp::Result<ListSessionsResponse> {
        let request = parse::<Option<ListSessionsRequest>>(&params)?.unwrap_or_default();
        let cursor = request.cursor.map(|cursor| {
            Cursor::parse(&cursor).ok_or_else(|| invalid("the cursor is not from session/list"))
        });
        let (store, cursor) = (self.store.clone(), cursor.transpose()?);
        blocking("list sessions", move || Ok(store.list(request.cwd.as_deref(), cursor))).await
    }
}
