//! Reads a workspace's calls that need no model: a `tool()`, and each step on worktrees.

use agentprism_calls::worktree::{Access, Site};
use agentprism_calls::{Ticket, Work};
use agentprism_core::call::CallKind;
use agentprism_engine::session;
use agentprism_engine::worktrees::read_step;
use agentprism_store::WorkspaceCall;
use serde_json::Value;

use super::Calls;
use super::turns::Pending;
use crate::Resources;
use crate::ask::Ask;
use crate::outcome::Rejection;

impl Calls {
    pub(super) async fn enqueue_tool(
        &mut self,
        mut pending: Pending,
        call: &WorkspaceCall,
    ) -> Result<(), Rejection> {
        (_, _, pending.access) = self.read_tool(call, &pending.resources).await?;
        let ticket = Ticket::new(pending.index, CallKind::Tool, None, &pending.access);
        self.executor.enqueue(ticket, pending);
        Ok(())
    }

    /// Returns the call's label, its work, and the access to worktrees that it needs.
    pub(super) async fn read_tool(
        &mut self,
        call: &WorkspaceCall,
        resources: &Resources,
    ) -> Result<(String, Work, Access), Rejection> {
        let known = self.rows.trees_named_in(call).await?;
        if matches!(Ask::read(call)?, Ask::Tool) {
            let (tool, access) = session::tool(&call.input, (&known, &self.rows.project))
                .map_err(Rejection::invalid)?;
            return Ok((tool.label.clone(), Work::Tool(tool.into()), access));
        }
        let input: Value = call.input.parse().unwrap_or_default();
        let of_session = match input["step"]["of"].as_str() {
            Some(name) => self.session(name, resources).await?.later_access().site,
            None => Site::Nowhere,
        };
        let of_session =
            |_: &Value| if let Site::In(tree) = of_session { Some(tree) } else { None };
        let work = read_step(&call.input, (&known, &self.rows.project), of_session)
            .map_err(Rejection::invalid)?;
        Ok((work.label, Work::Worktree(work.step.into()), work.access))
    }
}
