//! For a folder that is lent to one turn after another, each of which brings a commit and takes its edits away.

use std::path::PathBuf;

use agentprism_core::worktree::PendingStep;

use super::{Checkout, Survey};
use crate::Result;

/// What a turn has left in the folder.
pub struct Gathered {
    /// The last commit that the agent made itself, if `tip` builds on that.
    pub head: Option<String>,
    /// A commit of the files.
    pub tip: String,
    /// The edits that it cannot hold, each with its reason.
    pub left_out: Vec<String>,
    /// The new files that Git ignores.
    pub ignored: Vec<PathBuf>,
}

impl Checkout<'_> {
    /// Brings the folder to a commit, whatever it holds. Files that Git ignores stay.
    pub fn start_from(&mut self, commit: &str) -> Result<()> {
        (self.tree.base, self.tree.tip) = (commit.to_owned(), None);
        if self.has_folder() {
            self.tree.pending = Some(PendingStep::Command);
            self.discard_command()?;
            return self.note_ignored();
        }
        self.origin.set_ref(&super::branch_ref(self.tree), commit)?;
        self.tree.pending = Some(PendingStep::Make);
        self.make()
    }

    pub fn gather(&mut self, message: &str) -> Result<Gathered> {
        let survey = Survey::take(&self.tree.clone(), &self.inside()?, &self.origin)?;
        let tip = self.commit_files(&survey, message)?;
        let Survey { status, left_out, .. } = survey;
        let mut head = status.head.filter(|head| *head != self.tree.base);
        if let Some(own) = &head
            && !self.origin.reaches(&tip, own)?
        {
            head = None;
        }
        Ok(Gathered { head, tip, left_out, ignored: status.ignored.into_iter().collect() })
    }

    /// What the files need beyond their commit, which only a clone that was set up for them has.
    pub fn special_needs(&mut self) -> Result<Option<&'static str>> {
        if self.tree.path.join(".gitmodules").exists() {
            return Ok(Some("submodules"));
        }
        let args = ["ls-files", "-z", "--", ":(attr:filter=lfs)", ":(attr:filter=git-crypt)"];
        let filtered = self.inside()?.runner.paths(&args)?;
        Ok((!filtered.is_empty()).then_some("files in Git LFS or git-crypt"))
    }
}
