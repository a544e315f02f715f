//! The backends that the user has: the built-in ones, those of the configuration, and one for each
//! installed plugin. A plugin that is installed or removed counts from the next call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use agentprism_core::WorkflowError;
use agentprism_core::config::BackendConfig;
use agentprism_sandbox::builtin;
use agentprism_sandbox::plugins::{Origin, World};
use parking_lot::Mutex;

use crate::backend::{Backend, Program};
use crate::mock;
use crate::shared::Shared;

pub struct Registry {
    pub shared: Arc<Shared>,
    pub mock: Arc<Backend>,
    in_use: Mutex<BTreeMap<String, Arc<Backend>>>,
}

impl Registry {
    pub fn new(shared: Arc<Shared>) -> Self {
        let generic = Ok(Origin::Builtin(&builtin::GENERIC));
        let program = Program::InProcess(|_, supervision| mock::start(supervision));
        let mock = Backend::new("mock", BackendConfig::default(), generic, program, &shared);
        Self { shared, mock, in_use: Mutex::default() }
    }

    pub fn names(&self) -> Vec<String> {
        let mut names = BTreeSet::from_iter(self.shared.plugins.names(World::Backend));
        names.remove(builtin::GENERIC.name);
        names.extend(self.shared.config.backends.keys().cloned());
        names.into_iter().collect()
    }

    pub fn backend(&self, name: &str) -> Result<Arc<Backend>, WorkflowError> {
        let config = self.shared.config.backends.get(name);
        let origin = match (
            config.and_then(|config| config.plugin.as_deref()),
            self.shared.plugins.find(name),
        ) {
            (Some(plugin), _) => self.plugin(plugin),
            (None, Ok(Some((origin, World::Backend)))) => Ok(origin),
            (None, Err(problem)) => Err(problem),
            (None, Ok(_)) if config.is_some() => Ok(Origin::Builtin(&builtin::GENERIC)),
            (None, Ok(_)) => {
                let known = self.names().join(", ");
                let message = format!("there is no backend \"{name}\". The backends are {known}");
                return Err(WorkflowError::invalid(message));
            }
        };
        let mut in_use = self.in_use.lock();
        if let Some(backend) = in_use.get(name).filter(|backend| backend.origin == origin) {
            return Ok(backend.clone());
        }
        let config = config.cloned().unwrap_or_default();
        let backend = Backend::new(name, config, origin, Program::Configured, &self.shared);
        in_use.insert(name.to_owned(), backend.clone());
        Ok(backend)
    }

    /// A built-in or installed backend plugin.
    pub fn plugin(&self, name: &str) -> Result<Origin, String> {
        match self.shared.plugins.find(name)? {
            Some((origin, World::Backend)) => Ok(origin),
            _ => {
                let known = self.shared.plugins.names(World::Backend).join(", ");
                Err(format!("there is no plugin \"{name}\". The plugins are {known}"))
            }
        }
    }
}
