//! A repository, as seen from the user's checkout: its revisions, its diffs, and new commits.
//!
//! All of this reads the attributes of that checkout. So no `.gitattributes` that an agent writes
//! in a worktree can hide a change from a diff, or settle a conflict.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agentprism_core::worktree::Worktree;

use crate::program::{Git, Runner, fields, line, path};
use crate::settings::Settings;
use crate::{GitError, Result};

/// The time limit for signing a commit, since the signer may wait for a passphrase.
const SIGNING_WAIT: Duration = Duration::from_secs(60);
const OWN_NAME: &str = "agentprism";
const OWN_ADDRESS: &str = "agentprism@localhost";

#[derive(Clone)]
pub struct Repository {
    /// The top of the checkout.
    pub top: PathBuf,
    /// The `.git` that all of the repository's checkouts share.
    pub git_dir: PathBuf,
    /// Where this checkout's index is.
    pub(crate) own_git_dir: PathBuf,
    pub(crate) runner: Runner,
    pub(crate) settings: Settings,
}

impl Repository {
    pub(crate) fn discover(git: &Git, folder: &Path) -> Result<Self> {
        let known = git.0.layouts.lock().get(folder).cloned();
        let layout = known.map_or_else(|| layout(git, folder), Ok)?;
        git.0.layouts.lock().insert(folder.to_owned(), layout.clone());
        let [top, own_git_dir, git_dir] = layout;
        let runner = Runner::in_checkout(git, &top, &own_git_dir);
        Self::new(runner, &top, own_git_dir, git_dir)
    }

    /// The repository that a worktree belongs to, even if the checkout that it was made from is
    /// gone.
    pub fn of(git: &Git, tree: &Worktree) -> Result<Self> {
        let git_dir = tree.git_dir.clone();
        match Self::discover(git, tree.origin()) {
            Ok(found) if git_dir.canonicalize().is_ok_and(|path| path == found.git_dir) => {
                Ok(found)
            }
            _ if !git_dir.exists() => Err(GitError::Failed(format!(
                "its repository {} is gone. {}",
                git_dir.display(),
                if_moved(tree)
            ))),
            _ => {
                let runner = Runner::new(git, &git_dir).with("GIT_DIR", &git_dir);
                Self::new(runner, &git_dir, git_dir.clone(), git_dir.clone())
            }
        }
    }

    /// The same repository, with a worktree as its checkout.
    pub fn inside(git: &Git, tree: &Worktree) -> Result<Self> {
        let own_git_dir = tree.admin_dir();
        let runner = Runner::in_checkout(git, &tree.path, &own_git_dir);
        Self::new(runner, tree.origin(), own_git_dir, tree.git_dir.clone())
    }

    /// `users` is the user's checkout, against which relative paths in the configuration are
    /// resolved.
    pub(crate) fn new(
        runner: Runner,
        users: &Path,
        own_git_dir: PathBuf,
        git_dir: PathBuf,
    ) -> Result<Self> {
        let settings = Settings::read(&runner, [&git_dir, &own_git_dir], users)?;
        let mut runner = runner.with_settings(settings.overrides.clone());
        if settings.is_offline {
            runner = runner.with("GIT_ALLOW_PROTOCOL", "");
        }
        Ok(Self { top: runner.cwd.clone(), git_dir, own_git_dir, runner, settings })
    }

    /// The id of the commit that a revision names, if it names one.
    pub fn find(&self, revision: &str) -> Result<Option<String>> {
        if revision.starts_with('-') || revision.contains('\0') {
            return Ok(None);
        }
        let commit = format!("{revision}^{{commit}}");
        let args = ["rev-parse", "--verify", "--quiet", "--end-of-options", &commit];
        let (is_found, id) = self.runner.ask(&args, b"")?;
        Ok(Some(line(&id)).filter(|id| is_found && id.bytes().all(|byte| byte.is_ascii_hexdigit())))
    }

    pub fn resolve(&self, revision: &str) -> Result<String> {
        self.find(revision)?.ok_or_else(|| {
            GitError::Failed(match revision {
                "HEAD" => "the repository has no commit yet".to_owned(),
                _ => format!("{revision:?} names no commit of {}", self.top.display()),
            })
        })
    }

    pub fn branch_tip(&self, tree: &Worktree) -> Result<Option<String>> {
        self.find(&format!("refs/heads/{}", tree.branch))
    }

    /// Whether `commit` is `from`, or one of its ancestors.
    pub fn reaches(&self, from: &str, commit: &str) -> Result<bool> {
        Ok(from == commit
            || self.runner.ask(&["merge-base", "--is-ancestor", commit, from], b"")?.0)
    }

    /// The newest commit that all of these reach.
    pub fn common_base(&self, commits: &[String]) -> Result<String> {
        let commits = commits.iter().map(String::as_str);
        let args: Vec<_> = ["merge-base", "--octopus"].into_iter().chain(commits).collect();
        match self.runner.ask(&args, b"")? {
            (true, id) => Ok(line(&id)),
            _ => Err(GitError::Failed("their histories have no commit in common".to_owned())),
        }
    }

    pub fn changed_files(&self, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        if from == to {
            return Ok(Vec::new());
        }
        self.runner.paths(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", from, to])
    }

    /// A patch for people and models to read. Returns nothing if it is longer than `most_bytes`.
    pub fn diff(&self, from: &str, to: &str, most_bytes: usize) -> Result<Option<Vec<u8>>> {
        let runner = self.runner.clone().with_settings([("core.quotePath".into(), "false".into())]);
        runner.at_most(&["diff-tree", "--patch", "--find-renames", from, to], most_bytes)
    }

    /// Returns the commits in `commits` that the repository no longer has.
    pub fn missing<'a>(&self, commits: &[&'a str]) -> Result<Vec<&'a str>> {
        let input = commits.join("\n") + "\n";
        let printed = line(&self.runner.feed(&["cat-file", "--batch-check"], input.as_bytes())?);
        let answers = commits.iter().zip(printed.lines());
        Ok(answers.filter(|(_, answer)| answer.ends_with("missing")).map(|(id, _)| *id).collect())
    }

    /// Makes a commit as the user, signed if they sign their commits. If signing fails, the commit
    /// is made unsigned, with a warning.
    pub(crate) fn commit(
        &self,
        files: &str,
        parents: &[&str],
        message: &str,
        warnings: &mut Vec<String>,
    ) -> Result<String> {
        let mut args = vec!["commit-tree", files];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        let message = message.replace('\0', " ").into_bytes();
        if self.settings.signs {
            let signed = [&args[..], &["--gpg-sign"]].concat();
            match self.with_author().within(SIGNING_WAIT, &signed, &message) {
                Ok(id) => return Ok(line(&id)),
                Err(error) => warnings.push(format!("a commit was left unsigned: {error}")),
            }
        }
        args.push("--no-gpg-sign");
        let made = self.runner.feed(&args, &message);
        Ok(line(&made.or_else(|_| self.with_author().feed(&args, &message))?))
    }

    /// Returns a runner that commits as agentprism if Git has no identity for the user.
    pub(crate) fn with_author(&self) -> Runner {
        let roles = [
            ["GIT_AUTHOR_IDENT", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"],
            ["GIT_COMMITTER_IDENT", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"],
        ];
        roles.into_iter().fold(
            self.runner.clone(),
            |runner, [identity, name, address]| match runner.run(&["var", identity]) {
                Ok(_) => runner,
                Err(_) => runner.with(name, OWN_NAME).with(address, OWN_ADDRESS),
            },
        )
    }

    /// Makes a commit that only transports files, and is not meant for any of the user's branches.
    pub(crate) fn carrier(&self, files: &str, parent: Option<&str>) -> Result<String> {
        let mut args = vec!["commit-tree", "--no-gpg-sign", "-m", OWN_NAME, files];
        args.extend(parent.into_iter().flat_map(|parent| ["-p", parent]));
        let runner = self
            .runner
            .clone()
            .with("GIT_AUTHOR_NAME", OWN_NAME)
            .with("GIT_AUTHOR_EMAIL", OWN_ADDRESS);
        runner
            .with("GIT_COMMITTER_NAME", OWN_NAME)
            .with("GIT_COMMITTER_EMAIL", OWN_ADDRESS)
            .line(&args)
    }

    pub fn set_ref(&self, name: &str, commit: &str) -> Result<()> {
        self.runner.run(&["update-ref", name, commit]).map(drop)
    }

    /// The branches and the tags, by the names that people use for them.
    pub fn named_commits(&self) -> Result<Vec<String>> {
        let places = ["refs/heads", "refs/remotes", "refs/tags"];
        let printed = self
            .runner
            .line(&[&["for-each-ref", "--format=%(refname:lstrip=2)"], &places[..]].concat())?;
        Ok(printed.lines().map(str::to_owned).collect())
    }

    /// The files in which the number of occurrences of `text` differs between `from` and `to`.
    pub fn files_gaining(&self, text: &str, [from, to]: [&str; 2]) -> Result<Vec<PathBuf>> {
        self.runner.paths(&["diff-tree", "-r", "-z", "--name-only", &format!("-S{text}"), from, to])
    }

    /// The names of the refs under `start`.
    pub fn refs(&self, start: &str) -> Result<Vec<String>> {
        Ok(self
            .runner
            .line(&["for-each-ref", "--format=%(refname)", start])?
            .lines()
            .map(str::to_owned)
            .collect())
    }

    /// Deletes each ref that has one of these names, or lies below one.
    pub fn delete_refs(&self, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let options = ["for-each-ref", "--format=delete %(refname)"].map(str::to_owned);
        let commands = self.runner.run(&[&options, names].concat())?;
        self.runner.feed(&["update-ref", "--stdin"], &commands).map(drop)
    }

    /// Returns a runner whose commits get the date of `commit`.
    pub(crate) fn dated_as(&self, commit: &str) -> Result<Runner> {
        let date =
            self.runner.line(&["rev-list", "-1", "--no-commit-header", "--format=%cI", commit])?;
        Ok(self.runner.clone().with("GIT_AUTHOR_DATE", &date).with("GIT_COMMITTER_DATE", &date))
    }

    /// Returns the untracked `paths` that Git ignores.
    pub(crate) fn ignored_among(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        // Without the dot, a name that starts with a colon would be read as a pathspec.
        let input = crate::program::joined(paths.iter().map(|path| Path::new(".").join(path)));
        let (_, printed) = self.runner.ask(&["check-ignore", "-z", "--stdin"], &input)?;
        Ok(fields(&printed).map(|name| path(name.strip_prefix(b"./").unwrap_or(name))).collect())
    }
}

pub(crate) fn if_moved(tree: &Worktree) -> String {
    format!("If the project has moved, run: agentprism resume {} --cwd NEW_PLACE", tree.run_id)
}

/// The top of the checkout, its own Git folder, and the repository's.
fn layout(git: &Git, folder: &Path) -> Result<[PathBuf; 3]> {
    let is_top = |folder: &Path| folder.join(".git").is_file() || folder.join(".git/HEAD").exists();
    let unusable = |what| Err(GitError::Failed(format!("{} {what}", folder.display())));
    if !folder.is_dir() {
        return unusable("is not a folder");
    }
    if !folder.canonicalize()?.ancestors().any(is_top) {
        return unusable("is not in a Git repository");
    }
    let asked = ["--show-toplevel", "--git-dir", "--git-common-dir"];
    let printed = Runner::new(git, folder)
        .run(&[&["rev-parse", "--path-format=absolute"], &asked[..]].concat())?;
    let lines = String::from_utf8(printed).unwrap_or_default();
    match Vec::from_iter(lines.lines().map(PathBuf::from)).try_into() {
        Ok(layout) => Ok(layout),
        Err(_) => unusable("is in a repository whose path is not one line of UTF-8"),
    }
}
