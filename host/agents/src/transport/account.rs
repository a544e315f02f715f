//! What one prompt has used, from the agent's own figures or its plugin's, and what that costs.

use std::sync::Arc;

use agentprism_core::agent::Pricing;
use agentprism_core::config::{Price, Prices};
use agentprism_core::usage::{ModelUsage, Spend, TokenUsage};
use agentprism_sandbox::backend::Usage;
use serde_json::Value;

const MOST_MODEL_BYTES: usize = 200;

/// How a session's tokens are priced, if its agent gives no cost.
#[derive(Clone, Default)]
pub struct Tariff {
    pub backend: String,
    /// The session's model, if it is known.
    pub model: Option<String>,
    /// Whether the agent uses no model, as with the mock.
    pub is_free: bool,
    pub may_report_cost: bool,
    pub users_prices: Arc<Prices>,
    pub plugins_prices: Arc<Prices>,
}

impl Tariff {
    fn price(&self, model: Option<&str>) -> Option<Price> {
        let find = |prices: &Prices| prices.find(&self.backend, model);
        find(&self.users_prices).or_else(|| find(&self.plugins_prices))
    }

    pub fn pricing(&self) -> Pricing {
        // An agent that names its model only with its usage may turn out to use one with a price.
        let may_find_price = self.model.is_none() && !self.users_prices.0.is_empty();
        Pricing {
            model: self.model.clone(),
            has_price: self.price(self.model.as_deref()).is_some(),
            may_report_cost: self.may_report_cost || may_find_price,
        }
    }
}

#[derive(Default)]
pub struct Account {
    /// The usage of each model, with its cost if the plugin knows it.
    parts: Vec<(Option<String>, TokenUsage)>,
    is_plugins: bool,
    /// How much the session's running total of cost has grown during this prompt.
    session_cost: f64,
    is_partial: bool,
    /// Whether the agent has begun work on the prompt and has not yet responded.
    pub is_unfinished: bool,
}

impl Account {
    /// Takes the `usage` of a prompt's response, or of its error.
    pub fn count_response(&mut self, usage: &Value) {
        let was_at_work = std::mem::take(&mut self.is_unfinished);
        if self.is_plugins {
            return;
        }
        let parts = ["inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens"];
        let tokens = tokens(parts.map(|field| usage[field].as_u64().unwrap_or(0)));
        let total = usage["totalTokens"].as_u64().unwrap_or(tokens.total);
        self.is_partial = was_at_work && total == 0;
        self.parts = vec![(None, TokenUsage { total, ..tokens })];
    }

    /// Takes the plugin's figures. Returns whether the agent has made another request to its model
    /// since the last report.
    pub fn count_report(&mut self, so_far: Vec<Usage>, is_partial: bool) -> bool {
        let before = self.tokens_read();
        let part = |Usage { model, input, output, cache_read, cache_write, cost }| {
            let cost = cost.filter(|cost| cost.is_finite()).unwrap_or_default().max(0.0);
            let model = model.filter(|name| !name.is_empty() && name.len() <= MOST_MODEL_BYTES);
            (model, TokenUsage { cost, ..tokens([input, output, cache_read, cache_write]) })
        };
        self.parts = so_far.into_iter().map(part).collect();
        (self.is_plugins, self.is_partial) = (true, is_partial);
        self.tokens_read() > before
    }

    /// Adds to the prompt's cost. Returns whether that shows a new request to the model which no
    /// plugin report will show.
    pub fn count_cost(&mut self, cost: f64) -> bool {
        self.session_cost += cost;
        cost > 0.0 && !self.is_plugins
    }

    fn tokens_read(&self) -> u64 {
        let all: TokenUsage = self.parts.iter().map(|(_, usage)| *usage).sum();
        all.total.saturating_sub(all.output)
    }

    /// The prompt's spend. The cost is the plugin's if it gave one, or else the growth of the
    /// session's total, or else an estimate from the prices.
    pub fn spend(&self, tariff: &Tariff, is_final: bool) -> Spend {
        let is_partial = self.is_partial || (is_final && self.is_unfinished);
        let all: TokenUsage = self.parts.iter().map(|(_, usage)| *usage).sum();
        let shared_cost = if all.cost > 0.0 { 0.0 } else { self.session_cost };
        let named = |model: &Option<String>, usage| {
            let model = model.clone().or(tariff.model.clone());
            ModelUsage { backend: tariff.backend.clone(), model, usage }
        };
        if all.total == 0 {
            let cost = all.cost + shared_cost;
            let is_cost_partial = is_partial && (cost == 0.0 || self.is_unfinished);
            let usage = TokenUsage { cost, is_partial, is_cost_partial, ..all };
            return Spend::from_iter([named(&None, usage)]);
        }
        // A model with no price is priced as the main one. Otherwise a subagent on such a model
        // would escape a cap on cost.
        let main_price = || {
            let used = self.parts.iter().filter_map(|(model, _)| model.as_ref());
            tariff.model.iter().chain(used).find_map(|model| tariff.price(Some(model)))
        };
        let priced =
            self.parts.iter().filter(|(_, usage)| usage.total > 0).map(|(model, usage)| {
                let usage = TokenUsage { is_partial, is_cost_partial: is_partial, ..*usage };
                let share = shared_cost * usage.total as f64 / all.total as f64;
                let price = || tariff.price(model.as_deref().or(tariff.model.as_deref()));
                let usage = if usage.cost + share > 0.0 || tariff.is_free {
                    TokenUsage { cost: usage.cost + share, ..usage }
                } else if let Some(price) = price().or_else(main_price) {
                    price.apply(usage)
                } else {
                    TokenUsage { is_cost_partial: true, ..usage }
                };
                named(model, usage)
            });
        priced.collect()
    }
}

fn tokens(counts @ [input, output, cache_read, cache_write]: [u64; 4]) -> TokenUsage {
    let total = counts.into_iter().fold(0, u64::saturating_add);
    TokenUsage { input, output, total, cache_read, cache_write, ..TokenUsage::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subagents_model_with_no_price_is_priced_as_the_main_one() {
        let prices = serde_json::json!({"main": {"input": 1e6, "output": 0}});
        let users_prices = Arc::new(serde_json::from_value(prices).unwrap());
        let tariff = Tariff { users_prices, ..Tariff::default() };
        let used = |model: &str, input| {
            let model = Some(model.to_owned());
            Usage { model, input, output: 0, cache_read: 0, cache_write: 0, cost: None }
        };
        let mut account = Account::default();
        account.count_report(vec![used("main", 1), used("other", 20)], false);
        let total = account.spend(&tariff, true).total();
        assert_eq!((total.cost, total.is_cost_estimated), (21.0, true));
    }
}
