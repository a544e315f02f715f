//! The `backend` world: what is particular to one ACP agent.
//!
//! Every step of [`Backend`] but the first defaults to standard ACP, so a plugin overrides only
//! what its agent does differently.
//!
//! ```
//! use agentprism_plugin_api::backend::{Backend, Descriptor};
//!
//! struct Acme;
//!
//! impl Backend for Acme {
//!     fn describe() -> Descriptor {
//!         Descriptor::new("acme").launch("acme", &["--acp"]).default_mode("edit")
//!     }
//! }
//!
//! agentprism_plugin_api::export_backend!(Acme);
//! # fn main() {}
//! ```

mod catalog;
mod descriptor;
mod driver;
mod session;
mod settings;
pub mod standard;

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit/backend",
        world: "backend",
        pub_export_macro: true,
        export_macro_name: "export_world",
    });
}

use serde_json::Value;

pub use bindings::agentprism::backend::connection::warn;
pub use bindings::agentprism::backend::description::{
    AuthMethod, Descriptor, HarmlessMeta, Launch, Needs, Sharing,
};
pub use bindings::exports::agentprism::backend::driver::{Failure, FailureKind, OptionValue};
#[doc(hidden)]
pub use driver::Driver;
pub use session::{Answer, Reply, RpcError, Session, agent};
pub use settings::{OutputTool, Schema, Settings};

/// The steps of one session, in the order that they run.
pub trait Backend {
    /// Says how to start the agent and what it needs.
    fn describe() -> Descriptor;

    /// Adjusts the settings to the agent that has answered, before anything is made from them.
    fn adapt(_settings: &mut Settings) {}

    /// Adjusts the params of the request that opens the session.
    fn prepare_session(_settings: &Settings, _params: &mut Value) {}

    /// Applies the model, then the mode, the effort, the other options and the title.
    fn configure(session: &mut Session) -> Result<(), Failure>
    where
        Self: Sized,
    {
        standard::configure::<Self>(session)
    }

    /// Adjusts the params of `session/prompt`. By default, this asks for the schema.
    fn prepare_prompt(settings: &Settings, params: &mut Value) {
        standard::request_schema(settings, params);
    }

    /// Picks the answer out of a turn, or says why there is none.
    fn answer(_settings: &Settings, reply: Reply) -> Result<Answer, Failure>
    where
        Self: Sized,
    {
        standard::answer::<Self>(reply)
    }

    /// Says what an error from the agent means.
    fn classify(error: &RpcError) -> FailureKind {
        standard::classify(error)
    }
}

impl Failure {
    /// A failure with no reset time.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), resets_at: None }
    }
}

/// Makes a type that implements [`Backend`](crate::backend::Backend) this component's backend.
#[macro_export]
macro_rules! export_backend {
    ($backend:ty) => {
        $crate::export_as!(backend, $crate::backend::Driver<$backend>);
    };
}
