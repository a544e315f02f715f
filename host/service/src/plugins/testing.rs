//! Checks a plugin for its author.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agentprism_agents::Check;
use agentprism_core::agent::{CallObserver, Permission, PermissionResolver};
use agentprism_core::file;
use agentprism_core::text::without_bom;
use agentprism_core::tool::{ToolCall, ToolRunner, ToolSpec};
use agentprism_tools::Toolbox;
use async_trait::async_trait;
use serde_json::Value;

use super::{Inspected, World};
use crate::tools::Tools;
use crate::{Service, ServiceError, input};

const MOST_RECORDING_BYTES: usize = 16 << 20;

struct Logged;

#[async_trait]
impl CallObserver for Logged {
    fn warn(&self, message: &str) {
        tracing::warn!("{message}");
    }

    async fn back_off(&self, _delay: Duration) {}

    fn resolver(&self) -> &dyn PermissionResolver {
        &Permission::Deny
    }
}

impl Service {
    /// Checks a backend's conformance, or a tool plugin's schemas. It starts no agent and runs no
    /// tool.
    pub async fn test_plugin(&self, plugin: &Inspected) -> Vec<Check> {
        if plugin.world == World::Backend {
            return self.agents.check_conformance(&plugin.name, plugin.origin.clone()).await;
        }
        let (checker, mut problems) = (self.agents.checker(), Vec::new());
        for ToolSpec { name, input_schema, output_schema, .. } in &plugin.tools {
            for schema in [input_schema].into_iter().chain(output_schema) {
                problems.extend(
                    checker
                        .problems(schema, None)
                        .await
                        .map(|problem| format!("{name}: {problem}")),
                );
            }
        }
        vec![
            Check {
                name: "lists a tool".to_owned(),
                problem: plugin.tools.is_empty().then(|| "it has none".to_owned()),
            },
            Check {
                name: "gives valid schemas".to_owned(),
                problem: (!problems.is_empty()).then(|| problems.join("\n")),
            },
        ]
    }

    /// Runs one tool as a script in `cwd` would, with the plugin's grant and the user's settings.
    pub async fn try_tool(
        &self,
        plugin: &Inspected,
        (tool, input): (&str, Value),
        cwd: &Path,
    ) -> Result<Result<Value, String>, ServiceError> {
        expect_world(plugin, World::Tool, "--call")?;
        self.refuse_agent("run a plugin's tool")?;
        let project = input::project_dir(cwd)?;
        let (_, usual) = self.scope(&project, &Value::Null, Vec::new(), false).await?;
        let toolbox = Toolbox::new(self.config.clone(), self.sandbox.clone());
        let toolbox = toolbox.trying(&plugin.name, plugin.origin.clone()).into();
        let tools = Tools { toolbox, ..Tools::clone(&usual) };
        let own_name = tool.split_once('.').map_or(tool, |(_, own)| own);
        let call =
            ToolCall { name: format!("{}.{own_name}", plugin.name), input, ..ToolCall::default() };
        Ok(tools
            .call(&call, Arc::new(Logged))
            .await
            .map_err(|error| error.message.trim_start_matches("tool(): ").to_owned()))
    }

    /// Prompts the plugin's real agent once, and records the exchange in `file`.
    pub async fn record_exchange(
        &self,
        plugin: &Inspected,
        prompt_and_model: (String, Option<String>),
        (cwd, file): (&Path, &Path),
    ) -> Result<(), ServiceError> {
        expect_world(plugin, World::Backend, "--record")?;
        self.refuse_agent("prompt another agent")?;
        if !plugin.is_granted() {
            let problem =
                "--record starts the plugin's agent. Install the plugin, and give its name";
            return Err(ServiceError::Input(problem.to_owned()));
        }
        let unwritable =
            |error| ServiceError::Input(format!("cannot write {}: {error}", file.display()));
        // Create the file first, so that an unwritable path fails before a prompt is paid for.
        let folder = file.parent().filter(|it| *it != Path::new("")).unwrap_or(".".as_ref());
        let draft = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
        let project = input::project_dir(cwd)?;
        let recording = self.agents.record(&plugin.name, prompt_and_model, &project).await;
        let recording = recording.map_err(|error| ServiceError::Plugin(error.to_string()))?;
        serde_json::to_writer_pretty(&draft, &recording)
            .map_err(|error| unwritable(error.into()))?;
        draft.persist(file).map(drop).map_err(|error| unwritable(error.into()))
    }

    pub async fn replay_exchange(
        &self,
        plugin: &Inspected,
        file: &Path,
    ) -> Result<Check, ServiceError> {
        expect_world(plugin, World::Backend, "--replay")?;
        let text = file::read(file, MOST_RECORDING_BYTES)
            .map_err(|problem| ServiceError::Input(problem.0))?;
        let recording = serde_json::from_str(without_bom(&text)).map_err(|error| {
            ServiceError::Input(format!("{} is no recording: {error}", file.display()))
        })?;
        let name = format!("replays {}", file.display());
        Ok(self.agents.replay(&plugin.name, plugin.origin.clone(), name, recording).await)
    }
}

fn expect_world(plugin: &Inspected, world: World, flag: &str) -> Result<(), ServiceError> {
    match plugin.world == world {
        true => Ok(()),
        false => Err(ServiceError::Input(format!(
            "{flag} is for a {world} plugin, and {} is a {} plugin",
            plugin.name, plugin.world
        ))),
    }
}
