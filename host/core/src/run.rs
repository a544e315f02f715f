//! The states and limits of a run.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::approval::Decision;
use crate::pause::Pause;
use crate::permission::{AnswerChannel, Permission};
use crate::usage::{TokenUsage, dollars};
use crate::{CallIndex, WorkflowError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    Paused,
    Completed,
    Failed,
    /// Someone stopped it.
    Aborted,
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How one execution of a run ended.
#[derive(Clone, Debug)]
pub enum Ending {
    /// With the script's result as JSON, unless it returned nothing.
    Completed(Option<String>),
    Failed(WorkflowError),
    Paused(Pause),
    Stopped,
}

/// The limits that a caller sets for one run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunLimits {
    pub max_agents: u32,
    pub concurrency: u32,
    pub agent_retries: u32,
    /// In US dollars, over all of the run's executions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
}

impl Default for RunLimits {
    fn default() -> Self {
        Self {
            max_agents: 1000,
            concurrency: 8,
            agent_retries: 0,
            max_cost: None,
            max_tokens: None,
        }
    }
}

impl RunLimits {
    /// The most turns that may run at once on the owner's machine.
    pub const MOST_LOCAL_CONCURRENCY: u32 = 256;
    /// The most tool calls that may run at once. It is lower than the limit on turns, because
    /// commands do not wait for free memory.
    pub const MOST_TOOL_CONCURRENCY: u32 = 16;
    const MOST_CONCURRENCY: u32 = 10_000;
    pub const MOST_RETRIES: u32 = 3;

    /// Takes each limit that is given, clamped to its range.
    pub fn with(self, given: GivenLimits) -> Self {
        let pick = |given: Option<u64>, current: u32, least: u32, most: u32| {
            given.map_or(current, |value| value.clamp(least.into(), most.into()) as u32)
        };
        Self {
            max_agents: pick(given.max_agents, self.max_agents, 1, u32::MAX),
            concurrency: pick(given.concurrency, self.concurrency, 1, Self::MOST_CONCURRENCY),
            agent_retries: pick(given.agent_retries, self.agent_retries, 0, Self::MOST_RETRIES),
            max_cost: given.max_cost.or(self.max_cost),
            max_tokens: given.max_tokens.or(self.max_tokens),
        }
    }

    /// Caps the concurrency at what one machine can hold, unless the run's agents are remote.
    pub fn placed(self, is_remote: bool) -> Self {
        let most = if is_remote { Self::MOST_CONCURRENCY } else { Self::MOST_LOCAL_CONCURRENCY };
        Self { concurrency: self.concurrency.min(most), ..self }
    }

    /// Whether these limits let a run spend more than `other` does.
    pub fn exceeds(&self, other: &Self) -> bool {
        self.max_agents > other.max_agents
            || other.max_cost.is_some_and(|cap| self.max_cost.is_none_or(|own| own > cap))
            || other.max_tokens.is_some_and(|cap| self.max_tokens.is_none_or(|own| own > cap))
    }

    /// Says how much was spent, and how far past its cap, if a cap has been reached.
    pub fn reached_cap(&self, spent: &TokenUsage) -> Option<String> {
        let cost = self.max_cost.filter(|cap| spent.cost >= *cap).map(|cap| {
            let (spent, over, cap) = (spent.cost_text(), dollars(spent.cost - cap), dollars(cap));
            format!("the run has spent {spent}, which is {over} over its cap of {cap} (maxCost)")
        });
        cost.or_else(|| {
            let (cap, used) = (self.max_tokens?, spent.budgeted());
            let over = used.checked_sub(cap)?;
            let over = if over == 0 { String::new() } else { format!("{over} over ") };
            Some(format!(
                "the run has used {used} output tokens, which is {over}its cap of {cap} (maxTokens)"
            ))
        })
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct GivenLimits {
    pub max_agents: Option<u64>,
    pub concurrency: Option<u64>,
    pub agent_retries: Option<u64>,
    pub max_cost: Option<f64>,
    pub max_tokens: Option<u64>,
}

/// What a script's `budget` shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    pub total: Option<u64>,
    pub spent: u64,
}

/// What any process may ask of a run's owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Stop,
    Pause,
    Cancel(CallIndex),
    Answer {
        permission_id: String,
        permission: Permission,
        channel: AnswerChannel,
    },
    /// Answer a checkpoint that the owner is putting to someone.
    Decide {
        call: CallIndex,
        answer: serde_json::Value,
        channel: AnswerChannel,
    },
    /// Record this denial by the policy in the run's events.
    Denied(Decision),
    /// Add text to a running turn. This variant and those below it get a [`ControlReply`].
    Steer {
        call: CallIndex,
        text: String,
        channel: AnswerChannel,
    },
    /// Start a running or failed call again.
    Restart(CallIndex),
    /// Close the session with this id, if a turn has it open, since a person has attached to it.
    Release(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlReply {
    Done,
    /// The request will be carried out once the running calls have finished.
    Deferred,
    Refused(String),
}
