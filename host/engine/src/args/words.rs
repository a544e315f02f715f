//! Reads the `KEY=VALUE` words of a command line as the types that `meta.args` gives their keys.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::completion::Branches;
use super::{Refusal, types_of};

const COMMAS: &str = r#"commas do not separate its items, so repeat --arg for each item. For one item with a comma in it, give a JSON list, as in '["a,b"]'"#;

/// Applies the words to `args`, replacing the values of their keys. An array's key may be repeated,
/// once for each item.
pub fn lay_over(
    args: Option<Value>,
    words: &[(String, String)],
    schema: Option<&Value>,
) -> Result<Option<Value>, Refusal> {
    let mut fields = match args {
        _ if words.is_empty() => return Ok(args),
        None | Some(Value::Null) => Map::new(),
        Some(Value::Object(fields)) => fields,
        Some(_) => return Err(Refusal::new(&[], "--arg can add only to args that are an object")),
    };
    let (root, mut seen) = (schema.unwrap_or(&Value::Null), HashSet::new());
    let whole = Branches::of(root, &[root], &[]);
    for (key, text) in words {
        let branches = whole.of_key(root, key);
        if let Err(error) = text.parse::<Value>()
            && allows(&branches, "array")
            && text.trim_start().starts_with('[')
            && text.trim_end().ends_with(']')
        {
            let problem = format!("it starts as a list, but is not JSON: {error}");
            return Err(Refusal::new(std::slice::from_ref(key), &problem));
        }
        let is_first = seen.insert(key);
        let value = match read(text, &branches) {
            Value::Array(items) => Value::Array(items),
            value if !allows(&branches, "array") => value,
            value if is_first && (!value.is_string() || allows(&branches, "string")) => value,
            _ => {
                let item = read(text, &branches.inside(root, |it| it.get("items")));
                let is_alone = || words.iter().filter(|(other, _)| other == key).count() == 1;
                if item.is_string() && text.contains(',') && is_alone() {
                    return Err(Refusal::new(std::slice::from_ref(key), COMMAS));
                }
                Value::Array(vec![item])
            }
        };
        match (fields.get_mut(key), value) {
            (_, value) if is_first => drop(fields.insert(key.clone(), value)),
            (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
            (Some(first), Value::Array(more)) => {
                *first = [first.take()].into_iter().chain(more).collect();
            }
            _ => return Err(Refusal::new(std::slice::from_ref(key), "--arg gives it twice")),
        }
    }
    Ok(Some(fields.into()))
}

/// Parses the text as JSON if the schema accepts the resulting value, and otherwise keeps it as a
/// string. Where the schema also accepts a string, only an array, an object or a listed value is
/// parsed, so that a revision such as `1234567` stays a string.
fn read(text: &str, branches: &Branches) -> Value {
    let is_listed = |value: &Value| {
        let lists = branches.possible.iter().filter_map(|schema| schema["enum"].as_array());
        lists
            .flatten()
            .chain(branches.possible.iter().filter_map(|it| it.get("const")))
            .any(|it| it == value)
    };
    let is_taken = |value: &Value| match value {
        Value::Array(_) => allows(branches, "array"),
        Value::Object(_) => allows(branches, "object"),
        Value::String(_) => false,
        _ if is_listed(value) => true,
        _ if allows(branches, "string") => false,
        Value::Number(_) => allows(branches, "number") || allows(branches, "integer"),
        Value::Bool(_) => allows(branches, "boolean"),
        Value::Null => allows(branches, "null"),
    };
    text.parse().ok().filter(is_taken).unwrap_or_else(|| text.into())
}

fn allows(branches: &Branches, kind: &str) -> bool {
    let is_implied = |schema: &Value| match kind {
        "object" => schema.get("properties").is_some(),
        "array" => schema.get("items").is_some(),
        _ => false,
    };
    branches.possible.iter().any(|it| is_implied(it) || types_of(it).any(|name| name == kind))
}
