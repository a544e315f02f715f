//! Reads a REPL's requests, with the options and the routing of a workflow's.

use std::path::Path;

use agentprism_core::agent::{Prompt, Setup};
use agentprism_core::tool::ToolCall;

use crate::{options, routing};

pub struct SessionWork {
    pub setup: Setup,
    pub prompt: Prompt,
    pub in_worktree: bool,
}

/// A `spec` must name its backend, and stands for the option `model`. `id` is the usual label.
pub fn agent(
    input: &str,
    id: &str,
    spec: Option<&str>,
    project: &Path,
    backends: &[String],
    default_backend: &String,
) -> Result<SessionWork, String> {
    let options::Parsed { prompt, mut options, .. } = options::session(input, spec.is_some())?;
    let named = spec.and_then(|spec| spec.trim().split('/').next());
    if let Some(name) =
        named.filter(|name| !backends.iter().any(|known| known.eq_ignore_ascii_case(name)))
    {
        let name = agentprism_core::text::truncate(name, 200);
        return Err(format!(
            "agent(): there is no backend \"{name}\". The backends are {}",
            backends.join(", ")
        ));
    }
    let is_spec = |text: &str| {
        let first = text.split('/').next().unwrap_or_default();
        !text.contains(char::is_whitespace)
            && backends.iter().any(|known| known.eq_ignore_ascii_case(first))
    };
    if spec.is_none() && is_spec(&prompt) {
        return Err(format!(
            "agent(): \"{prompt}\" is a model spec, so a string must follow it as the task"
        ));
    }
    let route = routing::resolve(
        spec.or(options.model.as_deref()).unwrap_or_default(),
        backends,
        default_backend,
    );
    let route = route.map_err(|problem| format!("agent(): {problem}"))?;
    let (in_worktree, label) =
        (options.isolation.is_some(), options.label.take().unwrap_or_else(|| id.to_owned()));
    let (setup, prompt) = options.into_request(prompt, label, &route, project);
    Ok(SessionWork { setup, prompt, in_worktree })
}

pub fn tool(input: &str) -> Result<ToolCall, String> {
    options::tool(input).map(|(_, call)| call)
}
