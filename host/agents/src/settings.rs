//! Turns what is asked of an agent into what its plugin is given, and what the gate holds it to.

use std::borrow::Cow;

use agentprism_core::agent::{OptionValue, Prompt, Setup};
use agentprism_core::{RunId, WorkflowError};
use agentprism_sandbox::backend::{self, AnswerSchema, Descriptor, Opening, Settings};
use serde_json::{Map, Value, json};

use crate::backend::Backend;
use crate::failure::cannot;
use crate::gate::Gate;
use crate::output_tool::{self, OutputTool};
use crate::schema::Schema;
use crate::transport::Agent;

/// Fails if the agent lacks a capability that this session needs, before any request is sent.
pub fn check_offers(agent: &Agent, setup: &Setup, opening: &Opening) -> Result<(), WorkflowError> {
    let reopening = match opening {
        Opening::Fresh | Opening::Continued(_) => None,
        Opening::Loaded(_) => Some(("/loadSession".to_owned(), "load a session".to_owned())),
        Opening::Resumed(_) => {
            Some(("/sessionCapabilities/resume".into(), "resume a session".into()))
        }
        Opening::Forked(_) => Some(("/sessionCapabilities/fork".into(), "fork a session".into())),
    };
    let servers = setup.mcp_servers.iter().filter_map(|server| {
        let (kind, name) = (server.capability()?, server.name());
        Some((
            format!("/mcpCapabilities/{kind}"),
            format!("reach the MCP server \"{name}\" over {kind}"),
        ))
    });
    let lacking = reopening.into_iter().chain(servers).find(|(offer, _)| !agent.offers(offer));
    lacking.map_or(Ok(()), |(_, action)| Err(cannot(&setup.backend, &action)))
}

pub fn settings(
    backend: &Backend,
    setup: &Setup,
    run: Option<&RunId>,
    opening: Opening,
    schema: Option<&Schema>,
    tool: Option<&OutputTool>,
) -> Settings {
    let options = setup.config_options.iter().map(|(id, value)| match value {
        OptionValue::Text(text) => (id.clone(), backend::OptionValue::Text(text.clone())),
        OptionValue::Flag(flag) => (id.clone(), backend::OptionValue::Flag(*flag)),
    });
    let mut meta = backend.config.session_meta.clone();
    merge(&mut meta, &setup.meta);
    meta.extend(run.map(|run| ("runId".to_owned(), run.as_str().into())));
    let servers: Vec<_> =
        setup.mcp_servers.iter().chain(tool.map(|tool| &tool.served.server)).collect();
    Settings {
        opening,
        cwd: setup.cwd.to_string_lossy().into_owned(),
        label: setup.label.clone(),
        model: setup.model.clone(),
        mode: setup.mode.clone(),
        effort: setup.effort.map(|effort| effort.to_string()),
        options: options.collect(),
        schema: schema.map(|schema| AnswerSchema {
            given: schema.given.get().to_owned(),
            as_object: json!(schema.as_object).to_string(),
            is_wrapped: schema.is_wrapped,
        }),
        output_tool: tool.map(|tool| backend::OutputTool {
            server: tool.served.server.name().to_owned(),
            name: output_tool::NAME.to_owned(),
        }),
        base_instructions: setup.base_instructions.clone(),
        developer_instructions: setup.developer_instructions.clone(),
        mcp_servers: json!(servers).to_string(),
        meta: json!(meta).to_string(),
    }
}

fn merge(under: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        match (under.get_mut(key), value) {
            (Some(Value::Object(under)), Value::Object(over)) => merge(under, over),
            _ => drop(under.insert(key.clone(), value.clone())),
        }
    }
}

pub fn gate(
    (descriptor, narrower_modes): (&Descriptor, &[String]),
    setup: &Setup,
    denied_modes: &[String],
    settings: &Settings,
) -> Gate {
    let mode = setup.mode.as_ref().or(descriptor.default_mode.as_ref());
    let from_options = setup.config_options.values().filter_map(|value| match value {
        OptionValue::Text(text) => Some(text),
        OptionValue::Flag(_) => None,
    });
    let from_options = from_options.filter(|value| !denied_modes.contains(value));
    let reopen = match &settings.opening {
        Opening::Fresh => None,
        Opening::Continued(id)
        | Opening::Loaded(id)
        | Opening::Resumed(id)
        | Opening::Forked(id) => Some(id.clone()),
    };
    Gate {
        cwd: settings.cwd.clone(),
        mcp_servers: [settings.mcp_servers.parse().unwrap_or_default(), json!(setup.mcp_servers)],
        reopen,
        may_fork: matches!(settings.opening, Opening::Forked(_)),
        modes: mode.into_iter().chain(from_options).chain(narrower_modes).cloned().collect(),
        mode_options: vec!["mode".to_owned()],
    }
}

/// A prompt as ACP content blocks. This fails if the agent cannot take the prompt's images, since
/// an answer about an image that it never saw would be made up.
pub fn content(prompt: &Prompt, backend: &str, takes_images: bool) -> Result<Value, WorkflowError> {
    if !prompt.images.is_empty() && !takes_images {
        return Err(cannot(backend, "be sent images"));
    }
    let images = prompt.images.iter().map(|image| {
        let mut block = json!(image);
        block["type"] = json!("image");
        block
    });
    Ok([json!({"type": "text", "text": as_text(&prompt.text)})].into_iter().chain(images).collect())
}

/// Keeps a prompt from being read as a command. Agents treat a prompt that starts with `/`, `$` or
/// `!` as one, such as `/logout`, and most trim white space first. A leading zero-width space is
/// not trimmed, and means nothing to a model.
fn as_text(text: &str) -> Cow<'_, str> {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if start.starts_with(['/', '$', '!']) { format!("\u{200b}{text}").into() } else { text.into() }
}
