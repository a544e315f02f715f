//! Checks a script, its imports and its args, and runs none of it.

use std::sync::LazyLock;

use agentprism_core::dialect::Dialect;
use agentprism_core::task::blocking;
use agentprism_core::{WorkflowError, json, paths, text};
use agentprism_sandbox::builtin::SCRIPT_RUNTIME;
use regex::Regex;
use serde_json::Value;

use crate::library::plugins;
use crate::saved::ScriptFolders;
use crate::{Engine, ImportStatement, Library, Script, Source, args};

pub struct Inspected {
    pub meta: Value,
    pub source: Source,
    pub(crate) folders: ScriptFolders,
}

impl Inspected {
    /// `meta.args`, if it is a JSON Schema.
    pub fn args_schema(&self) -> Option<&Value> {
        args::schema_of(&self.meta)
    }

    /// The dialect that the script has, unless a run is given another.
    pub fn dialect(&self, script: &Script) -> Dialect {
        let path = script.path.as_deref();
        let is_in_plugin = path
            .map(paths::resolve)
            .is_some_and(|it| self.folders.is_in_plugin(&it) || plugins::is_in_usual_folder(&it));
        Dialect::detect(path, is_in_plugin, &self.meta)
    }
}

impl Engine {
    /// Reads the script's imports, and checks the size and the syntax of all.
    pub async fn inspect(
        &self,
        script: &Script,
        library: &Library,
    ) -> Result<Inspected, WorkflowError> {
        within("script", script.text.len(), self.limits.script_bytes.get())?;
        let runtime = self.runtime(SCRIPT_RUNTIME.sha256(), std::future::pending()).await?;
        let (library, path) = (library.clone(), script.path.clone());
        let folders = blocking(move || library.script_folders(path.as_deref())).await;
        let (source, meta) = Source::inspect(script, &folders, &runtime, &self.limits).await?;
        Ok(Inspected { meta, source, folders })
    }

    /// Lists the import statements of the script and of the files that it imports.
    pub async fn import_statements(
        &self,
        script: &Inspected,
    ) -> Result<Vec<ImportStatement>, WorkflowError> {
        let runtime = self.runtime(SCRIPT_RUNTIME.sha256(), std::future::pending()).await?;
        script.source.import_statements(&runtime, &self.limits).await
    }

    /// The script's text with another `meta.name`, and with `more` fields after that one.
    pub async fn renamed(&self, script: &Inspected, name: &str, more: &str) -> Option<String> {
        // The parser gives only where the field starts. This matches from there to the end of its
        // string, and captures the string.
        static FIELD: LazyLock<Regex> = LazyLock::new(|| {
            let string = r#"(?s)"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`"#;
            let gap = r"(?:\s|//.*\n|/\*(?:[^*]|\*+[^*/])*\*+/)*";
            Regex::new(&format!(r#"^["']?name["']?{gap}:{gap}({string})"#))
                .expect("the pattern is valid")
        });
        let runtime = self.runtime(SCRIPT_RUNTIME.sha256(), std::future::pending()).await.ok()?;
        let (text, path) = (&script.source.text, ["name".to_owned()]);
        let at = script.source.locate_in_meta(&path, &runtime, &self.limits).await?;
        let line: usize = text.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
        let (column, _) = text[line..].char_indices().nth(at.column as usize - 1)?;
        let (before, rest) = text.split_at(line + column);
        let old = FIELD.captures(rest)?.get(1)?;
        let (key, after) = (&rest[..old.start()], &rest[old.end()..]);
        Some(format!("{before}{key}{}{more}{after}", Value::from(name)))
    }

    /// Returns what the script gets as `args`. The command line's `KEY=VALUE` pairs override the
    /// given args, and the defaults of `meta.args` fill in what is missing.
    pub async fn settle_args(
        &self,
        script: &Inspected,
        given: Option<Value>,
        words: &[(String, String)],
    ) -> Result<Option<Value>, WorkflowError> {
        let runtime = self.runtime(SCRIPT_RUNTIME.sha256(), std::future::pending()).await?;
        let schema = script.args_schema();
        let mut settled = args::lay_over(given, words, schema);
        if let Ok(Some(args)) = &settled {
            if json::is_too_deep(args) {
                let most = json::MOST_DEPTH;
                let message = format!("the args are nested past the limit of {most} levels");
                return Err(WorkflowError::invalid(message));
            }
            within("args", args.to_string().len(), self.limits.args_bytes.get())?;
        }
        if let (Some(schema), Ok(args)) = (schema, &mut settled) {
            settled = args::settle(schema, args.take(), &*self.schemas).await;
        }
        match settled {
            Ok(args) => Ok(args),
            Err(refusal) => Err(refusal.locate(&script.source, &runtime, &self.limits).await),
        }
    }
}

pub(crate) fn within(what: &str, size: usize, most: usize) -> Result<(), WorkflowError> {
    let message =
        format!("the limit for the {what} is {} (limits.{what}_bytes)", text::bytes(most));
    if size > most { Err(WorkflowError::invalid(message)) } else { Ok(()) }
}
