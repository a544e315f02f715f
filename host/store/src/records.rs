//! The rows of the store, as types.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::{Effort, Models, PendingPermission, SessionRef, ToolLimits};
use agentprism_core::call::{CallInfo, CallKind, CallState, Reuse, Source};
use agentprism_core::dialect::Dialect;
use agentprism_core::event::Projection;
use agentprism_core::isolation::Baseline;
use agentprism_core::pause::Pause;
use agentprism_core::run::{Budget, RunLimits, RunStatus};
use agentprism_core::settings::RunSettings;
use agentprism_core::time::Timestamp;
use agentprism_core::usage::Spend;
use agentprism_core::worktree::Leftover;
use agentprism_core::{CallIndex, RunId, WorkflowError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A run, as of one of its attempts.
#[derive(Clone, Debug)]
pub struct RunRecord {
    pub(crate) key: i64,
    pub(crate) attempt_key: i64,
    pub id: RunId,
    pub name: String,
    pub project_dir: String,
    /// The project's earlier locations, oldest first. A run that reuses another inherits its
    /// locations.
    pub earlier_places: Vec<String>,
    pub mock: bool,
    pub dialect: Dialect,
    pub stream_id: String,
    /// The attempt's number, starting at 1.
    pub attempt: u32,
    pub reuse: Option<ReusePlan>,
    pub limits: RunLimits,
    pub settings: RunSettings,
    /// A run whose owner has died reads as paused and interrupted.
    pub status: RunStatus,
    pub error: Option<WorkflowError>,
    pub pause: Option<Pause>,
    pub started_at: Timestamp,
    pub resumed_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The size of the result's JSON, if the script returned one.
    pub result_bytes: Option<usize>,
}

/// What a run's script depends on, apart from its journal.
#[derive(Clone, Debug)]
pub struct Admission {
    /// The SHA-256 of the script runtime.
    pub runtime: String,
    pub pins: Pins,
    pub script_name: String,
    pub script: String,
    pub args: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pins {
    /// The script's `meta`, as the runtime read it.
    pub meta: Value,
    /// `None` until a call needs a default backend, unless the user named one. This is the only pin
    /// that is set after admission.
    pub default_backend: Option<String>,
    pub backends: Vec<String>,
    pub git: Option<GitState>,
    /// The model specs chosen for calls that name no model, by call site.
    pub site_models: BTreeMap<String, String>,
    /// The model spec of each tier, by the tier's name.
    pub tiers: BTreeMap<String, String>,
    /// If two definitions share a name, the first wins.
    pub definitions: Vec<Definition>,
    /// Where saved workflows are looked for, in order.
    pub workflow_folders: Vec<PathBuf>,
    /// The folders of each Claude Code plugin's workflows, by the plugin's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub plugin_folders: BTreeMap<String, Vec<PathBuf>>,
    #[serde(default, skip_serializing_if = "Imports::is_empty")]
    pub imports: Imports,
    /// What `budget.total` is when the script starts.
    pub budget: Option<u64>,
    pub mock_answers: Option<Value>,
    /// Set if the run is a comparison.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
}

/// All that a workflow imports, directly or not, as it was when the workflow was read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Imports {
    /// For each of the workflow's own imports, an index into `files`.
    pub targets: Vec<u32>,
    pub files: Vec<ImportedFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImportedFile {
    /// Its path, which is relative if it is inside the project.
    pub name: String,
    pub text: String,
    /// As in [`Imports`], for this file's own imports.
    pub targets: Vec<u32>,
}

impl Imports {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.name.as_str())
    }
}

/// An agent definition, which the option `agentType` names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Definition {
    pub name: String,
    pub role: String,
    pub model: Option<Models>,
    pub tools: DefinedTools,
    pub in_worktree: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<NonZeroU32>,
    /// Warnings about settings in its file that have no effect. Each call that uses it repeats
    /// them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Why its file could not be read. A call that needs the definition is refused with this
    /// message.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DefinedTools {
    #[serde(flatten)]
    pub limits: ToolLimits,
    /// The file is the user's own, so the tools that it lists need no other permission.
    #[serde(rename = "toolsMayAllow", skip_serializing_if = "std::ops::Not::not")]
    pub may_allow: bool,
}

/// A child workflow.
#[derive(Clone, Debug)]
pub struct SourceRecord {
    pub number: u32,
    pub target: String,
    pub name: String,
    pub meta: Value,
    pub script: String,
    pub imports: Imports,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitState {
    pub head: String,
    /// A hash of the files that differ from `head`.
    pub dirty: String,
}

/// The earlier attempt whose results an attempt may reuse.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReusePlan {
    /// The run to reuse. For a retry, this is the run itself.
    pub from: RunId,
    pub attempt: u32,
    /// Globs of the labels whose calls must run again, even if they have a result to reuse.
    pub rerun: Vec<String>,
    /// Whether to drop the results that the earlier attempt inherited but never reached. They are
    /// stale if that attempt changed files.
    #[serde(default)]
    pub drops_unreached: bool,
    /// If there are any, these are the only failed agent calls of that attempt to run again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub restarts: BTreeSet<CallIndex>,
}

#[derive(Clone, Debug)]
pub struct CallRecord {
    pub info: CallInfo,
    pub request: u32,
    pub identity: String,
    pub state: CallState,
    pub plan: CallPlan,
    pub spend: Spend,
    /// Empty unless the call is running, or has asked for a pause that has not yet taken effect.
    pub presence: Presence,
    /// The source of its journal entry, once it has one.
    pub source: Option<Source>,
    pub error: Option<WorkflowError>,
    /// The first request that its agent was denied because nobody could be asked.
    pub denied: Option<String>,
    /// When its latest execution started. `None` for a reused call.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

impl CallRecord {
    /// A call that its script cancelled does not count as failed.
    pub fn has_failed(&self) -> bool {
        self.state == CallState::Failed && self.source != Some(Source::Script)
    }

    /// For a turn of a remote run: the name of the worker that took it last.
    pub fn worker(&self) -> Option<&str> {
        self.plan.session.as_ref()?.worker()
    }

    /// It has failed, or was denied a permission because nobody could be asked.
    pub fn counts_as_failed(&self) -> bool {
        self.has_failed() || self.denied.is_some()
    }
}

/// One turn of a conversation, as its script saw it.
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub prompt: String,
    /// JSON. A turn that failed has none.
    pub answer: Option<String>,
}

/// What a running call's agent is doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Presence {
    pub activity: Option<String>,
    /// When it last gave a sign of life.
    pub active_at: Option<Timestamp>,
    pub permissions: Vec<PendingPermission>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub can_steer: bool,
    /// The call is waiting for a person who has its session open in a terminal.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_attached: bool,
}

/// How a call is to be served. It is decided once, and holds when the run is resumed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallPlan {
    pub reuse: Option<Reuse>,
    /// The commits that it starts from and reads, with spaces between them.
    pub base: Option<String>,
    pub worktree: Option<String>,
    pub session: Option<SessionRef>,
    /// The id of the turn whose result it reuses.
    pub turn: Option<String>,
    /// The commit that it left in its worktree.
    pub tip: Option<String>,
    pub leftover: Option<Leftover>,
    /// A permission request that was denied because nobody could be asked. The call inherits it
    /// along with an earlier session or outcome.
    pub denied: Option<Box<str>>,
}

/// One outcome that is delivered to the script.
#[derive(Clone, Debug)]
pub struct JournalEntry {
    pub seq: usize,
    pub request: u32,
    /// `None` for a refusal, a timer or a child workflow.
    pub call: Option<CallIndex>,
    pub source: Source,
    /// The `seq` of the candidate that it reuses.
    pub reused: Option<usize>,
    pub error: Option<WorkflowError>,
    /// The value, as JSON. If there is none, the script gets `error` as an exception.
    pub value: Option<Arc<String>>,
    pub budget: Budget,
}

impl JournalEntry {
    /// Makes an entry with no outcome or `seq` yet.
    pub fn new(request: u32, call: Option<CallIndex>, source: Source) -> Self {
        let (seq, reused, error, value, budget) = Default::default();
        Self { seq, request, call, source, reused, error, value, budget }
    }
}

/// A call of an earlier attempt.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub seq: usize,
    /// Its place in the order that the calls were made.
    pub call: usize,
    pub after: usize,
    pub kind: CallKind,
    pub label: String,
    pub identity: String,
    /// Only a candidate that is `Done` has a result to reuse.
    pub state: CallState,
    pub is_used: bool,
    /// What a checkpoint gave the script.
    pub decision: Option<Value>,
    /// For an unfinished call, the answer that it had stored.
    pub answer: Option<Value>,
    /// The checkpoint took its default, because nobody answered it.
    pub took_default: bool,
    /// The call was cancelled by its own script.
    pub was_cancelled: bool,
    /// For a follow-up or a fork, the id of the turn that it continued from. Its own id is in
    /// `plan`.
    pub follows: Option<String>,
    pub plan: CallPlan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    Phase,
    Log,
    Warning,
    /// Its text is JSON.
    Lapse,
}

#[derive(Clone, Debug)]
pub struct EventRecord {
    pub seq: u64,
    pub at: Timestamp,
    pub event: Value,
    pub projection: Projection,
}
