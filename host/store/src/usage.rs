//! A call's usage as its row holds it.

use agentprism_core::call::CallInfo;
use agentprism_core::usage::{Spend, TokenUsage};
use serde::{Deserialize, Serialize};

/// Format 1 has only the totals, and no `models`. The totals are still written, since an older
/// release may share the store.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredUsage {
    input: u64,
    output: u64,
    total: u64,
    cost: f64,
    cache_read: u64,
    cache_write: u64,
    models: Option<Spend>,
}

impl StoredUsage {
    pub fn of(spend: &Spend) -> Self {
        let TokenUsage { input, output, total, cost, cache_read, cache_write, .. } = spend.total();
        Self { input, output, total, cost, cache_read, cache_write, models: Some(spend.clone()) }
    }

    /// A call's usage. `is_cut` says that its owner died while its agent was at work. The last
    /// request was then never counted, so the usage is marked as partial.
    pub fn spend(stored: Option<Self>, call: &CallInfo, is_mock: bool, is_cut: bool) -> Spend {
        let mut spend = stored.map(|usage| usage.into_spend(call, is_mock)).unwrap_or_default();
        if is_cut {
            let backend = call.backend.as_deref().unwrap_or_default();
            let model = spend.models().first().map_or(&call.model, |part| &part.model).clone();
            let rest = TokenUsage { is_partial: true, is_cost_partial: true, ..Default::default() };
            spend += &Spend::of(backend, model.as_deref(), rest);
        }
        spend
    }

    /// Format 1 stored an unreported cost as 0, so a real agent's cost of 0 is read as unknown.
    fn into_spend(self, call: &CallInfo, is_mock: bool) -> Spend {
        let Self { input, output, total, cost, cache_read, cache_write, models } = self;
        models.unwrap_or_else(|| {
            let tokens =
                TokenUsage { input, output, total, cache_read, cache_write, ..Default::default() };
            let is_cost_partial = cost == 0.0 && total > 0 && !is_mock;
            let backend = call.backend.as_deref().unwrap_or_default();
            Spend::of(
                backend,
                call.model.as_deref(),
                TokenUsage { cost, is_cost_partial, ..tokens },
            )
        })
    }
}
