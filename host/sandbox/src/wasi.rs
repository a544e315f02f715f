//! The state of a plugin's instance, and WASI p2 with nothing granted: no file, variable, argument
//! or socket. Clocks and random numbers work, and what the plugin prints goes to the log.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::redact::redact;
use agentprism_core::text::truncate;
use wasmtime::Store;
use wasmtime::component::{HasData, Linker, Resource, ResourceTable};
use wasmtime_wasi::clocks::WasiClocksCtxView;
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::limits::{Meter, Metered, metered_store};
use crate::manifest::{self, Values};
use crate::ticker::Clock;
use crate::web::Web;
use crate::{GuestLimits, Trap};

const MOST_STDERR_BYTES: usize = 1 << 20;
const MOST_LOGGED_BYTES: usize = 16 << 10;
const MOST_QUOTED_BYTES: usize = 1000;
const MOST_RANDOM_BYTES: u64 = 1 << 20;
const MOST_RESOURCES: usize = 4096;

/// What each instance of one plugin starts with.
#[derive(Clone)]
pub(crate) struct Mould {
    /// The plugin's name in the log.
    pub name: Arc<str>,
    pub clock: Clock,
    pub limits: GuestLimits,
    pub settings: Arc<Values>,
}

pub(crate) struct Instance<H> {
    pub meter: Meter,
    /// The implementation of the world's imports, or `None` while the plugin describes itself.
    pub host: Option<H>,
    pub settings: Arc<Values>,
    pub web: Web,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    table: ResourceTable,
    pub output: Output,
}

/// What an instance writes to stdout and stderr.
pub(crate) struct Output {
    name: Arc<str>,
    pipe: MemoryOutputPipe,
    logged_bytes: usize,
}

impl Output {
    pub fn log(&mut self) {
        let written = self.pipe.contents();
        let text = String::from_utf8_lossy(&written[self.logged_bytes..]);
        self.logged_bytes = written.len();
        for line in
            truncate(&redact(&text), MOST_LOGGED_BYTES).lines().filter(|line| !line.is_empty())
        {
            tracing::warn!(target: "agentprism::plugin", "{}: {line}", self.name);
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.log();
    }
}

impl<H: Send + 'static> Instance<H> {
    pub fn linker(clock: &Clock) -> wasmtime::Result<Linker<Self>> {
        let mut linker = Linker::new(clock.engine());
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        manifest::add_to_linker(&mut linker)?;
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

    pub fn store(mould: &Mould, host: Option<H>) -> Result<Store<Self>, Trap> {
        let Mould { name, clock, limits, settings } = mould.clone();
        let pipe = MemoryOutputPipe::new(MOST_STDERR_BYTES);
        let wasi = WasiCtx::builder()
            .stdout(pipe.clone())
            .stderr(pipe.clone())
            .max_random_size(MOST_RANDOM_BYTES)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MOST_RESOURCES);
        let meter = Meter::new(&clock, limits, Duration::ZERO)?;
        let (web, http) = (Web::new(None, 0), WasiHttpCtx::new());
        let output = Output { name, pipe, logged_bytes: 0 };
        Ok(metered_store(&clock, Self { meter, host, settings, web, wasi, http, table, output }))
    }

    /// Turns an error into a `Trap`. A guest's panic is a trap with no message, so the end of its
    /// stderr is added to a crash.
    pub fn explain(&self, error: wasmtime::Error) -> Trap {
        let written = redact(&String::from_utf8_lossy(&self.output.pipe.contents())).into_owned();
        let last =
            &written[written.ceil_char_boundary(written.len().saturating_sub(MOST_QUOTED_BYTES))..];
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

impl<H: Send> WasiHttpView for Instance<H> {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.web, table: &mut self.table, ctx: &mut self.http }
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
        // The timer rounds a sleep up to a millisecond, so charge at least that.
        self.meter.charge(Duration::from_nanos(nanoseconds).max(Duration::from_millis(1)))?;
        self.clocks.subscribe_duration(nanoseconds)
    }
}
