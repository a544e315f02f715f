//! The final check of a structured answer.
//!
//! A script writes the schema and can dictate the answer, and JSON Schema can take exponential
//! time or unbounded stack. So the check runs in a helper process that can be killed, and never
//! in the host.

mod coerce;
mod extract;
mod worker;

use std::time::Duration;

use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::backend::Answer;
use agentprism_sandbox::process::{Guarded, Launch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

pub use self::worker::{CHECKER_MODE, serve_checker};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const MOST_IDLE: usize = 2;

/// One line to the helper.
#[derive(Serialize, Deserialize)]
struct Question {
    schema: Box<RawValue>,
    /// With none, only the schema itself is checked.
    answer: Option<Candidates>,
}

#[derive(Serialize, Deserialize)]
struct Candidates {
    /// JSON from the agent's own channel.
    value: Option<String>,
    text: String,
}

/// One line back.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Valid(Value),
    /// What is wrong, in words for a model or a person.
    Invalid(String),
}

#[derive(Default)]
pub struct Checker {
    idle: Mutex<Vec<Helper>>,
}

struct Helper {
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    _process: Guarded,
}

impl Checker {
    pub async fn check_schema(&self, schema: &RawValue) -> Result<(), WorkflowError> {
        match self.ask(Question { schema: schema.to_owned(), answer: None }).await? {
            Verdict::Valid(_) => Ok(()),
            Verdict::Invalid(problem) => Err(WorkflowError::invalid(format!(
                "agent(): option `schema` is not valid: {problem}"
            ))),
        }
    }

    pub async fn check(
        &self,
        schema: &RawValue,
        answer: &Answer,
    ) -> Result<Verdict, WorkflowError> {
        let answer = Candidates { value: answer.value.clone(), text: answer.text.clone() };
        self.ask(Question { schema: schema.to_owned(), answer: Some(answer) }).await
    }

    async fn ask(&self, question: Question) -> Result<Verdict, WorkflowError> {
        let idle = self.idle.lock().pop();
        let mut helper = idle.map_or_else(Helper::start, Ok).map_err(|error| {
            WorkflowError::fatal(
                ErrorCode::Unknown,
                format!("cannot start the schema checker: {error}"),
            )
        })?;
        let problem = match tokio::time::timeout(TIME_LIMIT, helper.ask(&question)).await {
            Ok(Ok(verdict)) => {
                let mut idle = self.idle.lock();
                if idle.len() < MOST_IDLE {
                    idle.push(helper);
                }
                return Ok(verdict);
            }
            Ok(Err(_)) => "ran out of memory or stack".to_owned(),
            Err(_) => format!("took more than {TIME_LIMIT:?}"),
        };
        Err(WorkflowError::invalid(format!(
            "agent(): checking against `schema` {problem}. Simplify it"
        )))
    }
}

impl Helper {
    fn start() -> std::io::Result<Self> {
        let (process, pipes) = Guarded::spawn(&Launch::helper(CHECKER_MODE)?)?;
        Ok(Self { stdin: pipes.stdin, stdout: BufReader::new(pipes.stdout), _process: process })
    }

    async fn ask(&mut self, question: &Question) -> std::io::Result<Verdict> {
        let mut line = serde_json::to_vec(question)?;
        line.push(b'\n');
        self.stdin.write_all(&line).await?;
        line.clear();
        self.stdout.read_until(b'\n', &mut line).await?;
        Ok(serde_json::from_slice(&line)?)
    }
}
