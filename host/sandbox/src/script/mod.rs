//! Hosts the `script-runtime` world.

mod modules;
mod workspace;

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::time::Timestamp;
use wasmtime::Store;
use wasmtime::component::{HasSelf, InstancePre, Linker};

use self::bindings::agentprism::script_runtime::{supervisor, types};
pub use self::bindings::exports::agentprism::script_runtime::runtime::Workflow;
pub use self::modules::{Dependency, Language, Source};
pub use self::types::{Budget, Completion, Effect, Failure, Fault, Position, Request, RequestKind};
pub use self::workspace::View;
use crate::limits::{Meter, Metered, enter, metered_store};
use crate::ticker::Clock;
use crate::{GuestLimits, Sandbox, SandboxError, Trap};

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit/script-runtime",
        world: "script-runtime",
        imports: { default: trappable },
        exports: { default: async },
    });
}

/// How long a runtime that is past its time limit gets to notice, and to report its position.
const GRACE: Duration = Duration::from_millis(500);

/// Why an instance was ended, with the position in the script if the runtime could report it.
#[derive(Debug)]
pub struct Halted {
    pub trap: Trap,
    pub at: Option<Position>,
}

impl From<Trap> for Halted {
    fn from(trap: Trap) -> Self {
        Self { trap, at: None }
    }
}

/// A compiled script runtime.
#[derive(Clone)]
pub struct ScriptRuntime {
    linked: InstancePre<State>,
    world: Arc<bindings::ScriptRuntimeIndices>,
    /// The runtime that a run was admitted with may lack this interface.
    modules: Option<Arc<modules::Indices>>,
    clock: Clock,
}

impl ScriptRuntime {
    pub async fn load(
        sandbox: &Sandbox,
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Self, SandboxError> {
        const NAME: &str = "script runtime";
        let (component, clock) = sandbox.compile(NAME, bytes).await?;
        let mut linker = Linker::new(clock.engine());
        let linked = bindings::ScriptRuntime::add_to_linker::<_, HasSelf<_>>(&mut linker, |s| s)
            .and_then(|()| linker.instantiate_pre(&component))
            .and_then(|linked| Ok((bindings::ScriptRuntimeIndices::new(&linked)?, linked)));
        let (world, linked) = linked.map_err(|error| SandboxError::new(NAME, error))?;
        let modules = modules::Indices::new(&linked).ok().map(Arc::new);
        Ok(Self { linked, world: world.into(), modules, clock })
    }

    pub async fn instantiate(&self, limits: GuestLimits) -> Result<ScriptInstance, Halted> {
        let state =
            State { meter: Meter::new(&self.clock, limits, GRACE)?, halted_at: None, view: None };
        let mut store = metered_store(&self.clock, state);
        let instance = self.linked.instantiate_async(&mut store).await.map_err(Trap::from)?;
        let world = self.world.load(&mut store, &instance).map_err(Trap::from)?;
        let modules = self.modules.as_ref().map(|modules| modules.load(&mut store, &instance));
        Ok(ScriptInstance { store, world, modules: modules.transpose().map_err(Trap::from)? })
    }
}

/// A running script runtime. Dropping the future of any of its calls ends the instance at once.
pub struct ScriptInstance {
    store: Store<State>,
    world: bindings::ScriptRuntime,
    modules: Option<modules::Guest>,
}

impl ScriptInstance {
    /// Returns the `meta` of a workflow as JSON.
    pub async fn inspect(mut self, source: &str) -> Result<Result<String, Fault>, Halted> {
        let runtime = self.world.agentprism_script_runtime_runtime();
        let result = runtime.call_inspect(enter(&mut self.store), source).await;
        result.map_err(|error| self.halted(error))
    }

    pub async fn start(&mut self, workflow: &Workflow) -> Result<Vec<Effect>, Halted> {
        let runtime = self.world.agentprism_script_runtime_runtime();
        let result = runtime.call_start(enter(&mut self.store), workflow).await;
        result.map_err(|error| self.halted(error))
    }

    pub async fn settle(
        &mut self,
        request: u32,
        outcome: Result<&String, &Failure>,
        budget: Budget,
    ) -> Result<Vec<Effect>, Halted> {
        let runtime = self.world.agentprism_script_runtime_runtime();
        let result = runtime.call_settle(enter(&mut self.store), request, outcome, budget).await;
        result.map_err(|error| self.halted(error))
    }

    fn halted(&self, error: wasmtime::Error) -> Halted {
        Halted { trap: error.into(), at: self.store.data().halted_at }
    }
}

struct State {
    meter: Meter,
    halted_at: Option<Position>,
    /// Only a workspace has one.
    view: Option<View>,
}

impl Metered for State {
    fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }
}

impl types::Host for State {}

impl supervisor::Host for State {
    fn overdue(&mut self) -> wasmtime::Result<bool> {
        Ok(self.meter.is_overdue())
    }

    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok(self.view.as_ref().map_or(0, |_| Timestamp::now().0))
    }

    fn observe(&mut self) -> wasmtime::Result<String> {
        Ok(self.view.as_ref().map_or("null".to_owned(), |view| view()))
    }

    fn halt(&mut self, at: Option<Position>) -> wasmtime::Result<()> {
        self.halted_at = at;
        Err(self.meter.out_of_time().into())
    }
}
