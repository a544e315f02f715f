//! Turns the script's requests into calls: checks, numbers, labels and routes them. In a replay,
//! it also checks that they are the calls on record.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::{AgentCall, Prompt, Setup};
use agentprism_core::call::{CallInfo, CallKind};
use agentprism_core::checkpoint::Checkpoint;
use agentprism_core::run::RunLimits;
use agentprism_core::{CallIndex, ErrorCode, RunId, WorkflowError};
use agentprism_sandbox::script::{Request, RequestKind};
use agentprism_store::{CallRecord, History, JournalEntry, RunRecord};
use serde_json::value::to_raw_value;

use super::calls::{AgentWork, Call, Work};
use super::reuse::Lineage;
use crate::options::{self, AgentOptions, Parsed};
use crate::routing::Router;

/// Roughly what a waiting request costs the host beyond its own text.
const REQUEST_OVERHEAD_BYTES: usize = 1024;

pub enum Taken {
    Call {
        call: Box<Call>,
        is_new: bool,
        warnings: Vec<String>,
    },
    /// It takes no call index.
    Refused(WorkflowError),
    /// The journal holds its refusal.
    RefusedBefore,
}

pub struct Intake {
    run: RunId,
    router: Router,
    cwd: PathBuf,
    limits: RunLimits,
    phase: Option<String>,
    calls: u32,
    /// By request.
    recorded: HashMap<u32, CallRecord>,
    refused: HashSet<u32>,
    /// The label and size of each request that the script waits for.
    waiting: HashMap<u32, (Option<String>, usize)>,
    held_bytes: usize,
}

impl Intake {
    pub fn new(router: Router, run: &RunRecord, history: History) -> Self {
        let first = router.meta.phases.iter().flatten().next();
        Self {
            phase: first.and_then(|phase| options::name(&phase.title)),
            run: run.id.clone(),
            router,
            cwd: run.project_dir.clone().into(),
            limits: run.limits,
            calls: 0,
            recorded: history.calls.into_iter().map(|call| (call.request, call)).collect(),
            refused: history.refused.into_iter().collect(),
            waiting: HashMap::new(),
            held_bytes: 0,
        }
    }

    pub fn phase(&self) -> Option<&str> {
        self.phase.as_deref()
    }

    /// Returns the title if the run was in another phase.
    pub fn enter_phase(&mut self, title: &str) -> Option<&str> {
        let earlier = std::mem::replace(&mut self.phase, options::name(title));
        self.phase().filter(|&title| Some(title) != earlier.as_deref())
    }

    /// The memory that the waiting requests take.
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
        let label = match &taken {
            Taken::Call { call, .. } => Some(call.info.label.clone()),
            _ => None,
        };
        let bytes = request.input.len() + REQUEST_OVERHEAD_BYTES;
        self.held_bytes += bytes;
        self.waiting.insert(request.id, (label, bytes));
        Ok(taken)
    }

    /// Returns the label of the entry's call.
    pub fn settle(&mut self, entry: &JournalEntry) -> Result<Option<String>, WorkflowError> {
        let (label, bytes) =
            self.waiting.remove(&entry.request).ok_or_else(|| diverged(entry.request))?;
        self.held_bytes -= bytes;
        Ok(label)
    }

    /// What was decided before a resume stands, though the limits may have changed since.
    fn decide(
        &mut self,
        request: &Request,
        after: usize,
        lineage: Lineage,
    ) -> Result<Taken, WorkflowError> {
        if self.refused.remove(&request.id) {
            return Ok(Taken::RefusedBefore);
        }
        let recorded = self.recorded.remove(&request.id);
        let made = match request.kind {
            RequestKind::Agent => options::agent(&request.input).map(|parsed| self.agent(parsed)),
            RequestKind::Checkpoint => {
                options::checkpoint(&request.input).map(|parsed| self.checkpoint(parsed))
            }
            _ => Err("this host serves only agent and checkpoint requests".to_owned()),
        };
        let (info, work, warnings) = match made {
            Err(_) if recorded.is_some() => return Err(diverged(request.id)),
            Err(problem) => return Ok(Taken::Refused(WorkflowError::invalid(problem))),
            Ok(_) if recorded.is_none() && self.calls >= self.limits.max_agents => {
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
        let identity = work.identity();
        if recorded
            .as_ref()
            .is_some_and(|old| old.identity != identity || old.info.index != info.index)
        {
            return Err(diverged(request.id));
        }
        let is_new = recorded.is_none();
        let (plan, used_before) = recorded.map(|old| (old.plan, old.usage)).unwrap_or_default();
        let call =
            Call { request: request.id, info, work, identity, after, lineage, plan, used_before };
        Ok(Taken::Call { call: Box::new(call), is_new, warnings })
    }

    fn agent(
        &self,
        Parsed { prompt, options, warnings }: Parsed<AgentOptions>,
    ) -> (CallInfo, Work, Vec<String>) {
        let phase = options.phase.or_else(|| self.phase.clone());
        let label = options.label.unwrap_or_else(|| match &phase {
            Some(phase) => format!("{phase} agent {}", self.calls + 1),
            None => format!("agent {}", self.calls + 1),
        });
        let route = self.router.route(options.model.as_deref(), phase.as_deref());
        let preamble = [
            phase.as_ref().map(|phase| format!("Workflow phase: {phase}")),
            options.isolation.map(|_| "Requested isolation: worktree".to_owned()),
            Some(format!("Task label: {label}")),
        ];
        let setup = Setup {
            label: label.clone(),
            backend: route.backend.clone(),
            model: route.model.clone(),
            mode: options.mode,
            effort: options.effort,
            config_options: options.config_options,
            schema: options.schema.and_then(|schema| to_raw_value(&schema).ok()),
            cwd: self.cwd.join(options.cwd.unwrap_or_default()).components().collect(),
            mcp_servers: options.mcp_servers,
            meta: options.meta,
            timeout_ms: options.timeout_ms.and_then(|limit| limit.0),
            stall_ms: options.stall_ms.and_then(|limit| limit.0),
            run: Some(self.run.clone()),
            ..Setup::default()
        };
        let prompt = Prompt { text: prompt, images: options.images, meta: options.prompt_meta };
        let call = AgentCall { setup, preamble: preamble.into_iter().flatten().collect(), prompt };
        let retries = options.retries.map(|retries| (retries as u32).min(RunLimits::MOST_RETRIES));
        let work = AgentWork {
            call: Arc::new(call),
            in_worktree: options.isolation.is_some(),
            retries: retries.unwrap_or(self.limits.agent_retries),
            may_reuse: options.reuse.unwrap_or(true),
        };
        let (index, backend) = (CallIndex(self.calls), Some(route.backend));
        let info =
            CallInfo { index, kind: CallKind::Agent, label, phase, backend, model: route.model };
        (info, Work::Agent(work), warnings)
    }

    fn checkpoint(
        &self,
        Parsed { prompt, options, warnings }: Parsed<Checkpoint>,
    ) -> (CallInfo, Work, Vec<String>) {
        let info = CallInfo {
            index: CallIndex(self.calls),
            kind: CallKind::Checkpoint,
            label: options::name(prompt.trim().lines().next().unwrap_or_default())
                .unwrap_or_default(),
            phase: self.phase.clone(),
            backend: None,
            model: None,
        };
        (info, Work::Checkpoint(Arc::new(Checkpoint { prompt, ..options })), warnings)
    }
}

fn diverged(request: u32) -> WorkflowError {
    let message = format!(
        "the replay does not match the journal at request {request}. Resume the run again to \
         start a new attempt, which reuses every result that still fits"
    );
    WorkflowError::fatal(ErrorCode::PersistenceError, message)
}
