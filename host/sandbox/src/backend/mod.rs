//! Hosts the `backend` world, and whichever parts of `overseen-backend` a plugin has.

mod imports;

use wasmtime::Store;
use wasmtime::component::{Component, HasSelf, InstancePre};

pub use self::bindings::agentprism::backend::connection::{Notification, RpcError, Transcript};
pub use self::bindings::agentprism::backend::description::{Descriptor, HarmlessMeta, Sharing};
pub use self::bindings::agentprism::backend::progress::{
    Ending, Event, Followed, Selector, Treatment, Usage,
};
use self::bindings::exports::agentprism::backend::{driver, limiter, profile};
pub use self::driver::{
    Answer, AnswerSchema, Failure, FailureKind, Opened, Opening, OptionValue, OutputTool, Settings,
    Turn,
};
pub use self::imports::Connection;
use self::imports::{Line, State};
pub use self::limiter::{Limits, Process};
pub use self::profile::{BaseUrlFile, Facts, Price, Provider};
use crate::Trap;
use crate::limits::enter;
use crate::manifest::{self, About};
use crate::wasi::Mould;

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit/backend",
        world: "overseen-backend",
        imports: { default: async | trappable },
        exports: { default: async },
        additional_derives: [PartialEq],
    });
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
    linked: Linked,
    descriptor: Descriptor,
    facts: Facts,
    pub about: About,
}

struct Linked {
    instance: InstancePre<State>,
    driver: driver::GuestIndices,
    profile: Option<profile::GuestIndices>,
    limiter: Option<limiter::GuestIndices>,
    mould: Mould,
}

impl BackendPlugin {
    pub(crate) async fn new(component: &Component, mould: Mould) -> wasmtime::Result<Self> {
        let mut linker = State::linker(&mould.clock)?;
        bindings::OverseenBackend::add_to_linker::<_, HasSelf<_>>(&mut linker, |s| s)?;
        let instance = linker.instantiate_pre(component)?;
        let exports = |name| {
            component.get_export_index(None, format!("agentprism:backend/{name}@0.1.0")).is_some()
        };
        let linked = Linked {
            driver: driver::GuestIndices::new(&instance)?,
            profile: exports("profile")
                .then(|| profile::GuestIndices::new(&instance))
                .transpose()?,
            limiter: exports("limiter")
                .then(|| limiter::GuestIndices::new(&instance))
                .transpose()?,
            instance,
            mould,
        };
        let (descriptor, facts) = linked.instantiate(None).await?.describe().await?;
        let about = manifest::read(&linked.instance, State::store(&linked.mould, None)?).await?;
        Ok(Self { linked, descriptor, facts, about })
    }

    pub(crate) fn mould(&mut self) -> &mut Mould {
        &mut self.linked.mould
    }

    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub async fn instantiate(&self, connection: Box<dyn Connection>) -> Result<Driver, Cut> {
        self.linked.instantiate(Some(connection)).await
    }

    /// Asks the plugin how to start its agent under these limits. Returns `None` if the plugin has
    /// no `limiter`.
    pub async fn plan(
        &self,
        limits: &Limits,
        variables: &[(String, String)],
        salt: &str,
    ) -> Result<Option<Result<Process, String>>, Cut> {
        if self.linked.limiter.is_none() {
            return Ok(None);
        }
        let Driver { mut store, limiter, .. } = self.linked.instantiate(None).await?;
        let Some(limiter) = limiter else { return Ok(None) };
        let result = limiter.call_plan(enter(&mut store), limits, variables, salt).await;
        store.data_mut().returned(result).map(Some)
    }
}

impl Linked {
    async fn instantiate(&self, connection: Option<Box<dyn Connection>>) -> Result<Driver, Cut> {
        let mut store = State::store(&self.mould, connection.map(Line::new))?;
        let loaded = self.instance.instantiate_async(&mut store).await.and_then(|instance| {
            Ok((
                self.driver.load(&mut store, &instance)?,
                self.profile.as_ref().map(|part| part.load(&mut store, &instance)).transpose()?,
                self.limiter.as_ref().map(|part| part.load(&mut store, &instance)).transpose()?,
            ))
        });
        let (driver, profile, limiter) = store.data_mut().returned(loaded)?;
        Ok(Driver { store, driver, profile, limiter })
    }
}

/// One instance of a backend. It owns its connection.
pub struct Driver {
    store: Store<State>,
    driver: driver::Guest,
    profile: Option<profile::Guest>,
    limiter: Option<limiter::Guest>,
}

impl Driver {
    async fn describe(&mut self) -> Result<(Descriptor, Facts), Cut> {
        let descriptor = self.driver.call_describe(enter(&mut self.store)).await;
        let descriptor = self.store.data_mut().returned(descriptor)?;
        let facts = match &self.profile {
            Some(profile) => profile.call_describe(enter(&mut self.store)).await,
            None => Ok(Facts {
                terminal: Vec::new(),
                tested_version: None,
                may_report_cost: true,
                prices: Vec::new(),
                priced_on: None,
                adds_arguments: false,
                variables: Vec::new(),
                records: Vec::new(),
                state: Vec::new(),
                providers: Vec::new(),
                base_url_variables: Vec::new(),
                base_url_files: Vec::new(),
                has_own_sandbox: false,
                tmp_folder: None,
                harmless_options: Vec::new(),
            }),
        };
        Ok((descriptor, self.store.data_mut().returned(facts)?))
    }

    /// Gives the instance the limits of its call. Returns false if the plugin has no `limiter`.
    pub async fn hold(&mut self, limits: &Limits) -> Result<bool, Cut> {
        let Some(limiter) = &self.limiter else { return Ok(false) };
        let result = limiter.call_hold(enter(&mut self.store), limits).await;
        self.store.data_mut().returned(result).map(|()| true)
    }

    pub async fn open(&mut self, settings: &Settings) -> Result<Result<Opened, Failure>, Cut> {
        let result = self.driver.call_open(enter(&mut self.store), settings).await;
        self.store.data_mut().returned(result)
    }

    pub async fn prompt(&mut self, turn: &Turn) -> Result<Result<Answer, Failure>, Cut> {
        self.store.data_mut().line()?.begin_step();
        let result = self.driver.call_prompt(enter(&mut self.store), turn).await;
        self.store.data_mut().returned(result)
    }
}

impl State {
    fn returned<T>(&mut self, result: wasmtime::Result<T>) -> Result<T, Cut> {
        self.output.log();
        result.map_err(|error| error.downcast().unwrap_or_else(|error| self.explain(error).into()))
    }
}
