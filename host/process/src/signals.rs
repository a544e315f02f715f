//! The signals that ask a process to end in good order.

use std::ffi::c_int;
use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM, and the SIGHUP of a closed terminal. SIGHUP is left out if this process was started
/// with it ignored, as `nohup` does.
pub fn termination_signals() -> Vec<SignalKind> {
    let hangup = (!is_ignored(libc::SIGHUP)).then(SignalKind::hangup);
    hangup.into_iter().chain([SignalKind::terminate()]).collect()
}

/// From this call on, these signals complete the future and do not end the process.
pub fn catch_signals(kinds: Vec<SignalKind>) -> io::Result<impl Future<Output = ()>> {
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<Signal>>>()?;
    Ok(std::future::poll_fn(move |context| {
        match signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready()) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }))
}

#[allow(unsafe_code)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`. With no new action, the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
