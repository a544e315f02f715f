//! Publishes and reads the arguments of a tool.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use rmcp::model::JsonObject;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

/// Plain types with no `null` and no `format`, which every host's model accepts.
pub fn flat_schema<T: JsonSchema>() -> JsonObject {
    let plain = |schema: &mut Schema| {
        for keyword in ["format", "default", "title"] {
            schema.remove(keyword);
        }
        if let Some(Value::Array(types)) = schema.get("type") {
            schema.insert("type".to_owned(), types[0].clone());
        }
    };
    let mut settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(plain));
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    std::mem::take(settings.into_generator().into_root_schema_for::<T>().ensure_object())
}

pub fn within(
    name: &str,
    value: Option<u64>,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, String> {
    match value {
        Some(value) if value < *range.start() => {
            Err(format!("{name} must be at least {}", range.start()))
        }
        Some(value) if value > *range.end() => {
            Err(format!("{name} must be at most {}", range.end()))
        }
        _ => Ok(value),
    }
}

pub fn absolute(name: &str, path: Option<PathBuf>) -> Result<Option<PathBuf>, String> {
    match path {
        Some(path) if path.is_relative() => Err(format!("`{name}` must be an absolute path")),
        _ => Ok(path),
    }
}
