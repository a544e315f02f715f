//! Acts on a request that has been committed.

use std::sync::Arc;

use agentprism_core::approval::quoted;
use agentprism_engine::session;
use agentprism_store::{StoreError, WorkspaceCall};
use serde_json::Value;

use super::link::{Job, Recovery};
use super::seat::Seat;
use super::watch::Watch;
use super::{Calls, Done, Open};
use crate::ask::{self, Addition, Ask, Control};
use crate::long_text::piece_name;
use crate::outcome::{self, Outcome, Reason, Rejection};
use crate::{Crew, Interrupted};

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Step,
    /// An earlier owner left it open.
    Store,
}

/// With no value, it is settled later.
type Started = Result<Option<Value>, Rejection>;

impl Calls {
    pub async fn dispatch(
        &mut self,
        call: WorkspaceCall,
        ask: Result<Ask, Rejection>,
        origin: Origin,
        crew: &Arc<Crew>,
    ) -> Result<(), StoreError> {
        let Some(request) = call.request else { return Ok(()) };
        self.open.insert(
            request,
            Open { name: call.name.clone(), is_work: ask.as_ref().is_ok_and(Ask::is_work) },
        );
        if let Some(stored) = &call.outcome {
            self.link.recovered(&call.name, Recovery::SettledFromStore);
            self.ready.push_back((request, outcome::decode(stored)));
            return Ok(());
        }
        let recovery = match &ask {
            Ok(Ask::Checkpoint) => Some(Recovery::RequeuedCheckpoints),
            Ok(Ask::Tool) => Some(Recovery::Reissued),
            Ok(ask) => ask.is_work().then_some(Recovery::LeftPending),
            Err(_) => None,
        };
        recovery
            .filter(|_| origin == Origin::Store)
            .inspect(|how| self.link.recovered(&call.name, *how));

        let job = Job::new(&call, request, crew.clone(), origin == Origin::Store);
        let started = match ask {
            Err(rejection) => Err(rejection),
            Ok(Ask::Agent) => self.enqueue(job, &call, None).inspect_err(|_| self.lose(&call.name)),
            Ok(Ask::Tool) => self.call_tool(job, &call.input),
            Ok(Ask::Checkpoint) => Ok(None),
            Ok(Ask::Timer { due }) => {
                self.timers.insert((due, request));
                Ok(None)
            }
            Ok(Ask::Control(control)) => self.control(control, job).await?,
        };
        started.transpose().into_iter().for_each(|outcome| self.settle(request, outcome));
        Ok(())
    }

    async fn control(&mut self, control: Control, job: Job) -> Result<Started, StoreError> {
        Ok(match control {
            Control::Queue(addition) => match self.link.read(&addition.of).await? {
                Some(founder) if founder.kind == ask::AGENT => {
                    self.enqueue(job, &founder, Some(addition))
                }
                _ => Err(Rejection::invalid(format!(
                    "{} is not a call of agent()",
                    quoted(&addition.of)
                ))),
            },
            Control::Steer(_) if job.is_recovered => {
                let rejection = Rejection::from(Reason::SteeringInterrupted);
                self.link.lost(&job.name, &rejection);
                Err(rejection)
            }
            Control::Steer(addition) => self.steer(job, addition),
            Control::Cancel { of } => Ok(Some(
                if self.cancel(&of) == Interrupted::Cancelled { "cancelled" } else { "idle" }
                    .into(),
            )),
            Control::Permit { of, allow: Value::Bool(allow) } => {
                Ok(Some((!job.is_recovered && self.link.permit(&of, allow)).into()))
            }
            Control::Permit { .. } => Err(Rejection::invalid(
                "permit() takes the id of a request, and then true or false",
            )),
            Control::Recall { of } => self.recall(&of).await?.map(Some),
            Control::Reset => {
                self.wants_reset = true;
                Ok(None)
            }
        })
    }

    fn enqueue(
        &mut self,
        mut job: Job,
        founder: &WorkspaceCall,
        addition: Option<Addition>,
    ) -> Started {
        let mut lanes = self.lanes.lock();
        let work = ask::founding(founder, &self.link.project, &job.crew)?;
        let own = addition.map(|addition| addition.prompt("queue")).transpose()?;
        job.backend = Some(work.setup.backend.clone());
        let job = Arc::new(job);
        lanes.enqueue(
            &founder.name,
            &work,
            own.as_ref().unwrap_or(&work.prompt),
            job.clone(),
            || Seat::new(founder.name.clone(), self.link.clone()),
        );
        self.jobs.insert(job.name.clone(), job);
        Ok(None)
    }

    fn steer(&mut self, job: Job, addition: Addition) -> Started {
        let (prompt, lane) = (addition.prompt("steer")?, addition.of);
        let mut lanes = self.lanes.lock();
        let Some(session) = lanes.seat(&lane).and_then(|seat| seat.prompted()) else {
            return Ok(Some("idle".into()));
        };
        lanes.hold(&lane);
        let limit = job.crew.limits.handshake();
        self.tasks.spawn(async move {
            let outcome = match tokio::time::timeout(limit, session.steer(&prompt)).await {
                Ok(Ok(steering)) => Ok(format!("{steering:?}").to_lowercase().into()),
                Ok(Err(error)) => Err(Rejection::from(error).because(Reason::SteeringFailed)),
                Err(_) => Err(Reason::SteeringFailed.into()),
            };
            Done::Steer { lane, request: job.request, outcome }
        });
        Ok(None)
    }

    fn call_tool(&mut self, job: Job, input: &str) -> Started {
        session::tool(input).map_err(Rejection::invalid)?;
        let (job, link) = (Arc::new(job), self.link.clone());
        self.jobs.insert(job.name.clone(), job.clone());
        self.tasks.spawn(async move {
            let called = async {
                let _slot = link.tool_slots.acquire().await;
                let call =
                    session::tool(&link.row(&job.name).await?.input).map_err(Rejection::invalid)?;
                let watch = Watch::new(link.clone(), job.crew.policy.is_strict());
                Ok(job.crew.tools.call(&call, Arc::new(watch)).await?)
            };
            let Some(outcome) = job.stopped.run_until_cancelled(called).await else {
                return Done::Tool(None);
            };
            Done::Tool(link.finish(job, outcome).await)
        });
        Ok(None)
    }

    async fn recall(&self, name: &str) -> Result<Outcome, StoreError> {
        Ok(match self.link.read(name).await?.map(|call| call.outcome) {
            Some(Some(stored)) => {
                let mut whole = outcome::decode(&stored);
                for piece in 1.. {
                    let Ok(Value::String(text)) = &mut whole else { break };
                    let Some(next) = self.link.read(&piece_name(name, piece)).await? else { break };
                    text.push_str(
                        outcome::decode(&next.outcome.unwrap_or_default())
                            .unwrap_or_default()
                            .as_str()
                            .unwrap_or_default(),
                    );
                }
                whole
            }
            Some(None) => Err(Rejection::invalid(format!("recall(): {name} has not ended"))),
            None => Err(Rejection::invalid(format!(
                "recall(): nothing is stored under {}",
                quoted(name)
            ))),
        })
    }
}
