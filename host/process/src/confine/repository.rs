//! What confinement must know of a project's Git repository.

use std::fs;
use std::path::{Path, PathBuf};

use agentprism_core::paths;
use git2::{Config, ConfigLevel, ObjectType, Oid, Repository};

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// What Git must read: the whole checkout, and then its Git folder, which a linked worktree shares.
    pub needed: Vec<PathBuf>,
    /// The folder that `core.hooksPath` names.
    pub hooks: Option<PathBuf>,
}

impl Layout {
    pub fn of(project: &Path) -> Option<Self> {
        let (top, common, config) = match Repository::discover(project) {
            Ok(found) => {
                (found.workdir()?.to_owned(), found.commondir().to_owned(), found.config())
            }
            Err(_) => by_its_files(project)?,
        };
        let top = paths::resolve(&top);
        let hooks = config.and_then(|config| config.get_path("core.hooksPath")).ok();
        let hooks = hooks.map(|path| paths::resolve(&top.join(path))).map(|mut hooks| {
            // Husky's hooks only start the scripts of the folder above.
            if hooks.ends_with("_") {
                hooks.pop();
            }
            hooks
        });
        let hooks = hooks.filter(|hooks| !project.starts_with(hooks));
        project
            .starts_with(&top)
            .then(|| Self { needed: vec![top, paths::resolve(&common)], hooks })
    }
}

/// libgit2 opens no repository that uses reftable or SHA-256, though it can read their configuration.
fn by_its_files(project: &Path) -> Option<(PathBuf, PathBuf, Result<Config, git2::Error>)> {
    let top = paths::up_to_repository(project).last()?;
    let follow = |file: PathBuf, prefix: &str, base: &Path| {
        Some(base.join(fs::read_to_string(file).ok()?.strip_prefix(prefix)?.trim()))
    };
    let own = follow(top.join(".git"), "gitdir:", top).unwrap_or(top.join(".git"));
    let common = follow(own.join("commondir"), "", &own).unwrap_or(own.clone());
    let config = Config::open_default().and_then(|mut config| {
        config.add_file(&common.join("config"), ConfigLevel::Local, true)?;
        config.add_file(&own.join("config.worktree"), ConfigLevel::App, true)?;
        Ok(config)
    });
    own.join("HEAD").exists().then(|| (top.to_owned(), common, config))
}

/// A file's contents in the latest commit, which a confined process cannot change.
pub struct Committed(Oid);

impl Committed {
    /// The file may lie in a submodule or a linked worktree of the checkout's. Any other repository
    /// there could be the process's own. One that libgit2 cannot open has no files.
    pub fn find(checkout: &Path, file: &Path) -> Option<Self> {
        let outer = Repository::discover(checkout).ok()?;
        let is_outers = |inner: &Repository| {
            let parts =
                ["modules", "worktrees"].map(|name| paths::resolve(outer.commondir()).join(name));
            parts.iter().any(|part| paths::resolve(inner.path()).starts_with(part))
        };
        let inner = Repository::discover(file.parent()?).ok().filter(is_outers);
        let repository = inner.as_ref().unwrap_or(&outer);
        let name = file.strip_prefix(paths::resolve(repository.workdir()?)).ok()?;
        Some(Self(repository.head().ok()?.peel_to_tree().ok()?.get_path(name).ok()?.id()))
    }

    pub fn is_in(&self, file: &Path) -> bool {
        let now = match fs::read_link(file) {
            Ok(target) => Oid::hash_object(ObjectType::Blob, target.as_os_str().as_encoded_bytes()),
            Err(_) => Oid::hash_file(ObjectType::Blob, file),
        };
        now == Ok(self.0)
    }
}
