//! What agents have used: tokens and money, in all and by model.

use std::fmt;
use std::ops::{AddAssign, Not, SubAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::ids::model_spec;

/// The most models that are listed apart. Agents choose the names, so the list needs a bound.
/// Further models are counted under their backend, with no model.
const MOST_MODELS: usize = 64;

/// `input` leaves out cached tokens, and `cost` is in US dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Written", into = "Written")]
#[schemars(with = "Written")]
pub struct TokenUsage {
    pub input: u64,
    pub output: u64,
    pub total: u64,
    /// The part of the cost that is known.
    pub cost: f64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub is_partial: bool,
    pub is_cost_estimated: bool,
    pub is_cost_partial: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "TokenUsage")]
struct Written {
    input: u64,
    output: u64,
    total: u64,
    /// Null if none of the cost is known.
    cost: Option<f64>,
    cache_read: u64,
    cache_write: u64,
    /// More tokens were used than were reported.
    #[serde(default, skip_serializing_if = "Not::not")]
    partial: bool,
    /// Some of the cost was worked out from tokens and a price list.
    #[serde(default, skip_serializing_if = "Not::not")]
    cost_estimated: bool,
    /// The cost leaves some tokens out.
    #[serde(default, skip_serializing_if = "Not::not")]
    cost_partial: bool,
}

impl From<TokenUsage> for Written {
    fn from(usage: TokenUsage) -> Self {
        let TokenUsage { input, output, total, cache_read, cache_write, .. } = usage;
        Self {
            input,
            output,
            total,
            cost: usage.known_cost(),
            cache_read,
            cache_write,
            partial: usage.is_partial,
            cost_estimated: usage.is_cost_estimated,
            cost_partial: usage.is_cost_partial,
        }
    }
}

impl From<Written> for TokenUsage {
    fn from(written: Written) -> Self {
        let Written { input, output, total, cache_read, cache_write, .. } = written;
        Self {
            input,
            output,
            total,
            cost: written.cost.unwrap_or_default(),
            cache_read,
            cache_write,
            is_partial: written.partial,
            is_cost_estimated: written.cost_estimated,
            is_cost_partial: written.cost_partial,
        }
    }
}

impl TokenUsage {
    /// What `maxTokens` and a script's `budget` count: output, and whatever has no other kind.
    pub fn budgeted(&self) -> u64 {
        let read = [self.input, self.cache_read, self.cache_write];
        read.into_iter().fold(self.total, u64::saturating_sub).max(self.output)
    }

    /// The share of all input that was read from a provider's cache, from 0 to 1, rounded to three
    /// decimals.
    pub fn cache_read_share(&self) -> Option<f64> {
        let all: f64 =
            [self.input, self.cache_read, self.cache_write].map(|n| n as f64).iter().sum();
        (all > 0.0).then(|| (self.cache_read as f64 / all * 1e3).round() / 1e3)
    }

    pub fn known_cost(&self) -> Option<f64> {
        (self.cost > 0.0 || self.is_cost_estimated || !self.is_cost_partial).then_some(self.cost)
    }

    /// As in "12.0k tokens, $0.02, 83% of input read from the cache". The share is left out if no
    /// use of a cache was reported, since the agent may have no cache.
    pub fn with_cache_share(&self) -> String {
        match self.cache_read_share().filter(|_| self.cache_read > 0 || self.cache_write > 0) {
            Some(share) => format!("{self}, {:.0}% of input read from the cache", share * 100.0),
            None => self.to_string(),
        }
    }

    /// As in "about $1.20 (partial)".
    pub fn cost_text(&self) -> String {
        let Some(cost) = self.known_cost() else { return "cost unknown".to_owned() };
        let about = if self.is_cost_estimated { "about " } else { "" };
        format!("{about}{}{}", dollars(cost), if self.is_cost_partial { " (partial)" } else { "" })
    }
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
        self.is_partial |= other.is_partial;
        self.is_cost_estimated |= other.is_cost_estimated;
        self.is_cost_partial |= other.is_cost_partial;
    }
}

impl std::iter::Sum for TokenUsage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

impl fmt::Display for TokenUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.total {
            0..10_000 => write!(f, "{} tokens", self.total)?,
            10_000..1_000_000 => write!(f, "{:.1}k tokens", self.total as f64 / 1e3)?,
            _ => write!(f, "{:.2}M tokens", self.total as f64 / 1e6)?,
        }
        if self.is_partial {
            f.write_str(" (partial)")?;
        }
        let is_free = self.cost == 0.0 && !self.is_cost_estimated && !self.is_cost_partial;
        if is_free { Ok(()) } else { write!(f, ", {}", self.cost_text()) }
    }
}

pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.00995 {
        format!("${:.4}", amount.max(0.0001))
    } else {
        format!("${amount:.2}")
    }
}

/// What was used on one model of one backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelUsage {
    #[serde(rename = "backendId")]
    pub backend: String,
    /// Null if the agent did not say, and the call named none.
    pub model: Option<String>,
    #[serde(flatten)]
    pub usage: TokenUsage,
}

impl fmt::Display for ModelUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", model_spec(&self.backend, self.model.as_deref()), self.usage)
    }
}

/// Usage by backend and model, in the order of their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Spend(Vec<ModelUsage>);

impl<'de> Deserialize<'de> for Spend {
    fn deserialize<D: Deserializer<'de>>(given: D) -> Result<Self, D::Error> {
        Vec::deserialize(given).map(Self::from_iter)
    }
}

impl Spend {
    pub fn of(backend: &str, model: Option<&str>, usage: TokenUsage) -> Self {
        let (backend, model) = (backend.to_owned(), model.map(str::to_owned));
        Self::from_iter([ModelUsage { backend, model, usage }])
    }

    pub fn models(&self) -> &[ModelUsage] {
        &self.0
    }

    pub fn total(&self) -> TokenUsage {
        self.0.iter().map(|part| part.usage).sum()
    }

    pub fn of_backend(&self, backend: &str) -> TokenUsage {
        self.0.iter().filter(|part| part.backend == backend).map(|part| part.usage).sum()
    }

    /// Subtracts `counted`, taking it from the models in order until it is used up.
    pub fn less(&self, mut counted: TokenUsage) -> Self {
        fn take<T: Copy + PartialOrd + SubAssign>(part: &mut T, counted: &mut T) {
            let common = if *part < *counted { *part } else { *counted };
            *part -= common;
            *counted -= common;
        }
        let rest = |mut part: ModelUsage| {
            let usage = &mut part.usage;
            take(&mut usage.input, &mut counted.input);
            take(&mut usage.output, &mut counted.output);
            take(&mut usage.total, &mut counted.total);
            take(&mut usage.cache_read, &mut counted.cache_read);
            take(&mut usage.cache_write, &mut counted.cache_write);
            take(&mut usage.cost, &mut counted.cost);
            part
        };
        self.0.iter().cloned().map(rest).collect()
    }

    /// Marks every figure as partial, for a prompt that never ended.
    pub fn as_partial(&self) -> Self {
        let partial = |part: &ModelUsage| ModelUsage {
            usage: TokenUsage { is_partial: true, is_cost_partial: true, ..part.usage },
            ..part.clone()
        };
        self.0.iter().map(partial).collect()
    }

    fn add(&mut self, part: &ModelUsage) {
        let key = (&part.backend, &part.model);
        match self.0.binary_search_by(|known| (&known.backend, &known.model).cmp(&key)) {
            _ if part.usage == TokenUsage::default() => {}
            Ok(place) => self.0[place].usage += part.usage,
            Err(_) if self.0.len() >= MOST_MODELS && part.model.is_some() => {
                self.add(&ModelUsage { model: None, ..part.clone() })
            }
            Err(place) => {
                let usage = std::iter::once(part.usage).sum();
                self.0.insert(place, ModelUsage { usage, ..part.clone() })
            }
        }
    }
}

impl AddAssign<&Self> for Spend {
    fn add_assign(&mut self, other: &Self) {
        other.0.iter().for_each(|part| self.add(part));
    }
}

impl FromIterator<ModelUsage> for Spend {
    fn from_iter<I: IntoIterator<Item = ModelUsage>>(parts: I) -> Self {
        let mut spend = Self::default();
        parts.into_iter().for_each(|part| spend.add(&part));
        spend
    }
}
