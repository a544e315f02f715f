//! Hosts the `tool-plugin` world.

use async_trait::async_trait;
use wasmtime::Store;
use wasmtime::component::{Component, HasSelf};

use self::bindings::agentprism::tool::{commands, description, machine};
pub use self::commands::Command;
pub use self::description::{Descriptor, Json, Needs, Tool};
pub use self::machine::{Change, ChangedFile, HttpRequest, HttpResponse, Output};
use crate::limits::enter;
use crate::ticker::Clock;
use crate::wasi::Instance;
use crate::{GuestLimits, Trap};

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit/tool",
        imports: { default: async | trappable },
        exports: { default: async },
    });
}

/// Within one call. Time spent in the host is not the plugin's, so this is what ends a loop of them.
const MOST_OPERATIONS: usize = 10_000;

/// Why an operation, or a whole call, gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The plugin is told, and goes on.
    #[error("{0}")]
    Failed(String),
    /// It ends the instance.
    #[error("{subject} is denied: {reason}")]
    Denied { subject: String, reason: String },
    #[error("its plugin {0}")]
    Trapped(#[from] Trap),
}

/// The host's side of one call. The WIT interfaces `machine` and `commands` describe each method.
#[async_trait]
pub trait Machine: Send + Sync {
    async fn read_file(&self, path: String) -> Result<Vec<u8>, Fault>;
    async fn write_file(&self, path: String, contents: Vec<u8>) -> Result<(), Fault>;
    async fn list_files(&self, folder: String) -> Result<Vec<String>, Fault>;
    async fn changed_files(&self, base: String) -> Result<Vec<ChangedFile>, Fault>;
    async fn http(&self, request: HttpRequest) -> Result<HttpResponse, Fault>;
    async fn run(&self, command: Command) -> Result<Output, Fault>;
}

/// A compiled tool plugin, and what it says of itself.
pub struct ToolPlugin {
    linked: bindings::ToolPluginPre<State>,
    clock: Clock,
    limits: GuestLimits,
    pub descriptor: Descriptor,
}

impl ToolPlugin {
    pub(crate) async fn new(
        component: &Component,
        clock: Clock,
        limits: GuestLimits,
    ) -> wasmtime::Result<Self> {
        let mut linker = State::linker(&clock)?;
        bindings::ToolPlugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |s| s)?;
        let linked = bindings::ToolPluginPre::new(linker.instantiate_pre(component)?)?;
        let mut store = State::store(&clock, limits, None)?;
        let described = async {
            let world = linked.instantiate_async(&mut store).await?;
            world.agentprism_tool_tools().call_describe(enter(&mut store)).await
        };
        let descriptor = described.await.map_err(|error| fault(&store, error))?;
        Ok(Self { linked, clock, limits, descriptor })
    }

    /// Takes and returns JSON.
    pub async fn call(
        &self,
        name: &str,
        input: &Json,
        machine: Box<dyn Machine>,
    ) -> Result<String, Fault> {
        let mut store =
            State::store(&self.clock, self.limits, Some(Access { machine, operations: 0 }))?;
        let called = async {
            let world = self.linked.instantiate_async(&mut store).await?;
            world.agentprism_tool_tools().call_call(enter(&mut store), name, input).await
        };
        called.await.map_err(|error| fault(&store, error))?.map_err(Fault::Failed)
    }
}

fn fault(store: &Store<State>, error: wasmtime::Error) -> Fault {
    error.downcast().unwrap_or_else(|error| store.data().explain(error).into())
}

type State = Instance<Access>;

struct Access {
    machine: Box<dyn Machine>,
    operations: usize,
}

impl State {
    fn machine(&mut self) -> Result<&dyn Machine, Fault> {
        let deny = |reason| Fault::Denied { subject: "using the machine".to_owned(), reason };
        let access =
            self.host.as_mut().ok_or_else(|| deny("it is describing itself".to_owned()))?;
        access.operations += 1;
        if access.operations > MOST_OPERATIONS {
            return Err(deny(format!("one call may do so at most {MOST_OPERATIONS} times")));
        }
        Ok(&*access.machine)
    }
}

type Told<T> = wasmtime::Result<Result<T, String>>;

fn tell<T>(result: Result<T, Fault>) -> Told<T> {
    match result {
        Err(Fault::Failed(message)) => Ok(Err(message)),
        other => Ok(Ok(other?)),
    }
}

impl description::Host for State {}

impl machine::Host for State {
    async fn read_file(&mut self, path: String) -> Told<Vec<u8>> {
        tell(self.machine()?.read_file(path).await)
    }

    async fn write_file(&mut self, path: String, contents: Vec<u8>) -> Told<()> {
        tell(self.machine()?.write_file(path, contents).await)
    }

    async fn list_files(&mut self, folder: String) -> Told<Vec<String>> {
        tell(self.machine()?.list_files(folder).await)
    }

    async fn changed_files(&mut self, base: String) -> Told<Vec<ChangedFile>> {
        tell(self.machine()?.changed_files(base).await)
    }

    async fn http(&mut self, request: HttpRequest) -> Told<HttpResponse> {
        tell(self.machine()?.http(request).await)
    }

    async fn run(&mut self, words: Vec<String>, cwd: String) -> Told<Output> {
        let (stdin, env) = Default::default();
        commands::Host::run(self, Command { words, cwd, stdin, env }).await
    }
}

impl commands::Host for State {
    async fn run(&mut self, command: Command) -> Told<Output> {
        tell(self.machine()?.run(command).await)
    }
}
