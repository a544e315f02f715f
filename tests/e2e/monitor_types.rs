//! Generates the TypeScript types of the monitor's page from the Rust types, by way of their JSON
//! Schemas.

use std::collections::BTreeMap;

use agentprism_monitor::replies::Reply;
use agentprism_monitor::requests::Action;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::support::repository_file;

const FILE: &str = "host/monitor/page/src/wire.ts";
const COMMAND: &str = "AGENTPRISM_WRITE_TYPES=1 cargo test --test e2e monitor_types";

#[test]
fn the_page_has_the_types_that_the_server_has() {
    let (file, generated) = (repository_file(FILE), module());
    if std::env::var_os("AGENTPRISM_WRITE_TYPES").is_some() {
        std::fs::write(&file, &generated).unwrap();
    }
    let committed = std::fs::read_to_string(file).unwrap();
    assert!(committed == generated, "{FILE} is out of date. Run `{COMMAND}`, and then .ci/page");
}

fn module() -> String {
    let mut sent = SchemaSettings::default().for_serialize().into_generator();
    let mut received = SchemaSettings::default().for_deserialize().into_generator();
    sent.subschema_for::<Reply>();
    received.subschema_for::<Action>();
    let all = received.definitions().iter().chain(sent.definitions());
    let declarations = all.collect::<BTreeMap<_, _>>().into_iter().map(|(name, schema)| {
        format!("\n{}export type {name} = {};\n", comment(schema, ""), type_of(schema, ""))
    });
    let head = format!("// Generated from the Rust types. To update it, run:\n// {COMMAND}\n");
    head + &declarations.collect::<String>()
}

fn comment(schema: &Value, indent: &str) -> String {
    let text = schema["description"].as_str().map(|text| text.replace('\n', " "));
    text.map(|text| format!("{indent}/** {text} */\n")).unwrap_or_default()
}

fn type_of(schema: &Value, indent: &str) -> String {
    alternatives(schema, indent).join(" | ")
}

fn alternatives(schema: &Value, indent: &str) -> Vec<String> {
    // A schema with both `properties` and variants, as for a flattened enum, is an intersection.
    if let Some(key) = ["$ref", "oneOf"].into_iter().find(|key| schema.get(key).is_some())
        && schema.get("properties").is_some()
    {
        let rest = type_of(&serde_json::json!({key: schema[key]}), indent);
        return vec![format!("({} & ({rest}))", object(schema, indent))];
    }
    if let Some(reference) = schema["$ref"].as_str() {
        return vec![reference.trim_start_matches("#/$defs/").to_owned()];
    }
    if let Some(branches) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
        return branches.iter().flat_map(|branch| alternatives(branch, indent)).collect();
    }
    let constant = schema.get("const").map(std::slice::from_ref);
    if let Some(values) = constant.or(schema["enum"].as_array().map(Vec::as_slice)) {
        return values.iter().map(Value::to_string).collect();
    }
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), |all| all);
    let of_type = |name: &Value| match name.as_str() {
        Some("object") => object(schema, indent),
        Some("array") => match &alternatives(&schema["items"], indent)[..] {
            [item] => format!("{item}[]"),
            several => format!("({})[]", several.join(" | ")),
        },
        Some("integer") => "number".to_owned(),
        Some(primitive) => primitive.to_owned(),
        None => "unknown".to_owned(),
    };
    types.iter().map(of_type).collect()
}

fn object(schema: &Value, indent: &str) -> String {
    let inner = format!("{indent}  ");
    let mut lines = String::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
        let mut types = alternatives(field, &inner);
        // The server omits an optional field instead of sending null, so its type has no `null`.
        types.retain(|name| is_required || name != "null");
        let mark = if is_required { "" } else { "?" };
        lines +=
            &format!("{}{inner}{name}{mark}: {};\n", comment(field, &inner), types.join(" | "));
    }
    if let Some(others) = schema.get("additionalProperties").filter(|others| **others != false) {
        lines += &format!("{inner}[key: string]: {};\n", type_of(others, &inner));
    }
    if lines.is_empty() {
        "Record<string, never>".to_owned()
    } else {
        format!("{{\n{lines}{indent}}}")
    }
}
