//! What the progress display knows about a run, and its text.

use std::collections::BTreeMap;
use std::time::Instant;

use agentprism_core::run::{CallInfo, RunEvent, TokenUsage};
use agentprism_core::{CallIndex, WorkflowError};
use console::truncate_str;

use crate::terminal::{duration, inert, one_line, styled};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

pub struct Board {
    mock: bool,
    started: Instant,
    phase: Option<String>,
    seen: usize,
    ended: usize,
    failed: usize,
    /// Of the calls that have ended.
    usage: TokenUsage,
    running: BTreeMap<CallIndex, Running>,
}

struct Running {
    title: String,
    started: Instant,
    activity: String,
    usage: TokenUsage,
}

impl Board {
    pub fn new(mock: bool) -> Self {
        Self {
            mock,
            started: Instant::now(),
            phase: None,
            seen: 0,
            ended: 0,
            failed: 0,
            usage: TokenUsage::default(),
            running: BTreeMap::new(),
        }
    }

    /// Returns the event's line, if it has one. With a panel, the start of a call needs none.
    pub fn update(&mut self, event: RunEvent, has_panel: bool) -> Option<String> {
        match event {
            RunEvent::Phase(title) => {
                let title = self.phase.insert(one_line(&title));
                Some(styled(format!("== {title}")).bold().to_string())
            }
            RunEvent::Log(line) => Some(format!("   {}", inert(&line))),
            RunEvent::Warning(text) => {
                Some(format!("{} {}", styled("warning:").yellow(), inert(&text)))
            }
            RunEvent::CallQueued(_) => {
                self.seen += 1;
                None
            }
            RunEvent::CallStarted(call) => {
                let (started, usage) = (Instant::now(), TokenUsage::default());
                let title = self.title(&call);
                let line = (!has_panel).then(|| format!("   start  {title}"));
                self.running
                    .insert(call.index, Running { title, started, activity: String::new(), usage });
                line
            }
            RunEvent::CallProgress { index, activity, usage } => {
                let running = self.running.get_mut(&index)?;
                running.activity = one_line(&activity.unwrap_or_default());
                running.usage = usage;
                None
            }
            RunEvent::CallEnded { call, error, usage } => Some(self.end(&call, error, usage)),
        }
    }

    fn title(&self, call: &CallInfo) -> String {
        let route = match &call.model {
            _ if self.mock => "mock".to_owned(),
            Some(model) => format!("{}/{model}", call.backend),
            None => call.backend.clone(),
        };
        format!("{} {}", one_line(&call.label), styled(format!("[{}]", one_line(&route))).dim())
    }

    fn end(&mut self, call: &CallInfo, error: Option<WorkflowError>, usage: TokenUsage) -> String {
        self.ended += 1;
        self.usage += usage;
        let took = self.running.remove(&call.index).map(|running| running.started.elapsed());
        let figures = styled(format!("{}, {usage}", duration(took.unwrap_or_default()))).dim();
        let title = self.title(call);
        let Some(error) = error else {
            return format!("   {}   {title} {figures}", styled("done").green());
        };
        self.failed += 1;
        let reason = inert(&error.message).replace('\n', "\n          ");
        format!("   {} {title} {figures}\n          {reason}", styled("failed").red())
    }

    /// The running calls and the totals, cut to fit the terminal.
    pub fn panel(&self, (rows, columns): (u16, u16)) -> String {
        let elapsed = self.started.elapsed();
        let spinner = styled(SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()]).cyan();
        let calls = self.running.values().take(usize::from(rows).saturating_sub(3)).map(|call| {
            let took = duration(call.started.elapsed());
            format!(" {spinner} {} {took} {}", call.title, styled(&call.activity).dim())
        });

        let mut usage = self.usage;
        self.running.values().for_each(|call| usage += call.usage);
        let mut totals = Vec::from_iter(self.phase.clone());
        totals.push(format!("{}/{} calls", self.ended, self.seen));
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
