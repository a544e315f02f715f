//! The types of a comparison, which `isolate` makes: a completed run, the *baseline*, is run again
//! with only some calls live.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::usage::TokenUsage;
use crate::{CallIndex, ErrorCode, RunId};

/// A call to run live.
#[derive(Clone, Debug)]
pub struct Target {
    pub call: Selector,
    /// A model spec. With `None`, the call uses the model that it had in the baseline.
    pub model: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Selector {
    Index(CallIndex),
    Label(String),
    /// As a person types it: a label, an index, or `#` and an index.
    Typed(String),
}

/// What a comparison copies from its baseline, so that its report still works after the baseline
/// has been pruned.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    pub run_id: RunId,
    pub call_count: u32,
    pub targets: Vec<RecordedTarget>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedTarget {
    pub recorded_index: CallIndex,
    pub label: String,
    pub recorded: Answer,
}

/// One side of a comparison.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// A model spec: `backend` or `backend/model`.
    pub model: String,
    /// Null if the call failed.
    pub result: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub usage: TokenUsage,
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Served,
    LiveTarget,
}

/// The script has left the baseline's path, so the other calls can no longer be held fixed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Divergence {
    pub kind: DivergenceKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DivergenceKind {
    AmbiguousPath,
    DependentOrDriftedTarget,
    IdentityReexecuted,
    NestedWorkflowCall,
    TargetInputsDrift,
    TargetSiteReexecuted,
    TargetUnsettled,
    UnrecordedCall,
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (", self.detail)?;
        self.kind.serialize(&mut *f)?;
        f.write_str(")")
    }
}

/// Why a comparison was not started. Nothing has been spent.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail} ({reason})")]
pub struct Refusal {
    pub code: ErrorCode,
    pub reason: &'static str,
    pub detail: String,
}

impl Refusal {
    pub fn of_baseline(reason: &'static str, detail: String) -> Self {
        Self { code: ErrorCode::RecordingUnusable, reason, detail }
    }

    pub fn of_target(reason: &'static str, detail: String) -> Self {
        Self { code: ErrorCode::ReplayTargetInvalid, reason, detail }
    }
}
