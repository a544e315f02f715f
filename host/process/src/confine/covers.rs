//! Finds the paths that a confined process may not write or read, in the folders that it was granted.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use agentprism_core::paths;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::denials::Denied;
use super::{Confinement, git_config, project_settings};

/// A read-only mount on a path.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cover {
    pub path: PathBuf,
    /// The file or folder that is mounted over the path. With `None`, the path stays readable.
    pub stand_in: Option<PathBuf>,
}

/// Finds the existing paths that need a cover. A folder in the result stands for all that it holds.
pub fn find(confinement: &Confinement) -> BTreeMap<PathBuf, Denied> {
    let mut found = find_without_targets(confinement);
    follow_links(&mut found);
    found.retain(|path, denied| {
        let is_open = match denied {
            Denied::Reading => confinement.is_readable(path),
            Denied::Writing => confinement.is_writable(path),
        };
        is_open && !paths::is_missing(path)
    });
    found
}

/// Like [`find`], but it follows no link, and the result may name missing paths.
pub fn find_without_targets(confinement: &Confinement) -> BTreeMap<PathBuf, Denied> {
    let (judge, mut found) = (confinement.denials.judge(), BTreeMap::new());
    for given in confinement.all_settings() {
        if let Some((parent, name)) = given.parent().zip(given.file_name()) {
            found.insert(paths::resolve(parent).join(name), Denied::Writing);
        }
    }
    for root in confinement.read.iter().chain(&confinement.write) {
        found.extend(judge.of(root).map(|denied| (root.clone(), denied)));
    }
    let writable = confinement.write.iter().map(|root| (&**root, usize::MAX));
    let mut starts: Vec<_> = writable.chain(judge.starts()).collect();
    starts.sort();
    starts.dedup();
    for (start, depth) in starts {
        let mut walk = WalkDir::new(start).follow_root_links(false).max_depth(depth).into_iter();
        while let Some(entry) = walk.next() {
            let Ok(entry) = entry else { continue };
            let (path, is_inner) = (entry.path(), entry.depth() > 0);
            let is_settings = is_inner && is_settings(&entry) && confinement.is_writable(path);
            let denied = judge.of_entry(path).max(is_settings.then_some(Denied::Writing));
            // A process with its own sandbox may open datagram sockets, so only a cover keeps it
            // from this one.
            let is_socket = confinement.has_own_sandbox && entry.file_type().is_socket();
            let denied = denied.max(is_socket.then_some(Denied::Reading));
            if let Some(denied) = denied {
                note(&mut found, path, denied);
            }
            // Some packages ship settings, and a mount there would keep npm from removing them.
            let is_foreign =
                is_inner && [".git", "node_modules"].iter().any(|it| path.ends_with(it));
            let is_in_reach = || {
                let mut roots = confinement.read.iter().chain(&confinement.write);
                roots.any(|root| root.starts_with(path) || path.starts_with(root))
            };
            let may_hide = || judge.starts().any(|(start, _)| path.starts_with(start));
            let is_settled = denied == Some(Denied::Reading) || denied.is_some() && !may_hide();
            if entry.file_type().is_dir()
                && (is_settled || is_foreign && depth == usize::MAX || !is_in_reach())
            {
                walk.skip_current_dir();
            }
        }
    }
    found
}

fn note(found: &mut BTreeMap<PathBuf, Denied>, path: &Path, denied: Denied) {
    let known = found.entry(path.to_owned()).or_insert(denied);
    *known = denied.max(*known);
}

/// A link on the way to settings could be replaced, so it counts as settings too.
fn is_settings(entry: &DirEntry) -> bool {
    project_settings::all_names().any(|name| {
        entry.path().ends_with(name)
            || entry.path_is_symlink() && Path::new(name).starts_with(entry.file_name())
    })
}

/// What is denied of a link is denied of its target, and the link itself stays as it is.
fn follow_links(found: &mut BTreeMap<PathBuf, Denied>) {
    let hooks = found.keys().filter(|path| path.ends_with(".git"));
    let hooks = hooks.map(|git| (git.join("hooks"), Denied::Writing));
    let links = found.clone().into_iter().chain(hooks).filter(|(path, _)| path.is_symlink());
    for (link, denied) in Vec::from_iter(links) {
        note(found, &paths::resolve(&link), denied);
        found.entry(link).and_modify(|known| *known = Denied::Writing);
    }
}

/// Writes the stand-ins that the covers need into `folder`.
pub fn make(
    confinement: &Confinement,
    found: BTreeMap<PathBuf, Denied>,
    folder: &Path,
) -> io::Result<Vec<Cover>> {
    let (closed_file, closed_folder) = (folder.join("file"), folder.join("folder"));
    File::options().write(true).create_new(true).mode(0o0).open(&closed_file)?;
    fs::create_dir(&closed_folder)?;
    fs::set_permissions(&closed_folder, Permissions::from_mode(0o0))?;
    let mut covers = Vec::new();
    if confinement.denials.hides_secrets {
        let inner = found.keys().filter(|path| path.ends_with(".git"));
        let repositories =
            inner.chain(&confinement.common_git).filter(|it| confinement.is_readable(it));
        let mut files: Vec<_> =
            repositories.flat_map(|git| git_config::configurations(git)).collect();
        files.retain(|file| confinement.is_readable(file));
        files.sort();
        files.dedup();
        for path in files {
            if let Some(text) = git_config::without_credentials(&path) {
                let stand_in = folder.join(covers.len().to_string());
                fs::write(&stand_in, text)?;
                covers.push(Cover { path, stand_in: Some(stand_in) });
            }
        }
    }
    covers.extend(found.into_iter().map(|(path, denied)| {
        let closed = if path.is_dir() { &closed_folder } else { &closed_file };
        Cover { stand_in: (denied == Denied::Reading).then(|| closed.clone()), path }
    }));
    Ok(covers)
}
