//! Advances the engine's epoch while any instance exists, and costs nothing otherwise.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::Engine;

/// A guest computes at most this long before it lets other tasks run.
pub const TICK: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Clock {
    engine: Engine,
    running: Arc<Mutex<Weak<()>>>,
}

/// The clock keeps ticking until the last `Ticking` is dropped.
pub struct Ticking {
    _alive: Arc<()>,
}

impl Clock {
    pub fn new(engine: Engine) -> Self {
        Self { engine, running: Arc::default() }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn start(&self) -> std::io::Result<Ticking> {
        let mut running = self.running.lock();
        if let Some(alive) = running.upgrade() {
            return Ok(Ticking { _alive: alive });
        }
        let alive = Arc::new(());
        let (engine, wanted) = (self.engine.clone(), Arc::downgrade(&alive));
        std::thread::Builder::new().name("epoch".to_owned()).spawn(move || {
            std::thread::sleep(TICK);
            while wanted.strong_count() > 0 {
                engine.increment_epoch();
                std::thread::sleep(TICK);
            }
        })?;
        *running = Arc::downgrade(&alive);
        Ok(Ticking { _alive: alive })
    }
}
