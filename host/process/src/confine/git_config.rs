//! Takes the credentials out of Git's configuration.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use agentprism_core::paths;
use git2::Config;
use url::Url;
use walkdir::WalkDir;

/// A key whose last part holds one of these is left out.
const SECRET_WORDS: [&str; 6] = ["cookie", "extraheader", "helper", "pass", "secret", "token"];

/// The configuration of a repository, of its worktrees and of its submodules, with the files that
/// those include.
pub fn configurations(git: &Path) -> Vec<PathBuf> {
    let is_bulk =
        |path: &Path| ["lfs", "logs", "objects", "refs"].iter().any(|it| path.ends_with(it));
    let entries = WalkDir::new(git).into_iter().filter_entry(move |entry| !is_bulk(entry.path()));
    let files = entries.flatten().filter(|entry| entry.file_type().is_file());
    let mut all =
        Vec::from_iter(files.map(|entry| entry.into_path()).filter(|path| is_configuration(path)));
    let mut next = 0;
    while let Some(file) = all.get(next).cloned() {
        let new: Vec<_> = included(&file).into_iter().filter(|it| !all.contains(it)).collect();
        all.extend(new);
        next += 1;
    }
    all
}

fn included(file: &Path) -> Vec<PathBuf> {
    let mut all = Vec::new();
    let _ = Config::open(file).and_then(|config| {
        config.entries(Some(r"^include(if\..*)?\.path$"))?.for_each(|entry| {
            if entry.include_depth() == 0 && entry.has_value() {
                all.push(paths::resolve(
                    &file.with_file_name(&*String::from_utf8_lossy(entry.value_bytes())),
                ));
            }
        })
    });
    all.retain(|path| path.is_file());
    all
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
