//! The modes and config options that a session offers.

use serde_json::Value;

/// What a session offers, kept as untyped JSON so that a malformed option does not stop a call that
/// does not use it.
#[derive(Debug, Default)]
pub(super) struct Catalog {
    modes: Value,
    models: Value,
    options: Vec<Value>,
}

/// A config option that selects one of several values.
pub(super) struct Select {
    pub id: String,
    pub current: Option<String>,
    pub values: Vec<String>,
}

impl Catalog {
    /// Updates the catalog from the response to opening a session or to setting an option.
    pub fn update(&mut self, response: &Value) {
        if response["modes"].is_object() {
            self.modes = response["modes"].clone();
        }
        if response["models"].is_object() {
            self.models = response["models"].clone();
        }
        if let Some(options) = response["configOptions"].as_array() {
            self.options.clone_from(options);
        }
    }

    /// The option whose id is `name`, or else the first option whose category is `name`.
    pub fn select(&self, name: &str) -> Option<Select> {
        let find = |key: &str| self.options.iter().find(|option| option[key] == name);
        let option = find("id").or_else(|| find("category"))?;
        let values = items(&option["options"])
            .flat_map(|entry| std::iter::once(entry).chain(items(&entry["options"])))
            .filter_map(|choice| text(&choice["value"]));
        Some(Select {
            id: text(&option["id"])?,
            current: text(&option["currentValue"]),
            values: values.collect(),
        })
    }

    /// The modes that `session/set_mode` takes.
    pub fn modes(&self) -> Vec<String> {
        items(&self.modes["availableModes"]).filter_map(|mode| text(&mode["id"])).collect()
    }

    /// The models that `session/set_model` takes.
    pub fn models(&self) -> Vec<String> {
        items(&self.models["availableModels"]).filter_map(|model| text(&model["modelId"])).collect()
    }

    pub fn option_ids(&self) -> Vec<String> {
        self.options.iter().filter_map(|option| text(&option["id"])).collect()
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}
