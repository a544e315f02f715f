//! Finds Claude Code's plugins, whose workflows and agents are named `PLUGIN:NAME`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agentprism_core::dialect::{OTHER_FOLDER, PLUGIN_MANIFEST};
use agentprism_core::file::Unreadable;
use agentprism_core::paths;
use serde::Deserialize;
use serde_json::Value;

use super::{Library, read_json};

const WORKFLOWS: &str = "workflows";

pub struct Plugin {
    pub name: String,
    pub root: PathBuf,
    /// Folders and files of agent definitions.
    pub agents: Vec<PathBuf>,
    pub workflow_folders: Vec<PathBuf>,
}

/// `agents` and `workflows` may each be one path or a list of paths.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    name: Option<String>,
    agents: Value,
    workflows: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Installed {
    /// By `NAME@MARKETPLACE`.
    plugins: BTreeMap<String, Vec<Installation>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Installation {
    install_path: PathBuf,
    /// Set if it is installed for one project only.
    project_path: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    enabled_plugins: BTreeMap<String, Value>,
}

/// The nearest folder above `script` that has a plugin's manifest. `script` must have no symbolic
/// links.
fn root_around(script: &Path) -> Option<&Path> {
    script.ancestors().skip(1).find(|folder| folder.join(PLUGIN_MANIFEST).is_file())
}

/// Whether `script` is in a plugin's `workflows` folder, even if the manifest cannot be read.
pub fn is_in_usual_folder(script: &Path) -> bool {
    root_around(script).is_some_and(|root| script.starts_with(root.join(WORKFLOWS)))
}

impl Plugin {
    /// The plugin that `script` is in, if any.
    pub fn around(script: &Path) -> Option<Result<Self, Unreadable>> {
        let script = paths::resolve(script);
        let root = root_around(&script)?;
        Some(Self::read(root, &root.file_name().unwrap_or_default().to_string_lossy()))
    }

    /// `usual_name` is used if the plugin has no manifest, or its manifest has no name.
    fn read(root: &Path, usual_name: &str) -> Result<Self, Unreadable> {
        let root = paths::resolve(root);
        let manifest: Manifest = read_json(&root.join(PLUGIN_MANIFEST))?.unwrap_or_default();
        let paths = |usual: &str, listed: &Value| -> Vec<PathBuf> {
            let listed = listed.as_array().map_or(std::slice::from_ref(listed), Vec::as_slice);
            let all = listed.iter().filter_map(Value::as_str).chain([usual]);
            let all = all.map(|path| paths::resolve(&root.join(path)));
            all.filter(|path| path.starts_with(&root)).collect()
        };
        let folder_of = |path: PathBuf| match path.parent() {
            Some(folder) if path.is_file() => folder.to_owned(),
            _ => path,
        };
        let workflows = paths(WORKFLOWS, &manifest.workflows);
        Ok(Self {
            name: manifest.name.unwrap_or_else(|| usual_name.to_owned()),
            agents: paths("agents", &manifest.agents),
            workflow_folders: workflows.into_iter().map(folder_of).collect(),
            root,
        })
    }
}

impl Library {
    /// The plugin that `script` is in, and then the installed ones. If two share a name, the first
    /// wins.
    pub(super) fn plugins(&self, script: Option<&Path>) -> Vec<Result<Plugin, Unreadable>> {
        let own = script.and_then(Plugin::around);
        let installed = self.installed_plugins().unwrap_or_else(|problem| vec![Err(problem)]);
        own.into_iter().chain(installed).collect()
    }

    fn installed_plugins(&self) -> Result<Vec<Result<Plugin, Unreadable>>, Unreadable> {
        let list = self.home.join(OTHER_FOLDER).join("plugins/installed_plugins.json");
        let Some(Installed { plugins }) = read_json(&list)? else { return Ok(Vec::new()) };
        // The settings that are nearest to the project win.
        let mut enabled = BTreeMap::new();
        for level in self.levels() {
            for name in ["settings.local.json", "settings.json"] {
                let settings: Option<Settings> = read_json(&level.join(OTHER_FOLDER).join(name))?;
                for (id, state) in settings.unwrap_or_default().enabled_plugins {
                    enabled.entry(id).or_insert(state != false);
                }
            }
        }
        let is_for_project = |it: &&Installation| {
            it.project_path.as_ref().is_some_and(|it| self.project.starts_with(paths::resolve(it)))
        };
        let found = plugins.iter().filter(|(id, _)| enabled.get(*id) != Some(&false));
        let found = found.filter_map(|(id, installations)| {
            let for_user = || installations.iter().find(|it| it.project_path.is_none());
            let installation = installations.iter().find(is_for_project).or_else(for_user)?;
            Some(Plugin::read(&installation.install_path, id.split('@').next()?))
        });
        Ok(found.collect())
    }
}
