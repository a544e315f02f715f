//! The tools of one run: each input and result is checked against its schema.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agentprism_agents::{Checker, MockAnswers, lay_over, mock_value};
use agentprism_core::agent::CallObserver;
use agentprism_core::approval::{Decision, quoted, quoted_all};
use agentprism_core::config::{CommandPattern, Policy};
use agentprism_core::secrets::{self, REDACTED};
use agentprism_core::text::{self, truncate};
use agentprism_core::tool::{RUN_TOOL, ToolCall, ToolRunner, ToolSpec, WRITE_TOOL};
use agentprism_core::{ErrorCode, ErrorKind, WorkflowError, json};
use agentprism_git::Worktrees;
use agentprism_process::confine::Place;
use agentprism_tools::{Caller, Loaded, Toolbox, Unavailable};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

const MOST_PROBLEM_BYTES: usize = 2000;

#[derive(Clone)]
pub struct Tools {
    pub toolbox: Arc<Toolbox>,
    pub checker: Arc<Checker>,
    pub project: PathBuf,
    pub policy: Policy,
    pub worktrees: Worktrees,
    pub most_result_bytes: usize,
    /// Nothing is run, and results are made from the schemas.
    pub mock: bool,
    /// What the user has dictated for a mock run's calls.
    pub mock_answers: Option<Arc<MockAnswers>>,
}

impl Tools {
    /// `name` is a tool's, or a plugin's for all of its tools.
    async fn find(&self, name: &str) -> Result<(Arc<Loaded>, Vec<ToolSpec>), Unavailable> {
        let (plugin, tool) = name.split_once('.').unzip();
        let plugin = self.toolbox.plugin(plugin.unwrap_or(name), &self.policy).await?;
        let found: Vec<_> = plugin
            .tools
            .iter()
            .filter(|spec| tool.is_none() || spec.name == name)
            .cloned()
            .collect();
        if found.is_empty() {
            let known: Vec<_> = plugin.tools.iter().map(|spec| spec.name.as_str()).collect();
            return Err(Unavailable::Unknown(format!(
                "there is no tool {}. Its plugin has {}",
                quoted(name),
                known.join(", ")
            )));
        }
        Ok((plugin, found))
    }

    /// Makes up a result from the tool's schema, and overlays any mock answer that the user gave. A
    /// glob such as `*` may be meant only for agents, so its answer is used only if it fits the
    /// tool.
    async fn mock_result(&self, spec: &ToolSpec, label: &str) -> Result<Value, WorkflowError> {
        let made_up = spec.output_schema.clone().map_or(Value::Null, |it| mock_value(&it.into()));
        let with = async |answer: &Value| {
            let mut result = made_up.clone();
            lay_over(&mut result, answer);
            self.check_result(spec, &result.to_string()).await
        };
        // An answer meant for an agent may satisfy the schema too, so also require that the schema
        // lists all of its keys.
        let has_known_keys = |answer: &Value| {
            let known = spec.output_schema.as_ref().and_then(|schema| schema.get("properties"));
            let mut keys = answer.as_object().into_iter().flat_map(|fields| fields.keys());
            keys.all(|key| known.is_none_or(|known| known.get(key).is_some()))
        };
        let Some(answers) = &self.mock_answers else { return Ok(made_up) };
        let next = answers.next_for(label);
        let is_meant = match next {
            _ if answers.names(label) => true,
            Some(answer) => has_known_keys(answer) && with(answer).await.is_ok(),
            None => false,
        };
        let Some(answer) = is_meant.then(|| answers.take(label)).transpose()?.flatten() else {
            return Ok(made_up);
        };
        with(answer).await.map_err(|problem| {
            WorkflowError::invalid(format!("the mock answer for {} {problem}", quoted(label)))
        })
    }

    async fn check_result(&self, spec: &ToolSpec, output: &str) -> Result<Value, String> {
        if output.len() > self.most_result_bytes {
            return Err(format!(
                "is larger than {} (limits.result_bytes)",
                text::bytes(self.most_result_bytes)
            ));
        }
        let value = output.parse().map_err(|error| format!("is not JSON: {error}"))?;
        if json::is_too_deep(&value) {
            return Err(format!("is nested past the limit of {} levels", json::MOST_DEPTH));
        }
        let Some(schema) = &spec.output_schema else { return Ok(value) };
        match self.checker.problems(schema, Some(&value)).await {
            Some(problems) => Err(format!(
                "does not match its schema:\n{}",
                truncate(&problems, MOST_PROBLEM_BYTES)
            )),
            None => Ok(value),
        }
    }
}

#[async_trait]
impl ToolRunner for Tools {
    async fn list(&self, name: &str) -> Result<Vec<ToolSpec>, WorkflowError> {
        self.find(name).await.map(|(_, specs)| specs).map_err(|unavailable| match unavailable {
            Unavailable::Denied(denial) => denial.error(),
            Unavailable::Unknown(problem)
            | Unavailable::Unusable(problem)
            | Unavailable::Unconfigured(problem) => WorkflowError::invalid(problem),
        })
    }

    fn foresee_denial(&self, name: &str, input: &Value) -> Option<String> {
        let command = Vec::<String>::deserialize(&input["command"]).ok()?;
        let is_allowed = self.policy.commands.iter().any(|pattern| pattern.matches(&command));
        (name == RUN_TOOL && !is_allowed).then(|| {
            format!(
                "a real run would be denied the command {}: {}",
                quoted_all(&command),
                CommandPattern::how_to_allow(&command)
            )
        })
    }

    async fn call(
        &self,
        call: &ToolCall,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, WorkflowError> {
        let ToolCall { name, input, timeout_ms, worktree, .. } = call;
        let (plugin, specs) = self.find(name).await.map_err(|unavailable| match unavailable {
            Unavailable::Denied(denial) => observer.denied(denial),
            Unavailable::Unknown(problem) => {
                WorkflowError::invalid(format!("tool(): {problem}")).of_kind(ErrorKind::NoSuchTool)
            }
            Unavailable::Unusable(problem) | Unavailable::Unconfigured(problem) => {
                WorkflowError::invalid(format!("tool(): {problem}"))
            }
        })?;
        let spec = &specs[0];
        if let Some(problems) = self.checker.problems(&spec.input_schema, Some(input)).await {
            let problems = truncate(&problems, MOST_PROBLEM_BYTES);
            return Err(WorkflowError::invalid(format!(
                "the input of {name} does not match its schema:\n{problems}"
            )));
        }
        if self.mock {
            self.foresee_denial(name, input).inspect(|warning| observer.warn(warning));
            return self.mock_result(spec, &call.label).await;
        }
        if name == WRITE_TOOL && self.policy.modes.is_some() && worktree.is_none() {
            let reason = "the policy limits the modes of agents, which may be to keep them from writing, so a tool writes only in a worktree";
            return Err(observer.denied(Decision::denial(WRITE_TOOL, reason)));
        }
        let place = Place { project: Some(self.project.clone()), worktree: worktree.clone() };
        let policy =
            Policy { confine: self.policy.confine || call.is_confined, ..self.policy.clone() };
        let git = self.worktrees.git.clone();
        let caller = Caller {
            place,
            policy,
            git,
            observer: observer.clone(),
            is_agent: call.is_for_agent,
            is_read_only: call.is_read_only,
        };
        let input = input.to_string();
        let failed = |problem: String| {
            WorkflowError::recoverable(ErrorCode::ToolError, format!("{name}: {problem}"))
        };
        let limit = timeout_ms.map_or(Duration::MAX, |millis| Duration::from_millis(millis.get()));
        let output =
            tokio::time::timeout(limit, self.toolbox.call(&plugin, name, &input, caller)).await;
        let output =
            output.map_err(|_| failed(format!("it took more than {limit:?} (timeoutMs)")))??;
        // A script's result is stored, so its secrets are hidden. An agent gets the exact text, as
        // it would from its own tools.
        let shown = if call.is_for_agent { output.as_str().into() } else { secrets::hide(&output) };
        if shown != output {
            observer.warn(&format!("a secret in the result of {name} is hidden as {REDACTED}"));
        }
        self.check_result(spec, &shown)
            .await
            .map_err(|problem| failed(format!("its result {problem}")))
    }
}
