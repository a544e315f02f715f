//! Builds a [`Descriptor`].

use serde_json::{Map, Value, json};

use super::{AuthMethod, Descriptor, HarmlessMeta, Launch, Needs, Sharing};
use crate::owned;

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
            replays_only_whole_messages: false,
            harmless_meta: HarmlessMeta::Only(Vec::new()),
            needs: Needs {
                read: Vec::new(),
                write: Vec::new(),
                env: Vec::new(),
                settings: Vec::new(),
            },
        }
    }

    /// Adds a way to start the agent. Earlier ones are preferred.
    pub fn launch(self, command: &str, args: &[&str]) -> Self {
        self.launch_with(Launch::new(command, args))
    }

    /// Adds a way to start the agent that has conditions.
    pub fn launch_with(mut self, launch: Launch) -> Self {
        self.launch.push(launch);
        self
    }

    /// Gives the agent a variable, unless the user has set it.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds a key to the `clientCapabilities` of `initialize`.
    pub fn client_capability(mut self, name: &str, value: Value) -> Self {
        let mut capabilities: Map<_, _> =
            serde_json::from_str(&self.client_capabilities).unwrap_or_default();
        capabilities.insert(name.to_owned(), value);
        self.client_capabilities = Value::Object(capabilities).to_string();
        self
    }

    /// Says how sessions may share a process.
    pub fn sharing(mut self, sharing: Sharing) -> Self {
        self.sharing = sharing;
        self
    }

    /// Asks the host to serve a tool that takes structured answers.
    pub fn with_output_tool(mut self) -> Self {
        self.wants_output_tool = true;
        self
    }

    /// Says that a loaded session which ends in a message from the agent had finished its turn.
    pub fn replays_only_whole_messages(mut self) -> Self {
        self.replays_only_whole_messages = true;
        self
    }

    /// Names the `_meta` keys that a script may set with no approval, as dotted paths.
    pub fn harmless_meta(mut self, paths: &[&str]) -> Self {
        self.harmless_meta = HarmlessMeta::Only(owned(paths));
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

    /// Names the paths that the agent only reads outside the project.
    pub fn reads(mut self, paths: &[&str]) -> Self {
        self.needs.read = owned(paths);
        self
    }

    /// Names the settings that can start programs, which a confined process must not change.
    /// A folder's path ends in `/`.
    pub fn settings(mut self, paths: &[&str]) -> Self {
        self.needs.settings = owned(paths);
        self
    }

    /// Adds settings that have these names in each of the folders, such as `~/.acme` and `$ACME_HOME`.
    pub fn settings_in(mut self, folders: &[&str], names: &[&str]) -> Self {
        for folder in folders {
            self.needs.settings.extend(names.iter().map(|name| format!("{folder}/{name}")));
        }
        self
    }
}

impl Launch {
    /// A program on `PATH` and its arguments.
    pub fn new(command: &str, args: &[&str]) -> Self {
        Self { command: command.to_owned(), args: owned(args), requires: None, downloads: false }
    }

    /// Runs a package from npm, as in `name@1.2.3`, fetching it if need be.
    pub fn npx(package: &str) -> Self {
        Self::new("npx", &["--yes", package]).downloading()
    }

    /// Adds an argument.
    pub fn arg(mut self, argument: &str) -> Self {
        self.args.push(argument.to_owned());
        self
    }

    /// Makes this launch apply only if `program` is on `PATH` too.
    pub fn requiring(mut self, program: &str) -> Self {
        self.requires = Some(program.to_owned());
        self
    }

    /// Marks this launch as one that downloads the agent.
    pub fn downloading(mut self) -> Self {
        self.downloads = true;
        self
    }
}
