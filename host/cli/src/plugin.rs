//! `agentprism plugin`.

use std::path::PathBuf;

use agentprism_core::config::Sha256Hash;
use agentprism_service::plugins::{
    Check, Inspected, ListedPlugin, Replacement, Template, World, scaffold,
};
use agentprism_service::{Service, ServiceError};
use serde_json::{Value, json};

use crate::Exit;
use crate::person::{self, Person};
use crate::terminal::{self, inert, one_line, print, print_json, table};

const SHOWN_HASH_CHARS: usize = 12;

/// Make, check and install backend and tool plugins
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start a plugin in a new folder, whose name it takes
    New {
        folder: PathBuf,
        /// Make tools, and not a backend
        #[arg(long)]
        tool: bool,
        /// The language. JavaScript is for tools
        #[arg(long, value_enum, default_value = "rust")]
        lang: Language,
    },
    /// Build a plugin's folder into a .wasm file, and print its path
    Build {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Show what a plugin asks for, grant that, and pin its hash
    Install {
        /// A .wasm file, its URL, or the name of a plugin to copy
        plugin: PathBuf,
        /// The hash that it must have. A URL needs one
        #[arg(long, value_name = "HASH", value_parser = |text: &str| Sha256Hash::try_from(text.to_owned()))]
        sha256: Option<Sha256Hash>,
        /// What scripts call it [default: the name that it gives itself]
        #[arg(long)]
        name: Option<String>,
        /// Grant it without asking
        #[arg(long, short)]
        yes: bool,
    },
    /// List the built-in, installed and native plugins
    List {
        #[arg(long)]
        json: bool,
    },
    /// Show what a plugin offers and asks for
    Inspect(Target),
    /// Check that a plugin behaves as the host expects. Only --call and --record run anything
    Test(Test),
    /// Uninstall a plugin, and withdraw its grant
    Remove { name: String },
}

#[derive(clap::Args)]
struct Target {
    /// A .wasm file, or the name of a plugin
    plugin: PathBuf,
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    #[value(alias = "javascript")]
    Js,
}

#[derive(clap::Args)]
struct Test {
    #[command(flatten)]
    target: Target,
    /// Run this tool, with its grant and your settings
    #[arg(long, value_name = "TOOL")]
    call: Option<String>,
    /// The tool's input
    #[arg(long, value_name = "JSON", default_value = "{}", requires = "call", value_parser = |text: &str| text.parse::<Value>())]
    input: Value,
    /// Let a plugin that is not installed run its tool, without asking
    #[arg(long, short, requires = "call")]
    yes: bool,
    /// Prompt an installed backend's real agent once, and save the exchange
    #[arg(long, value_name = "FILE", requires = "prompt", conflicts_with = "call")]
    record: Option<PathBuf>,
    /// The prompt to record
    #[arg(long, value_name = "TEXT", requires = "record")]
    prompt: Option<String>,
    /// The model to record
    #[arg(long, requires = "record")]
    model: Option<String>,
    /// Play the agent's part from these recordings, and expect the outcomes in them
    #[arg(long, value_name = "FILE", num_args = 1..)]
    replay: Vec<PathBuf>,
}

pub async fn manage(service: &Service, Args { command }: Args) -> anyhow::Result<Exit> {
    match command {
        Command::New { folder, tool, lang } => {
            let (template, source) = match (lang, tool) {
                (Language::Rust, false) => (Template::RustBackend, "src/lib.rs"),
                (Language::Rust, true) => (Template::RustTool, "src/lib.rs"),
                (Language::Js, true) => (Template::JavaScriptTool, "plugin.js"),
                (Language::Js, false) => {
                    let problem = "only tools have a JavaScript template. Add --tool";
                    return Err(ServiceError::Input(problem.to_owned()).into());
                }
            };
            scaffold(&folder, template)?;
            let folder = folder.display();
            terminal::line(&format!(
                "edit {folder}/{source}, and then: agentprism plugin build {folder}"
            ));
        }
        Command::Build { folder } => {
            print(&service.build_plugin(&folder).await?.to_string_lossy())?
        }
        Command::Install { plugin, sha256, name, yes } => {
            install(service, service.inspect_plugin(&plugin, name, sha256).await?, yes).await?
        }
        Command::List { json: true } => {
            print_json(&json!({"plugins": service.list_plugins().await}))?
        }
        Command::List { json: false } => list(&service.list_plugins().await)?,
        Command::Inspect(Target { plugin, json }) => {
            let plugin = service.inspect_plugin(&plugin, None, None).await?;
            if json { print_json(&plugin) } else { print(&describe(&plugin)) }?;
        }
        Command::Test(target) => return test(service, target).await,
        Command::Remove { name } => {
            service.remove_plugin(&name)?;
            terminal::line(&format!("removed {name}"));
        }
    }
    Ok(Exit::Success)
}

async fn install(service: &Service, plugin: Inspected, yes: bool) -> anyhow::Result<()> {
    let (name, replaced) = (&plugin.name, service.check_install(&plugin)?);
    terminal::line(&describe(&plugin));
    if let Some(Replacement { version, added, removed }) = replaced {
        let version = version.map(|version| format!(" {}", one_line(&version))).unwrap_or_default();
        let is_same = added.is_empty() && removed.is_empty();
        let change = if is_same { "is the same." } else { "changes:" };
        terminal::line(&format!(
            "It replaces the installed plugin {name}{version}. The grant {change}"
        ));
        added.iter().for_each(|line| terminal::line(&format!("  + {line}")));
        removed.iter().for_each(|line| terminal::line(&format!("  - {line}")));
    }
    obtain_grant(yes, "Grant this, and install it?", "nothing was installed").await?;
    service.install_plugin(&plugin).await?;
    terminal::line(&match plugin.tools.first() {
        Some(tool) => format!("installed {name}. A script can call tool(\"{}\", input)", tool.name),
        None => format!("installed {name}. To check its agent: agentprism doctor {name}"),
    });
    Ok(())
}

async fn obtain_grant(yes: bool, question: &str, otherwise: &'static str) -> anyhow::Result<()> {
    if !yes && !Person::is_there() {
        let problem = format!("{otherwise}. To grant this with no terminal, add --yes");
        return Err(ServiceError::Input(problem).into());
    }
    anyhow::ensure!(yes || person::agrees(question).await, otherwise);
    Ok(())
}

fn describe(plugin: &Inspected) -> String {
    let Inspected { name, world, sha256, grant, tools, version, homepage, settings, .. } = plugin;
    let version =
        version.as_ref().map(|version| format!(" {}", one_line(version))).unwrap_or_default();
    let mut lines =
        vec![format!("{}{version}: a {world} plugin (SHA-256 {sha256})", one_line(name))];
    lines.extend(homepage.iter().map(|homepage| format!("  homepage: {}", one_line(homepage))));
    lines.extend(
        tools.iter().map(|tool| format!("  {}: {}", tool.name, one_line(&tool.description))),
    );
    let asked = grant.lines();
    lines.push(if asked.is_empty() { "It asks for nothing." } else { "It asks to:" }.to_owned());
    lines.extend(asked.iter().map(|line| format!("  {line}")));
    if !settings.is_empty() {
        lines.push(format!(
            "Its settings, for [plugins.{}] in ~/.agentprism/config.toml:",
            one_line(name)
        ));
    }
    lines.extend(settings.iter().map(|it| {
        let need = if it.required { "required" } else { "optional" };
        format!("  {} ({}, {need}): {}", one_line(&it.name), it.kind, one_line(&it.description))
    }));
    if *world == World::Backend {
        lines.push("Its agent has your rights unless you confine it. It then gets any paths, variables and hosts that are listed here.".to_owned());
    }
    lines.join("\n")
}

fn list(all: &[ListedPlugin]) -> anyhow::Result<()> {
    let row = |plugin: &ListedPlugin| {
        let world = plugin.world.map(|world| world.to_string()).unwrap_or_default();
        let hash =
            plugin.sha256.iter().flat_map(|hash| hash.chars().take(SHOWN_HASH_CHARS)).collect();
        [
            plugin.name.clone(),
            one_line(plugin.version.as_deref().unwrap_or_default()),
            world,
            plugin.source.to_owned(),
            hash,
            plugin.problem.clone().unwrap_or_default(),
        ]
    };
    print(&table(["NAME", "VERSION", "WORLD", "SOURCE", "SHA-256", ""], all.iter().map(row)))
}

async fn test(service: &Service, args: Test) -> anyhow::Result<Exit> {
    let Test { target: Target { plugin, json }, call, input, yes, record, prompt, model, replay } =
        args;
    let (plugin, cwd) = (service.inspect_plugin(&plugin, None, None).await?, ".".as_ref());
    let (mut checks, mut result) = (service.test_plugin(&plugin).await, None);
    if let Some(tool) = call {
        if !plugin.is_granted() {
            terminal::line(&describe(&plugin));
            obtain_grant(yes, "Grant this, for one call?", "no tool was run").await?;
        }
        let called = service.try_tool(&plugin, (&tool, input), cwd).await?;
        checks.push(Check { name: format!("runs {tool}"), problem: called.clone().err() });
        result = called.ok();
    }
    if let Some((file, prompt)) = record.as_ref().zip(prompt) {
        service.record_exchange(&plugin, (prompt, model), (cwd, file)).await?;
    }
    for file in record.iter().chain(&replay) {
        checks.push(service.replay_exchange(&plugin, file).await?);
    }
    let ok = checks.iter().all(|check| check.problem.is_none());
    if json {
        let mut report = json!({"ok": ok, "checks": checks});
        result.into_iter().for_each(|result| report["result"] = result);
        print_json(&report)?;
    } else {
        let lines = checks.iter().map(|check| match &check.problem {
            None => format!("ok      {}", check.name),
            Some(problem) => format!("FAILED  {}: {}", check.name, inert(problem)),
        });
        let result = result.map(|result| inert(&format!("{result:#}")).to_string());
        print(&lines.chain(result).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(if ok { Exit::Success } else { Exit::Failure })
}
