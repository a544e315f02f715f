//! Builds a [`Descriptor`].

use serde_json::json;

use super::{AuthMethod, Descriptor, HarmlessMeta, Launch, Needs, Sharing};

impl Descriptor {
    /// An agent that follows standard ACP, shares its process and has no known program.
    pub fn new(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            launch: Vec::new(),
            env: Vec::new(),
            install: None,
            default_mode: None,
            full_access_modes: Vec::new(),
            auth_methods: Vec::new(),
            // Without notices, agents send their own warnings as part of the answer.
            client_capabilities: json!({"session": {"notices": {}}}).to_string(),
            sharing: Sharing::Shared,
            wants_output_tool: false,
            harmless_meta: HarmlessMeta::Only(Vec::new()),
            needs: Needs { read: Vec::new(), write: Vec::new(), env: Vec::new(), network: true },
        }
    }

    /// Adds a way to start the agent. Earlier ones are preferred.
    pub fn launch(mut self, command: &str, args: &[&str]) -> Self {
        self.launch.push(Launch { command: command.to_owned(), args: owned(args) });
        self
    }

    /// Sets the command that installs the agent.
    pub fn install(mut self, command: &str) -> Self {
        self.install = Some(command.to_owned());
        self
    }

    /// Sets the mode of a call that names none.
    pub fn default_mode(mut self, mode: &str) -> Self {
        self.default_mode = Some(mode.to_owned());
        self
    }

    /// Names the modes in which the agent asks no permission for anything.
    pub fn full_access_modes(mut self, modes: &[&str]) -> Self {
        self.full_access_modes = owned(modes);
        self
    }

    /// Adds a way to log in, with the variable that holds its secret if one does.
    pub fn auth_method(mut self, id: &str, variable: Option<&str>, instruction: &str) -> Self {
        self.auth_methods.push(AuthMethod {
            id: id.to_owned(),
            variable: variable.map(str::to_owned),
            instruction: instruction.to_owned(),
        });
        self
    }

    /// Names the paths that the agent writes outside the project, and the variables that it reads.
    pub fn needs(mut self, write: &[&str], env: &[&str]) -> Self {
        self.needs.write = owned(write);
        self.needs.env = owned(env);
        self
    }
}

fn owned(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}
