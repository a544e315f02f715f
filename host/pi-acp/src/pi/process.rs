//! The task that owns a pi process and its three pipes.

use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::wire::Event;
use crate::client::log;
use crate::lines::{self, Line};

const EXIT_WAIT: Duration = Duration::from_secs(1);
/// How long to go on reading after pi has exited. A process that pi left behind can hold its pipes
/// open for ever.
const DRAIN_WAIT: Duration = Duration::from_millis(300);
const STDERR_BYTES: usize = 4096;

/// Dropping it ends the process.
pub struct Process {
    pub events: mpsc::Receiver<Event>,
    input: mpsc::Sender<String>,
    stop: CancellationToken,
    gone: CancellationToken,
}

impl Process {
    pub fn spawn(mut command: Command, tasks: &TaskTracker) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the process has no pipes"));
        };
        let (input, unwritten) = mpsc::channel(1024);
        let (sink, events) = mpsc::channel(32);
        let (stop, gone) = (CancellationToken::new(), CancellationToken::new());
        let process = Self { events, input, stop: stop.clone(), gone: gone.clone() };

        tasks.spawn(async move {
            let _gone = gone.drop_guard();
            let tail = Mutex::new(String::new());
            let mut pipes = pin!(futures::future::maybe_done(async {
                tokio::join!(
                    stop.run_until_cancelled(write(unwritten, stdin)),
                    read_events(stdout, &sink, &stop),
                    read_stderr(stderr, &sink, &tail),
                )
            }));
            let mut exit = pin!(wait(&mut child, &stop));
            let status = tokio::select! {
                status = &mut exit => status,
                () = &mut pipes => exit.await,
            };
            stop.cancel();
            _ = timeout(DRAIN_WAIT, pipes).await;
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            let report = format!("pi exited ({status})\n{}", tail.lock());
            _ = sink.send(Event::Exited(report.trim_end().to_owned())).await;
        });
        Ok(process)
    }

    /// Queues a line. Returns false if the queue is full because pi has stopped reading. An exit is
    /// reported as an event instead.
    pub fn write(&self, line: String) -> bool {
        !matches!(self.input.try_send(line), Err(TrySendError::Full(_)))
    }

    pub async fn end(&mut self) {
        self.events.close();
        self.stop.cancel();
        self.gone.cancelled().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

/// Waits for pi to exit. `stop` closes its stdin, after which it gets SIGTERM and then SIGKILL.
/// SIGKILL comes last because it leaves pi's running command alive.
async fn wait(child: &mut Child, stop: &CancellationToken) -> io::Result<ExitStatus> {
    if let Some(status) = stop.run_until_cancelled(child.wait()).await {
        return status;
    }
    for signal in [Signal::TERM, Signal::KILL] {
        if let Ok(status) = timeout(EXIT_WAIT, child.wait()).await {
            return status;
        }
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process(pid, signal);
        }
    }
    child.wait().await
}

async fn write(mut unwritten: mpsc::Receiver<String>, mut stdin: ChildStdin) {
    while let Some(line) = unwritten.recv().await {
        if stdin.write_all(line.as_bytes()).await.is_err() {
            return;
        }
    }
}

/// Reads to the end even when nobody listens, or pi could not finish saving and exit.
async fn read_events(stdout: ChildStdout, sink: &mpsc::Sender<Event>, stop: &CancellationToken) {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    while let Ok(Some(line)) = lines::read(&mut stdout, lines::MOST_BYTES).await {
        let event = match line {
            // `agent_end` repeats the whole run, so it is the one line that can be huge. It is not
            // needed.
            Line::Whole(line) | Line::TooLong(line)
                if line.is_empty() || line.starts_with(r#"{"type":"agent_end""#) =>
            {
                continue;
            }
            Line::Whole(line) => lines::parse(&line).unwrap_or_else(|error| {
                let start = lines::headline(&line);
                Event::Warning(format!("Skipped a line from pi ({error}): {start}"))
            }),
            Line::TooLong(start) => {
                Event::Warning(format!("Skipped a line from pi that was too long: {start}"))
            }
        };
        if !matches!(event, Event::Other) {
            _ = sink.send(event).await;
        }
    }
    stop.cancel();
}

async fn read_stderr(stderr: ChildStderr, sink: &mpsc::Sender<Event>, tail: &Mutex<String>) {
    let mut stderr = BufReader::new(stderr);
    while let Ok(Some(Line::Whole(line) | Line::TooLong(line))) =
        lines::read(&mut stderr, STDERR_BYTES).await
    {
        // pi says this of every new session that is given its id.
        if line.contains("No project session found with id") {
            continue;
        }
        {
            let mut tail = tail.lock();
            tail.extend([&line, "\n"]);
            let excess = tail.ceil_char_boundary(tail.len().saturating_sub(STDERR_BYTES));
            tail.drain(..excess);
        }
        match line.strip_prefix("Warning: ") {
            Some(warning) => _ = sink.send(Event::Warning(warning.to_owned())).await,
            None => log(&line).await,
        }
    }
}
