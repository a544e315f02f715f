//! What the page may ask. Each request is a tool over MCP, and a route over HTTP.

use std::num::NonZeroU64;
use std::path::PathBuf;

use agentprism_core::json::read;
use agentprism_core::{CallIndex, RunId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub const RUNS: &str = "workflow-runs";
pub const EVENTS: &str = "workflow-events";
pub const VIEW: &str = "workflow-view";
pub const CONTROL: &str = "workflow-control";

const MOST_RUNS: usize = 200;
const MOST_EVENTS: usize = 1000;

pub enum Request {
    Runs(Runs),
    Events(Events),
    View(View),
    Control(Control),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Runs {
    /// List the runs of this run's project, and always include this run.
    #[schemars(with = "Option<String>")]
    pub(crate) anchor_run_id: Option<RunId>,
    /// With no anchor, the project to list.
    pub(crate) project_dir: Option<PathBuf>,
    /// Words that must each be in a run's id, name or project.
    #[serde(default)]
    pub(crate) query: String,
    /// How many runs to skip.
    #[serde(default)]
    pub(crate) offset: usize,
    /// Default 12.
    #[serde(default = "usual::<12>")]
    #[schemars(range(min = 1, max = MOST_RUNS))]
    pub(crate) limit: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Events {
    #[schemars(with = "String")]
    pub(crate) run_id: RunId,
    /// The `cursor` of the page before. Default 0.
    #[serde(default)]
    pub(crate) after: u64,
    /// Default 100.
    #[serde(default = "usual::<100>")]
    #[schemars(range(min = 1, max = MOST_EVENTS))]
    pub(crate) limit: usize,
    /// Fail unless the events are of this stream.
    pub(crate) stream_id: Option<String>,
}

fn usual<const N: usize>() -> usize {
    N
}

#[derive(Deserialize)]
#[serde(tag = "of", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum View {
    Board {
        run_id: RunId,
        since: Option<String>,
    },
    Call {
        run_id: RunId,
        call_index: CallIndex,
    },
    Transcript {
        run_id: RunId,
        call_index: CallIndex,
        #[serde(default)]
        from: u32,
        #[serde(default)]
        since: u64,
    },
    /// The files that a call changed.
    Changes {
        run_id: RunId,
        call_index: CallIndex,
    },
    Log {
        run_id: RunId,
        before: Option<usize>,
    },
    Result {
        run_id: RunId,
    },
    Branches {
        run_id: RunId,
    },
    Diff {
        worktree: String,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Control {
    pub(crate) run_id: RunId,
    #[serde(flatten)]
    pub(crate) action: Action,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    tag = "action",
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum Action {
    Stop,
    Pause,
    Resume {
        #[serde(default)]
        retry_failed: bool,
        max_cost: Option<f64>,
        max_tokens: Option<NonZeroU64>,
        /// The ids of the terms that the person was shown.
        #[serde(default)]
        approve: Vec<String>,
    },
    Cancel {
        call_index: CallIndex,
    },
    Steer {
        call_index: CallIndex,
        text: String,
    },
    Restart {
        call_index: CallIndex,
    },
    Permit {
        permission_id: String,
        option_id: String,
    },
    Decide {
        call_index: CallIndex,
        answer: Value,
    },
}

impl Request {
    /// Returns nothing if no request has the name.
    pub fn parse(name: &str, arguments: Value) -> Option<Result<Self, String>> {
        let request = match name {
            RUNS => read(arguments).map(Self::Runs),
            EVENTS => read(arguments).map(Self::Events),
            VIEW => read(arguments).map(Self::View),
            CONTROL => read(arguments).map(Self::Control),
            _ => return None,
        };
        Some(
            request
                .and_then(Self::checked)
                .map_err(|problem| format!("Invalid arguments: {problem}")),
        )
    }

    fn checked(self) -> Result<Self, String> {
        let is_past = |limit: usize, most| !(1..=most).contains(&limit);
        match &self {
            Self::Runs(runs) if is_past(runs.limit, MOST_RUNS) => {
                Err(format!("`limit` must be from 1 to {MOST_RUNS}"))
            }
            Self::Events(events) if is_past(events.limit, MOST_EVENTS) => {
                Err(format!("`limit` must be from 1 to {MOST_EVENTS}"))
            }
            Self::Control(Control {
                action: Action::Resume { max_cost: Some(cap), .. }, ..
            }) if *cap <= 0.0 => Err("`maxCost` must be above 0".to_owned()),
            _ => Ok(self),
        }
    }
}
