//! Logins and model providers. Their secrets stay in memory, and each new process is given them.

use std::collections::BTreeMap;
use std::sync::Arc;

use agentprism_core::agent::CallError;
use agentprism_core::pause::AuthMethod;
use agentprism_core::secrets::learn_credential;
use agentprism_process::Launch;
use agentprism_sandbox::backend::Descriptor;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Agents;
use crate::backend::Backend;
use crate::secrets::Secrets;
use crate::settings::cannot;
use crate::transport::Agent;

const MOST_METHODS: usize = 16;

/// How a login was seen to.
pub enum AuthResolution {
    /// Outside this program, as with the agent's own login command.
    Completed,
    /// The agent does it, and remembers it.
    AgentLogin,
    /// Variables for the agent's process.
    Env(BTreeMap<String, String>),
    /// The `_meta` of `authenticate`, which each process must be sent.
    Meta(Map<String, Value>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthState {
    /// Nothing is known.
    #[default]
    Unauthenticated,
    /// No turn has tried them yet.
    CredentialsHeld,
    Authenticated,
    AuthRequired,
}

/// Where an agent sends its model requests.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    pub provider_id: String,
    pub api_type: String,
    pub base_url: String,
    pub headers: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Credentials {
    pub secrets: Secrets,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    state: AuthState,
    env: BTreeMap<String, String>,
    /// The params of `authenticate`.
    login: Option<Value>,
    /// By provider, the method and params of the last request that changed it.
    providers: BTreeMap<String, (&'static str, Value)>,
}

impl Credentials {
    pub fn supply(&self, launch: &mut Launch) {
        launch.env.extend(self.held.lock().env.iter().map(|(k, v)| (k.into(), v.into())));
    }

    /// A process that refuses must not be used, since it would send its requests elsewhere.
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

/// Takes note of the credentials in a login's `_meta`, each by the names that lead to it.
fn learn_fields(path: &str, value: &Value) {
    match value {
        Value::String(text) => learn_credential(path, text),
        Value::Array(items) => items.iter().for_each(|item| learn_fields(path, item)),
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| learn_fields(&format!("{path}.{name}"), field))
        }
        _ => {}
    }
}

/// Those that the plugin describes, then any others of the agent's own.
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

impl Agents {
    pub async fn auth_methods(&self, backend: &str) -> Result<Vec<AuthMethod>, CallError> {
        let backend = self.backend(backend)?;
        let lease = backend.any_agent().await?;
        Ok(methods(backend.plugin().await?.descriptor(), Some(lease.agent.initialized())))
    }

    /// Starts nothing.
    pub fn auth_state(&self, backend: &str) -> Result<AuthState, CallError> {
        Ok(self.backend(backend)?.credentials.held.lock().state)
    }

    /// Sessions that are open go on as they are. Returns whether any process had to be retired.
    pub async fn complete_auth(
        &self,
        backend: &str,
        method_id: &str,
        resolution: AuthResolution,
    ) -> Result<bool, CallError> {
        let known = self.auth_methods(backend).await?;
        if known.iter().all(|method| method.id != method_id) {
            let ids: Vec<_> = known.iter().map(|method| method.id.as_str()).collect();
            let action = format!("log in by \"{method_id}\". It offers: {}", ids.join(", "));
            return Err(cannot(backend, &action).into());
        }
        let backend = self.backend(backend)?;
        let held = &backend.credentials.held;
        match resolution {
            AuthResolution::Completed => {}
            AuthResolution::AgentLogin => {
                backend.ask(None, "authenticate", json!({"methodId": method_id})).await?;
            }
            AuthResolution::Env(values) => {
                values.iter().for_each(|(name, value)| learn_credential(name, value));
                held.lock().env.extend(values);
            }
            AuthResolution::Meta(meta) => {
                let params = json!({"methodId": method_id, "_meta": meta});
                learn_fields("", &params["_meta"]);
                backend.ask(None, "authenticate", params.clone()).await?;
                held.lock().login = Some(params);
            }
        }
        held.lock().state = AuthState::CredentialsHeld;
        Ok(backend.recycle())
    }

    /// Forgets the login that is held here, whether or not the agent can forget its own.
    pub async fn logout(&self, backend: &str) -> Result<(), CallError> {
        let backend = self.backend(backend)?;
        let told = backend.ask(Some("/auth/logout"), "logout", json!({})).await;
        let mut held = backend.credentials.held.lock();
        *held = Held { providers: std::mem::take(&mut held.providers), ..Held::default() };
        backend.recycle();
        told.map(drop)
    }

    /// ACP's `ProviderInfo`s, which hold no headers.
    pub async fn providers(&self, backend: &str) -> Result<Value, CallError> {
        let backend = self.backend(backend)?;
        let listed = backend.ask(Some("/providers"), "providers/list", json!({}));
        Ok(listed.await?["providers"].take())
    }

    pub async fn set_provider(&self, backend: &str, provider: Provider) -> Result<(), CallError> {
        let backend = self.backend(backend)?;
        provider.headers.iter().for_each(|(name, value)| learn_credential(name, value));
        change_provider(&backend, &provider.provider_id, "providers/set", json!(provider)).await
    }

    pub async fn disable_provider(&self, backend: &str, id: &str) -> Result<(), CallError> {
        change_provider(&self.backend(backend)?, id, "providers/disable", json!({"providerId": id}))
            .await
    }
}

async fn change_provider(
    backend: &Arc<Backend>,
    id: &str,
    method: &'static str,
    params: Value,
) -> Result<(), CallError> {
    backend.ask(Some("/providers"), method, params.clone()).await?;
    backend.credentials.held.lock().providers.insert(id.to_owned(), (method, params));
    backend.recycle();
    Ok(())
}
