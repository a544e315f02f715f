//! The task of one live call: a question, a tool's run, or an agent's attempts and their worktree.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{
    AgentCall, CallError, CallObserver, PermissionResolver, SessionRef, model_spec,
};
use agentprism_core::call::Source;
use agentprism_core::checkpoint::{Checkpoint, CheckpointHandler, Headless};
use agentprism_core::event::Event;
use agentprism_core::observe::Observer;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::run::TokenUsage;
use agentprism_core::worktree::{Worktree, WorktreeState};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_store::{Change, Durability, RunRecord, RunWriter, Store, StoreError};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::RunLinks;
use super::calls::{AgentWork, Call, Work};
use super::watch::{Halt, Watch};
use crate::routing::Route;
use crate::{Workers, worktree};

/// What all calls of one run share.
pub struct Context {
    pub run: RunRecord,
    pub store: Store,
    pub writer: RunWriter,
    pub workers: Workers,
    pub permissions: Arc<dyn PermissionResolver>,
    pub checkpoints: Option<Arc<dyn CheckpointHandler>>,
    pub observer: Option<Observer>,
    /// Of the whole run, earlier executions and attempts included.
    pub usage: Mutex<TokenUsage>,
    /// From now on, a call that would have to wait is unfinished.
    pub pausing: CancellationToken,
    /// Each backend and model that an agent has refused.
    lacking: Mutex<HashSet<(String, String)>>,
    /// A grant is reported once in each execution.
    pub granted: Mutex<HashSet<(String, Vec<String>)>>,
}

impl Context {
    pub fn new(
        run: &RunRecord,
        store: Store,
        writer: RunWriter,
        workers: Workers,
        usage: TokenUsage,
        links: &RunLinks,
    ) -> Self {
        let (usage, (pausing, lacking, granted)) = (Mutex::new(usage), Default::default());
        Self {
            run: run.clone(),
            store,
            writer,
            workers,
            permissions: links.permissions.clone(),
            checkpoints: links.checkpoints.clone(),
            observer: links.observer.clone(),
            usage,
            pausing,
            lacking,
            granted,
        }
    }
}

pub enum CallEnd {
    Settled(Source, Result<Value, WorkflowError>),
    /// With the reason, if this call is why the run must pause.
    Unfinished(Option<Pause>),
}

impl From<CallError> for CallEnd {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Failed(error) | CallError::NoSuchModel(error) => {
                Self::Settled(Source::Agent, Err(error))
            }
            CallError::Paused(pause) => Self::Unfinished(Some(pause)),
        }
    }
}

impl From<Halt> for CallEnd {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Cancelled => {
                let error =
                    WorkflowError::recoverable(ErrorCode::AgentCancelled, "the call was cancelled");
                Self::Settled(Source::Engine, Err(error))
            }
            Halt::Suspended(pause) => Self::Unfinished(pause),
            Halt::Abandoned => Self::Unfinished(None),
        }
    }
}

/// Also returns the branch that holds the call's edits.
pub async fn run(call: Call, watch: Arc<Watch>) -> (CallEnd, Option<String>) {
    let session = call.plan.session.clone();
    match &call.work {
        Work::Checkpoint(_) if let Some(given) = &call.advance_answer => {
            watch.questions.note_decided(given.channel);
            (CallEnd::Settled(Source::Injected, Ok(given.value.clone())), None)
        }
        Work::Checkpoint(checkpoint) => (watch.unless_halted(ask(checkpoint, &watch)).await, None),
        Work::Tool(work) => {
            let called = watch.context.workers.tools.call(&work.call, watch.clone());
            (
                watch.unless_halted(async { CallEnd::Settled(Source::Tool, called.await) }).await,
                None,
            )
        }
        Work::Agent(work) if work.in_worktree => {
            in_worktree(&call, work, &watch).await.unwrap_or_else(|error| (error.into(), None))
        }
        Work::Agent(work) => {
            (watch.unless_halted(attempts(&work.call, work, session, &watch)).await, None)
        }
    }
}

async fn attempts(
    call: &AgentCall,
    work: &AgentWork,
    mut session: Option<SessionRef>,
    watch: &Arc<Watch>,
) -> CallEnd {
    let (mut retries, most_retries) = (0, work.retries);
    loop {
        match attempt(call, work.fallback.as_ref(), session.take(), watch).await {
            Ok(value) => return CallEnd::Settled(Source::Agent, Ok(value)),
            Err(CallError::Failed(error)) if error.recoverable && retries < most_retries => {
                retries += 1;
                watch.note(&format!(
                    "\"{}\" is on retry {retries} of {most_retries}, after: {error}",
                    call.setup.label
                ));
            }
            Err(error) => return error.into(),
        }
    }
}

/// Only the agent can say whether it has a model, and it is asked once in each execution.
async fn attempt(
    call: &AgentCall,
    fallback: Option<&Route>,
    session: Option<SessionRef>,
    watch: &Arc<Watch>,
) -> Result<Value, CallError> {
    let Context { workers: Workers { agents: runner, .. }, lacking, .. } = &*watch.context;
    let Some(Route { backend, model }) = fallback.cloned() else {
        return runner.run(call, session, watch.clone()).await;
    };
    let wanted = (call.setup.backend.clone(), call.setup.model.clone().unwrap_or_default());
    if !lacking.lock().contains(&wanted) {
        match runner.run(call, session.clone(), watch.clone()).await {
            Err(CallError::NoSuchModel(_)) => lacking.lock().insert(wanted.clone()),
            result => return result,
        };
    }
    let stand_in = model.as_ref().map_or(format!("the default model of \"{backend}\""), |model| {
        format!("{backend}/{model}")
    });
    watch.note(&format!(
        "backend \"{}\" has no model \"{}\", so {stand_in} stands in",
        wanted.0, wanted.1
    ));
    watch.questions.emit(Event::StandIn {
        call_index: watch.index,
        model: model_spec(&backend, model.as_deref()),
    });
    let mut call = call.clone();
    (call.setup.backend, call.setup.model) = (backend, model);
    runner.run(&call, session, watch.clone()).await
}

async fn ask(checkpoint: &Checkpoint, watch: &Watch) -> CallEnd {
    let context = &watch.context;
    let pause = || {
        CallEnd::Unfinished(Some(Pause::new(
            PauseReason::CheckpointRequired,
            durable_question(checkpoint),
        )))
    };
    if let Some(handler) = &context.checkpoints {
        let limit = checkpoint.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let answer = tokio::time::timeout(limit, watch.questions.decision(checkpoint, &**handler));
        match context.pausing.run_until_cancelled(answer).await {
            Some(Ok(Some(answer))) => return CallEnd::Settled(Source::Live, Ok(answer)),
            Some(Ok(None)) => return pause(),
            Some(Err(_)) => {}
            None => return CallEnd::Unfinished(None),
        }
    }
    match checkpoint.unattended() {
        Some(default) => CallEnd::Settled(Source::HeadlessDefault, Ok(default)),
        None if checkpoint.headless != Headless::Abort => pause(),
        None => {
            let message = format!("nobody answered the checkpoint: {}", checkpoint.prompt);
            CallEnd::Settled(
                Source::Engine,
                Err(WorkflowError::fatal(ErrorCode::WorkflowAborted, message)),
            )
        }
    }
}

pub fn durable_question(checkpoint: &Checkpoint) -> String {
    format!(
        "a checkpoint needs an answer: {}",
        agentprism_core::text::truncate(&checkpoint.prompt, 1024)
    )
}

/// The worktree is on record before it exists, and its work is on its branch before the call's
/// outcome is journaled. A call that is unfinished leaves it as it is.
async fn in_worktree(
    call: &Call,
    work: &AgentWork,
    watch: &Arc<Watch>,
) -> Result<(CallEnd, Option<String>), CallError> {
    let context = &watch.context;
    let allowed =
        context.workers.policy.check_cwd(&work.call.setup.cwd, context.run.project_dir.as_ref());
    allowed.map_err(|denial| watch.denied(denial))?;
    let unstored = |error: StoreError| CallError::Paused(error.into());
    let save = async |tree: &Worktree| {
        let mut change = vec![Change::Worktree(call.info.index, Box::new(tree.clone()))];
        context.writer.write(&mut change, Durability::Written).await.map_err(unstored)
    };
    let earlier = call.plan.worktree.clone().unwrap_or_default();
    let earlier =
        context.store.read(move |reader| reader.worktree(&earlier)).await.map_err(unstored)?;
    let owner = worktree::Owner {
        run: context.run.id.clone(),
        attempt: context.run.attempt,
        index: call.info.index,
        label: call.info.label.clone(),
    };
    let planned =
        worktree::plan(earlier, owner, &work.call.setup.cwd, call.plan.base.clone()).await;
    if let Ok((_, Some(warning))) = &planned {
        watch.note(warning);
    }
    let mut session = call.plan.session.clone();
    if context.run.mock {
        if let Err(error) = &planned {
            watch.note(&format!("a real run would fail here: {error}"));
        }
        return Ok((watch.unless_halted(attempts(&work.call, work, session, watch)).await, None));
    }
    let (mut tree, _) = planned?;
    save(&tree).await?;
    if worktree::ensure(&tree, session.is_some()).await? && session.take().is_some() {
        watch.note(&format!(
            "the worktree of \"{}\" was gone, so the call starts again",
            tree.label
        ));
    }

    let mut inside = AgentCall::clone(&work.call);
    inside.setup.cwd.clone_from(&tree.path);
    inside.setup.worktree = Some(tree.clone().into());
    let end = watch.unless_halted(attempts(&inside, work, session, watch)).await;
    if matches!(end, CallEnd::Unfinished(_)) && !watch.is_abandoned() {
        return Ok((end, None));
    }
    if let Some(warning) = worktree::conclude(&mut tree, true).await {
        watch.note(&warning);
    }
    // A failure here fails the journal's write too, which pauses the run.
    let _ = save(&tree).await;
    Ok((end, (tree.state == WorktreeState::Kept).then_some(tree.branch)))
}
