//! The library's operations on a backend's logins and model providers.

use std::collections::BTreeMap;
use std::sync::Arc;

use agentprism_core::agent::CallError;
use agentprism_core::pause::AuthMethod;
use agentprism_core::secrets::learn_credential;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::agents::Agents;
use crate::backend::Backend;
use crate::credentials::{AuthState, Held, methods};
use crate::failure::cannot;

/// How a login was completed.
pub enum AuthResolution {
    /// The user logged in outside this program, for example with the agent's own login command.
    Completed,
    /// The agent performs the login itself, and remembers it.
    AgentLogin,
    /// The credentials are variables for the agent's process.
    Env(BTreeMap<String, String>),
    /// The credentials are the `_meta` of `authenticate`, which is sent to each new process.
    Meta(Map<String, Value>),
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

/// Registers the credentials in a login's `_meta` as secrets. Each is named by its path of keys.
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

impl Agents {
    pub async fn auth_methods(&self, backend: &str) -> Result<Vec<AuthMethod>, CallError> {
        let backend = self.backend(backend)?;
        let lease = backend.any_agent().await?;
        Ok(methods(backend.plugin().await?.descriptor(), Some(lease.agent.initialized())))
    }

    /// The backend's login state, as far as it is known. This starts no process.
    pub fn auth_state(&self, backend: &str) -> Result<AuthState, CallError> {
        Ok(self.backend(backend)?.credentials.held.lock().state)
    }

    /// Completes a login. Open sessions continue unchanged, and new ones go to new processes.
    /// Returns whether any process had to be retired.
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

    /// Lists the agent's providers as ACP `ProviderInfo` objects, which contain no headers.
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
