//! Writes a new saved workflow, from the blank template or as a copy of another.

use std::fs;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use agentprism_core::dialect::{Dialect, OWN_FOLDER};
use agentprism_core::paths;
use agentprism_core::task::blocking;
use agentprism_core::text::truncate;
use agentprism_engine::{
    ImportStatement, Inspected, Library, Script, built_in, is_typescript, saved,
};

use crate::{ScriptInput, Service, ServiceError};

const BLANK: &str = include_str!("../scaffold/blank.workflow.js");
const TYPES_FILE: &str = "agentprism.d.ts";
/// TypeScript rejects `return` outside a function, so this keeps an editor from flagging it.
const TOP_LEVEL_RETURN: &str =
    "\n// @ts-expect-error A workflow returns its result from the top level.\nreturn ";

pub struct NewWorkflow<'a> {
    /// It may end in `.js` or `.ts`, which then chooses the language.
    pub name: &'a str,
    /// The workflow to copy, with the files that it imports.
    pub from: Option<ScriptInput>,
    pub project_dir: &'a Path,
    /// The text of the declarations that are put beside it.
    pub types: &'a str,
}

pub struct WrittenWorkflow {
    pub name: String,
    pub path: PathBuf,
    /// The imported files that were copied with it.
    pub imports: Vec<PathBuf>,
}

impl Service {
    /// Writes a script into the project's folder of saved workflows.
    pub async fn new_workflow(
        &self,
        new: NewWorkflow<'_>,
    ) -> Result<WrittenWorkflow, ServiceError> {
        let name = saved::stem(new.name).unwrap_or(new.name).to_owned();
        if !saved::is_name(&name) || name.contains(':') {
            return Err(ServiceError::Input(format!(
                "\"{}\" cannot be a workflow's name. Use letters, digits, spaces, `.`, `_` and `-`",
                truncate(new.name, 200)
            )));
        }
        let library = self.library(new.project_dir, &[]).await?;
        let folder = library.project.join(OWN_FOLDER).join("workflows");
        let original = match new.from {
            Some(from) => self.read_script(from, &library).await?,
            None => Script { name: String::new(), text: BLANK.to_owned(), path: None },
        };
        let inspected = self.engine.inspect(&original, &library).await;
        let inspected = inspected.map_err(ServiceError::Rejected)?;
        let statements = self.engine.import_statements(&inspected).await;
        let statements = statements.map_err(ServiceError::Rejected)?;
        let mut helpers = copies_of_imports(&original, &inspected, &statements, &library, &folder)?;
        // The original's folder may have decided its dialect. If so, add `whenToUse` to the copy's
        // `meta`, which selects the same dialect.
        let mark =
            match inspected.dialect(&original) == Dialect::detect(None, false, &inspected.meta) {
                true => String::new(),
                false => format!(", whenToUse: {}", inspected.meta["description"]),
            };
        let text = self.engine.renamed(&inspected, &name, &mark).await.ok_or_else(|| {
            ServiceError::Input(format!("the meta.name of {} is not a plain string", original.name))
        })?;
        if is_typescript(&original.name) && name != new.name && !is_typescript(new.name) {
            let problem = format!("{} is TypeScript, so name its copy {name}.ts", original.name);
            return Err(ServiceError::Input(problem));
        }
        let ending =
            if is_typescript(new.name) || is_typescript(&original.name) { "ts" } else { "js" };
        let mut text = with_types(text);
        if original.name.is_empty() && ending == "ts" {
            text = text.replace("\nreturn ", TOP_LEVEL_RETURN);
        }
        let path = folder.join(format!("{name}.workflow.{ending}"));

        let types = new.types.to_owned();
        let write = move || {
            if let Some(taken) = saved::files_named(std::slice::from_ref(&folder), &name).next() {
                let shown = taken.display();
                return Err(ServiceError::Input(format!(
                    "{shown} exists already. Choose another name"
                )));
            }
            check_free(&mut helpers)?;
            for (path, text) in
                helpers.iter().map(|(path, text)| (path, text)).chain([(&path, &text)])
            {
                create(path, text)?;
            }
            write_types(&folder.join(TYPES_FILE), &types)?;
            let imports = helpers.into_iter().map(|(path, _)| path).collect();
            Ok(WrittenWorkflow { name, path, imports })
        };
        blocking(write).await
    }
}

/// Adds a first line that gives an editor the types of the globals.
fn with_types(mut text: String) -> String {
    if !text.contains(TYPES_FILE) {
        // Insert it below a Markdown fence or a shebang, since those work only at the very start.
        let is_wrapping = |line: &&str| {
            line.trim().is_empty()
                || ["```", "#!"].iter().any(|it| line.trim_start().starts_with(it))
        };
        let start = text.split_inclusive('\n').take_while(is_wrapping).map(str::len).sum();
        text.insert_str(start, &format!("/// <reference path=\"{TYPES_FILE}\" />\n"));
    }
    text
}

/// Returns the path and text of each imported file that a copy of the script in `folder` needs.
fn copies_of_imports(
    script: &Script,
    inspected: &Inspected,
    statements: &[ImportStatement],
    library: &Library,
    folder: &Path,
) -> Result<Vec<(PathBuf, String)>, ServiceError> {
    let own = script.path.as_deref().map(paths::resolve);
    let (own, folder) = (own.as_deref().and_then(Path::parent), paths::resolve(folder));
    // A copy in the original's folder finds the same imports, so none is copied.
    if own == Some(&folder) {
        return Ok(Vec::new());
    }
    let refuse = |imported: &str| {
        ServiceError::Input(format!(
            "{} imports {imported} through a link or from outside its folder, so a copy would not find that. Copy it by hand",
            script.name
        ))
    };
    let (files, mut places) = (&inspected.source.imports.files, Vec::new());
    for file in files {
        let path = library.project.join(&file.name);
        let below = Path::new(&file.name).strip_prefix(built_in::FOLDER).ok();
        let below = below.or(path.strip_prefix(own.unwrap_or(&library.project)).ok());
        places.push(below.ok_or_else(|| refuse(&file.name))?.to_owned());
    }
    // A path may reach its file through a link, or leave the folder and come back, as
    // `../src/lib.js` can. The endings are not compared, since `lib.js` may mean `lib.ts`.
    for ImportStatement { importer, path, target } in statements {
        let from = importer.and_then(|index| places[index].parent()).unwrap_or(Path::new(""));
        let reached = follow(from, path).map(|place| place.with_extension(""));
        if reached != Some(places[*target].with_extension("")) {
            return Err(refuse(path));
        }
    }
    Ok(places.iter().zip(files).map(|(place, it)| (folder.join(place), it.text.clone())).collect())
}

/// Where an import's path leads from the subfolder `from`, or `None` if it ever climbs above the
/// folder that `from` is relative to.
fn follow(from: &Path, path: &str) -> Option<PathBuf> {
    Path::new(path).components().try_fold(from.to_owned(), |mut place, part| match part {
        Component::ParentDir => place.pop().then_some(place),
        Component::Normal(name) => Some(place.join(name)),
        _ => Some(place),
    })
}

/// Drops from `files` those that already exist with the same text. Fails if one exists with
/// different text.
fn check_free(files: &mut Vec<(PathBuf, String)>) -> Result<(), ServiceError> {
    let is_same = |path: &Path, text: &str| {
        fs::read_to_string(path).is_ok_and(|found| found.lines().eq(text.lines()))
    };
    files.retain(|(path, text)| !is_same(path, text));
    match files.iter().find(|(path, _)| !paths::is_missing(path)) {
        Some((path, _)) => Err(ServiceError::Input(format!(
            "the workflow imports {}, which exists with another text. Move that file away first",
            path.display()
        ))),
        None => Ok(()),
    }
}

fn create(path: &Path, text: &str) -> Result<(), ServiceError> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::File::create_new(path)?.write_all(text.as_bytes())
    };
    write()
        .map_err(|error| ServiceError::Input(format!("cannot write {}: {error}", path.display())))
}

/// Replaces the declarations that an earlier `new` or `types` wrote, and leaves any other file.
fn write_types(path: &Path, types: &str) -> Result<(), ServiceError> {
    let is_ours =
        fs::read_to_string(path).is_ok_and(|found| found.lines().next() == types.lines().next());
    if is_ours && !path.is_symlink() {
        let _ = fs::remove_file(path);
    }
    if paths::is_missing(path) { create(path, types) } else { Ok(()) }
}
