//! `agentprism workflows`, `agentprism new`, and `agentprism run WORKFLOW --help`.

use std::path::{Path, PathBuf};

use agentprism_service::view::{ArgSummary, WorkflowSummary};
use agentprism_service::{NewWorkflow, ScriptInput, Service, WrittenWorkflow};

use crate::job::JobArgs;
use crate::terminal::{self, inert, one_line, print, print_json};
use crate::{Exit, report};

/// List the workflows that can be run by name, with their args
#[derive(clap::Args)]
pub struct ListArgs {
    /// The project
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    /// Look here first for saved workflows
    #[arg(long, value_name = "DIR")]
    workflows_dir: Vec<PathBuf>,
    /// Print them as JSON, with the schema of each one's args
    #[arg(long)]
    json: bool,
}

/// Start a script in .agentprism/workflows, with the types for an editor beside it
#[derive(clap::Args)]
pub struct NewArgs {
    /// The workflow's name. End it in .ts for TypeScript
    name: String,
    /// Copy this workflow, given by its name or its file, and the files that it imports
    #[arg(long, value_name = "WORKFLOW")]
    from: Option<PathBuf>,
    /// The project
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
}

pub async fn list(service: &Service, args: ListArgs) -> anyhow::Result<Exit> {
    let workflows = service.workflows(&args.cwd, &args.workflows_dir).await?;
    if args.json {
        return print_json(&workflows).map(|()| Exit::Success);
    }
    let entry = |workflow: &WorkflowSummary| {
        let about = match &workflow.problem {
            Some(problem) => format!("cannot be run: {}", problem.replace('\n', "\n  ")),
            None => one_line(workflow.description.as_deref().unwrap_or_default()),
        };
        let heading = format!("{} ({})\n  {about}", workflow.name, workflow.source);
        [heading].into_iter().chain(arg_lines(workflow)).collect::<Vec<_>>().join("\n")
    };
    print(&inert(&workflows.iter().map(entry).collect::<Vec<_>>().join("\n\n")))?;
    Ok(Exit::Success)
}

pub async fn new(service: &Service, args: NewArgs) -> anyhow::Result<Exit> {
    let request = NewWorkflow {
        name: &args.name,
        from: args.from.map(ScriptInput::FileOrSaved),
        project_dir: &args.cwd,
        types: agentprism_mcp::skill::TYPES,
    };
    let WrittenWorkflow { name, path, imports } = match service.new_workflow(request).await {
        Err(error) if let Some(why) = error.rejection() => return report::rejection(&why, false),
        made => made?,
    };
    let here = &service.config().environment.cwd;
    let shown = |path: &Path| path.strip_prefix(here).unwrap_or(path).display().to_string();
    print(&shown(&path))?;
    for file in &imports {
        terminal::line(&format!("copied its import {}", shown(file)));
    }
    let name = if name.contains(' ') { format!("'{name}'") } else { name };
    terminal::line(&format!("to try it at no cost: agentprism run {name} --mock"));
    Ok(Exit::Success)
}

/// Prints a script's args. `command` is the subcommand that `--help` was given to.
pub async fn help(service: &Service, command: &str, job: JobArgs) -> anyhow::Result<Exit> {
    let given = job.script.display().to_string();
    let workflow = match job.describe(service).await {
        Err(error) if let Some(why) = error.rejection() => return report::rejection(&why, false),
        described => described?,
    };
    let args = arg_lines(&workflow);
    let args = match &workflow.args {
        _ if !args.is_empty() => format!("Args:\n{}", args.join("\n")),
        Some(schema) => format!("Its args have this schema: {schema}"),
        None => {
            "It has no meta.args, so any args that it reads are not listed or checked.".to_owned()
        }
    };
    print(&inert(&format!(
        "{}\n\nUsage: agentprism {command} {given} [--arg KEY=VALUE]... [OPTIONS]\n\n{args}\n\n\
         `agentprism {command} --help` lists the options.",
        workflow.description.unwrap_or_default()
    )))?;
    Ok(Exit::Success)
}

fn arg_lines(workflow: &WorkflowSummary) -> Vec<String> {
    let args = workflow.arg_summaries();
    let usage = |arg: &ArgSummary| one_line(&format!("--arg {}=<{}>", arg.name, arg.kind));
    let width = args.iter().map(|arg| usage(arg).chars().count()).max().unwrap_or(0);
    let line = |arg: &ArgSummary| {
        let default = arg.default.as_ref().map(|default| format!("[default: {default}]"));
        let note = default.or(arg.is_required.then(|| "[required]".to_owned()));
        let about: Vec<_> = arg.description.iter().chain(&note).map(|it| one_line(it)).collect();
        format!("  {:width$}  {}", usage(arg), about.join(" ")).trim_end().to_owned()
    };
    args.iter().map(line).collect()
}
