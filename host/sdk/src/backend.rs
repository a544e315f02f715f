//! A backend's choices, logins, providers and stored sessions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::pause;
use agentprism_service::Service;
use agentprism_service::embedding::{self, AuthResolution};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::convert::convert;
use crate::{Error, ErrorKind, Result};

/// One ACP backend, from [`Client::backend`](crate::Client::backend).
///
/// Secrets that you give it stay in memory, and go to each new process of its agent. Sessions that
/// are already open are not affected. A method fails if the agent does not support it.
#[derive(Clone)]
pub struct Backend {
    pub(crate) service: Arc<Service>,
    pub(crate) name: String,
}

/// A way to log in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AuthMethod {
    /// For [`Backend::log_in`].
    pub id: String,
    /// `env_var`, `terminal` or `agent`.
    pub kind: String,
    /// A description of the method, for a person to read.
    pub name: Option<String>,
    /// ACP's `AuthMethod`, or null if only the backend's plugin knows of it. The command of a
    /// terminal login is in its `args`, or whole in `_meta["terminal-auth"]`.
    pub json: Value,
}

/// What an agent lets a session choose.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choices {
    /// The models' ids. Each can follow `backend/` in a model spec.
    pub models: Vec<String>,
    /// ACP's `SessionModeState`, or null.
    pub modes: Value,
    /// ACP's `SessionConfigOption`s, as `agentprism config --json` prints them.
    pub options: Vec<Value>,
}

/// What a client knows of a backend's login.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AuthState {
    /// The client knows of no login.
    Unauthenticated,
    /// The client was given a login, which no turn has tried yet.
    CredentialsHeld,
    /// The last turn was accepted.
    Authenticated,
    /// The agent has asked for a login.
    AuthRequired,
}

/// How to log in, for [`Backend::log_in`].
#[non_exhaustive]
pub enum Login {
    /// The login has been done elsewhere, as with the agent's own login command.
    Completed,
    /// The agent logs in by itself, and remembers the login.
    ByAgent,
    /// Log in by giving the agent's process these variables.
    Env(BTreeMap<String, String>),
    /// Log in by sending this as the `_meta` of ACP's `authenticate`.
    Meta(Map<String, Value>),
}

/// Where an agent sends its model requests.
#[must_use]
pub struct Provider(embedding::Provider);

impl Provider {
    /// `id` is one of the agent's [providers](Backend::providers), and `api_type` a protocol that it supports.
    pub fn new(
        id: impl Into<String>,
        api_type: impl Into<String>,
        base_url: impl Into<String>,
    ) -> Self {
        let (provider_id, api_type, base_url) = (id.into(), api_type.into(), base_url.into());
        Self(embedding::Provider { provider_id, api_type, base_url, headers: BTreeMap::new() })
    }

    /// Adds a header. Its value is kept out of answers, errors and events.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.headers.insert(name.into(), value.into());
        self
    }
}

/// Some of the sessions that an agent has stored.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionPage {
    /// In the agent's order.
    pub sessions: Vec<StoredSession>,
    /// The cursor for the next page, if there is one.
    pub next_cursor: Option<String>,
}

/// A session that an agent has stored.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StoredSession {
    /// The id by which the session can be reopened.
    #[serde(rename = "sessionId")]
    pub id: String,
    /// The folder that it worked in.
    pub cwd: PathBuf,
    /// The session's title, for a person to read.
    pub title: Option<String>,
    /// When the session last changed, in ISO 8601.
    pub updated_at: Option<String>,
}

impl Backend {
    /// The backend's models, modes and options, which may differ by `model`. This starts the agent,
    /// but costs nothing. If no session opens, even because a login is missing, the error's kind is
    /// [`ErrorKind::Agent`].
    pub async fn choices(&self, model: Option<&str>) -> Result<Choices> {
        let spec = model.map_or(self.name.clone(), |model| format!("{}/{model}", self.name));
        let cwd = &self.service.config().environment.cwd;
        let offer =
            self.service.harness_options(&[spec], cwd).await.map_err(Error::of_service)?.remove(0);
        if let Some(problem) = offer.error {
            return Err(Error::new(ErrorKind::Agent, problem));
        }
        let models = offer.models.into_iter().flatten().map(|choice| choice.value).collect();
        Ok(Choices { models, modes: offer.modes, options: offer.options })
    }

    /// The ways to log in. This starts the agent.
    pub async fn auth_methods(&self) -> Result<Vec<AuthMethod>> {
        let ways = self.service.agents().auth_methods(&self.name).await.map_err(Error::of_call)?;
        let method = |pause::AuthMethod { id, kind, name, advertised: json }| AuthMethod {
            id,
            kind,
            name,
            json,
        };
        Ok(ways.into_iter().map(method).collect())
    }

    /// What this client has seen of its login. This starts nothing.
    pub fn auth_state(&self) -> Result<AuthState> {
        convert(self.service.agents().auth_state(&self.name).map_err(Error::of_call)?)
    }

    /// Logs in by one of its [methods](Self::auth_methods).
    pub async fn log_in(&self, method_id: &str, login: Login) -> Result<()> {
        let resolution = match login {
            Login::Completed => AuthResolution::Completed,
            Login::ByAgent => AuthResolution::AgentLogin,
            Login::Env(values) => AuthResolution::Env(values),
            Login::Meta(meta) => AuthResolution::Meta(meta),
        };
        self.service
            .agents()
            .complete_auth(&self.name, method_id, resolution)
            .await
            .map(drop)
            .map_err(Error::of_call)
    }

    /// Forgets the login that this client holds, and asks the agent to forget its own.
    pub async fn log_out(&self) -> Result<()> {
        self.service.agents().logout(&self.name).await.map_err(Error::of_call)
    }

    /// The agent's providers, each as ACP's `ProviderInfo`, which holds no headers.
    pub async fn providers(&self) -> Result<Vec<Value>> {
        convert(self.service.agents().providers(&self.name).await.map_err(Error::of_call)?)
    }

    /// Sends the agent's model requests to this provider from now on.
    pub async fn set_provider(&self, provider: Provider) -> Result<()> {
        self.service.agents().set_provider(&self.name, provider.0).await.map_err(Error::of_call)
    }

    /// Stops the agent from using that provider.
    pub async fn disable_provider(&self, id: &str) -> Result<()> {
        self.service.agents().disable_provider(&self.name, id).await.map_err(Error::of_call)
    }

    /// The sessions that the agent has stored, for one folder or for all.
    pub async fn sessions(&self, cwd: Option<&Path>, cursor: Option<&str>) -> Result<SessionPage> {
        let cwd = cwd.map(|folder| {
            agentprism_core::paths::resolve(&self.service.config().environment.cwd.join(folder))
        });
        convert(
            self.service
                .agents()
                .list_sessions(&self.name, cwd.as_deref(), cursor)
                .await
                .map_err(Error::of_call)?,
        )
    }

    /// Has the agent delete a stored session.
    pub async fn delete_session(&self, id: &str) -> Result<()> {
        self.service.agents().delete_session(&self.name, id).await.map_err(Error::of_call)
    }
}
