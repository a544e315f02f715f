//! Turns the script's requests into calls: checks, numbers, labels and routes them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::agent::AgentCall;
use agentprism_core::run::{CallInfo, RunLimits};
use agentprism_core::{CallIndex, ErrorCode, WorkflowError};
use agentprism_sandbox::script::{Position, Request, RequestKind};

use crate::options::{self, AgentRequest};
use crate::routing::Router;

#[derive(Clone)]
pub struct Call {
    pub request: u32,
    pub site: Option<Position>,
    pub info: CallInfo,
    pub agent_call: Arc<AgentCall>,
    pub retries: u32,
    /// The size of its request.
    pub bytes: usize,
}

pub struct Intake {
    router: Router,
    cwd: PathBuf,
    limits: RunLimits,
    phase: Option<String>,
    calls: u32,
}

impl Intake {
    pub fn new(router: Router, cwd: &Path, limits: RunLimits) -> Self {
        let first = router.meta.phases.iter().flatten().next();
        let phase = first.and_then(|phase| options::name(&phase.title));
        Self { router, cwd: cwd.to_owned(), limits, phase, calls: 0 }
    }

    pub fn phase(&self) -> Option<&str> {
        self.phase.as_deref()
    }

    /// Returns the title if the run was in another phase.
    pub fn enter_phase(&mut self, title: &str) -> Option<&str> {
        let earlier = std::mem::replace(&mut self.phase, options::name(title));
        self.phase().filter(|&title| Some(title) != earlier.as_deref())
    }

    /// Returns the call and its warnings. A request that is refused takes no call index.
    pub fn accept(&mut self, request: &Request) -> Result<(Call, Vec<String>), WorkflowError> {
        if !matches!(request.kind, RequestKind::Agent) {
            return Err(WorkflowError::invalid("this host serves only agent requests"));
        }
        let AgentRequest { prompt, options, warnings } = options::parse(&request.input)
            .map_err(|problem| WorkflowError::invalid(format!("agent(): {problem}")))?;
        if self.calls >= self.limits.max_agents {
            let most = self.limits.max_agents;
            let message =
                format!("the run may make at most {most} calls. Raise maxAgents (--max-agents)");
            return Err(WorkflowError::fatal(ErrorCode::AgentLimitExceeded, message));
        }
        let index = CallIndex(self.calls);
        self.calls += 1;

        let phase = options.phase.or_else(|| self.phase.clone());
        let label = options.label.unwrap_or_else(|| match &phase {
            Some(phase) => format!("{phase} agent {}", self.calls),
            None => format!("agent {}", self.calls),
        });
        let route = self.router.route(options.model.as_deref(), phase.as_deref());
        let phase_line = phase.iter().map(|phase| format!("Workflow phase: {phase}"));
        let agent_call = AgentCall {
            label: label.clone(),
            preamble: phase_line.chain([format!("Task label: {label}")]).collect(),
            prompt,
            backend: route.backend.clone(),
            model: route.model.clone(),
            mode: options.mode,
            effort: options.effort,
            config_options: options.config_options,
            schema: options.schema,
            cwd: self.cwd.join(options.cwd.unwrap_or_default()).components().collect(),
        };
        let retries = options.retries.map(|retries| (retries as u32).min(RunLimits::MOST_RETRIES));
        let call = Call {
            request: request.id,
            site: request.site,
            info: CallInfo { index, label, phase, backend: route.backend, model: route.model },
            agent_call: Arc::new(agent_call),
            retries: retries.unwrap_or(self.limits.agent_retries),
            bytes: request.input.len(),
        };
        Ok((call, warnings))
    }
}
