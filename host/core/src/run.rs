//! The states and limits of a run.

use std::fmt;
use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::approval::Decision;
use crate::pause::Pause;
use crate::permission::{AnswerChannel, Permission};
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
    const MOST_CONCURRENCY: u32 = 16;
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

    /// Whether it lets a run spend more than the other does.
    pub fn exceeds(&self, other: &Self) -> bool {
        self.max_agents > other.max_agents
            || other.max_cost.is_some_and(|cap| self.max_cost.is_none_or(|own| own > cap))
            || other.max_tokens.is_some_and(|cap| self.max_tokens.is_none_or(|own| own > cap))
    }

    /// Says how much was spent, and how far past its cap, if a cap has been reached.
    pub fn reached_cap(&self, spent: &TokenUsage) -> Option<String> {
        let cost = self.max_cost.filter(|cap| spent.cost >= *cap).map(|cap| {
            let (spent, over, cap) = (dollars(spent.cost), dollars(spent.cost - cap), dollars(cap));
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

/// What agents reported. `input` leaves out cached tokens, and `cost` is in US dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenUsage {
    pub input: u64,
    pub output: u64,
    pub total: u64,
    pub cost: f64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl TokenUsage {
    /// What `maxTokens` and a script's `budget` count: output, and whatever has no other kind.
    pub fn budgeted(&self) -> u64 {
        let read = [self.input, self.cache_read, self.cache_write];
        read.into_iter().fold(self.total, u64::saturating_sub).max(self.output)
    }
}

/// What a script's `budget` shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    pub total: Option<u64>,
    pub spent: u64,
}

impl AddAssign for TokenUsage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.total = self.total.saturating_add(other.total);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        // Rounded, so that sums of cents do not show the noise of binary fractions.
        self.cost = ((self.cost + other.cost).min(1e15) * 1e9).round() / 1e9;
    }
}

impl fmt::Display for TokenUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.total {
            0..10_000 => write!(f, "{} tokens", self.total)?,
            10_000..1_000_000 => write!(f, "{:.1}k tokens", self.total as f64 / 1e3)?,
            _ => write!(f, "{:.2}M tokens", self.total as f64 / 1e6)?,
        }
        if self.cost > 0.0 { write!(f, ", {}", dollars(self.cost)) } else { Ok(()) }
    }
}

fn dollars(amount: f64) -> String {
    if (0.00005..0.00995).contains(&amount) {
        format!("${amount:.4}")
    } else {
        format!("${amount:.2}")
    }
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
    /// Put on record that the policy refused this.
    Denied(Decision),
}
