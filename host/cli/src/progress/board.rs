//! What the progress display knows about a run, and its text.

use std::collections::BTreeMap;

use agentprism_core::ErrorCode;
use agentprism_core::call::{CallInfo, CallKind};
use agentprism_core::event::{AgentEnd, CallOutcome, Event};
use agentprism_core::time::Timestamp;
use agentprism_core::usage::TokenUsage;
use agentprism_core::{CallIndex, RunId};
use console::truncate_str;
use serde_json::Value;

use super::Timed;
use crate::answer;
use crate::terminal::{duration, inert, one_line, styled};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

#[derive(Default)]
pub struct Board {
    mock: bool,
    /// The run, if its permission requests must be answered by command.
    unattended: Option<RunId>,
    started: Option<Timestamp>,
    phase: Option<String>,
    seen: usize,
    settled: usize,
    failed: usize,
    /// The total usage of the calls that are no longer running.
    usage: TokenUsage,
    running: BTreeMap<CallIndex, Running>,
}

struct Running {
    title: String,
    /// The length of `title` without the worker's name.
    named_bytes: usize,
    started: Timestamp,
    /// It gets a line only if it fails.
    is_quiet: bool,
    activity: String,
    usage: TokenUsage,
}

impl Board {
    pub fn new(mock: bool, unattended: Option<RunId>) -> Self {
        Self { mock, unattended, ..Self::default() }
    }

    /// Returns the event's line, if it has one. With a panel, the start of a call needs none.
    pub fn update(&mut self, Timed(at, event): Timed, has_panel: bool) -> Option<String> {
        self.started.get_or_insert(at);
        let is_quiet = is_bookkeeping(&event);
        match event {
            Event::Phase { title } => {
                let title = self.phase.insert(one_line(&title));
                return Some(styled(format!("== {title}")).bold().to_string());
            }
            Event::Log { message } => return Some(format!("   {}", inert(&message))),
            Event::Warning { message } => {
                return Some(format!("{} {}", styled("warning:").yellow(), inert(&message)));
            }
            Event::AgentStart { call, .. } | Event::ToolStart { call, .. } => {
                let title = self.title(&call);
                let line = (!has_panel && !is_quiet).then(|| format!("   start  {title}"));
                let (activity, usage) = Default::default();
                self.running.insert(
                    call.index,
                    Running {
                        named_bytes: title.len(),
                        title,
                        started: at,
                        is_quiet,
                        activity,
                        usage,
                    },
                );
                return line;
            }
            Event::AgentPlaced { call_index, worker } => {
                let Running { title, named_bytes, .. } = self.running.get_mut(&call_index)?;
                title.replace_range(*named_bytes.., &format!(" on {}", one_line(&worker)));
                return None;
            }
            Event::AgentEnd(end) | Event::ToolEnd(end) => return self.end(at, &end),
            Event::Checkpoint { prompt, decision, source, .. } => {
                return Some(format!(
                    "   answer {}: {} ({source})",
                    one_line(&prompt),
                    one_line(&decision.text)
                ));
            }
            Event::Resumed { call_count, settled_count, usage, .. } => {
                *self = Self {
                    seen: call_count,
                    settled: settled_count,
                    usage,
                    phase: self.phase.take(),
                    ..Self::new(self.mock, self.unattended.take())
                };
                return (call_count > 0).then(|| {
                    format!("   resumed with {settled_count} of {call_count} calls finished")
                });
            }
            Event::AgentProgress(progress) => {
                let running = self.running.get_mut(&progress.call_index)?;
                running.activity = one_line(&progress.activity().unwrap_or_default());
                running.usage = progress.usage;
            }
            Event::PermissionPending { permission } => {
                return Some(answer::describe(self.unattended.as_ref()?, &permission));
            }
            Event::CheckpointPending { call_index } => {
                let run = self.unattended.as_ref()?;
                return Some(format!(
                    "checkpoint {call_index} waits for an answer: see `agentprism status {run}`"
                ));
            }
            Event::Steered { call_index, text, .. } => {
                return Some(format!(
                    "   steer  {}: {}",
                    self.running.get(&call_index)?.title,
                    one_line(&text)
                ));
            }
            Event::CallQueued { .. } => self.seen += 1,
            Event::CallRecord { record } => {
                self.settled += 1;
                self.failed += usize::from(!matches!(record.outcome, CallOutcome::Result));
            }
            Event::Paused(_) | Event::Stopped => self.running.clear(),
            _ => {}
        }
        None
    }

    fn title(&self, call: &CallInfo) -> String {
        let route = match call.kind {
            _ if self.mock => "mock".to_owned(),
            CallKind::Tool => "tool".to_owned(),
            _ => one_line(&call.model_spec()),
        };
        format!("{} {}", one_line(&call.label), styled(format!("[{route}]")).dim())
    }

    /// Records a call's end, and returns its line. A reused call has no line, since the summary
    /// counts it.
    fn end(&mut self, at: Timestamp, end: &AgentEnd) -> Option<String> {
        self.usage += end.usage;
        let running = self.running.remove(&end.call.index)?;
        let usage = if end.call.kind == CallKind::Tool {
            String::new()
        } else {
            format!(", {}", end.usage)
        };
        let figures = styled(duration(at.since(running.started)) + &usage).dim();
        let Some(error) = &end.error else {
            return (!running.is_quiet)
                .then(|| format!("   {}   {} {figures}", styled("done").green(), running.title));
        };
        if error.error_code == ErrorCode::AgentCancelled {
            return Some(format!(
                "   {} {} {figures}",
                styled("cancelled").yellow(),
                running.title
            ));
        }
        let reason = inert(&error.error).replace('\n', "\n          ");
        Some(format!(
            "   {} {} {figures}\n          {reason}",
            styled("failed").red(),
            running.title
        ))
    }

    /// The running calls and the totals, cut to fit the terminal.
    pub fn panel(&self, (rows, columns): (u16, u16)) -> String {
        let now = Timestamp::now();
        let elapsed = now.since(self.started.unwrap_or(now));
        let spinner = styled(SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()]).cyan();
        let calls = self.running.values().take(usize::from(rows).saturating_sub(3)).map(|call| {
            let took = duration(now.since(call.started));
            format!(" {spinner} {} {took} {}", call.title, styled(&call.activity).dim())
        });

        let mut usage = self.usage;
        self.running.values().for_each(|call| usage += call.usage);
        let mut totals = Vec::from_iter(self.phase.clone());
        totals.push(format!("{}/{} calls", self.settled, self.seen));
        totals.extend((self.failed > 0).then(|| format!("{} failed", self.failed)));
        totals.extend([usage.to_string(), duration(elapsed)]);
        totals.extend(self.mock.then(|| "mock answers".to_owned()));

        let lines = calls.chain([styled(totals.join(" · ")).bold().to_string()]);
        let width = usize::from(columns).saturating_sub(1);
        lines
            .map(|line| truncate_str(&line, width, "…").into_owned())
            .collect::<Vec<_>>()
            .join("\n")
    }
}

/// Whether the event starts a step that only reads a worktree's diff, or commits stray edits there.
fn is_bookkeeping(event: &Event) -> bool {
    let Event::ToolStart { input, .. } = event else { return false };
    input.text.parse::<Value>().is_ok_and(|input| {
        let step = &input["step"];
        input["inWorktree"].is_boolean() && (step == "commit" || step["diff"].is_object())
    })
}
