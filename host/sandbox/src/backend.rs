//! Hosts the `backend` world.

use async_trait::async_trait;
use wasmtime::Store;
use wasmtime::component::{Component, HasSelf};

use self::bindings::agentprism::backend::{connection, description};
pub use self::bindings::exports::agentprism::backend::driver::{
    Answer, AnswerSchema, Failure, FailureKind, Opened, Opening, OptionValue, OutputTool, Settings,
    Turn,
};
pub use self::connection::{Notification, RpcError, Transcript};
pub use self::description::{Descriptor, HarmlessMeta, Sharing};
use crate::limits::enter;
use crate::ticker::Clock;
use crate::wasi::Instance;
use crate::{GuestLimits, Trap};

/// Within one call of `open` or `prompt`. Each request restarts the plugin's time, and each prompt
/// costs money.
const MOST_REQUESTS: usize = 256;
const MOST_PROMPTS: usize = 4;

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit/backend",
        imports: { default: async | trappable },
        exports: { default: async },
    });
}

/// The host's side of one session. The WIT interface of the same name describes each method.
#[async_trait]
pub trait Connection: Send {
    fn agent(&self) -> String;
    async fn request(
        &mut self,
        method: &str,
        params: &str,
    ) -> Result<Result<String, RpcError>, Cut>;
    fn take_transcript(&mut self) -> Transcript;
    fn warn(&mut self, message: &str);
}

/// Why a call into a backend did not return.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Cut {
    /// The agent's process or its connection is gone.
    #[error("{0}")]
    Lost(String),
    /// The agent went past a limit or broke the protocol, in this session alone.
    #[error("{0}")]
    Misbehaved(String),
    #[error("its plugin {0}")]
    Forbidden(String),
    #[error("its plugin {0}")]
    Trapped(#[from] Trap),
}

/// A compiled backend, and what it says of itself.
pub struct BackendPlugin {
    linked: bindings::BackendPre<State>,
    clock: Clock,
    limits: GuestLimits,
    descriptor: Descriptor,
}

impl BackendPlugin {
    pub(crate) async fn new(
        component: &Component,
        clock: Clock,
        limits: GuestLimits,
    ) -> wasmtime::Result<Self> {
        let mut linker = State::linker(&clock)?;
        bindings::Backend::add_to_linker::<_, HasSelf<_>>(&mut linker, |s| s)?;
        let linked = bindings::BackendPre::new(linker.instantiate_pre(component)?)?;
        let descriptor = instantiate(&linked, &clock, limits, None).await?.describe().await?;
        Ok(Self { linked, clock, limits, descriptor })
    }

    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    pub async fn instantiate(&self, connection: Box<dyn Connection>) -> Result<Driver, Cut> {
        instantiate(&self.linked, &self.clock, self.limits, Some(connection)).await
    }
}

async fn instantiate(
    linked: &bindings::BackendPre<State>,
    clock: &Clock,
    limits: GuestLimits,
    connection: Option<Box<dyn Connection>>,
) -> Result<Driver, Cut> {
    let line = connection.map(|connection| Line { connection, requests: 0, prompts: 0 });
    let mut store = State::store(clock, limits, line)?;
    let world = linked.instantiate_async(&mut store).await;
    Ok(Driver { world: store.data().returned(world)?, store })
}

/// One instance of a backend. It owns its connection.
pub struct Driver {
    store: Store<State>,
    world: bindings::Backend,
}

impl Driver {
    async fn describe(&mut self) -> Result<Descriptor, Cut> {
        let driver = self.world.agentprism_backend_driver();
        let result = driver.call_describe(enter(&mut self.store)).await;
        self.store.data().returned(result)
    }

    pub async fn open(&mut self, settings: &Settings) -> Result<Result<Opened, Failure>, Cut> {
        let driver = self.world.agentprism_backend_driver();
        let result = driver.call_open(enter(&mut self.store), settings).await;
        self.store.data().returned(result)
    }

    pub async fn prompt(&mut self, turn: &Turn) -> Result<Result<Answer, Failure>, Cut> {
        let line = self.store.data_mut().line()?;
        (line.requests, line.prompts) = (0, 0);
        let driver = self.world.agentprism_backend_driver();
        let result = driver.call_prompt(enter(&mut self.store), turn).await;
        self.store.data().returned(result)
    }
}

type State = Instance<Line>;

struct Line {
    connection: Box<dyn Connection>,
    requests: usize,
    prompts: usize,
}

impl State {
    fn line(&mut self) -> Result<&mut Line, Cut> {
        let early = || Cut::Forbidden("used the connection while describing itself".to_owned());
        self.host.as_mut().ok_or_else(early)
    }

    fn returned<T>(&self, result: wasmtime::Result<T>) -> Result<T, Cut> {
        result.map_err(|error| error.downcast().unwrap_or_else(|error| self.explain(error).into()))
    }
}

impl description::Host for State {}

impl connection::Host for State {
    async fn agent(&mut self) -> wasmtime::Result<String> {
        Ok(self.line()?.connection.agent())
    }

    async fn request(
        &mut self,
        method: String,
        params: String,
    ) -> wasmtime::Result<Result<String, RpcError>> {
        let line = self.line()?;
        line.requests += 1;
        line.prompts += usize::from(method == "session/prompt");
        if line.requests > MOST_REQUESTS || line.prompts > MOST_PROMPTS {
            let limit = format!("{MOST_REQUESTS} requests or {MOST_PROMPTS} prompts");
            return Err(Cut::Forbidden(format!("sent more than {limit} in one step")).into());
        }
        let response = line.connection.request(&method, &params).await?;
        self.meter.restart();
        Ok(response)
    }

    async fn take_transcript(&mut self) -> wasmtime::Result<Transcript> {
        Ok(self.line()?.connection.take_transcript())
    }

    async fn warn(&mut self, message: String) -> wasmtime::Result<()> {
        self.line()?.connection.warn(&message);
        Ok(())
    }
}
