//! The copies of Git's files that a confined process sees in place of the real ones.

use std::fmt::Write;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use git2::Config;
use url::Url;
use walkdir::WalkDir;

/// A key whose last part holds one of these is left out.
const SECRET_WORDS: [&str; 6] = ["cookie", "extraheader", "helper", "pass", "secret", "token"];

/// The configuration of a repository, of its worktrees and of its submodules.
pub fn configurations(git: &Path) -> impl Iterator<Item = PathBuf> {
    let is_bulk =
        |path: &Path| ["lfs", "logs", "objects", "refs"].iter().any(|it| path.ends_with(it));
    let entries = WalkDir::new(git).into_iter().filter_entry(move |entry| !is_bulk(entry.path()));
    let files = entries.flatten().filter(|entry| entry.file_type().is_file());
    files.map(|entry| entry.into_path()).filter(|path| is_configuration(path))
}

pub fn is_configuration(path: &Path) -> bool {
    path.ends_with("config") || path.ends_with("config.worktree")
}

/// The text of a configuration without its credentials, if it has any. One that cannot be parsed is empty.
pub fn without_credentials(file: &Path) -> Option<String> {
    let (mut text, mut is_changed) = (String::new(), false);
    let read = Config::open(file).and_then(|config| {
        config.entries(None)?.for_each(|entry| {
            let name = String::from_utf8_lossy(entry.name_bytes());
            let value = if entry.has_value() { entry.value_bytes() } else { b"true" };
            let value = String::from_utf8_lossy(value);
            let (start, key) = name.rsplit_once('.').unwrap_or_default();
            let (section, part) =
                start.split_once('.').map_or((start, None), |(s, p)| (s, Some(p)));
            if entry.include_depth() > 0 {
                return;
            }
            if SECRET_WORDS.iter().any(|word| key.contains(word)) {
                is_changed = true;
                return;
            }
            let mut quote = |given: &str| {
                let clean = without_login(given);
                is_changed |= clean != given;
                format!(
                    "\"{}\"",
                    clean.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
                )
            };
            let part = part.map(|part| format!(" {}", quote(part))).unwrap_or_default();
            let _ = writeln!(text, "[{section}{part}]\n\t{key} = {}", quote(&value));
        })
    });
    (is_changed || read.is_err()).then_some(text)
}

/// A token may stand where the user's name does. An SSH user is no secret.
fn without_login(text: &str) -> String {
    let has_login = |url: &Url| {
        url.password().is_some() || url.scheme().contains("http") && !url.username().is_empty()
    };
    let Some(mut url) = Url::parse(text).ok().filter(has_login) else { return text.to_owned() };
    let _ = (url.set_username(""), url.set_password(None));
    url.into()
}

/// A worktree's Git folder, as the process has it. It can write the index there, which
/// `git checkout -- file` needs, and the host reads nothing of what it writes.
pub struct WorktreeCopy {
    pub real: PathBuf,
    pub copy: PathBuf,
}

impl WorktreeCopy {
    /// The host's commits change the index, so this is done before each turn.
    pub fn refresh(&self) -> io::Result<()> {
        // A rename from outside follows no link that the process has left.
        let staged = self.copy.with_extension("new");
        for entry in fs::read_dir(&self.real)?.flatten() {
            let Some(found) = entry.metadata().ok().filter(fs::Metadata::is_file) else { continue };
            if entry.path().extension().is_none_or(|ending| ending != "lock") {
                fs::copy(entry.path(), &staged)?;
                // Git compares the files' times with that of the index.
                fs::File::open(&staged)?.set_modified(found.modified()?)?;
                // One that a mount covers stays as it is.
                if !is_configuration(&entry.path()) || !self.copy.join(entry.file_name()).exists() {
                    fs::rename(&staged, self.copy.join(entry.file_name()))?;
                }
            }
        }
        Ok(())
    }

    /// These are not copied, and stay read-only.
    pub fn folders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.real).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
    }
}
