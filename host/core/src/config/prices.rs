//! What models' tokens cost, for agents that report no cost themselves.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::LabelGlob;
use crate::ids::model_spec;
use crate::usage::TokenUsage;

/// In US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { input = 1.25, output = 10 }")]
pub struct Price {
    pub input: Rate,
    pub output: Rate,
    /// This and `cache_write` default to the `input` rate.
    #[serde(alias = "cacheRead")]
    pub cache_read: Option<Rate>,
    #[serde(alias = "cacheWrite")]
    pub cache_write: Option<Rate>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Rate(f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, Self::Error> {
        let is_valid = rate.is_finite() && rate >= 0.0;
        if is_valid { Ok(Self(rate)) } else { Err("a price must be a number, and 0 or more") }
    }
}

impl Price {
    /// The same usage, with an estimate for its cost. Tokens of no stated kind count as output.
    pub fn apply(&self, usage: TokenUsage) -> TokenUsage {
        let parts = [
            (usage.input, self.input),
            (usage.budgeted(), self.output),
            (usage.cache_read, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write, self.cache_write.unwrap_or(self.input)),
        ];
        let cost = parts.into_iter().map(|(tokens, rate)| tokens as f64 * rate.0 / 1e6).sum();
        TokenUsage { cost, is_cost_estimated: true, is_cost_partial: usage.is_partial, ..usage }
    }
}

/// Prices, keyed by a model spec, a model's own id or a backend's name. A `*` in a key matches
/// anything.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Prices(pub BTreeMap<String, Price>);

impl Prices {
    /// Finds the price with the most specific key. A key for the model beats a key for its whole
    /// backend, an exact key beats a pattern, and then the longer key wins.
    pub fn find(&self, backend: &str, model: Option<&str>) -> Option<Price> {
        let spec = model_spec(backend, model).to_lowercase();
        let (backend, model) = (backend.to_lowercase(), model.map(str::to_lowercase));
        let rank = |key: &String| {
            let key = key.to_lowercase();
            let glob = LabelGlob::new(&key);
            match &model {
                _ if key == backend || key == format!("{backend}/*") => Some((false, false, 1)),
                _ if key == "*" => Some((false, false, 0)),
                Some(model) if glob.matches(&spec) || glob.matches(model) => {
                    Some((true, !key.contains('*'), key.len()))
                }
                _ => None,
            }
        };
        let ranked = self.0.iter().filter_map(|(key, price)| Some((rank(key)?, *price)));
        ranked.max_by_key(|(rank, _)| *rank).map(|(_, price)| price)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_key_gives_the_price() {
        let keys = ["*", "one", "one/big-*", "Big-2", "one/big-3", "big-3"];
        let price = |rate| {
            let rate = Rate(rate as f64);
            Price { input: rate, output: rate, cache_read: None, cache_write: None }
        };
        let prices = Prices((0..).zip(keys).map(|(n, key)| (key.to_owned(), price(n))).collect());
        let found = |backend, model| keys[prices.find(backend, model).unwrap().input.0 as usize];
        assert_eq!(found("two", Some("small")), "*");
        assert_eq!(found("one", None), "one");
        assert_eq!(found("one", Some("small")), "one");
        assert_eq!(found("one", Some("big-1")), "one/big-*");
        assert_eq!(found("one", Some("big-2")), "Big-2");
        assert_eq!(found("one", Some("big-3")), "one/big-3");
        assert_eq!(found("two", Some("big-3")), "big-3");
    }
}
