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

/// The files of a checkout's latest commit, which a confined process cannot change. A repository that
/// libgit2 cannot open has none.
pub struct Tracked(Option<Repository>);

impl Tracked {
    pub fn of(checkout: &Path) -> Self {
        Self(Repository::discover(checkout).ok())
    }

    pub fn has(&self, path: &Path) -> bool {
        self.id(path).is_some()
    }

    pub fn is_unchanged(&self, path: &Path) -> bool {
        let now = || match fs::read_link(path) {
            Ok(target) => Oid::hash_object(ObjectType::Blob, target.as_os_str().as_encoded_bytes()),
            Err(_) => Oid::hash_file(ObjectType::Blob, path),
        };
        self.id(path).is_some_and(|id| now() == Ok(id))
    }

    fn id(&self, path: &Path) -> Option<Oid> {
        let repository = self.0.as_ref()?;
        let inner = path.strip_prefix(paths::resolve(repository.workdir()?)).ok()?;
        Some(repository.head().ok()?.peel_to_tree().ok()?.get_path(inner).ok()?.id())
    }
}
