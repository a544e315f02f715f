//! What a script may do only if the user agrees, and the record of what was granted or denied.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::permission::AnswerChannel;
use crate::{ErrorCode, WorkflowError};

/// The longest description of a request for approval. Nobody could be expected to read more.
const MOST_TERMS_BYTES: usize = 8192;
pub const VARIABLE: &str = "AGENTPRISM_ALLOW_SCRIPT_BACKENDS";

/// One thing that a script asks for, in full.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    /// A hash of the subject and the details, so that an approval covers exactly what was shown.
    pub id: String,
    pub subject: String,
    pub details: Vec<String>,
}

impl Terms {
    pub fn new(subject: String, details: Vec<String>) -> Result<Self, WorkflowError> {
        let text = serde_json::json!([subject, details]).to_string();
        if text.len() > MOST_TERMS_BYTES {
            let limit = crate::text::bytes(MOST_TERMS_BYTES);
            let subject = crate::text::truncate(&subject, 200);
            return Err(WorkflowError::invalid(format!(
                "{subject} needs approval, and takes more than the limit of {limit} to describe"
            )));
        }
        Ok(Self { id: hex::encode(&Sha256::digest(text)[..20]), subject, details })
    }

    pub fn describe(all: &[Self]) -> String {
        let describe = |Self { id, subject, details }: &Self| {
            format!("{subject} (approval {id})\n  {}", details.join("\n  "))
        };
        all.iter().map(describe).collect::<Vec<_>>().join("\n")
    }

    pub fn approved_by(&self, channel: AnswerChannel) -> Approval {
        Approval { id: self.id.clone(), channel }
    }

    /// The error for a caller that has nobody to ask for these approvals.
    pub fn refusal(all: &[Self]) -> WorkflowError {
        let message = format!(
            "the script needs approval for:\n{}\nThe user can give it with `--approve ID`, or by \
             listing the id under `approved` in the [policy] of ~/.agentprism/config.toml. \
             {VARIABLE}=1 approves all that any script asks for",
            Self::describe(all)
        );
        WorkflowError::fatal(ErrorCode::ApprovalRequired, message)
    }
}

/// Quotes and escapes text from a script or a plugin, so that it cannot imitate our own output.
pub fn quoted(text: impl AsRef<std::ffi::OsStr>) -> String {
    format!("{:?}", text.as_ref())
}

pub fn quoted_all<T: AsRef<std::ffi::OsStr>>(all: impl IntoIterator<Item = T>) -> String {
    all.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub channel: AnswerChannel,
}

/// Asks the user.
#[async_trait]
pub trait Approver: Send + Sync {
    async fn approves(&self, terms: &Terms) -> bool;

    fn channel(&self) -> AnswerChannel {
        AnswerChannel::Library
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub granted: bool,
    pub subject: String,
    /// What the grant covers, or why it was denied.
    pub details: Vec<String>,
    pub channel: AnswerChannel,
}

impl Decision {
    pub fn grant(subject: impl Into<String>, details: Vec<String>) -> Self {
        Self { granted: true, subject: subject.into(), details, channel: AnswerChannel::Policy }
    }

    pub fn denial(subject: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { granted: false, ..Self::grant(subject, vec![reason.into()]) }
    }

    pub fn error(&self) -> WorkflowError {
        let message = format!("{} is denied: {}", self.subject, self.details.join("\n  "));
        WorkflowError::fatal(ErrorCode::PolicyDenied, message)
    }
}
