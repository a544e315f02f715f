//! Gives a workspace's turns and tool calls to the executor, and takes their outcomes.
//!
//! A queued call is held here without its prompt, which is read from the store when the call
//! starts.

use std::sync::Arc;

use agentprism_calls::worktree::{Access, Site, TreeRef};
use agentprism_calls::{
    CallEnd, CallJob, Earlier, Finished, Lost, News, Relation, Slots, Ticket, Turn, TurnLink, Work,
};
use agentprism_core::agent::{Prompt, Route, SessionRef, Setup, TurnRequest, model_spec};
use agentprism_core::approval::quoted;
use agentprism_core::call::{CallInfo, CallKind};
use agentprism_core::event::Event;
use agentprism_core::redact::redact;
use agentprism_core::run::RunLimits;
use agentprism_core::text::counted;
use agentprism_core::usage::Spend;
use agentprism_core::worktree::WorktreeState;
use agentprism_core::{CallIndex, ErrorCode, WorkflowError};
use agentprism_engine::session::{self, SessionWork};
use agentprism_store::{WorkspaceCall, WorkspaceChange};
use serde_json::json;

use super::Calls;
use super::view::{Phase, Recovery, Row, summary};
use crate::Resources;
use crate::ask::{self, Ask, Control};
use crate::outcome::{self, Reason, Rejection};
use crate::state::{Spent, State};

pub(super) const MOST_TURNS: u32 = 6;
const MOST_TOOL_CALLS: usize = RunLimits::MOST_TOOL_CONCURRENCY as usize;
/// How many sessions with no turn `agents()` lists, in addition to any that are still open.
const MOST_LISTED_IDLE: usize = 8;

/// A turn or a tool call that has no outcome yet.
pub struct Pending {
    pub index: CallIndex,
    pub request: u32,
    pub resources: Arc<Resources>,
    /// An earlier owner made the call.
    pub is_recovered: bool,
    /// `None` for a tool call.
    pub turn: Option<(Arc<Founding>, Arc<TurnLink>)>,
    pub access: Access,
}

/// What an `agent()` call decides for all turns that follow it, in its forks too.
pub struct Founding {
    setup: Setup,
    alternatives: Vec<Route>,
    worktree: Option<TreeRef>,
}

impl Founding {
    fn new(
        first: CallIndex,
        (setup, alternatives): (Setup, Vec<Route>),
        access: &Access,
    ) -> Arc<Self> {
        let worktree = match &access.site {
            Site::In(tree) => Some(tree.clone()),
            Site::New(_) => Some(TreeRef::made_by(first)),
            Site::Nowhere => None,
        };
        Arc::new(Self { setup, alternatives, worktree })
    }
}

pub struct OpenTurn {
    session: CallIndex,
    /// The start of the turn's prompt.
    task: String,
}

/// A session that has turns now, or had one lately. Other sessions are only in the store.
pub struct Session {
    founding: Arc<Founding>,
    last: Arc<TurnLink>,
    task: String,
}

impl Session {
    /// The access to worktrees that each turn after the session's first needs.
    pub(super) fn later_access(&self) -> Access {
        self.founding.worktree.clone().map(Access::within).unwrap_or_default()
    }
}

impl Calls {
    /// Queues a turn. For a follow-up or a fork, `of` has the name of the call that opened the
    /// earlier session, and whether this is a fork.
    pub(super) async fn enqueue_turn(
        &mut self,
        mut pending: Pending,
        call: &WorkspaceCall,
        of: Option<(&str, bool)>,
    ) -> Result<(), Rejection> {
        let index = pending.index;
        let (founding, link, prompt) = match of {
            None => {
                let SessionWork { setup, alternatives, prompt, access } =
                    ask::founding(call, &self.rows, &pending.resources).await?;
                pending.access = access;
                (
                    Founding::new(index, (setup, alternatives), &pending.access),
                    TurnLink::first(index),
                    prompt,
                )
            }
            Some((of, is_fork)) => {
                let session = self.session(of, &pending.resources).await?;
                let Session { founding, last, .. } = session;
                pending.access = session.later_access();
                let (_, prompt) = later_turn(call, is_fork, founding)?;
                (founding.clone(), last.followed_by(index, is_fork), prompt)
            }
        };
        let task = summary(&prompt);
        let session = self.sessions.entry(link.id.session).or_insert_with(|| Session {
            founding: founding.clone(),
            last: link.clone(),
            task: task.clone(),
        });
        session.last = link.clone();
        self.open_turns.insert(index, OpenTurn { session: link.id.session, task });
        let ticket = Ticket::new(index, CallKind::Agent, Some(&link), &pending.access);
        pending.turn = Some((founding, link));
        self.executor.enqueue(ticket, pending);
        Ok(())
    }

    /// Finds the session that the named call opened, reading it from the store if it is not in
    /// memory.
    pub(super) async fn session(
        &mut self,
        name: &str,
        resources: &Resources,
    ) -> Result<&Session, Rejection> {
        let unknown = || Rejection::invalid(format!("{} is not a call of agent()", quoted(name)));
        let index = ask::index(name).ok_or_else(unknown)?;
        if !self.sessions.contains_key(&index) {
            let founder = self.rows.find(name).await?.ok_or_else(unknown)?;
            let mut root = founder.clone();
            while let Ask::Control(Control::Fork { of }) = Ask::read(&root)? {
                let parent =
                    ask::index(&of).filter(|parent| Some(*parent) < ask::index(&root.name));
                root = self.rows.get(parent.ok_or_else(unknown)?).await?;
            }
            if root.kind != ask::AGENT {
                return Err(unknown());
            }
            let SessionWork { setup, alternatives, prompt, access } =
                ask::founding(&root, &self.rows, resources).await?;
            let first = ask::index(&root.name).ok_or_else(unknown)?;
            let (founding, last) =
                (Founding::new(first, (setup, alternatives), &access), TurnLink::first(index));
            last.set_end(ask::stored_end(&founder, index));
            self.sessions.insert(index, Session { founding, last, task: summary(&prompt) });
        }
        Ok(&self.sessions[&index])
    }

    /// Starts the calls that have a slot, oldest first.
    pub async fn schedule(&mut self, resources: &Resources, spent: &mut Spent) {
        let turns = limits(resources).concurrency as usize;
        while !self.wants_reset {
            let starting =
                self.executor.take_startable(Some(Slots { turns, tools: MOST_TOOL_CALLS }));
            if starting.is_empty() {
                break;
            }
            self.start(starting, spent).await;
        }
        self.update_overview();
    }

    pub(super) async fn start(&mut self, starting: Vec<Pending>, spent: &mut Spent) {
        for pending in starting {
            match self.job(&pending, spent).await {
                Ok(job) => self.executor.start(pending, job),
                Err(rejection) => {
                    self.executor.skip(pending.index);
                    if let Some((_, link)) = &pending.turn {
                        link.note_end(None, Some(&WorkflowError::invalid(&rejection.message)));
                    }
                    self.conclude(&pending, Err(rejection));
                }
            }
        }
    }

    async fn job(&mut self, pending: &Pending, spent: &mut Spent) -> Result<CallJob, Rejection> {
        let (Pending { index, resources, .. }, call) =
            (pending, self.rows.get(pending.index).await?);
        let earlier = self.earlier(&call, pending.turn.as_ref().map(|(_, link)| &**link)).await?;
        let (info, work) = match &pending.turn {
            None => {
                let (label, work, _) = self.read_tool(&call, resources).await?;
                (CallInfo::new(*index, CallKind::Tool, label), work)
            }
            Some((founding, link)) => {
                if earlier.session.is_none() && !self.executor.is_cancelled(*index) {
                    count_turn(resources, spent)?;
                }
                let (setup, prompt) = match link.relation {
                    Relation::First => {
                        let work = ask::founding(&call, &self.rows, resources).await?;
                        (work.setup, work.prompt)
                    }
                    relation => later_turn(&call, relation == Relation::Fork, founding)?,
                };
                self.rows.backends.lock().insert(*index, setup.backend.clone());
                let info = CallInfo::new(*index, CallKind::Agent, setup.label.clone());
                let info = CallInfo { backend: Some(setup.backend.clone()), ..info };
                let turn = Turn {
                    request: Arc::new(TurnRequest { setup, prompt, ..TurnRequest::default() }),
                    link: link.clone(),
                    fallback: None,
                    alternatives: founding.alternatives.clone(),
                    retries: 0,
                    may_be_followed: true,
                };
                (info, Work::Turn(turn.into()))
            }
        };
        if pending.is_recovered && call.outcome.is_none() {
            self.overview.lock().recovered(&call.name, Recovery::Reissued);
        }
        self.executor.set_limits(limits(resources));
        self.executor.hold_to_daily_cap(&resources.workers.policy).await;
        let (workers, used_before) = (resources.workers.clone(), Spend::default());
        let mut access = pending.access.clone();
        match (&mut access.site, call.worktree) {
            (Site::In(tree), _) if tree.id.is_none() => {
                tree.id = self.rows.get(tree.maker).await?.worktree
            }
            (Site::New(_), Some(id)) => access.continue_in(*index, id, None),
            _ => {}
        }
        Ok(CallJob { info, work, access, earlier, workers, used_before, start_seq: 0 })
    }

    /// What an earlier owner had already done for this call. The session and the worktree are read
    /// from the row of the call that opened the session.
    async fn earlier(
        &self,
        call: &WorkspaceCall,
        link: Option<&TurnLink>,
    ) -> Result<Earlier, Rejection> {
        let answer = call.outcome.as_deref().and_then(|stored| outcome::decode(stored).ok());
        let founder = match link.filter(|link| link.relation == Relation::Next) {
            Some(link) if call.is_begun || call.session.is_some() => {
                &self.rows.get(link.id.session).await?
            }
            Some(_) => return Ok(Earlier::default()),
            None => call,
        };
        let session = ask::stored_session(founder);
        let session = session.map(|session| SessionRef { has_task: call.is_begun, ..session });
        Ok(Earlier { session, has_entered: founder.worktree.is_some(), answer })
    }

    pub(super) fn take_news(&mut self, news: News, state: &mut State) {
        let (name, session) = (ask::name(news.index), self.session_of(news.index));
        if let Some((session, SessionRef { cost, has_task, .. })) = session.zip(news.session) {
            self.changes.push(WorkspaceChange::Cost(ask::name(session), cost));
            self.changes.extend(has_task.then(|| WorkspaceChange::Begun(name.clone())));
        }
        news.warnings.iter().for_each(|warning| self.warn(warning, state));
        for event in news.events {
            let Event::PermissionPending { permission } = event else { continue };
            self.questions_asked += 1;
            let id = format!("{name}.{}", self.questions_asked);
            let input =
                permission.request.input().map(|input| input.to_string()).unwrap_or_default();
            let question =
                redact(format!("{} {input}", permission.title).trim()).replace('\n', " ");
            state.say(&format!(
                "permission {id}: {question}\nAnswer with permit(\"{id}\", true) or permit(\"{id}\", false)"
            ));
            state.needs_attention = true;
            self.questions.insert(id, (news.index, permission.permission_id));
        }
    }

    fn session_of(&self, turn: CallIndex) -> Option<CallIndex> {
        self.open_turns.get(&turn).map(|turn| turn.session)
    }

    pub(super) fn take_finished(&mut self, finished: Finished<Pending>, state: &mut State) {
        let Finished { call: pending, end, news, stay, lost, .. } = finished;
        let (name, was_prompted) = (ask::name(pending.index), news.prompts > 0);
        self.take_news(news, state);
        let tree = stay.map(|stay| stay.tree).filter(|_| pending.turn.is_some());
        if let Some(tree) =
            tree.filter(|tree| tree.state == WorktreeState::Kept && tree.changed_files > 0)
        {
            let session = ask::name(self.session_of(pending.index).unwrap_or(pending.index));
            let files = counted(tree.changed_files, "file");
            state.say(&format!("{session} changed {files}, on the branch {}", tree.branch));
        }
        // Only a run's calls end unfinished. If a workspace's call did, the next owner would take
        // it up.
        let CallEnd::Settled(_, result) = end else { return };
        let outcome = result.map_err(|error| {
            let mut rejection = Rejection::from(error);
            rejection.details.reason = lost.map(Reason::Lost);
            rejection
        });
        match &outcome {
            _ if !pending.is_recovered || pending.turn.is_none() => {}
            Ok(_) if !was_prompted => self.overview.lock().recovered(&name, Recovery::Reattached),
            Err(rejection) if lost == Some(Lost::SessionReattachFailed) => {
                self.note_lost(&name, rejection)
            }
            _ => {}
        }
        self.conclude(&pending, outcome);
    }

    fn conclude(&mut self, pending: &Pending, outcome: outcome::Outcome) {
        let (index, mut backend) = (pending.index, None);
        self.open_turns.remove(&index);
        self.rows.backends.lock().remove(&index);
        self.questions.retain(|_, (call, _)| *call != index);
        if let Some((founding, link)) = &pending.turn {
            backend = Some(&*founding.setup.backend);
            if let Some(Err(lost)) = link.end().map(|end| end.session) {
                self.changes.push(WorkspaceChange::Lost(
                    ask::name(link.id.session),
                    json!(lost).to_string(),
                ));
            }
        }
        let outcome = outcome.map_err(|rejection| rejection.of(&ask::name(index), backend));
        self.settle(pending.request, outcome);
    }

    /// Rebuilds what `agents()` shows, and drops from memory the sessions that it no longer lists.
    pub(super) fn update_overview(&mut self) {
        let executor = &self.executor;
        let is_at_rest = |first: CallIndex| {
            executor.turns_of(first).next().is_none() && executor.session(first).is_none()
        };
        let mut at_rest: Vec<_> = (self.sessions.iter())
            .filter(|(first, _)| is_at_rest(**first))
            .map(|(first, session)| (session.last.id.call, *first))
            .collect();
        let mut overview = self.overview.lock();
        overview.diagnostics.children_closed = at_rest.len() == self.sessions.len();
        at_rest.sort_unstable();
        // A session is dropped only when no writes are pending, since a later turn will read it
        // back from its rows.
        for (_, first) in
            at_rest.into_iter().rev().skip(MOST_LISTED_IDLE).filter(|_| self.changes.is_empty())
        {
            self.sessions.remove(&first);
        }
        overview.sessions.clear();
        for (first, Session { founding, task, .. }) in &self.sessions {
            let status =
                executor.session(*first).map(|session| session.status()).unwrap_or_default();
            let phase = |turn| match executor.is_running(turn) {
                true if status.is_open => Phase::Running,
                true => Phase::Opening,
                false => Phase::Queued,
            };
            let mut add = |call, task: &String, state, queued_turns| {
                let row = Row {
                    call_id: ask::name(call),
                    model_spec: model_spec(
                        &founding.setup.backend,
                        founding.setup.model.as_deref(),
                    ),
                    task: task.clone(),
                    state,
                    supports_steering: status.can_steer,
                    queued_turns,
                };
                overview.sessions.insert(ask::name(call), row);
            };
            let turns: Vec<_> = executor.turns_of(*first).collect();
            let later = || turns.iter().filter(|turn| *turn != first);
            later().for_each(|turn| add(*turn, &self.open_turns[turn].task, phase(*turn), 0));
            let queued = later().filter(|turn| !executor.is_running(**turn)).count();
            add(*first, task, turns.first().map_or(Phase::Idle, |turn| phase(*turn)), queued);
        }
    }
}

fn later_turn(
    call: &WorkspaceCall,
    is_fork: bool,
    founding: &Founding,
) -> Result<(Setup, Prompt), Rejection> {
    session::later_turn(&call.input, &call.name, is_fork, &founding.setup)
        .map_err(Rejection::invalid)
}

fn limits(resources: &Resources) -> RunLimits {
    let usual = RunLimits { max_agents: u32::MAX, concurrency: MOST_TURNS, ..RunLimits::default() };
    resources.workers.policy.cap(usual).0
}

/// Counts a new turn, or fails if the policy's ceilings allow no more.
fn count_turn(resources: &Resources, spent: &mut Spent) -> Result<(), WorkflowError> {
    let limits = limits(resources);
    if spent.turns >= limits.max_agents {
        let most = limits.max_agents;
        let message =
            format!("the workspace has had the policy's limit of {most} turns (max_agents)");
        return Err(WorkflowError::fatal(ErrorCode::AgentLimitExceeded, message));
    }
    if let Some(message) = limits.reached_cap(&spent.usage) {
        return Err(WorkflowError::fatal(ErrorCode::BudgetExceeded, message));
    }
    spent.turns = spent.turns.saturating_add(1);
    Ok(())
}
