//! Makes the calls that need no model: a `tool()`, and each step on worktrees.

use std::sync::Arc;

use agentprism_calls::worktree::Site;
use agentprism_core::CallIndex;
use agentprism_core::call::{CallInfo, CallKind};
use agentprism_core::tool::ToolCall;
use agentprism_sandbox::script::Request;
use serde_json::Value;

use super::{Intake, Made, Program};
use crate::options::{Parsed, ToolOptions};
use crate::run::calls::{ToolWork, TreeWork, Work};
use crate::worktrees::{StepWork, read_step};

/// Worktrees cost no tokens, but a loop that makes them would fill the disk.
const MOST_WORKTREES: usize = 1000;

impl Intake {
    fn name_tool(&self, program: &Program, label: String, phase: Option<String>) -> CallInfo {
        let info = CallInfo::new(CallIndex(self.calls), CallKind::Tool, label);
        CallInfo { phase: phase.or_else(|| program.phase.clone()), ..info }
    }

    pub(super) fn tool(
        &self,
        program: &Program,
        Parsed { options, warnings, .. }: Parsed<ToolOptions>,
        call: ToolCall,
    ) -> Made {
        let info = self.name_tool(program, call.label.clone(), options.phase);
        let placed = self.trees.known.place_tool(options.worktree.as_ref(), &call.input, &self.cwd);
        let objection = placed.as_ref().err().map(|problem| format!("tool(): {problem}"));
        let (call, may_reuse) = (Arc::new(call), options.reuse.unwrap_or(true));
        let work = Work::Tool(ToolWork { call, project: self.cwd.clone(), may_reuse });
        Made { info, work, access: placed.unwrap_or_default(), warnings, objection, thread: None }
    }

    pub(super) fn step(&self, program: &Program, request: &Request) -> Result<Made, String> {
        let session = |of: &Value| self.trees.of_request(of.as_u64()?.try_into().ok()?);
        let StepWork { label, phase, step, access } =
            read_step(&request.input, (&self.trees.known, &self.cwd), session)?;
        let most = MOST_WORKTREES.max(self.limits.max_agents as usize);
        let is_full =
            matches!(access.site, Site::New(_)) && self.trees_asked.values().sum::<usize>() >= most;
        let objection = is_full.then(|| {
            format!(
                "the run may make at most {most} worktrees. A maxAgents above that allows as many"
            )
        });
        let ordinal = match &access.site {
            Site::New(new) => self.trees_asked.get(&new.label).copied().unwrap_or(0),
            Site::In(_) | Site::Nowhere => 0,
        };
        let (info, work) =
            (self.name_tool(program, label, phase), TreeWork { step: step.into(), ordinal });
        Ok(Made {
            info,
            work: Work::Worktree(work),
            access,
            warnings: Vec::new(),
            objection,
            thread: None,
        })
    }
}
