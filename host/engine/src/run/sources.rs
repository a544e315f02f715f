//! The run's script and its child workflows. Each child stays as the run first read it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::config::Limits;
use agentprism_core::{WorkflowError, file, text};
use agentprism_sandbox::script::{Position, ScriptRuntime};
use agentprism_store::SourceRecord;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::conversations::may_use_handles;
use crate::routing::Meta;
use crate::script::Source;
use crate::{saved, script_limits};

/// What a script gives `workflow()`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Name(String),
    ScriptPath(PathBuf),
    Script(String),
}

/// The value of a journal entry that starts a child.
#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub source: u32,
}

pub struct Sources {
    root: Source,
    /// Source 1 is the first.
    children: Vec<Child>,
    numbers: HashMap<String, u32>,
    project: PathBuf,
    folders: Vec<PathBuf>,
    runtime: ScriptRuntime,
    limits: Limits,
}

struct Child {
    source: Source,
    meta: Arc<Meta>,
    uses_handles: bool,
    /// The runtime has its text.
    is_sent: bool,
}

impl Sources {
    pub fn new(
        root: Source,
        project: PathBuf,
        folders: Vec<PathBuf>,
        runtime: ScriptRuntime,
        limits: Limits,
    ) -> Self {
        Self {
            root,
            children: Vec::new(),
            numbers: HashMap::new(),
            project,
            folders,
            runtime,
            limits,
        }
    }

    pub fn add(&mut self, record: &SourceRecord) -> Result<(), WorkflowError> {
        let (source, meta) = (Source::new(&record.name, &record.script), Meta::new(&record.meta)?);
        let uses_handles = may_use_handles(&source.text);
        self.children.push(Child { source, meta: Arc::new(meta), uses_handles, is_sent: false });
        self.numbers.insert(record.target.clone(), record.number);
        Ok(())
    }

    /// The one that a place is in.
    pub fn at(&self, place: Option<Position>) -> &Source {
        let index = place.and_then(|place| place.source.checked_sub(1));
        index
            .and_then(|index| self.children.get(index as usize))
            .map_or(&self.root, |child| &child.source)
    }

    /// Returns the child's number, and its record if this is the first time.
    pub async fn load(
        &mut self,
        target: Target,
    ) -> Result<(u32, Option<SourceRecord>), WorkflowError> {
        let key = match &target {
            Target::Script(text) => json!({"sha256": hex::encode(Sha256::digest(text))}),
            other => json!(other),
        };
        if let Some(number) = self.numbers.get(&key.to_string()) {
            return Ok((*number, None));
        }
        let number = self.children.len() as u32 + 1;
        let (name, script) = self.read(target, number).await?;
        let meta =
            Source::new(&name, &script).inspect(&self.runtime, script_limits(&self.limits)).await?;
        let record = SourceRecord { number, target: key.to_string(), name, meta, script };
        self.add(&record)?;
        Ok((number, Some(record)))
    }

    /// Returns its name and its text.
    async fn read(&self, target: Target, number: u32) -> Result<(String, String), WorkflowError> {
        let (project, folders, most) =
            (self.project.clone(), self.folders.clone(), self.limits.script_bytes.get());
        let read = tokio::task::spawn_blocking(move || {
            let path = match target {
                Target::Script(text) if text.len() <= most => {
                    return Ok((format!("<workflow {number}>"), text));
                }
                Target::Script(_) => {
                    return Err(WorkflowError::invalid(format!(
                        "the limit for the script is {} (limits.script_bytes)",
                        text::bytes(most)
                    )));
                }
                Target::Name(name) => saved::by_name(&folders, &name)?,
                Target::ScriptPath(path) => saved::by_path(&project, &folders, &path)?,
            };
            let name = path.strip_prefix(&project).unwrap_or(&path).display().to_string();
            Ok((
                name,
                file::read(&path, most).map_err(|problem| WorkflowError::invalid(problem.0))?,
            ))
        });
        read.await.map_err(|error| WorkflowError::invalid(error.to_string()))?
    }

    /// What the runtime is given for a journal entry's value, the child's `meta`, and whether it
    /// uses handles.
    pub fn hand_over(&mut self, value: &str) -> Option<(String, Arc<Meta>, bool)> {
        let Loaded { source } = serde_json::from_str(value).ok()?;
        let child = self.children.get_mut(source.checked_sub(1)? as usize)?;
        let text = (!std::mem::replace(&mut child.is_sent, true)).then_some(&child.source.text);
        Some((
            json!({"source": source, "text": text}).to_string(),
            child.meta.clone(),
            child.uses_handles,
        ))
    }
}
