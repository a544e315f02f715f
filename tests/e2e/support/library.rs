//! The agents of a world, driven from this process as a program that embeds them would.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentprism_agents::handlers::Handlers;
use agentprism_agents::{Agents, HeldSession};
use agentprism_core::agent::{
    Activity, CallError, CallObserver, Opening, Permission, PermissionResolver, Setup,
};
use agentprism_core::config::{Config, Environment};
use agentprism_sandbox::Sandbox;
use agentprism_sdk::{Client, ClientBuilder};

use super::{BINARY, PATIENCE, World};

impl World {
    pub fn agents(&self, handlers: Handlers) -> Agents {
        agentprism_process::use_helper(BINARY.into());
        let variables = self.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let config = Config::load(Environment { variables, cwd: self.project() }).unwrap();
        Agents::new(config.clone(), Sandbox::new(config.cache_dir), handlers)
    }

    pub fn client(&self) -> ClientBuilder {
        let builder = Client::builder().helper(BINARY).env_clear().cwd(self.project());
        self.env.iter().fold(builder, |builder, (name, value)| builder.env(name, value))
    }

    /// A command for one of the library's example programs. `cargo test` builds them, unless it is
    /// told to build only some tests.
    pub fn example(&self, name: &str, args: &[&str]) -> Command {
        let program = Path::new(BINARY).with_file_name("examples").join(name);
        assert!(program.is_file(), "run `cargo build --all-targets` first");
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(&self.env).current_dir(self.project());
        command
    }

    pub fn setup(&self, backend: &str) -> Setup {
        let (label, backend) = ("held".to_owned(), backend.to_owned());
        Setup { label, backend, cwd: self.project(), ..Setup::default() }
    }
}

pub async fn hold(
    agents: &Agents,
    setup: Setup,
    opening: Opening,
    observer: Arc<Observer>,
) -> Result<HeldSession, CallError> {
    Arc::new(agents.scope_of(&setup.cwd)?).hold(setup, opening, observer).await
}

/// Denies every permission request, and collects the agent's text and the call's warnings.
#[derive(Default)]
pub struct Observer(Mutex<String>);

impl Observer {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn heard(&self) -> String {
        self.0.lock().unwrap().clone()
    }

    pub async fn until_it_hears(&self, text: &str) {
        let listen = async {
            while !self.heard().contains(text) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(PATIENCE, listen).await.unwrap();
    }
}

#[async_trait::async_trait]
impl CallObserver for Observer {
    fn activity(&self, activity: Activity) {
        if let Activity::Text { chunk, .. } = activity {
            self.warn(chunk);
        }
    }

    fn warn(&self, message: &str) {
        self.0.lock().unwrap().push_str(message);
    }

    async fn back_off(&self, delay: Duration) {
        tokio::time::sleep(delay).await;
    }

    fn resolver(&self) -> &dyn PermissionResolver {
        &Permission::Deny
    }
}
