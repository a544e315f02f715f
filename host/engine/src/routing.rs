//! Chooses the backend and the model of a call.

use std::collections::BTreeMap;

use agentprism_core::WorkflowError;
use agentprism_store::Pins;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The parts of a script's `meta` that the engine acts on. The runtime has checked its shape.
#[derive(Clone, Debug, Deserialize)]
pub struct Meta {
    pub name: String,
    pub model: Option<String>,
    pub phases: Option<Vec<Phase>>,
    pub backends: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Phase {
    pub title: String,
    pub model: Option<String>,
}

pub struct Router {
    pub meta: Meta,
    pub backends: Vec<String>,
    pub default_backend: String,
}

#[derive(Debug, PartialEq)]
pub struct Route {
    pub backend: String,
    pub model: Option<String>,
}

impl Router {
    pub fn new(pins: &Pins) -> Result<Self, WorkflowError> {
        let meta = serde_path_to_error::deserialize(&pins.meta);
        Ok(Self {
            meta: meta.map_err(|error| WorkflowError::invalid(format!("meta.{error}")))?,
            backends: pins.backends.clone(),
            default_backend: pins.default_backend.clone(),
        })
    }

    /// The spec is the call's own, else its phase's, else the script's.
    pub fn route(&self, own: Option<&str>, phase: Option<&str>) -> Route {
        let mut phases = self.meta.phases.iter().flatten();
        let declared = phases.find(|declared| Some(declared.title.trim()) == phase);
        let spec = own.or(declared.and_then(|p| p.model.as_deref())).or(self.meta.model.as_deref());
        self.resolve(spec.unwrap_or_default().trim())
    }

    /// Only a spec's first segment can name a backend. The rest goes to the agent untouched.
    fn resolve(&self, spec: &str) -> Route {
        let (first, rest) = spec.split_once('/').unwrap_or((spec, ""));
        let named = self.backends.iter().find(|name| name.eq_ignore_ascii_case(first));
        let (backend, model) = named.map_or((&self.default_backend, spec), |name| (name, rest));
        Route { backend: backend.clone(), model: (!model.is_empty()).then(|| model.to_owned()) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(own: Option<&str>, phase: Option<&str>, backend: &str, model: Option<&str>) {
        let phases = json!([{"title": "Plan ", "model": "b/planner"}, {"title": "Do"}]);
        let meta = json!({"name": "n", "model": "a/whole", "phases": phases});
        let router = Router {
            meta: serde_json::from_value(meta).unwrap(),
            backends: ["a", "b", "home"].map(str::to_owned).to_vec(),
            default_backend: "home".to_owned(),
        };
        let expected = Route { backend: backend.to_owned(), model: model.map(str::to_owned) };
        assert_eq!(router.route(own, phase), expected);
    }

    #[test]
    fn the_first_segment_is_stripped_once() {
        check(Some("b"), None, "b", None);
        check(Some("B/b/x[1m]"), None, "b", Some("b/x[1m]"));
        check(Some("vendor/x"), None, "home", Some("vendor/x"));
    }

    #[test]
    fn the_call_outranks_its_phase_which_outranks_the_script() {
        check(Some("a/own"), Some("Plan"), "a", Some("own"));
        check(None, Some("Plan"), "b", Some("planner"));
        check(None, Some("Do"), "a", Some("whole"));
        check(None, Some("plan"), "a", Some("whole"));
    }
}
