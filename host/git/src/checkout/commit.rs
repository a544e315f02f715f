//! Puts what was done in a worktree on its branch.
//!
//! When in doubt it changes nothing, and the folder stays for a person to look at.

use std::collections::BTreeSet;
use std::path::PathBuf;

use agentprism_core::worktree::{WorktreeKind, WorktreeState};

use super::{Checkout, Survey, branch_ref};
use crate::program::{fields, joined, line, literal, path};
use crate::{GitError, Result, some_of};

pub struct Committed {
    pub tip: String,
    /// Names the edits that the branch lacks, if there are any.
    pub left_out: Option<String>,
    /// Those that calls have made.
    pub ignored: BTreeSet<PathBuf>,
}

impl Checkout<'_> {
    /// Commits a call's work and updates the record, which the caller saves. Whatever fails, the folder
    /// stays, with a warning. `label` is the call's.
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

    /// Removes the worktree of a session that changed nothing. One in which there are new files that
    /// Git ignores stays, with a warning.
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

    /// An agent may have committed, on a branch of its own too, as long as that only adds to ours.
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
        if tip == self.tree.base {
            survey.left_out.extend(self.strays(&tip)?);
        }
        Ok(Committed { tip, left_out: some_of(&survey.left_out), ignored: survey.status.ignored })
    }

    /// A commit of the files, whatever state Git is in. No branch is moved.
    pub(super) fn commit_as_it_is(&mut self) -> Result<String> {
        let survey = Survey::take(&self.tree.clone(), &self.inside()?, &self.origin)?;
        self.commit_files(&survey, "Edits that agentprism set aside\n")
    }

    fn commit_files(&mut self, survey: &Survey, message: &str) -> Result<String> {
        let (inside, before) = (self.inside()?.runner, self.tree.commit().to_owned());
        let mut parent = survey.status.head.clone().unwrap_or_else(|| before.clone());
        if self.has_committed_copies(survey, &before, &parent)? {
            self.warnings.push(format!(
                "an agent's own commits in \"{}\" held files that were copied from your checkout, so they were replaced by one without those",
                self.tree.label
            ));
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

    /// Work that an agent committed or stashed and then stepped away from.
    pub(crate) fn strays(&mut self, tip: &str) -> Result<Vec<String>> {
        let options = ["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs"];
        let args = [&options[..], &["--ignore-missing", "HEAD", "refs/stash", "--"]].concat();
        let mut found = Vec::new();
        for entry in line(&self.inside()?.runner.run(&args)?).lines() {
            let (id, what) = entry.split_once(' ').unwrap_or((entry, ""));
            if what.starts_with("commit") && !self.origin.reaches(tip, id)? {
                found.push(format!("commit {id:.12}"));
            }
            let stashed_on = what.strip_prefix("WIP on ").or(what.strip_prefix("On "));
            if stashed_on.is_some_and(|rest| rest.starts_with(&format!("{}:", self.tree.branch))) {
                found.push(format!("stash {id:.12}"));
            }
        }
        Ok(found)
    }
}
