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

/// The interface `modules`, which a runtime may export too.
#[doc(hidden)]
pub mod modules {
    #[allow(missing_docs, unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
    pub mod bindings {
        wit_bindgen::generate!({
            path: "wit/script-runtime",
            world: "script-modules",
            pub_export_macro: true,
            export_macro_name: "export_modules",
            with: {
                "agentprism:script-runtime/types@0.1.0":
                    crate::script_runtime::bindings::agentprism::script_runtime::types,
            },
        });
    }

    pub use bindings::exports::agentprism::script_runtime::modules::{
        Dependency, Guest as Modules, Language, Source,
    };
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

/// Exports the interface `modules` too, from a type that implements its trait.
#[doc(hidden)]
#[macro_export]
macro_rules! export_script_modules {
    ($runtime:ident) => {
        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        const _: () = {
            $crate::script_runtime::modules::bindings::export_modules!(
                $runtime with_types_in $crate::script_runtime::modules::bindings
            );
        };
    };
}
