//! The difference between two commits, a file at a time, for a person to read.

use agentprism_core::transcript::{FileChange, FileDiff, MOST_TEXT_BYTES};

use crate::program::fields;
use crate::{Repository, Result};

/// If the patch is larger than this, the files are listed without their changes.
const MOST_READ_BYTES: usize = 64 << 20;
const MOST_SHOWN_BYTES: usize = 4 << 20;
const HEADER: &str = "\ndiff --git ";

impl Repository {
    pub fn file_diffs(&self, from: &str, to: &str) -> Result<Vec<FileDiff>> {
        let names = self.runner.run(&[
            "diff-tree",
            "-r",
            "-z",
            "--name-status",
            "--find-renames",
            from,
            to,
        ])?;
        let patch = self.diff(from, to, MOST_READ_BYTES)?;
        let text = format!("\n{}", String::from_utf8_lossy(patch.as_deref().unwrap_or_default()));
        // Git lists the files in the order of the patch.
        let (mut parts, mut room) = (text.split(HEADER).skip(1), MOST_SHOWN_BYTES);
        let (mut names, mut files) = (fields(&names).map(String::from_utf8_lossy), Vec::new());
        while let Some(status) = names.next() {
            let change = match status.chars().next() {
                Some('A') => FileChange::Added,
                Some('D') => FileChange::Deleted,
                Some('R') => FileChange::Renamed,
                _ => FileChange::Modified,
            };
            let old_path =
                (change == FileChange::Renamed).then(|| names.next()).flatten().map(Into::into);
            // A file that became a symlink, or the reverse, has two parts: a deletion and an
            // addition.
            let own: Vec<_> = parts.by_ref().take(if status == "T" { 2 } else { 1 }).collect();
            let hunks = own
                .iter()
                .filter_map(|part| Some(part[part.find("\n@@")? + 1..].trim_end_matches('\n')));
            let hunks: String = hunks.flat_map(|hunks| [hunks, "\n"]).collect();
            let path = names.next().unwrap_or_default();
            let file = FileDiff::new(&path, change, &hunks, &mut room.min(MOST_TEXT_BYTES));
            room -= file.patch.len();
            files.push(FileDiff {
                old_path,
                is_binary: own.iter().any(|part| part.contains("\nBinary files ")),
                is_cut: file.is_cut || patch.is_none(),
                ..file
            });
        }
        Ok(files)
    }
}
