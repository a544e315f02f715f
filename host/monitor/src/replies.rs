//! What the page is told. `page/src/wire.ts` is generated from these types.

use agentprism_core::preview::Preview;
use agentprism_service::view::{
    Board, Branch, CallDetail, Changes, EventPage, LogPage, RunList, TranscriptPage,
};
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
    Transcript(TranscriptPage),
    Changes(Changes),
    Branches(Branches),
    Log(LogPage),
    /// The reply to an action that was carried out.
    Done {
        /// What will happen, if that is not at once.
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<&'static str>,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct RunResult {
    /// Null unless the script has returned a value.
    pub text: Option<Preview>,
}

#[derive(Serialize, JsonSchema)]
pub struct Branches {
    pub branches: Vec<Branch>,
}
