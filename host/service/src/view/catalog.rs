//! The modes, options and models that a backend's agent offers.

use std::str::FromStr;

use agentprism_agents::Probe;
use regex::{Regex, RegexBuilder};
use serde::Serialize;
use serde_json::{Value, json};

const MOST_OPTIONS: usize = 48;
const MOST_CHOICES: usize = 24;
const MOST_MATCHES: usize = 100;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HarnessOptions {
    pub backend_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub probed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_mode_id: Option<String>,
    /// The modes as the agent sent them, or null.
    pub modes: Value,
    /// The options as the agent sent them, except that a long list of choices is summarised.
    pub options: Vec<Value>,
    omitted_options: usize,
    #[serde(skip)]
    pub models: Option<Vec<Choice>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HarnessModels {
    pub backend_id: String,
    pub probed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    has_model_option: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    pub total: usize,
    pub groups: Vec<Group>,
    /// The models that match the filter. Empty if there is no filter.
    pub matches: Vec<String>,
    pub match_count: usize,
    pub omitted_matches: usize,
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub group: String,
    pub count: usize,
}

#[derive(Debug)]
pub struct Choice {
    pub value: String,
    group: String,
}

/// A substring or a `/regex/`. Both ignore case.
#[derive(Clone, Debug)]
pub struct ModelFilter {
    text: String,
    pattern: Regex,
}

impl FromStr for ModelFilter {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let inner = text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
        let pattern = inner.map_or_else(|| regex::escape(text), str::to_owned);
        Ok(Self {
            text: text.to_owned(),
            pattern: RegexBuilder::new(&pattern).case_insensitive(true).build()?,
        })
    }
}

impl HarnessOptions {
    pub(crate) fn new(backend: &str, model: Option<&str>, mut probe: Probe) -> Self {
        let is_model = |option: &&Value| option["id"] == "model" || option["category"] == "model";
        let models = probe.options.iter().find(is_model).map(choices);
        let omitted_options = probe.options.len().saturating_sub(MOST_OPTIONS);
        probe.options.truncate(MOST_OPTIONS);
        for option in &mut probe.options {
            let (all, expand) =
                (choices(option), format!("agentprism config {backend} --models=FILTER"));
            if let Some(option) = option.as_object_mut().filter(|_| all.len() > MOST_CHOICES) {
                let summary = json!({"total": all.len(), "groups": groups(&all), "expand": expand});
                option.shift_remove("options");
                option
                    .extend([("truncated".into(), json!(true)), ("choiceSummary".into(), summary)]);
            }
        }
        Self {
            backend_id: backend.to_owned(),
            model: model.map(str::to_owned),
            probed: probe.has_session,
            error: probe.problem_and_fix(),
            default_mode_id: probe.default_mode,
            modes: probe.modes,
            options: probe.options,
            omitted_options,
            models,
        }
    }

    /// Returns the model specs: the backend's name, and then `backend/model` for each model.
    pub fn specs(&self) -> impl Iterator<Item = String> {
        let models = self
            .models
            .iter()
            .flatten()
            .map(|choice| format!("{}/{}", self.backend_id, choice.value));
        [self.backend_id.clone()].into_iter().chain(models)
    }

    pub fn models(&self, filter: Option<&ModelFilter>) -> HarnessModels {
        let all = self.models.as_deref().unwrap_or_default();
        let is_match =
            |value: &&String| filter.is_some_and(|filter| filter.pattern.is_match(value));
        let matches: Vec<_> = all.iter().map(|choice| &choice.value).filter(is_match).collect();
        HarnessModels {
            backend_id: self.backend_id.clone(),
            probed: self.probed,
            error: self.error.clone(),
            has_model_option: self.models.is_some(),
            filter: filter.map(|filter| filter.text.clone()),
            total: all.len(),
            groups: groups(all),
            match_count: matches.len(),
            omitted_matches: matches.len().saturating_sub(MOST_MATCHES),
            matches: matches.into_iter().take(MOST_MATCHES).cloned().collect(),
        }
    }
}

/// Flattens an option's choices. Each is in the group that the agent gives it, or else in a group
/// named after the part of its value before `/`.
pub fn choices(option: &Value) -> Vec<Choice> {
    fn entries(parent: &Value) -> impl Iterator<Item = &Value> {
        parent["options"].as_array().into_iter().flatten()
    }
    let choice = |entry: &Value, group: Option<&str>| {
        let value = entry["value"].as_str()?;
        let group = group.or(value.split_once('/').map(|(first, _)| first)).unwrap_or("other");
        Some(Choice { value: value.to_owned(), group: group.to_owned() })
    };
    let all = entries(option).flat_map(|entry| {
        let grouped = entries(entry).map(|inner| choice(inner, entry["group"].as_str()));
        grouped.chain([choice(entry, None)])
    });
    all.flatten().collect()
}

/// Counts the choices in each group, largest group first.
fn groups(choices: &[Choice]) -> Vec<Group> {
    let mut counts = std::collections::BTreeMap::new();
    choices.iter().for_each(|choice| *counts.entry(choice.group.clone()).or_default() += 1);
    let mut groups: Vec<_> =
        counts.into_iter().map(|(group, count)| Group { group, count }).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    groups
}
