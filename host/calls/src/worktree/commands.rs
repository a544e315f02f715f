//! Runs a tool or a `setup` in a worktree, so that its changes are made once or not at all.

use std::num::NonZeroU64;

use agentprism_core::WorkflowError;
use agentprism_core::agent::{CallError, CallObserver};
use agentprism_core::approval::quoted_all;
use agentprism_core::tool::{RUN_TOOL, ToolCall};
use agentprism_core::worktree::Worktree;
use agentprism_git::{Checkout, GitError};
use serde_json::{Value, json};

use super::Visit;
use crate::call::{CallEnd, Halt};
use crate::keeper::{BETWEEN_CALLS, failure};

/// How much of each output stream is shown when a `setup` fails.
const MOST_SHOWN_BYTES: usize = 3000;

impl Visit {
    pub(super) async fn set_up(&mut self, timeout_ms: Option<NonZeroU64>) -> Result<(), CallEnd> {
        let command = quoted_all(&self.tree.setup);
        let checked =
            match self.run_command(ToolCall { timeout_ms, ..setup_call(&self.tree) }).await? {
                Ok(result) => check_setup(&self.tree, result).map_err(CallEnd::from),
                Err(halt) => Err(halt.into()),
            };
        if checked.is_err() {
            // An error while undoing is ignored, so that the command's own failure is reported.
            let _ = self.git("undo a setup", undo_setup).await;
            return checked;
        }
        let finish = self.git("finish a setup", move |checkout| {
            let before = checkout.tree.commit().to_owned();
            checkout.date_commits_as(&before)?;
            let tip = checkout.commit(&format!("Set up with {command}\n"))?.tip;
            if let Some(files) =
                agentprism_git::some_of(&checkout.origin.changed_files(&before, &tip)?)
            {
                let warning =
                    format!("the setup {command} changed files, which are committed: {files}");
                checkout.warnings.push(warning);
            }
            (checkout.tree.tip, checkout.tree.pending) = (Some(tip), None);
            checkout.save().and_then(|()| checkout.note_set_up())
        });
        Ok(finish.await.map(drop)?)
    }

    /// Reruns the tools of reused calls. A reused result brings its commit, but not the ignored
    /// files that its tool made, such as installed packages. So the tool runs again before the
    /// first call that may need them.
    pub(super) async fn run_owed(&mut self, mut owed: Vec<String>) -> Result<(), CallEnd> {
        while !owed.is_empty() {
            let Ok((name, input)) = serde_json::from_str(&owed.remove(0)) else { continue };
            let call = ToolCall::new(name, input);
            let mut warning = format!(
                "a reused call of {} ran again in \"{}\", to make the ignored files that it had left",
                call.name, self.tree.label
            );
            if let Err(error) = self.run_command(call).await?? {
                warning += &format!(", and failed: {error}");
            }
            self.tracker.warn(&warning);
            let left = owed.clone();
            let undo = move |checkout: &mut Checkout| {
                checkout.discard_command().and_then(|()| checkout.set_owed(&left))
            };
            self.git("undo a command", undo).await?;
        }
        Ok(())
    }

    /// Runs a tool in the worktree. Until the caller ends the pending step, its changes can be
    /// undone.
    pub async fn run_command(
        &mut self,
        call: ToolCall,
    ) -> Result<Result<Result<Value, WorkflowError>, Halt>, CallError> {
        let is_pristine = std::mem::take(&mut self.is_pristine);
        let begin = self.git("start a command", move |checkout| {
            if !is_pristine {
                // If earlier edits cannot be committed, no pending step is recorded, because
                // undoing the command would also remove those edits. The command still runs, since
                // it may be what settles the worktree, as `git rebase --continue` does.
                match checkout.commit(BETWEEN_CALLS) {
                    Ok(committed) => checkout.tree.tip = Some(committed.tip),
                    Err(error) => {
                        checkout.warnings.push(format!(
                            "a command in \"{}\" cannot be undone if it is cut short, since the edits before it could not be committed: {error}",
                            checkout.tree.label
                        ));
                        return Ok(());
                    }
                }
            }
            checkout.begin_command()
        });
        begin.await?;
        let call = ToolCall { worktree: self.real().cloned(), ..call };
        let tracker = &self.tracker;
        Ok(tracker.before_halt(tracker.workers.tools.call(&call, tracker.clone())).await)
    }
}

pub fn setup_call(tree: &Worktree) -> ToolCall {
    ToolCall::new(RUN_TOOL.to_owned(), json!({"command": tree.setup}))
}

/// Turns the result of `setup_call` into an error if the command failed.
pub fn check_setup(tree: &Worktree, result: Result<Value, WorkflowError>) -> Result<(), CallError> {
    let problem = match result {
        Ok(output) if output["exitCode"] == 0 => return Ok(()),
        Ok(output) => format!("it exited with {}:\n{}", output["exitCode"], tail(&output)),
        Err(_) if matches!(&tree.setup[..], [line] if line.contains(' ')) => {
            r#"no shell reads it. Give each word apart, as in ["npm", "ci"]"#.to_owned()
        }
        Err(error) => error.message,
    };
    let (command, label) = (quoted_all(&tree.setup), &tree.label);
    Err(failure(format!("the setup of \"{label}\", {command}, failed: {problem}")))
}

/// Undoes a failed setup. A worktree that holds no work is removed, so that the next try starts
/// clean.
fn undo_setup(checkout: &mut Checkout) -> Result<(), GitError> {
    let is_empty = checkout.tree.pending.is_some() && checkout.tree.commit() == checkout.tree.base;
    if is_empty {
        return checkout.remove(true);
    }
    checkout.discard_command().and_then(|()| checkout.note_kept()).and_then(|()| checkout.save())
}

/// The end of what a command printed.
fn tail(output: &Value) -> String {
    let end = |name| {
        let text = output[name].as_str().unwrap_or_default().trim_end();
        &text[text.ceil_char_boundary(text.len().saturating_sub(MOST_SHOWN_BYTES))..]
    };
    [end("stdout"), end("stderr")].join("\n").trim().to_owned()
}
