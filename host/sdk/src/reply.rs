//! An agent's answer, and what it cost.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{self, CallError, CallObserver, SessionRef};
use agentprism_core::usage::{Spend, TokenUsage};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::convert::typed;
use crate::{Client, Error, Result};

const MOST_WARNINGS: usize = 100;

/// An agent's answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply<T> {
    /// Its text, or its checked value.
    pub value: T,
    /// The usage of this answer alone.
    pub usage: Usage,
    /// The session that gave it, which the agent may be able to reopen.
    pub session_id: Option<String>,
    /// What went amiss on the way, such as a permission that was denied.
    pub warnings: Vec<String>,
}

/// Tokens and money, as agents report them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Tokens read, apart from cached ones.
    pub input: u64,
    /// Tokens written.
    pub output: u64,
    /// Tokens read from the cache.
    pub cache_read: u64,
    /// Tokens put in the cache.
    pub cache_write: u64,
    /// All tokens.
    pub total: u64,
    /// The part of the cost that is known, in US dollars. See `cost_partial`.
    #[serde(deserialize_with = "zero_if_null")]
    pub cost: f64,
    /// More tokens were used than were reported.
    pub partial: bool,
    /// Some of the cost was worked out from tokens and a price list.
    pub cost_estimated: bool,
    /// The cost leaves some tokens out. If `cost` is 0 too, the cost is unknown.
    pub cost_partial: bool,
}

fn zero_if_null<'de, D: Deserializer<'de>>(given: D) -> Result<f64, D::Error> {
    Option::deserialize(given).map(Option::unwrap_or_default)
}

impl Usage {
    /// For a runner of your own to report.
    pub fn new(input: u64, output: u64, cost: f64) -> Self {
        Self { input, output, cost, total: input.saturating_add(output), ..Self::default() }
    }

    pub(crate) fn of(usage: TokenUsage) -> Self {
        let TokenUsage { input, output, total, cost, cache_read, cache_write, .. } = usage;
        Self {
            input,
            output,
            cache_read,
            cache_write,
            total,
            cost,
            partial: usage.is_partial,
            cost_estimated: usage.is_cost_estimated,
            cost_partial: usage.is_cost_partial,
        }
    }
}

/// Gathers what goes into a reply.
pub(crate) struct Tally {
    permissions: Arc<dyn agent::PermissionResolver>,
    session_id: Mutex<Option<String>>,
    since_reply: Mutex<(TokenUsage, Vec<String>)>,
}

impl Tally {
    pub(crate) fn new(client: &Client) -> Arc<Self> {
        let (session_id, since_reply) = Default::default();
        Arc::new(Self { permissions: client.asker.resolver(None), session_id, since_reply })
    }

    pub(crate) fn reply<T: DeserializeOwned>(
        &self,
        answer: Result<Value, CallError>,
    ) -> Result<Reply<T>> {
        let (usage, warnings) = std::mem::take(&mut *self.since_reply.lock());
        let (usage, session_id) = (Usage::of(usage), self.session_id.lock().clone());
        match answer.map_err(Error::of_call).and_then(|value| typed(&value)) {
            Ok(value) => Ok(Reply { value, usage, session_id, warnings }),
            Err(mut error) => {
                error.spent = Some(Box::new((usage, session_id)));
                Err(error)
            }
        }
    }
}

#[async_trait]
impl CallObserver for Tally {
    async fn begin(&self, session: SessionRef) {
        *self.session_id.lock() = Some(session.id);
    }

    fn used(&self, spend: &Spend) {
        self.since_reply.lock().0 += spend.total();
    }

    fn warn(&self, message: &str) {
        let warnings = &mut self.since_reply.lock().1;
        if warnings.len() < MOST_WARNINGS {
            warnings.push(message.to_owned());
        }
    }

    async fn back_off(&self, delay: Duration) {
        tokio::time::sleep(delay).await;
    }

    fn resolver(&self) -> &dyn agent::PermissionResolver {
        &*self.permissions
    }
}
