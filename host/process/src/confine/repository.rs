//! The parts of a project's Git repository that lie outside its `.git`, or outside the project.

use std::path::{Path, PathBuf};

use agentprism_core::paths;
use git2::Repository;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// What Git must read: the whole checkout, and the Git folder of one that is a linked worktree.
    pub needed: Vec<PathBuf>,
    /// The folder that `core.hooksPath` names.
    pub hooks: Option<PathBuf>,
}

impl Layout {
    pub fn of(project: &Path) -> Option<Self> {
        let repository = Repository::discover(project).ok()?;
        let top = paths::resolve(repository.workdir()?);
        let hooks = repository.config().and_then(|config| config.get_path("core.hooksPath")).ok();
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
            .then(|| Self { needed: vec![top, paths::resolve(repository.commondir())], hooks })
    }
}
