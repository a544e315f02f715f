//! The two pipes to an agent, the process behind them, and what it writes outside the protocol.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use agentprism_core::redact::redact;
use agentprism_process::confine::Overseer;
use agentprism_process::{Guarded, Launch};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::process::ChildStderr;
use tokio_util::sync::CancellationToken;

use crate::secrets::{Ending, Secrets};

const TAIL_BYTES: usize = 2000;
/// How long after the guard's exit its stderr may stay open.
const DRAIN_WAIT: Duration = Duration::from_millis(500);

pub struct Endpoint {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: Pin<Box<dyn AsyncRead + Send>>,
    pub process: Option<Process>,
    pub diagnostics: Arc<Diagnostics>,
}

impl Endpoint {
    /// Starts an agent's process. `program` is its name in error messages.
    pub fn spawn(
        launch: &Launch,
        program: String,
        secrets: Secrets,
        overseer: Option<Overseer>,
    ) -> Result<Self, String> {
        let (guarded, pipes) = Guarded::spawn(launch).map_err(|e| format!("`{program}`: {e}"))?;
        let diagnostics = Arc::new(Diagnostics { secrets, overseer, ..Diagnostics::default() });
        let process =
            Process { program, guarded, stderr: pipes.stderr, diagnostics: diagnostics.clone() };
        let (input, output) = (Box::pin(pipes.stdin), Box::pin(pipes.stdout));
        Ok(Self { input, output, process: Some(process), diagnostics })
    }

    /// An agent inside this process.
    pub fn from_stream(stream: tokio::io::DuplexStream) -> Self {
        let (output, input) = tokio::io::split(stream);
        Self {
            input: Box::pin(input),
            output: Box::pin(output),
            process: None,
            diagnostics: Arc::default(),
        }
    }
}

pub struct Process {
    program: String,
    guarded: Guarded,
    stderr: ChildStderr,
    diagnostics: Arc<Diagnostics>,
}

impl Process {
    /// Runs `connection` while reading stderr. That future owns stdin, so once it ends the guard
    /// soon ends the process. Returns the future's output, and how the process ended.
    pub async fn alongside<T>(
        self,
        connection: impl Future<Output = T>,
        kill: CancellationToken,
    ) -> (T, String) {
        let Self { program, mut guarded, mut stderr, diagnostics } = self;
        let exited = CancellationToken::new();
        let drain = async {
            let (mut buffer, mut withheld) = ([0; 4096], Ending::default());
            while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
                let text = String::from_utf8_lossy(&buffer[..count]);
                let text = diagnostics.secrets.pass_on(&mut withheld, &text);
                tracing::debug!("{program}: {}", text.trim_end());
                diagnostics.stderr.push(text.as_bytes());
            }
            diagnostics.stderr.push(withheld.release().as_bytes());
        };
        let drain = async {
            tokio::select! {
                () = drain => {}
                () = async { exited.cancelled().await; tokio::time::sleep(DRAIN_WAIT).await } => {}
            }
        };
        let exit = async {
            if kill.run_until_cancelled(guarded.wait()).await.is_none() {
                guarded.kill();
            }
            let status = guarded.wait().await;
            exited.cancel();
            status
        };
        let (output, status, ()) = tokio::join!(connection, exit, drain);
        let how = match status.map(|status| status.code()) {
            Ok(Some(code @ 129..=192)) => format!("was ended by signal {}", code - 128),
            Ok(Some(code)) => format!("exited with code {code}"),
            Ok(None) | Err(_) => "was killed".to_owned(),
        };
        (output, format!("`{program}` {how}"))
    }
}

/// What helps to explain a broken connection.
#[derive(Default)]
pub struct Diagnostics {
    stderr: Tail,
    /// Lines on stdout that are not messages.
    pub stray: Tail,
    /// Why the host gave up on the connection, if it did.
    fault: OnceLock<String>,
    pub secrets: Secrets,
    /// What the guard of a confined process reports to.
    pub overseer: Option<Overseer>,
}

impl Diagnostics {
    pub fn fault(&self) -> Option<String> {
        self.fault.get().cloned()
    }

    /// Notes why the connection must end. Of several faults, the first is the cause.
    pub fn give_up(&self, fault: &str) -> std::io::Error {
        std::io::Error::other(self.fault.get_or_init(|| fault.to_owned()).clone())
    }

    /// The last output on stderr and stdout, formatted to be appended to an error message.
    pub fn report(&self) -> String {
        let tails = [("stderr", self.stderr.text()), ("stdout", self.stray.text())];
        let written = tails.into_iter().filter(|(_, text)| !text.is_empty());
        written.map(|(stream, text)| format!("\nIts {stream} ends:\n{text}")).collect()
    }
}

#[derive(Default)]
pub struct Tail(Mutex<VecDeque<u8>>);

impl Tail {
    pub fn push(&self, bytes: &[u8]) {
        let mut tail = self.0.lock();
        tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }

    fn text(&self) -> String {
        let mut tail = self.0.lock();
        let text = String::from_utf8_lossy(tail.make_contiguous());
        let lines: Vec<_> = text.trim().lines().collect();
        let last = lines[lines.len().saturating_sub(20)..].iter().map(|line| format!("  {line}"));
        redact(&last.collect::<Vec<_>>().join("\n")).into_owned()
    }
}
