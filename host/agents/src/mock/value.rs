//! Makes up a simple value that satisfies a schema.

use serde_json::{Map, Value, json};

/// These bound the work on a schema that recurses or fans out.
const MOST_DEPTH: usize = 48;
/// A step is one schema, or 16 bytes of text.
const MOST_STEPS: usize = 20_000;
const MOST_STRING_CHARS: usize = 4096;

pub fn from_schema(root: &Value) -> Value {
    Maker { root, steps: 0, refs: Vec::new() }.make(root, "value", 0)
}

struct Maker<'a> {
    root: &'a Value,
    steps: usize,
    /// The `$ref`s that are being followed.
    refs: Vec<&'a str>,
}

impl<'a> Maker<'a> {
    fn make(&mut self, schema: &'a Value, name: &str, depth: usize) -> Value {
        self.steps += 1 + name.len() / 16;
        if depth > MOST_DEPTH || self.steps > MOST_STEPS {
            return Value::Null;
        }
        let value = self.make_within_bounds(schema, name, depth);
        self.steps += value.as_str().map_or(0, str::len) / 16;
        value
    }

    fn copy(&mut self, given: &Value) -> Value {
        if self.steps > MOST_STEPS {
            return Value::Null;
        }
        self.steps += given.to_string().len() / 16;
        given.clone()
    }

    fn make_within_bounds(&mut self, schema: &'a Value, name: &str, depth: usize) -> Value {
        let first_choice = schema["enum"].as_array().and_then(|choices| choices.first());
        let suggested = schema.get("default").or(items(&schema["examples"]).next());
        if let Some(given) = schema.get("const").or(first_choice).or(suggested) {
            return self.copy(given);
        }

        let mut parts = Vec::new();
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|path| self.root.pointer(path));
            self.refs.push(reference);
            parts.extend(target.map(|target| self.make(target, name, depth + 1)));
            self.refs.pop();
        }
        let branches = ["anyOf", "oneOf"].map(|keyword| self.branch(&schema[keyword]));
        for branch in branches.into_iter().flatten().chain(items(&schema["allOf"])) {
            parts.push(self.make(branch, name, depth + 1));
        }
        parts.extend(self.by_type(schema, name, depth + 1));
        let merged = parts.into_iter().reduce(merge);
        merged.unwrap_or_else(|| string(schema, name))
    }

    /// Inside a recursion, only what is required is made, so that it ends.
    fn is_recursing(&self) -> bool {
        self.refs
            .iter()
            .enumerate()
            .any(|(index, reference)| self.refs[..index].contains(reference))
    }

    fn branch(&self, branches: &'a Value) -> Option<&'a Value> {
        let ends_here = |branch: &&Value| self.is_recursing() && branch.get("$ref").is_none();
        items(branches).find(ends_here).or(items(branches).next())
    }

    fn by_type(&mut self, schema: &'a Value, name: &str, depth: usize) -> Option<Value> {
        let listed = items(&schema["type"]).filter_map(Value::as_str);
        let kind = schema["type"].as_str().or(listed.min_by_key(|kind| *kind == "null"));
        let implied = [("properties", "object"), ("required", "object"), ("items", "array")];
        let implied = implied.into_iter().find(|(keyword, _)| schema.get(keyword).is_some());
        Some(match kind.or(implied.map(|(_, kind)| kind))? {
            "object" => self.object(schema, depth),
            "array" => self.array(schema, name, depth),
            "integer" => number(schema, true),
            "number" => number(schema, false),
            "boolean" => json!(true),
            "null" => Value::Null,
            _ => string(schema, name),
        })
    }

    fn object(&mut self, schema: &'a Value, depth: usize) -> Value {
        let optional = schema["properties"].as_object().filter(|_| !self.is_recursing());
        let names = optional.into_iter().flat_map(Map::keys).map(String::as_str);
        let mut fields = Map::new();
        for name in names.chain(items(&schema["required"]).filter_map(Value::as_str)) {
            if self.steps <= MOST_STEPS && !fields.contains_key(name) {
                let field =
                    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                fields.insert(name.to_owned(), self.make(field, name, depth));
            }
        }
        Value::Object(fields)
    }

    fn array(&mut self, schema: &'a Value, name: &str, depth: usize) -> Value {
        let tuple: Vec<_> = items(&schema["prefixItems"]).chain(items(&schema["items"])).collect();
        let usual = tuple.len().max(usize::from(!self.is_recursing()));
        let room = MOST_STEPS.saturating_sub(self.steps);
        let length = count(schema, "minItems").unwrap_or(0).max(usual).min(room);
        let item = &schema["items"];
        let distinct = item["enum"].as_array().filter(|_| schema["uniqueItems"] == true);
        let made = (0..length.min(count(schema, "maxItems").unwrap_or(length))).map(|index| {
            let item = tuple.get(index).copied().unwrap_or(item);
            match distinct.and_then(|choices| choices.get(index)) {
                Some(choice) => self.copy(choice),
                None => self.make(item, &format!("{name:.64}-{}", index + 1), depth),
            }
        });
        made.collect()
    }
}

fn merge(mut first: Value, second: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut first, second) {
        for (name, value) in more {
            fields.entry(name).or_insert(value);
        }
    }
    first
}

fn string(schema: &Value, name: &str) -> Value {
    let text = match schema["format"].as_str() {
        Some("uri") => "https://example.com/mock".to_owned(),
        Some("email") => "mock@example.com".to_owned(),
        Some("date") => "2000-01-01".to_owned(),
        Some("date-time") => "2000-01-01T00:00:00Z".to_owned(),
        _ => format!("mock-{name}"),
    };
    let length = text.chars().count().max(count(schema, "minLength").unwrap_or(0));
    let length = length.min(count(schema, "maxLength").unwrap_or(length)).min(MOST_STRING_CHARS);
    text.chars().chain(std::iter::repeat('x')).take(length).collect::<String>().into()
}

fn number(schema: &Value, whole: bool) -> Value {
    let bound = |keyword: &str| schema[keyword].as_f64();
    let (least, above) = (bound("minimum"), bound("exclusiveMinimum"));
    let (most, below) = (bound("maximum"), bound("exclusiveMaximum"));
    let fits = |value: &f64| {
        least.is_none_or(|least| *value >= least)
            && above.is_none_or(|above| *value > above)
            && most.is_none_or(|most| *value <= most)
            && below.is_none_or(|below| *value < below)
    };
    let (low, high) = (least.or(above), most.or(below));
    let middle = low.zip(high).map(|(low, high)| f64::midpoint(low, high));
    let near = [least, Some(1.0), most, above.map(|a| a + 1.0), below.map(|b| b - 1.0), middle];
    let step = bound("multipleOf").or(whole.then_some(1.0));
    let rounded = near.into_iter().flatten().flat_map(|value| match step {
        Some(step) => [(value / step).ceil() * step, (value / step).floor() * step],
        None => [value, value],
    });
    let value = { rounded }.find(fits).unwrap_or(1.0);
    if value.fract() == 0.0 && value.abs() < 1e15 { json!(value as i64) } else { json!(value) }
}

fn count(schema: &Value, keyword: &str) -> Option<usize> {
    schema[keyword].as_f64().map(|count| count as usize)
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_recognisable_as_mock() {
        let schema = json!({"type": "object", "properties": {
            "title": {"type": "string"},
            "tags": {"type": "array", "minItems": 2, "items": {"type": "string"}},
            "level": {"enum": ["low", "high"]},
            "line": {"type": ["null", "integer"], "minimum": 5},
            "ok": {"type": "boolean"},
        }});
        let expected = json!({
            "title": "mock-title", "tags": ["mock-tags-1", "mock-tags-2"], "level": "low", "line": 5, "ok": true,
        });
        assert_eq!(from_schema(&schema), expected);
    }

    #[test]
    fn a_small_schema_cannot_make_a_huge_value() {
        let item = json!({"const": "x".repeat(500_000)});
        let rows = json!({"type": "array", "minItems": 20_000, "items": item});
        let schema = json!({"type": "array", "minItems": 20_000, "items": rows});
        assert!(from_schema(&schema).to_string().len() < 2 << 20);
    }

    #[test]
    fn values_satisfy_their_schemas() {
        let tree = json!({"type": "object", "required": ["children"], "properties": {
            "children": {"type": "array", "items": {"$ref": "#"}}, "parent": {"$ref": "#"},
        }});
        let list = json!({"type": "object", "required": ["next"], "properties": {
            "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        }});
        for schema in [
            tree,
            list,
            json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}),
            json!({"type": "integer", "minimum": 2.5, "multipleOf": 4}),
            json!({"type": "integer", "maximum": -3}),
            json!({"type": "string", "minLength": 30}),
            json!({"type": "string", "maxLength": 2}),
            json!({"type": "array", "maxItems": 0}),
            json!({"type": "array", "minItems": 2, "uniqueItems": true, "items": {"enum": [1, 2]}}),
            json!({"allOf": [{"required": ["a"]}, {"required": ["b"]}]}),
            json!({}),
        ] {
            let value = from_schema(&schema);
            assert!(jsonschema::is_valid(&schema, &value), "{schema} got {value}");
        }
    }
}
