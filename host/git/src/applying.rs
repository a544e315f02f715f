//! Applies edits that were made elsewhere to a checkout's files, either all of them or none.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::checkout::Index;
use crate::program::{Runner, fields, line, literal, path};
use crate::project::wanted_changes;
use crate::repository::Repository;
use crate::{Result, some_of};

impl Repository {
    /// Applies the changes from `base` to `tip`, or says why it cannot. Local changes made since
    /// `base` are kept, and the index and `HEAD` are not touched.
    pub fn apply(
        &self,
        [base, tip]: [&str; 2],
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<Result<(), String>> {
        let (runner, _index) = self.with_spare_index()?;
        let (status, left_out) = wanted_changes(&runner, is_wanted)?;
        status.stage(&runner)?;
        let now = runner.line(&["write-tree"])?;
        // Giving both sides `base` as their parent makes it the merge base, whatever their
        // histories.
        let ours = self.carrier(&now, Some(base))?;
        let theirs = self.carrier(&format!("{tip}^{{tree}}"), Some(base))?;
        let options = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"];
        let (is_clean, printed) =
            self.runner.ask(&[&options[..], &[&ours, &theirs]].concat(), b"")?;
        let mut printed = fields(&printed);
        let merged = line(printed.next().unwrap_or_default());
        if !is_clean {
            let names = some_of(&Vec::from_iter(printed.map(path)));
            let names = names.unwrap_or_else(|| "its files".to_owned());
            return Ok(Err(format!("{names} changed here meanwhile, in the same places")));
        }
        let changed = self.changed_files(&now, &merged)?;
        let Index { hidden, absent, .. } = Index::read(self)?;
        let unseen = BTreeSet::from_iter([left_out, hidden, absent].concat());
        let is_unseen = |path: &&PathBuf| path.ancestors().any(|it| unseen.contains(it));
        if let Some(names) = some_of(&Vec::from_iter(changed.iter().filter(is_unseen))) {
            return Ok(Err(format!(
                "they change {names}, which your checkout leaves out, or has in a form that was not sent"
            )));
        }
        if let Some(names) = some_of(&self.in_the_way(&runner, &now, &merged)?) {
            return Ok(Err(format!("they would replace {names}, which Git does not track here")));
        }
        let modes: Vec<_> =
            changed.iter().filter_map(|path| Some((path, self.mode_of(path)?))).collect();
        // Otherwise a new file outside a sparse checkout's folders would not be written.
        let runner = runner.with_settings([("core.sparseCheckout".to_owned(), "false".to_owned())]);
        runner.run(&["update-index", "-q", "--ignore-submodules", "--refresh"])?;
        // `read-tree` checks every file before it changes any, and fails if one differs from the
        // index.
        if let Err(error) = runner.run(&["read-tree", "-m", "-u", &now, &merged]) {
            return Ok(Err(error.to_string()));
        }
        // Git recreates each file with default permissions, which would expose a private file.
        for (path, before) in modes {
            let Some(now) = self.mode_of(path) else { continue };
            let runnable = if now & 0o100 == 0 { 0 } else { (before & 0o444) >> 2 };
            std::fs::set_permissions(
                self.top.join(path),
                Permissions::from_mode(before & 0o666 | runnable),
            )?;
        }
        Ok(Ok(()))
    }

    /// The permissions of a regular file. Returns `None` for anything else, or a path through a
    /// symlink.
    fn mode_of(&self, path: &Path) -> Option<u32> {
        let is_direct = path
            .ancestors()
            .skip(1)
            .all(|above| above == Path::new("") || !self.top.join(above).is_symlink());
        self.top
            .join(path)
            .symlink_metadata()
            .ok()
            .filter(|it| is_direct && it.is_file())
            .map(|it| it.permissions().mode())
    }

    /// The untracked files that the new files would overwrite. Git silently overwrites ignored
    /// ones.
    fn in_the_way(&self, runner: &Runner, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        let changed = |kind| {
            runner.paths(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", kind, from, to])
        };
        let deleted = BTreeSet::from_iter(changed("--diff-filter=D")?);
        let mut found = BTreeSet::new();
        for added in changed("--diff-filter=A")? {
            let kind = |path: &Path| self.top.join(path).symlink_metadata().ok();
            let is_file = |path: &&Path| kind(path).is_some_and(|it| !it.is_dir());
            match added.ancestors().filter(is_file).last() {
                Some(file) => found.extend((!deleted.contains(file)).then(|| file.to_owned())),
                None if kind(&added).is_some() => {
                    let options = ["ls-files", "-z", "--others", "--"].map(OsString::from);
                    found.extend(runner.paths(&[&options[..], &[literal(&added)]].concat())?);
                }
                None => {}
            }
        }
        Ok(found.into_iter().collect())
    }

    /// Fast-forwards the checked-out branch from `base` to `head`, provided that `tip` builds on
    /// `head`. The files are not changed. Returns whether the branch was moved.
    pub fn take_commits(&self, [base, head, tip]: [&str; 3]) -> Result<bool> {
        let is_here = self.resolve("HEAD")? == base && self.find(head)?.is_some();
        let only_adds = is_here && self.reaches(head, base)? && self.reaches(tip, head)?;
        if only_adds {
            self.runner.run(&["reset", "--quiet", head, "--"])?;
        }
        Ok(only_adds)
    }
}
