//! Builds a live call's transcript from what its agent sends.
//!
//! Only entries that can still change or are not yet stored stay in memory. If an agent talks
//! faster than the owner writes, the middle of the transcript is dropped here, by the same rule as
//! in the store.

use std::collections::{BTreeMap, HashMap};

use agentprism_core::preview::Preview;
use agentprism_core::time::Timestamp;
use agentprism_core::transcript::{
    self, Body, Clip, ENTRY_OVERHEAD_BYTES, Entry, MOST_TEXT_BYTES, ToolDraft,
};
use serde_json::Value;

const MOST_TOOLS: usize = 256;
/// Some agents update a tool call just after it ends, so this many recent calls are kept even if
/// they have ended.
const MOST_ENDED_TOOLS: usize = 16;

#[derive(Default)]
pub struct Transcriber {
    /// The size limit. 0 turns the transcript off.
    most_bytes: usize,
    held: BTreeMap<u32, Held>,
    held_bytes: usize,
    next_index: u32,
    is_speaking: bool,
    /// The indexes of the tool calls that are held, by their ids.
    tools: HashMap<String, u32>,
}

struct Held {
    at: Timestamp,
    draft: Draft,
    is_stored: bool,
}

enum Draft {
    Speech { voice: Voice, text: Clip },
    Tool(Box<ToolDraft>),
    Whole(Body),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    Message,
    Thought,
}

impl Draft {
    fn held_bytes(&self) -> usize {
        match self {
            Self::Speech { text, .. } => ENTRY_OVERHEAD_BYTES + text.held_bytes(),
            Self::Tool(tool) => ENTRY_OVERHEAD_BYTES + tool.held_bytes(),
            Self::Whole(body) => body.bytes(),
        }
    }

    /// The entry's body, and whether that includes all text so far. If the text may continue, an
    /// ending that could be the start of a secret is held back.
    fn body(&self, may_go_on: bool) -> (Body, bool) {
        match self {
            Self::Speech { voice, text } => {
                let (text, is_all) = text.text_so_far(may_go_on);
                let body = match voice {
                    Voice::Message => Body::Message { text },
                    Voice::Thought => Body::Thought { text },
                };
                (body, is_all)
            }
            Self::Tool(tool) => (Body::Tool(tool.so_far().into()), true),
            Self::Whole(body) => (body.clone(), true),
        }
    }
}

impl Transcriber {
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, ..Self::default() }
    }

    pub fn say(&mut self, voice: Voice, chunk: &str, is_new: bool) {
        self.is_speaking = true;
        let last = self.next_index.checked_sub(1).filter(|_| !is_new);
        let goes_on = |last: &u32| {
            let draft = self.held.get(last).map(|held| &held.draft);
            matches!(draft, Some(Draft::Speech { voice: speaking, .. }) if *speaking == voice)
        };
        match last.filter(goes_on) {
            Some(last) => self.change(last, |draft| {
                if let Draft::Speech { text, .. } = draft {
                    text.push(chunk)
                }
            }),
            None => self.add(Draft::Speech { voice, text: Clip::of(chunk, MOST_TEXT_BYTES) }),
        }
    }

    /// Adds a complete entry. `entry` is given the text clipped to its limit, with secrets hidden.
    pub fn write(&mut self, text: &str, entry: impl FnOnce(String) -> Body) {
        self.add(Draft::Whole(entry(Clip::of(text, MOST_TEXT_BYTES).text())));
    }

    /// Takes an ACP session update other than a message.
    pub fn update(&mut self, update: &Value) {
        match update["sessionUpdate"].as_str() {
            _ if self.most_bytes == 0 => {}
            Some("agent_thought_chunk") => self.say(
                Voice::Thought,
                update["content"]["text"].as_str().unwrap_or_default(),
                false,
            ),
            Some(kind @ ("tool_call" | "tool_call_update")) => {
                self.use_tool(update, kind == "tool_call")
            }
            Some("plan") => {
                let line = |task: &Value| {
                    let mark = if task["status"] == "completed" { 'x' } else { ' ' };
                    format!("- [{mark}] {}\n", task["content"].as_str().unwrap_or_default())
                };
                let tasks = update["entries"].as_array().into_iter().flatten();
                self.write(&tasks.map(line).collect::<String>(), |text| Body::Plan { text })
            }
            _ => {}
        }
    }

    fn use_tool(&mut self, update: &Value, is_announced: bool) {
        let id = Preview::of_text(update["toolCallId"].as_str().unwrap_or_default()).text;
        // Some agents use an id again for a later call.
        let is_same =
            |index: &u32| self.tool(*index).is_some_and(|tool| !is_announced || tool.is_running());
        match self.tools.get(&id).copied().filter(is_same) {
            Some(index) => self.change(index, |draft| {
                if let Draft::Tool(tool) = draft {
                    tool.apply(update)
                }
            }),
            None => {
                let mut tool = Box::<ToolDraft>::default();
                tool.apply(update);
                self.tools.insert(id, self.next_index);
                self.add(Draft::Tool(tool));
                if self.tools.len() > 2 * MOST_TOOLS {
                    self.forget_old_tools();
                }
            }
        }
    }

    fn tool(&self, index: u32) -> Option<&ToolDraft> {
        match &self.held.get(&index)?.draft {
            Draft::Tool(tool) => Some(tool),
            _ => None,
        }
    }

    fn forget_old_tools(&mut self) {
        let mut tools = Vec::from_iter(std::mem::take(&mut self.tools));
        tools.sort_by_key(|(_, index)| std::cmp::Reverse(*index));
        let stays = |(age, (_, index)): &(usize, (String, u32))| {
            self.tool(*index).is_some_and(|tool| tool.is_running() || *age < MOST_ENDED_TOOLS)
        };
        self.tools = tools
            .into_iter()
            .enumerate()
            .filter(stays)
            .map(|(_, tool)| tool)
            .take(MOST_TOOLS)
            .collect();
    }

    /// The agent has stopped, so the tool calls that are running will report no end.
    pub fn end_turn(&mut self) {
        self.is_speaking = false;
        for index in std::mem::take(&mut self.tools).into_values() {
            if self.tool(index).is_some_and(ToolDraft::is_running) {
                self.change(index, |draft| {
                    if let Draft::Tool(tool) = draft {
                        tool.abandon()
                    }
                });
            }
        }
    }

    fn add(&mut self, draft: Draft) {
        if self.most_bytes > 0 {
            self.held_bytes += draft.held_bytes();
            self.held
                .insert(self.next_index, Held { at: Timestamp::now(), draft, is_stored: false });
            self.next_index = self.next_index.saturating_add(1);
            self.keep_bound();
        }
    }

    fn change(&mut self, index: u32, change: impl FnOnce(&mut Draft)) {
        let Some(Held { draft, is_stored, .. }) = self.held.get_mut(&index) else { return };
        self.held_bytes -= draft.held_bytes();
        change(draft);
        (self.held_bytes, *is_stored) = (self.held_bytes + draft.held_bytes(), false);
        self.keep_bound();
    }

    /// Drops the middle entries when too much is held. It waits for twice the limit, so that it
    /// need not cut again after every update.
    fn keep_bound(&mut self) {
        if self.held_bytes / 2 > self.most_bytes {
            let sizes: Vec<_> = self.held.values().map(|held| held.draft.held_bytes()).collect();
            let (dropped, mut places) = (transcript::middle(&sizes, self.most_bytes), 0..);
            self.held_bytes -= sizes[dropped.clone()].iter().sum::<usize>();
            self.held.retain(|_, _| places.next().is_some_and(|place| !dropped.contains(&place)));
        }
    }

    /// The entries that are new or have changed since the last time.
    pub fn take(&mut self) -> Vec<Entry> {
        let changed = self.held.iter_mut().filter(|(_, held)| !held.is_stored);
        let entry = |(&index, held): (&u32, &mut Held)| {
            let body;
            (body, held.is_stored) =
                held.draft.body(self.is_speaking && index + 1 == self.next_index);
            Entry { index, at: held.at, body }
        };
        let entries = changed.map(entry).collect();
        self.forget_old_tools();
        let Self { held, tools, next_index, .. } = self;
        held.retain(|index, _| {
            index + 1 == *next_index || tools.values().any(|tool| tool == index)
        });
        self.held_bytes = self.held.values().map(|held| held.draft.held_bytes()).sum();
        entries
    }
}
