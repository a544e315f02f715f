//! Finds and lists pi's session files, since pi has no command that finds, lists or deletes them.
//! Every function here blocks.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, iter};

use agent_client_protocol::v1::schema::{ListSessionsResponse, SessionInfo};
use serde::Deserialize;

use crate::{lines, transcript};

const PAGE: usize = 50;
/// How much of a file is searched for its header and title.
const HEAD_BYTES: u64 = 1 << 20;
/// The last second that RFC 3339 can express.
const LATEST_TIME: Duration = Duration::from_secs(253_402_300_799);

#[derive(Clone)]
pub struct Store {
    agent_folder: PathBuf,
    /// The sessions' folder from the command line or the environment, which outrank the settings
    /// files.
    chosen: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Header {
    id: String,
    cwd: PathBuf,
}

/// A position in a listing. Unlike an offset, it stays valid when sessions are added or deleted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    modified_ms: Reverse<u64>,
    file: PathBuf,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let (time, file) = text.split_once(':')?;
        Some(Self { modified_ms: Reverse(time.parse().ok()?), file: file.into() })
    }

    fn of(file: PathBuf) -> Option<Self> {
        let modified = file.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH);
        let modified = modified.unwrap_or_default().min(LATEST_TIME);
        Some(Self { modified_ms: Reverse(modified.as_millis() as u64), file })
    }
}

impl Store {
    pub fn new(pi_args: &[OsString]) -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let flag = pi_args.windows(2).rfind(|pair| pair[0] == "--session-dir");
        let chosen = flag.map(|pair| pair[1].clone()).or(variable("PI_CODING_AGENT_SESSION_DIR"));
        let agent_folder = variable("PI_CODING_AGENT_DIR").unwrap_or("~/.pi/agent".into());
        Self { agent_folder: agent_folder.into(), chosen: chosen.map(PathBuf::from) }
    }

    /// The session's file, and the folder that it was recorded in.
    pub fn find(&self, id: &str, cwd: Option<&Path>) -> Option<(PathBuf, PathBuf)> {
        let suffix = format!("_{id}.jsonl");
        let mut named = self.files(cwd).filter(|file| file.to_string_lossy().ends_with(&suffix));
        named.find_map(|file| {
            let (header, _) = open(&file)?;
            (header.id == id).then_some((file, header.cwd))
        })
    }

    /// Newest first.
    pub fn list(&self, cwd: Option<&Path>, after: Option<Cursor>) -> ListSessionsResponse {
        let mut places: Vec<_> = self.files(cwd).filter_map(Cursor::of).collect();
        places.retain(|place| after.as_ref().is_none_or(|after| place > after));
        places.sort();
        places.dedup();

        let mut found = places.iter().filter_map(|place| {
            let (header, rest) = open(&place.file)?;
            cwd.is_none_or(|cwd| same_folder(cwd, &header.cwd)).then_some((place, header, rest))
        });
        let (mut sessions, mut last) = (Vec::new(), None);
        for (place, header, rest) in found.by_ref().take(PAGE) {
            let time = UNIX_EPOCH + Duration::from_millis(place.modified_ms.0);
            let session = SessionInfo::new(header.id, header.cwd).title(transcript::title(rest));
            sessions.push(session.updated_at(humantime::format_rfc3339_millis(time).to_string()));
            last = Some(format!("{}:{}", place.modified_ms.0, place.file.display()));
        }
        ListSessionsResponse::new(sessions).next_cursor(found.next().and(last))
    }

    fn files(&self, cwd: Option<&Path>) -> impl Iterator<Item = PathBuf> + use<> {
        // pi resolves relative paths from the folder that it runs in.
        let resolve = |path: &Path| match (path.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => cwd.unwrap_or(Path::new(".")).join(path),
        };
        let agent_folder = resolve(&self.agent_folder);
        let custom = self.chosen.clone().or_else(|| {
            let project = cwd.and_then(|cwd| session_dir_setting(&cwd.join(".pi")));
            project.or_else(|| session_dir_setting(&agent_folder))
        });
        let by_project = children(agent_folder.join("sessions"));
        iter::chain(custom.map(|folder| resolve(&folder)), by_project)
            .flat_map(children)
            .filter(|file| file.extension().is_some_and(|extension| extension == "jsonl"))
    }
}

fn children(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn session_dir_setting(folder: &Path) -> Option<PathBuf> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Settings {
        session_dir: Option<PathBuf>,
    }
    let text = io::read_to_string(head(&folder.join("settings.json"))?).ok()?;
    lines::parse::<Settings>(text.trim_start_matches('\u{feff}')).ok()?.session_dir
}

fn head(file: &Path) -> Option<impl BufRead + use<>> {
    // Opening a named pipe would wait for ever.
    let file = file.is_file().then(|| File::open(file).ok())??;
    Some(BufReader::new(file.take(HEAD_BYTES)))
}

fn open(file: &Path) -> Option<(Header, impl BufRead + use<>)> {
    let (mut rest, mut line) = (head(file)?, String::new());
    rest.read_line(&mut line).ok()?;
    Some((lines::parse(&line).ok()?, rest))
}

pub fn same_folder(a: &Path, b: &Path) -> bool {
    a == b || matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn save(folder: &Path, id: &str, cwd: &Path) {
        fs::create_dir_all(folder).unwrap();
        let header = serde_json::json!({ "type": "session", "id": id, "cwd": cwd });
        fs::write(folder.join(format!("time_{id}.jsonl")), header.to_string()).unwrap();
    }

    #[test]
    fn pages_cover_a_folder_s_sessions_once() {
        let home = tempfile::tempdir().unwrap();
        let store = Store { agent_folder: home.path().into(), chosen: None };
        let (folder, cwd) = (home.path().join("sessions/any"), home.path().join("project"));
        (0..PAGE + 2).for_each(|id| save(&folder, &id.to_string(), &cwd));
        save(&folder, "elsewhere", home.path());
        fs::write(folder.join("broken.jsonl"), "{").unwrap();

        let first = store.list(Some(&cwd), None);
        let second = store.list(Some(&cwd), Cursor::parse(&first.next_cursor.unwrap()));
        assert_eq!((first.sessions.len(), second.sessions.len()), (PAGE, 2));
        assert_eq!(second.next_cursor, None);
        assert!(second.sessions.iter().all(|session| !first.sessions.contains(session)));
    }

    #[test]
    fn a_session_is_found_by_its_whole_id_where_the_settings_put_it() {
        let home = tempfile::tempdir().unwrap();
        let store = Store { agent_folder: home.path().into(), chosen: None };
        let cwd = home.path().join("project");
        fs::write(home.path().join("settings.json"), r#"{"sessionDir":"saved"}"#).unwrap();
        save(&cwd.join("saved"), "a_b", &cwd);

        assert_eq!(store.find("a_b", Some(&cwd)).unwrap().1, cwd);
        assert!(store.find("b", Some(&cwd)).is_none());
    }
}
