//! Hosts the `backend` world.

use std::time::Duration;

use async_trait::async_trait;
use wasmtime::Store;
use wasmtime::component::{HasSelf, Linker};

use self::bindings::agentprism::backend::{connection, description};
pub use self::bindings::exports::agentprism::backend::driver::{
    Answer, AnswerSchema, Failure, FailureKind, Opened, Opening, OptionValue, OutputTool, Settings,
    Turn,
};
pub use self::connection::{Notification, RpcError, Transcript};
pub use self::description::{Descriptor, HarmlessMeta, Sharing};
use crate::limits::{Meter, Metered, enter, metered_store};
use crate::ticker::Clock;
use crate::{GuestLimits, Sandbox, SandboxError, Trap};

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

impl From<wasmtime::Error> for Cut {
    fn from(error: wasmtime::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|error| Trap::from(error).into())
    }
}

/// A compiled backend, and what it says of itself.
pub struct BackendPlugin {
    linked: bindings::BackendPre<State>,
    clock: Clock,
    limits: GuestLimits,
    descriptor: Descriptor,
}

impl BackendPlugin {
    pub async fn load(
        sandbox: &Sandbox,
        name: &str,
        bytes: impl AsRef<[u8]> + Send + 'static,
        limits: GuestLimits,
    ) -> Result<Self, SandboxError> {
        let (component, clock) = sandbox.compile(name, bytes).await?;
        let mut linker = Linker::new(clock.engine());
        let linked = bindings::Backend::add_to_linker::<_, HasSelf<_>>(&mut linker, |s| s)
            .and_then(|()| linker.instantiate_pre(&component))
            .and_then(bindings::BackendPre::new)
            .map_err(|error| SandboxError::new(name, error))?;
        let described =
            async { instantiate(&linked, &clock, limits, None).await?.describe().await };
        let descriptor = described.await.map_err(|cut| SandboxError::new(name, cut))?;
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
    let meter = Meter::new(clock, limits, Duration::ZERO)?;
    let mut store = metered_store(clock, State { meter, connection });
    let world = linked.instantiate_async(&mut store).await?;
    Ok(Driver { store, world })
}

/// One instance of a backend. It owns its connection.
pub struct Driver {
    store: Store<State>,
    world: bindings::Backend,
}

impl Driver {
    async fn describe(&mut self) -> Result<Descriptor, Cut> {
        Ok(self.world.agentprism_backend_driver().call_describe(enter(&mut self.store)).await?)
    }

    pub async fn open(&mut self, settings: &Settings) -> Result<Result<Opened, Failure>, Cut> {
        let driver = self.world.agentprism_backend_driver();
        Ok(driver.call_open(enter(&mut self.store), settings).await?)
    }

    pub async fn prompt(&mut self, turn: &Turn) -> Result<Result<Answer, Failure>, Cut> {
        let driver = self.world.agentprism_backend_driver();
        Ok(driver.call_prompt(enter(&mut self.store), turn).await?)
    }
}

struct State {
    meter: Meter,
    connection: Option<Box<dyn Connection>>,
}

impl State {
    fn connection(&mut self) -> Result<&mut Box<dyn Connection>, Cut> {
        let early = || Cut::Forbidden("used the connection while describing itself".to_owned());
        self.connection.as_mut().ok_or_else(early)
    }
}

impl Metered for State {
    fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }
}

impl description::Host for State {}

impl connection::Host for State {
    async fn agent(&mut self) -> wasmtime::Result<String> {
        Ok(self.connection()?.agent())
    }

    async fn request(
        &mut self,
        method: String,
        params: String,
    ) -> wasmtime::Result<Result<String, RpcError>> {
        let response = self.connection()?.request(&method, &params).await?;
        self.meter.restart();
        Ok(response)
    }

    async fn take_transcript(&mut self) -> wasmtime::Result<Transcript> {
        Ok(self.connection()?.take_transcript())
    }

    async fn warn(&mut self, message: String) -> wasmtime::Result<()> {
        self.connection()?.warn(&message);
        Ok(())
    }
}
