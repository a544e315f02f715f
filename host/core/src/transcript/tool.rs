//! A tool call, put together from ACP's `tool_call` and its updates.
//!
//! ACP has no field for a command, its output or its exit code. So these are read from the places that
//! agents commonly use: `rawInput`, `rawOutput`, and the `terminal_…` keys of `_meta`.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Clip, FileChange, FileDiff, MOST_TEXT_BYTES};
use crate::preview::Preview;

/// The size limit for each of a tool call's command, input and output.
const MOST_PART_BYTES: usize = 64 << 10;
/// The time allowed for all the diffs of one update, since the run's other calls wait meanwhile.
const DIFF_TIME: Duration = Duration::from_millis(50);
const MOST_FILES: usize = 100;
/// In effect no limit, for showing a permission request. The request's size is limited elsewhere,
/// and whoever answers it must see all of it.
const WHOLE: usize = usize::MAX / 4;
const EXIT_CODES: [&str; 4] = [
    "/_meta/terminal_exit/exit_code",
    "/rawOutput/exit_code",
    "/rawOutput/exitCode",
    "/rawOutput/metadata/exit",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolUse {
    pub title: String,
    /// ACP's kind of tool, such as `execute`, `edit` or `read`.
    pub kind: String,
    pub status: ToolStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The tool's input apart from `command`, as indented JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    pub output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// The edits that the agent showed. They were made only if the tool call has completed.
    pub files: Vec<FileDiff>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ToolStatus {
    #[default]
    Running,
    Completed,
    /// The tool failed or exited with a code other than 0, which some agents report as completed.
    Failed,
    /// Its turn ended first, or its end is not on record.
    Unfinished,
}

impl ToolUse {
    /// What a request for permission would do, with nothing left out.
    pub fn requested(tool_call: &Value) -> Self {
        let mut draft = ToolDraft::within(WHOLE, WHOLE);
        draft.apply(tool_call);
        let explained = text_blocks(&tool_call["content"]).unwrap_or_default();
        Self { output: explained, ..draft.tool }
    }

    pub(super) fn bytes(&self) -> usize {
        let texts = [&self.title, &self.output].into_iter().chain(&self.command).chain(&self.input);
        let files = self.files.iter().flat_map(|file| [&file.path, &file.patch]);
        texts.chain(files).map(String::len).sum()
    }
}

pub struct ToolDraft {
    /// The tool call so far. Its `output` stays empty, since the field below holds that.
    tool: ToolUse,
    output: Clip,
    /// The output comes in pieces, so a summary at the end must not replace it.
    is_streamed: bool,
    part_bytes: usize,
    diff_bytes: usize,
}

impl Default for ToolDraft {
    fn default() -> Self {
        Self::within(MOST_PART_BYTES, MOST_TEXT_BYTES)
    }
}

impl ToolDraft {
    fn within(part_bytes: usize, diff_bytes: usize) -> Self {
        let (tool, output) = (ToolUse::default(), Clip::new(part_bytes));
        Self { tool, output, is_streamed: false, part_bytes, diff_bytes }
    }

    pub fn apply(&mut self, update: &Value) {
        for (field, name) in [(&mut self.tool.title, "title"), (&mut self.tool.kind, "kind")] {
            update[name].as_str().inspect(|text| *field = Preview::of_text(text).text);
        }
        self.take_input(&update["rawInput"]);
        self.take_diffs(&update["content"]);
        self.take_locations(&update["locations"]);
        self.take_output(update);
        let code = EXIT_CODES.iter().find_map(|place| update.pointer(place)?.as_i64());
        let mut parts = update["rawOutput"]["contents"].as_array().into_iter().flatten();
        let code = code.or_else(|| parts.find_map(|part| part["exitCode"].as_i64()));
        self.tool.exit_code = code.or(self.tool.exit_code);
        self.tool.status = match update["status"].as_str() {
            _ if self.tool.exit_code.is_some_and(|code| code != 0) => ToolStatus::Failed,
            Some("completed") => ToolStatus::Completed,
            Some("failed") => ToolStatus::Failed,
            _ => self.tool.status,
        };
    }

    fn take_input(&mut self, input: &Value) {
        let mut rest = input.clone();
        let command = match &input["command"] {
            _ if self.tool.kind != "execute" => None,
            Value::Array(words) => words
                .iter()
                .map(Value::as_str)
                .collect::<Option<Vec<_>>>()
                .and_then(|words| shlex::try_join(words).ok()),
            command => command.as_str().map(str::to_owned),
        };
        if let (Some(command), Some(fields)) = (command, rest.as_object_mut()) {
            self.tool.command = Some(self.part(&command));
            fields.shift_remove("command");
        }
        if !rest.is_null() {
            let is_empty = rest.as_object().is_some_and(|fields| fields.is_empty());
            self.tool.input = (!is_empty).then(|| self.part(&format!("{rest:#}")));
        }
    }

    /// Clips and cleans a command or an input. A permission request is left as it is, because even
    /// its terminal codes are part of what would run.
    fn part(&self, text: &str) -> String {
        match self.part_bytes {
            WHOLE => text.to_owned(),
            most => Clip::of(text, most).text(),
        }
    }

    fn take_diffs(&mut self, content: &Value) {
        let blocks = content.as_array().into_iter().flatten();
        let most_files = if self.diff_bytes == WHOLE { WHOLE } else { MOST_FILES };
        let (mut room, deadline) = (self.diff_bytes, Instant::now() + DIFF_TIME);
        let file = |block: &Value| {
            let path = Preview::of_text(block["path"].as_str().unwrap_or_default()).text;
            let is_deleted = block["_meta"]["kind"] == "delete";
            let old = block["oldText"].as_str().filter(|text| is_deleted || !text.is_empty());
            let new = block["newText"].as_str().filter(|_| !is_deleted);
            FileDiff::between(&path, [old, new], &mut room, deadline)
        };
        let diffs = blocks.filter(|block| block["type"] == "diff");
        let files: Vec<_> = diffs.take(most_files).map(file).collect();
        if !files.is_empty() {
            self.tool.files = files;
        }
    }

    /// Lists the files of an edit that shows no diff.
    fn take_locations(&mut self, locations: &Value) {
        let change = match &*self.tool.kind {
            "edit" => FileChange::Modified,
            "delete" => FileChange::Deleted,
            _ => return,
        };
        if self.tool.files.is_empty() {
            let paths =
                locations.as_array().into_iter().flatten().filter_map(|it| it["path"].as_str());
            let file = |path| FileDiff::new(&Preview::of_text(path).text, change, "", &mut 0);
            self.tool.files = paths.take(MOST_FILES).map(file).collect();
        }
    }

    fn take_output(&mut self, update: &Value) {
        let pieces = ["terminal_output", "terminal_output_delta"];
        if let Some(piece) = pieces.iter().find_map(|key| update["_meta"][key]["data"].as_str()) {
            if !std::mem::replace(&mut self.is_streamed, true) {
                self.output = Clip::new(self.part_bytes);
            }
            return self.output.push(piece);
        }
        // Until a tool has begun, its text only describes it.
        let has_begun = update["status"].as_str().is_some_and(|status| status != "pending");
        let whole = match &update["rawOutput"] {
            _ if self.is_streamed => None,
            Value::String(text) => Some(text.clone()),
            Value::Null => text_blocks(&update["content"]).filter(|_| has_begun),
            // An edit's raw output only repeats its diff, so it is shown only on failure.
            raw => text_blocks(&update["content"]).or_else(|| {
                (self.tool.files.is_empty() || update["status"] == "failed")
                    .then(|| format!("{raw:#}"))
            }),
        };
        whole.inspect(|text| self.output = Clip::of(text, self.part_bytes));
    }

    pub fn is_running(&self) -> bool {
        self.tool.status == ToolStatus::Running
    }

    /// Marks a tool call that is still running as unfinished, because its turn has ended.
    pub fn abandon(&mut self) {
        if self.is_running() {
            self.tool.status = ToolStatus::Unfinished;
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.tool.bytes() + self.output.held_bytes()
    }

    pub fn so_far(&self) -> ToolUse {
        let (output, _) = self.output.text_so_far(self.is_running());
        // An edit's input only repeats its diff.
        let input = self
            .tool
            .input
            .clone()
            .filter(|_| self.tool.files.iter().all(|file| file.patch.is_empty()));
        ToolUse { output, input, ..self.tool.clone() }
    }
}

fn text_blocks(content: &Value) -> Option<String> {
    let texts = content.as_array()?.iter().filter_map(|block| block["content"]["text"].as_str());
    let texts: Vec<_> = texts.map(unfenced).collect();
    (!texts.is_empty()).then(|| texts.join("\n"))
}

/// Removes the Markdown fence that agents wrap output in for clients that render it.
fn unfenced(text: &str) -> &str {
    let fence = &text[..text.len() - text.trim_start_matches('`').len()];
    let inner = text.trim_end().strip_suffix(fence).and_then(|rest| rest.split_once('\n'));
    inner.filter(|_| fence.len() >= 3).map_or(text, |(_, inner)| inner)
}
