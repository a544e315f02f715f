//! One error or warning from checking a script.

use std::fmt;

use agentprism_core::ErrorKind;
use serde::Serialize;

/// Its JSON is the message alone.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Finding {
    pub message: String,
    #[serde(skip)]
    pub kind: FindingKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FindingKind {
    /// The dry run met an error of this kind.
    Error(ErrorKind),
    /// The dry run made as many calls as it may.
    CallLimit,
    /// A prompt holds `undefined` or the like.
    PromptSlip,
    /// The script failed on mock answers. This is irrelevant once it has run on real ones.
    FailedOnMock,
    #[default]
    Other,
}

impl From<String> for Finding {
    fn from(message: String) -> Self {
        Self { message, kind: FindingKind::Other }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
