//! The folders that a grant opens, by where they really are.

use std::path::{Path, PathBuf};

use agentprism_core::approval::{Decision, quoted};
use agentprism_core::config::{Config, Permissions, Policy};
use agentprism_core::paths;
use agentprism_core::worktree::Worktree;

use super::denials::{Denials, Denied};
use super::repository::Layout;
use super::{git_config, project_settings};

/// What a grant's paths are relative to.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// The project's folder. With `None`, relative paths grant nothing.
    pub project: Option<PathBuf>,
    pub worktree: Option<Worktree>,
}

#[derive(Clone, Debug, Default)]
pub struct Roots {
    pub read: Vec<PathBuf>,
    /// These may be read too.
    pub write: Vec<PathBuf>,
    worktree: Option<PathBuf>,
    project: Option<PathBuf>,
    private: Vec<PathBuf>,
    pub(super) repository: Layout,
    denials: Denials,
}

impl Place {
    pub fn of(project: &Path) -> Self {
        Self { project: Some(project.to_owned()), worktree: None }
    }

    /// The worktree, if it is a copy of what the project holds or is part of.
    pub fn own_worktree(&self) -> Option<&Worktree> {
        let project = self.project.as_ref()?;
        self.worktree
            .as_ref()
            .filter(|tree| project.starts_with(tree.origin()) || tree.origin().starts_with(project))
    }

    /// Where relative paths start: the project, or the same folder in the worktree.
    pub fn folder(&self) -> Option<PathBuf> {
        let project = self.project.as_ref()?;
        let inside =
            |tree: &Worktree| tree.counterpart(project).unwrap_or_else(|| tree.path.clone());
        Some(self.own_worktree().map_or_else(|| project.clone(), inside))
    }

    /// The folder that holds all of the work: the project, or the whole worktree.
    pub fn top(&self) -> Option<&Path> {
        self.own_worktree().map(|tree| &*tree.path).or(self.project.as_deref())
    }
}

impl Roots {
    /// In a worktree, a grant in the checkout becomes the same one in the worktree.
    pub fn new(read: &[String], write: &[String], place: &Place, config: &Config) -> Self {
        let tree = place.own_worktree();
        let worktree = tree.map(|tree| paths::resolve(&tree.path));
        let project = place.project.clone();
        let mut roots =
            Self { worktree, project, private: config.private_paths(), ..Self::default() };
        roots.repository = place.project.as_deref().and_then(Layout::of).unwrap_or_default();
        for (given, is_written) in
            read.iter().map(|path| (path, false)).chain(write.iter().map(|path| (path, true)))
        {
            let path = paths::expand(
                given,
                place.project.as_deref().unwrap_or(Path::new("")),
                &config.home,
            );
            if path.is_relative() {
                continue;
            }
            let mut path = paths::resolve(&path);
            if let Some(tree) = tree {
                if tree.origin().starts_with(&path) || place.project.as_ref() == Some(&path) {
                    roots.read.extend([path, paths::resolve(&tree.git_dir)]);
                    path = paths::resolve(&tree.path);
                } else if let Ok(inner) = path.strip_prefix(tree.origin()) {
                    // It is not resolved again: a link that only the worktree has was never approved.
                    path = paths::resolve(&tree.path).join(inner);
                }
            }
            if is_written { &mut roots.write } else { &mut roots.read }.push(path);
        }
        roots
    }

    /// Closes what the policy denies, for [`Self::check_read`] and [`Self::check_write`].
    pub fn under(self, policy: &Policy, place: &Place, config: &Config) -> Self {
        Self { denials: Denials::new(policy, place, &self.repository, config), ..self }
    }

    /// A process that may read the project may read its repository too, or Git would not work.
    pub(super) fn of_process(permissions: &Permissions, place: &Place, config: &Config) -> Self {
        let mut roots = Self::new(&permissions.read, &permissions.write, place, config);
        let needed = roots.repository.needed.clone();
        let holds_ours =
            |folder: &PathBuf| roots.private.iter().any(|ours| ours.starts_with(folder));
        if place.project.as_ref().is_some_and(|project| roots.check_read(project).is_ok())
            && !needed.iter().any(holds_ours)
        {
            for folder in needed {
                if roots.check_read(&folder).is_err() {
                    roots.read.push(folder);
                }
            }
        }
        roots
    }

    /// `path` must be resolved, for this check and for the others.
    pub fn check_read(&self, path: &Path) -> Result<(), &'static str> {
        self.check(path, self.read.iter().chain(&self.write))?;
        let inner = path.ancestors().find(|above| above.ends_with(".git"));
        let mut repositories =
            inner.into_iter().chain(self.repository.needed.last().map(PathBuf::as_path));
        let has_credentials = self.denials.hides_secrets
            && repositories
                .any(|git| git_config::configurations(git).iter().any(|file| file == path))
            && git_config::without_credentials(path).is_some();
        match has_credentials || self.denials.judge().of(path) == Some(Denied::Reading) {
            true => Err("the policy denies reading it, as a secret or by `deny_read`"),
            false => Ok(()),
        }
    }

    pub fn check_write(&self, path: &Path) -> Result<(), &'static str> {
        self.check_change(path, &Vec::from_iter(project_settings::all_names()))?;
        match self.denials.judge().of(path) {
            Some(_) => {
                Err("the policy denies writing it, as a secret or by `deny_read` or `deny_write`")
            }
            None => Ok(()),
        }
    }

    /// Tells whether the policy denies anything of a path, whatever was granted.
    pub fn denied(&self) -> impl Fn(&Path) -> bool + use<> {
        let judge = self.denials.judge();
        move |path| judge.of(path).is_some()
    }

    /// `barred` are the names that count as settings outside the project too.
    fn check_change(&self, path: &Path, barred: &[&str]) -> Result<(), &'static str> {
        self.check(path, self.write.iter())?;
        if self.is_settings(path, barred) {
            return Err("the settings of Git, of agents and of agentprism cannot be changed");
        }
        Ok(())
    }

    /// Checks each granted folder as a whole. A process gets all of a folder, so none may hold
    /// agentprism's own files.
    pub(super) fn check_whole(&self) -> Result<(), Decision> {
        let reads = self.read.iter().map(|root| ("reading", root, self.check_read(root)));
        // An agent may be granted its own folder, though a project's of that name is barred.
        let writes =
            self.write.iter().map(|root| ("writing", root, self.check_change(root, &[".git"])));
        for (action, root, checked) in reads.chain(writes) {
            let reason = match self.private.iter().find(|ours| ours.starts_with(root)) {
                Some(ours) => Some(format!("it holds {}, which is agentprism's own", quoted(ours))),
                None => checked.err().map(str::to_owned),
            };
            if let Some(reason) = reason {
                return Err(Decision::denial(format!("{action} {}", quoted(root)), reason));
            }
        }
        Ok(())
    }

    fn check<'a>(
        &self,
        path: &Path,
        mut roots: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<(), &'static str> {
        if self.private.iter().any(|ours| path.starts_with(ours)) {
            return Err("agentprism's own configuration, store and cache are out of every grant");
        }
        roots
            .any(|root| path.starts_with(root))
            .then_some(())
            .ok_or("it is outside the folders that were granted")
    }

    /// Whether `path` is among the settings of Git, of an agent or of agentprism. Inside a project
    /// only the part below it counts, since the project may itself lie in a folder of settings, as
    /// a worktree does.
    fn is_settings(&self, path: &Path, barred: &[&str]) -> bool {
        let mut bases = self.worktree.iter().chain(&self.project);
        let has_name = |path: &Path, names: &[&str]| {
            let path = PathBuf::from(path.as_os_str().to_ascii_lowercase());
            path.ancestors().any(|above| names.iter().any(|name| above.ends_with(name)))
        };
        // Settings may be a link, or lie below one, so this goes by where they lead.
        let is_in_settings_of = |base: &PathBuf| {
            let names = project_settings::all_names().chain([".git/hooks"]);
            names
                .map(|name| base.join(name.trim_end_matches('/')))
                .any(|place| path.starts_with(paths::resolve(&place)))
        };
        let is_hook = self.repository.hooks.as_ref().is_some_and(|hooks| path.starts_with(hooks));
        if is_hook || has_name(path, &[".git"]) || bases.clone().any(is_in_settings_of) {
            return true;
        }
        bases.find_map(|base| path.strip_prefix(base).ok()).map_or_else(
            || has_name(path, barred),
            |inner| has_name(inner, &Vec::from_iter(project_settings::all_names())),
        )
    }
}
