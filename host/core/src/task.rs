//! Keeps blocking work off the async runtime.

/// Runs `work` on a blocking thread, to its end even if the future is dropped. A panic in it is
/// resumed in the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// Waits for a task that nobody aborts. A panic in it is resumed in the caller.
pub async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop the caller too.
        Err(_) => std::future::pending().await,
    }
}
