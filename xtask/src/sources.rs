//! A hash of what the built-in components are made from, to tell without a WebAssembly toolchain
//! whether they are stale.

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::workspace::{read_toml, root};

pub const RECORD: &str = "host/sandbox/components/sources.sha256";

const FOLDERS: [&str; 3] = ["plugin-api", "plugins", "wit"];
const EXTENSIONS: [&str; 4] = ["js", "rs", "toml", "wit"];

/// Covers the guests' own files and their profile. The rebuild in CI covers their dependencies.
pub fn hash() -> anyhow::Result<String> {
    let root = root()?;
    let mut hasher = Sha256::new();
    for folder in FOLDERS {
        for entry in WalkDir::new(root.join(folder)).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known))
            {
                hasher.update(path.strip_prefix(&root)?.as_os_str().as_encoded_bytes());
                hasher.update(Sha256::digest(std::fs::read(&path)?));
            }
        }
    }
    hasher.update(read_toml("Cargo.toml")?["profile"]["guest"].to_string());
    Ok(format!("{}\n", hex::encode(hasher.finalize())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_components_come_from_these_sources() {
        let recorded = std::fs::read_to_string(root().unwrap().join(RECORD)).unwrap();
        assert_eq!(recorded, hash().unwrap(), "a guest changed: run `cargo xtask components`");
    }
}
