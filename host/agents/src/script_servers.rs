//! The MCP servers that a script gives an agent. Each needs approval, and one that is a program
//! is started through the guard, confined.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agentprism_core::agent::{McpServer, Pair};
use agentprism_core::approval::{Terms, quoted};
use agentprism_core::config::{Config, Network, Permissions, Policy};
use agentprism_core::{ErrorKind, WorkflowError};
use agentprism_process::confine::{self, Extras, Overseer, Place};
use agentprism_process::{Launch, helper_path};

use crate::approval::{Command, describe_command};

pub struct ScriptServer {
    pub terms: Terms,
    /// The server as the agent is given it, once the terms are approved.
    pub server: McpServer,
    /// The hash of each project file that its command names.
    pub pinned: Vec<(PathBuf, String)>,
}

/// Who starts a server, and where.
pub struct Starter<'a> {
    pub place: &'a Place,
    pub policy: &'a Policy,
    /// The agent's network, if the agent is itself confined.
    pub within: Option<Network>,
    pub overseer: Option<&'a Overseer>,
}

pub fn prepare(
    server: &McpServer,
    project: &Path,
    Starter { place, policy, within, overseer }: &Starter,
    config: &Config,
) -> Result<ScriptServer, WorkflowError> {
    let subject = format!("MCP server {}", quoted(server.name()));
    let (name, command, args, env, permissions) = match server {
        McpServer::Stdio { name, command, args, env, permissions } => {
            (name, command, args, env, permissions)
        }
        McpServer::Remote { url, headers, .. } => {
            let headers = headers
                .iter()
                .map(|h| format!("header: {}: {}", quoted(&h.name), quoted(&h.value)));
            let details = [format!("url: {}", quoted(url))].into_iter().chain(headers).collect();
            return Ok(ScriptServer {
                terms: Terms::new(subject, details)?,
                server: server.clone(),
                pinned: Vec::new(),
            });
        }
    };
    let invalid = |problem: String| {
        WorkflowError::invalid(format!("agent(): {subject}: {problem}")).of_kind(ErrorKind::BadCall)
    };
    let env: Vec<_> = env.iter().map(|pair| (pair.name.clone(), pair.value.clone())).collect();
    let cwd = place.folder().unwrap_or(project.to_owned());
    let Command { program, pinned, lines: mut details } =
        describe_command(command.as_ref(), args, &env, project, &cwd, config).map_err(invalid)?;
    let permissions = permissions.clone().unwrap_or_else(Permissions::usual);
    // The terms name the project, so that one approval holds for each of its worktrees.
    details.extend(
        confine::describe(&permissions, &Place::of(project), config)
            .map_err(|denial| denial.error())?,
    );

    let mut variables = confine::visible(&config.environment, &permissions).variables;
    variables.extend(env.into_iter().map(|(name, value)| (name.into(), value.into())));
    let mut launch = Launch::new(program, args.iter().map(Into::into).collect(), variables, cwd);
    let extras = Extras { within: within.clone(), is_scripts: true, ..Extras::default() };
    launch
        .confine(&permissions, extras, (place, policy), config)
        .map_err(|denial| denial.error())?;
    overseer.inspect(|overseer| launch.report_to(overseer));

    let guarded = helper_path().and_then(|guard| Ok((guard, launch.through_guard()?)));
    let (guard, (args, env)) = guarded.map_err(|error| invalid(error.to_string()))?;
    let text = |text: OsString| text.to_string_lossy().into_owned();
    let server = McpServer::Stdio {
        name: name.clone(),
        command: text(guard.into()),
        args: args.into_iter().map(text).collect(),
        env: env
            .into_iter()
            .map(|(name, value)| Pair { name: text(name), value: text(value) })
            .collect(),
        permissions: None,
    };
    Ok(ScriptServer { terms: Terms::new(subject, details)?, server, pinned })
}
