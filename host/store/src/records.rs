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
    /// Where the project was before, oldest first. A run that reuses another has its places too.
    pub earlier_places: Vec<String>,
    pub mock: bool,
    pub dialect: Dialect,
    pub stream_id: String,
    /// From 1.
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
    /// As the runtime read it from the script.
    pub meta: Value,
    pub default_backend: String,
    pub backends: Vec<String>,
    pub git: Option<GitState>,
    /// Model specs that were chosen for calls with none, by their sites.
    pub site_models: BTreeMap<String, String>,
    /// Model specs by name.
    pub tiers: BTreeMap<String, String>,
    /// The first of a name applies.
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
    /// Set if the run is an isolation.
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

/// What `agentType` names.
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
    /// For each call that uses it: what its file asks for in vain.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Its file could not be read, so a call that needs it is refused with this.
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
    /// The run itself, for a retry.
    pub from: RunId,
    pub attempt: u32,
    /// Globs of the labels that must run all the same.
    pub rerun: Vec<String>,
    /// That attempt changed files, so the results that it had inherited and not reached are stale.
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
    /// Empty unless it is running, or has made a run pause that is still running.
    pub presence: Presence,
    /// Of its journal entry, once it has one.
    pub source: Option<Source>,
    pub error: Option<WorkflowError>,
    /// The first request that its agent was denied because nobody could be asked.
    pub denied: Option<String>,
    /// Of its latest execution. A call that was reused never started.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

impl CallRecord {
    /// One that its script cancelled has not failed.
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
    /// It waits for a person who has its session open in a terminal.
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
    /// A denial for lack of anyone to ask, which it takes over with a session or an outcome.
    pub denied: Option<Box<str>>,
}

/// One thing that the script is given.
#[derive(Clone, Debug)]
pub struct JournalEntry {
    pub seq: usize,
    pub request: u32,
    /// A refusal, a timer and a child workflow have none.
    pub call: Option<CallIndex>,
    pub source: Source,
    /// The `seq` of the candidate that it reuses.
    pub reused: Option<usize>,
    pub error: Option<WorkflowError>,
    /// JSON. With none, the error is thrown.
    pub value: Option<Arc<String>>,
    pub budget: Budget,
}

impl JournalEntry {
    /// With no outcome or place yet.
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
    /// Only one that is done has a result to reuse.
    pub state: CallState,
    pub is_used: bool,
    /// What a checkpoint gave the script.
    pub decision: Option<Value>,
    /// Of an unfinished call: the answer that it had stored.
    pub answer: Option<Value>,
    /// That was its default, since nobody answered it.
    pub took_default: bool,
    /// By its own script.
    pub was_cancelled: bool,
    /// For a follow-up or a fork, the id of the turn that it went on from. Its own is in `plan`.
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
