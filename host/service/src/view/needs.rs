//! What a run waits for from a person, and the command that gives it.

use std::borrow::Cow;
use std::path::Path;

use agentprism_core::agent::PendingPermission;
use agentprism_core::call::{CallKind, CallState};
use agentprism_core::checkpoint::{Checkpoint, CheckpointKind};
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::preview::Preview;
use agentprism_core::redact::redact;
use agentprism_core::run::RunStatus;
use agentprism_core::usage::TokenUsage;
use agentprism_core::{CallIndex, RunId};
use agentprism_store::{Reader, RunRecord, StoreError};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::readable::line;

const MOST_LISTED: usize = 8;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Need {
    pub kind: NeedKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_index: Option<CallIndex>,
    /// One line, with no control characters.
    pub summary: String,
    /// A shell command that deals with the need. Any answer in it is only an example.
    pub command: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NeedKind {
    Permission,
    Checkpoint,
    Approval,
    /// The run has paused for another reason, such as a login or a cap, and will not resume by
    /// itself.
    Resume,
}

impl std::fmt::Display for NeedKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Cap {
    Cost,
    Tokens,
}

impl Need {
    /// Returns a run's needs. A run has none if it was paused on purpose or will resume by itself.
    pub(crate) fn all(reader: &Reader, run: &RunRecord) -> Result<Vec<Self>, StoreError> {
        if run.status != RunStatus::Running {
            let needs = run.pause.as_ref().map(|pause| Self::of_pause(reader, run, pause));
            return Ok(Vec::from_iter(needs.transpose()?.flatten()));
        }
        let mut needs = Vec::new();
        for call in reader.asking_calls(run)? {
            let pending = call.presence.permissions.iter();
            needs.extend(pending.map(|pending| Self::of_permission(&run.id, pending)));
            if (call.info.kind, call.state) == (CallKind::Checkpoint, CallState::Running) {
                needs.push(Self::of_live_checkpoint(reader, run, call.info.index)?);
            }
        }
        Ok(needs)
    }

    /// Returns the first few needs, for a summary.
    pub(crate) fn first(reader: &Reader, run: &RunRecord) -> Result<Vec<Self>, StoreError> {
        Ok(Self::all(reader, run)?.into_iter().take(MOST_LISTED).collect())
    }

    /// If the summary shows the whole request, the command allows it. Otherwise the command lists
    /// the requests, so that nobody allows what they have not seen.
    pub(crate) fn of_permission(run: &RunId, pending: &PendingPermission) -> Self {
        let PendingPermission { call_index, label, title, request, .. } = pending;
        let input = request.input().map(|input| format!(" {input}")).unwrap_or_default();
        let asked = format!("{label} asks for permission: {title}{input}");
        let command = match pending.caveat().is_none() && !Preview::of_text(&asked).truncated {
            true => Self::allowing(run, pending),
            false => format!("agentprism answer {run}"),
        };
        let call_index = Some(*call_index);
        Self { kind: NeedKind::Permission, call_index, summary: line(&asked), command }
    }

    /// The command that allows the request.
    pub fn allowing(run: &RunId, pending: &PendingPermission) -> String {
        format!("agentprism answer {run} --request {:.8} allow", pending.permission_id)
    }

    pub(crate) fn of_live_checkpoint(
        reader: &Reader,
        run: &RunRecord,
        call: CallIndex,
    ) -> Result<Self, StoreError> {
        let asked: Checkpoint = reader.call_input(run, call)?;
        let answer = word(&possible_answer(&asked).to_string());
        Ok(Self {
            kind: NeedKind::Checkpoint,
            call_index: Some(call),
            summary: line(&format!("a checkpoint needs an answer: {}", asked.prompt)),
            command: format!("agentprism answer {} --checkpoint {call} {answer}", run.id),
        })
    }

    pub(crate) fn of_pause(
        reader: &Reader,
        run: &RunRecord,
        pause: &Pause,
    ) -> Result<Option<Self>, StoreError> {
        let kind = match pause.reason {
            _ if pause.resumes_at.is_some() => return Ok(None),
            PauseReason::Requested => return Ok(None),
            PauseReason::CheckpointRequired => NeedKind::Checkpoint,
            PauseReason::ApprovalRequired => NeedKind::Approval,
            _ => NeedKind::Resume,
        };
        let call = reader.asking_calls(run)?.first().map(|call| call.info.index);
        Ok(Some(Self {
            kind,
            call_index: call.filter(|_| kind == NeedKind::Checkpoint),
            summary: line(&pause.message),
            command: resume_command(reader, run)?,
        }))
    }
}

/// Builds a `resume` command that answers every waiting checkpoint and grants every approval. If a
/// cap was reached, the command raises it to twice the amount spent.
pub(crate) fn resume_command(reader: &Reader, run: &RunRecord) -> Result<String, StoreError> {
    let mut command = format!("agentprism resume {}", run.id);
    for call in
        reader.asking_calls(run)?.iter().filter(|call| call.info.kind == CallKind::Checkpoint)
    {
        let (index, asked) = (call.info.index, reader.call_input(run, call.info.index)?);
        command += &match possible_answer(&asked) {
            Value::Bool(answer) => format!(" --answer {index}={answer}"),
            answer => format!(" --answer {}", word(&format!("{index}={answer}"))),
        };
    }
    let Some(pause) = &run.pause else { return Ok(command) };
    command.extend(pause.approvals.iter().map(|terms| format!(" --approve {}", terms.id)));
    command.extend((pause.reason == PauseReason::Failing).then_some(" --retry-failed"));
    command.extend(reached_cap(reader, run)?.map(|(cap, spent)| match cap {
        Cap::Cost => format!(" --max-cost {:.2}", (spent.cost * 2.0).max(0.01)),
        Cap::Tokens => format!(" --max-tokens {}", spent.budgeted().saturating_mul(2)),
    }));
    Ok(command)
}

/// Builds a `run --reuse` command. A script that has no file is shown as `SCRIPT`.
pub(crate) fn reuse_command(reader: &Reader, run: &RunRecord) -> Result<String, StoreError> {
    let name = reader.admission(run)?.script_name;
    let is_file = Path::new(&run.project_dir).join(&name).is_file();
    let script = shlex::try_quote(&name).ok().filter(|_| is_file).unwrap_or("SCRIPT".into());
    Ok(format!("agentprism run {script} --reuse {}", run.id))
}

/// The cap that has paused the run, if one has, and what counts against it.
pub(crate) fn reached_cap(
    reader: &Reader,
    run: &RunRecord,
) -> Result<Option<(Cap, TokenUsage)>, StoreError> {
    if run.pause.as_ref().is_none_or(|pause| pause.reason != PauseReason::Budget) {
        return Ok(None);
    }
    let spent = counted_usage(reader, run)?;
    let is_cost = run.limits.max_cost.is_some_and(|cap| spent.cost >= cap);
    Ok(run
        .limits
        .reached_cap(&spent)
        .map(|_| (if is_cost { Cap::Cost } else { Cap::Tokens }, spent)))
}

/// Returns the usage that counts against a run's caps: its own, and that of the runs that its
/// agents started.
pub(crate) fn counted_usage(reader: &Reader, run: &RunRecord) -> Result<TokenUsage, StoreError> {
    let nested = reader.nested_runs(&run.id)?;
    nested.iter().chain([run]).map(|run| Ok(reader.spend(run)?.total())).sum()
}

fn possible_answer(asked: &Checkpoint) -> Value {
    let can_be_shown = |answer: &Value| matches!(redact(&answer.to_string()), Cow::Borrowed(_));
    asked.default.clone().filter(can_be_shown).unwrap_or_else(|| match asked.kind {
        CheckpointKind::Confirm => json!(true),
        CheckpointKind::Input => json!("YOUR ANSWER"),
        CheckpointKind::Select => json!(asked.choices.first()),
    })
}

/// Quotes JSON as one shell word. It uses single quotes, which are the easiest to edit.
fn word(json: &str) -> String {
    match json.chars().all(|c| c.is_ascii_alphanumeric()) {
        true => json.to_owned(),
        false => format!("'{}'", redact(json).replace('\'', "\\u0027")),
    }
}
