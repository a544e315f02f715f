//! The worktrees that a script may have been told of, and which of them a call means.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use agentprism_calls::worktree::{Access, NewTree, Site, Source, TreeRef};
use agentprism_core::CallIndex;
use agentprism_core::text::truncate;
use agentprism_core::worktree::{Worktree, WorktreeKind};
use serde_json::Value;

/// The worktrees by id, each with the call that made it.
#[derive(Default)]
pub struct KnownTrees(HashMap<String, (CallIndex, Worktree)>);

#[derive(Clone, Copy)]
pub(super) struct Known<'a> {
    pub maker: CallIndex,
    pub tree: &'a Worktree,
}

impl Known<'_> {
    pub fn reference(self) -> TreeRef {
        TreeRef { maker: self.maker, id: Some(self.tree.id.clone()), tip: None }
    }

    pub fn is_of(self, project: &Path) -> bool {
        project.starts_with(self.tree.origin()) || self.tree.origin().starts_with(project)
    }

    /// The folder to make another worktree of this repository from. The project is preferred to the
    /// repository's root, because a policy may allow nothing above the project.
    pub fn source_folder(self, project: &Path) -> PathBuf {
        if project.starts_with(self.tree.origin()) { project } else { self.tree.origin() }
            .to_owned()
    }

    /// Maps a path in the worktree to the same path in the user's checkout.
    pub fn original(self, path: &Path) -> PathBuf {
        let inside = path.strip_prefix(&self.tree.path).unwrap_or(Path::new(""));
        self.tree.origin().join(inside).components().collect()
    }
}

impl KnownTrees {
    pub fn add(&mut self, maker: CallIndex, tree: Worktree) {
        self.0.insert(tree.id.clone(), (maker, tree));
    }

    pub fn get(&self, id: &str) -> Option<(CallIndex, &Worktree)> {
        self.0.get(id).map(|(maker, tree)| (*maker, tree))
    }

    pub(super) fn holding(&self, path: &Path) -> Option<Known<'_>> {
        let known = path.iter().filter_map(|part| self.get(part.to_str()?));
        known.map(|(maker, tree)| Known { maker, tree }).find(|it| path.starts_with(&it.tree.path))
    }

    /// Finds the worktree that `given` names: the object that the script got, its path or its
    /// branch.
    pub(super) fn named(&self, given: &Value) -> Result<Known<'_>, String> {
        let Some(name) = given.as_str().or(given["path"].as_str()) else {
            let shown = given.to_string();
            return Err(format!(
                "{} is not a worktree. Make one with worktree()",
                truncate(&shown, 200)
            ));
        };
        let found = name.rsplit('/').next().and_then(|id| self.get(id));
        let found = found.filter(|(_, tree)| tree.path == Path::new(name) || tree.branch == name);
        found.map(|(maker, tree)| Known { maker, tree }).ok_or_else(|| {
            format!(
                "{:?} is no worktree that this script has made. To go on from any other branch, use worktree({{ base }})",
                truncate(name, 400)
            )
        })
    }

    /// The worktree that a call's `worktree` option names, or that contains its path.
    fn meant(&self, named: Option<&Value>, path: &Path) -> Result<Option<Known<'_>>, String> {
        let named = named.map(|given| self.named(given)).transpose();
        let named = named.map_err(|problem| format!("option `worktree`: {problem}"))?;
        match (named, self.holding(path)) {
            (Some(named), Some(holding)) if named.maker != holding.maker => Err(format!(
                "{} lies in another worktree than the one that it names",
                path.display()
            )),
            (named, holding) => Ok(holding.or(named)),
        }
    }

    /// Decides where an agent works. In a worktree, `cwd` is rewritten to the matching folder of
    /// the user's checkout, so that the call is the same in every run. `isolated` is the call's
    /// label, if it asks for a worktree of its own.
    pub fn place_agent(
        &self,
        (named, isolated): (Option<&Value>, Option<&str>),
        cwd: &mut PathBuf,
        project: &Path,
    ) -> Result<Access, String> {
        let path = without_dots(cwd);
        let new = |label: &str, folder: &Path, base| {
            let (label, folder, kind) =
                (label.to_owned(), folder.to_owned(), WorktreeKind::Session);
            let new = NewTree { label, folder, kind, setup: None, setup_timeout_ms: None };
            Access { site: Site::New(new), sources: vec![base] }
        };
        let Some(meant) = self.meant(named, &path)? else {
            return Ok(isolated
                .map(|label| new(label, cwd, Source::revision("HEAD")))
                .unwrap_or_default());
        };
        let origin = meant.tree.origin();
        *cwd = match path.strip_prefix(project) {
            _ if path.starts_with(&meant.tree.path) => meant.original(&path),
            _ if path.starts_with(origin) => path,
            // The worktree belongs to a repository other than the project's.
            Ok(inside) => origin.join(inside).components().collect(),
            Err(_) => return Err(format!("its cwd {} lies outside its worktree", path.display())),
        };
        Ok(match isolated.filter(|_| named.is_none()) {
            Some(label) => {
                new(label, &meant.source_folder(project), Source::Tree(meant.reference()))
            }
            None => Access::within(meant.reference()),
        })
    }

    /// Decides where a tool works. A `cwd` or `path` in its input that lies in a worktree selects
    /// that worktree.
    pub fn place_tool(
        &self,
        named: Option<&Value>,
        input: &Value,
        project: &Path,
    ) -> Result<Access, String> {
        let path = input["cwd"].as_str().or(input["path"].as_str()).unwrap_or_default();
        match self.meant(named, &without_dots(&project.join(path)))? {
            Some(meant) if meant.is_of(project) => Ok(Access::within(meant.reference())),
            Some(Known { tree, .. }) => Err(format!(
                "tools keep to the project, and \"{}\" is a worktree of another repository, {}",
                tree.label,
                tree.origin().display()
            )),
            None => Ok(Access::default()),
        }
    }
}

/// Removes `..` from a path without reading the file system, so that a replay gets the same result.
pub(super) fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
        plain
    })
}
