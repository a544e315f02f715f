//! Mends scalars of the wrong type, such as `"3"` for 3, wherever the validator points at one.

use jsonschema::error::{TypeKind, ValidationErrorKind};
use jsonschema::{JsonType, ValidationError, Validator};
use serde_json::Value;

/// Changes `value` only if that makes it valid.
pub fn coerce(validator: &Validator, value: &mut Value) -> bool {
    let mut mended = value.clone();
    for (path, replacement) in validator.iter_errors(value).flat_map(|error| mends(&error)) {
        if let Some(slot) = mended.pointer_mut(&path) {
            *slot = replacement;
        }
    }
    let is_valid = validator.is_valid(&mended);
    if is_valid {
        *value = mended;
    }
    is_valid
}

/// The JSON pointers and replacement values that would clear an error. The list is empty if no
/// conversion helps.
fn mends(error: &ValidationError) -> Vec<(String, Value)> {
    match error.kind() {
        ValidationErrorKind::Type { kind } => {
            let converted = match kind {
                TypeKind::Single(wanted) => convert(error.instance(), *wanted),
                TypeKind::Multiple(any) => any.iter().find_map(|to| convert(error.instance(), to)),
            };
            converted.map(|value| (error.instance_path().to_string(), value)).into_iter().collect()
        }
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let mut branches =
                context.iter().map(|errors| errors.iter().map(mends).collect::<Vec<_>>());
            branches.find(|all| !all.iter().any(Vec::is_empty)).unwrap_or_default().concat()
        }
        _ => Vec::new(),
    }
}

fn convert(value: &Value, to: JsonType) -> Option<Value> {
    match (value, to) {
        (Value::Number(_) | Value::Bool(_), JsonType::String) => Some(value.to_string().into()),
        (Value::String(text), _) => {
            let parsed: Value = serde_json::from_str(text).ok()?;
            let fits = match to {
                JsonType::Integer => parsed.as_f64().is_some_and(|number| number.fract() == 0.0),
                JsonType::Number => parsed.is_number(),
                JsonType::Boolean => parsed.is_boolean(),
                JsonType::Null => parsed.is_null(),
                JsonType::String | JsonType::Array | JsonType::Object => false,
            };
            fits.then_some(parsed)
        }
        _ => None,
    }
}
