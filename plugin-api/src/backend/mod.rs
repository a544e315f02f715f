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
mod facts;
mod limits;
mod progress;
pub mod records;
mod session;
mod settings;
pub mod standard;
mod wording;

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit/backend",
        world: "overseen-backend",
        pub_export_macro: true,
        export_macro_name: "export_world",
    });
}

use serde_json::Value;

use crate::manifest::About;

pub use bindings::agentprism::backend::connection::warn;
pub use bindings::agentprism::backend::description::{
    AuthMethod, Descriptor, HarmlessMeta, Launch, Needs, Sharing,
};
pub use bindings::agentprism::backend::progress::{Selector, denied};
pub use bindings::exports::agentprism::backend::driver::{Failure, FailureKind, OptionValue};
pub use bindings::exports::agentprism::backend::limiter::{Limits, Process};
pub use bindings::exports::agentprism::backend::profile::Facts;
#[doc(hidden)]
pub use driver::Driver;
pub use facts::{PRIVATE, Surroundings};
pub use limits::{McpName, Tool};
pub use progress::{Progress, Tally, Tokens, Turn};
pub use session::{Answer, Reply, RpcError, Session, agent};
pub use settings::{OutputTool, Schema, Settings};

/// The steps of one session, in the order that they run.
pub trait Backend {
    /// Says how to start the agent and what it needs.
    fn describe() -> Descriptor;

    /// Declares the plugin's settings. Its version and homepage are those of its `Cargo.toml`,
    /// unless this gives others.
    fn about() -> About {
        About::default()
    }

    /// Gives the agent's tested version and prices, and asks for the access that the steps below
    /// need.
    fn facts() -> Facts {
        Facts::default()
    }

    /// Says how to start the agent for a call with these limits, which may be none. An error refuses
    /// the call. By default, only the limits that the host enforces by itself are accepted.
    fn plan(limits: &Limits, _surroundings: &Surroundings) -> Result<Process, String> {
        standard::plan(limits)
    }

    /// Adjusts the settings once the agent has answered `initialize`, before any request is built
    /// from them.
    fn adapt(_settings: &mut Settings) {}

    /// Adjusts the params of the request that opens the session.
    fn prepare_session(_settings: &Settings, _params: &mut Value) {}

    /// Runs the five steps that follow, in their order.
    fn configure(session: &mut Session) -> Result<(), Failure>
    where
        Self: Sized,
    {
        standard::configure::<Self>(session)
    }

    /// Applies the model, if the call names one.
    fn set_model(session: &mut Session) -> Result<(), Failure>
    where
        Self: Sized,
    {
        standard::set_model::<Self>(session)
    }

    /// Applies the call's mode, or else the default one.
    fn set_mode(session: &mut Session) -> Result<(), Failure>
    where
        Self: Sized,
    {
        standard::set_mode::<Self>(session)
    }

    /// Applies the effort, if the call has one.
    fn set_effort(session: &mut Session) -> Result<(), Failure>
    where
        Self: Sized,
    {
        standard::set_effort::<Self>(session)
    }

    /// Applies the other config options.
    fn set_options(session: &mut Session) -> Result<(), Failure>
    where
        Self: Sized,
    {
        standard::set_options::<Self>(session)
    }

    /// Gives the session the call's label, so that no model is paid to name it.
    fn set_title(session: &mut Session) -> Result<(), Failure>
    where
        Self: Sized,
    {
        standard::set_title(session)
    }

    /// Whether the plugin holds its agent to [`Limits::max_turns`]. If not, a call that sets that
    /// limit gets a warning.
    fn limits_turns() -> bool {
        false
    }

    /// Adjusts the params of `session/prompt`. By default, this asks for the schema.
    fn prepare_prompt(settings: &Settings, params: &mut Value) {
        standard::request_schema(settings, params);
    }

    /// Sends the prompt, and gives the reply to `answer`. To count usage while the turn runs,
    /// [`follow`](Session::follow) it instead.
    fn take_turn(session: &Session, params: Value) -> Result<Answer, Failure>
    where
        Self: Sized,
    {
        Self::answer(session.settings(), session.prompt(params))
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
        $crate::export_manifest!(<$backend as $crate::backend::Backend>::about());
    };
}
