//! A script's text, and the runtime's faults as errors that show a line of it.

use std::path::PathBuf;

use agentprism_core::text::{truncate, without_bom};
use agentprism_core::{ErrorCode, ErrorKind, SourceLocation, WorkflowError};
use agentprism_sandbox::script::{Fault, Halted, Position, ScriptRuntime};
use agentprism_sandbox::{GuestLimits, Trap};
use serde_json::Value;

const MOST_MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Script {
    /// What errors call it: its path as the user gave it, or a word such as `<script>`.
    pub name: String,
    pub text: String,
    /// Absolute, if it is from a file.
    pub path: Option<PathBuf>,
}

/// A script as the runtime takes it: with LF line ends and no byte order mark.
pub(crate) struct Source {
    name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: &str, text: &str) -> Self {
        Self {
            name: name.to_owned(),
            text: without_bom(text).replace("\r\n", "\n").replace('\r', "\n"),
        }
    }

    /// Checks its syntax, and returns its `meta`.
    pub async fn inspect(
        &self,
        runtime: &ScriptRuntime,
        limits: GuestLimits,
    ) -> Result<Value, WorkflowError> {
        const CODE: ErrorCode = ErrorCode::ScriptValidationError;
        let inspected = async { runtime.instantiate(limits).await?.inspect(&self.text).await };
        let meta = inspected.await.map_err(|mut halted| {
            // The parser recurses, and running off the end of its stack is a plain trap.
            if matches!(halted.trap, Trap::Crash(_)) {
                halted.trap = Trap::Stack;
            }
            self.halted(halted, CODE)
        })?;
        let meta = meta.map_err(|fault| self.error(fault, CODE))?;
        meta.parse().map_err(|error| WorkflowError::invalid(format!("meta: {error}")))
    }

    pub fn locate(&self, at: Option<Position>) -> Option<SourceLocation> {
        let Position { line, column, .. } = at?;
        let text = self.text.split('\n').nth((line as usize).checked_sub(1)?)?;
        Some(SourceLocation::new(&self.name, line, column, text))
    }

    /// A fault keeps the code of the workflow error that it was, and otherwise takes `code`.
    pub fn error(&self, fault: Fault, code: ErrorCode) -> WorkflowError {
        let own = fault.code.and_then(|code| serde_json::from_value(code.into()).ok());
        let message = truncate(&fault.message, MOST_MESSAGE_BYTES);
        // JavaScript writes an exception as its name, a colon and its message.
        let kind = message.split(':').next().and_then(ErrorKind::of_exception);
        let error = WorkflowError { kind, ..WorkflowError::fatal(own.unwrap_or(code), message) };
        error.at(self.locate(fault.at))
    }

    pub fn warning(&self, message: &str, at: Option<Position>) -> String {
        let message = truncate(message, MOST_MESSAGE_BYTES);
        match at {
            Some(Position { line, column, .. }) => {
                format!("{}:{line}:{column}: {message}", self.name)
            }
            None => message.into_owned(),
        }
    }

    pub fn halted(&self, halted: Halted, code: ErrorCode) -> WorkflowError {
        let advice = match halted.trap {
            // QuickJS knows the place of the last call that it made, and not of a bare loop.
            Trap::Time(_) if halted.at.is_some() => {
                ". Look for an endless loop at or after this line, or raise AGENTPRISM_SCRIPT_CPU_MS"
            }
            Trap::Time(_) => ". Look for an endless loop, or raise AGENTPRISM_SCRIPT_CPU_MS",
            Trap::Memory(_) => " (limits.script_memory_bytes)",
            Trap::Stack | Trap::Crash(_) => "",
        };
        let message = format!("the script {}{advice}", halted.trap);
        WorkflowError::fatal(code, message).at(self.locate(halted.at))
    }
}
