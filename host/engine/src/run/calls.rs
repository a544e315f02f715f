//! One call that the script has made.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_calls::worktree::{self, Access, Site, Step};
use agentprism_calls::{self as calls, CallJob, Earlier, Ticket, Turn, TurnLink, Workers};
use agentprism_core::WorkflowError;
use agentprism_core::agent::{Route, TurnRequest};
use agentprism_core::call::{CallInfo, Reuse, Source};
use agentprism_core::checkpoint::{Checkpoint, Headless};
use agentprism_core::settings::AdvanceAnswer;
use agentprism_core::tool::ToolCall;
use agentprism_core::usage::Spend;
use agentprism_store::{CallPlan, JournalEntry};
use serde::Serialize;
use serde_json::{Value, json};

use crate::files::Sight;

/// How the outcomes of calls that a script has been given compare with the earlier attempt's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lineage {
    /// The script has been given exactly the first N outcomes of that attempt.
    Same(usize),
    /// All the outcomes are reused, but they differ from that attempt's first ones in selection or
    /// order.
    Altered,
    /// At least one is live.
    Live,
}

#[derive(Clone)]
pub struct Call {
    pub request: u32,
    pub info: CallInfo,
    pub work: Work,
    pub access: Access,
    /// The family of the call's worktree, once it is known. See `Worktree::family`.
    pub family: Option<String>,
    pub identity: String,
    /// How many outcomes the script had been given when it made this call, and of what kind.
    pub after: usize,
    pub lineage: Lineage,
    pub plan: CallPlan,
    /// What the call spent in earlier executions of this attempt.
    pub used_before: Spend,
    /// The call's files have changed, so an earlier result would be stale.
    pub sees_other_files: bool,
    /// For a checkpoint whose label was answered before the script reached it.
    pub advance_answer: Option<Box<AdvanceAnswer>>,
    /// The call's stored answer, if the last execution died before journaling it.
    pub answer: Option<Box<Value>>,
}

#[derive(Clone)]
pub enum Work {
    Agent(AgentWork),
    Checkpoint(Arc<Checkpoint>),
    Tool(ToolWork),
    Worktree(TreeWork),
}

#[derive(Clone)]
pub struct TreeWork {
    pub step: Arc<Step>,
    /// For a new worktree: how many with its label the script had asked for before.
    pub ordinal: usize,
}

impl TreeWork {
    /// The tool name under which the step is listed.
    pub fn name(&self) -> &'static str {
        match *self.step {
            Step::Make => "worktree",
            Step::Commit => "worktree.commit",
            Step::Diff { .. } => "worktree.diff",
            Step::Merge { .. } => "worktree.merge",
        }
    }

    /// Everything that determines the step's result, apart from its commits.
    pub fn input(&self, access: &Access) -> Value {
        match &access.site {
            Site::New(new) => {
                json!({"kind": new.kind, "label": new.label, "ordinal": self.ordinal, "setup": new.setup})
            }
            site => json!({"step": self.step, "inWorktree": matches!(site, Site::In(_))}),
        }
    }
}

#[derive(Clone)]
pub struct ToolWork {
    pub call: Arc<ToolCall>,
    pub project: PathBuf,
    pub may_reuse: bool,
}

#[derive(Clone)]
pub struct AgentWork {
    pub request: Arc<TurnRequest>,
    pub link: Arc<TurnLink>,
    /// The identity of the turn that this one continues or forks.
    pub after: Option<String>,
    /// Its script may ask for more turns in its session.
    pub may_be_followed: bool,
    pub fallback: Option<Route>,
    /// The remaining routes, if the call has a list of models.
    pub alternatives: Vec<Route>,
    pub retries: u32,
    pub may_reuse: bool,
}

impl Call {
    pub fn sees_only_commits(&self) -> bool {
        !matches!(self.access.site, Site::Nowhere) || matches!(self.work, Work::Worktree(_))
    }

    /// Whether the call makes a worktree from revisions only, rather than from another worktree.
    pub fn starts_from_revisions(&self) -> bool {
        matches!(self.access.site, Site::New(_)) && self.access.source_trees().next().is_none()
    }

    /// A checkpoint depends on no files.
    pub fn sight(&self) -> Option<Sight<'_>> {
        match &self.work {
            Work::Agent(work) if self.starts_from_revisions() => {
                Some(Sight::Worktree(&work.request.setup.cwd))
            }
            _ if self.sees_only_commits() => Some(Sight::Commits),
            Work::Agent(work) => Some(Sight::Folder(&work.request.setup.cwd)),
            Work::Tool(_) => Some(Sight::Tool),
            Work::Checkpoint(_) | Work::Worktree(_) => None,
        }
    }

    pub fn takes_default(&self) -> bool {
        matches!(&self.work, Work::Checkpoint(asked) if asked.headless == Headless::Default)
    }

    pub fn was_asked(&self) -> bool {
        matches!(self.plan.reuse, Some(Reuse::EarlierChange | Reuse::UnfinishedBefore))
    }

    /// Stops a checkpoint from taking its default if it has already been put to a person.
    pub fn guarded(mut self) -> Self {
        if self.was_asked()
            && self.takes_default()
            && let Work::Checkpoint(asked) = &mut self.work
        {
            Arc::make_mut(asked).headless = Headless::Pause;
        }
        self
    }

    pub fn link(&self) -> Option<&Arc<TurnLink>> {
        match &self.work {
            Work::Agent(work) => Some(&work.link),
            Work::Tool(_) | Work::Checkpoint(_) | Work::Worktree(_) => None,
        }
    }

    pub fn ticket(&self) -> Ticket {
        Ticket::new(self.info.index, self.info.kind, self.link().map(|link| &**link), &self.access)
    }

    /// Marks a replayed or reused turn as ended, so that a live turn can continue its session.
    pub fn note_recorded_end(&self, error: Option<&WorkflowError>) {
        self.link().inspect(|link| link.note_end(self.plan.session.clone(), error));
    }

    /// The id of its worktree and the commit that it left there, as they are on record.
    pub fn left(&self) -> (Option<String>, Option<String>) {
        (self.plan.worktree.clone(), self.plan.tip.clone())
    }

    pub fn job(&mut self, workers: Arc<Workers>, start_seq: u64) -> CallJob {
        let CallPlan { session, base, worktree, tip, .. } = self.plan.clone();
        let work = match &self.work {
            Work::Agent(work) => calls::Work::Turn(Box::new(Turn {
                request: work.request.clone(),
                link: work.link.clone(),
                fallback: work.fallback.clone(),
                alternatives: work.alternatives.clone(),
                retries: work.retries,
                may_be_followed: work.may_be_followed,
            })),
            Work::Tool(work) => calls::Work::Tool(work.call.clone()),
            Work::Worktree(work) => calls::Work::Worktree(work.step.clone()),
            Work::Checkpoint(asked) => {
                calls::Work::Checkpoint(asked.clone(), self.advance_answer.clone())
            }
        };
        let mut access = self.access.clone();
        // On a resume, use the commit that the revision pointed to when the call was first made.
        if let (Site::New(_), [worktree::Source::Revision { commit, .. }]) =
            (&access.site, &mut access.sources[..])
        {
            *commit = base;
        }
        let answer = self.answer.take().map(|answer| *answer);
        let earlier = Earlier { session, has_entered: worktree.is_some(), answer };
        worktree.into_iter().for_each(|id| access.continue_in(self.info.index, id, tip.clone()));
        let (info, used_before) = (self.info.clone(), self.used_before.clone());
        CallJob { info, work, access, earlier, workers, used_before, start_seq }
    }

    /// Makes the call's journal entry, with no outcome or `seq` yet.
    pub fn entry(&self, source: Source) -> JournalEntry {
        JournalEntry::new(self.request, Some(self.info.index), source)
    }

    /// The call's input, as the store keeps it.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Stored<T> {
            #[serde(flatten)]
            options: T,
            isolation: Option<&'static str>,
        }
        let isolation = self.access.maker(self.info.index).map(|_| "worktree");
        let json = match &self.work {
            Work::Checkpoint(checkpoint) => serde_json::to_string(&**checkpoint),
            Work::Tool(work) => serde_json::to_string(&*work.call),
            Work::Worktree(work) => {
                Ok(json!({"name": work.name(), "input": work.input(&self.access)}).to_string())
            }
            Work::Agent(work) => {
                serde_json::to_string(&Stored { options: work.request.as_options(), isolation })
            }
        };
        json.expect("every path and key in a call is UTF-8")
    }
}
