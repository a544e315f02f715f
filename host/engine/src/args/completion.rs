//! Fills in a schema's defaults, and refuses the keys that it does not know.
//!
//! JSON Schema itself does neither: a `default` is only a note, and any key is allowed.

use std::collections::{BTreeSet, HashSet};

use agentprism_core::json;
use agentprism_core::text::{near_miss, some_of};
use serde_json::{Map, Value};

use super::{COMBINATORS, Refusal, is_for_object};

/// Bounds the walk, because a recursive schema's defaults can expand forever.
const MOST_STEPS: usize = 5_000_000;
const MOST_DEFAULT_BYTES: usize = 4 << 20;
const MOST_LISTED: usize = 30;
/// Keywords with which a schema itself decides whether to accept unlisted keys.
const OPENERS: [&str; 2] = ["additionalProperties", "unevaluatedProperties"];

pub fn complete(schema: &Value, given: Option<Value>) -> Result<Option<Value>, Refusal> {
    let branches = Branches::of(schema, &[schema], &[]);
    let given = given.filter(|args| !(args.is_null() && is_for_object(&branches.certain)));
    let mut args = given.or_else(|| branches.default().cloned());
    if args.is_none() && is_for_object(&branches.possible) {
        args = Some(Map::new().into());
    }
    let mut walk = Walk { root: schema, path: Vec::new(), steps: 0, default_bytes: 0 };
    args.iter_mut().try_for_each(|args| walk.visit(&branches, args))?;
    Ok(args)
}

/// The subschemas that describe one value, found by following each `$ref` and combinator.
pub struct Branches<'a> {
    /// The parts that apply whatever the value is. Only these give defaults.
    certain: Vec<&'a Value>,
    /// The certain parts, plus those that may apply, such as each choice of an `anyOf`.
    pub possible: Vec<&'a Value>,
}

impl<'a> Branches<'a> {
    pub fn of(root: &'a Value, certain: &[&'a Value], others: &[&'a Value]) -> Self {
        let sure = |schema: &'a Value| {
            let pointer = schema["$ref"].as_str().and_then(|it| it.strip_prefix('#'));
            pointer.and_then(|it| root.pointer(it)).into_iter().chain(items(&schema["allOf"]))
        };
        let maybe = |schema: &'a Value| {
            let listed = COMBINATORS.iter().flat_map(|key| items(&schema[key]));
            let dependent =
                schema["dependentSchemas"].as_object().into_iter().flat_map(Map::values);
            let conditional = ["if", "then", "else"].into_iter().filter_map(|key| schema.get(key));
            sure(schema).chain(listed).chain(dependent).chain(conditional)
        };
        Self {
            certain: closure(certain, sure),
            possible: closure(&[certain, others].concat(), maybe),
        }
    }

    /// The branches for a field or item of the value. `select` finds its schema in each of this
    /// value's branches.
    pub fn inside(&self, root: &'a Value, select: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        let among = |all: &[&'a Value]| Vec::from_iter(all.iter().filter_map(|it| select(it)));
        Self::of(root, &among(&self.certain), &among(&self.possible))
    }

    pub fn of_key(&self, root: &'a Value, key: &str) -> Self {
        self.inside(root, |it| it["properties"].get(key).or(it.get("additionalProperties")))
    }

    fn default(&self) -> Option<&'a Value> {
        self.certain.iter().find_map(|schema| schema.get("default"))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn keys_of<'a>(schemas: &[&'a Value], keyword: &'a str) -> Vec<&'a str> {
    let maps = schemas.iter().filter_map(|schema| schema[keyword].as_object());
    maps.flat_map(Map::keys).map(String::as_str).collect()
}

/// Collects `start` and every schema reachable from it through `next`, each once.
fn closure<'a, I>(start: &[&'a Value], next: impl Fn(&'a Value) -> I) -> Vec<&'a Value>
where
    I: Iterator<Item = &'a Value>,
{
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    let mut waiting: Vec<_> = start.iter().rev().copied().collect();
    while let Some(schema) = waiting.pop() {
        if seen.insert(std::ptr::from_ref(schema)) {
            all.push(schema);
            waiting.extend(next(schema));
        }
    }
    all
}

struct Walk<'a> {
    root: &'a Value,
    path: Vec<String>,
    steps: usize,
    default_bytes: usize,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, branches: &Branches<'a>, value: &mut Value) -> Result<(), Refusal> {
        self.steps += branches.possible.len();
        if self.steps > MOST_STEPS
            || self.default_bytes > MOST_DEFAULT_BYTES
            || self.path.len() > json::MOST_DEPTH
        {
            return Err(Refusal::new(
                &[],
                "with the defaults of meta.args, they are too large or too deep",
            ));
        }
        match value {
            _ if branches.possible.is_empty() => Ok(()),
            Value::Object(fields) => self.visit_object(branches, fields),
            Value::Array(list) => list.iter_mut().enumerate().try_for_each(|(index, item)| {
                let of_item = |schema: &'a Value| {
                    let in_tuple = schema["prefixItems"].get(index).or(schema["items"].get(index));
                    in_tuple.or(schema.get("items"))
                };
                self.steps += branches.possible.len();
                self.enter(index.to_string(), &branches.inside(self.root, of_item), item)
            }),
            _ => Ok(()),
        }
    }

    fn enter(
        &mut self,
        key: String,
        branches: &Branches<'a>,
        value: &mut Value,
    ) -> Result<(), Refusal> {
        self.path.push(key);
        self.visit(branches, value)?;
        self.path.pop();
        Ok(())
    }

    fn visit_object(
        &mut self,
        branches: &Branches<'a>,
        fields: &mut Map<String, Value>,
    ) -> Result<(), Refusal> {
        self.refuse_unknown(&branches.possible, fields)?;
        for key in keys_of(&branches.certain, "properties") {
            self.steps += branches.possible.len();
            if !fields.contains_key(key)
                && let Some(default) = branches.of_key(self.root, key).default()
            {
                self.default_bytes += default.to_string().len();
                fields.insert(key.to_owned(), default.clone());
            }
        }
        fields.iter_mut().try_for_each(|(key, value)| {
            self.enter(key.clone(), &branches.of_key(self.root, key), value)
        })
    }

    fn refuse_unknown(
        &mut self,
        schemas: &[&Value],
        fields: &Map<String, Value>,
    ) -> Result<(), Refusal> {
        let is_open = |schema: &&Value| {
            OPENERS.iter().any(|key| schema.get(key).is_some_and(|it| it != false))
        };
        if schemas.iter().any(is_open) || !schemas.iter().any(|it| it["properties"].is_object()) {
            return Ok(());
        }
        let mut known = BTreeSet::from_iter(keys_of(schemas, "properties"));
        known
            .extend(schemas.iter().flat_map(|it| items(&it["required"])).filter_map(Value::as_str));
        // A pattern that this crate cannot read is left to the schema's own check.
        let patterns = keys_of(schemas, "patternProperties").into_iter().map(regex::Regex::new);
        let patterns: Vec<_> = patterns.collect();
        self.steps += known.len() + 1000 * patterns.len();
        let is_matched =
            |key: &str| patterns.iter().any(|it| it.as_ref().map_or(true, |it| it.is_match(key)));
        let Some(key) = fields.keys().find(|key| !known.contains(key.as_str()) && !is_matched(key))
        else {
            return Ok(());
        };
        let meant = near_miss(key, known.iter().copied());
        let hint = match meant {
            Some(meant) => format!("Did you mean \"{meant}\"?"),
            None if known.is_empty() => "It takes none".to_owned(),
            None => format!("It takes {}", some_of(&Vec::from_iter(known), MOST_LISTED)),
        };
        let path_to = |key: &str| [&self.path[..], &[key.to_owned()]].concat();
        let refusal = Refusal::new(&path_to(key), &format!("the workflow has no such arg. {hint}"));
        Err(Refusal { path: meant.map_or(self.path.clone(), path_to), ..refusal })
    }
}
