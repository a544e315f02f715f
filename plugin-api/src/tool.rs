//! The `tool` world: steps that need no model, for scripts and for agents.
//!
//! ```
//! use agentprism_plugin_api::serde_json::{Value, json};
//! use agentprism_plugin_api::tool::{Descriptor, Tool, Tools, machine};
//!
//! struct Sizes;
//!
//! impl Tools for Sizes {
//!     fn describe() -> Descriptor {
//!         let input = json!({"type": "object", "properties": {"path": {"type": "string"}}});
//!         Descriptor::new("sizes").reads(&["."]).tool(Tool::new("of", "A file's size", input))
//!     }
//!
//!     fn call(_name: &str, input: Value) -> Result<Value, String> {
//!         Ok(machine::read_file(input["path"].as_str().unwrap_or("README.md"))?.len().into())
//!     }
//! }
//!
//! agentprism_plugin_api::export_tools!(Sizes);
//! # fn main() {}
//! ```

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit/tool",
        world: "tool-plugin",
        pub_export_macro: true,
        export_macro_name: "export_world",
    });
}

use std::marker::PhantomData;

use serde_json::Value;

pub use self::bindings::agentprism::tool::description::{Descriptor, Needs, Tool};
pub use self::bindings::agentprism::tool::{commands, machine};
use self::bindings::exports::agentprism::tool::tools::Guest;
use crate::manifest::About;
use crate::owned;

/// The tools of one plugin.
pub trait Tools {
    /// Lists the tools, and what they need to be granted.
    fn describe() -> Descriptor;

    /// Declares the plugin's settings. Its version and homepage are those of its `Cargo.toml`,
    /// unless this gives others.
    fn about() -> About {
        About::default()
    }

    /// Runs a tool. The name is one of the descriptor's, and the input matches that tool's schema.
    fn call(name: &str, input: Value) -> Result<Value, String>;
}

impl Descriptor {
    /// A plugin with no tools, which needs nothing.
    pub fn new(id: &str) -> Self {
        let (read, write, hosts, commands) = Default::default();
        let needs = Needs { read, write, hosts, commands, policy_commands: false };
        Self { id: id.to_owned(), tools: Vec::new(), needs }
    }

    /// Adds a tool.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Asks to read these paths. `.` is the project.
    pub fn reads(mut self, paths: &[&str]) -> Self {
        self.needs.read = owned(paths);
        self
    }

    /// Asks to read and write these paths.
    pub fn writes(mut self, paths: &[&str]) -> Self {
        self.needs.write = owned(paths);
        self
    }

    /// Asks to send HTTP requests to these origins, such as `https://api.example.com` or
    /// `https://*.example.com`.
    pub fn hosts(mut self, origins: &[&str]) -> Self {
        self.needs.hosts = owned(origins);
        self
    }

    /// Asks to run these commands. A last `*` stands for any more arguments.
    pub fn commands(mut self, commands: &[&str]) -> Self {
        self.needs.commands = owned(commands);
        self
    }

    /// Asks to run the commands that the user's policy allows.
    pub fn policy_commands(mut self) -> Self {
        self.needs.policy_commands = true;
        self
    }
}

impl Tool {
    /// `input_schema` is the JSON Schema of an object.
    pub fn new(name: &str, description: &str, input_schema: Value) -> Self {
        Self {
            name: name.to_owned(),
            description: description.to_owned(),
            input_schema: input_schema.to_string(),
            output_schema: None,
        }
    }

    /// Gives the JSON Schema of the tool's result, from which a rehearsal makes up a result.
    pub fn returns(mut self, schema: Value) -> Self {
        self.output_schema = Some(schema.to_string());
        self
    }
}

#[doc(hidden)]
pub struct Exported<T>(PhantomData<T>);

impl<T: Tools> Guest for Exported<T> {
    fn describe() -> Descriptor {
        T::describe()
    }

    fn call(name: String, input: String) -> Result<String, String> {
        let input = serde_json::from_str(&input).map_err(|error| error.to_string())?;
        Ok(T::call(&name, input)?.to_string())
    }
}

/// Makes a type that implements [`Tools`](crate::tool::Tools) this component's tools.
#[macro_export]
macro_rules! export_tools {
    ($tools:ty) => {
        $crate::export_as!(tool, $crate::tool::Exported<$tools>);
        $crate::export_manifest!(<$tools as $crate::tool::Tools>::about());
    };
}
