//! A script's files, and the conversion of the runtime's faults to errors that show a source line.

use std::path::PathBuf;

use agentprism_core::config::Limits;
use agentprism_core::text::{truncate, without_bom};
use agentprism_core::{ErrorCode, ErrorKind, SourceLocation, WorkflowError};
use agentprism_sandbox::Trap;
use agentprism_sandbox::script::{
    self, Dependency, Fault, Halted, Position, ScriptInstance, ScriptRuntime,
};
use agentprism_store::Imports;
use serde_json::Value;

use crate::saved::ScriptFolders;
use crate::{endings, imports, script_limits};

const MOST_MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Script {
    /// What errors call it: its path as the user gave it, or a word such as `<script>`.
    pub name: String,
    pub text: String,
    /// Absolute, if it is from a file.
    pub path: Option<PathBuf>,
}

/// A position's `source` holds the workflow's number in this many low bits. The higher bits are 0
/// for the workflow's own file, or the index of an imported file plus 1.
const WORKFLOW_BITS: u32 = 20;

/// 0 for the run's own script, and 1 for its first child.
pub(crate) fn workflow_of(place: Position) -> u32 {
    place.source & ((1 << WORKFLOW_BITS) - 1)
}

/// The runtime takes text with LF line ends and no byte order mark.
pub(crate) fn normalize(text: &str) -> String {
    without_bom(text).replace("\r\n", "\n").replace('\r', "\n")
}

/// A workflow and the files that it imports, as the runtime takes them.
#[derive(Clone)]
pub struct Source {
    name: String,
    pub(crate) text: String,
    pub imports: Imports,
}

/// One `import` in a workflow or its helpers. The indexes refer to the workflow's imported files.
pub struct ImportStatement {
    /// The file that has the statement, or `None` for the workflow itself.
    pub importer: Option<usize>,
    /// The path, as it is written.
    pub path: String,
    /// The file that the path leads to.
    pub target: usize,
}

impl Source {
    pub(crate) fn new(name: &str, text: &str, imports: Imports) -> Self {
        Self { name: name.to_owned(), text: normalize(text), imports }
    }

    /// Reads a script's imports and checks the syntax of all. Also returns its `meta`.
    pub(crate) async fn inspect(
        script: &Script,
        folders: &ScriptFolders,
        runtime: &ScriptRuntime,
        limits: &Limits,
    ) -> Result<(Self, Value), WorkflowError> {
        let mut source = Self::new(&script.name, &script.text, Imports::default());
        let instance = runtime.instantiate(script_limits(limits)).await;
        let mut instance = instance.map_err(|halted| source.unparsed(halted))?;
        imports::gather(&mut source, script, &mut instance, folders, limits.script_bytes.get())
            .await?;
        source.link(0, &mut instance).await.map_err(|halted| source.unparsed(halted))?;
        let meta =
            instance.inspect(&source.text).await.map_err(|halted| source.unparsed(halted))?;
        let meta = meta.map_err(|fault| source.error(fault, ErrorCode::ScriptValidationError))?;
        let meta =
            meta.parse().map_err(|error| WorkflowError::invalid(format!("meta: {error}")))?;
        Ok((source, meta))
    }

    /// The text of the workflow and of each import, for a search of what the code may mention.
    pub fn all_text(&self) -> String {
        let imported = self.imports.files.iter().flat_map(|file| ["\n", &file.text]);
        [self.text.as_str()].into_iter().chain(imported).collect()
    }

    /// The name and the text of the imported file with that index, or else of the workflow.
    fn file(&self, index: Option<usize>) -> (&str, &str) {
        match index.and_then(|index| self.imports.files.get(index)) {
            Some(file) => (&file.name, &file.text),
            None => (&self.name, &self.text),
        }
    }

    fn file_at(&self, at: Position) -> (&str, &str) {
        self.file(((at.source >> WORKFLOW_BITS) as usize).checked_sub(1))
    }

    fn for_runtime(&self, workflow: u32, index: Option<usize>) -> script::Source {
        let (name, text) = self.file(index);
        let language = endings::language(name);
        let number = index.map_or(workflow, |index| imported_number(workflow, index as u32));
        script::Source { number, language, text: text.to_owned() }
    }

    /// Lists the imports of the imported file with this index, or of the workflow if there is no
    /// index.
    pub(crate) async fn dependencies(
        &self,
        index: Option<usize>,
        instance: &mut ScriptInstance,
    ) -> Result<Vec<Dependency>, WorkflowError> {
        let listed = instance.dependencies(&self.for_runtime(0, index)).await;
        let listed = listed.map_err(|halted| self.unparsed(halted))?;
        listed.map_err(|fault| self.error(fault, ErrorCode::ScriptValidationError))
    }

    /// Lists the import statements of the workflow and of the files that it imports.
    pub(crate) async fn import_statements(
        &self,
        runtime: &ScriptRuntime,
        limits: &Limits,
    ) -> Result<Vec<ImportStatement>, WorkflowError> {
        let instance = runtime.instantiate(script_limits(limits)).await;
        let mut instance = instance.map_err(|halted| self.unparsed(halted))?;
        let mut all = Vec::new();
        for (importer, targets) in self.targets() {
            let listed = self.dependencies(importer, &mut instance).await?;
            all.extend(listed.into_iter().zip(targets).map(|(dependency, &target)| {
                ImportStatement { importer, path: dependency.specifier, target: target as usize }
            }));
        }
        Ok(all)
    }

    /// What each file imports. The workflow comes first, and has no index.
    fn targets(&self) -> impl Iterator<Item = (Option<usize>, &Vec<u32>)> {
        let files = self.imports.files.iter().enumerate().map(|(at, it)| (Some(at), &it.targets));
        [(None, &self.imports.targets)].into_iter().chain(files)
    }

    /// Gives all the files to a runtime instance, as the workflow with this number.
    pub(crate) async fn link(
        &self,
        workflow: u32,
        instance: &mut ScriptInstance,
    ) -> Result<(), Halted> {
        for (index, targets) in self.targets() {
            let targets: Vec<_> = targets.iter().map(|&it| imported_number(workflow, it)).collect();
            instance.link(&self.for_runtime(workflow, index), &targets).await?;
        }
        Ok(())
    }

    /// Locates the key at `path` in `meta`. If it is missing, locates the deepest key on that path.
    pub(crate) async fn locate_in_meta(
        &self,
        path: &[String],
        runtime: &ScriptRuntime,
        limits: &Limits,
    ) -> Option<SourceLocation> {
        let instance = runtime.instantiate(script_limits(limits)).await.ok()?;
        self.locate(instance.locate_in_meta(&self.for_runtime(0, None), path).await)
    }

    fn unparsed(&self, mut halted: Halted) -> WorkflowError {
        // The parser is recursive, and its stack overflow shows as an ordinary trap.
        if matches!(halted.trap, Trap::Crash(_)) {
            halted.trap = Trap::Stack;
        }
        self.halted(halted, ErrorCode::ScriptValidationError)
    }

    pub(crate) fn locate(&self, at: Option<Position>) -> Option<SourceLocation> {
        let ((name, text), Position { line, column, .. }) = (self.file_at(at?), at?);
        let text = text.split('\n').nth((line as usize).checked_sub(1)?)?;
        Some(SourceLocation::new(name, line, column, text))
    }

    /// Converts a fault to an error. A fault that came from a workflow error keeps its code, and
    /// any other gets `code`.
    pub(crate) fn error(&self, fault: Fault, code: ErrorCode) -> WorkflowError {
        let own = fault.code.and_then(|code| serde_json::from_value(code.into()).ok());
        let message = truncate(&fault.message, MOST_MESSAGE_BYTES);
        // JavaScript writes an exception as its name, a colon and its message.
        let kind = message.split(':').next().and_then(ErrorKind::of_exception);
        let error = WorkflowError { kind, ..WorkflowError::fatal(own.unwrap_or(code), message) };
        error.at(self.locate(fault.at))
    }

    pub(crate) fn warning(&self, message: &str, at: Option<Position>) -> String {
        let message = truncate(message, MOST_MESSAGE_BYTES);
        match at {
            Some(at @ Position { line, column, .. }) => {
                format!("{}:{line}:{column}: {message}", self.file_at(at).0)
            }
            None => message.into_owned(),
        }
    }

    pub(crate) fn halted(&self, halted: Halted, code: ErrorCode) -> WorkflowError {
        let advice = match halted.trap {
            // QuickJS knows the place of the last call that it made, and not of a bare loop.
            Trap::Time(_) if halted.at.is_some() => {
                ". Look for an endless loop at or after this line, or raise AGENTPRISM_SCRIPT_CPU_MS"
            }
            Trap::Time(_) => ". Look for an endless loop, or raise AGENTPRISM_SCRIPT_CPU_MS",
            Trap::Memory(_) => " (limits.script_memory_bytes)",
            Trap::Stack | Trap::Crash(_) => "",
        };
        let message = format!("the script {}{advice}", halted.trap);
        WorkflowError::fatal(code, message).at(self.locate(halted.at))
    }
}

fn imported_number(workflow: u32, index: u32) -> u32 {
    workflow | (index + 1) << WORKFLOW_BITS
}
