//! One call that the script has made, and its identity.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::agent::AgentCall;
use agentprism_core::call::{CallInfo, Reuse, Source};
use agentprism_core::checkpoint::{Checkpoint, Headless};
use agentprism_core::run::TokenUsage;
use agentprism_core::settings::AdvanceAnswer;
use agentprism_core::tool::ToolCall;
use agentprism_store::{CallPlan, JournalEntry};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::reuse::Lineage;
use crate::files::Sight;
use crate::places::Places;
use crate::routing::Route;

#[derive(Clone)]
pub struct Call {
    pub request: u32,
    pub info: CallInfo,
    pub work: Work,
    pub identity: String,
    /// How many outcomes the script had been given when it made this call, and of what kind.
    pub after: usize,
    pub lineage: Lineage,
    pub plan: CallPlan,
    /// In earlier executions of this attempt.
    pub used_before: TokenUsage,
    /// An earlier result of this call would be about other files.
    pub sees_other_files: bool,
    /// For a checkpoint whose label was answered before the script reached it.
    pub advance_answer: Option<Box<AdvanceAnswer>>,
}

#[derive(Clone)]
pub enum Work {
    Agent(AgentWork),
    Checkpoint(Arc<Checkpoint>),
    Tool(ToolWork),
}

#[derive(Clone)]
pub struct ToolWork {
    pub call: Arc<ToolCall>,
    pub project: PathBuf,
    pub may_reuse: bool,
}

#[derive(Clone)]
pub struct AgentWork {
    pub call: Arc<AgentCall>,
    pub in_worktree: bool,
    /// The first paragraph of its preamble is the role from its definition.
    pub has_role: bool,
    pub fallback: Option<Route>,
    pub retries: u32,
    pub may_reuse: bool,
}

impl Call {
    /// The folder whose repository a worktree call works in.
    pub fn worktree_origin(&self) -> Option<&Path> {
        match &self.work {
            Work::Agent(work) if work.in_worktree => Some(&work.call.setup.cwd),
            _ => None,
        }
    }

    /// A checkpoint depends on no files.
    pub fn sight(&self) -> Option<Sight<'_>> {
        match &self.work {
            Work::Agent(work) if work.in_worktree => Some(Sight::Worktree(&work.call.setup.cwd)),
            Work::Agent(work) => Some(Sight::Folder(&work.call.setup.cwd)),
            Work::Tool(_) => Some(Sight::Tool),
            Work::Checkpoint(_) => None,
        }
    }

    pub fn takes_default(&self) -> bool {
        matches!(&self.work, Work::Checkpoint(asked) if asked.headless == Headless::Default)
    }

    pub fn was_asked(&self) -> bool {
        matches!(self.plan.reuse, Some(Reuse::EarlierChange | Reuse::UnfinishedBefore))
    }

    /// A checkpoint that was put to a person before takes no default in place of their answer.
    pub fn guarded(mut self) -> Self {
        if self.was_asked()
            && self.takes_default()
            && let Work::Checkpoint(asked) = &mut self.work
        {
            Arc::make_mut(asked).headless = Headless::Pause;
        }
        self
    }

    /// Its journal entry, with no outcome or place yet.
    pub fn entry(&self, source: Source) -> JournalEntry {
        JournalEntry::new(self.request, Some(self.info.index), source)
    }
}

impl Work {
    /// What the store keeps of it.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Stored<'a> {
            #[serde(flatten)]
            call: &'a AgentCall,
            isolation: Option<&'static str>,
        }
        let json = match self {
            Self::Checkpoint(checkpoint) => serde_json::to_string(&**checkpoint),
            Self::Tool(work) => serde_json::to_string(&*work.call),
            Self::Agent(work) => serde_json::to_string(&Stored {
                call: &work.call,
                isolation: work.in_worktree.then_some("worktree"),
            }),
        };
        json.expect("every path and key in a call is UTF-8")
    }

    /// A hash of the prompt, a dot, and a hash of all else that could change the answer. A call with
    /// `meta` or `promptMeta` has a third hash, of those. Stores hold identities, so an option
    /// that is added later must be left out while it is unset.
    pub fn identity(&self, places: &Places) -> String {
        let (mut cwd, mut meta) = (None, None);
        let (prompt, mut rest) = match self {
            Self::Checkpoint(c) => (&c.prompt, json!({"checkpoint": c.kind, "choices": c.choices})),
            Self::Tool(ToolWork { call, project, .. }) => {
                cwd = Some(project);
                (&call.name, json!({"input": call.input}))
            }
            Self::Agent(AgentWork { call, in_worktree, has_role, fallback, .. }) => {
                let AgentCall { setup: call, prompt, preamble, .. } = &**call;
                let schema =
                    call.schema.as_ref().and_then(|schema| schema.get().parse::<Value>().ok());
                let mut rest = json!({
                    "backend": call.backend,
                    "model": call.model,
                    "mode": call.mode,
                    "effort": call.effort,
                    "configOptions": call.config_options,
                    "schema": schema,
                    "worktree": in_worktree,
                });
                let stand_in = fallback
                    .iter()
                    .filter(|route| route.model.is_some() || route.backend != call.backend);
                for (key, list) in [
                    ("images", json!(prompt.images)),
                    ("mcpServers", json!(call.mcp_servers)),
                    ("hostTools", json!(call.host_tools)),
                    ("role", json!(preamble[..usize::from(*has_role)])),
                    ("tools", json!(call.tools.allowed)),
                    ("disallowedTools", json!(call.tools.denied)),
                    (
                        "fallback",
                        stand_in.map(|route| json!([route.backend, route.model])).collect(),
                    ),
                ] {
                    if list != json!([]) {
                        rest[key] = list;
                    }
                }
                cwd = Some(&call.cwd);
                if !(call.meta.is_empty() && prompt.meta.is_empty()) {
                    meta = Some(json!([call.meta, prompt.meta]));
                }
                (&prompt.text, rest)
            }
        };
        places.make_original(&mut rest);
        if let Some(cwd) = cwd {
            rest["cwd"] = places.original_path(cwd).to_string_lossy().into();
        }
        meta.iter_mut().for_each(|meta| places.make_original(meta));
        let hash = |text: &str| hex::encode(&Sha256::digest(text)[..16]);
        let hashes = [rest].into_iter().chain(meta).map(|mut value| {
            value.sort_all_objects();
            format!(".{}", hash(&value.to_string()))
        });
        hash(&places.original_text(prompt)) + &hashes.collect::<String>()
    }
}

/// Whether a call on record is this one. Store format 1 has no third hash.
pub fn is_recorded_as(identity: &str, recorded: &str) -> bool {
    identity.starts_with(recorded)
}

pub fn have_same_prompt(identity: &str, other: &str) -> bool {
    identity.split('.').next() == other.split('.').next()
}
