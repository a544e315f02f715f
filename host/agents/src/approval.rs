//! What a script may not ask of an agent unless the user trusts it.

use agentprism_core::WorkflowError;
use agentprism_core::agent::{Prompt, Setup};
use agentprism_sandbox::backend::{Descriptor, HarmlessMeta};
use serde_json::{Map, Value};

use crate::backend::Backend;

pub fn check(
    backend: &Backend,
    descriptor: &Descriptor,
    setup: &Setup,
    prompt: Option<&Prompt>,
) -> Result<(), WorkflowError> {
    if setup.is_trusted || backend.shared.config.trusts_scripts {
        return Ok(());
    }
    let refuse = |what: String| {
        Err(WorkflowError::invalid(format!(
            "agent(): {what}. If you trust the script, set AGENTPRISM_ALLOW_SCRIPT_BACKENDS=1"
        )))
    };
    if !setup.mcp_servers.is_empty() {
        return refuse("`mcpServers` can run any command, or reach any host".to_owned());
    }
    let HarmlessMeta::Only(harmless) = &descriptor.harmless_meta else { return Ok(()) };
    let no_defaults = Map::new();
    let given = [("meta", &setup.meta, &backend.config.session_meta)];
    for (option, meta, defaults) in
        given.into_iter().chain(prompt.map(|p| ("promptMeta", &p.meta, &no_defaults)))
    {
        if let Some(key) = privileged_key(meta, Some(defaults), "", harmless) {
            let name = &backend.name;
            return refuse(format!("`{option}.{key}` could widen what backend \"{name}\" may do"));
        }
    }
    Ok(())
}

/// A harmless key stops being so where it would replace the user's own value.
fn privileged_key(
    meta: &Map<String, Value>,
    users: Option<&Map<String, Value>>,
    prefix: &str,
    harmless: &[String],
) -> Option<String> {
    meta.iter().find_map(|(key, value)| {
        let (path, users) = (format!("{prefix}{key}"), users.and_then(|users| users.get(key)));
        let inside = format!("{path}.");
        match value {
            _ if harmless.contains(&path) && users.is_none() => None,
            Value::Object(inner) if harmless.iter().any(|known| known.starts_with(&inside)) => {
                privileged_key(inner, users.and_then(Value::as_object), &inside, harmless)
            }
            _ => Some(path),
        }
    })
}
