//! Lets a call keep its identity when its project moves.
//!
//! A call names its project in its `cwd`, and often in its prompt too, through the script's `cwd`
//! or an earlier answer. An identity reads every place that the project has had as the first one.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use agentprism_core::paths::rebase;
use agentprism_store::RunRecord;
use regex::{Captures, Regex};
use serde_json::Value;

pub struct Places {
    /// Oldest first. The last is where the project is now.
    all: Vec<String>,
    /// Finds any of them in a text. A project that has never moved needs none.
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

    /// The earlier places of a run in `project` that continues or reuses this one.
    pub fn before(run: &RunRecord, project: &str) -> Vec<String> {
        let mut places = run.earlier_places.clone();
        if run.project_dir != project && !places.contains(&run.project_dir) {
            places.push(run.project_dir.clone());
        }
        places
    }

    /// A path of the project as it is now, as it would have been in the first place.
    pub fn original_path(&self, path: &Path) -> PathBuf {
        rebase(path, &self.all[self.all.len() - 1], &self.all[0])
    }

    /// A path that was recorded in the first place or a later one, as it is now.
    pub fn current_path(&self, path: &Path) -> PathBuf {
        let holding = self.all.iter().filter(|place| path.starts_with(place));
        let place = holding.max_by_key(|place| place.len());
        place.map_or(path.to_owned(), |place| rebase(path, place, &self.all[self.all.len() - 1]))
    }

    pub fn original_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(mention) = &self.mention else { return text.into() };
        mention.replace_all(text, |found: &Captures| format!("{}{}", self.all[0], &found["after"]))
    }

    /// Does the same to each string in it.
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
