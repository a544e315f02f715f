//! The files in which an agent records its own work, as far as its plugin may read them.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use agentprism_core::paths;
use agentprism_sandbox::backend::Cut;

/// The placeholder by which a plugin refers to a process's private folder.
pub const PRIVATE: &str = "${PRIVATE}";
const MOST_READ_BYTES: u32 = 1 << 20;
const MOST_NAMES: usize = 50_000;

/// Each folder as the plugin names it, with its real path if it has one.
#[derive(Clone, Default)]
pub struct Records(pub Vec<(String, Option<PathBuf>)>);

impl Records {
    /// Resolves a path that the plugin gave. Returns `None` if its folder has no real path, or if a
    /// symlink leads out of the folder.
    fn locate(&self, given: &str) -> Result<Option<PathBuf>, Cut> {
        let inside = self.0.iter().find_map(|(name, folder)| {
            let rest = Path::new(given).strip_prefix(name).ok()?;
            let is_plain = rest.components().all(|part| matches!(part, Component::Normal(_)));
            is_plain.then_some((folder, rest))
        });
        let forbidden = || Cut::Forbidden(format!("read {given:?}, which is none of its records"));
        let (folder, rest) = inside.ok_or_else(forbidden)?;
        let folder = folder.as_deref().map(paths::resolve);
        Ok(folder.and_then(|folder| {
            Some(paths::resolve(&folder.join(rest))).filter(|path| path.starts_with(&folder))
        }))
    }

    pub fn names(&self, folder: &str) -> Result<Vec<String>, Cut> {
        let entries = self.locate(folder)?.and_then(|folder| fs::read_dir(folder).ok());
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(|name| name.into_string().ok()).take(MOST_NAMES).collect())
    }

    pub fn size(&self, file: &str) -> Result<Option<u64>, Cut> {
        Ok(self.locate(file)?.and_then(|file| Some(file.metadata().ok()?.len())))
    }

    pub fn read(&self, file: &str, offset: u64, most: u32) -> Result<Vec<u8>, Cut> {
        let mut bytes = Vec::new();
        if let Some(path) = self.locate(file)?.filter(|path| path.is_file()) {
            // A file that cannot be read is treated as missing.
            let _ = File::open(path).and_then(|mut file| {
                file.seek(SeekFrom::Start(offset))?;
                file.take(most.min(MOST_READ_BYTES).into()).read_to_end(&mut bytes)
            });
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_reads_its_records_and_nothing_beside_them() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("log");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("a"), "record").unwrap();
        fs::write(home.path().join("key"), "secret").unwrap();
        std::os::unix::fs::symlink("../key", folder.join("link")).unwrap();
        let records = Records(vec![("~/log".to_owned(), Some(folder))]);
        assert_eq!(records.read("~/log/a", 2, 3).unwrap(), b"cor");
        assert_eq!(records.read("~/log/link", 0, 9).unwrap(), b"");
        for outside in ["~/key", "~/log/../key", "~/logs/a", "/etc/passwd"] {
            assert!(records.read(outside, 0, 9).is_err(), "{outside}");
        }
    }
}
