//! Reads a REPL's requests, with the options and the routing of a workflow's.

use std::collections::HashMap;
use std::path::Path;

use agentprism_calls::worktree::Access;
use agentprism_core::agent::{Models, Prompt, Route, Setup, find_backend};
use agentprism_core::text::truncate;
use agentprism_core::tool::ToolCall;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::routing::CallProblem;
use crate::worktrees::KnownTrees;
use crate::{options, routing};

pub struct SessionWork {
    pub setup: Setup,
    /// The remaining routes, if the call has a list of models.
    pub alternatives: Vec<Route>,
    pub prompt: Prompt,
    pub access: Access,
}

/// Reads a REPL's `agent()` request. A `spec` takes the place of the option `model`, and must name
/// its backend. `id` is the default label.
pub fn agent(
    input: &str,
    id: &str,
    spec: Option<&str>,
    (known, project): (&KnownTrees, &Path),
    backends: &[String],
    default_backend: Option<&str>,
) -> Result<SessionWork, CallProblem> {
    let options::Parsed { prompt, mut options, .. } = options::session(input, spec.is_some())?;
    let backend_of = |spec: &str| {
        find_backend(&truncate(spec.split('/').next().unwrap_or_default(), 200), backends)
    };
    if let Some(spec) = spec {
        backend_of(spec.trim()).map_err(|problem| format!("agent(): {problem}"))?;
    }
    if spec.is_none() && !prompt.contains(char::is_whitespace) && backend_of(&prompt).is_ok() {
        return Err(format!(
            "agent(): \"{prompt}\" is a model spec, so a string must follow it as the task"
        )
        .into());
    }
    let models = spec.map(|spec| Models::One(spec.to_owned())).or(options.model.take());
    let specs = models.as_ref().map(Models::specs);
    // Each fallback model must name its backend. A workspace's default backend can change, and a
    // session remembers only the backend of its first model.
    for spec in specs.into_iter().flatten().skip(1) {
        backend_of(spec.trim()).map_err(|problem| format!("agent(): {problem}"))?;
    }
    let routes = routing::resolve_all(specs, backends, default_backend);
    let (route, alternatives) = routes.map_err(|problem| match problem {
        CallProblem::Invalid(problem) => format!("agent(): {problem}").into(),
        other => other,
    })?;
    let label = options.label.take().unwrap_or_else(|| id.to_owned());
    let (named, isolated) = (options.worktree.take(), options.isolation.map(|_| label.clone()));
    let (mut setup, prompt) = options.into_request(prompt, label, &route, project);
    let access = known.place_agent((named.as_ref(), isolated.as_deref()), &mut setup.cwd, project);
    Ok(SessionWork {
        setup,
        alternatives,
        prompt,
        access: access.map_err(|problem| format!("agent(): {problem}"))?,
    })
}

pub fn tool(
    input: &str,
    (known, project): (&KnownTrees, &Path),
) -> Result<(ToolCall, Access), String> {
    let (parsed, call) = options::tool(input)?;
    let access = known.place_tool(parsed.options.worktree.as_ref(), &call.input, project);
    Ok((call, access.map_err(|problem| format!("tool(): {problem}"))?))
}

/// Reads a `queue()` or `fork()` on a session that was opened with `first`. The turn inherits the
/// schema of `first` unless it gives another, or `null` for none.
pub fn later_turn(
    input: &str,
    id: &str,
    is_fork: bool,
    first: &Setup,
) -> Result<(Setup, Prompt), String> {
    #[derive(Deserialize)]
    struct Given {
        options: HashMap<String, IgnoredAny>,
    }
    let options::Parsed { prompt, mut options, .. } = options::later_turn(input, is_fork, true)?;
    let label = options.label.take().unwrap_or_else(|| id.to_owned());
    let (mut setup, prompt) = options.into_later_request(prompt, label, first);
    if !serde_json::from_str(input).is_ok_and(|given: Given| given.options.contains_key("schema")) {
        setup.schema.clone_from(&first.schema);
    }
    Ok((setup, prompt))
}
