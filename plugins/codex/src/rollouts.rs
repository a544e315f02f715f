//! Counts a turn's tokens from the files in which Codex records its threads.
//!
//! ACP reports only the main thread's tokens, and only when the turn ends. The files record each
//! request as it ends. Each subagent, and the reviewer of commands, has a file of its own that
//! names the main thread.

use std::collections::BTreeSet;

use agentprism_plugin_api::backend::records::{self, Log};
use agentprism_plugin_api::backend::{Tally, Tokens};
use serde_json::Value;

pub const FOLDERS: [&str; 2] = ["$CODEX_HOME/sessions", "~/.codex/sessions"];
const ID_BYTES: usize = 36;
const HEADER_BYTES: u32 = 1024;
/// A record's type comes within this many bytes of its start.
const TYPE_BYTES: usize = 160;
const MOST_DAYS: usize = 60;

pub struct Rollouts {
    root: String,
    /// The ids of the threads whose files have been checked, whether or not they are this
    /// session's.
    seen: BTreeSet<String>,
    threads: Vec<Thread>,
    pub tally: Tally,
    /// The tokens of the main thread alone.
    pub own_tokens: u64,
}

struct Thread {
    id: String,
    log: Log,
    model: Option<String>,
    is_at_work: bool,
}

impl Rollouts {
    /// Starts at the current end of the session's files, since what they hold belongs to earlier
    /// turns.
    pub fn from_now(root: &str) -> Self {
        let (seen, threads, tally) = Default::default();
        let root = root.to_owned();
        let mut rollouts = Self { root, seen, threads, tally, own_tokens: 0 };
        rollouts.add_files(Log::from_end);
        rollouts
    }

    pub fn has_own_file(&self) -> bool {
        self.threads.iter().any(|thread| thread.id == self.root)
    }

    pub fn has_subagent_at_work(&self) -> bool {
        self.threads.iter().any(|thread| thread.id != self.root && thread.is_at_work)
    }

    pub fn find_new_threads(&mut self) {
        self.add_files(Log::from_start);
    }

    /// Finds the session's new files. There is a folder for each day and ids sort by time, so the
    /// search stops at the day on which the main thread began.
    fn add_files(&mut self, open: fn(String) -> Log) {
        let newest_first = |folder: String| {
            let mut names = records::names(&folder);
            names.sort_unstable_by(|one, other| other.cmp(one));
            names.into_iter().map(move |name| format!("{folder}/{name}"))
        };
        for top in FOLDERS {
            let days = newest_first(top.to_owned()).flat_map(newest_first).flat_map(newest_first);
            for day in days.take(MOST_DAYS) {
                let mut has_reached_root = false;
                for path in newest_first(day) {
                    let stem = path.strip_suffix(".jsonl").unwrap_or_default();
                    let id = stem.len().checked_sub(ID_BYTES).and_then(|start| stem.get(start..));
                    let Some(id) = id.map(str::to_owned) else { continue };
                    has_reached_root |= id <= self.root;
                    if id >= self.root && !self.seen.contains(&id) && self.is_ours(&id, &path) {
                        self.threads.push(Thread {
                            id,
                            log: open(path),
                            model: None,
                            is_at_work: false,
                        });
                    }
                }
                if has_reached_root {
                    break;
                }
            }
        }
    }

    fn is_ours(&mut self, id: &str, path: &str) -> bool {
        let header = records::read(path, 0, HEADER_BYTES);
        // A new file's first line may not be whole yet, so check it again later.
        if !header.contains(&b'\n') && header.len() < HEADER_BYTES as usize {
            return false;
        }
        self.seen.insert(id.to_owned());
        let mark = format!("\"session_id\":\"{}\"", self.root);
        id == self.root || String::from_utf8_lossy(&header).contains(&mark)
    }

    /// Returns whether any request has ended since the last call.
    pub fn read_new(&mut self) -> bool {
        let mut has_news = false;
        for Thread { id, log, model, is_at_work } in &mut self.threads {
            log.read_new(|line| {
                let start = String::from_utf8_lossy(&line[..line.len().min(TYPE_BYTES)]);
                let is = |kind: &str| start.contains(&format!("\"type\":\"{kind}\""));
                let payload =
                    || serde_json::from_slice::<Value>(line).unwrap_or_default()["payload"].take();
                if is("turn_context") {
                    *model = payload()["model"].as_str().map(str::to_owned);
                } else if is("task_started") || is("task_complete") || is("turn_aborted") {
                    *is_at_work = is("task_started");
                } else if is("token_usage_record") {
                    let record = payload();
                    // A copy of another thread's history has that thread's records too.
                    if record["thread_id"] == **id {
                        let fields = [
                            "input_tokens",
                            "output_tokens",
                            "cached_input_tokens",
                            "cache_write_input_tokens",
                        ];
                        let tokens = Tokens::read(&record["usage"], fields).with_cache_apart();
                        self.tally.add(model.as_deref(), tokens, None);
                        self.own_tokens += if *id == self.root { tokens.total() } else { 0 };
                        has_news = true;
                    }
                }
            });
        }
        has_news
    }
}
