//! The final check of a structured answer.
//!
//! A script writes the schema and can dictate the answer, and validation can take exponential time
//! or unbounded stack. So the check runs in a helper process that can be killed. It runs on a
//! thread only in a library user's program that has no helper.

mod coerce;
mod extract;
mod object_form;
mod syntax;
mod unmatchable;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{CallError, CallObserver};
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::schema::{Mismatch, SchemaCheck};
use agentprism_core::{ErrorKind, WorkflowError};
use agentprism_process::{Guarded, Launch, helper_program};
use agentprism_sandbox::backend::Answer;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

pub use self::worker::{CHECKER_MODE, serve_checker};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const MOST_IDLE: usize = 2;
/// A schema is blamed once this many newly started helpers have died on it.
const FRESH_TRIES: usize = 2;
const BETWEEN_STARTS: Duration = Duration::from_secs(2);
const THREAD_STACK_BYTES: usize = 256 << 20;

/// A schema that compiles.
pub struct Schema {
    pub given: Box<RawValue>,
    /// The schema with a plain object at its root. `is_wrapped` says whether the answer is then a
    /// field of that object.
    pub as_object: Map<String, Value>,
    pub is_wrapped: bool,
}

/// A request to the helper, sent as one line of JSON.
#[derive(Clone, Serialize, Deserialize)]
struct Question {
    schema: Box<RawValue>,
    subject: Subject,
}

#[derive(Clone, Serialize, Deserialize)]
enum Subject {
    SchemaAlone,
    /// Checks the schema like `SchemaAlone`, and also rejects one that plainly nothing can match.
    SchemaForAnswers,
    /// Checks a value exactly as it is, with no coercion.
    Value(Box<RawValue>),
    /// The same, and the verdict is valid with a list of each `Mismatch`.
    Mismatches(Box<RawValue>),
    Answer(Candidates),
}

#[derive(Clone, Serialize, Deserialize)]
struct Candidates {
    /// JSON from the agent's own channel, in the schema's object form.
    value: Option<String>,
    is_wrapped: bool,
    text: String,
}

/// The helper's reply, sent as one line of JSON.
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

#[async_trait]
impl SchemaCheck for Checker {
    async fn mismatches(&self, schema: &Value, value: &Value) -> Result<Vec<Mismatch>, String> {
        let raw = |value: &Value| to_raw_value(value).unwrap_or_default();
        let question = Question { schema: raw(schema), subject: Subject::Mismatches(raw(value)) };
        match self.ask(&question).await.map_err(|unchecked| unchecked.to_string())? {
            Verdict::Valid(list) => serde_json::from_value(list).map_err(|error| error.to_string()),
            Verdict::Invalid(problem) => Err(problem),
        }
    }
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
        match self
            .ask(&Question { schema: to_raw_value(schema).unwrap_or_default(), subject })
            .await
        {
            Ok(Verdict::Valid(_)) => None,
            Ok(Verdict::Invalid(problems)) => Some(problems),
            Err(unchecked) => Some(unchecked.to_string()),
        }
    }

    pub(crate) async fn accept(&self, given: &RawValue) -> Result<Schema, CallError> {
        let invalid = |problem| {
            WorkflowError::invalid(format!("agent(): option `schema` is not valid: {problem}"))
        };
        if let Verdict::Invalid(problem) = self
            .ask(&Question { schema: given.to_owned(), subject: Subject::SchemaForAnswers })
            .await?
        {
            // A schema that compiles may lack only data, as when its `enum` is an empty list.
            let alone = Question { schema: given.to_owned(), subject: Subject::SchemaAlone };
            let compiles = matches!(self.ask(&alone).await?, Verdict::Valid(_));
            let kind = if compiles { ErrorKind::BadData } else { ErrorKind::BadCall };
            return Err(invalid(problem).of_kind(kind).into());
        }
        let parsed = serde_json::from_str(given.get()).map_err(|error| invalid(error.to_string()));
        let (as_object, is_wrapped) = object_form::of(&parsed?);
        Ok(Schema { given: given.to_owned(), as_object, is_wrapped })
    }

    pub(crate) async fn accept_any(
        &self,
        given: Option<&RawValue>,
    ) -> Result<Option<Arc<Schema>>, CallError> {
        let Some(given) = given else { return Ok(None) };
        Ok(Some(Arc::new(self.accept(given).await?)))
    }

    pub(crate) async fn check(
        &self,
        schema: &Schema,
        answer: &Answer,
    ) -> Result<Verdict, CallError> {
        Ok(self.ask(&schema.about_answer(answer)).await?)
    }

    pub(crate) async fn check_exactly(
        &self,
        schema: &Schema,
        value: &Value,
    ) -> Result<Verdict, CallError> {
        Ok(self.ask(&schema.about_value(value)).await?)
    }

    /// Like `check`, but if no helper can be started, this waits and retries, because the answer
    /// has been paid for.
    pub(crate) async fn check_paid(
        &self,
        schema: &Schema,
        answer: &Answer,
        observer: &dyn CallObserver,
    ) -> Result<Verdict, CallError> {
        self.ask_patiently(&schema.about_answer(answer), observer).await
    }

    /// Like `check_exactly`, but waits for a helper as `check_paid` does.
    pub(crate) async fn check_paid_value(
        &self,
        schema: &Schema,
        value: &Value,
        observer: &dyn CallObserver,
    ) -> Result<Verdict, CallError> {
        self.ask_patiently(&schema.about_value(value), observer).await
    }

    async fn ask_patiently(
        &self,
        question: &Question,
        observer: &dyn CallObserver,
    ) -> Result<Verdict, CallError> {
        loop {
            match self.ask(question).await {
                Err(fault @ Unchecked::NoHelper(_)) => {
                    observer.warn(&format!("an answer is held until it can be checked: {fault}"));
                    tokio::time::sleep(BETWEEN_STARTS).await;
                }
                verdict => return Ok(verdict?),
            }
        }
    }

    /// Asks a helper, and retries on a new one if it fails. A helper may have been killed or
    /// stopped from outside, so one failure proves nothing about the schema.
    async fn ask(&self, question: &Question) -> Result<Verdict, Unchecked> {
        if helper_program().is_err() {
            return ask_a_thread(question).await;
        }
        let mut fresh_tries = 0;
        loop {
            let idle = self.idle.lock().pop();
            let is_fresh = idle.is_none();
            let mut helper = idle.map_or_else(Helper::start, Ok).map_err(Unchecked::NoHelper)?;
            fresh_tries += usize::from(is_fresh);
            match tokio::time::timeout(TIME_LIMIT, helper.ask(question)).await {
                Ok(Ok(verdict)) => {
                    let mut idle = self.idle.lock();
                    if idle.len() < MOST_IDLE {
                        idle.push(helper);
                    }
                    return Ok(verdict);
                }
                Ok(Err(_)) if fresh_tries == FRESH_TRIES => return Err(Unchecked::TooLarge),
                Err(_) if is_fresh => return Err(Unchecked::TooSlow),
                Ok(Err(_)) => {}
                Err(_) => self.idle.lock().clear(),
            }
        }
    }
}

/// Why there is no verdict.
#[derive(Debug, thiserror::Error)]
enum Unchecked {
    #[error("cannot start the schema checker: {0}")]
    NoHelper(std::io::Error),
    #[error("checking against `schema` ran out of memory or stack. Simplify it")]
    TooLarge,
    #[error("checking against `schema` took more than {TIME_LIMIT:?}. Simplify it")]
    TooSlow,
}

impl From<Unchecked> for CallError {
    fn from(fault: Unchecked) -> Self {
        match fault {
            Unchecked::NoHelper(_) => {
                Self::Paused(Pause::new(PauseReason::HostFault, fault.to_string()))
            }
            _ => WorkflowError::invalid(format!("agent(): {fault}"))
                .of_kind(ErrorKind::BadCall)
                .into(),
        }
    }
}

impl Schema {
    fn about_answer(&self, answer: &Answer) -> Question {
        let Answer { text, value } = answer.clone();
        let answer = Candidates { value, is_wrapped: self.is_wrapped, text };
        Question { schema: self.given.clone(), subject: Subject::Answer(answer) }
    }

    fn about_value(&self, value: &Value) -> Question {
        let subject = Subject::Value(to_raw_value(value).unwrap_or_default());
        Question { schema: self.given.clone(), subject }
    }
}

/// Checks on a new thread. A thread cannot be killed, so one that takes too long is left running.
async fn ask_a_thread(question: &Question) -> Result<Verdict, Unchecked> {
    let ((done, verdict), question) = (tokio::sync::oneshot::channel(), question.clone());
    let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
    thread.spawn(move || drop(done.send(worker::judge(question)))).map_err(Unchecked::NoHelper)?;
    let verdict =
        tokio::time::timeout(TIME_LIMIT, verdict).await.map_err(|_| Unchecked::TooSlow)?;
    verdict.map_err(|_| Unchecked::TooLarge)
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
