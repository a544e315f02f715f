//! The `repl` tool.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agentprism_service::repl::{Client, Interrupted, Reply, Report, Request, Wait};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::arguments::{self, absolute, within};
use crate::server::Door;

pub const NAME: &str = "repl";
const USUAL_WAIT_MS: u64 = 60_000;
const MOST_WAIT_MS: u64 = 120_000;

/// Actions of earlier versions of this tool, each with the code that does the same.
const RETIRED: [(&str, &str); 3] = [("wait", ""), ("status", "workspace()"), ("reset", "reset()")];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Input {
    action: Action,
    /// The absolute folder whose workspace to use. Default: the host's own.
    project_dir: Option<PathBuf>,
    /// eval: JavaScript. Empty code polls for what has happened since.
    code: Option<String>,
    /// eval: reply after this long at most, though the code goes on. Default 60000, and 0 for a poll.
    #[schemars(range(max = MOST_WAIT_MS))]
    timeout_ms: Option<u64>,
    /// interrupt: the call to cancel, such as "c1". Without it, the running code is ended.
    id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Eval,
    Interrupt,
}

pub fn tool() -> Tool {
    Tool::new(NAME, include_str!("../text/repl.md").trim_end(), arguments::flat_schema::<Input>())
}

fn parse(mut given: JsonObject, folder: Option<&Path>) -> Result<(PathBuf, Request), String> {
    given.retain(|_, value| !value.is_null());
    if let Some((old, code)) =
        RETIRED.iter().find(|(old, _)| given.get("action").is_some_and(|action| action == old))
    {
        return Err(format!("`{old}` is gone. Use the action `eval` with the code \"{code}\""));
    }
    if given.contains_key("remote") {
        return Err(agentprism_service::repl::STAYS_LOCAL.to_owned());
    }
    let Input { action, project_dir, code, timeout_ms, id } = agentprism_core::json::read(given)?;
    let request = match (action, code, within("`timeoutMs`", timeout_ms, 0..=MOST_WAIT_MS)?, id) {
        (Action::Eval, Some(code), millis, None) => {
            let usual = if code.trim().is_empty() { 0 } else { USUAL_WAIT_MS };
            Request::Eval {
                code,
                wait: Wait::AtMost(Duration::from_millis(millis.unwrap_or(usual))),
            }
        }
        (Action::Eval, None, ..) => {
            return Err("action \"eval\" needs `code`, which may be empty".to_owned());
        }
        (Action::Eval, ..) => return Err("action \"eval\" takes no `id`".to_owned()),
        (Action::Interrupt, None, None, id) => Request::Interrupt(id),
        (Action::Interrupt, ..) => {
            return Err("action \"interrupt\" takes neither `code` nor `timeoutMs`".to_owned());
        }
    };
    let project = absolute("projectDir", project_dir)?.or(folder.map(Path::to_owned));
    Ok((project.ok_or("`projectDir` is required over HTTP")?, request))
}

pub async fn call(door: &Door, client: &Client, given: JsonObject) -> CallToolResult {
    let (project, request) = match parse(given, door.folder.as_deref()) {
        Ok(parsed) => parsed,
        Err(problem) => return failure(format!("Invalid arguments: {problem}")),
    };
    let id = if let Request::Interrupt(id) = &request { id.clone() } else { None };
    match door.service.repl(client, &project, request).await {
        Ok(Reply::Report(report)) => evaluated(report),
        Ok(Reply::Interrupted(outcome)) => interrupted(outcome, id),
        Err(error) => failure(error.to_string()),
    }
}

fn success(text: String, structured: Value) -> CallToolResult {
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    result.structured_content = Some(structured);
    result
}

pub fn failure(message: String) -> CallToolResult {
    let mut result = success(message.clone(), json!({"error": message}));
    result.is_error = Some(true);
    result
}

fn evaluated(Report { output, result, running, .. }: Report) -> CallToolResult {
    let mut structured = json!({"output": output});
    let mut lines = Vec::from_iter(Some(output).filter(|output| !output.is_empty()));
    if let Some(result) = result {
        lines.push(format!("result: {result}"));
        structured["result"] = result.into();
    }
    if let Some(running) = running {
        lines.push(format!("running: {}", running.join(", ")));
        structured["running"] = running.into();
    }
    success(lines.join("\n"), structured)
}

fn interrupted(outcome: Interrupted, id: Option<String>) -> CallToolResult {
    let mut interrupt = json!({"outcome": outcome});
    if let Some(id) = id {
        interrupt["callId"] = id.into();
    }
    let text = match outcome {
        Interrupted::Cancelled => "cancelled: the call rejects with AGENT_CANCELLED",
        Interrupted::Idle => "idle: that call has no turn to cancel",
        Interrupted::None => "none: no live call has that id. agents() lists them",
        Interrupted::Targeted => "targeted: the code is ended, and its calls go on",
        Interrupted::RefusedIdle => {
            "refused-idle: no code is running. To cancel a call, give its `id`"
        }
    };
    success(text.to_owned(), json!({"interrupt": interrupt}))
}
