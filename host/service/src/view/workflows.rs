//! The workflows that can be run by name, and the args that each takes.

use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkflowSummary {
    pub name: String,
    /// Its file, or `built-in`.
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Its `meta.args`, if that is a JSON Schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    /// Why it cannot be run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// One of the properties of a workflow's `args`, in words.
pub struct ArgSummary {
    pub name: String,
    /// Such as `integer`, `string[]` or `"low" | "high"`.
    pub kind: String,
    pub is_required: bool,
    /// As JSON.
    pub default: Option<String>,
    pub description: Option<String>,
}

impl WorkflowSummary {
    pub fn arg_summaries(&self) -> Vec<ArgSummary> {
        let Some(schema) = &self.args else { return Vec::new() };
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let summary = |(name, property): (&String, &Value)| ArgSummary {
            name: name.clone(),
            kind: kind_of(property),
            is_required: required.iter().any(|it| it == name) && property.get("default").is_none(),
            default: property.get("default").map(Value::to_string),
            description: property["description"].as_str().map(str::to_owned),
        };
        schema["properties"].as_object().into_iter().flatten().map(summary).collect()
    }
}

fn kind_of(schema: &Value) -> String {
    let either = |list: &[Value], show: fn(&Value) -> String| {
        list.iter().map(show).collect::<Vec<_>>().join(" | ")
    };
    let choices = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
    match (&schema["enum"], &schema["type"], choices) {
        (Value::Array(values), ..) => either(values, Value::to_string),
        (_, Value::String(name), _) => match schema["items"]["type"].as_str() {
            Some(item) if name == "array" => format!("{item}[]"),
            _ => name.clone(),
        },
        (_, Value::Array(names), _) => either(names, |it| it.as_str().unwrap_or_default().into()),
        (.., Some(choices)) => either(choices, kind_of),
        _ => "any".to_owned(),
    }
}
