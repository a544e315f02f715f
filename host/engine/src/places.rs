//! Lets a call keep its identity when its project moves.
//!
//! A call contains the project's path in its `cwd`, and often in its prompt too, through the
//! script's `cwd` or an earlier answer. Before hashing, every path that the project has had is
//! replaced with its first path.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use agentprism_core::paths::rebase;
use agentprism_store::RunRecord;
use regex::{Captures, Regex};
use serde_json::Value;

pub struct Places {
    /// Oldest first. The last is where the project is now.
    all: Vec<String>,
    /// Matches any of those paths in a text. `None` if the project has never moved.
    mention: Option<Regex>,
}

impl Places {
    pub fn of(run: &RunRecord) -> Self {
        let all = [&run.earlier_places[..], std::slice::from_ref(&run.project_dir)].concat();
        // The longest first, since one may lie inside another.
        let mut names: Vec<_> = all.iter().filter(|place| *place != "/").collect();
        names.sort_by_key(|place| std::cmp::Reverse(place.len()));
        let names: Vec<_> = names.into_iter().map(|place| regex::escape(place)).collect();
        let pattern = format!(r"(?:{})(?<after>[^\w.-]|\.(?:\W|$)|$)", names.join("|"));
        let mention = (all.len() > 1).then(|| Regex::new(&pattern).ok()).flatten();
        Self { all, mention }
    }

    /// The earlier locations to record for a run in `project` that continues or reuses `run`.
    pub fn before(run: &RunRecord, project: &str) -> Vec<String> {
        let mut places = run.earlier_places.clone();
        if run.project_dir != project && !places.contains(&run.project_dir) {
            places.push(run.project_dir.clone());
        }
        places
    }

    /// Maps a path under the project's current location to its first location.
    pub fn original_path(&self, path: &Path) -> PathBuf {
        rebase(path, &self.all[self.all.len() - 1], &self.all[0])
    }

    /// Maps a path under any of the project's locations to its current location.
    pub fn current_path(&self, path: &Path) -> PathBuf {
        let holding = self.all.iter().filter(|place| path.starts_with(place));
        let place = holding.max_by_key(|place| place.len());
        place.map_or(path.to_owned(), |place| rebase(path, place, &self.all[self.all.len() - 1]))
    }

    pub fn original_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(mention) = &self.mention else { return text.into() };
        mention.replace_all(text, |found: &Captures| format!("{}{}", self.all[0], &found["after"]))
    }

    /// Applies `original_text` to every string in the value.
    pub fn make_original(&self, value: &mut Value) {
        match value {
            _ if self.mention.is_none() => {}
            Value::String(text) => *text = self.original_text(text).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.make_original(item)),
            Value::Object(fields) => fields.values_mut().for_each(|item| self.make_original(item)),
            _ => {}
        }
    }
}
