//! Builds the [`Facts`] of an agent, and the [`Process`] that a call needs.

use super::bindings::exports::agentprism::backend::profile::{BaseUrlFile, Price, Provider};
use super::{Facts, Process};
use crate::owned;

/// In a path, an argument or a variable, this stands for a folder that is private to one agent
/// process.
pub const PRIVATE: &str = "${PRIVATE}";

impl Default for Facts {
    fn default() -> Self {
        Self {
            tested_version: None,
            may_report_cost: true,
            prices: Vec::new(),
            priced_on: None,
            adds_arguments: false,
            variables: Vec::new(),
            records: Vec::new(),
            state: Vec::new(),
            terminal: Vec::new(),
            providers: Vec::new(),
            base_url_variables: Vec::new(),
            base_url_files: Vec::new(),
            has_own_sandbox: false,
            tmp_folder: None,
            harmless_options: Vec::new(),
        }
    }
}

impl Facts {
    /// Names the `agentInfo.version` that the plugin was tested with.
    pub fn tested_with(mut self, version: &str) -> Self {
        self.tested_version = Some(version.to_owned());
        self
    }

    /// Says that the agent never reports a cost.
    pub fn reporting_no_cost(mut self) -> Self {
        self.may_report_cost = false;
        self
    }

    /// Gives the models' prices as of `date`. Each model has four rates in US dollars per million
    /// tokens: input, output, cache reads and cache writes. A `*` in a model's name matches
    /// anything.
    pub fn prices(mut self, date: &str, models: &[(&str, [f64; 4])]) -> Self {
        let price = |&(model, [input, output, cache_read, cache_write]): &(&str, [f64; 4])| Price {
            model: model.to_owned(),
            input,
            output,
            cache_read,
            cache_write,
        };
        (self.priced_on, self.prices) = (Some(date.to_owned()), models.iter().map(price).collect());
        self
    }

    /// Asks that [`plan`](super::Backend::plan) may add arguments to the agent's command.
    pub fn adding_arguments(mut self) -> Self {
        self.adds_arguments = true;
        self
    }

    /// Asks that [`plan`](super::Backend::plan) may read and set these variables.
    pub fn changing(mut self, variables: &[&str]) -> Self {
        self.variables = owned(variables);
        self
    }

    /// Asks to read the agent's [`records`](super::records) in these folders.
    pub fn records(mut self, folders: &[&str]) -> Self {
        self.records = owned(folders);
        self
    }

    /// Names more places where the agent may keep its state, such as `$ACME_HOME`.
    pub fn state(mut self, paths: &[&str]) -> Self {
        self.state = owned(paths);
        self
    }

    /// Adds a command that opens a session in the agent's own terminal program, for
    /// `agentprism attach`. `${SESSION}` stands for the session's id. The first command whose
    /// program is on `PATH` is used.
    pub fn terminal(mut self, command: &[&str]) -> Self {
        self.terminal.push(owned(command));
        self
    }

    /// Names the hosts of the agent's provider. Under `strict`, the agent can reach only these
    /// hosts and the base URLs that its user has set.
    pub fn reaching(mut self, hosts: &[&str]) -> Self {
        let (read, env) = Default::default();
        self.providers.push(Provider { when_set: None, hosts: owned(hosts), read, env });
        self
    }

    /// Names a provider that the agent uses while `variable` is set, with the paths and the variables
    /// of its login. `${NAME}` in a host stands for a variable of the agent's.
    pub fn reaching_if(
        mut self,
        variable: &str,
        hosts: &[&str],
        read: &[&str],
        env: &[&str],
    ) -> Self {
        let when_set = Some(variable.to_owned());
        self.providers.push(Provider {
            when_set,
            hosts: owned(hosts),
            read: owned(read),
            env: owned(env),
        });
        self
    }

    /// Names the variables in which the user may give the agent a base URL.
    pub fn base_urls(mut self, variables: &[&str]) -> Self {
        self.base_url_variables = owned(variables);
        self
    }

    /// Names JSON or TOML files in which the user may give a base URL, under this key at any depth.
    /// A confined agent must not be able to create such a file, or it could choose its own hosts.
    /// So either list each file among the descriptor's settings, or give in `blank` the text with
    /// which the host creates a missing one.
    pub fn base_urls_in(mut self, files: &[&str], key: &str, blank: Option<&str>) -> Self {
        self.base_url_files.extend(files.iter().map(|&path| BaseUrlFile {
            path: path.to_owned(),
            key: key.to_owned(),
            blank: blank.map(str::to_owned),
        }));
        self
    }

    /// Says that the agent makes mounts for a sandbox of its own.
    pub fn with_own_sandbox(mut self) -> Self {
        self.has_own_sandbox = true;
        self
    }

    /// Names a folder in `/tmp` that must exist for the agent to work. A sealed agent cannot create
    /// it, so the host does. `${UID}` stands for the user's id.
    pub fn needing_in_tmp(mut self, name: &str) -> Self {
        self.tmp_folder = Some(name.to_owned());
        self
    }

    /// Names the config options that a script may set under `strict`, beside `model` and `mode`.
    pub fn harmless_options(mut self, ids: &[&str]) -> Self {
        self.harmless_options = owned(ids);
        self
    }
}

#[allow(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Process {
    fn default() -> Self {
        Self { args: Vec::new(), env: Vec::new(), files: Vec::new(), modes: Vec::new() }
    }
}

impl Process {
    /// Adds an argument to the agent's command.
    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Sets a variable, in place of the user's value.
    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// Puts a file in the [`PRIVATE`] folder.
    pub fn file(mut self, name: &str, text: impl Into<String>) -> Self {
        self.files.push((name.to_owned(), text.into()));
        self
    }

    /// Names the modes that the plugin may set in place of the call's, because they allow less.
    pub fn modes(mut self, modes: &[&str]) -> Self {
        self.modes = owned(modes);
        self
    }
}

/// What [`plan`](super::Backend::plan) is told about the environment in which the agent will start.
#[derive(Debug)]
pub struct Surroundings {
    pub(super) variables: Vec<(String, String)>,
    pub(super) salt: String,
}

impl Surroundings {
    /// The value that the agent would have for one of the variables in the [`Facts`].
    pub fn variable(&self, name: &str) -> Option<&str> {
        let found = self.variables.iter().find(|(known, _)| known == name);
        found.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }

    /// Letters and digits that a project's files cannot predict, for a name that they must not be
    /// able to use.
    pub fn salt(&self) -> &str {
        &self.salt
    }
}
