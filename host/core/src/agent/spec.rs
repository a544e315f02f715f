//! Backends and models by name.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ids::model_spec;

/// Returns the name in its own case.
pub fn find_backend<'a>(name: &str, known: &'a [String]) -> Result<&'a String, String> {
    let found = known.iter().find(|known| known.eq_ignore_ascii_case(name));
    found.ok_or_else(|| {
        format!("there is no backend \"{name}\". The backends are {}", known.join(", "))
    })
}

/// A model spec, or several to fall back on in turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a model spec, or a list of them")]
pub enum Models {
    One(String),
    Several(Vec<String>),
}

impl Models {
    pub fn specs(&self) -> &[String] {
        match self {
            Self::One(spec) => std::slice::from_ref(spec),
            Self::Several(specs) => specs,
        }
    }

    /// Whether it leaves the choice to whatever would decide without it.
    pub fn is_inherited(&self) -> bool {
        matches!(self, Self::One(spec) if spec.trim().is_empty() || spec.trim().eq_ignore_ascii_case("inherit"))
    }
}

/// Where a call goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    pub backend: String,
    /// With none, the backend's own default.
    pub model: Option<String>,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&model_spec(&self.backend, self.model.as_deref()))
    }
}
