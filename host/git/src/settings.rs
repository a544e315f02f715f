//! Decides which of the programs that Git's configuration names may run.
//!
//! Git starts filters, merge drivers, signers and the programs that reach a remote for us, with the
//! user's rights. An agent must not be able to choose one, by `git config` or by editing a script
//! that one of them names. So:
//!
//! - A program is run as it was configured when the run first used the repository. It is refused if
//!   it names a script in the checkout that has changed since.
//! - A relative path in its command means the file in the user's checkout, not a worktree's copy.
//! - Where agents are confined, a command is refused if a file of the project names or holds it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use agentprism_core::paths;
use regex::{Captures, Regex};

use crate::Result;
use crate::program::{Runner, fields, line, path};

const PROGRAM_KEYS: &str = r"filter\..*\.(clean|smudge|process)|merge\..*\.driver|hook\..*\.command|gpg\.(.*\.)?(program|defaultkeycommand)|core\.(sshcommand|askpass|alternaterefscommand)|lfs\.(extension\..*\.(clean|smudge)|customtransfer\..*\.(path|args))";
/// Git asks every helper that these keys list, in order. An empty value clears the list.
const HELPER_KEYS: &str = r"credential\.(.*\.)?helper";
/// Git takes the first value of most of these keys, so an override cannot replace their programs.
const TRANSPORT_KEYS: &str = r"core\.gitproxy|remote\..*\.(uploadpack|receivepack|vcs)";
const OTHER_KEYS: &str = r"commit\.gpgsign|core\.sparsecheckout|checkout\.workers";

const LISTING_LIFE: Duration = Duration::from_millis(500);

/// The filters that `git lfs install` configures. They are always allowed, since an agent may well
/// run that command.
const LFS_COMMANDS: [&str; 3] =
    ["git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process"];
/// Replaces a refused program. It fails, so that Git does not go on as if no program were set.
const REFUSAL: &str =
    "echo agentprism does not run this program, which an agent could have changed >&2; exit 2 #";

/// The configured programs, each with its configuration key.
#[derive(Clone, Default)]
pub(crate) struct Programs {
    /// Those for which the last value of a key wins.
    single: BTreeMap<String, Program>,
    helpers: Vec<(String, Program)>,
    transports: Vec<(String, Program)>,
}

#[derive(Clone, PartialEq)]
struct Program {
    command: String,
    /// The files in the user's checkout that the command names, each with its ctime.
    scripts: Vec<(PathBuf, Option<(i64, i64)>)>,
}

#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// Settings that override Git's configuration.
    pub overrides: Vec<(String, String)>,
    /// Further overrides, which turn every filter off.
    pub without_filters: Vec<(String, String)>,
    pub signs: bool,
    pub is_sparse: bool,
    /// Whether Git must reach no remote, which is the only way to refuse a transport's program.
    pub is_offline: bool,
}

impl Settings {
    /// `runner` may be in any checkout of the repository at `git_dir`. `top` is the user's
    /// checkout.
    pub fn read(runner: &Runner, [git_dir, own_git_dir]: [&Path; 2], top: &Path) -> Result<Self> {
        let printed = Listing::of(runner, [git_dir, own_git_dir])?;
        let distrusted = runner.git.0.distrusted.as_deref();
        let is_distrusted = |file: &Path| {
            let file = paths::resolve(file);
            distrusted.is_some_and(|project| {
                file.starts_with(project) && !file.starts_with(project.join(".git"))
            })
        };
        let (mut settings, mut programs) = (Self::default(), Programs::default());
        let mut sets_workers = false;
        for [origin, entry] in fields(&printed).collect::<Vec<_>>().as_chunks().0 {
            let entry = line(entry);
            let (key, value) = entry.split_once('\n').unwrap_or((&entry, ""));
            let is_on = !["false", "no", "off", "0"].contains(&&*value.to_lowercase());
            let file = origin.strip_prefix(b"file:").map(|file| runner.cwd.join(path(file)));
            match key {
                "commit.gpgsign" => settings.signs = is_on,
                "core.sparsecheckout" => settings.is_sparse = is_on,
                "checkout.workers" => sets_workers = true,
                _ => {
                    let mut program = Program::new(key, value, top);
                    let mut files = file.iter().chain(program.scripts.iter().map(|(file, _)| file));
                    if !LFS_COMMANDS.contains(&value) && files.any(|file| is_distrusted(file)) {
                        program.command = REFUSAL.to_owned();
                    }
                    programs.add(key, program);
                }
            }
        }
        let mut known = runner.git.0.programs.lock();
        let first = known.entry(git_dir.to_owned()).or_insert_with(|| programs.clone());
        settings.overrides.push(("credential.helper".to_owned(), String::new()));
        settings
            .overrides
            .extend(first.helpers.iter().map(|(key, it)| (key.clone(), it.as_helper())));
        // A transport's command cannot be rewritten to name the user's copy of a script, so it may
        // name none.
        settings.is_offline = programs.transports.iter().any(|entry| {
            let (_, program) = entry;
            !first.transports.contains(entry)
                || program.command == REFUSAL
                || !program.scripts.is_empty()
        });
        let (first, programs) = (&first.single, &programs.single);
        for (key, now) in
            first.iter().chain(programs.iter().filter(|(key, _)| !first.contains_key(*key)))
        {
            let command = match &*now.command {
                _ if key.starts_with("hook.") => "true",
                command
                    if first.contains_key(key) && now.is_unchanged()
                        || LFS_COMMANDS.contains(&command) =>
                {
                    command
                }
                _ => REFUSAL,
            };
            settings.overrides.push((key.clone(), command.to_owned()));
            if let Some((filter, _)) = key.rsplit_once('.').filter(|_| key.starts_with("filter.")) {
                // A refused filter is made required. Otherwise Git would store the file unfiltered,
                // though the filter may be what encrypts it.
                let required =
                    (command == REFUSAL).then(|| (format!("{filter}.required"), "true".to_owned()));
                settings.overrides.extend(required);
                let off = [(key.clone(), ""), (format!("{filter}.required"), "false")];
                settings.without_filters.extend(off.map(|(key, value)| (key, value.to_owned())));
            }
        }
        if !sets_workers {
            // 0 means one worker for each core.
            settings.overrides.push(("checkout.workers".to_owned(), "0".to_owned()));
        }
        Ok(settings)
    }
}

/// The output of `git config` for one checkout. It is cached briefly, because steps come in bursts.
pub(crate) struct Listing {
    printed: Vec<u8>,
    at: Instant,
    /// The inode and ctime of each file that `git config` writes to. Git replaces the file when it
    /// writes, so a change gives it a new inode.
    stamps: [Option<(u64, i64, i64)>; 3],
}

impl Listing {
    fn of(runner: &Runner, [git_dir, own_git_dir]: [&Path; 2]) -> Result<Vec<u8>> {
        let shared = &runner.git.0;
        let files = [
            git_dir.join("config"),
            own_git_dir.join("config.worktree"),
            shared.home.join(".gitconfig"),
        ];
        let stamps = files
            .map(|file| file.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec())));
        let mut listings = shared.listings.lock();
        listings.retain(|_, listing| listing.at.elapsed() < LISTING_LIFE);
        if let Some(listing) = listings.get(own_git_dir).filter(|listing| listing.stamps == stamps)
        {
            return Ok(listing.printed.clone());
        }
        drop(listings);
        let pattern = format!("^({PROGRAM_KEYS}|{HELPER_KEYS}|{TRANSPORT_KEYS}|{OTHER_KEYS})$");
        let at = Instant::now();
        let (_, printed) =
            runner.ask(&["config", "-z", "--show-origin", "--get-regexp", &pattern], b"")?;
        shared
            .listings
            .lock()
            .insert(own_git_dir.to_owned(), Self { printed: printed.clone(), at, stamps });
        Ok(printed)
    }
}

impl Programs {
    fn add(&mut self, key: &str, program: Program) {
        if key.starts_with("credential.") {
            self.helpers.push((key.to_owned(), program));
        } else if key.starts_with("remote.") || key == "core.gitproxy" {
            self.transports.push((key.to_owned(), program));
        } else {
            self.single.insert(key.to_owned(), program);
        }
    }
}

impl Program {
    /// Parses a configured command, and makes each word that names a file under `top` absolute.
    fn new(key: &str, command: &str, top: &Path) -> Self {
        static WORD: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"'[^']*'|"[^"]*"|[^\s'";|&<>()]+"#).expect("the pattern is valid")
        });
        let command = match command.strip_prefix('!') {
            _ if !key.starts_with("credential.") => command,
            Some(shell_command) => shell_command,
            None if command.is_empty() || command.starts_with('/') => command,
            // This is a helper's name, as in `store --file FILE`. A file that it names is data.
            None => {
                return Self { command: format!("git credential-{command}"), scripts: Vec::new() };
            }
        };
        let mut scripts = Vec::new();
        let anchored = WORD.replace_all(command, |word: &Captures| {
            let name = word[0].trim_matches(['\'', '"']);
            let file = top.join(name);
            if !(name.contains(['/', '.'])
                && file.is_file()
                && paths::resolve(&file).starts_with(top))
            {
                return word[0].to_owned();
            }
            scripts.push((file.clone(), changed_at(&file)));
            format!("'{}'", file.to_string_lossy().replace('\'', r"'\''"))
        });
        // A signer's command is left as it is: no shell reads it, so quotes would break it, and
        // commits are signed in the user's checkout anyway.
        let command = if key.starts_with("gpg.") { command.into() } else { anchored };
        Self { command: command.into_owned(), scripts }
    }

    fn is_unchanged(&self) -> bool {
        self.scripts.iter().all(|(file, then)| changed_at(file) == *then)
    }

    /// The value for a credential helper's key, in which `!` starts a shell command.
    fn as_helper(&self) -> String {
        match self.command.as_str() {
            "" => String::new(),
            command if self.is_unchanged() => format!("!{command}"),
            _ => format!("!{REFUSAL}"),
        }
    }
}

fn changed_at(file: &Path) -> Option<(i64, i64)> {
    file.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()))
}
