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

/// An event, and when it happened.
pub struct Timed(pub Timestamp, pub Event);

impl From<Event> for Timed {
    fn from(event: Event) -> Self {
        Self(Timestamp::now(), event)
    }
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

    /// Spawns a task that shows the events, and ends after the last. If `is_asked` is false, nobody
    /// is prompted here, so the task prints the command that answers each request.
    pub fn follow<E: Into<Timed> + Send + 'static>(
        &self,
        id: &RunId,
        name: &str,
        mock: bool,
        is_asked: bool,
        events: mpsc::Receiver<E>,
    ) -> JoinHandle<()> {
        let mock_note = if mock { " (mock answers)" } else { "" };
        terminal::line(&format!("run {id}: {}{mock_note}", styled(one_line(name)).bold()));
        tokio::spawn(self.clone().show(Board::new(mock, (!is_asked).then(|| id.clone())), events))
    }

    async fn show(self, mut board: Board, mut events: mpsc::Receiver<impl Into<Timed>>) {
        let is_live = !self.panel.is_hidden();
        let mut frames = tokio::time::interval(FRAME);
        let mut lines = Vec::new();
        let mut is_open = true;
        while is_open {
            let is_frame = tokio::select! {
                event = events.recv() => {
                    is_open = event.is_some();
                    lines.extend(event.and_then(|event| board.update(event.into(), is_live)));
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
