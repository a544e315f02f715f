//! Backends and models by name.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ids::model_spec;

/// Finds a backend by name, ignoring case, and returns the name as `known` spells it.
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

    /// Whether the spec is blank or `inherit`, which means the same as giving no model.
    pub fn is_inherited(&self) -> bool {
        matches!(self, Self::One(spec) if spec.trim().is_empty() || spec.trim().eq_ignore_ascii_case("inherit"))
    }
}

/// Where a call goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    pub backend: String,
    /// `None` means the backend's default model.
    pub model: Option<String>,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&model_spec(&self.backend, self.model.as_deref()))
    }
}
