//! Makes in a checkout's files the edits that were made elsewhere. It makes all of them, or none.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::program::{Runner, fields, line, literal, path};
use crate::project::stage_all;
use crate::repository::Repository;
use crate::{Result, some_of};

impl Repository {
    /// Applies what changed from `base` to `tip`, or says why that cannot be done. The files may have
    /// changed since `base`, and those changes stay. So do the index and `HEAD`.
    pub fn apply(
        &self,
        [base, tip]: [&str; 2],
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<Result<(), String>> {
        let (runner, _index) = self.with_spare_index()?;
        let now = stage_all(&runner, is_wanted)?;
        // With `base` as the parent of both, a merge starts from it whatever their histories are.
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
        if let Some(names) = some_of(&self.in_the_way(&runner, &now, &merged)?) {
            return Ok(Err(format!("they would replace {names}, which Git does not track here")));
        }
        runner.run(&["update-index", "-q", "--ignore-submodules", "--refresh"])?;
        // This looks at every file before it changes one, and fails if one is not as the index has it.
        Ok(runner
            .run(&["read-tree", "-m", "-u", &now, &merged])
            .map(drop)
            .map_err(|it| it.to_string()))
    }

    /// What new files would overwrite. Git itself would do that to an ignored file without a word.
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

    /// Moves the branch that is checked out from `base` to `head`, if that only adds commits to it. The
    /// files stay as they are. Returns whether it did.
    pub fn take_commits(&self, base: &str, head: &str) -> Result<bool> {
        let only_adds = self.resolve("HEAD")? == base && self.reaches(head, base)?;
        if only_adds {
            self.runner.run(&["reset", "--quiet", head, "--"])?;
        }
        Ok(only_adds)
    }
}
