//! All that is known of one call, and its form as plain text.

use std::fmt::Write;

use agentprism_core::call::{CallKind, CallState};
use agentprism_core::transcript::{Entry, FileDiff, indented};
use serde::Serialize;

use super::CallDetail;
use super::readable::line;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CallReport {
    #[serde(flatten)]
    pub call: CallDetail,
    pub transcript: Vec<Entry>,
    /// No transcript was kept, so this has only the start of each message and each tool's title.
    pub is_abridged: bool,
    /// The files that the call changed.
    pub files: Vec<FileDiff>,
    /// Notes on changes that `files` may be missing.
    pub notes: Vec<String>,
}

impl CallReport {
    /// Renders the report as text. The text may contain control characters.
    pub fn text(&self) -> String {
        let entries = self.transcript.iter().map(ToString::to_string);
        Vec::from_iter([self.opening()].into_iter().chain(entries).chain([self.closing()]))
            .join("\n\n")
    }

    /// Renders the part before the transcript.
    pub fn opening(&self) -> String {
        let CallDetail { run_id, call_index, label, kind, instructions, prompt, .. } = &self.call;
        let asked = if *kind == CallKind::Tool { "input" } else { "prompt" };
        let mut text = format!("call {call_index} of run {run_id}: {}", line(label));
        let parts = instructions.iter().map(|part| ("instructions", part)).chain([(asked, prompt)]);
        text.extend(parts.map(|(name, part)| format!("\n\n{name}:\n{}", indented(&part.text))));
        if self.is_abridged {
            text += "\n\nNo transcript was kept, so only the start of each step follows.";
        }
        text
    }

    /// Renders the part after the transcript.
    pub fn closing(&self) -> String {
        let CallDetail { state, model, session, result, error, original, usage_by_model, .. } =
            &self.call;
        let mut text = String::new();
        let mut add = |name: &str, value: &str| _ = writeln!(text, "{name}:{value}");
        result.iter().for_each(|result| add("result", &format!("\n{}\n", indented(&result.text))));
        if let Some(error) = error {
            add("error", &format!(" {}\n{}\n", error.code, indented(&error.reason)));
        }
        let state = match state {
            CallState::Failed if error.is_none() => "cancelled by its script".to_owned(),
            state => state.to_string(),
        };
        add("state", &format!(" {state}"));
        model.iter().for_each(|model| add("model", &format!(" {}", line(model))));
        self.call.worker.iter().for_each(|name| add("worker", &format!(" {}", line(name))));
        if let Some(original) = original {
            let (index, run, attempt) = (original.call_index, &original.run_id, original.attempt);
            add("reused from", &format!(" call {index} of run {run}, attempt {attempt}"));
        }
        let spend = original.as_ref().map_or(usage_by_model, |original| &original.usage_by_model);
        let used = if original.is_some() { "used then" } else { "used" };
        spend.models().iter().for_each(|part| add(used, &format!(" {}", line(&part.to_string()))));
        if let Some(session) = session.as_ref().filter(|_| self.call.worker.is_none()) {
            add(
                "session",
                &format!(" {}", line(&format!("{}, in {}", session.id, session.cwd.display()))),
            );
        }
        if !self.files.is_empty() {
            add(
                "files changed",
                &self.files.iter().map(|file| format!("\n  {file}")).collect::<String>(),
            );
        }
        self.notes.iter().for_each(|note| add("note", &format!(" {}", line(note))));
        text.trim_end().to_owned()
    }
}
