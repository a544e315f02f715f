//! Makes up a simple value that satisfies a schema.

use serde_json::{Map, Value, json};

use super::pattern;

/// This and the next limit bound the work on a schema that recurses or fans out.
const MOST_DEPTH: usize = 48;
/// A step is one schema, or 16 bytes of text.
const MOST_STEPS: usize = 20_000;
const MOST_STRING_CHARS: usize = 4096;

pub fn from_schema(root: &Value) -> Value {
    Maker { root, steps: 0, refs: Vec::new(), variant: 0 }.make(root, "value", 0)
}

struct Maker<'a> {
    root: &'a Value,
    steps: usize,
    /// The `$ref`s that are being followed.
    refs: Vec<&'a str>,
    /// In an array whose items must differ, the index of the one being made.
    variant: usize,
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
        let choices = schema["enum"].as_array().filter(|choices| !choices.is_empty());
        let choice = choices.map(|choices| &choices[self.variant % choices.len()]);
        let suggested = schema.get("default").or(items(&schema["examples"]).next());
        // A default of `null` or "" often only says that the field may be left out.
        let suggested = suggested.filter(|value| self.variant == 0 && plausible(schema, value));
        if let Some(given) = schema.get("const").or(choice).or(suggested) {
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
        merged.unwrap_or_else(|| string(schema, name, self.variant))
    }

    /// Whether a `$ref` is being followed from inside itself. If so, only the required parts of the
    /// value are made, so that the recursion ends.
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
        let implied = [
            ("properties", "object"),
            ("required", "object"),
            ("items", "array"),
            ("prefixItems", "array"),
            ("minimum", "number"),
            ("maximum", "number"),
        ];
        let implied = implied.into_iter().find(|(keyword, _)| schema.get(keyword).is_some());
        Some(match kind.or(implied.map(|(_, kind)| kind))? {
            "object" => self.object(schema, depth),
            "array" => self.array(schema, name, depth),
            "integer" => number(schema, true, self.variant),
            "number" => number(schema, false, self.variant),
            "boolean" => json!(self.variant.is_multiple_of(2)),
            "null" => Value::Null,
            _ => string(schema, name, self.variant),
        })
    }

    fn object(&mut self, schema: &'a Value, depth: usize) -> Value {
        let optional = schema["properties"].as_object().filter(|_| !self.is_recursing());
        let names = optional.into_iter().flat_map(Map::keys).map(String::as_str);
        let required = || items(&schema["required"]).filter_map(Value::as_str);
        let spare = (1..=count(schema, "minProperties").unwrap_or(0).min(MOST_STEPS))
            .map(|n| format!("key{n}"));
        let mut room =
            count(schema, "maxProperties").unwrap_or(usize::MAX).saturating_sub(required().count());
        let fits = |name: &&str| {
            let is_possible = schema["properties"][*name] != false;
            required().any(|needed| needed == *name)
                || (is_possible && room.checked_sub(1).map(|left| room = left).is_some())
        };
        let mut names: Vec<_> = names.filter(fits).chain(required()).map(str::to_owned).collect();
        names.extend(spare.skip(names.iter().collect::<std::collections::HashSet<_>>().len()));
        let mut fields = Map::new();
        for name in names {
            if self.steps <= MOST_STEPS && !fields.contains_key(&name) {
                let field =
                    schema["properties"].get(&name).unwrap_or(&schema["additionalProperties"]);
                let value = self.make(field, &name, depth);
                fields.insert(name, value);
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
        let outer = self.variant;
        let made = (0..length.min(count(schema, "maxItems").unwrap_or(length))).map(|index| {
            self.variant = outer + if schema["uniqueItems"] == true { index } else { 0 };
            self.make(
                tuple.get(index).copied().unwrap_or(item),
                &format!("{name:.64}-{}", index + 1),
                depth,
            )
        });
        let made = made.collect();
        self.variant = outer;
        made
    }
}

fn plausible(schema: &Value, value: &Value) -> bool {
    let mut types =
        items(&schema["type"]).chain(schema.get("type").filter(|kind| kind.is_string()));
    match value {
        Value::Null => schema["type"].is_null() || types.any(|kind| kind == "null"),
        Value::String(text) => text.chars().count() >= count(schema, "minLength").unwrap_or(0),
        Value::Array(all) => all.len() >= count(schema, "minItems").unwrap_or(0),
        _ => true,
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

fn string(schema: &Value, name: &str, variant: usize) -> Value {
    let least = count(schema, "minLength").unwrap_or(0).min(MOST_STRING_CHARS);
    if let Some(text) =
        schema["pattern"].as_str().and_then(|p| pattern::matching(p, least.max(1), variant))
    {
        return format!("{text:x<least$}").into();
    }
    let most = count(schema, "maxLength").unwrap_or(usize::MAX);
    let text = match schema["format"].as_str() {
        Some("uri") => "https://example.com/mock".to_owned(),
        Some("email") => "mock@example.com".to_owned(),
        Some("date") => "2000-01-01".to_owned(),
        Some("date-time") => "2000-01-01T00:00:00Z".to_owned(),
        _ if variant > 0 => format!("{variant}-mock-{name}"),
        _ => format!("mock-{name}"),
    };
    let length = text.chars().count().max(least).min(most);
    text.chars().chain(std::iter::repeat('x')).take(length).collect::<String>().into()
}

fn number(schema: &Value, whole: bool, variant: usize) -> Value {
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
    let step = bound("multipleOf").unwrap_or(1.0);
    let step =
        (1..=100).map(|times| step * f64::from(times)).find(|step| !whole || step.fract() == 0.0);
    let step = step.filter(|_| whole || bound("multipleOf").is_some());
    let rounded = near.into_iter().flatten().flat_map(|value| match step {
        Some(step) => [(value / step).ceil() * step, (value / step).floor() * step],
        None => [value, value],
    });
    let first = { rounded }.find(fits).unwrap_or(1.0);
    let offset = step.unwrap_or(1.0) * variant as f64;
    let value = [first + offset, first - offset].into_iter().find(fits).unwrap_or(first);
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

    /// Generates a schema that some simple value satisfies. With `distinct`, at least three values
    /// do.
    fn random_schema(random: &mut fastrand::Rng, depth: usize, distinct: bool) -> Value {
        let low = random.i64(-50..50);
        let least = random.usize(..20);
        match random.usize(..if depth == 0 { 7 } else { 12 }) {
            0 => {
                json!({"type": "string", "minLength": least, "maxLength": least + random.usize(1..20)})
            }
            1 => {
                let patterns = [
                    r"^[A-Z]{2,}-\d+$",
                    r"^v\d+(\.\d+)*(-rc|-beta)?$",
                    r"^[^/\s]+/.+\.rs$",
                    "[0-9a-f]{7}",
                ];
                json!({"type": "string", "pattern": random.choice(patterns), "minLength": least})
            }
            2 => {
                let step = random.i64(1..6);
                json!({"type": "integer", "exclusiveMinimum": low, "maximum": low + 4 * step, "multipleOf": step})
            }
            3 => json!({"type": ["null", "number"], "exclusiveMaximum": low as f64 / 4.0}),
            4 => json!({"enum": [low, "b", null]}),
            5 if !distinct => {
                json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.5})
            }
            6 if !distinct => random
                .choice([
                    json!({"type": "boolean"}),
                    json!({"const": [low]}),
                    json!({"type": "string", "default": null}),
                ])
                .unwrap(),
            5 | 6 => json!({"$ref": "#/$defs/count"}),
            7 | 8 => {
                let fields = (0..random.usize(1..4))
                    .map(|n| (format!("f{n}"), random_schema(random, depth - 1, distinct)));
                let properties: Map<_, _> = fields.collect();
                json!({"type": "object", "properties": properties, "required": ["f0"],
                    "additionalProperties": random.bool(), "maxProperties": random.usize(1..5)})
            }
            9 => {
                let unique = !distinct && random.bool();
                let item = random_schema(random, depth - 1, distinct || unique);
                json!({"type": "array", "items": item, "minItems": random.usize(..4), "maxItems": 3, "uniqueItems": unique})
            }
            10 => {
                json!({"type": "object", "minProperties": random.usize(1..3), "additionalProperties": random_schema(random, depth - 1, distinct)})
            }
            _ => {
                json!({"anyOf": [random_schema(random, depth - 1, distinct), random_schema(random, depth - 1, distinct)]})
            }
        }
    }

    #[test]
    fn values_satisfy_generated_schemas() {
        for seed in 0..2000 {
            let mut schema = random_schema(&mut fastrand::Rng::with_seed(seed), 3, false);
            schema["$defs"] = json!({"count": {"type": "integer", "minimum": 0}});
            let value = from_schema(&schema);
            assert!(jsonschema::is_valid(&schema, &value), "seed {seed}: {schema} got {value}");
        }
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
