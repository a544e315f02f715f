//! Finds the schemas that plainly no value can match, so that no agent is paid to try.
//!
//! It looks only at what an answer cannot leave out: the root, required keys, and the items of an
//! array that may not be empty. Any doubt counts in the schema's favour.

use jsonschema::Draft;
use serde_json::Value;

/// The search gives up at these limits, as it must for a recursive schema or one with many unions.
const MOST_STEPS: usize = 2000;
const MOST_DEPTH: usize = 32;
/// Past this, a float cannot tell one integer from the next.
const MOST_EXACT: f64 = (1u64 << 52) as f64;
const TYPES: [&str; 7] = ["object", "array", "string", "integer", "number", "boolean", "null"];

/// Why nothing matches a schema that compiles under `draft`, if that is plain.
pub fn reason(schema: &Value, draft: Draft) -> Option<String> {
    // Give up on nested ids and drafts, which can change what a `$ref` or a keyword means.
    let mut parts = schema.as_object()?.values();
    if parts.any(|part| has_keyword(part, &["$id", "id", "$schema"])) {
        return None;
    }
    Search { root: schema, draft, steps: 0 }.conflict(&[], &[schema], "", 0)
}

struct Search<'a> {
    root: &'a Value,
    draft: Draft,
    steps: usize,
}

impl<'a> Search<'a> {
    /// Says why the value at `path` in the answer cannot match all the schemas in `known` and
    /// `added`. Only the unions in `added` are tried, since a caller is already trying those in
    /// `known`.
    fn conflict(
        &mut self,
        known: &[&'a Value],
        added: &[&'a Value],
        path: &str,
        depth: usize,
    ) -> Option<String> {
        if depth > MOST_DEPTH || self.steps > MOST_STEPS {
            return None;
        }
        let mut all = known.to_vec();
        added.iter().for_each(|schema| self.gather(schema, &mut all, depth));
        if all.iter().any(|schema| allows_nothing(schema)) {
            return Some(at(path, "a value is required, and none is allowed"));
        }
        if let Some(problem) = self.conflict_of_choices(&all) {
            return Some(at(path, problem));
        }
        let types = TYPES.into_iter().filter(|name| all.iter().all(|s| allows_type(s, name)));
        let of_types: Option<Vec<_>> =
            types.map(|name| self.conflict_of_type(&all, name, path, depth)).collect();
        if let Some(problems) = of_types {
            let no_type = || at(path, "no value has each `type` that is asked for");
            return Some(problems.into_iter().next().unwrap_or_else(no_type));
        }
        let unions = all[known.len()..].iter().flat_map(|s| [&s["anyOf"], &s["oneOf"]]);
        unions.filter_map(Value::as_array).find_map(|branches| {
            let problems = branches.iter().map(|one| self.conflict(&all, &[one], path, depth + 1));
            problems.collect::<Option<Vec<_>>>()?.into_iter().next()
        })
    }

    /// Adds the schema, and those that `$ref` and `allOf` apply to the same value.
    fn gather(&mut self, schema: &'a Value, all: &mut Vec<&'a Value>, depth: usize) {
        self.steps += 1;
        if depth > MOST_DEPTH || self.steps > MOST_STEPS {
            return;
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let pointer = reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'));
            if let Some(target) = pointer.and_then(|pointer| self.root.pointer(pointer)) {
                self.gather(target, all, depth + 1);
            }
            // The older drafts ignore what stands beside a `$ref`.
            if !matches!(self.draft, Draft::Draft201909 | Draft::Draft202012) {
                return;
            }
        }
        all.push(schema);
        for part in schema["allOf"].as_array().into_iter().flatten() {
            self.gather(part, all, depth + 1);
        }
    }

    /// Tries each value of a `const` or an `enum`.
    fn conflict_of_choices(&self, all: &[&Value]) -> Option<&'static str> {
        let (choices, problem) = all.iter().find_map(|schema| {
            let constant = schema.get("const").filter(|_| self.draft != Draft::Draft4);
            match (constant, schema["enum"].as_array()) {
                (Some(only), _) => {
                    Some((std::slice::from_ref(only), "its `const` breaks its other rules"))
                }
                (_, Some(none)) if none.is_empty() => Some((&[][..], "its `enum` is empty")),
                (_, listed) => Some((listed?, "each value of its `enum` breaks its other rules")),
            }
        })?;
        let options = jsonschema::options().offline().should_validate_formats(false);
        let options = options.with_draft(self.draft);
        let validators: Vec<_> = all
            .iter()
            .filter(|schema| !has_keyword(schema, &["$ref", "$dynamicRef", "$recursiveRef"]))
            .filter_map(|schema| options.build(schema).ok())
            .collect();
        let fits = |choice: &Value| validators.iter().all(|validator| validator.is_valid(choice));
        (!choices.iter().any(fits)).then_some(problem)
    }

    fn conflict_of_type(
        &mut self,
        all: &[&'a Value],
        name: &str,
        path: &str,
        depth: usize,
    ) -> Option<String> {
        let crossed = |least: &str, most: &str| {
            (highest(all, least) > lowest(all, most))
                .then(|| at(path, &format!("`{least}` is above `{most}`")))
        };
        match name {
            "object" => crossed("minProperties", "maxProperties")
                .or_else(|| self.conflict_of_keys(all, path, depth)),
            "array" => crossed("minItems", "maxItems").or_else(|| {
                let uniform = all.iter().filter(|schema| schema.get("prefixItems").is_none());
                let items = uniform.filter_map(|schema| schema.get("items"));
                let items: Vec<_> = items.filter(|items| !items.is_array()).collect();
                (highest(all, "minItems") >= 1.0)
                    .then(|| self.conflict(&[], &items, &format!("{path}/0"), depth + 1))?
            }),
            "string" => crossed("minLength", "maxLength"),
            "integer" | "number" => (!has_number(all, name == "integer"))
                .then(|| at(path, &format!("no {name} lies between its minimum and its maximum"))),
            _ => None,
        }
    }

    fn conflict_of_keys(&mut self, all: &[&'a Value], path: &str, depth: usize) -> Option<String> {
        let required = all.iter().filter_map(|schema| schema["required"].as_array()).flatten();
        let mut required: Vec<_> = required.filter_map(Value::as_str).collect();
        required.sort_unstable();
        required.dedup();
        if required.len() as f64 > lowest(all, "maxProperties") {
            return Some(at(path, "it requires more keys than `maxProperties` allows"));
        }
        required.into_iter().find_map(|key| {
            let rules: Vec<_> = all.iter().filter_map(|schema| rule_for(schema, key)).collect();
            if rules.iter().any(|rule| allows_nothing(rule)) {
                let key = Value::from(key);
                return Some(at(path, &format!("the key {key} is required, and is not allowed")));
            }
            self.conflict(&[], &rules, &format!("{path}/{key}"), depth + 1)
        })
    }
}

fn at(path: &str, problem: &str) -> String {
    format!("at {}, {problem}", if path.is_empty() { "the root" } else { path })
}

/// Whether any of `keywords` has a string value, at any depth. This skips properties with the same
/// name, since their values are schemas and not strings.
fn has_keyword(value: &Value, keywords: &[&str]) -> bool {
    match value {
        Value::Object(fields) => fields.iter().any(|(key, inner)| {
            inner.is_string() && keywords.contains(&key.as_str()) || has_keyword(inner, keywords)
        }),
        Value::Array(items) => items.iter().any(|item| has_keyword(item, keywords)),
        _ => false,
    }
}

fn allows_nothing(schema: &Value) -> bool {
    let excluded = &schema["not"];
    *schema == false || *excluded == true || excluded.as_object().is_some_and(|all| all.is_empty())
}

fn allows_type(schema: &Value, name: &str) -> bool {
    let covers = |allowed: &Value| allowed == name || allowed == "number" && name == "integer";
    match &schema["type"] {
        Value::Null => true,
        Value::Array(allowed) => allowed.iter().any(covers),
        allowed => covers(allowed),
    }
}

/// The schema that the value of `key` must match. `additionalProperties` is used only if there is
/// no `patternProperties` that might cover the key.
fn rule_for<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    let has_patterns = schema.get("patternProperties").is_some();
    schema["properties"].get(key).or(schema.get("additionalProperties").filter(|_| !has_patterns))
}

fn has_number(all: &[&Value], is_integer: bool) -> bool {
    let (least, most) = (highest(all, "minimum"), lowest(all, "maximum"));
    let (above, below) = (highest(all, "exclusiveMinimum"), lowest(all, "exclusiveMaximum"));
    match is_integer {
        true => least.ceil().max(above.floor() + 1.0) <= most.floor().min(below.ceil() - 1.0),
        false => least <= most && least < below && above < most && above < below,
    }
}

fn bounds(all: &[&Value], keyword: &str) -> impl Iterator<Item = f64> {
    let given = all.iter().filter_map(move |schema| schema[keyword].as_f64());
    given.filter(|bound| bound.abs() < MOST_EXACT)
}

fn highest(all: &[&Value], keyword: &str) -> f64 {
    bounds(all, keyword).fold(f64::NEG_INFINITY, f64::max)
}

fn lowest(all: &[&Value], keyword: &str) -> f64 {
    bounds(all, keyword).fold(f64::INFINITY, f64::min)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::worker::compile;

    fn why(schema: &Value) -> Option<String> {
        reason(schema, compile(schema).unwrap().draft())
    }

    fn requiring(rule: Value) -> Value {
        json!({"type": "object", "properties": {"a": rule}, "required": ["a"]})
    }

    #[test]
    fn a_plain_conflict_is_named_at_the_root_and_under_a_required_key() {
        let closed = json!({"type": "object", "additionalProperties": false});
        for (schema, expected) in [
            (json!({"type": "object", "required": ["b"], "additionalProperties": false}), "\"b\""),
            (json!({"allOf": [closed, {"required": ["b"]}]}), "\"b\" is required"),
            (json!({"type": "object", "required": ["b"], "maxProperties": 0}), "more keys"),
            (json!({"enum": []}), "`enum` is empty"),
            (json!({"type": "integer", "enum": ["1", 1.5]}), "each value of its `enum`"),
            (json!({"type": "string", "const": 1}), "`const`"),
            (json!({"const": "long", "maxLength": 2}), "`const`"),
            (json!({"type": "number", "minimum": 2, "maximum": 1}), "lies between"),
            (json!({"type": "number", "exclusiveMinimum": 1, "maximum": 1}), "lies between"),
            (json!({"type": "integer", "minimum": 0.2, "maximum": 0.8}), "no integer"),
            (json!({"type": "string", "minLength": 2, "maxLength": 1}), "`minLength` is above"),
            (json!({"type": "array", "minItems": 2, "maxItems": 1}), "`minItems` is above"),
            (json!({"type": "array", "minItems": 1, "items": {"enum": []}}), "/0, its `enum`"),
            (json!({"allOf": [{"type": "string"}, {"type": "null"}]}), "each `type`"),
            (json!({"type": "string", "anyOf": [{"const": 1}, false]}), "`const`"),
            (json!({"not": {}}), "allowed"),
        ] {
            for schema in [requiring(schema.clone()), schema] {
                let found = why(&schema).unwrap_or_default();
                assert!(found.contains(expected), "{schema}: {found}");
            }
        }
    }

    #[test]
    fn a_conflict_is_followed_through_a_ref_and_has_its_path() {
        let mut schema = requiring(requiring(json!({"$ref": "#/$defs/none"})));
        schema["$defs"] = json!({"none": {"enum": []}});
        assert_eq!(why(&schema).unwrap(), "at /a/a, its `enum` is empty");
    }

    #[test]
    fn a_schema_that_some_value_matches_is_never_refused() {
        let draft = |number| format!("http://json-schema.org/draft-0{number}/schema#");
        for (schema, value) in [
            (json!({"required": ["a"], "additionalProperties": false}), json!("no object")),
            (json!({"minimum": 2, "maximum": 1}), json!(null)),
            (json!({"type": ["string", "null"], "minLength": 2, "maxLength": 1}), json!(null)),
            (json!({"type": "object", "properties": {"a": {"enum": []}}}), json!({})),
            (json!({"type": "array", "items": false}), json!([])),
            (
                json!({"type": "array", "minItems": 1, "prefixItems": [{}], "items": false}),
                json!([1]),
            ),
            (json!({"type": "array", "minItems": 1, "items": [{}]}), json!([1])),
            (json!({"type": "integer", "const": 1.0}), json!(1)),
            (json!({"type": "string", "enum": [1, "a"], "format": "email"}), json!("a")),
            (json!({"type": "number", "minimum": 0.2, "maximum": 0.2}), json!(0.2)),
            (json!({"type": "integer", "exclusiveMinimum": -1, "exclusiveMaximum": 1}), json!(0)),
            (json!({"allOf": [{"type": "number"}, {"type": "integer"}]}), json!(1)),
            (json!({"oneOf": [{"enum": []}, {"type": "null"}]}), json!(null)),
            (json!({"not": {"enum": []}}), json!(1)),
            (requiring(json!({"anyOf": [{"$ref": "#"}, {"type": "null"}]})), json!({"a": null})),
            (json!({"$schema": draft(4), "type": "string", "const": 1}), json!("a")),
            (
                json!({"$schema": draft(7), "$ref": "#/definitions/a", "enum": [], "definitions": {"a": {}}}),
                json!(1),
            ),
            (
                json!({"type": "object", "required": ["ab"], "patternProperties": {"^a": {}}, "additionalProperties": false}),
                json!({"ab": 1}),
            ),
            (
                json!({"type": "integer", "exclusiveMinimum": 1u64 << 60, "exclusiveMaximum": (1u64 << 60) + 2}),
                json!((1u64 << 60) + 1),
            ),
        ] {
            assert!(compile(&schema).unwrap().is_valid(&value), "{schema}");
            assert_eq!(why(&schema), None, "{schema}");
        }
    }
}
