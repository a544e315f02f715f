//! Reads one call: its details, its transcript, and the files that it changed.

use agentprism_core::task::blocking;
use agentprism_core::{CallIndex, RunId};
use agentprism_git::Repository;
pub use agentprism_store::TranscriptRange;

use crate::view::{self, CallDetail, CallReport, Changes, TranscriptPage};
use crate::{Service, ServiceError};

impl Service {
    pub async fn call_detail(
        &self,
        id: &RunId,
        attempt: Option<u32>,
        call: CallIndex,
    ) -> Result<CallDetail, ServiceError> {
        self.view(id, attempt, move |reader, run| CallDetail::read(reader, run, call)).await
    }

    pub async fn transcript(
        &self,
        id: &RunId,
        attempt: Option<u32>,
        call: CallIndex,
        range: TranscriptRange,
    ) -> Result<TranscriptPage, ServiceError> {
        self.view(id, attempt, move |reader, run| {
            Ok(TranscriptPage::read(reader, run, &view::call(reader, run, call)?, range)?)
        })
        .await
    }

    pub async fn call_report(
        &self,
        id: &RunId,
        attempt: Option<u32>,
        index: CallIndex,
    ) -> Result<CallReport, ServiceError> {
        let read = self.view(id, attempt, move |reader, run| {
            let record = view::call(reader, run, index)?;
            let tree =
                record.plan.worktree.as_ref().map(|id| reader.worktree(id)).transpose()?.flatten();
            let page = TranscriptPage::read(reader, run, &record, TranscriptRange::WHOLE)?;
            Ok((
                CallDetail::read(reader, run, index)?,
                page,
                tree.filter(|_| record.source.is_some()),
                record.plan,
            ))
        });
        let (call, page, tree, plan) = read.await?;
        let mut changes =
            Changes::shown_in(&page.entries, call.session.as_ref().map(|session| &*session.cwd));
        // For a finished call in a worktree, the diff between its base and its tip is complete, so
        // prefer it to the edits in the transcript.
        if let (Some(tree), Some(bases), Some(tip)) = (tree, plan.base, plan.tip) {
            let git = self.git_for(&tree).await.git;
            let compare = move || {
                Repository::of(&git, &tree)?
                    .file_diffs(bases.split(' ').next().unwrap_or(&tip), &tip)
            };
            match blocking(compare).await {
                Ok(files) => changes = Changes { files, notes: Vec::new() },
                Err(error) => changes.notes.push(format!("its commit cannot be read: {error}")),
            }
        }
        let Changes { files, notes } = changes;
        Ok(CallReport {
            call,
            transcript: page.entries,
            is_abridged: page.is_abridged,
            files,
            notes,
        })
    }
}
