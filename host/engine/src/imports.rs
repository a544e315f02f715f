//! Finds and reads the files that a workflow imports, so that its run can store them.

use std::path::{Path, PathBuf};

use agentprism_core::task::blocking;
use agentprism_core::text::{self, near_miss, truncate};
use agentprism_core::{WorkflowError, file, paths};
use agentprism_sandbox::script::{Dependency, ScriptInstance};
use agentprism_store::ImportedFile;

use crate::endings::{self, is_script};
use crate::library::built_in;
use crate::saved::{Found, ScriptFolders};
use crate::script::{Script, Source, normalize};

const MOST_FILES: usize = 255;
const MOST_SHOWN_BYTES: usize = 200;

/// A file whose imports are being read.
struct Importer {
    /// Its index among the imported files. The workflow itself has none.
    index: Option<usize>,
    script: Script,
    unread: std::vec::IntoIter<Dependency>,
}

/// Reads the imports of `script` into `source`, using `instance` to parse each file.
pub async fn gather(
    source: &mut Source,
    script: &Script,
    instance: &mut ScriptInstance,
    folders: &ScriptFolders,
    most_bytes: usize,
) -> Result<(), WorkflowError> {
    let unread = source.dependencies(None, instance).await?.into_iter();
    let mut chain = vec![Importer { index: None, script: script.clone(), unread }];
    let (own_path, mut bytes) = (script.path.as_deref().map(paths::resolve), script.text.len());
    while let Some(importer) = chain.last_mut() {
        let Some(Dependency { specifier, at }) = importer.unread.next() else {
            chain.pop();
            continue;
        };
        let (from, place) = (importer.index, source.locate(Some(at)));
        let shown = truncate(&specifier, MOST_SHOWN_BYTES).into_owned();
        let refuse = |problem: String| {
            WorkflowError::invalid(format!("cannot import \"{shown}\": {problem}"))
                .at(place.clone())
        };
        let (asker, folders) = (importer.script.clone(), folders.clone());
        let file = blocking(move || read(&asker, &specifier, &folders, most_bytes))
            .await
            .map_err(refuse)?;

        let is_file = |it: &Importer| match it.index {
            Some(_) => it.script.name == file.name,
            None => own_path.is_some() && own_path == file.path,
        };
        if let Some(start) = chain.iter().position(is_file) {
            let names: Vec<_> = chain[start..].iter().map(|it| it.script.name.as_str()).collect();
            return Err(refuse(format!(
                "the imports are circular: {} → {}. Move what these files share into another",
                names.join(" → "),
                names[0]
            )));
        }
        let files = &mut source.imports.files;
        let known = files.iter().position(|known| known.name == file.name);
        let index = known.unwrap_or(files.len());
        match from {
            Some(from) => files[from].targets.push(index as u32),
            None => source.imports.targets.push(index as u32),
        }
        if known.is_some() {
            continue;
        }
        bytes += file.text.len();
        if index == MOST_FILES {
            return Err(refuse(format!("a workflow may import at most {MOST_FILES} files")));
        }
        if bytes > most_bytes {
            return Err(refuse(format!(
                "the limit for a script and its imports is {} (limits.script_bytes)",
                text::bytes(most_bytes)
            )));
        }
        let (name, text) = (file.name.clone(), normalize(&file.text));
        files.push(ImportedFile { name, text, targets: Vec::new() });
        let unread = source.dependencies(Some(index), instance).await?.into_iter();
        chain.push(Importer { index: Some(index), script: file, unread });
    }
    Ok(())
}

fn read(
    importer: &Script,
    specifier: &str,
    folders: &ScriptFolders,
    most_bytes: usize,
) -> Result<Script, String> {
    if !(specifier.starts_with("./") || specifier.starts_with("../")) {
        return Err(
            "a script can import only files of its own, by a path that starts with ./ or ../. \
            It has no packages, and none of Node's modules"
                .to_owned(),
        );
    }
    // A script that was given as text imports as if it were in the project's folder.
    let folder = importer.path.as_deref().map(paths::resolve);
    let folder = folder.as_deref().and_then(Path::parent).unwrap_or(&folders.project);
    let path = paths::resolve(&folder.join(specifier));
    let built_in = built_in::imported(&importer.text, specifier);
    match (locate(&path, specifier, folders), built_in) {
        (_, Some(built_in)) if importer.path.is_none() => Ok(built_in),
        (Ok(path), _) => {
            folders.read_allowed(Found::File(path), most_bytes).map_err(|problem| problem.0)
        }
        // An exact copy of a built-in workflow runs anywhere, unless its helpers were edited.
        (Err(_), Some(built_in))
            if !path.is_file()
                || file::read(&path, most_bytes).is_ok_and(|text| text == built_in.text) =>
        {
            Ok(built_in)
        }
        (Err(problem), _) => Err(problem),
    }
}

/// Finds an imported file. Its errors do not reveal what exists outside the allowed folders, so
/// that a script cannot explore the machine.
fn locate(path: &Path, specifier: &str, folders: &ScriptFolders) -> Result<PathBuf, String> {
    // TypeScript's own convention is to write `./lib.js` for `lib.ts`.
    let typed = endings::as_typescript(path);
    let typed = typed.filter(|typed| !path.exists() && folders.holds(path) && typed.is_file());
    let path = typed.as_deref().map_or(path.to_owned(), paths::resolve);
    if !folders.holds(&path) {
        return Err(
            "with links followed, it is outside the project and the folders of saved workflows. \
            Move it into one, or add its folder with --workflows-dir"
                .to_owned(),
        );
    }
    match (path.is_file(), is_script(&path)) {
        (true, true) => Ok(path),
        (true, false) => Err(format!(
            "only {} files can be imported. \
            To read another, call tool(\"workspace.read\", {{ path }})",
            endings::listed()
        )),
        (false, _) => {
            let shown = path.strip_prefix(&folders.project).unwrap_or(&path).display().to_string();
            let hint = likely_name(&path, folders).map(|name| {
                format!(
                    ". Did you mean \"{}\"?",
                    Path::new(specifier).with_file_name(name).display()
                )
            });
            let shown = truncate(&shown, MOST_SHOWN_BYTES);
            Err(format!("there is no file {shown}{}", hint.unwrap_or_default()))
        }
    }
}

/// Suggests a script in the missing file's folder, whose name adds an extension or differs by a
/// typo.
fn likely_name(missing: &Path, folders: &ScriptFolders) -> Option<String> {
    let (name, folder) = (missing.file_name()?.to_str()?, missing.parent()?);
    let entries = folder.read_dir().ok().filter(|_| folders.holds(folder))?.flatten();
    let scripts = entries.filter(|entry| is_script(&entry.path()));
    let names: Vec<_> = scripts.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let others = || names.iter().map(String::as_str).filter(|known| *known != name);
    let with_ending = others().find(|known| Path::new(known).file_stem() == Some(name.as_ref()));
    with_ending.or(near_miss(name, others())).map(str::to_owned)
}
