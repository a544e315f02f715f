//! `agentprism plugin`.

use std::path::PathBuf;

use agentprism_service::plugins::{Inspected, ListedPlugin, World, scaffold};
use agentprism_service::{Service, ServiceError};
use serde_json::json;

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
    },
    /// Build a plugin's folder into a .wasm file, and print its path
    Build {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Show what a plugin asks for, grant that, and pin its hash
    Install {
        /// A .wasm file, or the name of a plugin to copy
        plugin: PathBuf,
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
    /// Check that a plugin behaves as the host expects. It starts no agent and runs no tool
    Test(Target),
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

pub async fn manage(service: &Service, Args { command }: Args) -> anyhow::Result<Exit> {
    match command {
        Command::New { folder, tool } => {
            scaffold(&folder, if tool { World::Tool } else { World::Backend })?;
            let folder = folder.display();
            terminal::line(&format!(
                "edit {folder}/src/lib.rs, and then: agentprism plugin build {folder}"
            ));
        }
        Command::Build { folder } => {
            print(&service.build_plugin(&folder).await?.to_string_lossy())?
        }
        Command::Install { plugin, name, yes } => {
            install(service, service.inspect_plugin(&plugin, name).await?, yes).await?
        }
        Command::List { json: true } => {
            print_json(&json!({"plugins": service.list_plugins().await}))?
        }
        Command::List { json: false } => list(&service.list_plugins().await)?,
        Command::Inspect(Target { plugin, json }) => {
            let plugin = service.inspect_plugin(&plugin, None).await?;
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
    let name = &plugin.name;
    service.check_plugin_name(name)?;
    terminal::line(&describe(&plugin));
    if service.list_plugins().await.iter().any(|other| other.name == *name) {
        terminal::line(&format!("It replaces the installed plugin {name}."));
    }
    if !yes && !Person::is_there() {
        return Err(ServiceError::Input(
            "nothing was installed. To grant this with no terminal, add --yes".to_owned(),
        )
        .into());
    }
    anyhow::ensure!(
        yes || person::agrees("Grant this, and install it?").await,
        "nothing was installed"
    );
    service.install_plugin(&plugin).await?;
    terminal::line(&match plugin.tools.first() {
        Some(tool) => format!("installed {name}. A script can call tool(\"{}\", input)", tool.name),
        None => format!("installed {name}. To check its agent: agentprism doctor {name}"),
    });
    Ok(())
}

fn describe(plugin: &Inspected) -> String {
    let Inspected { name, world, sha256, grant, tools, .. } = plugin;
    let mut lines = vec![format!("{}: a {world} plugin (SHA-256 {sha256})", one_line(name))];
    lines.extend(
        tools.iter().map(|tool| format!("  {}: {}", tool.name, one_line(&tool.description))),
    );
    let asked = grant.lines();
    lines.push(if asked.is_empty() { "It asks for nothing." } else { "It asks to:" }.to_owned());
    lines.extend(asked.iter().map(|line| format!("  {line}")));
    if *world == World::Backend {
        lines.push("Its agent has your rights unless you confine it, and then gets those paths and variables.".to_owned());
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
            world,
            plugin.source.to_owned(),
            hash,
            plugin.problem.clone().unwrap_or_default(),
        ]
    };
    print(&table(["NAME", "WORLD", "SOURCE", "SHA-256", ""], all.iter().map(row)))
}

async fn test(service: &Service, Target { plugin, json }: Target) -> anyhow::Result<Exit> {
    let checks = service.test_plugin(&service.inspect_plugin(&plugin, None).await?).await;
    let ok = checks.iter().all(|check| check.problem.is_none());
    if json {
        print_json(&json!({"ok": ok, "checks": checks}))?;
    } else {
        let lines = checks.iter().map(|check| match &check.problem {
            None => format!("ok      {}", check.name),
            Some(problem) => format!("FAILED  {}: {}", check.name, inert(problem)),
        });
        print(&lines.collect::<Vec<_>>().join("\n"))?;
    }
    Ok(if ok { Exit::Success } else { Exit::Failure })
}
