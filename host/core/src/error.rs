//! The errors that scripts and users see.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::truncate;

/// The most that an error keeps of what an agent said before its call failed.
pub const MOST_OUTPUT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    AgentCancelled,
    AgentEmptyOutput,
    AgentExecutionError,
    AgentLimitExceeded,
    AgentTimeout,
    ApprovalRequired,
    AuthRequired,
    BudgetExceeded,
    CheckpointRequired,
    PauseRequested,
    PermissionDenied,
    PersistenceError,
    PolicyDenied,
    ProviderUsageLimit,
    RecordingUnusable,
    ReplayDivergence,
    ReplayTargetInvalid,
    SchemaNoncompliance,
    ScriptError,
    ScriptValidationError,
    ToolError,
    WorkflowAborted,
    WorktreeError,
    Unknown,
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What the host itself needs to know of an error, beyond its code. Scripts and users never see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorKind {
    /// An `agent()` or a `checkpoint()` is wrong as it is written, as with a misspelt option.
    BadCall,
    /// A call cannot be made with the data that it was given, such as a blank prompt.
    BadData,
    NoSuchTool,
    NoSuchWorkflow,
    /// The script threw JavaScript's `ReferenceError`.
    ReferenceError,
    /// The script threw JavaScript's `TypeError`.
    TypeError,
    /// A backend could not start, or its plugin trapped or broke a rule.
    BrokenBackend,
    /// A session is on a machine that its turn cannot go to.
    OutOfReach,
    /// A kind that a newer build stored.
    #[serde(other)]
    Unknown,
}

impl ErrorKind {
    /// Takes the `name` of a JavaScript exception.
    pub fn of_exception(name: &str) -> Option<Self> {
        match name {
            "ReferenceError" => Some(Self::ReferenceError),
            "TypeError" => Some(Self::TypeError),
            _ => None,
        }
    }
}

/// Why a call or a run failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct WorkflowError {
    pub code: ErrorCode,
    pub message: String,
    /// A call that fails recoverably may be retried, and then gives the script `null`.
    pub recoverable: bool,
    /// The place in the script, once it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<Box<SourceLocation>>,
    /// What the agent had said before its call failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Box<str>>,
    /// `None` for most errors, and for any error that an older build stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<ErrorKind>,
}

impl WorkflowError {
    pub fn fatal(code: ErrorCode, message: impl Into<String>) -> Self {
        let (location, output, kind) = Default::default();
        Self { code, message: message.into(), recoverable: false, location, output, kind }
    }

    pub fn recoverable(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { recoverable: true, ..Self::fatal(code, message) }
    }

    /// Something wrong with a script or with what it asked for.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::fatal(ErrorCode::ScriptValidationError, message)
    }

    pub fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    pub fn at(self, location: Option<SourceLocation>) -> Self {
        Self { location: location.map(Box::new), ..self }
    }

    pub fn with_output(self, output: &str) -> Self {
        let output = truncate(output.trim(), MOST_OUTPUT_BYTES);
        Self { output: (!output.is_empty()).then(|| output.into()), ..self }
    }

    /// The message, then the place and the source line if there is one.
    pub fn report(&self) -> String {
        match &self.location {
            Some(location) => format!("{}\n{}", self.message, location.frame()),
            None => self.message.clone(),
        }
    }
}

/// A place in a script. Lines and columns count from 1, and columns count characters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceLocation {
    pub file: String,
    pub line: u32,
    pub column: u32,
    /// The text of the line, or the part around the column if the line is long.
    pub source_line: String,
    /// The column within `sourceLine`.
    source_column: u32,
}

impl SourceLocation {
    const CONTEXT_CHARS: usize = 100;

    pub fn new(file: &str, line: u32, column: u32, text: &str) -> Self {
        let skipped = (column as usize).saturating_sub(Self::CONTEXT_CHARS + 1);
        Self {
            file: file.to_owned(),
            line,
            column,
            source_line: text.chars().skip(skipped).take(2 * Self::CONTEXT_CHARS).collect(),
            source_column: column - skipped as u32,
        }
    }

    fn frame(&self) -> String {
        let before = self.source_line.chars().take((self.source_column as usize).saturating_sub(1));
        let indent: String = before.map(|c| if c == '\t' { c } else { ' ' }).collect();
        let (line, text) = (self.line.to_string(), &self.source_line);
        let gutter = " ".repeat(line.len());
        format!("{gutter}--> {self}\n{line} | {text}\n{gutter} | {indent}^")
    }
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stored_error_opens_with_no_kind_or_with_one_from_a_newer_build() {
        let mut stored = json!({"code": "SCRIPT_ERROR", "message": "m", "recoverable": false});
        assert_eq!(WorkflowError::deserialize(&stored).unwrap().kind, None);
        stored["kind"] = "from-the-future".into();
        assert_eq!(WorkflowError::deserialize(&stored).unwrap().kind, Some(ErrorKind::Unknown));
    }
}
