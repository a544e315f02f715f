//! The arguments that `run` and `validate` share.

use std::path::{Path, PathBuf};

use agentprism_core::config::Limits;
use agentprism_core::dialect::Dialect;
use agentprism_core::file;
use agentprism_core::run::GivenLimits;
use agentprism_core::text::without_bom;
use agentprism_service::view::WorkflowSummary;
use agentprism_service::{Job, ScriptInput, Service, ServiceError};
use serde_json::Value;

#[derive(clap::Args)]
pub struct JobArgs {
    /// A script file, a name from `agentprism workflows`, or - to read the script from stdin.
    /// With --help after it, its own args are listed
    pub script: PathBuf,
    /// One of the script's `args`, read as the type that meta.args gives it. Repeat it for each
    /// item of an array
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    arg: Vec<(String, String)>,
    /// All of the script's `args`
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    args: Option<String>,
    /// Read the script's `args` from a JSON file
    #[arg(long, value_name = "FILE", conflicts_with = "args")]
    args_file: Option<PathBuf>,
    /// The folder that agents work in
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    /// The backend for calls whose model names none
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// agentprism or claude [default: claude in a .claude folder or a Claude Code plugin, or with meta.whenToUse]
    #[arg(long, value_name = "NAME")]
    dialect: Option<Dialect>,
    /// Look here first for saved workflows
    #[arg(long, value_name = "DIR")]
    workflows_dir: Vec<PathBuf>,
    /// Rehearse with these answers, by label: {"GLOB": ANSWER or {"$sequence": [ANSWER…]}}
    #[arg(long, value_name = "JSON")]
    mock_answers: Option<String>,
    /// Read the mock answers from a JSON file
    #[arg(long, value_name = "FILE", conflicts_with = "mock_answers")]
    mock_answers_file: Option<PathBuf>,
}

impl JobArgs {
    pub async fn describe(self, service: &Service) -> Result<WorkflowSummary, ServiceError> {
        let script = script(self.script, service.config().limits.script_bytes.get())?;
        service.describe_workflow(script, &self.cwd, &self.workflows_dir).await
    }

    pub fn read(self, limits: GivenLimits, most: &Limits) -> Result<Job, ServiceError> {
        let most_bytes = most.args_bytes.get();
        Ok(Job {
            own_files: own_files(self.args_file.iter().chain(&self.mock_answers_file)),
            script: script(self.script, most.script_bytes.get())?,
            args: json("--args", self.args, self.args_file, most_bytes)?,
            arg_words: self.arg,
            project_dir: self.cwd,
            workflow_folders: self.workflows_dir,
            dialect: self.dialect,
            limits,
            default_backend: self.backend,
            site_models: Default::default(),
            mock_answers: json(
                "--mock-answers",
                self.mock_answers,
                self.mock_answers_file,
                most_bytes,
            )?,
        })
    }
}

/// The files whose changes do not count against reuse: those named, and any that stdin, stdout
/// or stderr is redirected to.
pub fn own_files<'a>(named: impl IntoIterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let all = named.into_iter().cloned().chain(agentprism_process::standard_stream_paths());
    all.filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_file()).collect()
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
    let (key, value) = pair.ok_or("write the arg's name, `=` and its value, as in base=main")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

fn script(path: PathBuf, most_bytes: usize) -> Result<ScriptInput, ServiceError> {
    if path != Path::new("-") {
        return Ok(ScriptInput::FileOrSaved(path));
    }
    let name = "<stdin>".to_owned();
    Ok(ScriptInput::Text { text: file::read_from(&name, std::io::stdin(), most_bytes)?, name })
}

fn json(
    flag: &str,
    text: Option<String>,
    path: Option<PathBuf>,
    most_bytes: usize,
) -> Result<Option<Value>, ServiceError> {
    let (name, text) = match (text, path) {
        (Some(text), _) => (flag.to_owned(), text),
        (None, Some(path)) => (path.display().to_string(), file::read(&path, most_bytes)?),
        (None, None) => return Ok(None),
    };
    let parsed = serde_json::from_str(without_bom(&text));
    parsed.map(Some).map_err(|error| ServiceError::Input(format!("{name} is not JSON: {error}")))
}
