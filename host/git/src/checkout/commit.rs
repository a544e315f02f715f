//! Puts what was done in a worktree on its branch.
//!
//! When in doubt it changes nothing, and the folder stays for a person to look at.

use std::collections::BTreeSet;
use std::path::PathBuf;

use agentprism_core::worktree::{WorktreeKind, WorktreeState};

use super::{Checkout, Survey, aside_ref, branch_ref};
use crate::program::{fields, joined, line, literal, path};
use crate::{GitError, Result, some_of};

pub struct Committed {
    pub tip: String,
    /// Names the edits that the branch lacks, if there are any.
    pub left_out: Option<String>,
    /// The ignored files that calls have made.
    pub ignored: BTreeSet<PathBuf>,
}

impl Checkout<'_> {
    /// Commits a call's work and updates the record, which the caller must save. If anything fails,
    /// the folder stays and there is a warning, which names the call by `label`.
    pub fn keep(&mut self, label: &str, message: &str) -> Option<Committed> {
        let kept = self.commit(message).and_then(|committed| {
            self.tree.tip = Some(committed.tip.clone());
            self.note_kept().map(|()| committed)
        });
        let path = self.tree.path.display();
        let complaint = match &kept {
            Ok(Committed { left_out: None, .. }) => return kept.ok(),
            Ok(Committed { left_out: Some(names), .. }) => {
                format!("\"{label}\" left work in {path} that is not on its branch: {names}")
            }
            Err(error) => {
                format!(
                    "the edits of \"{label}\" could not be committed, and are in {path}: {error}"
                )
            }
        };
        self.warnings.push(complaint);
        self.tree.state = WorktreeState::Open;
        kept.ok()
    }

    /// Removes the worktree of a session that changed nothing. If it has new files that Git
    /// ignores, it stays, with a warning.
    pub fn remove_if_unused(&mut self, committed: &Committed) -> Result<()> {
        let is_unused = committed.tip == self.tree.base && committed.left_out.is_none();
        if self.tree.kind != WorktreeKind::Session || !is_unused {
            return Ok(());
        }
        let Some(names) = some_of(&Vec::from_iter(&committed.ignored)) else {
            return self.remove(true);
        };
        self.tree.state = WorktreeState::Open;
        let (label, path) = (&self.tree.label, self.tree.path.display());
        self.warnings.push(format!(
            "\"{label}\" made only files that Git ignores, which stay in {path}: {names}"
        ));
        self.save()
    }

    /// Commits the folder's edits to the worktree's branch. The agent may have made commits itself,
    /// even on another branch, as long as that branch builds on ours.
    pub fn commit(&mut self, message: &str) -> Result<Committed> {
        let inside = self.inside()?;
        let mut survey = Survey::take(self.tree, &inside, &self.origin)?;
        if let Some(reason) = survey.unsettled {
            return Err(GitError::Failed(reason.to_owned()));
        }
        let head = survey.status.head.clone().unwrap_or_else(|| self.tree.commit().to_owned());
        let is_on_branch = survey.status.branch == self.tree.branch;
        if !is_on_branch {
            let ours = self.origin.branch_tip(self.tree)?.unwrap_or_else(|| self.tree.base.clone());
            if survey.status.head.is_none() || !self.origin.reaches(&head, &ours)? {
                return Err(GitError::Failed(format!("the agent left its branch for {head:.12}")));
            }
        }
        let tip = self.commit_files(&survey, message)?;
        if !is_on_branch || survey.status.head.as_ref() != Some(&tip) {
            let reason = "agentprism: keep a call's work";
            inside.runner.run(&["update-ref", "-m", reason, &branch_ref(self.tree), &tip])?;
        }
        if !is_on_branch {
            inside.runner.run(&["symbolic-ref", "HEAD", &branch_ref(self.tree)])?;
        }
        survey.left_out.extend(self.strays(&tip)?);
        self.warnings.extend(some_of(&survey.edited_copies).map(|names| {
            let path = self.tree.path.display();
            format!("these files were copied from your checkout, so their edits stay in {path} and are not committed: {names}")
        }));
        Ok(Committed { tip, left_out: some_of(&survey.left_out), ignored: survey.status.ignored })
    }

    /// Gives later commits the date of `commit`. The same files then give the same commit id, so
    /// the results of the calls that follow can be reused.
    pub fn date_commits_as(&mut self, commit: &str) -> Result<()> {
        self.origin.runner = self.origin.dated_as(commit)?;
        Ok(())
    }

    /// Commits the files even if a merge or a rebase is under way. No branch is moved.
    pub(super) fn commit_as_it_is(&mut self) -> Result<String> {
        let survey = Survey::take(&self.tree.clone(), &self.inside()?, &self.origin)?;
        self.commit_files(&survey, "Edits that agentprism set aside\n")
    }

    pub(super) fn commit_files(&mut self, survey: &Survey, message: &str) -> Result<String> {
        let (inside, before) = (self.inside()?.runner, self.tree.commit().to_owned());
        let mut parent = survey.status.head.clone().unwrap_or_else(|| before.clone());
        if self.has_committed_copies(survey, &before, &parent)? {
            self.warnings.push(format!(
                "an agent's own commits in \"{}\" held files that were copied from your checkout, so they were replaced by one without those",
                self.tree.label
            ));
            parent = before;
        } else if parent != before && !self.origin.reaches(&parent, &self.tree.base)? {
            // The agent has rewritten the base commit. A merge would not see that as a change to
            // the user's commit, so its files are committed on top of the previous tip instead.
            parent = before;
        } else if survey.status.paths().next().is_none() && survey.indexed_copies.is_empty() {
            return Ok(parent);
        }
        survey.status.stage(&inside)?;
        if !survey.indexed_copies.is_empty() {
            let paths = joined(survey.indexed_copies.iter().map(|path| literal(path)));
            let from_stdin = ["--pathspec-from-file=-", "--pathspec-file-nul"];
            inside.feed(&[&["reset", "--quiet", &parent], &from_stdin[..]].concat(), &paths)?;
        }
        let files = inside.line(&["write-tree"])?;
        if files == inside.line(&["rev-parse", &format!("{parent}^{{tree}}")])? {
            return Ok(parent);
        }
        self.origin.commit(&files, &[&parent], message, self.warnings)
    }

    fn has_committed_copies(&self, survey: &Survey, before: &str, head: &str) -> Result<bool> {
        if survey.copied.is_empty() || before == head {
            return Ok(false);
        }
        let origin = &self.origin.runner;
        let commits = origin.run(&["rev-list", &format!("{before}..{head}")])?;
        let args = ["diff-tree", "--stdin", "-r", "-z", "--name-only", "--no-commit-id"];
        Ok(fields(&origin.feed(&args, &commits)?).any(|name| survey.copied.contains(&path(name))))
    }

    /// Finds commits and stashes that an agent made and then left behind. If the branch has other
    /// work, they may be mere experiments, so they are set aside under a ref with a warning. If
    /// they are the only work, they are returned.
    pub(crate) fn strays(&mut self, tip: &str) -> Result<Vec<String>> {
        let options = ["log", "--walk-reflogs", "--no-show-signature", "--format=%gD %H %gs"];
        let args = [&options[..], &["--ignore-missing", "HEAD", "refs/stash", "--"]].concat();
        let (log, branch) =
            (line(&self.inside()?.runner.run(&args)?), format!("{}:", self.tree.branch));
        let (mut found, mut was_left) = (Vec::new(), false);
        // The reflog lists the newest entry first. A commit counts as left behind only if a
        // checkout or a reset followed it, and not an amend or a rebase.
        for entry in log.lines().map(|entry| entry.splitn(3, ' ').collect::<Vec<_>>()) {
            let [place, id, what] = entry[..] else { continue };
            if !place.starts_with("HEAD") {
                let stashed_on = what.strip_prefix("WIP on ").or(what.strip_prefix("On "));
                found
                    .extend(stashed_on.filter(|on| on.starts_with(&branch)).map(|_| ("stash", id)));
                continue;
            }
            if was_left && what.starts_with("commit") && !self.origin.reaches(tip, id)? {
                found.push(("commit", id));
            }
            was_left = what.starts_with("checkout:") || what.starts_with("reset:");
        }
        if tip == self.tree.base {
            return Ok(found.iter().map(|(kind, id)| format!("{kind} {id:.12}")).collect());
        }
        for (kind, id) in found {
            let (name, label) = (aside_ref(self.tree, id), &self.tree.label);
            if self.origin.find(&name)?.is_none() {
                self.origin.runner.run(&["update-ref", &name, id])?;
                self.warnings.push(format!("an agent in \"{label}\" left a {kind} that is not on its branch. It is kept as {name}"));
            }
        }
        Ok(Vec::new())
    }
}
