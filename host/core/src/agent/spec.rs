//! Backends and models by name.

use serde::{Deserialize, Serialize};

/// A backend, then any `/` and model.
pub fn model_spec(backend: &str, model: Option<&str>) -> String {
    model.map_or_else(|| backend.to_owned(), |model| format!("{backend}/{model}"))
}

/// Returns the name in its own case.
pub fn find_backend<'a>(name: &str, known: &'a [String]) -> Result<&'a String, String> {
    let found = known.iter().find(|known| known.eq_ignore_ascii_case(name));
    found.ok_or_else(|| {
        format!("there is no backend \"{name}\". The backends are {}", known.join(", "))
    })
}

/// Where a call goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub backend: String,
    /// With none, the backend's own default.
    pub model: Option<String>,
}
