//! How a client chooses a backend, in `_meta["@automatalabs/agentprism"].acpRouter`.

use agent_client_protocol::{Error, ErrorCode};
use serde_json::{Value, json};

use crate::Proxy;
use crate::message::{Envelope, error};

const NAMESPACE: &str = "@automatalabs/agentprism";
const PLACE: &str = r#"_meta["@automatalabs/agentprism"].acpRouter"#;
const OWN_METHODS: &str = "_automatalabs/agentprism/";
pub const PROBE: &str = "_automatalabs/agentprism/backends/probe";

pub enum Selection {
    Discovery,
    Backend(Pin),
}

pub struct Pin {
    pub backend: String,
    /// Whether the client chose the backend. If not, it knows nothing of the proxy, and the agent's
    /// answer to `initialize` is passed on unchanged.
    pub is_negotiated: bool,
}

fn router(holder: &Value) -> &Value {
    &holder["_meta"][NAMESPACE]["acpRouter"]
}

fn invalid(problem: impl Into<String>) -> Error {
    error(ErrorCode::INVALID_PARAMS, problem)
}

/// Reads the client's choice from the params of `initialize`.
pub fn select(proxy: &Proxy, params: &Value) -> Result<Selection, Error> {
    let fixed = proxy
        .backend
        .as_deref()
        .map(|name| proxy.find_backend(name))
        .transpose()
        .map_err(invalid)?;
    let asked = router(params);
    if asked.is_null() {
        let problem = format!(
            "no backend is chosen. Start the server with --backend NAME, connect to its /backends/NAME path, or negotiate in {PLACE}"
        );
        let backend = fixed.ok_or_else(|| invalid(problem))?;
        return Ok(Selection::Backend(Pin { backend, is_negotiated: false }));
    }
    if params["protocolVersion"] != 1 {
        return Err(invalid("the router speaks only ACP's protocolVersion 1"));
    }
    let versions = router(&params["clientCapabilities"])["versions"].as_array();
    if asked["version"] != 1 || !versions.is_some_and(|versions| versions.contains(&json!(1))) {
        return Err(invalid(format!(
            "{PLACE}.version must be 1, and clientCapabilities.{PLACE}.versions must list 1"
        )));
    }
    let chosen = match (asked["mode"].as_str(), asked["backend"].as_str()) {
        (Some("discovery"), None) => None,
        (Some("backend"), Some(name)) => Some(proxy.find_backend(name).map_err(invalid)?),
        _ => {
            return Err(invalid(format!(
                "{PLACE} needs the mode \"discovery\", or the mode \"backend\" and a `backend`"
            )));
        }
    };
    if let Some(fixed) = fixed.filter(|fixed| Some(fixed) != chosen.as_ref()) {
        return Err(invalid(format!("this endpoint serves only the backend \"{fixed}\"")));
    }
    Ok(chosen.map_or(Selection::Discovery, |backend| {
        Selection::Backend(Pin { backend, is_negotiated: true })
    }))
}

pub fn discovery_result() -> Value {
    let router = json!({"version": 1, "mode": "discovery", "methods": {"probeBackends": PROBE}});
    json!({
        "protocolVersion": 1,
        "agentInfo": {"name": "agentprism-acp-server", "version": env!("CARGO_PKG_VERSION")},
        "agentCapabilities": {"_meta": {NAMESPACE: {"acpRouter": router}}},
    })
}

impl Pin {
    /// Adds the choice to the agent's response to `initialize`.
    pub fn confirm(&self, response: &mut Value) {
        let path = ["result", "agentCapabilities", "_meta", NAMESPACE, "acpRouter"];
        *path.into_iter().fold(response, |holder, key| {
            if !holder.is_object() {
                *holder = json!({});
            }
            &mut holder[key]
        }) = json!({"version": 1, "mode": "backend", "backend": self.backend});
    }

    /// Whether a client's message may go to the agent.
    pub fn admits(&self, message: &Envelope) -> Result<(), Error> {
        let backend = &self.backend;
        match message.method.as_deref() {
            Some(method) if method.starts_with(OWN_METHODS) => Err(error(
                ErrorCode::METHOD_NOT_FOUND,
                "only a discovery connection has the router's methods",
            )),
            Some("session/new") => {
                let params = message.params();
                let asked = router(&params);
                let repeats = asked["version"] == 1
                    && asked["backend"]
                        .as_str()
                        .is_some_and(|name| name.eq_ignore_ascii_case(backend));
                if repeats || (asked.is_null() && !self.is_negotiated) {
                    return Ok(());
                }
                Err(invalid(format!(
                    "this connection is pinned to \"{backend}\", so session/new needs {} in {PLACE}",
                    json!({"version": 1, "backend": backend})
                )))
            }
            _ => Ok(()),
        }
    }
}
