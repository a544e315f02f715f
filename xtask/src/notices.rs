//! Gathers the licences of all that is inside the binary: its crates, those of its built-in
//! components, the C libraries that they bundle, and the packages of the monitor's page.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;

use cargo_metadata::{Metadata, Package};
use walkdir::WalkDir;

use crate::workspace::{cargo, output, root};

const PREAMBLE: &str =
    "agentprism includes the software below, and the Rust standard library (MIT OR Apache-2.0).
The source of each crate is published under its name and version. A licence that has no file here is
the standard text of its SPDX name.\n";
/// The committed notices, for the parts whose licences are in no crate's files.
const COMMITTED: [&str; 2] = ["host/sandbox/components/NOTICES", "host/monitor/monitor.notices"];
const FILE_STARTS: [&str; 5] = ["copying", "copyright", "licence", "license", "notice"];

pub fn gather(metadata: &Metadata) -> anyhow::Result<String> {
    let root = root()?;
    let is_guest = |package: &&Package| {
        package.manifest_path.starts_with(root.join("plugins").to_string_lossy().as_ref())
    };
    let mut used = linked(["--package=agentprism", "--features=cluster"].map(str::to_owned))?;
    let guests = metadata
        .workspace_packages()
        .into_iter()
        .filter(is_guest)
        .map(|guest| format!("--package={}", guest.name));
    used.extend(linked(guests.chain(["--target=wasm32-unknown-unknown".to_owned()]))?);

    let (mut notices, mut holders) =
        (format!("{PREAMBLE}\n"), BTreeMap::<String, Vec<String>>::new());
    for package in metadata.packages.iter().filter(|package| package.source.is_some()) {
        let title = format!("{} v{}", package.name, package.version);
        if used.contains(&title) {
            let licence = package.license.as_deref().unwrap_or("see its files below");
            let by = if package.authors.is_empty() {
                String::new()
            } else {
                format!(", by {}", package.authors.join(", "))
            };
            writeln!(notices, "{title} ({licence}){by}")?;
            for (path, text) in licence_files(package)? {
                holders.entry(text).or_default().push(format!("{title}: {path}"));
            }
        }
    }
    for (text, files) in holders {
        writeln!(notices, "\n======== {}\n\n{text}", files.join("\n======== "))?;
    }
    for path in COMMITTED {
        notices += &fs::read_to_string(root.join(path))?;
    }
    Ok(notices)
}

/// The crates that the selected packages link, each as "name vVERSION".
fn linked(selection: impl IntoIterator<Item = String>) -> anyhow::Result<BTreeSet<String>> {
    let tree = output(
        cargo()?
            .args(["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none"])
            .args(selection),
    )?;
    Ok(tree.lines().map(|line| line.split(' ').take(2).collect::<Vec<_>>().join(" ")).collect())
}

fn licence_files(package: &Package) -> anyhow::Result<Vec<(String, String)>> {
    let (folder, mut files) = (package.manifest_path.with_file_name(""), Vec::new());
    let entries = WalkDir::new(&folder).max_depth(4).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.file_name() != ".github") {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if entry.file_type().is_file()
            && !name.ends_with(".rs")
            && FILE_STARTS.iter().any(|start| name.starts_with(start))
        {
            let text = String::from_utf8_lossy(&fs::read(entry.path())?).trim_end().to_owned();
            files.push((entry.path().strip_prefix(&folder)?.display().to_string(), text));
        }
    }
    Ok(files)
}
