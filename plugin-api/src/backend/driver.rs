//! Serves the `driver` interface with the steps of a [`Backend`].

use std::cell::RefCell;
use std::marker::PhantomData;

use serde_json::{Value, json};

use super::bindings::exports::agentprism::backend::driver::{self, Guest, Opened, Opening, Turn};
use super::bindings::exports::agentprism::backend::{limiter, profile};
use super::catalog::Catalog;
use super::session::{parse, request};
use super::{
    Backend, Descriptor, Facts, Failure, FailureKind, Limits, Process, Session, Settings,
    Surroundings, agent, standard, warn,
};

thread_local! {
    static LIMITS: RefCell<Option<Limits>> = const { RefCell::new(None) };
    static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) };
    /// Instructions that must go in the first prompt, since the agent takes no system prompt.
    static PREFACE: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// What `export_backend!` exports.
pub struct Driver<B>(PhantomData<B>);

impl<B: Backend> profile::Guest for Driver<B> {
    fn describe() -> Facts {
        B::facts()
    }
}

impl<B: Backend> limiter::Guest for Driver<B> {
    fn plan(
        limits: Limits,
        variables: Vec<(String, String)>,
        salt: String,
    ) -> Result<Process, String> {
        B::plan(&limits, &Surroundings { variables, salt })
    }

    fn hold(limits: Limits) {
        if limits.max_turns.is_some() && !B::limits_turns() {
            warn("`maxTurns` has no effect: the agent has no such limit");
        }
        LIMITS.set(Some(limits));
    }
}

impl<B: Backend> Guest for Driver<B> {
    fn describe() -> Descriptor {
        B::describe()
    }

    fn open(mut raw: driver::Settings) -> Result<Opened, Failure> {
        let mut params = json!({"cwd": raw.cwd, "mcpServers": parse(&raw.mcp_servers)});
        let opening = std::mem::replace(&mut raw.opening, Opening::Fresh);
        let mut settings = Settings { limits: LIMITS.take().unwrap_or_default(), ..raw.into() };
        let had_tool = settings.output_tool.is_some();
        B::adapt(&mut settings);
        if had_tool && settings.output_tool.is_none() {
            params["mcpServers"].as_array_mut().and_then(Vec::pop);
        }
        params["_meta"] = settings.meta.clone();
        let preface = instruct(&settings, &mut params);
        B::prepare_session(&settings, &mut params);
        drop_empty_meta(&mut params);

        let earlier = match opening {
            Opening::Fresh => None,
            Opening::Continued(id) => continue_by_any_means::<B>(&id, &params)?,
            Opening::Loaded(id) => Some(open::<B>("session/load", Some(&id), &params)?),
            Opening::Resumed(id) => Some(open::<B>("session/resume", Some(&id), &params)?),
            Opening::Forked(id) => Some(open::<B>("session/fork", Some(&id), &params)?),
        };
        let (opened, (id, response)) = match earlier {
            Some(session) => (Opened::Continued, session),
            None => (Opened::Fresh, open::<B>("session/new", None, &params)?),
        };
        let mut session = Session { id, settings, catalog: Catalog::default() };
        session.catalog.update(&response);
        B::configure(&mut session)?;
        SESSION.set(Some(session));
        PREFACE.set(preface);
        Ok(opened)
    }

    fn prompt(turn: Turn) -> Result<driver::Answer, Failure> {
        SESSION.with_borrow(|session| {
            let session = session.as_ref().expect("the host opens a session before it prompts");
            let mut params = json!({"prompt": parse(&turn.content), "_meta": parse(&turn.meta)});
            drop(turn);
            if let (Some(text), Some(blocks)) = (PREFACE.take(), params["prompt"].as_array_mut()) {
                blocks.insert(0, json!({"type": "text", "text": text}));
            }
            B::prepare_prompt(&session.settings, &mut params);
            drop_empty_meta(&mut params);
            let answer = B::take_turn(session, params)?;
            Ok(driver::Answer { text: answer.text, value: answer.value.map(|v| v.to_string()) })
        })
    }
}

/// Puts the instructions in `systemPrompt` if the agent takes one. Otherwise it returns them, to go
/// in front of the first prompt.
fn instruct(settings: &Settings, params: &mut Value) -> Option<String> {
    let base = settings.base_instructions.as_deref();
    let parts = [base, settings.developer_instructions.as_deref()];
    let text = parts.into_iter().flatten().map(str::to_owned).reduce(|a, b| a + "\n\n" + &b)?;
    let offered = &agent()["agentCapabilities"]["sessionCapabilities"]["systemPrompt"];
    let replaces = base.is_some() && offered["mode"]["override"].is_object();
    if base.is_some() && !replaces {
        warn("the agent cannot replace its own instructions, so the base instructions add to them");
    }
    if !offered.is_object() {
        // An agent would take a prompt that starts with one of these characters for a command.
        let guard = if text.trim_start().starts_with(['/', '$', '!']) { "\u{200b}" } else { "" };
        return Some(format!("{guard}{text}"));
    }
    let mode = if replaces { "override" } else { "append" };
    params["systemPrompt"] = json!({"mode": mode, "content": [{"type": "text", "text": text}]});
    None
}

/// Returns the session's id and the response.
fn open<B: Backend>(
    method: &str,
    earlier: Option<&str>,
    params: &Value,
) -> Result<(String, Value), Failure> {
    let mut params = params.clone();
    if let Some(id) = earlier {
        params["sessionId"] = json!(id);
    }
    let response = request(method, &params).map_err(|error| standard::failure::<B>(&error))?;
    match earlier.filter(|_| method != "session/fork").or(response["sessionId"].as_str()) {
        Some(id) => Ok((id.to_owned(), response)),
        None => Err(Failure::new(FailureKind::Other, "the agent gave its session no id")),
    }
}

/// Reopens a session, or returns `None` if a new one must take its place. `session/resume` is
/// preferred because it does not replay the history. A failure that will clear, such as a missing
/// login, is returned as an error, so that the session is not given up for it.
fn continue_by_any_means<B: Backend>(
    id: &str,
    params: &Value,
) -> Result<Option<(String, Value)>, Failure> {
    let capabilities = &agent()["agentCapabilities"];
    let method = if capabilities["sessionCapabilities"]["resume"].is_object() {
        "session/resume"
    } else if capabilities["loadSession"] == true {
        "session/load"
    } else {
        return Ok(None);
    };
    match open::<B>(method, Some(id), params) {
        Err(failure)
            if matches!(
                failure.kind,
                FailureKind::Login | FailureKind::Quota | FailureKind::Passing
            ) =>
        {
            Err(failure)
        }
        opened => Ok(opened.ok()),
    }
}

fn drop_empty_meta(params: &mut Value) {
    if let Some(params) = params.as_object_mut() {
        params.retain(|key, value| key != "_meta" || *value != json!({}));
    }
}
