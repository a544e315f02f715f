//! The state of a plugin's instance, and WASI p2 with nothing granted: no file, variable, argument
//! or socket. Clocks and random numbers work, and stderr is kept to explain a crash.

use std::time::Duration;

use agentprism_core::text::truncate;
use wasmtime::Store;
use wasmtime::component::{HasData, Linker, Resource, ResourceTable};
use wasmtime_wasi::clocks::WasiClocksCtxView;
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::limits::{Meter, Metered, metered_store};
use crate::ticker::Clock;
use crate::{GuestLimits, Trap};

const MOST_STDERR_BYTES: usize = 1 << 20;
const MOST_QUOTED_BYTES: usize = 1000;
const MOST_RANDOM_BYTES: u64 = 1 << 20;
const MOST_RESOURCES: usize = 4096;

pub(crate) struct Instance<H> {
    pub meter: Meter,
    /// What its world imports. There is none while it describes itself.
    pub host: Option<H>,
    wasi: WasiCtx,
    table: ResourceTable,
    stderr: MemoryOutputPipe,
}

impl<H: Send + 'static> Instance<H> {
    pub fn linker(clock: &Clock) -> wasmtime::Result<Linker<Self>> {
        let mut linker = Linker::new(clock.engine());
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        linker.allow_shadowing(true);
        monotonic_clock::add_to_linker::<_, ChargedClock<'static>>(
            &mut linker,
            |this: &mut Self| {
                let clocks = WasiClocksCtxView { ctx: this.wasi.clocks(), table: &mut this.table };
                ChargedClock { meter: &mut this.meter, clocks }
            },
        )?;
        Ok(linker)
    }

    pub fn store(clock: &Clock, limits: GuestLimits, host: Option<H>) -> Result<Store<Self>, Trap> {
        let stderr = MemoryOutputPipe::new(MOST_STDERR_BYTES);
        let wasi = WasiCtx::builder()
            .stderr(stderr.clone())
            .max_random_size(MOST_RANDOM_BYTES)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MOST_RESOURCES);
        let meter = Meter::new(clock, limits, Duration::ZERO)?;
        Ok(metered_store(clock, Self { meter, host, wasi, table, stderr }))
    }

    /// A panic is a bare trap, whose message went to stderr.
    pub fn explain(&self, error: wasmtime::Error) -> Trap {
        let written = self.stderr.contents();
        let last =
            String::from_utf8_lossy(&written[written.len().saturating_sub(MOST_QUOTED_BYTES)..]);
        match error.into() {
            Trap::Crash(how) if !last.trim().is_empty() => Trap::Crash(format!(
                "{}\nIts stderr ends: {}",
                truncate(&how, MOST_QUOTED_BYTES),
                last.trim()
            )),
            trap => trap,
        }
    }
}

impl<H: Send + 'static> Metered for Instance<H> {
    fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }
}

impl<H: Send> WasiView for Instance<H> {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

struct ChargedClock<'a> {
    meter: &'a mut Meter,
    clocks: WasiClocksCtxView<'a>,
}

impl HasData for ChargedClock<'static> {
    type Data<'a> = ChargedClock<'a>;
}

impl monotonic_clock::Host for ChargedClock<'_> {
    fn now(&mut self) -> wasmtime::Result<u64> {
        self.clocks.now()
    }

    fn resolution(&mut self) -> wasmtime::Result<u64> {
        self.clocks.resolution()
    }

    fn subscribe_instant(&mut self, when: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let nanoseconds = when.saturating_sub(self.now()?);
        self.subscribe_duration(nanoseconds)
    }

    fn subscribe_duration(&mut self, nanoseconds: u64) -> wasmtime::Result<Resource<DynPollable>> {
        // The timer rounds a shorter sleep up to this.
        self.meter.charge(Duration::from_nanos(nanoseconds).max(Duration::from_millis(1)))?;
        self.clocks.subscribe_duration(nanoseconds)
    }
}
