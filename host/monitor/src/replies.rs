//! What the page is told. `page/src/wire.ts` is generated from these types.

use agentprism_core::RunId;
use agentprism_core::preview::Preview;
use agentprism_service::view::{Board, CallDetail, EventPage, RunCard};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Reply {
    Runs(RunList),
    Events(EventPage),
    Board(Box<Board>),
    Call(Box<CallDetail>),
    Result(RunResult),
    Diff(Diff),
    /// To an action that was carried out.
    Done {},
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunList {
    pub anchor_run_id: Option<RunId>,
    pub runs: Vec<RunCard>,
}

#[derive(Serialize, JsonSchema)]
pub struct RunResult {
    /// Null unless the script has returned a value.
    pub text: Option<Preview>,
}

#[derive(Serialize, JsonSchema)]
pub struct Diff {
    /// What a merge would bring.
    pub text: Preview,
    /// What it would not.
    pub notes: Vec<String>,
}
