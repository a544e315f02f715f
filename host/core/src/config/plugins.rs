//! The `[plugins.NAME]` tables: the values of a plugin's settings.

use std::collections::BTreeMap;

use serde::Deserialize;

/// By the setting's name.
pub type PluginSettings = BTreeMap<String, SettingValue>;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum SettingValue {
    Text(String),
    /// The name of the environment variable that holds the value.
    Variable(String),
}

impl TryFrom<toml::Value> for SettingValue {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let rule = "a setting is a text, a number, a boolean or { env = \"VARIABLE\" }";
        match value {
            toml::Value::String(text) => Ok(Self::Text(text)),
            toml::Value::Table(table) => {
                let name =
                    table.get("env").and_then(toml::Value::as_str).filter(|_| table.len() == 1);
                name.map(|name| Self::Variable(name.to_owned())).ok_or(rule)
            }
            toml::Value::Array(_) => Err(rule),
            scalar => Ok(Self::Text(scalar.to_string())),
        }
    }
}
