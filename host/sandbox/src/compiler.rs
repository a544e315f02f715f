//! The WebAssembly engine.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::OnceCell;
use wasmtime::component::Component;
use wasmtime::{Config, Engine};

use crate::cache::Cache;
use crate::ticker::Clock;

/// Large enough that QuickJS reaches its own stack limit first, and throws an exception. It
/// reserves address space, and uses memory only as the stack grows.
const WASM_STACK_BYTES: usize = 64 << 20;
/// Room for the host's own frames when a guest at its stack limit calls an import.
const HOST_STACK_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot load the {name} component: {problem}")]
pub struct SandboxError {
    name: String,
    problem: String,
}

impl SandboxError {
    pub(crate) fn new(name: &str, error: impl std::fmt::Display) -> Self {
        Self { name: name.to_owned(), problem: format!("{error:#}") }
    }
}

/// Compiles components. The engine is not set up until the first component is needed.
#[derive(Clone)]
pub struct Sandbox {
    cache: Arc<Cache>,
    clock: Arc<OnceCell<Clock>>,
}

impl Sandbox {
    pub fn new(cache_dir: PathBuf) -> Self {
        // Not `compiled`: release 0.1 uses that folder, and deletes any file in it that it does not
        // know.
        let cache = Arc::new(Cache::new(cache_dir.join("components")));
        Self { cache, clock: Arc::default() }
    }

    pub(crate) async fn compile(
        &self,
        name: &str,
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<(Component, Clock), SandboxError> {
        let compiled = async {
            let clock = self.clock.get_or_try_init(|| async {
                tokio::task::spawn_blocking(|| engine().map(Clock::new)).await?
            });
            let clock = clock.await?.clone();
            let (engine, cache) = (clock.engine().clone(), self.cache.clone());
            let component =
                tokio::task::spawn_blocking(move || cache.load_or_compile(&engine, bytes.as_ref()));
            wasmtime::Result::<_>::Ok((component.await??, clock))
        };
        compiled.await.map_err(|error| SandboxError::new(name, error))
    }
}

fn engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(WASM_STACK_BYTES)
        .async_stack_size(WASM_STACK_BYTES + HOST_STACK_BYTES)
        .wasm_backtrace_max_frames(None);
    #[cfg(target_os = "linux")]
    config.with_host_stack(Arc::new(crate::stacks::Stacks::default()));
    Engine::new(&config)
}
