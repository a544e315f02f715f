//! Checks what a call asks for against what its agent offers.

use agentprism_agents::Probe;
use agentprism_core::agent::OptionValue;
use agentprism_core::text::near_miss;
use serde_json::Value;

use super::Findings;
use crate::view::{SeenCall, choices};

const MOST_LISTED: usize = 24;

pub fn check(call: &SeenCall, probe: &Probe, findings: &mut Findings) {
    let backend = format!("backend \"{}\"", call.backend);
    if let Some(problem) = probe.problem.as_ref().filter(|_| !probe.has_session) {
        let fix = probe
            .fix
            .iter()
            .filter(|_| !problem.contains('`'))
            .map(|fix| format!(". {fix}"))
            .collect::<String>();
        let model = call.model_id.as_deref().unwrap_or_default();
        return match (probe.lacks_model, call.fallback.is_some()) {
            (true, true) => findings.warn(format!(
                "{backend} has no model \"{model}\", so its tier or the default model will stand in"
            )),
            (true, false) => findings.error(problem.clone()),
            (false, _) => findings.warn(format!(
                "{backend} was not probed, so its options are unchecked: {problem}{fix}"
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
