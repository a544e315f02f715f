//! Checks what a call asks for against what its agent offers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use agentprism_agents::{Probe, ProbeRequest};
use agentprism_core::agent::OptionValue;
use agentprism_core::text::near_miss;
use futures::StreamExt;
use serde_json::Value;

use super::findings::Findings;
use crate::Service;
use crate::view::{HarnessOptions, SeenCall, choices};

const MOST_LISTED: usize = 24;
const PROBES_AT_ONCE: usize = 4;

/// Where the probes open their sessions.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub project: &'a Path,
    /// Whether sessions open in the project. If not, they open in an empty folder, so that none of
    /// the project's programs starts.
    pub is_entered: bool,
}

impl Service {
    /// Checks the calls against their agents' offers, with one session for each backend and model
    /// in use.
    pub(super) async fn check_offers(
        &self,
        calls: &[SeenCall],
        place: Place<'_>,
        findings: &mut Findings,
    ) -> Vec<HarnessOptions> {
        // A script's own backends are started only by a run that was approved.
        let known = self.agents.backends();
        let calls =
            &Vec::from_iter(calls.iter().filter(|call| known.contains(&call.backend)).cloned());
        let mut probes = BTreeMap::new();
        self.probe_routes(calls, place, &mut probes).await;
        let stand_in = |call: &SeenCall| {
            let (backend, model_id) = call.fallback.clone()?;
            Some(SeenCall { backend, model_id, fallback: None, ..call.clone() })
        };
        let lacking = calls.iter().filter(|call| probes[&route(call)].lacks_model);
        let stand_ins: Vec<_> = lacking.filter_map(stand_in).collect();
        self.probe_routes(&stand_ins, place, &mut probes).await;
        for call in calls.iter().chain(&stand_ins) {
            let (probe, mut found) = (&probes[&route(call)], Findings::default());
            check(call, probe, &mut found);
            found.warnings.into_iter().for_each(|warning| findings.warn(warning));
            for error in found.errors {
                match probe.is_partial {
                    true => findings.warn(format!(
                        "unless the project's own settings for the agent say otherwise, {error}"
                    )),
                    false => findings.error(error),
                }
            }
        }
        for ((backend, _), probe) in probes
            .iter()
            .filter(|(_, probe)| probe.has_session && probe.is_logged_in == Some(false))
        {
            findings.warn(format!(
                "nobody is logged in to backend \"{backend}\". {}",
                probe.fix.as_deref().unwrap_or_default()
            ));
        }
        probes
            .into_iter()
            .map(|((backend, model), probe)| HarnessOptions::new(&backend, model.as_deref(), probe))
            .collect()
    }

    /// Probes each of the calls' routes that is not yet in `known`, and adds the result.
    async fn probe_routes(
        &self,
        calls: &[SeenCall],
        place: Place<'_>,
        known: &mut BTreeMap<Route, Probe>,
    ) {
        let routes: BTreeSet<_> =
            calls.iter().map(route).filter(|route| !known.contains_key(route)).collect();
        let probes = futures::stream::iter(routes).map(|(backend, model)| async move {
            let request = ProbeRequest {
                backend: &backend,
                model: model.as_deref(),
                project: place.project,
                enters_project: place.is_entered,
                may_download: false,
                checks_login: true,
            };
            let probe = self.agents.probe(request).await;
            ((backend, model), probe)
        });
        known.extend(probes.buffered(PROBES_AT_ONCE).collect::<Vec<_>>().await);
    }
}

/// A backend, and its model.
type Route = (String, Option<String>);

fn route(call: &SeenCall) -> Route {
    (call.backend.clone(), call.model_id.clone())
}

fn check(call: &SeenCall, probe: &Probe, findings: &mut Findings) {
    let backend = format!("backend \"{}\"", call.backend);
    if let Some(problem) = probe.problem.as_ref().filter(|_| !probe.has_session) {
        let model = call.model_id.as_deref().unwrap_or_default();
        return match (probe.lacks_model, call.fallback.is_some()) {
            (true, true) => findings.warn(format!(
                "{backend} has no model \"{model}\", so its tier or the default model will stand in"
            )),
            (true, false) => findings.error(problem.clone()),
            (false, _) => findings.warn(format!(
                "{backend} was not probed, so its options are unchecked: {}",
                probe.problem_and_fix().unwrap_or_default()
            )),
        };
    }
    let find = |key: &str, name: &str| probe.options.iter().find(|option| option[key] == name);
    let values =
        |option: &Value| choices(option).into_iter().map(|choice| choice.value).collect::<Vec<_>>();
    let mut require = |what: &str, wanted: &str, offered: Vec<String>| {
        if !offered.iter().any(|known| known == wanted) {
            let meant = near_miss(wanted, offered.iter().map(String::as_str));
            let hint = meant.map(|meant| format!(" Did you mean \"{meant}\"?")).unwrap_or_default();
            let list = if offered.is_empty() {
                "none".to_owned()
            } else {
                offered[..offered.len().min(MOST_LISTED)].join(", ")
            };
            findings.error(format!("{backend} has no {what} \"{wanted}\".{hint} It offers {list}"));
        }
    };
    if let Some(mode) = &call.mode {
        let option = find("id", "mode").or(find("category", "mode"));
        require("mode", mode, option.map_or_else(|| ids(&probe.modes["availableModes"]), values));
    }
    let mut mistyped = Vec::new();
    for (id, value) in &call.config_options {
        match (find("id", id), value) {
            (None, _) => require(
                "option",
                id,
                probe.options.iter().filter_map(|o| Some(o["id"].as_str()?.to_owned())).collect(),
            ),
            (Some(option), OptionValue::Flag(_)) if option["type"] == "boolean" => {}
            (Some(option), OptionValue::Text(_)) if option["type"] == "boolean" => {
                mistyped.push((id, "true or false".to_owned()))
            }
            (Some(option), OptionValue::Flag(_)) => {
                mistyped.push((id, format!("one of {}", Value::from(values(option)))))
            }
            (Some(option), OptionValue::Text(text)) => {
                require(&format!("`{id}`"), text, values(option))
            }
        }
    }
    for (id, form) in mistyped {
        findings.error(format!("{backend} takes {form} for its option `{id}`"));
    }
    let levels = find("category", "thought_level").map(values).unwrap_or_default();
    if let Some(effort) =
        call.effort.map(|effort| effort.to_string()).filter(|effort| !levels.contains(effort))
    {
        let effect =
            if levels.is_empty() { "it has no effect" } else { "the nearest level is used" };
        findings.warn(format!("{backend} has no effort \"{effort}\" for this model, so {effect}"));
    }
}

fn ids(list: &Value) -> Vec<String> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(|item| Some(item["id"].as_str()?.to_owned()))
        .collect()
}
