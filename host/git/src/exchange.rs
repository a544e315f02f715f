//! Passes commits between machines, through refs on a Git remote. A ref there is created once and
//! never moved, so if two machines try to create the same ref, both learn which was first.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use crate::program::{Runner, line};
use crate::repository::Repository;
use crate::{Git, GitError, Result};

const TRANSFER_WAIT: Duration = Duration::from_secs(1800);
const LISTING_WAIT: Duration = Duration::from_secs(60);
const PARCEL_FILE: &str = "parcel.json";
const REFS_AT_ONCE: usize = 500;
const PUSH: [&str; 6] = [
    "push",
    "--quiet",
    "--no-verify",
    "--no-signed",
    "--no-follow-tags",
    "--recurse-submodules=no",
];

#[derive(Clone)]
pub struct Exchange {
    pub repository: Repository,
    pub url: String,
}

impl Git {
    /// Fails unless the remote can be read, with the configuration that holds in `folder`.
    pub fn check_remote(&self, folder: &Path, url: &str) -> Result<()> {
        let runner =
            self.repository(folder).map_or_else(|_| Runner::new(self, folder), |it| it.runner);
        runner.within(LISTING_WAIT, &["ls-remote", "--", url, "HEAD"], b"").map(drop)
    }

    /// Makes a clone with no files and no remote, so that nothing in it tells how to reach `url`.
    pub fn clone_anonymously(&self, url: &str, folder: &Path) -> Result<()> {
        let draft = tempfile::tempdir_in(folder.with_file_name(""))?;
        let runner = Runner::new(self, draft.path());
        let clone =
            ["clone", "--quiet", "--no-checkout", "--no-tags", "--origin=origin", "--", url, "."];
        runner.within(TRANSFER_WAIT, &clone, b"")?;
        runner.run(&["remote", "remove", "origin"])?;
        // The cloned branch would go stale under a name that an agent may look for, so it becomes a
        // hidden ref. That still tells the remote which commits a fetch can skip.
        if let (true, branch) = runner
            .ask(&["rev-parse", "--verify", "--quiet", "--symbolic-full-name", "HEAD"], b"")?
        {
            runner.run(&["update-ref", "refs/agentprism/cloned", "HEAD"])?;
            runner.run(&["update-ref", "-d", &line(&branch)])?;
        }
        runner.run(&["reflog", "expire", "--expire=all", "--all"])?;
        Ok(std::fs::rename(draft.keep(), folder)?)
    }
}

impl Exchange {
    /// The refs on the remote that match a pattern, each with its commit.
    pub fn list(&self, pattern: &str) -> Result<Vec<(String, String)>> {
        let args = ["ls-remote", "--refs", "--", &self.url, pattern];
        let printed = line(&self.repository.runner.within(LISTING_WAIT, &args, b"")?);
        let refs = printed.lines().filter_map(|entry| entry.split_once('\t'));
        Ok(refs.map(|(commit, name)| (name.to_owned(), commit.to_owned())).collect())
    }

    fn transfer(&self, args: &[&str]) -> Result<Vec<u8>> {
        // Over HTTP, Git can tell a transfer that has stalled from one that is large.
        let runner = self.repository.runner.clone().with("GIT_HTTP_LOW_SPEED_LIMIT", "1");
        runner.with("GIT_HTTP_LOW_SPEED_TIME", "120").within(TRANSFER_WAIT, args, b"")
    }

    fn find(&self, name: &str) -> Result<Option<String>> {
        Ok(self.list(name)?.into_iter().find(|(found, _)| found == name).map(|(_, commit)| commit))
    }

    /// Creates a ref on the remote. Returns false if it already exists at another commit.
    pub fn create(&self, name: &str, commit: &str) -> Result<bool> {
        let (only_if_new, spec) =
            (format!("--force-with-lease={name}:"), format!("{commit}:{name}"));
        let args = [&PUSH[..], &[&only_if_new, "--", &self.url, &spec]].concat();
        match self.transfer(&args) {
            Ok(_) => Ok(true),
            Err(error) => self.find(name).ok().flatten().map(|found| found == commit).ok_or(error),
        }
    }

    /// Returns the commit of a ref on the remote, and keeps it here as `local`.
    pub fn fetch(&self, name: &str, local: &str) -> Result<String> {
        if let Some(commit) = self.repository.find(local)? {
            return Ok(commit);
        }
        // A fetch reads every worktree, and fails if one is being added or removed.
        let turn = File::open(&self.repository.git_dir)?;
        turn.lock_shared()?;
        let options = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-prune"];
        let spec = format!("{name}:{local}");
        let args = [&options[..], &["--no-recurse-submodules", "--", &self.url, &spec]].concat();
        self.transfer(&args)?;
        self.repository.resolve(local)
    }

    /// Deletes these refs on the remote, and here.
    pub fn delete(&self, names: &[String]) -> Result<()> {
        for names in names.chunks(REFS_AT_ONCE) {
            let specs: Vec<_> = names.iter().map(|name| format!(":{name}")).collect();
            let start = PUSH.into_iter().chain(["--", &self.url]);
            let args: Vec<_> = start.chain(specs.iter().map(String::as_str)).collect();
            self.transfer(&args)?;
            self.repository.delete_refs(names)?;
        }
        Ok(())
    }

    /// Makes a commit that holds `contents` as its only file. Fetching it also fetches `parent`.
    pub fn pack(&self, contents: &[u8], parent: Option<&str>) -> Result<String> {
        let runner = &self.repository.runner;
        let blob = line(&runner.feed(&["hash-object", "-w", "--stdin"], contents)?);
        let entry = format!("100644 blob {blob}\t{PARCEL_FILE}\n");
        self.repository.carrier(&line(&runner.feed(&["mktree"], entry.as_bytes())?), parent)
    }

    pub fn unpack(&self, commit: &str, most_bytes: usize) -> Result<Vec<u8>> {
        let file = format!("{commit}:{PARCEL_FILE}");
        self.repository.runner.at_most(&["cat-file", "blob", &file], most_bytes)?.ok_or_else(|| {
            let limit = agentprism_core::text::bytes(most_bytes);
            GitError::Failed(format!("{commit:.12} holds more than the limit of {limit}"))
        })
    }

    /// Runs `git gc --auto`, which packs objects and drops old unreachable ones when that is due.
    pub fn tidy(&self) -> Result<()> {
        let args = ["-c", "gc.auto=6700", "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet"];
        self.repository.runner.run(&args).map(drop)
    }
}
