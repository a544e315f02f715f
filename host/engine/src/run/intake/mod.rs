//! Turns the script's requests into calls: checks, numbers, labels and routes them. In a replay,
//! it also checks that they are the calls on record.

mod tools;
mod turns;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use agentprism_calls::worktree::{Access, Site};
use agentprism_core::call::{CallInfo, CallKind, Reuse};
use agentprism_core::checkpoint::{Checkpoint, Headless};
use agentprism_core::dialect::Dialect;
use agentprism_core::run::RunLimits;
use agentprism_core::settings::AdvanceAnswer;
use agentprism_core::{CallIndex, ErrorCode, WorkflowError};
use agentprism_sandbox::script::{Request, RequestKind};
use agentprism_store::{CallRecord, History, RunRecord};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::calls::{Call, Lineage, Work};
use super::conversations::Conversations;
use super::identity::{self, is_recorded_as};
use super::refusal;
use super::sources::ChildRequest;
use super::trees::Trees;
use crate::options::{self, Parsed};
use crate::places::Places;
use crate::routing::{Meta, Router};

/// Roughly what a waiting request costs the host beyond its own text.
const REQUEST_OVERHEAD_BYTES: usize = 1024;
/// Roughly what an entry of `timers_set` costs. Entries stay until the run ends.
const TIMER_OVERHEAD_BYTES: usize = 128;

pub enum Taken {
    Call {
        call: Box<Call>,
        is_new: bool,
        warnings: Vec<String>,
    },
    Timer {
        millis: u64,
    },
    Child(ChildRequest),
    /// A handle's `cancel()`, with the request and index of the turn. `None` if the turn already
    /// has its outcome.
    Cancel(Option<(u32, CallIndex)>),
    /// The request is refused, and takes no call index.
    Refused(WorkflowError),
    /// The request is not a call, and the journal already holds its outcome.
    Journaled,
}

/// A request that the script waits for.
pub struct Waiting {
    pub kind: RequestKind,
    /// Its index and its label, if it is a call.
    pub call: Option<(CallIndex, String)>,
    /// For a timer, its name: its site, its length, and how many such timers came before it.
    timer: Option<String>,
    bytes: usize,
}

/// The call that a request asks for.
struct Made {
    info: CallInfo,
    work: Work,
    access: Access,
    warnings: Vec<String>,
    /// A problem for which a new call is refused. It is ignored for a recorded call, which must
    /// still replay.
    objection: Option<String>,
    /// The name and session options of the thread that the call begins, if any.
    thread: Option<(String, Map<String, Value>)>,
}

/// A method of a handle, where `of` is the request that made the handle, or a step on worktrees.
#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Control {
    Queue { of: u32 },
    Fork { of: u32 },
    Cancel { of: u32 },
    Worktree,
}

/// The run's script, or one start of a child workflow.
#[derive(Clone)]
struct Program {
    meta: Arc<Meta>,
    dialect: Dialect,
    phase: Option<String>,
    uses_handles: bool,
}

pub struct Intake {
    conversations: Conversations,
    pub trees: Trees,
    /// How many worktrees the script has asked for, by their label.
    trees_asked: HashMap<String, usize>,
    /// The answers that were stored but not yet journaled when the last execution died.
    answers: HashMap<CallIndex, Value>,
    router: Router,
    cwd: PathBuf,
    pub places: Arc<Places>,
    limits: RunLimits,
    advance_answers: BTreeMap<String, AdvanceAnswer>,
    /// The labels in `advance_answers` that no checkpoint has had so far.
    pub unused_answers: BTreeSet<String>,
    programs: HashMap<u32, Program>,
    calls: u32,
    /// Tool calls cost nothing, so `maxAgents` does not count them.
    tool_calls: u32,
    is_strict: bool,
    /// By request.
    recorded: HashMap<u32, CallRecord>,
    journaled: HashSet<u32>,
    waiting: HashMap<u32, Waiting>,
    held_bytes: usize,
    /// How many timers have been set, by their site and length.
    timers_set: HashMap<String, u32>,
}

impl Intake {
    pub fn new(
        router: Router,
        run: &RunRecord,
        history: History,
        trees: Trees,
        is_strict: bool,
    ) -> Self {
        Self {
            programs: HashMap::new(),
            conversations: Conversations::default(),
            trees,
            trees_asked: HashMap::new(),
            answers: history.answers.into_iter().collect(),
            router,
            cwd: run.project_dir.clone().into(),
            places: Arc::new(Places::of(run)),
            limits: run.limits,
            advance_answers: run.settings.answers.clone(),
            unused_answers: run.settings.answers.keys().cloned().collect(),
            calls: 0,
            tool_calls: 0,
            is_strict,
            recorded: history.calls.into_iter().map(|call| (call.request, call)).collect(),
            journaled: history.journaled.into_iter().collect(),
            waiting: HashMap::new(),
            held_bytes: 0,
            timers_set: HashMap::new(),
        }
    }

    /// Registers a script or child workflow, and returns the phase that it starts in.
    pub fn begin(
        &mut self,
        program: u32,
        meta: Arc<Meta>,
        dialect: Dialect,
        uses_handles: bool,
    ) -> Option<String> {
        let phase = meta.phase_titles().next().and_then(options::name);
        self.programs
            .insert(program, Program { meta, dialect, phase: phase.clone(), uses_handles });
        phase
    }

    /// Sets the program's phase, and returns the title if the phase has changed.
    pub fn enter_phase(&mut self, program: u32, title: &str) -> Option<String> {
        let phase = options::name(title);
        let earlier = std::mem::replace(&mut self.programs.get_mut(&program)?.phase, phase.clone());
        phase.filter(|title| Some(title) != earlier.as_ref())
    }

    pub fn has_backend(&self, name: &str) -> bool {
        self.router.pins.backends.iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    /// The memory that the waiting requests and the counts of timers take.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn take(
        &mut self,
        request: &Request,
        after: usize,
        lineage: Lineage,
    ) -> Result<Taken, WorkflowError> {
        let taken = self.decide(request, after, lineage)?;
        let call = match &taken {
            Taken::Call { call, .. } => Some((call.info.index, call.info.label.clone())),
            _ => None,
        };
        let bytes = request.input.len() + REQUEST_OVERHEAD_BYTES;
        self.held_bytes += bytes;
        let timer = matches!(request.kind, RequestKind::Timer).then(|| {
            let site = request.site.map(|at| (at.source, at.line, at.column)).unwrap_or_default();
            let alike = format!("{}:{}:{} {}", site.0, site.1, site.2, request.input);
            let count =
                self.timers_set.entry(alike.clone()).and_modify(|count| *count += 1).or_default();
            if *count == 0 {
                self.held_bytes += alike.len() + TIMER_OVERHEAD_BYTES;
            }
            format!("{alike} {count}")
        });
        self.waiting.insert(request.id, Waiting { kind: request.kind, call, timer, bytes });
        Ok(taken)
    }

    /// A timer's name, which is the same in a comparison and its baseline even if the request ids
    /// differ.
    pub fn timer_name(&self, request: u32) -> Option<&str> {
        self.waiting.get(&request)?.timer.as_deref()
    }

    pub fn settle(&mut self, request: u32) -> Result<Waiting, WorkflowError> {
        let waiting = self.waiting.remove(&request).ok_or_else(|| diverged(request))?;
        self.held_bytes -= waiting.bytes;
        self.conversations.settle(request);
        Ok(waiting)
    }

    /// Decides what a request becomes. A decision recorded before a resume stands, even if the
    /// limits have changed since.
    fn decide(
        &mut self,
        request: &Request,
        after: usize,
        lineage: Lineage,
    ) -> Result<Taken, WorkflowError> {
        if self.journaled.remove(&request.id) {
            return Ok(Taken::Journaled);
        }
        let recorded = self.recorded.remove(&request.id);
        let program =
            self.programs.get(&request.program).cloned().ok_or_else(|| diverged(request.id))?;
        // Version 0.1 ignored `thread`, so each call that it recorded has a new session.
        let is_first_turn = recorded.as_ref().is_some_and(|old| old.info.follows.is_none());
        let work = |intake: &Self| match request.kind {
            RequestKind::Tool => options::tool(&request.input)
                .map(|(parsed, call)| intake.tool(&program, parsed, call)),
            _ => options::agent(&request.input)
                .and_then(|parsed| intake.agent(&program, request, parsed, is_first_turn)),
        };
        let made = match request.kind {
            RequestKind::Agent | RequestKind::Tool => match (work(self), &recorded) {
                // Version 0.1 treated a `cwd` in a worktree like any other folder, so its recorded
                // calls are read that way.
                (Ok(made), Some(old))
                    if matches!(made.access.site, Site::In(_)) && !self.is_recorded(&made, old) =>
                {
                    let known = std::mem::take(&mut self.trees.known);
                    let made = work(self);
                    self.trees.known = known;
                    made
                }
                // Version 0.1 ignored the options that limit tools, so its recorded calls are read
                // without them.
                (made, Some(old))
                    if !made.as_ref().is_ok_and(|made| self.is_recorded(made, old))
                        && let Some(input) = options::without_limits(&request.input) =>
                {
                    options::agent(&input)
                        .and_then(|parsed| self.agent(&program, request, parsed, is_first_turn))
                }
                (made, _) => made,
            },
            RequestKind::Control => match serde_json::from_str(&request.input) {
                Ok(Control::Cancel { of }) => return Ok(self.cancel(of)),
                Ok(Control::Queue { of }) => self.follow(&program, request, of, false),
                Ok(Control::Fork { of }) => self.follow(&program, request, of, true),
                Ok(Control::Worktree) => self.step(&program, request),
                Err(error) => Err(format!("the request cannot be read: {error}")),
            },
            RequestKind::Checkpoint => {
                options::checkpoint(&request.input).map(|parsed| self.checkpoint(&program, parsed))
            }
            _ => match not_a_call(request) {
                Ok(taken) if recorded.is_none() => return Ok(taken),
                other => Err(other.err().unwrap_or_default()),
            },
        };
        let is_tool = made.as_ref().is_ok_and(|made| made.info.kind == CallKind::Tool);
        let is_full = !is_tool && self.calls - self.tool_calls >= self.limits.max_agents;
        let made = made.and_then(|made| match &made.objection {
            Some(objection) if recorded.is_none() => Err(objection.clone()),
            _ => Ok(made),
        });
        let Made { info, work, access, mut warnings, thread, .. } = match made {
            Err(_) if recorded.is_some() => return Err(diverged(request.id)),
            Err(problem) => return Ok(Taken::Refused(refusal::of(request, problem))),
            Ok(_) if recorded.is_none() && is_full => {
                let most = self.limits.max_agents;
                let message = format!(
                    "the run may make at most {most} calls. Raise maxAgents (--max-agents)"
                );
                return Ok(Taken::Refused(WorkflowError::fatal(
                    ErrorCode::AgentLimitExceeded,
                    message,
                )));
            }
            Ok(made) => made,
        };
        self.calls += 1;
        self.tool_calls += u32::from(is_tool);
        let identity = identity::of((&work, &access), &self.places, &self.trees);
        if recorded.as_ref().is_some_and(|old| {
            !is_recorded_as(&identity, &old.identity) || old.info.index != info.index
        }) {
            return Err(diverged(request.id));
        }
        if let Work::Agent(work) = &work
            && work.may_be_followed
        {
            self.conversations.add(request.id, work, &identity, access.maker(info.index));
        }
        self.trees.note_call(request.id, info.index, &access);
        if let (Work::Worktree(_), Site::New(new)) = (&work, &access.site) {
            *self.trees_asked.entry(new.label.clone()).or_default() += 1;
        }
        if let Some((name, options)) = thread {
            self.conversations.begin_thread((request.program, name), info.index, options);
        }
        let is_new = recorded.is_none();
        let settled =
            recorded.as_ref().filter(|old| old.source.is_some()).map(|old| old.error.clone());
        let (plan, used_before) = recorded.map(|old| (old.plan, old.spend)).unwrap_or_default();
        let mut call = Call {
            answer: self.answers.remove(&info.index).map(Box::new),
            request: request.id,
            info,
            work,
            access,
            family: None,
            identity,
            after,
            lineage,
            plan,
            used_before,
            sees_other_files: false,
            advance_answer: None,
        };
        if let Some(error) = settled {
            call.note_recorded_end(error.as_ref());
            self.trees.note_end(
                request.id,
                call.left(),
                call.plan.reuse.is_some_and(Reuse::is_reused),
            );
        }
        warnings.extend(self.answer_in_advance(&mut call).err());
        Ok(Taken::Call { call: Box::new(call), is_new, warnings })
    }

    fn is_recorded(&self, Made { work, access, .. }: &Made, old: &CallRecord) -> bool {
        is_recorded_as(&identity::of((work, access), &self.places, &self.trees), &old.identity)
    }

    /// Gives a checkpoint the answer that was supplied for its label. If that answer is invalid,
    /// the checkpoint waits for a person and does not take its default.
    fn answer_in_advance(&mut self, call: &mut Call) -> Result<(), String> {
        let (label, Work::Checkpoint(asked)) = (&call.info.label, &mut call.work) else {
            return Ok(());
        };
        let Some(answer) = self.advance_answers.get(label) else { return Ok(()) };
        self.unused_answers.remove(label);
        if let Err(problem) = asked.check_answer(&answer.value) {
            Arc::make_mut(asked).headless = Headless::Pause;
            return Err(format!(
                "the answer that was given for \"{label}\" is not taken: {problem}"
            ));
        }
        call.advance_answer = Some(answer.clone().into());
        Ok(())
    }

    fn cancel(&self, handle: u32) -> Taken {
        let request = self.conversations.meant_by_cancel(handle);
        let call = self.waiting.get(&request).and_then(|waiting| waiting.call.as_ref());
        Taken::Cancel(call.map(|(index, _)| (request, *index)))
    }

    fn checkpoint(
        &self,
        program: &Program,
        Parsed { prompt, options, warnings }: Parsed<Checkpoint>,
    ) -> Made {
        let first_line = || options::name(prompt.trim().lines().next()?);
        let label = options.label.clone().or_else(first_line).unwrap_or_default();
        let info = CallInfo::new(CallIndex(self.calls), CallKind::Checkpoint, label);
        let info = CallInfo { phase: program.phase.clone(), ..info };
        let objection = options.check_default().err();
        let objection =
            objection.map(|problem| format!("checkpoint(): option `default`: {problem}"));
        let headless =
            if self.is_strict || objection.is_some() { Headless::Pause } else { options.headless };
        let work = Work::Checkpoint(Arc::new(Checkpoint { headless, ..options }));
        Made { info, work, access: Access::default(), warnings, objection, thread: None }
    }
}

fn not_a_call(request: &Request) -> Result<Taken, String> {
    #[derive(Deserialize)]
    struct Timer {
        ms: u64,
    }
    match request.kind {
        RequestKind::Timer => {
            let Timer { ms } = serde_json::from_str(&request.input).map_err(|error| error.to_string())?;
            Ok(Taken::Timer { millis: ms })
        }
        RequestKind::Workflow if request.program != 0 => Err("workflow(): a child workflow cannot start another".to_owned()),
        RequestKind::Workflow => serde_json::from_str(&request.input).map(Taken::Child).map_err(|_| {
            "workflow() takes a saved name, a script's text or { scriptPath }, and then its args".to_owned()
        }),
        _ => Err("this host does not serve that kind of request".to_owned()),
    }
}

pub fn diverged(request: u32) -> WorkflowError {
    let message = format!(
        "the replay does not match the journal at request {request}. Resume the run again to \
         start a new attempt, which reuses every result that still fits"
    );
    WorkflowError::fatal(ErrorCode::PersistenceError, message)
}
