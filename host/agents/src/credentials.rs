//! A backend's logins and providers. Their secrets stay in memory, and each new process is given
//! them.

use std::collections::BTreeMap;

use agentprism_core::pause::AuthMethod;
use agentprism_process::Launch;
use agentprism_sandbox::backend::Descriptor;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::secrets::Secrets;
use crate::transport::Agent;

const MOST_METHODS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthState {
    /// Nothing is known about the login.
    #[default]
    Unauthenticated,
    /// Credentials have been supplied, but no turn has tried them yet.
    CredentialsHeld,
    Authenticated,
    AuthRequired,
}

#[derive(Default)]
pub struct Credentials {
    pub secrets: Secrets,
    pub held: Mutex<Held>,
}

#[derive(Default)]
pub struct Held {
    pub state: AuthState,
    pub env: BTreeMap<String, String>,
    /// The params of `authenticate`.
    pub login: Option<Value>,
    /// By provider, the method and params of the last request that changed it.
    pub providers: BTreeMap<String, (&'static str, Value)>,
}

impl Credentials {
    pub fn supply(&self, launch: &mut Launch) {
        launch.env.extend(self.held.lock().env.iter().map(|(k, v)| (k.into(), v.into())));
    }

    /// Sends the held login and provider settings to a new process. A process that refuses them
    /// must not be used, since it would send its model requests to the wrong place.
    pub async fn replay(&self, agent: &Agent) -> Result<(), String> {
        let requests: Vec<_> = {
            let held = self.held.lock();
            let login = held.login.clone().map(|params| ("authenticate", params));
            login.into_iter().chain(held.providers.values().cloned()).collect()
        };
        for (method, params) in requests {
            let response = agent.request(method, params).await.map_err(|cut| cut.to_string())?;
            response.map_err(|error| format!("it refused {method}: {}", error.message))?;
        }
        Ok(())
    }

    pub fn note_accepted(&self) {
        self.held.lock().state = AuthState::Authenticated;
    }

    pub fn note_refused(&self) {
        self.held.lock().state = AuthState::AuthRequired;
    }
}

/// The ways to log in: first the methods that the plugin describes, then any others that the agent
/// advertises.
pub fn methods(descriptor: &Descriptor, initialized: Option<&Value>) -> Vec<AuthMethod> {
    let advertised = initialized.and_then(|agent| agent["authMethods"].as_array());
    let advertised = advertised.into_iter().flatten();
    let entry = |id: &str| advertised.clone().find(|way| way["id"] == id).cloned();
    let described = descriptor.auth_methods.iter().map(|way| AuthMethod {
        id: way.id.clone(),
        kind: if way.variable.is_some() { "env_var" } else { "terminal" }.to_owned(),
        name: Some(way.instruction.clone()),
        advertised: entry(&way.id).unwrap_or_default(),
    });
    let others = advertised.clone().filter_map(|way| {
        Some(AuthMethod { advertised: way.clone(), ..AuthMethod::deserialize(way).ok()? })
    });
    let others =
        others.filter(|way| descriptor.auth_methods.iter().all(|known| known.id != way.id));
    described.chain(others).take(MOST_METHODS).collect()
}

pub fn advice(descriptor: &Descriptor) -> String {
    let ways: Vec<_> = descriptor.auth_methods.iter().map(|way| way.instruction.as_str()).collect();
    match ways.as_slice() {
        [] => "Log in with the agent's own program".to_owned(),
        ways => format!("To log in, {}", ways.join(" or ")),
    }
}
