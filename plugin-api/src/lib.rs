//! Write agentprism plugins in Rust.
//!
//! A plugin is a `cdylib` built for WebAssembly. It implements one trait and calls one macro:
//!
//! | World | Trait | Macro |
//! |---|---|---|
//! | `backend` | [`backend::Backend`] | [`export_backend!`] |
//! | `tool` | [`tool::Tools`] | [`export_tools!`] |
//! | `script-runtime` | [`script_runtime::ScriptRuntime`] | [`export_script_runtime!`] |
#![warn(missing_docs)]

pub mod backend;
pub mod script_runtime;
pub mod tool;

pub use serde_json;

fn owned(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}
