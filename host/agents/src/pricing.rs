//! Where the prices of a backend's tokens come from: the user's configuration, and then its plugin.

use agentprism_core::config::{Price, Prices, Rate};
use agentprism_sandbox::backend::{self, Facts};

use crate::backend::{Backend, Program};
use crate::transport::Tariff;

impl Backend {
    pub fn tariff(&self, facts: &Facts, model: Option<String>) -> Tariff {
        let price = |given: &backend::Price| {
            let rate = |rate| Rate::try_from(rate).ok();
            let (input, output) = (rate(given.input)?, rate(given.output)?);
            let (cache_read, cache_write) = (rate(given.cache_read), rate(given.cache_write));
            Some((given.model.clone(), Price { input, output, cache_read, cache_write }))
        };
        let listed = || Prices(facts.prices.iter().filter_map(price).collect()).into();
        Tariff {
            backend: self.name.clone(),
            model,
            is_free: matches!(self.program, Program::InProcess(_)),
            may_report_cost: facts.may_report_cost,
            users_prices: self.shared.config.prices.clone(),
            plugins_prices: self.prices.get_or_init(listed).clone(),
        }
    }
}
