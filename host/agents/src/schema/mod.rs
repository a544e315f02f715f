//! The final check of a structured answer.
//!
//! A script writes the schema and can dictate the answer, and JSON Schema can take exponential
//! time or unbounded stack. So the check runs in a helper process that can be killed, and never
//! in the host.

mod coerce;
mod extract;
mod object_form;
mod syntax;
mod unmatchable;
mod worker;

use std::time::Duration;

use agentprism_core::{ErrorCode, ErrorKind, WorkflowError};
use agentprism_sandbox::backend::Answer;
use agentprism_sandbox::process::{Guarded, Launch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

pub use self::worker::{CHECKER_MODE, serve_checker};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const MOST_IDLE: usize = 2;

/// A schema that compiles.
pub struct Schema {
    pub given: Box<RawValue>,
    /// The same with a plain object at its root, and whether the answer is inside that.
    pub as_object: Map<String, Value>,
    pub is_wrapped: bool,
}

/// One line to the helper.
#[derive(Serialize, Deserialize)]
struct Question {
    schema: Box<RawValue>,
    subject: Subject,
}

#[derive(Serialize, Deserialize)]
enum Subject {
    SchemaAlone,
    /// The same, and a schema that plainly nothing matches is not valid either.
    SchemaForAnswers,
    /// With nothing converted.
    Value(Box<RawValue>),
    Answer(Candidates),
}

#[derive(Serialize, Deserialize)]
struct Candidates {
    /// JSON from the agent's own channel, in the schema's object form.
    value: Option<String>,
    is_wrapped: bool,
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
    /// What is wrong with the value, or with the schema itself if no value is given.
    pub async fn problems(
        &self,
        schema: &Map<String, Value>,
        value: Option<&Value>,
    ) -> Option<String> {
        let subject = value.map_or(Subject::SchemaAlone, |value| {
            Subject::Value(to_raw_value(value).unwrap_or_default())
        });
        match self.ask(Question { schema: to_raw_value(schema).unwrap_or_default(), subject }).await
        {
            Ok(Verdict::Valid(_)) => None,
            Ok(Verdict::Invalid(problems)) => Some(problems),
            Err(error) => Some(error.message.replace("agent(): ", "")),
        }
    }

    pub(crate) async fn accept(&self, given: &RawValue) -> Result<Schema, WorkflowError> {
        let invalid = |problem| {
            WorkflowError::invalid(format!("agent(): option `schema` is not valid: {problem}"))
        };
        if let Verdict::Invalid(problem) = self
            .ask(Question { schema: given.to_owned(), subject: Subject::SchemaForAnswers })
            .await?
        {
            // A schema that compiles may lack only data, as when its `enum` is an empty list.
            let alone = Question { schema: given.to_owned(), subject: Subject::SchemaAlone };
            let compiles = matches!(self.ask(alone).await?, Verdict::Valid(_));
            let kind = if compiles { ErrorKind::BadData } else { ErrorKind::BadCall };
            return Err(invalid(problem).of_kind(kind));
        }
        let parsed = serde_json::from_str(given.get()).map_err(|error| invalid(error.to_string()));
        let (as_object, is_wrapped) = object_form::of(&parsed?);
        Ok(Schema { given: given.to_owned(), as_object, is_wrapped })
    }

    pub(crate) async fn check(
        &self,
        schema: &Schema,
        answer: &Answer,
    ) -> Result<Verdict, WorkflowError> {
        let Answer { text, value } = answer.clone();
        let answer = Candidates { value, is_wrapped: schema.is_wrapped, text };
        self.ask(Question { schema: schema.given.clone(), subject: Subject::Answer(answer) }).await
    }

    pub(crate) async fn check_exactly(
        &self,
        schema: &Schema,
        value: &Value,
    ) -> Result<Verdict, WorkflowError> {
        let subject = Subject::Value(to_raw_value(value).unwrap_or_default());
        self.ask(Question { schema: schema.given.clone(), subject }).await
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
        ))
        .of_kind(ErrorKind::BadCall))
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
