//! Reads the requests that a workspace's code makes.

use agentprism_calls::{Lost, TurnEnd};
use agentprism_core::CallIndex;
use agentprism_core::agent::{Prompt, SessionRef};
use agentprism_core::time::Timestamp;
use agentprism_engine::CallProblem;
use agentprism_engine::session::{self, SessionWork};
use agentprism_sandbox::script::{Request, RequestKind};
use agentprism_store::WorkspaceCall;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Resources;
use crate::calls::Rows;
use crate::outcome::Rejection;

pub const AGENT: &str = "agent";
const CONTROL: &str = "control";
const TOOL: &str = "tool";
const CHECKPOINT: &str = "checkpoint";
const TIMER: &str = "timer";

pub enum Ask {
    Agent,
    Tool,
    Checkpoint,
    Timer { due: Timestamp },
    Control(Control),
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Control {
    Queue {
        of: String,
    },
    Fork {
        of: String,
    },
    Steer(Addition),
    Cancel {
        of: String,
    },
    Permit {
        of: String,
        allow: Value,
    },
    Recall {
        of: String,
    },
    Reset,
    /// A step of `worktree()`, `diff()` or `merge()`.
    Worktree,
}

/// More text for the running turn of the session that the call `of` opened.
#[derive(Deserialize)]
pub struct Addition {
    pub of: String,
    prompt: Value,
    options: Value,
}

impl Addition {
    pub fn prompt(&self) -> Result<Prompt, Rejection> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object")]
        struct Options {
            prompt_meta: Option<Map<String, Value>>,
        }
        let text = self.prompt.as_str().filter(|text| !text.trim().is_empty());
        let text =
            text.ok_or_else(|| Rejection::invalid("steer() takes a string that is not blank"))?;
        let options = Options::deserialize(&self.options);
        let options = options
            .map_err(|error| Rejection::invalid(format!("steer(): its options: {error}")))?;
        Ok(Prompt { meta: options.prompt_meta.unwrap_or_default(), ..text.into() })
    }
}

/// The fields that any input may have.
#[derive(Default, Deserialize)]
struct Envelope {
    id: Option<String>,
    spec: Option<String>,
    ms: Option<u64>,
}

fn envelope(input: &str) -> Envelope {
    serde_json::from_str(input).unwrap_or_default()
}

/// The number in an id such as `c1`.
pub fn index(name: &str) -> Option<CallIndex> {
    name.strip_prefix('c')?.parse().ok().map(CallIndex)
}

pub fn name(index: CallIndex) -> String {
    format!("c{index}")
}

/// Makes the stored row of a request. A request with no call id, such as a timer, is named after
/// its request number.
pub fn record(Request { id, kind, input, .. }: Request) -> WorkspaceCall {
    let kind = match kind {
        RequestKind::Agent => AGENT,
        RequestKind::Tool => TOOL,
        RequestKind::Checkpoint => CHECKPOINT,
        RequestKind::Timer => TIMER,
        RequestKind::Control | RequestKind::Workflow => CONTROL,
    };
    let name = envelope(&input).id.filter(|name| index(name).is_some());
    WorkspaceCall {
        request: Some(id),
        input,
        ..WorkspaceCall::new(name.unwrap_or_else(|| format!("r{id}")), kind)
    }
}

impl Ask {
    pub fn read(call: &WorkspaceCall) -> Result<Self, Rejection> {
        Ok(match call.kind.as_str() {
            AGENT => Self::Agent,
            TOOL => Self::Tool,
            CHECKPOINT => Self::Checkpoint,
            TIMER => Self::Timer {
                due: Timestamp(
                    call.made_at.0.saturating_add(envelope(&call.input).ms.unwrap_or(0)),
                ),
            },
            _ => Self::Control(serde_json::from_str(&call.input).map_err(|error| {
                Rejection::invalid(format!("the request cannot be read: {error}"))
            })?),
        })
    }

    /// Whether the request can cost money or change files. If so, its outcome is kept for `recall`.
    pub fn is_work(&self) -> bool {
        matches!(
            self,
            Self::Agent
                | Self::Tool
                | Self::Control(Control::Queue { .. } | Control::Fork { .. } | Control::Worktree)
        )
    }
}

/// The backend of a call's first model, its session's id, and the place of that session's model in
/// the call's list.
#[derive(Deserialize)]
struct StoredSession(String, String, #[serde(default)] usize);

/// Reads the stored session from the row of the `agent()` or `fork()` that opened it.
fn session_of(founder: &WorkspaceCall) -> Option<StoredSession> {
    serde_json::from_str(founder.session.as_deref()?).ok()
}

pub fn stored_session(founder: &WorkspaceCall) -> Option<SessionRef> {
    let StoredSession(_, id, alternative) = session_of(founder)?;
    Some(SessionRef { id, alternative, cost: founder.cost.unwrap_or(0.0), ..SessionRef::default() })
}

/// The state in which the turns so far have left the session that `founder` opened.
pub fn stored_end(founder: &WorkspaceCall, call: CallIndex) -> TurnEnd {
    let session = match founder.lost.as_deref().map(serde_json::from_str) {
        Some(lost) => Err(lost.unwrap_or(Lost::SessionEnded)),
        None => stored_session(founder).ok_or(Lost::FoundingTurnCancelledBeforeSession),
    };
    TurnEnd { call, session }
}

/// Reads the `agent()` call that opened a session. If the call named no backend, it keeps the
/// default that it got first, even if the default has changed since.
pub async fn founding(
    founder: &WorkspaceCall,
    rows: &Rows,
    resources: &Resources,
) -> Result<SessionWork, Rejection> {
    let (spec, trees) = (envelope(&founder.input).spec, rows.trees_named_in(founder).await?);
    let backends = resources.workers.agents.backends();
    let read = |default: Option<&str>| {
        let place = (&trees, rows.project.as_path());
        session::agent(&founder.input, &founder.name, spec.as_deref(), place, &backends, default)
    };
    let work = match read(session_of(founder).map(|StoredSession(backend, ..)| backend).as_deref())
    {
        Err(CallProblem::NeedsDefaultBackend) => {
            read(Some(&resources.default_backend.choose().await))
        }
        work => work,
    };
    work.map_err(|problem| Rejection::invalid(problem.to_string()))
}
