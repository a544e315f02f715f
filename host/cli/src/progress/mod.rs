//! Shows a run on stderr as it goes: a line for each thing that happens and, on a terminal, a
//! live panel below those lines.

mod board;
mod canvas;

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::event::Event;
use agentprism_core::time::Timestamp;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};
use tokio::task::JoinHandle;

use self::board::Board;
use crate::terminal::{self, one_line, styled};

const FRAME: Duration = Duration::from_millis(100);
const NOBODY_TO_ASK: &str = "note: with no terminal to ask on, agents' requests for permission are denied. --permissions changes that";

/// An event, and when it happened.
pub struct Timed(pub Timestamp, pub Event);

impl From<Event> for Timed {
    fn from(event: Event) -> Self {
        Self(Timestamp::now(), event)
    }
}

/// What becomes of an agent's request for permission.
#[derive(Clone, Copy, PartialEq)]
pub enum Requests {
    /// The person at this terminal is asked.
    Asked,
    /// If it waits, the command that answers it is printed.
    Listed,
    /// It is denied, because nobody can be asked.
    Denied,
}

#[derive(Clone)]
pub struct Screen {
    /// Hidden unless stderr is a terminal.
    panel: ProgressBar,
    /// Whoever holds this may write to the terminal.
    floor: Arc<Mutex<()>>,
}

impl Screen {
    pub fn new() -> Self {
        let panel = ProgressBar::with_draw_target(None, canvas::draw_target());
        panel.set_style(ProgressStyle::with_template("{msg}").expect("a valid template"));
        Self { panel, floor: Arc::default() }
    }

    /// Clears the panel, and keeps progress off the terminal until the guard is dropped.
    pub async fn take_floor(&self) -> OwnedMutexGuard<()> {
        let floor = self.floor.clone().lock_owned().await;
        self.panel.set_message("");
        self.panel.force_draw();
        floor
    }

    /// Spawns a task that shows the events, and ends after the last.
    pub fn follow<E: Into<Timed> + Send + 'static>(
        &self,
        id: &RunId,
        name: &str,
        mock: bool,
        requests: Requests,
        events: mpsc::Receiver<E>,
    ) -> JoinHandle<()> {
        let mock_note = if mock { " (mock answers)" } else { "" };
        terminal::line(&format!("run {id}: {}{mock_note}", styled(one_line(name)).bold()));
        let board = Board::new(mock, (requests != Requests::Asked).then(|| id.clone()));
        let notice = (requests == Requests::Denied && !mock).then_some(NOBODY_TO_ASK);
        tokio::spawn(self.clone().show(board, notice, events))
    }

    /// `notice` is shown when the first agent starts.
    async fn show(
        self,
        mut board: Board,
        mut notice: Option<&'static str>,
        mut events: mpsc::Receiver<impl Into<Timed>>,
    ) {
        let is_live = !self.panel.is_hidden();
        let mut frames = tokio::time::interval(FRAME);
        let mut lines = Vec::new();
        let mut is_open = true;
        while is_open {
            let is_frame = tokio::select! {
                event = events.recv() => {
                    is_open = event.is_some();
                    let event: Option<Timed> = event.map(Into::into);
                    if matches!(event, Some(Timed(_, Event::AgentStart { .. }))) {
                        lines.extend(notice.take().map(str::to_owned));
                    }
                    lines.extend(event.and_then(|event| board.update(event, is_live)));
                    false
                }
                _ = frames.tick() => true,
            };
            // Hold the lines back while a person is being asked something. The limit on a run's log
            // bounds how many collect.
            let Ok(_floor) = self.floor.try_lock() else { continue };
            if !lines.is_empty() && (is_frame || events.is_empty()) {
                let (panel, text) = (self.panel.clone(), std::mem::take(&mut lines).join("\n"));
                let _ =
                    tokio::task::spawn_blocking(move || panel.suspend(|| terminal::line(&text)))
                        .await;
            }
            if is_live && is_frame {
                self.panel.set_message(board.panel(console::Term::stderr().size()));
            }
        }
        self.panel.finish_and_clear();
        lines.iter().for_each(|line| terminal::line(line));
    }
}
