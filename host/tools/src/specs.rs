//! Checks the list of tools that a plugin gives.

use std::collections::HashSet;

use agentprism_core::approval::quoted;
use agentprism_core::tool::ToolSpec;
use agentprism_sandbox::tool::Tool;

/// A tool's name and its plugin's name must together fit in the 64 characters that models' APIs
/// allow.
const MOST_NAME_BYTES: usize = 24;

pub fn of_component(plugin: &str, tools: &[Tool]) -> Result<Vec<ToolSpec>, String> {
    let spec = |tool: &Tool| {
        let schema = |json: &String| {
            serde_json::from_str(json).map_err(|error| {
                format!("a schema of its tool {} is not a JSON object: {error}", quoted(&tool.name))
            })
        };
        Ok(ToolSpec {
            name: tool.name.clone(),
            description: tool.description.clone(),
            input_schema: schema(&tool.input_schema)?,
            output_schema: tool.output_schema.as_ref().map(schema).transpose()?,
        })
    };
    qualified(plugin, tools.iter().map(spec).collect::<Result<_, String>>()?)
}

/// Checks the tools, and prefixes each name with the plugin's name.
pub fn qualified(plugin: &str, mut tools: Vec<ToolSpec>) -> Result<Vec<ToolSpec>, String> {
    let mut names = HashSet::new();
    for ToolSpec { name, input_schema, .. } in &mut tools {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        let problem =
            if name.is_empty() || name.len() > MOST_NAME_BYTES || !name.chars().all(is_allowed) {
                format!("must be named with at most {MOST_NAME_BYTES} letters, digits, `_` and `-`")
            } else if !names.insert(name.clone()) {
                "is listed twice".to_owned()
            } else if input_schema.get("type").is_none_or(|kind| kind != "object") {
                "must have \"type\": \"object\" in its input schema".to_owned()
            } else {
                *name = format!("{plugin}.{name}");
                continue;
            };
        return Err(format!("the tool {} of plugin {} {problem}", quoted(&*name), quoted(plugin)));
    }
    Ok(tools)
}
