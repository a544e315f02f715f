//! The one task that owns a run.
//!
//! It goes round this loop until the script finishes, fails or is interrupted:
//!
//! 1. Start queued calls, up to the run's concurrency.
//! 2. Wait until some requests have their outcomes.
//! 3. Commit those to the journal.
//! 4. Give them to the script one at a time, in the journal's order, and act on its effects.
//!
//! So a result is durable before the script sees it, and the journal's order is the order in
//! which the script saw things.

mod call;
mod recorder;
mod requests;
mod scheduler;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::PermissionResolver;
use agentprism_core::config::Limits;
use agentprism_core::run::{Ending, RunEvent};
use agentprism_core::text::{self, counted};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::script::{
    Completion, Effect, Failure, Halted, Request, ScriptRuntime, Workflow,
};
use agentprism_store::{JournalEntry, StoreError};
use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use self::recorder::Recorder;
use self::requests::Intake;
use self::scheduler::{Finished, Scheduler};
use crate::admission::{Admitted, script_limits};
use crate::script::Source;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// How a run reaches whoever started it.
pub struct RunLinks {
    /// The run waits while this is full, and carries on if it is closed.
    pub events: mpsc::Sender<RunEvent>,
    pub permissions: Arc<dyn PermissionResolver>,
    /// Interrupts the run.
    pub shutdown: CancellationToken,
}

struct Run {
    source: Source,
    intake: Intake,
    scheduler: Scheduler,
    recorder: Recorder,
    /// Requests that were refused, and whose errors the script has yet to get.
    refused: Vec<Outcome>,
    limits: Limits,
}

/// The outcome of a request, on its way to the journal and then the script.
struct Outcome {
    entry: JournalEntry,
    label: Option<String>,
}

pub(crate) async fn execute(admitted: Admitted, links: RunLinks) -> Result<(), StoreError> {
    let Admitted { source, workflow, runtime, router, runner, writer, run_limits, limits, .. } =
        admitted;
    let mut run = Run {
        source,
        intake: Intake::new(router, workflow.cwd.as_ref(), run_limits),
        scheduler: Scheduler::new(runner, links.permissions, run_limits.concurrency),
        recorder: Recorder::new(writer, links.events, limits),
        refused: Vec::new(),
        limits,
    };
    let ending = match links.shutdown.run_until_cancelled(run.drive(&runtime, workflow)).await {
        Some(Ok(result)) => Ending::Completed(result),
        Some(Err(error)) => Ending::Failed(error),
        None => Ending::Interrupted,
    };
    run.finish(ending).await
}

impl Run {
    /// Returns the script's result as JSON.
    async fn drive(
        &mut self,
        runtime: &ScriptRuntime,
        workflow: Workflow,
    ) -> Result<Option<String>, WorkflowError> {
        if let Some(first) = self.intake.phase() {
            self.recorder.phase(first.to_owned())?;
        }
        let script = runtime.instantiate(script_limits(&self.limits)).await;
        let mut script = script.map_err(|halted| self.halted(halted))?;
        if let ControlFlow::Break(result) = self.apply(script.start(&workflow).await).await? {
            return Ok(result);
        }
        drop(workflow);

        let mut progress = tokio::time::interval(PROGRESS_INTERVAL);
        progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            for Outcome { entry, label } in self.next_outcomes(&mut progress).await? {
                let failure = entry.error.map(|error| Failure {
                    code: error.code.to_string(),
                    message: error.message,
                    recoverable: error.recoverable,
                    agent_label: label,
                });
                let value = entry.value.clone().unwrap_or_default();
                let outcome =
                    failure.as_ref().filter(|_| entry.value.is_none()).map_or(Ok(&*value), Err);
                let step = script.settle(entry.request, outcome).await;
                if let ControlFlow::Break(result) = self.apply(step).await? {
                    return Ok(result);
                }
            }
        }
    }

    /// Steps 1 to 3.
    async fn next_outcomes(
        &mut self,
        progress: &mut Interval,
    ) -> Result<Vec<Outcome>, WorkflowError> {
        // A refusal often ends the run, so nothing is spent until the script has seen it.
        let mut outcomes = std::mem::take(&mut self.refused);
        while outcomes.is_empty() {
            self.scheduler.start_waiting(|call| self.recorder.started(call));
            if self.scheduler.is_idle() {
                let message = "the script waits for a promise that nothing can settle";
                return Err(WorkflowError::fatal(ErrorCode::ScriptError, message));
            }
            self.recorder.flush().await?;
            tokio::select! {
                finished = self.scheduler.finished() => {
                    outcomes.extend(finished.into_iter().map(|call| self.conclude(call)));
                }
                _ = progress.tick() => self.report_progress(),
            }
        }
        for outcome in &mut outcomes {
            self.recorder.journal(&mut outcome.entry);
        }
        self.recorder.commit().await?;
        self.recorder.check_journal_size()?;
        Ok(outcomes)
    }

    /// Step 4.
    async fn apply(
        &mut self,
        step: Result<Vec<Effect>, Halted>,
    ) -> Result<ControlFlow<Option<String>>, WorkflowError> {
        let mut flow = ControlFlow::Continue(());
        for (count, effect) in step.map_err(|halted| self.halted(halted))?.into_iter().enumerate() {
            match effect {
                Effect::Request(request) => self.request(request)?,
                Effect::Phase(title) => {
                    if let Some(title) = self.intake.enter_phase(&title) {
                        self.recorder.phase(title.to_owned())?;
                    }
                }
                Effect::Log(line) => self.recorder.log(line)?,
                Effect::Warning(fault) => {
                    self.recorder.warn(self.source.warning(&fault.message, fault.at));
                }
                Effect::Unhandled(mut fault) => {
                    fault.message.insert_str(0, "unhandled rejection: ");
                    return Err(self.source.error(fault, ErrorCode::ScriptError));
                }
                Effect::Finished(Completion { outcome, .. }) => {
                    let result =
                        outcome.map_err(|f| self.source.error(f, ErrorCode::ScriptError))?;
                    flow = ControlFlow::Break(result);
                }
            }
            if count % 1024 == 1023 {
                self.recorder.flush().await?;
                tokio::task::yield_now().await;
            }
        }
        Ok(flow)
    }

    fn request(&mut self, request: Request) -> Result<(), WorkflowError> {
        match self.intake.accept(&request) {
            Ok((call, warnings)) => {
                for warning in warnings {
                    self.recorder.warn(self.source.warning(&warning, request.site));
                }
                self.recorder.queued(&call);
                self.scheduler.enqueue(call);
            }
            Err(error) => self.refused.push(Outcome {
                entry: JournalEntry {
                    seq: 0,
                    request: request.id,
                    call: None,
                    error: Some(error),
                    value: None,
                },
                label: None,
            }),
        }
        let most = self.limits.script_memory_bytes.get();
        if self.scheduler.held_bytes() > most {
            let limit = text::bytes(most);
            let message =
                format!("the script's waiting calls hold more than its limit of {limit} of memory");
            let error = WorkflowError::fatal(ErrorCode::ScriptError, message);
            return Err(error.at(self.source.locate(request.site)));
        }
        Ok(())
    }

    /// A recoverable failure gives the script `null`. Any other is thrown.
    fn conclude(&mut self, Finished { call, result, usage, warnings }: Finished) -> Outcome {
        for warning in warnings {
            self.recorder.warn(warning);
        }
        let (value, error) = match result {
            Ok(value) => (Some(value.to_string().into()), None),
            Err(error) => (error.recoverable.then(|| "null".to_owned().into()), Some(error)),
        };
        self.recorder.ended(&call.info, error.as_ref(), usage);
        let entry = JournalEntry {
            seq: 0,
            request: call.request,
            call: Some(call.info.index),
            error,
            value,
        };
        Outcome { entry, label: Some(call.info.label) }
    }

    fn report_progress(&mut self) {
        for (index, progress) in self.scheduler.progress() {
            for warning in progress.warnings {
                self.recorder.warn(warning);
            }
            self.recorder.progressed(index, progress.activity, progress.usage);
        }
    }

    async fn finish(mut self, ending: Ending) -> Result<(), StoreError> {
        // A call that has just finished is paid for, though the script will not see it.
        for finished in self.scheduler.cancel().await {
            let mut outcome = self.conclude(finished);
            self.recorder.journal(&mut outcome.entry);
        }
        self.report_progress();
        let ending = match ending {
            Ending::Completed(result) => self.complete(result),
            other => other,
        };
        self.recorder.end(ending).await
    }

    fn complete(&mut self, result: Option<String>) -> Ending {
        let unfinished = self.scheduler.unfinished();
        if unfinished > 0 {
            let calls = counted(unfinished, "call");
            self.recorder
                .warn(format!("the script returned without waiting for {calls}, now cancelled"));
        }
        // A call that nothing waited for may have been refused, with nobody to tell.
        for error in self.refused.drain(..).filter_map(|outcome| outcome.entry.error) {
            self.recorder.warn(error.message);
        }
        Ending::Completed(result)
    }

    fn halted(&self, halted: Halted) -> WorkflowError {
        self.source.halted(halted, ErrorCode::ScriptError)
    }
}
