//! The instance that runs a workspace's code. When a step fails, the instance is dropped, and the
//! next step starts a new one from the last image.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use agentprism_core::WorkflowError;
use agentprism_sandbox::script::{Budget, Effect, Failure, Halted, Position, ScriptInstance, View};
use agentprism_sandbox::{GuestLimits, Trap};
use agentprism_store::WorkspaceChange;
use tokio::sync::mpsc;

use crate::calls::MOST_OPEN_CALLS;
use crate::image::Image;
use crate::owner::Order;
use crate::{Interrupted, Reply, Resources};

/// An interrupt ends a step only after it has run this long. A shorter step cannot be the one that
/// the client meant.
const BUSY_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Stimulus<'a> {
    Cell(u32, &'a str),
    Settle(u32, &'a Result<String, Failure>),
    Abandon(u32),
    Interrupt,
}

pub enum Broken {
    Halted(Trap, Option<Position>),
    Interrupted,
    TooManyCalls,
    /// No instance could be made.
    Unusable(String),
}

impl From<Halted> for Broken {
    fn from(Halted { trap, at }: Halted) -> Self {
        Self::Halted(trap, at)
    }
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Halted(trap, Some(Position { source, line, column })) => {
                write!(f, "{trap}, at or after <repl>:{line}:{column} (eval {source})")
            }
            Self::Halted(trap, None) => trap.fmt(f),
            Self::Interrupted => f.write_str("was interrupted"),
            Self::TooManyCalls => write!(f, "went past the limit of {MOST_OPEN_CALLS} open calls"),
            Self::Unusable(problem) => {
                write!(f, "could not start, since {problem}. Only reset() can run")
            }
        }
    }
}

/// Lets a client end a step.
pub struct Interrupter {
    pub heard: mpsc::Receiver<Order>,
    pub is_computing: Arc<AtomicBool>,
}

impl Interrupter {
    async fn guard<T>(
        &mut self,
        step: impl Future<Output = Result<T, Halted>>,
    ) -> Result<T, Broken> {
        let pulled = async {
            tokio::time::sleep(BUSY_AFTER).await;
            self.is_computing.store(true, Relaxed);
            self.heard.recv().await
        };
        let result = tokio::select! {
            biased;
            result = step => result.map_err(Broken::from),
            Some(order) = pulled => {
                let _ = order.reply.send(Ok(Reply::Interrupted(Interrupted::Targeted)));
                Err(Broken::Interrupted)
            }
        };
        self.is_computing.store(false, Relaxed);
        result
    }
}

pub struct Machine {
    pub image: Image,
    /// The SHA-256 of the only runtime that can load the image.
    runtime: String,
    view: View,
    instance: Option<(ScriptInstance, GuestLimits)>,
}

impl Machine {
    pub fn new(image: Image, runtime: String, view: View) -> Self {
        Self { image, runtime, view, instance: None }
    }

    /// Runs one step, which may make up to `room` requests, and adds the pages that changed to
    /// `changes`.
    pub async fn run(
        &mut self,
        resources: &Resources,
        stimulus: Stimulus<'_>,
        interrupter: &mut Interrupter,
        room: usize,
        changes: &mut Vec<WorkspaceChange>,
    ) -> Result<Vec<Effect>, Broken> {
        let limits = GuestLimits {
            memory_bytes: resources.limits.script_memory_bytes.get(),
            cpu: resources.limits.repl_cpu(),
        };
        let mut instance = match self.instance.take() {
            Some((instance, its_limits)) if its_limits == limits => instance,
            _ => self.instantiate(resources, limits).await.map_err(Broken::Unusable)?,
        };
        let step = async {
            match stimulus {
                Stimulus::Cell(cell, code) => instance.evaluate(cell, code).await,
                Stimulus::Settle(request, outcome) => {
                    instance
                        .settle(request, outcome.as_ref(), Budget { total: None, spent: 0 })
                        .await
                }
                Stimulus::Abandon(request) => instance.abandon(request).await,
                Stimulus::Interrupt => instance.interrupt().await,
            }
        };
        let effects = interrupter.guard(step).await?;
        let freed = usize::from(matches!(stimulus, Stimulus::Settle(..)));
        if effects.iter().filter(|effect| matches!(effect, Effect::Request(_))).count()
            > room + freed
        {
            return Err(Broken::TooManyCalls);
        }
        self.image.update(instance.image().await?, changes);
        self.instance = Some((instance, limits));
        Ok(effects)
    }

    async fn instantiate(
        &self,
        resources: &Resources,
        limits: GuestLimits,
    ) -> Result<ScriptInstance, String> {
        let sha256 = self.runtime.clone();
        let stored = async {
            let bytes = resources.store.read(move |reader| reader.runtime_bytes(&sha256)).await;
            Ok::<_, WorkflowError>(bytes?.unwrap_or_default())
        };
        let runtime =
            resources.engine.runtime(&self.runtime, stored).await.map_err(|error| error.message)?;
        let instance = runtime.workspace(limits, self.view.clone(), self.image.bytes()).await;
        instance.map_err(|Halted { trap, .. }| format!("the workspace {trap}"))
    }
}
