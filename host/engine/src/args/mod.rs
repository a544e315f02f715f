//! `meta.args`: the JSON Schema that a workflow's args are completed from and checked against.

mod completion;
mod words;

use agentprism_core::config::Limits;
use agentprism_core::schema::{Mismatch, SchemaCheck};
use agentprism_core::task::blocking;
use agentprism_core::text::truncate;
use agentprism_core::{ErrorKind, WorkflowError};
use agentprism_sandbox::script::ScriptRuntime;
use serde_json::Value;

pub use self::words::lay_over;
use crate::script::Source;

const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const MOST_SHOWN_BYTES: usize = 200;

pub const NOT_A_SCHEMA: &str = "meta.args is not a JSON Schema, so the args are not checked. \
    Write it as { type: \"object\", properties: { … } }";

/// Why some args are refused.
pub struct Refusal {
    /// The path to the faulty arg, used to find its line in the schema.
    path: Vec<String>,
    message: String,
}

impl Refusal {
    fn new(path: &[String], problem: &str) -> Self {
        Self { path: path.to_vec(), message: format!("{}: {problem}", name_of(path)) }
    }

    /// The error, at the line of `source` that declares the arg.
    pub async fn locate(
        self,
        source: &Source,
        runtime: &ScriptRuntime,
        limits: &Limits,
    ) -> WorkflowError {
        let steps = self.path.iter().flat_map(|key| ["properties", key]);
        let path: Vec<_> = ["args"].into_iter().chain(steps).map(str::to_owned).collect();
        let place = source.locate_in_meta(&path, runtime, limits).await;
        WorkflowError::invalid(self.message).of_kind(ErrorKind::BadCall).at(place)
    }
}

fn name_of(path: &[String]) -> String {
    let name: String = path.iter().flat_map(|key| [".", key]).collect();
    format!("args{}", truncate(&name, MOST_SHOWN_BYTES))
}

/// Returns `meta.args` if it is a JSON Schema. Some scripts instead put prose there, or a map from
/// names to descriptions.
pub fn schema_of(meta: &Value) -> Option<&Value> {
    let args = &meta["args"];
    let is_schema = args["properties"].is_object()
        || types_of(args).any(|name| TYPES.contains(&name))
        || ["$schema", "$ref"].iter().any(|key| args[key].is_string())
        || COMBINATORS.iter().chain(&["enum"]).any(|key| args[key].is_array());
    is_schema.then_some(args)
}

fn types_of(schema: &Value) -> impl Iterator<Item = &str> {
    let types = &schema["type"];
    types
        .as_array()
        .map_or(std::slice::from_ref(types), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
}

/// Returns the args with the schema's defaults filled in.
pub async fn settle(
    schema: &Value,
    given: Option<Value>,
    checker: &dyn SchemaCheck,
) -> Result<Option<Value>, Refusal> {
    let own = schema.clone();
    let args = blocking(move || completion::complete(&own, given)).await?;
    let mismatches = checker.mismatches(schema, args.as_ref().unwrap_or(&Value::Null)).await;
    let mismatches = mismatches.map_err(|problem| Refusal {
        path: Vec::new(),
        message: format!("meta.args is not a valid JSON Schema: {problem}"),
    })?;
    let refusals: Vec<_> = mismatches.into_iter().map(|it| explain(it, schema, &args)).collect();
    let Some(first) = refusals.first() else { return Ok(args) };
    let lines: Vec<_> = refusals.iter().map(|refusal| refusal.message.as_str()).collect();
    Err(Refusal { path: first.path.clone(), message: lines.join("\n") })
}

fn explain(mismatch: Mismatch, schema: &Value, args: &Option<Value>) -> Refusal {
    let Mismatch { mut path, missing, problem } = mismatch;
    if missing.is_none() && args.is_some() {
        return Refusal::new(&path, &problem);
    }
    path.extend(missing);
    let declared = path.iter().fold(schema, |schema, key| &schema["properties"][key]);
    let about =
        declared["description"].as_str().map(|it| format!(" ({})", truncate(it, MOST_SHOWN_BYTES)));
    Refusal::new(&path, &format!("it is required, and was not given{}", about.unwrap_or_default()))
}

/// Whether a schema expects an object, so that no args count as `{}`.
fn is_for_object(branches: &[&Value]) -> bool {
    let is_object =
        |it: &&Value| it["properties"].is_object() || types_of(it).any(|it| it == "object");
    branches.iter().any(is_object)
}
