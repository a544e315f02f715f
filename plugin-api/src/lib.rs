//! Write agentprism plugins in Rust.
//!
//! A plugin is a `cdylib` built for WebAssembly. It implements one trait and calls one macro:
//!
//! | World | Trait | Macro |
//! |---|---|---|
//! | `backend` | [`backend::Backend`] | [`export_backend!`] |
//! | `tool` | [`tool::Tools`] | [`export_tools!`] |
//!
//! The types that come from WIT stay as they are for as long as their world's version does.
#![warn(missing_docs)]

pub mod backend;
pub mod manifest;
/// For the built-in runtime alone. It may change in any release.
#[doc(hidden)]
pub mod script_runtime;
pub mod tool;

pub use serde_json;

/// Exports a world's functions in a WebAssembly build. A native build exports nothing, because its
/// linker refuses their names.
#[doc(hidden)]
#[macro_export]
macro_rules! export_as {
    ($world:ident, $guest:ty) => {
        #[allow(unsafe_code)]
        const _: () = {
            type Exported = $guest;
            #[cfg(target_arch = "wasm32")]
            $crate::$world::bindings::export_world!(Exported with_types_in $crate::$world::bindings);
            let _is_used = ::core::marker::PhantomData::<Exported>;
        };
    };
}

fn owned(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}
