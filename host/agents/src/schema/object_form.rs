//! Model APIs take only a plain object as a tool's input, so any other schema is put inside one.

use serde_json::{Map, Value, json};

pub const WRAPPER_KEY: &str = "value";
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// The APIs refuse these at the root.
const NOT_PLAIN: [&str; 8] = ["anyOf", "oneOf", "allOf", "not", "if", "enum", "const", "$ref"];
const DATA: [&str; 4] = ["const", "enum", "default", "examples"];
/// Their keys are names, and their values are schemas.
const MAPS: [&str; 6] =
    ["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"];

/// Returns the object form, and whether the answer is under [`WRAPPER_KEY`] in it.
pub fn of(mut schema: Map<String, Value>) -> (Map<String, Value>, bool) {
    let is_object = schema.get("type").map_or(schema.contains_key("properties"), |t| t == "object");
    let is_wrapped = !is_object || NOT_PLAIN.iter().any(|key| schema.contains_key(*key));
    schema.shift_remove("$schema");
    let id = schema.shift_remove("$id");
    repoint(&mut schema, id.as_ref().and_then(Value::as_str).unwrap_or_default(), is_wrapped);
    if is_wrapped {
        let definitions = DEFINITIONS.map(|key| schema.shift_remove_entry(key));
        let parts = [
            ("properties", json!({WRAPPER_KEY: schema})),
            ("required", json!([WRAPPER_KEY])),
            ("additionalProperties", json!(false)),
        ];
        let parts = parts.map(|(key, value)| (key.to_owned(), value));
        schema = parts.into_iter().chain(definitions.into_iter().flatten()).collect();
    }
    schema.insert("type".to_owned(), json!("object"));
    schema.entry("properties").or_insert(json!({}));
    (schema, is_wrapped)
}

/// Keeps each `$ref` pointing at the same part, once the root has lost its id and perhaps its place.
fn repoint(schema: &mut Map<String, Value>, id: &str, is_wrapped: bool) {
    for (keyword, value) in schema {
        let children: Vec<&mut Value> = match value {
            _ if DATA.contains(&keyword.as_str()) => continue,
            Value::String(target) if keyword == "$ref" => {
                let local = target.strip_prefix(id.trim_end_matches('#')).unwrap_or(target);
                let pointer = if local.is_empty() { Some("") } else { local.strip_prefix('#') };
                let Some(pointer) = pointer else { continue };
                let first = pointer.split('/').nth(1);
                let has_moved =
                    pointer.is_empty() || first.is_some_and(|key| !DEFINITIONS.contains(&key));
                let root = if is_wrapped && has_moved { "#/properties/value" } else { "#" };
                *target = format!("{root}{pointer}");
                continue;
            }
            Value::Object(named) if MAPS.contains(&keyword.as_str()) => {
                named.values_mut().collect()
            }
            Value::Object(child) => {
                repoint(child, id, is_wrapped);
                continue;
            }
            Value::Array(list) => list.iter_mut().collect(),
            _ => continue,
        };
        for child in children.into_iter().filter_map(Value::as_object_mut) {
            repoint(child, id, is_wrapped);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(schema: Value, is_wrapped: bool, valid: Value, invalid: Value) {
        let (form, wrapped) = of(schema.as_object().unwrap().clone());
        assert_eq!((&form["type"], wrapped), (&json!("object"), is_wrapped));
        let validator = jsonschema::validator_for(&Value::Object(form)).unwrap();
        let input = |answer| if is_wrapped { json!({"value": answer}) } else { answer };
        assert!(validator.is_valid(&input(valid)));
        assert!(!validator.is_valid(&input(invalid)));
    }

    #[test]
    fn only_a_plain_object_is_left_at_the_root() {
        check(
            json!({"properties": {"n": {"type": "integer"}}}),
            false,
            json!({}),
            json!({"n": ""}),
        );
        check(json!({"type": ["object", "null"]}), true, json!(null), json!(1));
        check(
            json!({"type": "object", "anyOf": [{"required": ["a"]}]}),
            true,
            json!({"a": 1}),
            json!({}),
        );
    }

    #[test]
    fn refs_keep_their_targets() {
        let nested = json!({"type": "array", "items": {"$ref": "#"}});
        check(nested, true, json!([[], [[]]]), json!([[1]]));
        let pair = json!({
            "$id": "urn:pair",
            "prefixItems": [{"$ref": "urn:pair#/$defs/n"}, {"$ref": "#/prefixItems/0"}],
            "$defs": {"n": {"properties": {"enum": {"$ref": "#"}}, "const": {"$ref": "#"}}},
        });
        check(pair, true, json!([{"$ref": "#"}, {"$ref": "#"}]), json!([{"$ref": "#"}, 2]));
    }
}
