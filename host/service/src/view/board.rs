//! A run and all of its calls, for a page that polls.
//!
//! Within one execution, a call changes only while it is running or unfinished, or when an event
//! names it. So a reader whose cursor comes from the current execution is sent only those calls.

use std::collections::{HashMap, HashSet};

use agentprism_core::agent::PendingPermission;
use agentprism_core::call::{CallInfo, CallKind, CallState};
use agentprism_core::checkpoint::Checkpoint;
use agentprism_core::redact::redact;
use agentprism_core::run::{RunLimits, RunStatus};
use agentprism_core::time::Timestamp;
use agentprism_core::transcript::ToolUse;
use agentprism_core::usage::{Spend, TokenUsage};
use agentprism_core::worktree::Worktree;
use agentprism_core::{CallIndex, ErrorCode, RunId};
use agentprism_store::{CallRecord, NoteKind, Reader, RunRecord, StoreError};
use schemars::JsonSchema;
use serde::Serialize;

use super::outcome::Cause;
use super::readable::short;
use super::{Failures, Need, Outcome};

const MOST_PHASES: usize = 200;
const MOST_QUESTIONS: usize = 20;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Board {
    cursor: String,
    /// If false, `calls` has only the calls that changed, and `plannedPhases` is null.
    is_whole: bool,
    /// The current time, by the same clock as the other times here.
    now: Timestamp,
    last_event: u64,
    run_id: RunId,
    workflow_name: String,
    project_dir: String,
    status: RunStatus,
    failures: Option<Failures>,
    /// The run will pause when its running calls have finished.
    is_pausing: bool,
    mock: bool,
    attempt: u32,
    started_at: Timestamp,
    ended_at: Option<Timestamp>,
    #[serde(flatten)]
    cause: Cause,
    has_result: bool,
    limits: RunLimits,
    token_usage: TokenUsage,
    usage_by_model: Spend,
    /// The phases that `meta` declares.
    planned_phases: Option<Vec<String>>,
    /// The phases that the script has entered.
    phases: Vec<String>,
    calls: Vec<Row>,
    checkpoints: Vec<Question>,
    permissions: Vec<Request>,
    /// What the run needs from a person, with a shell command for each need.
    waiting: Vec<Need>,
    /// The worktrees as the store records them. The `branches` request reads their current state
    /// from Git.
    worktrees: Vec<Worktree>,
    warnings: Vec<String>,
    log_lines: usize,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Call")]
struct Row {
    #[serde(flatten)]
    info: CallInfo,
    state: CallState,
    started_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    /// When its agent last gave a sign of life.
    active_at: Option<Timestamp>,
    activity: Option<String>,
    usage: TokenUsage,
    replay: Option<Replay>,
    error_code: Option<ErrorCode>,
    /// The script cancelled the call, so it does not count as a failure.
    is_cancelled: bool,
    /// The call's agent accepts steering text during this turn.
    can_steer: bool,
    /// The call waits for a person who has its session open in a terminal.
    is_attached: bool,
    /// The worker that took a remote turn.
    worker: Option<String>,
    /// For a round of `merge()`: the calls that made the commits which it joins.
    merges: Vec<CallIndex>,
}

/// A request for permission, and what it would do.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "PermissionRequest")]
struct Request {
    #[serde(flatten)]
    pending: PendingPermission,
    tool: ToolUse,
}

impl Request {
    fn of(pending: PendingPermission) -> Self {
        Self { tool: ToolUse::requested(&pending.request.tool_call), pending }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Replay {
    /// From an earlier run or attempt.
    Reused,
    /// From the journal, when the run was resumed.
    Journal,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Question {
    call_index: CallIndex,
    /// The run is running, and someone is being asked this checkpoint right now.
    is_live: bool,
    #[serde(flatten)]
    checkpoint: Checkpoint,
}

impl Board {
    pub(crate) fn read(
        reader: &Reader,
        run: &RunRecord,
        since: Option<&str>,
    ) -> Result<Self, StoreError> {
        let (calls, last_event) = (reader.calls(run)?, reader.last_event(run)?);
        let began = run.resumed_at.unwrap_or(run.started_at).0;
        let execution = format!("{}.{began}.{}.", run.stream_id, run.status);
        let seen = since.and_then(|cursor| cursor.strip_prefix(&execution)?.parse::<u32>().ok());
        let news = seen.map(|seen| reader.calls_with_news(run, seen.into())).transpose()?;
        let news: Option<HashSet<_>> = news.map(HashSet::from_iter);
        let is_running = run.status == RunStatus::Running;
        let has_changed = |call: &&CallRecord| {
            (is_running && matches!(call.state, CallState::Running | CallState::Unfinished))
                || news.as_ref().is_none_or(|news| news.contains(&call.info.index))
        };

        let ended_at = match run.status {
            RunStatus::Running => None,
            _ => Some(run.ended_at.map_or_else(|| reader.updated_at(run), Ok)?),
        };
        let Outcome {
            cause,
            failures,
            phases,
            warnings,
            worktrees,
            token_usage,
            usage_by_model,
            ..
        } = Outcome::summary(reader, run, &calls)?;
        // Map each commit to the call that made it, which is the first call to have it as its tip.
        let makers = calls
            .iter()
            .rev()
            .filter_map(|call| Some((call.plan.tip.as_deref()?, call.info.index)));
        let makers: HashMap<_, _> = makers.collect();
        let has_unfinished = calls.iter().any(|call| call.state == CallState::Unfinished);
        let mut permissions: Vec<_> =
            calls.iter().flat_map(|call| call.presence.permissions.iter().cloned()).collect();
        // Oldest first, so that a new request never displaces one that somebody is about to answer.
        permissions.sort_by_key(|permission| permission.requested_at);
        permissions.truncate(MOST_QUESTIONS);
        Ok(Self {
            cursor: format!("{execution}{last_event}"),
            is_whole: news.is_none(),
            now: Timestamp::now(),
            last_event,
            run_id: run.id.clone(),
            workflow_name: short(&run.name),
            project_dir: run.project_dir.clone(),
            status: run.status,
            failures,
            is_pausing: is_running && (has_unfinished || reader.has_taken_pause(run)?),
            mock: run.mock,
            attempt: run.attempt,
            started_at: run.started_at,
            ended_at,
            cause,
            has_result: run.result_bytes.is_some(),
            limits: run.limits,
            token_usage,
            usage_by_model,
            planned_phases: news.is_none().then(|| planned_phases(reader, run)).transpose()?,
            phases: phases.iter().take(MOST_PHASES).map(|title| short(title)).collect(),
            calls: calls
                .iter()
                .filter(has_changed)
                .map(|call| Row::of(call, run, ended_at, &makers))
                .collect(),
            checkpoints: questions(reader, run, &calls)?,
            permissions: permissions.into_iter().map(Request::of).collect(),
            waiting: Need::first(reader, run)?,
            worktrees,
            warnings: warnings.iter().map(|warning| short(warning)).collect(),
            log_lines: reader.note_count(run, NoteKind::Log)?,
        })
    }
}

fn planned_phases(reader: &Reader, run: &RunRecord) -> Result<Vec<String>, StoreError> {
    let meta = reader.admission(run)?.pins.meta;
    let titles =
        meta["phases"].as_array().into_iter().flatten().filter_map(|phase| phase["title"].as_str());
    Ok(titles.take(MOST_PHASES).map(|title| short(title.trim())).collect())
}

fn questions(
    reader: &Reader,
    run: &RunRecord,
    calls: &[CallRecord],
) -> Result<Vec<Question>, StoreError> {
    let may_go_on = !matches!(run.status, RunStatus::Completed | RunStatus::Failed);
    let waiting = calls.iter().filter(|call| {
        may_go_on && call.info.kind == CallKind::Checkpoint && call.source.is_none()
    });
    let question = |call: &CallRecord| {
        let mut checkpoint: Checkpoint = reader.call_input(run, call.info.index)?;
        checkpoint.prompt = redact(&checkpoint.prompt).into_owned();
        Ok(Question {
            call_index: call.info.index,
            is_live: call.state == CallState::Running,
            checkpoint,
        })
    };
    waiting.take(MOST_QUESTIONS).map(question).collect()
}

impl Row {
    fn of(
        call: &CallRecord,
        run: &RunRecord,
        run_ended_at: Option<Timestamp>,
        makers: &HashMap<&str, CallIndex>,
    ) -> Self {
        let CallRecord { info, presence, spend, .. } = call;
        let shorten = |text: &Option<String>| text.as_deref().map(short);
        let has_begun = call.state != CallState::Queued;
        let replay = match (call.source.and(call.ended_at), run.resumed_at) {
            (Some(_), _) if call.plan.reuse.is_some_and(|reuse| reuse.is_reused()) => {
                Some(Replay::Reused)
            }
            (Some(settled), Some(resumed))
                if settled < resumed && info.kind != CallKind::Checkpoint =>
            {
                Some(Replay::Journal)
            }
            _ => None,
        };
        // A merge is the only call that reads other commits from within a worktree.
        let commits = call.plan.base.iter().filter(|_| call.plan.worktree.is_some());
        let joined = commits.flat_map(|commits| commits.split(' ').skip(1));
        Self {
            is_cancelled: call.state == CallState::Failed && !call.has_failed(),
            can_steer: presence.can_steer,
            is_attached: presence.is_attached,
            worker: call.worker().map(short),
            merges: joined
                .filter_map(|commit| makers.get(commit).copied())
                .filter(|it| *it < info.index)
                .collect(),
            info: CallInfo {
                label: short(&info.label),
                phase: shorten(&info.phase),
                model: shorten(&info.model),
                ..info.clone()
            },
            state: call.state,
            started_at: call.started_at.filter(|_| has_begun),
            ended_at: call.ended_at.filter(|_| has_begun).or(run_ended_at),
            active_at: presence.active_at,
            activity: shorten(&presence.activity),
            usage: spend.total(),
            replay,
            error_code: call.error.as_ref().map(|error| error.code),
        }
    }
}
