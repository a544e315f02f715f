//! A form of a schema that every agent takes as a tool's input.
//!
//! Model APIs want a plain object at the root, and some agents refuse a keyword that they do not
//! know. So any other root is put inside an object, and uncommon keywords move into the
//! description. The host still checks answers against the schema as it was given.

use serde_json::{Map, Value, json};

pub const WRAPPER_KEY: &str = "value";
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// Model APIs refuse these keywords at the root of a schema.
const NOT_PLAIN: [&str; 5] = ["anyOf", "allOf", "enum", "const", "$ref"];

/// Returns the object form, and whether the answer is under [`WRAPPER_KEY`] in it.
pub fn of(given: &Value) -> (Map<String, Value>, bool) {
    let lowered = lower(given);
    let is_object =
        lowered.get("type").map_or(lowered.get("properties").is_some(), |t| t == "object");
    // A map is wrapped, because one agent allows only named properties at the root.
    let is_map =
        lowered["additionalProperties"].is_object() || lowered["patternProperties"].is_object();
    let is_wrapped = !is_object || is_map || NOT_PLAIN.iter().any(|key| lowered.get(key).is_some());
    let mut form = lowered.clone();
    let id = given["$id"].as_str().unwrap_or_default().trim_end_matches('#');
    repoint(&mut form, &lowered, id, is_wrapped);
    let Value::Object(mut form) = form else { return (Map::new(), false) };
    if is_wrapped {
        let definitions = DEFINITIONS.map(|key| form.shift_remove_entry(key));
        let parts = [
            ("properties", json!({WRAPPER_KEY: form})),
            ("required", json!([WRAPPER_KEY])),
            ("additionalProperties", json!(false)),
        ];
        let parts = parts.map(|(key, value)| (key.to_owned(), value));
        form = parts.into_iter().chain(definitions.into_iter().flatten()).collect();
    }
    form.insert("type".to_owned(), json!("object"));
    form.entry("properties").or_insert(json!({}));
    (form, is_wrapped)
}

fn lower(schema: &Value) -> Value {
    let Some(given) = schema.as_object() else { return schema.clone() };
    let (mut kept, mut told) = (json!({}), Map::new());
    for (keyword, value) in given {
        let (name, value) = match (keyword.as_str(), value) {
            (
                "properties" | "patternProperties" | "$defs" | "definitions",
                Value::Object(named),
            ) => (
                keyword.as_str(),
                named.iter().map(|(name, one)| (name.clone(), lower(one))).collect(),
            ),
            ("allOf", Value::Array(all)) => ("allOf", all.iter().map(lower).collect()),
            // `oneOf` becomes `anyOf`, because branches that have lost keywords may overlap.
            ("anyOf" | "oneOf", Value::Array(all)) => ("anyOf", all.iter().map(lower).collect()),
            ("prefixItems" | "items", Value::Array(tuple)) => {
                told.insert("prefixItems".to_owned(), value.clone());
                let rest = ["items", "additionalItems"]
                    .map(|key| given.get(key).filter(|rest| rest.is_object()));
                let all: Vec<_> =
                    tuple.iter().chain(rest.into_iter().flatten()).map(lower).collect();
                ("items", if all.is_empty() { json!({}) } else { json!({"anyOf": all}) })
            }
            ("items", _) if given.contains_key("prefixItems") => continue,
            ("items" | "additionalProperties", _) => (keyword.as_str(), lower(value)),
            ("exclusiveMinimum" | "exclusiveMaximum", Value::Number(_))
            | (
                "type" | "enum" | "const" | "$ref" | "title" | "description" | "required"
                | "minimum" | "maximum" | "multipleOf" | "minLength" | "maxLength" | "minItems"
                | "maxItems" | "uniqueItems" | "minProperties" | "maxProperties",
                _,
            ) => (keyword.as_str(), value.clone()),
            _ if keyword.starts_with('$') => continue,
            _ => {
                told.insert(keyword.clone(), value.clone());
                continue;
            }
        };
        kept[name] = value;
    }
    if !told.is_empty() {
        let description = kept["description"].as_str().map(|text| format!("{text} "));
        kept["description"] =
            json!(format!("{}Also: {}", description.unwrap_or_default(), json!(told)));
    }
    // Infer `type` from `const` or `enum`, because one agent treats an untyped value as a string.
    let listed =
        given.get("const").into_iter().chain(schema["enum"].as_array().into_iter().flatten());
    let mut types: Vec<_> = listed.map(type_of).collect();
    types.sort_unstable();
    types.dedup();
    match types[..] {
        _ if given.contains_key("type") => {}
        [] => {}
        [only] => kept["type"] = json!(only),
        _ => kept["type"] = json!(types),
    }
    kept
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Keeps each `$ref` pointing at the same part of `root`, or drops it if that part is gone.
fn repoint(schema: &mut Value, root: &Value, id: &str, is_wrapped: bool) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::String(target)) = keywords.shift_remove("$ref") {
        let local = target.strip_prefix(id).unwrap_or(&target);
        let pointer = if local.is_empty() { Some("") } else { local.strip_prefix('#') };
        if let Some(pointer) = pointer.filter(|pointer| root.pointer(pointer).is_some()) {
            let is_definition =
                pointer.split('/').nth(1).is_some_and(|key| DEFINITIONS.contains(&key));
            let start = if is_wrapped && !is_definition { "#/properties/value" } else { "#" };
            keywords.insert("$ref".to_owned(), json!(format!("{start}{pointer}")));
        }
    }
    for (keyword, value) in keywords {
        let children: Vec<_> = match (keyword.as_str(), value) {
            ("items" | "additionalProperties", child) => vec![child],
            ("anyOf" | "allOf", Value::Array(all)) => all.iter_mut().collect(),
            (
                "properties" | "patternProperties" | "$defs" | "definitions",
                Value::Object(named),
            ) => named.values_mut().collect(),
            _ => Vec::new(),
        };
        children.into_iter().for_each(|child| repoint(child, root, id, is_wrapped));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(schema: Value, is_wrapped: bool, valid: Value, invalid: Value) {
        let (form, wrapped) = of(&schema);
        assert_eq!((&form["type"], wrapped), (&json!("object"), is_wrapped));
        let validator = jsonschema::draft7::new(&Value::Object(form)).unwrap();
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
            json!({"type": "object", "oneOf": [{"required": ["a"]}]}),
            true,
            json!({"a": 1}),
            json!({}),
        );
        check(
            json!({"type": "object", "additionalProperties": {"const": 1}}),
            true,
            json!({"a": 1}),
            json!({"a": 2}),
        );
    }

    #[test]
    fn refs_keep_their_targets() {
        let nested = json!({"type": "array", "items": {"$ref": "#"}});
        check(nested, true, json!([[], [[]]]), json!([[1]]));
        let named = json!({
            "$id": "urn:list",
            "items": {"$ref": "urn:list#/$defs/n"},
            "$defs": {"n": {"properties": {"enum": {"$ref": "#/not"}}, "const": {"$ref": "#"}}},
            "not": {"type": "string"},
        });
        check(named, true, json!([{"$ref": "#"}]), json!([2]));
    }

    #[test]
    fn uncommon_keywords_are_told_and_not_kept() {
        let pair =
            json!({"type": "array", "prefixItems": [{"const": 1}], "items": false, "x-order": 2});
        let (form, _) = of(&pair);
        let expected = json!({
            "type": "array",
            "items": {"anyOf": [{"const": 1, "type": "number"}]},
            "description": r#"Also: {"prefixItems":[{"const":1}],"x-order":2}"#,
        });
        assert_eq!(form["properties"]["value"], expected);
    }
}
