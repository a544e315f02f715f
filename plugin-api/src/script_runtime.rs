//! The `script-runtime` world: a language runtime that does no I/O.

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit/script-runtime",
        world: "script-runtime",
        pub_export_macro: true,
        export_macro_name: "export_world",
    });
}

pub use bindings::agentprism::script_runtime::supervisor::{halt, overdue};
pub use bindings::agentprism::script_runtime::types::{
    Budget, Completion, Effect, Failure, Fault, Phase, Position, Request, RequestKind,
};
pub use bindings::exports::agentprism::script_runtime::runtime::{
    Guest as ScriptRuntime, Workflow,
};

/// Makes a type that implements [`ScriptRuntime`](crate::script_runtime::ScriptRuntime) this
/// component's runtime.
#[macro_export]
macro_rules! export_script_runtime {
    ($runtime:ident) => {
        #[allow(unsafe_code)]
        const _: () = {
            $crate::script_runtime::bindings::export_world!(
                $runtime with_types_in $crate::script_runtime::bindings
            );
        };
    };
}
