//! What agents do, as they do it.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use agentprism_core::agent::{
    Activity, CallObserver, Caps, PermissionResolver, SessionRef, TurnRequest,
};
use agentprism_core::approval::Decision;
use agentprism_core::usage::Spend;
use agentprism_service::embedding::Tap;
use async_trait::async_trait;
use futures::stream::{self, BoxStream, Stream, StreamExt};
use serde_json::Value;
use tokio::sync::broadcast::{self, error::RecvError};

use crate::Usage;

const MOST_WAITING_EVENTS: usize = 4096;

/// A [`Stream`] of events.
#[must_use]
pub struct Events<T>(pub(crate) BoxStream<'static, T>);

impl<T> Events<T> {
    /// The next event, or `None` at the end. Dropping the future loses no event.
    pub async fn next(&mut self) -> Option<T> {
        self.0.next().await
    }
}

impl<T> Stream for Events<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(context)
    }
}

/// Something that an agent has just done. Its text is not truncated, and only known secrets are
/// hidden in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentEvent {
    /// The same for all events of one attempt at a call, or of one session, and for no others.
    pub source: u64,
    /// The label of its call or session.
    pub label: String,
    /// The name of its backend.
    pub backend: String,
    /// The run that it works for, if any.
    pub run_id: Option<String>,
    /// What happened.
    pub kind: AgentEventKind,
    /// How many events were dropped just before this one, because the reader was 4,096 behind.
    pub missed: u64,
}

/// What an [`AgentEvent`] reports.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum AgentEventKind {
    /// A session is about to get a prompt for a new task.
    #[non_exhaustive]
    Session {
        /// The agent's own id for the session.
        id: String,
    },
    /// A turn has begun.
    #[non_exhaustive]
    Turn,
    /// The agent has said more.
    #[non_exhaustive]
    Text {
        /// The new text.
        chunk: String,
        /// Whether the chunk starts a new message. If not, it continues the last one.
        starts_message: bool,
    },
    /// The agent uses a tool.
    #[non_exhaustive]
    Tool {
        /// The agent's description of this use of the tool.
        title: String,
        /// Whether this is a new tool call. If not, it is a better title for the last one.
        is_new: bool,
    },
    /// A tool call in full, a thought, a plan or another of ACP's session updates. Messages, usage,
    /// warnings and the session's title are not reported this way.
    #[non_exhaustive]
    Update {
        /// As the agent sent it. Its `sessionUpdate` names its kind.
        json: Value,
    },
    /// What the agent has used since its last `Usage` event.
    Usage(Usage),
    /// Something went amiss, and the call goes on.
    #[non_exhaustive]
    Warning {
        /// For a person to read.
        message: String,
    },
}

pub(crate) fn channel() -> (broadcast::Sender<AgentEvent>, Tap) {
    let events = broadcast::Sender::new(MOST_WAITING_EVENTS);
    let (sender, sources) = (events.clone(), AtomicU64::new(0));
    let tap = move |request: &TurnRequest, inner| -> Arc<dyn CallObserver> {
        let (label, backend, run_id) = (
            request.setup.label.clone(),
            request.setup.backend.clone(),
            request.run().map(ToString::to_string),
        );
        let source = sources.fetch_add(1, Ordering::Relaxed);
        let blank =
            AgentEvent { source, label, backend, run_id, kind: AgentEventKind::Turn, missed: 0 };
        Arc::new(Tapped { inner, events: sender.clone(), blank })
    };
    (events, Arc::new(tap))
}

pub(crate) fn follow(events: broadcast::Receiver<AgentEvent>) -> Events<AgentEvent> {
    let next = async |mut events: broadcast::Receiver<AgentEvent>| {
        let mut missed = 0;
        loop {
            match events.recv().await {
                Ok(event) => return Some((AgentEvent { missed, ..event }, events)),
                Err(RecvError::Lagged(count)) => missed += count,
                Err(RecvError::Closed) => return None,
            }
        }
    };
    Events(stream::unfold(events, next).fuse().boxed())
}

struct Tapped {
    inner: Arc<dyn CallObserver>,
    events: broadcast::Sender<AgentEvent>,
    blank: AgentEvent,
}

impl Tapped {
    fn send(&self, kind: AgentEventKind) {
        let _ = self.events.send(AgentEvent { kind, ..self.blank.clone() });
    }
}

#[async_trait]
impl CallObserver for Tapped {
    async fn begin(&self, session: SessionRef) {
        let id = session.id.clone();
        self.inner.begin(session).await;
        self.send(AgentEventKind::Session { id });
    }

    fn session_changed(&self, session: SessionRef) {
        self.inner.session_changed(session);
    }

    fn using(&self, spend: &Spend) {
        self.inner.using(spend);
    }

    fn used(&self, spend: &Spend) {
        if !spend.models().is_empty() {
            self.send(AgentEventKind::Usage(Usage::of(spend.total())));
        }
        self.inner.used(spend);
    }

    fn caps(&self) -> Option<&dyn Caps> {
        self.inner.caps()
    }

    fn activity(&self, activity: Activity) {
        match activity {
            Activity::Turn => self.send(AgentEventKind::Turn),
            Activity::Text { chunk, starts_message } => {
                self.send(AgentEventKind::Text { chunk: chunk.to_owned(), starts_message })
            }
            Activity::Tool { title, is_new } => {
                self.send(AgentEventKind::Tool { title: title.to_owned(), is_new })
            }
            Activity::Waiting(_) | Activity::Other => {}
        }
        self.inner.activity(activity);
    }

    fn updated(&self, update: &Value) {
        if self.events.receiver_count() > 0 {
            self.send(AgentEventKind::Update { json: update.clone() });
        }
        self.inner.updated(update);
    }

    fn warn(&self, message: &str) {
        self.send(AgentEventKind::Warning { message: message.to_owned() });
        self.inner.warn(message);
    }

    fn decided(&self, decision: Decision) {
        self.inner.decided(decision);
    }

    async fn back_off(&self, delay: Duration) {
        self.inner.back_off(delay).await;
    }

    fn resolver(&self) -> &dyn PermissionResolver {
        self.inner.resolver()
    }
}
