//! A connection that asks what the backends offer. Each backend's agent is started and given a
//! session, but no prompt.

use std::path::Path;

use agent_client_protocol::{Error, ErrorCode};
use agentprism_service::embedding::Relay;
use futures::{Stream, StreamExt};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use crate::Proxy;
use crate::connection::{Incoming, close};
use crate::exchange::exchange;
use crate::message::{Envelope, error, request, response};
use crate::negotiation::PROBE;

/// `initialize` is the client's params, which each agent is shown.
pub async fn serve(
    proxy: &Proxy,
    mut initialize: Value,
    mut incoming: impl Stream<Item = Incoming> + Unpin,
    client: &mpsc::Sender<String>,
) -> Result<(), String> {
    initialize.as_object_mut().map(|params| params.shift_remove("_meta"));
    while let Some(line) = incoming.next().await {
        let line = match line {
            Ok(line) => line,
            Err(problem) => {
                return close(client, [Value::Null], error(ErrorCode::PARSE_ERROR, problem)).await;
            }
        };
        let (id, outcome) = match Envelope::read(&line) {
            Err(refusal) => (Value::Null, Err(refusal)),
            Ok(message) => {
                let Some(id) = message.asks().cloned() else { continue };
                if message.method.as_deref() == Some(PROBE) {
                    (id, probe_all(proxy, &initialize, message.params()).await)
                } else {
                    let problem = format!(
                        "a discovery connection has only {PROBE}. Connect again to use a backend"
                    );
                    (id, Err(error(ErrorCode::METHOD_NOT_FOUND, problem)))
                }
            }
        };
        let _ = client.send(response(&id, outcome)).await;
    }
    Ok(())
}

async fn probe_all(proxy: &Proxy, initialize: &Value, session: Value) -> Result<Value, Error> {
    let is_absolute = session["cwd"].as_str().is_some_and(|cwd| Path::new(cwd).is_absolute());
    if !is_absolute || !session["mcpServers"].is_array() {
        return Err(error(
            ErrorCode::INVALID_PARAMS,
            "a probe needs an absolute `cwd`, and a list of `mcpServers`",
        ));
    }
    let probes = proxy.service.agents().backends().into_iter().map(async |id| {
        let mut row = Map::from_iter(
            [("id", json!(id)), ("name", json!(id))].map(|(k, v)| (k.to_owned(), v)),
        );
        let fields = match probe(proxy, &id, initialize, &session).await {
            Ok([mut agent, mut session]) => vec![
                ("available", true.into()),
                ("agentInfo", agent["agentInfo"].take()),
                ("agentCapabilities", agent["agentCapabilities"].take()),
                ("modes", session["modes"].take()),
                ("configOptions", session["configOptions"].take()),
                ("initializeMeta", agent["_meta"].take()),
                ("sessionMeta", session["_meta"].take()),
            ],
            Err((stage, problem)) => vec![
                ("available", false.into()),
                ("stage", stage.into()),
                ("error", problem.into()),
            ],
        };
        row.extend(
            fields
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.to_owned(), value)),
        );
        row
    });
    Ok(json!({"backends": futures::future::join_all(probes).await}))
}

/// Returns the results of `initialize` and `session/new`, or the method that failed and why.
async fn probe(
    proxy: &Proxy,
    backend: &str,
    initialize: &Value,
    session: &Value,
) -> Result<[Value; 2], (&'static str, String)> {
    let relay = proxy.service.agents().relay_apart(backend, &proxy.project).await;
    let (mut relay, empty) = relay.map_err(|cause| ("initialize", cause.to_string()))?;
    let mut session = session.clone();
    session["cwd"] = empty.to_string_lossy().into();
    Ok([
        ask(&mut relay, "initialize", initialize).await?,
        ask(&mut relay, "session/new", &session).await?,
    ])
}

async fn ask(
    relay: &mut Relay,
    method: &'static str,
    params: &Value,
) -> Result<Value, (&'static str, String)> {
    let id = json!(method);
    let line = exchange(relay, &id, request(&id, method, params), None).await;
    let mut answer: Value = line.map_err(|problem| (method, problem))?.parse().unwrap_or_default();
    if answer["result"].is_object() {
        return Ok(answer["result"].take());
    }
    Err((
        method,
        answer["error"]["message"].as_str().unwrap_or("its answer is not an object").to_owned(),
    ))
}
