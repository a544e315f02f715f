//! Serves the `driver` interface with the steps of a [`Backend`].

use std::cell::RefCell;
use std::marker::PhantomData;

use serde_json::{Value, json};

use super::bindings::agentprism::backend::connection;
use super::bindings::exports::agentprism::backend::driver::{self, Guest, Opened, Turn};
use super::catalog::Catalog;
use super::session::{parse, request};
use super::{Backend, Descriptor, Failure, FailureKind, Session, Settings, standard};

thread_local! {
    static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) };
}

/// What `export_backend!` exports.
pub struct Driver<B>(PhantomData<B>);

impl<B: Backend> Guest for Driver<B> {
    fn describe() -> Descriptor {
        B::describe()
    }

    fn open(mut raw: driver::Settings) -> Result<Opened, Failure> {
        let mut params = json!({"cwd": raw.cwd, "mcpServers": parse(&raw.mcp_servers), "_meta": parse(&raw.meta)});
        let earlier = raw.reopen.take();
        let settings = Settings::from(raw);
        B::prepare_session(&settings, &mut params);
        drop_empty_meta(&mut params);

        let (opened, (id, response)) = match earlier.and_then(|id| reopen(id, params.clone())) {
            Some(session) => (Opened::Continued, session),
            None => (Opened::Fresh, open_new::<B>(&params)?),
        };
        let mut session = Session { id, settings, catalog: Catalog::default() };
        session.catalog.update(&response);
        B::configure(&mut session)?;
        SESSION.set(Some(session));
        Ok(opened)
    }

    fn prompt(turn: Turn) -> Result<driver::Answer, Failure> {
        SESSION.with_borrow(|session| {
            let session = session.as_ref().expect("the host opens a session before it prompts");
            let mut params = json!({"prompt": parse(&turn.content), "_meta": parse(&turn.meta)});
            B::prepare_prompt(&session.settings, &mut params);
            drop_empty_meta(&mut params);
            let answer = B::answer(&session.settings, session.prompt(params))?;
            Ok(driver::Answer { text: answer.text, value: answer.value.map(|v| v.to_string()) })
        })
    }
}

fn open_new<B: Backend>(params: &Value) -> Result<(String, Value), Failure> {
    let response = request("session/new", params).map_err(|e| standard::failure::<B>(&e))?;
    match response["sessionId"].as_str() {
        Some(id) => Ok((id.to_owned(), response)),
        None => Err(Failure::new(FailureKind::Other, "the agent gave its session no id")),
    }
}

/// `session/resume` is preferred because it does not replay the history.
fn reopen(id: String, mut params: Value) -> Option<(String, Value)> {
    let capabilities = &parse(&connection::agent())["agentCapabilities"];
    let method = if capabilities["sessionCapabilities"]["resume"].is_object() {
        "session/resume"
    } else if capabilities["loadSession"] == true {
        "session/load"
    } else {
        return None;
    };
    params["sessionId"] = json!(id);
    Some((id, request(method, &params).ok()?))
}

fn drop_empty_meta(params: &mut Value) {
    if let Some(params) = params.as_object_mut() {
        params.retain(|key, value| key != "_meta" || *value != json!({}));
    }
}
