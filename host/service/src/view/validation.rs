//! What checking a script has found.

use std::collections::BTreeMap;

use agentprism_agents::{AnswerUse, AnswersReport};
use agentprism_core::agent::{Effort, OptionValue};
use agentprism_core::checkpoint::{CheckpointKind, Headless};
use agentprism_core::dialect::Dialect;
use agentprism_core::run::RunStatus;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Finding, HarnessOptions};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Validation {
    pub ok: bool,
    /// 0 if it is valid, 1 if it does not parse, and 2 for any later error.
    pub exit_code: u8,
    pub parse: Parse,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<DryRun>,
    pub errors: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

#[derive(Debug, Default, Serialize)]
pub struct Parse {
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<Dialect>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DryRun {
    pub ok: bool,
    pub status: RunStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub timed_out: bool,
    pub duration_ms: u64,
    pub agent_calls: Vec<SeenCall>,
    /// The calls counted by phase and backend, in order of first appearance.
    pub call_counts: Vec<CallGroup>,
    pub checkpoints: Vec<SeenCheckpoint>,
    pub phases_visited: Vec<String>,
    pub logs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harness_options: Option<Vec<HarnessOptions>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mock_answers: Option<AnswersReport>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SeenCall {
    pub label: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// The spec, as it was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub config_options: BTreeMap<String, OptionValue>,
    pub backend: String,
    pub schema: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mock_answer: Option<AnswerUse>,
    #[serde(skip)]
    pub site: Option<String>,
    /// The start of the prompt, redacted.
    #[serde(skip)]
    pub prompt: String,
    #[serde(skip)]
    pub uses_default: bool,
    #[serde(skip)]
    pub(crate) model_id: Option<String>,
    #[serde(skip)]
    pub(crate) fallback: Option<(String, Option<String>)>,
}

#[derive(Debug, Serialize)]
pub struct CallGroup {
    pub phase: Option<String>,
    pub backend: String,
    pub calls: usize,
}

#[derive(Debug, Serialize)]
pub struct SeenCheckpoint {
    pub prompt: String,
    pub kind: CheckpointKind,
    pub reply: Value,
    #[serde(skip)]
    pub(crate) headless: Headless,
}
