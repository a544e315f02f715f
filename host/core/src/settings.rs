//! What a run keeps through every resume, beside its limits.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::permission::AnswerChannel;
use crate::{CallIndex, RunId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunSettings {
    /// With `None`, each door uses its own default.
    pub permissions: Option<PermissionMode>,
    /// Wait out a spent quota, and resume.
    pub auto_resume: bool,
    /// The run's turns go to the workers of a cluster.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub remote: bool,
    /// Answers given in advance, by label, for checkpoints that the script has yet to reach.
    pub answers: BTreeMap<String, AdvanceAnswer>,
    /// The failed calls that the next resume starts again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub restarts: BTreeSet<CallIndex>,
    /// If an agent started this run: the outermost run, whose caps it counts against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<RunId>,
}

/// What happens when an agent asks for permission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PermissionMode {
    /// The request waits for a person's answer.
    Wait,
    Allow,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdvanceAnswer {
    pub value: Value,
    pub channel: AnswerChannel,
}

/// The settings that a caller gives. Those left out keep their values.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct GivenSettings {
    pub permissions: Option<PermissionMode>,
    pub auto_resume: Option<bool>,
}

impl RunSettings {
    pub fn with(self, given: GivenSettings) -> Self {
        Self {
            permissions: given.permissions.or(self.permissions),
            auto_resume: given.auto_resume.unwrap_or(self.auto_resume),
            ..self
        }
    }
}
