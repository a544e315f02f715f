//! Lists the workflows that can be run by name.

use std::path::{Path, PathBuf};

use agentprism_core::task::blocking;
use agentprism_engine::{Library, Script};

use crate::view::WorkflowSummary;
use crate::{ScriptInput, Service, ServiceError};

impl Service {
    /// Lists the workflows by name. A broken workflow is listed with its problem.
    pub async fn workflows(
        &self,
        project_dir: &Path,
        workflow_folders: &[PathBuf],
    ) -> Result<Vec<WorkflowSummary>, ServiceError> {
        let library = self.library(project_dir, workflow_folders).await?;
        let searched = library.clone();
        let names = blocking(move || searched.script_folders(None).names());
        let mut all = Vec::new();
        for name in names.await {
            let (source, described) = match self
                .read_script(ScriptInput::Saved(name.clone()), &library)
                .await
            {
                Ok(script) => (source_of(&script, &library), self.summary(&script, &library).await),
                Err(error) => (String::new(), Err(error)),
            };
            all.push(match described {
                Ok(summary) => WorkflowSummary { name, ..summary },
                Err(error) => {
                    let problem = error.rejection().map_or(error.to_string(), |it| it.report());
                    WorkflowSummary {
                        name,
                        source,
                        description: None,
                        args: None,
                        problem: Some(problem),
                    }
                }
            });
        }
        Ok(all)
    }

    pub async fn describe_workflow(
        &self,
        script: ScriptInput,
        project_dir: &Path,
        workflow_folders: &[PathBuf],
    ) -> Result<WorkflowSummary, ServiceError> {
        let library = self.library(project_dir, workflow_folders).await?;
        self.summary(&self.read_script(script, &library).await?, &library).await
    }

    async fn summary(
        &self,
        script: &Script,
        library: &Library,
    ) -> Result<WorkflowSummary, ServiceError> {
        let inspected =
            self.engine.inspect(script, library).await.map_err(ServiceError::Rejected)?;
        let text = |field: &str| inspected.meta[field].as_str().map(str::to_owned);
        Ok(WorkflowSummary {
            name: text("name").unwrap_or_default(),
            source: source_of(script, library),
            description: text("description"),
            args: inspected.args_schema().cloned(),
            problem: None,
        })
    }
}

fn source_of(script: &Script, library: &Library) -> String {
    let shown =
        |path: &PathBuf| path.strip_prefix(&library.project).unwrap_or(path).display().to_string();
    script.path.as_ref().map_or("built-in".to_owned(), shown)
}
