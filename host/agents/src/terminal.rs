//! The command that opens a stored session in its agent's own terminal program.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use agentprism_core::WorkflowError;
use agentprism_core::task::blocking;
use agentprism_process::confine::find_program;
use agentprism_sandbox::plugins::Origin;

use crate::agents::Agents;

const SESSION: &str = "${SESSION}";

impl Agents {
    /// Builds the command. It gets the backend's variables, and runs unconfined with the user's
    /// rights.
    pub async fn terminal_command(
        &self,
        name: &str,
        session: &str,
    ) -> Result<Command, WorkflowError> {
        let refusal =
            |problem: String| WorkflowError::invalid(format!("backend \"{name}\" {problem}"));
        let backend = self.backend(name)?;
        if backend.is_confined() {
            return Err(refusal("is confined, and its terminal program would not be".to_owned()));
        }
        // The agent chose the id, and it must not become an option.
        if session.starts_with('-') {
            return Err(refusal(format!(
                "gave its session the id {session:?}, which no command can take"
            )));
        }
        let plugin = backend.plugin().await?;
        // A plugin that was never installed has no grant.
        let is_granted = !matches!(backend.origin, Ok(Origin::File { .. }));
        let ways = plugin.facts().terminal.iter().filter(|_| is_granted);
        let ways: Vec<_> = ways.filter(|words| !words.is_empty()).cloned().collect();
        let Some(usual) = ways.last().map(|words| words[0].clone()) else {
            return Err(refusal("has a plugin that names no terminal program".to_owned()));
        };
        let (variables, session) = (backend.variables(plugin.descriptor()), session.to_owned());
        let found = blocking(move || {
            ways.iter().find_map(|words| {
                let path = variables.get(OsStr::new("PATH"));
                let mut command =
                    Command::new(find_program(words[0].as_ref(), path, Path::new("/"))?);
                command.args(words[1..].iter().map(|word| word.replace(SESSION, &session)));
                command.env_clear().envs(&variables);
                Some(command)
            })
        });
        found
            .await
            .ok_or_else(|| refusal(format!("needs `{usual}` for that, which is not on PATH")))
    }
}
