//! Standard ACP for each step of a [`Backend`], for overrides to build on.

use serde_json::{Value, json};

pub use super::wording::{classify_status, classify_words};
use super::{Answer, Backend, Failure, FailureKind, OptionValue, Reply, RpcError, Session};
use super::{Limits, Process, Settings, agent, warn};

const AUTH_REQUIRED: i32 = -32000;
const METHOD_NOT_FOUND: i32 = -32601;
const EFFORTS: [&str; 9] =
    ["off", "none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"];
const MOST_LISTED: usize = 24;

/// Accepts the limits that the host enforces by itself, and no others.
pub fn plan(limits: &Limits) -> Result<Process, String> {
    if !limits.tool_lists.is_empty() || !limits.disallowed_tools.is_empty() {
        return Err(
            "its plugin cannot take tools away from the agent. `readOnly` needs no plugin".into()
        );
    }
    if limits.is_closed() {
        return Err("its plugin cannot keep the agent from writing, and neither can this system, \
                    which has no user namespaces"
            .into());
    }
    Ok(Process::default())
}

/// Applies the model first, since the other options depend on it.
pub fn configure<B: Backend>(session: &mut Session) -> Result<(), Failure> {
    B::set_model(session)?;
    B::set_mode(session)?;
    B::set_effort(session)?;
    B::set_options(session)?;
    B::set_title(session)
}

/// Uses the config option for the model, or else `session/set_model`.
pub fn set_model<B: Backend>(session: &mut Session) -> Result<(), Failure> {
    let Some(model) = session.settings.model.clone() else { return Ok(()) };
    let (option, listed) = (session.catalog.select("model"), session.catalog.models());
    let set = match option {
        Some(select) => set_option::<B>(session, &select.id, &OptionValue::Text(model)),
        None => match session.request("session/set_model", json!({"modelId": model})) {
            Err(error) if error.code == METHOD_NOT_FOUND => {
                set_option::<B>(session, "model", &OptionValue::Text(model))
            }
            response => response.map(drop).map_err(|error| {
                let message = format!(
                    "the agent refused model \"{model}\": {error}. It offers {}",
                    list(&listed)
                );
                Failure::new(B::classify(&error), message)
            }),
        },
    };
    set.map_err(|failure| match failure.kind {
        FailureKind::Other => Failure { kind: FailureKind::NoSuchModel, ..failure },
        _ => failure,
    })
}

/// Applies each of the call's config options, in order.
pub fn set_options<B: Backend>(session: &mut Session) -> Result<(), Failure> {
    let options = session.settings.options.clone();
    options.iter().try_for_each(|(id, value)| set_option::<B>(session, id, value))
}

/// Sets the session's title to the call's label, so that the agent does not pay a model to make one
/// up. A refusal is ignored, since it costs no more than that.
pub fn set_title(session: &mut Session) -> Result<(), Failure> {
    if agent()["agentCapabilities"]["sessionCapabilities"]["title"].is_object() {
        let _ = session.request("session/set_title", json!({"title": session.settings.label}));
    }
    Ok(())
}

fn set_option<B: Backend>(
    session: &mut Session,
    id: &str,
    value: &OptionValue,
) -> Result<(), Failure> {
    session.set_option(id, value).map_err(|error| {
        let shown = match value {
            OptionValue::Text(text) => json!(text),
            OptionValue::Flag(flag) => json!(flag),
        };
        let offer = match session.catalog.select(id) {
            Some(select) => format!("It offers {}", list(&select.values)),
            None => format!("Its options are {}", list(&session.catalog.option_ids())),
        };
        let message = format!("the agent refused {id} {shown}: {error}. {offer}");
        Failure::new(B::classify(&error), message)
    })
}

/// Applies the call's mode, which the agent must offer, or else the default one.
pub fn set_mode<B: Backend>(session: &mut Session) -> Result<(), Failure> {
    switch_mode::<B>(session, session.settings.mode.clone())
}

/// As [`set_mode`], with this mode in place of the call's.
pub fn switch_mode<B: Backend>(
    session: &mut Session,
    named: Option<String>,
) -> Result<(), Failure> {
    let Some(mode) = named.clone().or(B::describe().default_mode) else { return Ok(()) };
    let offered = match session.catalog.select("mode") {
        Some(select) if select.current.as_ref() == Some(&mode) => return Ok(()),
        Some(select) if select.values.contains(&mode) => {
            return set_option::<B>(session, &select.id, &OptionValue::Text(mode));
        }
        Some(select) => select.values,
        None if session.catalog.modes().contains(&mode) => {
            let response = session.request("session/set_mode", json!({"modeId": mode}));
            return response.map(drop).map_err(|error| failure::<B>(&error));
        }
        None => session.catalog.modes(),
    };
    let problem = format!("the agent has no mode \"{mode}\". It offers {}", list(&offered));
    if named.is_some() {
        return Err(Failure::new(FailureKind::Unsupported, problem));
    }
    if !offered.is_empty() {
        warn(&format!("{problem}, and keeps its own default"));
    }
    Ok(())
}

/// Applies the level that is nearest to the call's effort, or warns that there are none.
pub fn set_effort<B: Backend>(session: &mut Session) -> Result<(), Failure> {
    let Some(effort) = session.settings.effort.clone() else { return Ok(()) };
    let choice = session.catalog.select("thought_level").and_then(|select| {
        let level = nearest_effort(&effort, &select.values)?.clone();
        Some((select.id, level))
    });
    match choice {
        Some((id, level)) => set_option::<B>(session, &id, &OptionValue::Text(level)),
        None => {
            warn(&format!("effort \"{effort}\" has no effect: the model offers no effort levels"));
            Ok(())
        }
    }
}

/// The higher of two equally near levels wins.
fn nearest_effort<'a>(wanted: &str, offered: &'a [String]) -> Option<&'a String> {
    let rank = |level: &str| EFFORTS.iter().position(|&known| known == level);
    let wanted = rank(wanted)?;
    let ranked = offered.iter().filter_map(|level| Some((rank(level)?, level)));
    ranked.min_by_key(|&(rank, _)| (rank.abs_diff(wanted), rank < wanted)).map(|(_, level)| level)
}

fn list(names: &[String]) -> String {
    match names.len() {
        0 => "none".to_owned(),
        1..=MOST_LISTED => names.join(", "),
        count => format!("{} and {} more", names[..MOST_LISTED].join(", "), count - MOST_LISTED),
    }
}

/// Sends the schema as `_meta.outputSchema`, and spells it out at the end of the prompt.
pub fn request_schema(settings: &Settings, params: &mut Value) {
    let Some(schema) = &settings.schema else { return };
    params["_meta"]["outputSchema"] = schema.given.clone();
    let how = match &settings.output_tool {
        None => "Your final message must be one JSON value and nothing else. It".to_owned(),
        Some(tool) => format!(
            "When you are done, call the {} tool of the MCP server {} once, with your answer as \
             its {}. If you have no such tool, make the answer your final message, as JSON and \
             nothing else. The answer",
            tool.name,
            tool.server,
            if schema.is_wrapped { "argument `value`" } else { "arguments" }
        ),
    };
    append_text(params, &format!("{how} must match this JSON Schema:\n{}", schema.given));
}

/// The object under `key`, which is made if `parent` has none or has something else there.
pub fn object_at<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if !parent[key].is_object() {
        parent[key] = json!({});
    }
    &mut parent[key]
}

/// Adds a paragraph to the text of the params of `session/prompt`.
pub fn append_text(params: &mut Value, paragraph: &str) {
    let Some(blocks) = params["prompt"].as_array_mut() else { return };
    match blocks.iter_mut().rev().find_map(|block| block.get_mut("text")) {
        Some(Value::String(text)) => text.extend(["\n\n", paragraph]),
        _ => blocks.push(json!({"type": "text", "text": paragraph})),
    }
}

/// Checks the stop reason, and takes the last message that has text.
pub fn answer<B: Backend>(reply: Reply) -> Result<Answer, Failure> {
    let response = reply.response.map_err(|error| failure::<B>(&error))?;
    let text = reply.messages.into_iter().rfind(|text| !text.trim().is_empty()).unwrap_or_default();
    let (kind, problem) = match response["stopReason"].as_str() {
        Some("end_turn") => return Ok(Answer { text, value: None }),
        Some("refusal") => (FailureKind::Refusal, "the agent refused the task"),
        Some("max_tokens") => (FailureKind::Truncated, "the agent reached its token limit"),
        Some("max_turn_requests") => (FailureKind::Truncated, "the agent reached its turn limit"),
        Some("cancelled") => (FailureKind::Cancelled, "the agent cancelled its turn"),
        _ => (FailureKind::Other, "the agent ended its turn for an unknown reason"),
    };
    Err(Failure::new(kind, format!("{problem} (stop reason {})", response["stopReason"])))
}

/// Recognises a missing login, which is the only one of these failures that has a code in ACP.
pub fn classify(error: &RpcError) -> FailureKind {
    if error.code == AUTH_REQUIRED { FailureKind::Login } else { FailureKind::Other }
}

/// The failure that an error stands for.
pub fn failure<B: Backend>(error: &RpcError) -> Failure {
    Failure::new(B::classify(error), error.to_string())
}

#[cfg(test)]
mod tests {
    use super::nearest_effort;

    #[test]
    fn effort_takes_the_nearest_level_and_the_higher_of_two() {
        let offered = ["default", "low", "high"].map(str::to_owned);
        let nearest = |wanted| nearest_effort(wanted, &offered).map(String::as_str);
        assert_eq!(nearest("low"), Some("low"));
        assert_eq!(nearest("medium"), Some("high"));
        assert_eq!(nearest("max"), Some("high"));
        assert_eq!(nearest_effort("low", &offered[..1]), None);
    }
}
