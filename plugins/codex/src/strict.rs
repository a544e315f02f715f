//! OpenAI's strict form of a schema: every object is closed and requires all of its properties.
//!
//! An optional property becomes one that may be null, and such nulls are taken out of the answer.
//! Constraints that the form lacks are dropped here, and the host still checks them.

use serde_json::{Map, Value, json};

const KEPT: [&str; 12] = [
    "type",
    "enum",
    "const",
    "description",
    "$ref",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
];
/// The limit on following `$ref`s, which may form a loop that never descends into the value.
const MOST_HOPS: usize = 16;

/// Converts a schema to the strict form. Returns `None` if that form cannot express it, as with a
/// map.
pub fn form_of(schema: &Value) -> Option<Value> {
    let given = schema.as_object()?;
    let has = |key: &str| given.contains_key(key);
    let is_open = given.get("additionalProperties").is_some_and(|more| more != false);
    if is_open || ["allOf", "patternProperties"].into_iter().any(has) {
        return None;
    }
    if let Some(reference) = given.get("$ref") {
        return Some(json!({"$ref": reference}));
    }
    let kept = given.iter().filter(|(key, _)| KEPT.contains(&key.as_str()));
    let mut strict = Value::Object(kept.map(|(key, value)| (key.clone(), value.clone())).collect());
    for key in ["$defs", "definitions"].into_iter().filter(|key| has(key)) {
        strict[key] = each(&schema[key], |_, definition| form_of(definition))?;
    }
    if let Some(branches) = branches(schema) {
        strict["anyOf"] = branches.iter().map(form_of).collect::<Option<_>>()?;
    } else if allows(schema, "object") || has("properties") {
        // With no properties it is free-form, and closing it would leave only `{}`.
        given.get("properties").filter(|properties| **properties != json!({}))?;
        strict["properties"] = each(&schema["properties"], |name, property| {
            let form = form_of(property)?;
            Some(if is_required(schema, name) {
                form
            } else {
                json!({"anyOf": [form, {"type": "null"}]})
            })
        })?;
        strict["required"] = schema["properties"].as_object()?.keys().cloned().collect();
        strict["additionalProperties"] = json!(false);
        strict.as_object_mut()?.entry("type").or_insert("object".into());
    } else if !["type", "enum", "const"].into_iter().any(has) {
        return None;
    }
    if allows(schema, "array") {
        strict["items"] = form_of(&schema["items"])?;
    }
    Some(strict)
}

/// Removes the nulls that `form_of` made the model write for optional properties.
pub fn drop_added_nulls(root: &Value, value: &mut Value) {
    drop_within(root, &[root], value);
}

/// `schemas` are those that `value` may be meant to match.
fn drop_within(root: &Value, schemas: &[&Value], value: &mut Value) {
    let mut schemas = alternatives(root, schemas.to_vec());
    match value {
        Value::Array(items) => {
            let schemas: Vec<_> = schemas.iter().map(|schema| &schema["items"]).collect();
            items.iter_mut().for_each(|item| drop_within(root, &schemas, item));
        }
        Value::Object(fields) => {
            schemas
                .retain(|schema| fields.keys().all(|name| !schema["properties"][name].is_null()));
            fields.retain(|name, field| {
                let properties: Vec<_> = schemas.iter().map(|s| &s["properties"][name]).collect();
                drop_within(root, &properties, field);
                !field.is_null()
                    || schemas.iter().all(|schema| is_required(schema, name))
                    || alternatives(root, properties).iter().any(|schema| allows(schema, "null"))
            });
        }
        _ => {}
    }
}

/// Follows `$ref`s and opens unions.
fn alternatives<'a>(root: &'a Value, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
    for _ in 0..MOST_HOPS {
        let mut next: Vec<&Value> = Vec::new();
        for schema in schemas {
            let target = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
            match branches(schema) {
                Some(branches) => next.extend(branches),
                None => next.push(target.unwrap_or(schema)),
            }
        }
        next.sort_by_key(|schema| std::ptr::from_ref(*schema));
        next.dedup_by_key(|schema| std::ptr::from_ref(*schema));
        schemas = next;
    }
    schemas
}

fn each(map: &Value, convert: impl Fn(&str, &Value) -> Option<Value>) -> Option<Value> {
    let converted =
        map.as_object()?.iter().map(|(key, item)| Some((key.clone(), convert(key, item)?)));
    converted.collect::<Option<Map<_, _>>>().map(Value::Object)
}

fn branches(schema: &Value) -> Option<&Vec<Value>> {
    schema["anyOf"].as_array().or(schema["oneOf"].as_array())
}

fn allows(schema: &Value, kind: &str) -> bool {
    schema["type"] == kind || lists(&schema["type"], kind)
}

fn is_required(schema: &Value, name: &str) -> bool {
    lists(&schema["required"], name)
}

fn lists(list: &Value, item: &str) -> bool {
    list.as_array().is_some_and(|all| all.iter().any(|listed| listed == item))
}
