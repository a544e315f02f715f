//! The requests that concern one session.

use agent_client_protocol as acp;
use agent_client_protocol::v1::schema::{
    ContentBlock, SessionId, SetSessionConfigOptionRequest, SetSessionModeRequest,
};
use serde::Deserialize;
use serde_json::Value;

use crate::failure::invalid;
use crate::pi::wire::Prompt;
use crate::prompt;
use crate::server::parse;
use crate::setup::{self, Setup};

pub enum Request {
    Open(Opening, Setup),
    Close,
    Delete,
    Live(LiveRequest),
}

pub enum Opening {
    New,
    Resume,
    Load,
    /// `is_open` matters because an open source has no file until its first prompt.
    Fork {
        source: SessionId,
        is_open: bool,
    },
}

/// What only an open session can answer.
pub enum LiveRequest {
    Prompt(Prompt),
    Steer { prompt: Prompt, may_start_turn: bool },
    SetOption { id: String, value: String },
    SetMode(String),
    QueryTurn,
}

#[derive(Deserialize)]
struct PromptParams {
    prompt: Vec<ContentBlock>,
}

pub fn read(
    method: &str,
    params: &Value,
    is_open: impl Fn(&SessionId) -> bool,
) -> acp::Result<(SessionId, Request)> {
    let open = |opening| {
        parse::<setup::Request>(params)?.check().map(|setup| Request::Open(opening, setup))
    };
    let prompt = || prompt::convert(parse::<PromptParams>(params)?.prompt);
    let request = match method {
        "session/new" => return Ok((random_id().into(), open(Opening::New)?)),
        "session/fork" => {
            let source = session_id(params)?;
            let opening = Opening::Fork { is_open: is_open(&source), source };
            return Ok((random_id().into(), open(opening)?));
        }
        "session/resume" => open(Opening::Resume)?,
        "session/load" => open(Opening::Load)?,
        "session/close" => Request::Close,
        "session/delete" => Request::Delete,
        "session/prompt" => Request::Live(LiveRequest::Prompt(prompt()?)),
        "session/set_mode" => {
            let mode = parse::<SetSessionModeRequest>(params)?.mode_id;
            Request::Live(LiveRequest::SetMode(mode.to_string()))
        }
        "session/set_config_option" => {
            let request: SetSessionConfigOptionRequest = parse(params)?;
            let value = request.value.as_value_id().map(ToString::to_string);
            let value = value.ok_or_else(|| invalid("each of pi's options takes a string"))?;
            Request::Live(LiveRequest::SetOption { id: request.config_id.to_string(), value })
        }
        "_session/steering" => {
            let may_start_turn = match &params["_meta"]["steering"]["idleBehavior"] {
                Value::Null => true,
                behavior if behavior == "promptRequired" => false,
                _ => return Err(invalid("the only steering idleBehavior is promptRequired")),
            };
            Request::Live(LiveRequest::Steer { prompt: prompt()?, may_start_turn })
        }
        "_session/loaded_turn/query" => Request::Live(LiveRequest::QueryTurn),
        _ => return Err(acp::Error::method_not_found().data(Value::from(method))),
    };
    Ok((session_id(params)?, request))
}

pub fn session_id(params: &Value) -> acp::Result<SessionId> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Params {
        session_id: SessionId,
    }
    Ok(parse::<Params>(params)?.session_id)
}

pub fn random_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
