//! Writes stdout and stderr so that a stalled reader cannot keep a signal from ending the process.
//!
//! A write to a full pipe blocks, and a caught signal does not interrupt it. So each stream has a
//! thread that does the writing. The caller normally waits for that thread without limit, but gives
//! up on a stalled stream once a signal has asked the process to end.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError, SendError, Sender};
use std::time::Duration;

use crate::signals::is_terminating;

/// A stream has stalled when its reader has not taken one chunk in this time.
const STALL: Duration = Duration::from_secs(2);
const CHUNK_BYTES: usize = 16 << 10;
/// Diagnostics are dropped while this much is waiting to be written.
const MOST_QUEUED_BYTES: usize = 4 << 20;

pub static STDOUT: Stream = Stream::new(|bytes| {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
});
pub static STDERR: Stream = Stream::new(|bytes| io::stderr().write_all(bytes));

pub struct Stream {
    write_chunk: fn(&[u8]) -> io::Result<()>,
    /// The thread starts with the first write.
    queue: OnceLock<Sender<Message>>,
    queued_bytes: AtomicUsize,
    chunks_written: AtomicUsize,
    /// A caller has given up, so nobody waits again until the reader takes something.
    is_stalled: AtomicBool,
}

struct Message {
    bytes: Vec<u8>,
    outcome: Sender<io::Result<()>>,
}

impl Stream {
    const fn new(write_chunk: fn(&[u8]) -> io::Result<()>) -> Self {
        Self {
            write_chunk,
            queue: OnceLock::new(),
            queued_bytes: AtomicUsize::new(0),
            chunks_written: AtomicUsize::new(0),
            is_stalled: AtomicBool::new(false),
        }
    }

    /// Returns when the bytes are written, or when the stream has stalled after a signal.
    pub fn write(&'static self, bytes: &[u8]) -> io::Result<()> {
        self.write_and_wait(bytes, is_terminating)
    }

    /// Waits for the diagnostics that are still queued, unless the stream stalls.
    pub fn finish(&'static self) {
        if self.queued_bytes.load(Relaxed) > 0 {
            let _ = self.write_and_wait(&[], || true);
        }
    }

    fn write_and_wait(&'static self, bytes: &[u8], may_give_up: fn() -> bool) -> io::Result<()> {
        if !self.is_stalled.load(Relaxed) {
            let outcome = self.enqueue(bytes.to_vec());
            loop {
                let before = self.chunks_written.load(Relaxed);
                match outcome.recv_timeout(STALL) {
                    Ok(written) => return written,
                    Err(RecvTimeoutError::Timeout)
                        if !may_give_up() || self.chunks_written.load(Relaxed) != before => {}
                    Err(_) => break,
                }
            }
            self.is_stalled.store(true, Relaxed);
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "nothing is reading it"))
    }

    fn enqueue(&'static self, bytes: Vec<u8>) -> mpsc::Receiver<io::Result<()>> {
        let queue = self.queue.get_or_init(|| {
            let (queue, messages) = mpsc::channel();
            let deliver_all =
                move || messages.into_iter().for_each(|message| self.deliver(message));
            let _ = std::thread::Builder::new().name("output".to_owned()).spawn(deliver_all);
            queue
        });
        let (outcome, receiver) = mpsc::channel();
        self.queued_bytes.fetch_add(bytes.len(), Relaxed);
        if let Err(SendError(message)) = queue.send(Message { bytes, outcome }) {
            // The writer thread could not be spawned, so write directly. A lack of threads may be
            // the very error being reported.
            self.deliver(message);
        }
        receiver
    }

    fn deliver(&self, Message { bytes, outcome }: Message) {
        let written = bytes.chunks(CHUNK_BYTES).try_for_each(|chunk| {
            let written = (self.write_chunk)(chunk);
            self.chunks_written.fetch_add(1, Relaxed);
            self.is_stalled.store(false, Relaxed);
            written
        });
        self.queued_bytes.fetch_sub(bytes.len(), Relaxed);
        let _ = outcome.send(written);
    }
}

/// The writer for `tracing`. Any task may log, so this never waits for stderr's reader.
pub struct Diagnostics;

impl Write for Diagnostics {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        static DROPPED: AtomicUsize = AtomicUsize::new(0);
        if STDERR.queued_bytes.load(Relaxed) > MOST_QUEUED_BYTES {
            DROPPED.fetch_add(1, Relaxed);
            return Ok(line.len());
        }
        if let dropped @ 1.. = DROPPED.swap(0, Relaxed) {
            let notice =
                format!("warning: stderr was not read in time. Diagnostics dropped: {dropped}\n");
            STDERR.enqueue(notice.into());
        }
        STDERR.enqueue(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
