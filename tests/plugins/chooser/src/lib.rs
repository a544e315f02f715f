//! An agent whose models have a vendor's prefix, and that takes its tools from a variable.

use agentprism_plugin_api::backend::{
    Backend, Descriptor, Facts, Failure, FailureKind, Limits, OptionValue, Process, Session,
    Surroundings, Tool,
};

const TOOLS: [Tool; 2] = [Tool::harmless("look", &["Read"]), Tool::writing("put", &["Write"])];

struct Plugin;

impl Backend for Plugin {
    fn describe() -> Descriptor {
        Descriptor::new("chooser").launch("chooser", &[]).default_mode("plan")
    }

    fn facts() -> Facts {
        Facts::default().changing(&["CHOOSER_TOOLS"]).prices("2026-01-01", &[("*", [1000.0; 4])])
    }

    fn plan(limits: &Limits, _: &Surroundings) -> Result<Process, String> {
        limits.check_names(&TOOLS)?;
        Ok(Process::default().env("CHOOSER_TOOLS", limits.divide(&TOOLS).0.join(",")))
    }

    fn set_model(session: &mut Session) -> Result<(), Failure> {
        let Some(model) = &session.settings().model else { return Ok(()) };
        let set = session.set_option("model", &OptionValue::Text(format!("vendor/{model}")));
        set.map_err(|error| Failure::new(FailureKind::NoSuchModel, error.to_string()))
    }
}

agentprism_plugin_api::export_backend!(Plugin);
