//! The task that owns a session's id: it opens, closes and deletes the session, one step at a time.

mod config;
mod events;
mod live;
mod lock;
pub mod request;
mod turn;

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol as acp;
use agent_client_protocol::v1::schema::{NewSessionResponse, SessionId};
use tokio::sync::mpsc;

use self::config::Mode;
use self::live::Live;
use self::lock::Lock;
use self::request::{Opening, Request};
use crate::client::{Client, Empty, Reply};
use crate::failure::{blocking, busy, invalid, no_session};
use crate::pi::launch::{History, Launch};
use crate::server::Server;
use crate::setup::Setup;
use crate::store::same_folder;
use crate::transcript::Transcript;

pub enum Letter {
    Request(Request, Reply),
    Cancel,
}

struct Session {
    server: Arc<Server>,
    client: Client,
    live: Option<Live>,
}

pub async fn run(server: Arc<Server>, client: Client, mut letters: mpsc::Receiver<Letter>) {
    let mut session = Session { server, client, live: None };
    loop {
        let letter = match &mut session.live {
            None => session.server.next_or_retire(&session.client.session, &mut letters),
            Some(live) => tokio::select! {
                letter = letters.recv() => letter,
                input = live.next() => {
                    live.handle(input).await;
                    continue;
                }
            },
        };
        match letter {
            Some(Letter::Request(request, reply)) => session.answer(request, reply).await,
            Some(Letter::Cancel) => session.live.iter_mut().for_each(Live::cancel),
            None => return,
        }
    }
}

impl Session {
    async fn answer(&mut self, request: Request, reply: Reply) {
        match (request, &mut self.live) {
            (Request::Open(opening, setup), _) => reply.send(self.open(opening, setup).await),
            (Request::Delete, _) => reply.send(self.delete().await),
            (Request::Close, Some(_)) => {
                self.close().await;
                reply.send(Ok(Empty {}));
            }
            (Request::Live(request), Some(live)) => live.answer(request, reply).await,
            (_, None) => reply.fail(no_session(&self.client.session, "open")),
        }
    }

    /// Serves new, load, resume and fork. The response to `session/new` has every field that the
    /// other three need.
    async fn open(&mut self, opening: Opening, setup: Setup) -> acp::Result<NewSessionResponse> {
        let history = self.history(&opening, &setup.cwd).await?;
        let mut live = match self.live.take() {
            Some(live) if live.pi.is_alive() && live.setup == setup => live,
            Some(live) if live.turn.is_some() => {
                self.live = Some(live);
                return Err(busy("a session's setup cannot change during a turn; cancel it first"));
            }
            mut old => {
                if let Some(old) = &mut old {
                    old.close().await;
                }
                self.start(&history, setup, old.map_or(Mode::Auto, |old| old.mode)).await?
            }
        };
        let opened = live.introduce(&history, matches!(opening, Opening::Load)).await;
        if opened.is_ok() || live.turn.is_some() {
            self.live = Some(live);
        } else {
            live.close().await;
        }
        opened
    }

    async fn start(&self, history: &History, setup: Setup, mode: Mode) -> acp::Result<Live> {
        if !tokio::fs::metadata(&setup.cwd).await.is_ok_and(|cwd| cwd.is_dir()) {
            return Err(invalid(format!("cwd {} is not a folder", setup.cwd.display())));
        }
        let lock = match history {
            History::Continue(file) => Some(Lock::take(file).await?),
            History::None | History::Copy(_) => None,
        };
        let launch = Launch {
            program: self.server.program().await?,
            pi_args: &self.server.options.pi_args,
            session_id: &self.client.session.0,
            history,
            setup: &setup,
        };
        let pi = launch.start(&self.server.tasks).await?;
        Ok(Live::new(pi, self.client.clone(), setup, mode, lock))
    }

    async fn history(&self, opening: &Opening, cwd: &Path) -> acp::Result<History> {
        let (id, is_open) = match opening {
            Opening::New => return Ok(History::None),
            Opening::Resume | Opening::Load => (&self.client.session, self.live.is_some()),
            Opening::Fork { source, is_open } => (source, *is_open),
        };
        let Some((file, recorded)) = self.find(id, Some(cwd.to_owned())).await? else {
            return if is_open { Ok(History::None) } else { Err(no_session(id, "saved")) };
        };
        if matches!(opening, Opening::Fork { .. }) {
            return Ok(History::Copy(file));
        }
        // pi would work in the recorded folder, whatever the client asked for.
        let folders = (recorded.clone(), cwd.to_owned());
        if !blocking("compare folders", move || Ok(same_folder(&folders.0, &folders.1))).await? {
            let recorded = recorded.display();
            return Err(invalid(format!("the session's cwd is {recorded}; fork it to move it")));
        }
        Ok(History::Continue(file))
    }

    async fn find(
        &self,
        id: &SessionId,
        cwd: Option<PathBuf>,
    ) -> acp::Result<Option<(PathBuf, PathBuf)>> {
        let (store, id) = (self.server.store.clone(), id.clone());
        blocking("look for the session", move || Ok(store.find(&id.0, cwd.as_deref()))).await
    }

    /// Returns the session's folder, if it was open.
    async fn close(&mut self) -> Option<PathBuf> {
        let mut live = self.live.take()?;
        live.close().await;
        Some(live.setup.cwd)
    }

    async fn delete(&mut self) -> acp::Result<Empty> {
        let cwd = self.close().await;
        match self.find(&self.client.session, cwd.clone()).await? {
            Some((file, _)) => {
                let _lock = Lock::take(&file).await?;
                blocking(&format!("delete {}", file.display()), || fs::remove_file(file)).await?;
            }
            None if cwd.is_some() => {}
            None => return Err(no_session(&self.client.session, "saved")),
        }
        Ok(Empty {})
    }
}

async fn transcript(history: &History) -> acp::Result<Transcript> {
    let (History::Continue(file) | History::Copy(file)) = history else {
        return Ok(Transcript::default());
    };
    let (job, file) = (format!("read {}", file.display()), file.clone());
    blocking(&job, || Transcript::read(BufReader::new(File::open(file)?))).await
}
