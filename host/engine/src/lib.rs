//! Runs a workflow script: admits it, routes and schedules its calls, and journals what it is
//! given. This is not a public API.

mod admission;
mod options;
mod routing;
mod run;
mod script;

pub use admission::{Admitted, Engine, RunSpec};
pub use run::RunLinks;
pub use script::Script;
