//! Merges commits into new ones. No file is touched, so a step that is cut short leaves nothing
//! behind.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::program::{fields, line, literal, path};
use crate::repository::Repository;
use crate::{Result, some_of};

/// The prefix of the message of a commit whose files contain conflicts.
const UNRESOLVED: &str = "Unresolved conflicts: ";
const MARKER: &str = "^(<{7,}|>{7,}|[|]{7,})( |\r?$)|^={7}\r?$";
const PATHS_AT_ONCE: usize = 500;

pub enum Merged {
    Clean(String),
    Conflict(Conflict),
    Unrelated,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conflict {
    pub ours: String,
    pub theirs: String,
    /// A commit with `ours` and `theirs` as its parents, and the conflicts in its files.
    pub commit: String,
    pub files: Vec<String>,
    /// The paths that each conflict involves. A file that both sides renamed has three, for
    /// example.
    groups: Vec<Vec<PathBuf>>,
    /// Git's description of the conflicts.
    pub message: String,
}

impl Repository {
    pub fn merge(
        &self,
        [ours, theirs]: [&str; 2],
        message: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Merged> {
        if self.reaches(ours, theirs)? {
            return Ok(Merged::Clean(ours.to_owned()));
        }
        if self.reaches(theirs, ours)? {
            return Ok(Merged::Clean(theirs.to_owned()));
        }
        let args = ["merge-tree", "--write-tree", "--name-only", "-z", ours, theirs];
        let (is_clean, printed) = match self.runner.ask(&args, b"") {
            Err(_) if !self.runner.ask(&["merge-base", ours, theirs], b"")?.0 => {
                return Ok(Merged::Unrelated);
            }
            answer => answer?,
        };
        // The output is the tree, the files in conflict, an empty field, and then the notes.
        let mut printed = printed.split(|byte| *byte == 0).map(line);
        let tree = printed.next().unwrap_or_default();
        if is_clean {
            return self.commit(&tree, &[ours, theirs], message, warnings).map(Merged::Clean);
        }
        let mut files: Vec<_> = printed.by_ref().take_while(|file| !file.is_empty()).collect();
        let (mut notes, mut groups, has_files) = (Vec::new(), Vec::new(), !files.is_empty());
        // Each note is a count, that many paths, a kind and a text.
        while let Some(Ok(count)) = printed.next().map(|count| count.parse()) {
            let paths: Vec<_> = printed.by_ref().take(count).collect();
            let (kind, text) = (printed.next().unwrap_or_default(), printed.next());
            if kind.starts_with("CONFLICT") {
                notes.extend(text);
                groups.push(paths.iter().map(PathBuf::from).collect());
                files.extend(paths.into_iter().filter(|_| !has_files));
            }
        }
        let commit =
            self.commit(&tree, &[ours, theirs], &format!("{UNRESOLVED}{message}"), warnings)?;
        let (ours, theirs) = (ours.to_owned(), theirs.to_owned());
        Ok(Merged::Conflict(Conflict {
            ours,
            theirs,
            commit,
            files,
            groups,
            message: notes.join("\n"),
        }))
    }

    /// Makes the merge commit with the files of `resolved`, or says why they do not resolve the
    /// conflict.
    ///
    /// Some conflicts have no markers, such as one in a binary file. Such a conflict counts as
    /// resolved only if the file was changed, or if the resolver `vouches` for it.
    pub fn conclude(
        &self,
        conflict: &Conflict,
        (resolved, vouches): (&str, bool),
        message: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Result<String, String>> {
        let Conflict { ours, theirs, commit, files, groups, .. } = conflict;
        let files: Vec<_> = files.iter().map(PathBuf::from).collect();
        let brought = self.changed_files(ours, commit)?;
        let is_undone = brought.iter().any(|file| !files.contains(file))
            && self.changed_files(ours, resolved)?.is_empty();
        if is_undone && !vouches
            || !self.reaches(resolved, ours)?
            || !self.reaches(resolved, theirs)?
        {
            return Ok(Err("the merge was undone, and not resolved".to_owned()));
        }
        let changed = self.changed_files(commit, resolved)?;
        let all: Vec<_> =
            files.iter().chain(&changed).collect::<BTreeSet<_>>().into_iter().collect();
        // A file may contain marker-like lines on purpose, as in a heading or a test case. So only
        // lines that neither side had are counted.
        let mut new = self.markers(resolved, &all)?;
        for side in [ours, theirs] {
            for (marker, count) in self.markers(side, &all)? {
                new.entry(marker).and_modify(|left| *left = left.saturating_sub(count));
            }
        }
        let marked = new.into_iter().filter(|(_, count)| *count > 0).map(|((file, _), _)| file);
        if let Some(names) = some_of(&Vec::from_iter(marked.collect::<BTreeSet<_>>())) {
            return Ok(Err(format!("conflict markers are left in {names}")));
        }
        let handled = groups.iter().filter(|group| group.iter().any(|path| changed.contains(path)));
        let handled: BTreeSet<_> = handled.flatten().chain(&changed).collect();
        let untouched: Vec<_> = files.iter().filter(|file| !handled.contains(file)).collect();
        if let Some(names) = some_of(&untouched).filter(|_| !vouches) {
            return Ok(Err(format!(
                "nothing was done about {names}, whose conflict has no markers. To keep such a file as it is, have `resolve` return true"
            )));
        }
        self.commit(&format!("{resolved}^{{tree}}"), &[ours, theirs], message, warnings).map(Ok)
    }

    /// Whether `tip` builds on a conflict that has not been concluded.
    pub fn is_unresolved(&self, base: &str, tip: &str) -> Result<bool> {
        let (pattern, range) = (format!("--grep=^{UNRESOLVED}"), format!("{base}..{tip}"));
        Ok(!self.runner.run(&["rev-list", "--first-parent", "-1", &pattern, &range])?.is_empty())
    }

    /// How often each of the files has each line that looks like a conflict marker.
    fn markers(
        &self,
        commit: &str,
        files: &[&PathBuf],
    ) -> Result<HashMap<(PathBuf, String), usize>> {
        let options =
            ["grep", "--text", "-z", "-E", "--no-color", "--no-line-number", "--no-column", "-e"];
        let mut counts = HashMap::new();
        for files in files.chunks(PATHS_AT_ONCE) {
            let args = options.into_iter().chain([MARKER, commit, "--"]).map(OsString::from);
            let args: Vec<_> = args.chain(files.iter().map(|file| literal(file))).collect();
            for found in self.runner.ask(&args, b"")?.1.split(|byte| *byte == b'\n') {
                let mut parts = fields(found);
                let Some((name, text)) = parts.next().zip(parts.next()) else { continue };
                let file = path(name.get(commit.len() + 1..).unwrap_or(name));
                *counts.entry((file, line(text))).or_default() += 1;
            }
        }
        Ok(counts)
    }
}
