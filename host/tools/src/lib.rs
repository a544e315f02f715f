//! Finds tool plugins and runs their tools, within what each was granted. This is not a public API.

mod commands;
mod files;
mod http;
mod machine;
mod native;
mod origins;
mod specs;
mod variables;

use std::collections::HashMap;
use std::sync::Arc;

use agentprism_core::agent::CallObserver;
use agentprism_core::approval::{Decision, quoted};
use agentprism_core::config::{Config, Policy};
use agentprism_core::text::near_miss;
use agentprism_core::tool::ToolSpec;
use agentprism_core::{ErrorCode, WorkflowError, secrets};
use agentprism_git::Git;
use agentprism_process::confine::Place;
use agentprism_sandbox::Sandbox;
use agentprism_sandbox::plugins::{Grant, Origin, Plugin, Plugins, World};
use agentprism_sandbox::tool::{Fault, Json, ToolPlugin};
use regex::Regex;
use tokio::sync::Mutex;

pub use crate::http::download;
use crate::machine::{Granted, Host};
use crate::native::Native;
pub use crate::native::{NATIVE_MODE, serve_native};

/// The tool plugins of one configuration. Each is loaded when it is first named.
pub struct Toolbox {
    config: Arc<Config>,
    plugins: Plugins,
    loaded: Mutex<HashMap<String, Arc<Loaded>>>,
    /// The name and origin of a plugin that is being tested. It is treated as installed.
    on_trial: Option<(String, Origin)>,
}

pub struct Loaded {
    name: String,
    pub tools: Vec<ToolSpec>,
    code: Code,
}

enum Code {
    Component { origin: Origin, plugin: Box<ToolPlugin>, granted: Arc<Granted> },
    Native(Native),
}

/// Who makes a call, and where.
pub struct Caller {
    pub place: Place,
    pub policy: Policy,
    pub git: Git,
    pub observer: Arc<dyn CallObserver>,
    /// Whether an agent makes the call. If so, the commands that it starts are marked as the
    /// agent's.
    pub is_agent: bool,
    /// Whether the tool, and any command that it starts, is forbidden to change files.
    pub is_read_only: bool,
}

/// Lists a plugin's tools. Fails if the needs or the tools that the plugin declares are invalid.
pub fn tools_of(name: &str, plugin: &ToolPlugin) -> Result<Vec<ToolSpec>, String> {
    Granted::new(plugin)?;
    specs::of_component(name, &plugin.descriptor.tools)
}

impl Toolbox {
    pub fn new(config: Config, sandbox: Sandbox) -> Self {
        let plugins = Plugins::new(sandbox, &config);
        plugins.hide_secrets(&config);
        Self { plugins, config: config.into(), loaded: Mutex::default(), on_trial: None }
    }

    pub fn trying(self, name: &str, origin: Origin) -> Self {
        Self { on_trial: Some((name.to_owned(), origin)), ..self }
    }

    pub async fn plugin(&self, name: &str, policy: &Policy) -> Result<Arc<Loaded>, Unavailable> {
        let mut loaded = self.loaded.lock().await;
        let (tools, code) = if let Some(library) = self.config.native_tools.get(name) {
            if policy.is_strict() {
                let reason = "the strict profile allows no native plugin";
                return Err(Unavailable::Denied(Decision::denial(
                    format!("plugin {}", quoted(name)),
                    reason,
                )));
            }
            policy.check_plugin(name, library.sha256.trim()).map_err(Unavailable::Denied)?;
            if let Some(known) = loaded.get(name) {
                return Ok(known.clone());
            }
            let native = Native::new(library, self.config.clone());
            (specs::qualified(name, native.list().await?)?, Code::Native(native))
        } else {
            let found = match &self.on_trial {
                Some((its, origin)) if its == name => Some((origin.clone(), World::Tool)),
                _ => self.plugins.find(name)?,
            };
            let Some((origin, World::Tool)) = found else { return Err(self.unknown(name)) };
            origin.check(policy).map_err(Unavailable::Denied)?;
            let is_current = |known: &&Arc<Loaded>| matches!(&known.code, Code::Component { origin: its, .. } if *its == origin);
            if let Some(known) = loaded.get(name).filter(is_current) {
                return Ok(known.clone());
            }
            let plugin = self.plugins.load(&origin).await?.configure(name, &self.config);
            let Plugin::Tool(plugin) = plugin.map_err(Unavailable::Unconfigured)? else {
                return Err(self.unknown(name));
            };
            let granted = Granted::new(&plugin)?.into();
            (tools_of(name, &plugin)?, Code::Component { origin, plugin, granted })
        };
        let plugin = Arc::new(Loaded { name: name.to_owned(), tools, code });
        loaded.insert(name.to_owned(), plugin.clone());
        Ok(plugin)
    }

    /// Fails if the script names an installed plugin whose settings are missing or wrong. The run
    /// would otherwise fail only when it calls the plugin, after other calls have been paid for.
    pub async fn check_settings(&self, script: &str, policy: &Policy) -> Result<(), String> {
        for (name, record) in self.plugins.installed() {
            let naming = format!(r#"(\btool\(\s*|\bhostTools\s*:\s*\[[^\]]*)["'`]{name}[."'`]"#);
            if record.is_ok_and(|record| record.world == World::Tool)
                && Regex::new(&naming).is_ok_and(|naming| naming.is_match(script))
                && let Err(Unavailable::Unconfigured(problem)) = self.plugin(&name, policy).await
            {
                return Err(problem);
            }
        }
        Ok(())
    }

    fn unknown(&self, name: &str) -> Unavailable {
        let mut known = self.plugins.names(World::Tool);
        known.extend(self.config.native_tools.keys().cloned());
        let hint = match near_miss(name, known.iter().map(String::as_str)) {
            Some(meant) => format!("Did you mean \"{meant}\"?"),
            None => format!("The tool plugins are {}", known.join(", ")),
        };
        Unavailable::Unknown(format!("there is no tool plugin {}. {hint}", quoted(name)))
    }

    /// Calls a tool with JSON input, and returns its JSON output. `name` must be the full name of
    /// one of `plugin.tools`.
    pub async fn call(
        &self,
        plugin: &Loaded,
        name: &str,
        input: &Json,
        caller: Caller,
    ) -> Result<String, WorkflowError> {
        let (own_name, observer) = (&name[plugin.name.len() + 1..], caller.observer.clone());
        let grant = |details| {
            observer.decided(Decision::grant(format!("plugin {}", quoted(&plugin.name)), details))
        };
        let result = match &plugin.code {
            Code::Native(_) if caller.is_read_only => Err(Fault::Denied {
                subject: format!("plugin {}", quoted(&plugin.name)),
                reason: "the call is read-only, and nothing keeps a native tool from writing"
                    .into(),
            }),
            Code::Native(native) => {
                grant(vec!["it is native, and has the user's rights".to_owned()]);
                native.call(own_name, input, &caller.place).await.map_err(Fault::Failed)
            }
            Code::Component { plugin, granted, .. } => {
                grant(Grant::from(&**plugin).lines());
                let host = Host::new(granted.clone(), caller, self.config.clone());
                plugin.call(own_name, input, Box::new(host)).await
            }
        };
        result.map_err(|fault| {
            let message = secrets::hide(&format!("{name}: {fault}")).into_owned();
            let mut error = WorkflowError::recoverable(ErrorCode::ToolError, message);
            if let Fault::Denied { subject, reason } = fault {
                observer.decided(Decision::denial(format!("{name}: {subject}"), reason));
                error.code = ErrorCode::PolicyDenied;
            }
            error
        })
    }
}

pub enum Unavailable {
    Denied(Decision),
    /// No tool or plugin has that name.
    Unknown(String),
    Unusable(String),
    /// One of the plugin's settings is missing or wrong.
    Unconfigured(String),
}

impl From<String> for Unavailable {
    fn from(problem: String) -> Self {
        Self::Unusable(problem)
    }
}
