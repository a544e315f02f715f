//! The `script-runtime` world: a language runtime that does no I/O.

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit/script-runtime",
        world: "script-runtime",
        pub_export_macro: true,
        export_macro_name: "export_world",
        skip: ["snapshot", "prepare-restore", "restore"],
    });
}

pub use bindings::agentprism::script_runtime::supervisor::{halt, now, observe, overdue};
pub use bindings::agentprism::script_runtime::types::{
    Budget, Completion, Effect, Failure, Fault, Phase, Position, Request, RequestKind,
};
pub use bindings::exports::agentprism::script_runtime::runtime::{
    Guest as ScriptRuntime, Workflow,
};
pub use bindings::exports::agentprism::script_runtime::workspace::Guest as Workspace;

/// Makes a type that implements [`ScriptRuntime`](crate::script_runtime::ScriptRuntime) and
/// [`Workspace`](crate::script_runtime::Workspace) this component's runtime. The three functions
/// for images must be exported by hand, since they work on the memory that bindings would use.
#[doc(hidden)]
#[macro_export]
macro_rules! export_script_runtime {
    ($runtime:ident) => {
        $crate::export_as!(script_runtime, $runtime);
    };
}
