//! Decides which of the programs that Git's configuration names may run.
//!
//! Git starts filters, merge drivers and signers for us, with the user's rights. An agent must not
//! be able to choose one, by `git config` or by editing a script that one of them names. So:
//!
//! - A program counts as it was configured when the run first used the repository.
//! - A relative path in its command means the file in the user's checkout, not a worktree's copy.
//! - Where agents are confined, a command is refused if a file of the project names or holds it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use agentprism_core::paths;
use regex::{Captures, Regex};

use crate::Result;
use crate::program::{Runner, fields, line, path};

const PROGRAM_KEYS: &str = r"filter\..*\.(clean|smudge|process)|merge\..*\.driver|hook\..*\.command|gpg\.(.*\.)?(program|defaultkeycommand)|core\.(sshcommand|askpass|gitproxy)|lfs\.(extension\..*\.(clean|smudge)|customtransfer\..*\.path)";
const OTHER_KEYS: &str = r"commit\.gpgsign|core\.sparsecheckout|checkout\.workers";

/// What `git lfs install` writes, which an agent may well run.
const LFS_COMMANDS: [&str; 3] =
    ["git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process"];
/// It fails, so that Git does not go on as if there were no such program.
const REFUSAL: &str =
    "echo agentprism does not run this program, which an agent could have changed >&2; exit 2 #";

/// Commands by their keys.
pub(crate) type Programs = BTreeMap<String, String>;

#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// These are laid over the configuration.
    pub overrides: Vec<(String, String)>,
    /// These turn every filter off.
    pub without_filters: Vec<(String, String)>,
    pub signs: bool,
    pub is_sparse: bool,
}

impl Settings {
    /// `runner` is in any checkout of the repository at `git_dir`. `top` is the user's own.
    pub fn read(runner: &Runner, git_dir: &Path, top: &Path) -> Result<Self> {
        let pattern = format!("^({PROGRAM_KEYS}|{OTHER_KEYS})$");
        let (_, printed) =
            runner.ask(&["config", "-z", "--show-origin", "--get-regexp", &pattern], b"")?;
        let distrusted = runner.git.0.distrusted.as_deref();
        let is_distrusted = |file: &Path| {
            let file = paths::resolve(file);
            distrusted.is_some_and(|project| {
                file.starts_with(project) && !file.starts_with(project.join(".git"))
            })
        };
        let (mut settings, mut programs) = (Self::default(), Programs::new());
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
                    let command = match anchored(value, top, is_distrusted) {
                        _ if LFS_COMMANDS.contains(&value) => value.to_owned(),
                        Some(command) if !file.is_some_and(|file| is_distrusted(&file)) => command,
                        _ => REFUSAL.to_owned(),
                    };
                    programs.insert(key.to_owned(), command);
                }
            }
        }
        let mut known = runner.git.0.programs.lock();
        let first = known.entry(git_dir.to_owned()).or_insert_with(|| programs.clone());
        for (key, now) in &programs {
            let command = match first.get(key) {
                _ if key.starts_with("hook.") => "true",
                Some(command) => command,
                None if LFS_COMMANDS.contains(&&**now) => now,
                None => REFUSAL,
            };
            settings.overrides.push((key.clone(), command.to_owned()));
            if let Some((filter, _)) = key.rsplit_once('.').filter(|_| key.starts_with("filter.")) {
                // Otherwise Git would take the file as it is, though the filter may be what encrypts it.
                let required =
                    (command == REFUSAL).then(|| (format!("{filter}.required"), "true".to_owned()));
                settings.overrides.extend(required);
                let off = [(key.clone(), ""), (format!("{filter}.required"), "false")];
                settings.without_filters.extend(off.map(|(key, value)| (key, value.to_owned())));
            }
        }
        if !sets_workers {
            // One for each core.
            settings.overrides.push(("checkout.workers".to_owned(), "0".to_owned()));
        }
        Ok(settings)
    }
}

/// The command, with each word that names a file of `top` made absolute. Returns nothing if it
/// names a file that is distrusted.
fn anchored(command: &str, top: &Path, is_distrusted: impl Fn(&Path) -> bool) -> Option<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"'[^']*'|"[^"]*"|[^\s'";|&<>()]+"#).expect("the pattern is valid")
    });
    let mut is_refused = false;
    let anchored = WORD.replace_all(command, |word: &Captures| {
        let name = word[0].trim_matches(['\'', '"']);
        let file = top.join(name);
        let is_file = name.contains(['/', '.']) && file.is_file();
        is_refused |= is_file && is_distrusted(&file);
        match is_file && Path::new(name).is_relative() {
            true => format!("'{}'", file.to_string_lossy().replace('\'', r"'\''")),
            false => word[0].to_owned(),
        }
    });
    (!is_refused).then(|| anchored.into_owned())
}
