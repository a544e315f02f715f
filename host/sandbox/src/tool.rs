//! Hosts the `tool-plugin` world.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use wasmtime::Store;
use wasmtime::component::{Component, HasSelf};

use self::bindings::agentprism::tool::{commands, description, machine};
pub use self::commands::Command;
pub use self::description::{Descriptor, Json, Needs, Tool};
pub use self::machine::{Change, ChangedFile, HttpRequest, HttpResponse, Output};
use crate::Trap;
use crate::limits::enter;
use crate::manifest::{self, About};
use crate::wasi::{Instance, Mould};
use crate::web::Web;

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit/tool",
        imports: { default: async | trappable },
        exports: { default: async },
    });
}

/// The most host operations in one call. Time spent in the host does not count against the plugin's
/// time limit, so this is what ends an endless loop of operations.
const MOST_OPERATIONS: usize = 10_000;

/// Why an operation, or a whole call, gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The operation failed. The plugin is told, and goes on.
    #[error("{0}")]
    Failed(String),
    /// The operation is not allowed, which ends the instance.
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
    pub(crate) mould: Mould,
    pub descriptor: Descriptor,
    pub about: About,
}

impl ToolPlugin {
    pub(crate) async fn new(component: &Component, mould: Mould) -> wasmtime::Result<Self> {
        let mut linker = State::linker(&mould.clock)?;
        bindings::ToolPlugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |s| s)?;
        let linked = bindings::ToolPluginPre::new(linker.instantiate_pre(component)?)?;
        let mut store = State::store(&mould, None)?;
        let described = async {
            let world = linked.instantiate_async(&mut store).await?;
            world.agentprism_tool_tools().call_describe(enter(&mut store)).await
        };
        let descriptor = described.await.map_err(|error| fault(&store, error))?;
        let about = manifest::read(linked.instance_pre(), State::store(&mould, None)?).await?;
        Ok(Self { linked, mould, descriptor, about })
    }

    /// The addresses that the user has given in the plugin's settings.
    pub fn configured_hosts(&self) -> Vec<url::Url> {
        self.about.hosts(&self.mould.settings)
    }

    /// Calls a tool. The input and the result are JSON.
    pub async fn call(
        &self,
        name: &str,
        input: &Json,
        machine: Box<dyn Machine>,
    ) -> Result<String, Fault> {
        let access = Arc::new(Access { machine, operations: 0.into() });
        let mut store = State::store(&self.mould, Some(access.clone()))?;
        store.data_mut().web = Web::new(Some(access), self.mould.limits.memory_bytes / 8);
        let called = async {
            let world = self.linked.instantiate_async(&mut store).await?;
            world.agentprism_tool_tools().call_call(enter(&mut store), name, input).await
        };
        let result = called.await.map_err(|error| fault(&store, error));
        match (result, store.data().web.take_fault()) {
            (_, Some(denial @ Fault::Denied { .. })) => Err(denial),
            (Ok(Err(message)), Some(cause)) => Err(Fault::Failed(format!("{message} ({cause})"))),
            (result, _) => result?.map_err(Fault::Failed),
        }
    }
}

fn fault(store: &Store<State>, error: wasmtime::Error) -> Fault {
    error.downcast().unwrap_or_else(|error| store.data().explain(error).into())
}

type State = Instance<Arc<Access>>;

pub(crate) struct Access {
    machine: Box<dyn Machine>,
    operations: AtomicUsize,
}

fn deny_machine(reason: String) -> Fault {
    Fault::Denied { subject: "using the machine".to_owned(), reason }
}

impl Access {
    pub(crate) fn machine(&self) -> Result<&dyn Machine, Fault> {
        if self.operations.fetch_add(1, Ordering::Relaxed) >= MOST_OPERATIONS {
            return Err(deny_machine(format!(
                "one call may do so at most {MOST_OPERATIONS} times"
            )));
        }
        Ok(&*self.machine)
    }
}

impl State {
    fn machine(&mut self) -> Result<&dyn Machine, Fault> {
        self.host
            .as_ref()
            .ok_or_else(|| deny_machine("it is describing itself".to_owned()))?
            .machine()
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
