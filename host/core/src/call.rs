//! What is known about one call of a run.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::CallIndex;
use crate::agent::model_spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    Agent,
    Checkpoint,
    Tool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    Queued,
    Running,
    Done,
    Failed,
    /// The run paused or ended first.
    Unfinished,
}

impl fmt::Display for CallState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What names a call in every view of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallInfo {
    #[serde(rename = "callIndex")]
    pub index: CallIndex,
    pub kind: CallKind,
    pub label: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(rename = "backendId", default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// For a follow-up or a fork: the turn whose session it goes on from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<CallIndex>,
    /// The call works in a copy of the session that `follows` names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fork: bool,
}

impl CallInfo {
    /// Makes the description of a call that has no phase, route or earlier turn.
    pub fn new(index: CallIndex, kind: CallKind, label: String) -> Self {
        let (phase, backend, model, follows, is_fork) = Default::default();
        Self { index, kind, label, phase, backend, model, follows, is_fork }
    }

    /// The call's model spec, which is empty unless it is an agent call.
    pub fn model_spec(&self) -> String {
        model_spec(self.backend.as_deref().unwrap_or_default(), self.model.as_deref())
    }
}

/// Who gave an outcome. A reused outcome keeps its original source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Agent,
    Tool,
    /// The engine refused or cancelled the call.
    Engine,
    /// The script cancelled the call, so it is no failure of the run.
    Script,
    /// A person answered when asked.
    Live,
    /// The caller of `resume`, or of `run` in advance.
    Injected,
    /// Nobody answered, so the checkpoint took its default.
    HeadlessDefault,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// In a run that reuses another's results: what became of a call, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reuse {
    Reused,
    /// Reused after a call that ran again, which changed none of the files in its folder.
    ReusedAfterLive,
    New,
    PromptChanged,
    OptionsChanged,
    BaseChanged,
    FilesChanged,
    WorkGone,
    FailedBefore,
    UnfinishedBefore,
    AlreadyUsed,
    EarlierChange,
    UnansweredBefore,
    Rerun,
    OptedOut,
}

impl Reuse {
    pub fn is_reused(self) -> bool {
        matches!(self, Self::Reused | Self::ReusedAfterLive)
    }

    pub fn explain(self) -> &'static str {
        match self {
            Self::Reused => "reused",
            Self::ReusedAfterLive => "reused after a live result",
            Self::New => "the earlier run had no such call",
            Self::PromptChanged => "the prompt changed",
            Self::OptionsChanged => "the backend, model, schema, cwd or another option changed",
            Self::BaseChanged => "the commit that it starts from changed",
            Self::WorkGone => "the work that it left in its worktree is gone, or was not committed",
            Self::FilesChanged => "the files that it saw have changed",
            Self::FailedBefore => "it failed before",
            Self::UnfinishedBefore => "it did not finish before",
            Self::AlreadyUsed => "an equal call took the earlier result",
            Self::EarlierChange => "something before it changed",
            Self::UnansweredBefore => "nobody answered it before",
            Self::Rerun => "its label matches a rerun pattern",
            Self::OptedOut => "it has reuse: false",
        }
    }
}
