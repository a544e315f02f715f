//! Trying another model on some calls of a completed run.

use agentprism_core::CallIndex;
use agentprism_core::isolation::{Selector, Target};
use agentprism_service::IsolationRequest;
use serde::Deserialize;
use serde_json::Value;

use crate::client::run_id;
use crate::{Client, Result, Run, Usage};

/// An isolation that is yet to start, from [`Client::isolate`].
///
/// The script runs again. The chosen calls run live, and every other call gets its old answer.
#[derive(Debug)]
#[must_use]
pub struct Isolation {
    client: Client,
    baseline: String,
    targets: Vec<Target>,
    allows_changed_files: bool,
}

/// Names a call. A number converts to a selector by index, and text to a selector by label.
#[derive(Clone, Debug)]
pub struct CallSelector(Selector);

impl From<u32> for CallSelector {
    fn from(index: u32) -> Self {
        Self(Selector::Index(CallIndex(index)))
    }
}

impl From<&str> for CallSelector {
    fn from(label: &str) -> Self {
        Self(Selector::Label(label.to_owned()))
    }
}

impl From<String> for CallSelector {
    fn from(label: String) -> Self {
        Self(Selector::Label(label))
    }
}

impl From<&String> for CallSelector {
    fn from(label: &String) -> Self {
        label.as_str().into()
    }
}

impl Isolation {
    pub(crate) fn new(client: Client, baseline: String) -> Self {
        Self { client, baseline, targets: Vec::new(), allows_changed_files: false }
    }

    /// Runs this call live, on the model that it had.
    pub fn call(mut self, call: impl Into<CallSelector>) -> Self {
        self.targets.push(Target { call: call.into().0, model: None });
        self
    }

    /// Runs this call live, on another model. A spec that names no backend keeps the call's own.
    pub fn call_on(mut self, call: impl Into<CallSelector>, spec: impl Into<String>) -> Self {
        self.targets.push(Target { call: call.into().0, model: Some(spec.into()) });
        self
    }

    /// Whether to go on even if the project's files may differ from those that the run began with.
    pub fn allow_changed_files(self, allows_changed_files: bool) -> Self {
        Self { allows_changed_files, ..self }
    }

    /// Starts the isolation, and returns once its run is in the store. If the comparison is known
    /// to be unsound, it is [refused](crate::ErrorKind::IsolationRefused) before anything is spent.
    pub async fn start(self) -> Result<Run> {
        let Self { client, baseline, targets, allows_changed_files } = self;
        let request =
            IsolationRequest { baseline: run_id(&baseline)?, targets, allows_changed_files };
        Run::owned(&client.service, client.service.isolate(request, client.attendant(None)).await)
    }

    /// Starts it, and waits for its [report](Run::isolation_report).
    pub async fn run(self) -> Result<IsolationReport> {
        self.start().await?.isolation_report().await
    }
}

/// What an isolation found.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct IsolationReport {
    /// How it ended.
    pub status: IsolationStatus,
    /// The run that holds the new answers.
    pub isolation_run_id: String,
    /// One for each chosen call, in the order that they were chosen.
    pub targets: Vec<Comparison>,
    /// What the script returned, given the new answers.
    #[serde(default)]
    pub result: Value,
    /// Why the script did not complete.
    pub error: Option<String>,
    /// Where the script left its old path.
    pub divergence: Option<Divergence>,
    /// What weakens the comparison.
    pub notes: Vec<String>,
    /// The whole report, as `agentprism isolate --json` prints it.
    #[serde(skip)]
    pub json: Value,
}

/// How an isolation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum IsolationStatus {
    /// Each chosen call has a new answer, and the script has returned.
    Completed,
    /// A chosen call failed.
    TargetFailed,
    /// A new answer led the script to a call that could not be held fixed.
    Diverged,
    /// The script threw, or the run was paused or stopped.
    Failed,
}

/// The old and the new answer of one call.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Comparison {
    /// The call's index in the original run.
    pub recorded_index: u32,
    /// The call's label.
    pub label: String,
    /// The old answer.
    pub recorded: Answer,
    /// The new answer, if the call finished.
    pub live: Option<Answer>,
    /// A unified diff from the old answer to the new. It is empty if they are the same.
    pub diff: Option<String>,
}

/// One side of a [`Comparison`].
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Answer {
    /// A model spec: `backend` or `backend/model`.
    pub model: String,
    /// Null if the call failed.
    pub result: Value,
    /// Why it failed, if it did.
    pub error: Option<String>,
    /// What it used.
    pub usage: Usage,
    /// How long it took.
    pub duration_ms: u64,
}

/// Where a script left the path of its first run.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Divergence {
    /// One word, such as `unrecorded-call`.
    pub kind: String,
    /// Which call, and why.
    pub detail: String,
}
