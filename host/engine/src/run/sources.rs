//! The run's script and its child workflows. Each child stays as the run first read it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::WorkflowError;
use agentprism_core::config::Limits;
use agentprism_core::dialect::Dialect;
use agentprism_core::schema::SchemaCheck;
use agentprism_core::task::blocking;
use agentprism_sandbox::script::{Halted, Position, ScriptInstance, ScriptRuntime};
use agentprism_store::SourceRecord;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::conversations::may_use_handles;
use crate::args;
use crate::inspection::within;
use crate::library::plugins::Plugin;
use crate::routing::Meta;
use crate::saved::{Found, ScriptFolders};
use crate::script::{Script, Source, workflow_of};

/// What a script gives `workflow()`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Name(String),
    ScriptPath(PathBuf),
    Script(String),
}

/// A request of the kind `workflow`.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum ChildRequest {
    Load(Target),
    /// Sent after a child with `meta.args` has been loaded, and before it starts.
    CheckArgs {
        #[serde(rename = "argsOf")]
        call: ChildCall,
    },
}

#[derive(Deserialize)]
pub struct ChildCall {
    source: u32,
    args: Option<Value>,
}

/// The value of the journal entry that answers a [`ChildRequest`].
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum ChildAnswer {
    Loaded { source: u32 },
    Checked { args: Option<String> },
}

/// A child that is about to start.
pub struct Handed {
    /// What the runtime is given, as JSON.
    pub outcome: String,
    pub meta: Arc<Meta>,
    pub dialect: Dialect,
    pub uses_handles: bool,
}

pub struct Sources {
    pub root: Source,
    /// The child with source number N is at index N - 1.
    children: Vec<Child>,
    numbers: HashMap<String, u32>,
    folders: ScriptFolders,
    runtime: ScriptRuntime,
    schemas: Arc<dyn SchemaCheck>,
    limits: Limits,
}

struct Child {
    source: Source,
    meta: Arc<Meta>,
    args_schema: Option<Value>,
    /// Whether it was named as `PLUGIN:NAME`, and so is written for Claude Code.
    is_of_plugin: bool,
    uses_handles: bool,
    /// Whether the runtime has been given this child's text.
    is_sent: bool,
}

impl Sources {
    pub fn new(
        root: Source,
        folders: ScriptFolders,
        runtime: ScriptRuntime,
        schemas: Arc<dyn SchemaCheck>,
        limits: Limits,
    ) -> Self {
        let (children, numbers) = Default::default();
        Self { root, children, numbers, folders, runtime, schemas, limits }
    }

    pub fn add(&mut self, record: &SourceRecord) -> Result<(), WorkflowError> {
        let source = Source::new(&record.name, &record.script, record.imports.clone());
        let target = serde_json::from_str(&record.target);
        self.children.push(Child {
            is_of_plugin: matches!(target, Ok(Target::Name(name)) if name.contains(':')),
            meta: Arc::new(Meta::new(&record.meta)?),
            args_schema: args::schema_of(&record.meta).cloned(),
            uses_handles: may_use_handles(&source.all_text()),
            source,
            is_sent: false,
        });
        self.numbers.insert(record.target.clone(), record.number);
        Ok(())
    }

    fn child(&self, number: u32) -> Option<&Child> {
        self.children.get(number.checked_sub(1)? as usize)
    }

    /// The workflow that contains this position, or that imports the file which does.
    pub fn at(&self, place: Option<Position>) -> &Source {
        let child = place.and_then(|place| self.child(workflow_of(place)));
        child.map_or(&self.root, |child| &child.source)
    }

    /// Also returns the child's record, if this has read it for the first time.
    pub async fn answer(
        &mut self,
        request: ChildRequest,
    ) -> Result<(ChildAnswer, Option<SourceRecord>), WorkflowError> {
        match request {
            ChildRequest::Load(target) => self.load(target).await,
            ChildRequest::CheckArgs { call } => Ok((self.check_args(call).await?, None)),
        }
    }

    async fn load(
        &mut self,
        target: Target,
    ) -> Result<(ChildAnswer, Option<SourceRecord>), WorkflowError> {
        let key = match &target {
            Target::Script(text) => json!({"sha256": hex::encode(Sha256::digest(text))}),
            other => json!(other),
        };
        if let Some(&source) = self.numbers.get(&key.to_string()) {
            return Ok((ChildAnswer::Loaded { source }, None));
        }
        let number = self.children.len() as u32 + 1;
        let script = self.read(target, number).await?;
        let (source, meta) =
            Source::inspect(&script, &self.folders, &self.runtime, &self.limits).await?;
        self.check_plugin(&script, &source).await?;
        let imports = source.imports;
        let (target, Script { name, text: script, .. }) = (key.to_string(), script);
        let record = SourceRecord { number, target, name, meta, script, imports };
        self.add(&record)?;
        Ok((ChildAnswer::Loaded { source: number }, Some(record)))
    }

    /// Refuses a child that names the agents of its own plugin, if the run did not load that
    /// plugin. Those agents would get neither their roles nor their limits.
    async fn check_plugin(&self, script: &Script, source: &Source) -> Result<(), WorkflowError> {
        let Some(path) = script.path.clone() else { return Ok(()) };
        let Some(Ok(Plugin { name, .. })) = blocking(move || Plugin::around(&path)).await else {
            return Ok(());
        };
        // Matches a string literal such as "audit:scanner", but not a label such as "audit: a.js".
        let pattern = format!(r#"["'`]{}:[\w:.-]+["'`]"#, regex::escape(&name));
        let names_agent = Regex::new(&pattern).is_ok_and(|it| it.is_match(&source.all_text()));
        match names_agent && !self.folders.plugins.contains_key(&name) {
            true => Err(WorkflowError::invalid(format!(
                "{} uses the agents of its plugin \"{name}\", which is not installed. Install the plugin, or run that script by itself",
                script.name
            ))),
            false => Ok(()),
        }
    }

    async fn read(&self, target: Target, number: u32) -> Result<Script, WorkflowError> {
        let (folders, most) = (self.folders.clone(), self.limits.script_bytes.get());
        blocking(move || {
            let found = match target {
                Target::Script(text) => {
                    within("script", text.len(), most)?;
                    return Ok(Script { name: format!("<workflow {number}>"), text, path: None });
                }
                Target::Name(name) => folders.by_name(&name)?,
                Target::ScriptPath(path) => Found::File(folders.by_path(&path)?),
            };
            folders.read_allowed(found, most).map_err(|problem| WorkflowError::invalid(problem.0))
        })
        .await
    }

    async fn check_args(&self, call: ChildCall) -> Result<ChildAnswer, WorkflowError> {
        let Some(Child { source, args_schema: Some(schema), .. }) = self.child(call.source) else {
            return Err(WorkflowError::invalid("there is no such child workflow with meta.args"));
        };
        match args::settle(schema, call.args, &*self.schemas).await {
            Ok(args) => Ok(ChildAnswer::Checked { args: args.as_ref().map(Value::to_string) }),
            Err(refusal) => Err(refusal.locate(source, &self.runtime, &self.limits).await),
        }
    }

    /// Gives a loaded child's files to the runtime, unless the runtime already has them.
    pub async fn hand_over(
        &mut self,
        number: u32,
        run_dialect: Dialect,
        instance: &mut ScriptInstance,
    ) -> Result<Option<Handed>, Halted> {
        let index = number.checked_sub(1).map(|index| index as usize);
        let Some(child) = index.and_then(|it| self.children.get_mut(it)) else { return Ok(None) };
        let is_new = !std::mem::replace(&mut child.is_sent, true);
        if is_new {
            child.source.link(number, instance).await?;
        }
        let (text, checks_args) =
            (is_new.then_some(&child.source.text), child.args_schema.is_some());
        let dialect = if child.is_of_plugin { Dialect::OF_PLUGINS } else { run_dialect };
        let outcome =
            json!({"source": number, "text": text, "checksArgs": checks_args, "dialect": dialect})
                .to_string();
        Ok(Some(Handed {
            outcome,
            meta: child.meta.clone(),
            dialect,
            uses_handles: child.uses_handles,
        }))
    }
}
