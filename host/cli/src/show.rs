//! `agentprism show`.

use std::collections::BTreeMap;
use std::time::Duration;

use agentprism_core::call::CallState;
use agentprism_core::transcript::Entry;
use agentprism_core::{CallIndex, RunId};
use agentprism_service::{Service, TranscriptRange};
use serde_json::json;

use crate::Exit;
use crate::names::CallName;
use crate::terminal::{self, inert, print, print_json};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How many printed entries to remember. Without a stored transcript, each poll returns all the
/// entries made from events, so this must exceed their limit.
const MOST_REMEMBERED: usize = 2048;

/// Show one call: its prompt, all that its agent said and did, the files that it changed, and its cost
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    call: CallName,
    /// An earlier attempt of a run that was retried
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Keep printing until the call ends, or its run stops running
    #[arg(long, short)]
    follow: bool,
    /// With --follow: a line for each entry as it changes, and a last one for the call
    #[arg(long)]
    json: bool,
}

pub async fn show(
    service: &Service,
    Args { call, attempt, follow, json }: Args,
) -> anyhow::Result<Exit> {
    let (run, call) = call.find(service, attempt).await?;
    let report = service.call_report(&run, attempt, call).await?;
    match (follow, json) {
        (false, true) => print_json(&report)?,
        (false, false) => {
            print(&inert(&report.text()))?;
            let needs = service.needs(&run).await?.into_iter();
            for need in needs.filter(|need| attempt.is_none() && need.call_index == Some(call)) {
                terminal::line(&inert(&format!("{}\n  {}", need.summary, need.command)));
            }
        }
        (true, _) => {
            let mut printer = Printer { json, ..Printer::default() };
            if !json {
                terminal::write(inert(&report.opening()).as_bytes())?;
            }
            let attempt = attempt.or(Some(service.attempt_of(&run).await?));
            if printer.follow(service, (&run, attempt, call)).await? {
                let mut report = service.call_report(&run, attempt, call).await?;
                report.transcript.clear();
                print(&if json {
                    json!(report).to_string()
                } else {
                    format!("\n\n{}", inert(&report.closing()))
                })?;
            }
        }
    }
    Ok(Exit::Success)
}

#[derive(Default)]
struct Printer {
    json: bool,
    /// The text of each of the latest entries, as it was last printed.
    printed: BTreeMap<u32, String>,
    last: Option<u32>,
}

impl Printer {
    /// Returns false if the reader has gone.
    async fn follow(
        &mut self,
        service: &Service,
        (run, attempt, call): (&RunId, Option<u32>, CallIndex),
    ) -> anyhow::Result<bool> {
        let mut range = TranscriptRange::WHOLE;
        loop {
            let page = service.transcript(run, attempt, call, range).await?;
            let text: String = page.entries.iter().map(|entry| self.addition(entry)).collect();
            if !terminal::write(inert(&text).as_bytes())? {
                return Ok(false);
            }
            if !matches!(page.state, CallState::Queued | CallState::Running) {
                return Ok(true);
            }
            range.since = page.revision;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns the text to print for an entry. If the last printed entry has only grown, that is
    /// its new part. Any other changed entry is printed again in full.
    fn addition(&mut self, entry: &Entry) -> String {
        let text = if self.json { format!("{}\n", json!(entry)) } else { entry.to_string() };
        let (key, earlier) = (entry.index, self.printed.insert(entry.index, text.clone()));
        if self.printed.len() > MOST_REMEMBERED {
            self.printed.pop_first();
        }
        let grown = earlier.as_ref().and_then(|earlier| text.strip_prefix(earlier));
        match grown {
            Some(rest) if rest.is_empty() || self.last == Some(key) => rest.to_owned(),
            _ => {
                self.last = Some(key);
                if self.json { text } else { format!("\n\n{text}") }
            }
        }
    }
}
