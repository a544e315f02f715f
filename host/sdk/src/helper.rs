//! Serves the helper modes, in which the program is started again as a helper process.

use std::process::ExitCode;

/// Call this first in `main`, before any thread or runtime starts.
///
/// Agents run under a guard process, which ends them even if your program is killed. That guard and
/// a few other helpers are your own executable, started with a private first argument. In such a
/// process this serves the helper and exits. In any other it returns at once.
///
/// Where `main` is not yours, as in a test, use [`ClientBuilder::helper`](crate::ClientBuilder::helper).
///
/// # Panics
///
/// Inside a Tokio runtime, and so in a `main` that has `#[tokio::main]`.
pub fn serve_helper() {
    assert!(
        tokio::runtime::Handle::try_current().is_err(),
        "call serve_helper() before the runtime starts: in a plain `main`, which then calls the async one"
    );
    let is_pi = || std::env::args_os().skip(1).eq(["pi-acp"]);
    if let Some(code) = agentprism_service::serve_helper().or_else(|| is_pi().then(serve_pi)) {
        std::process::exit(
            (0..=u8::MAX).find(|number| ExitCode::from(*number) == code).map_or(1, i32::from),
        );
    }
}

/// Serves `pi-acp`, the ACP server that the `pi` backend starts as its agent.
fn serve_pi() -> ExitCode {
    let served =
        tokio::runtime::Runtime::new().map_err(|cause| cause.to_string()).and_then(|runtime| {
            let served = runtime.block_on(agentprism_pi_acp::serve(Default::default()));
            runtime.shutdown_background();
            served.map_err(|cause| cause.to_string())
        });
    served
        .inspect_err(|problem| eprintln!("{problem}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
