//! What an owner's calls have spent, against its caps.

use std::collections::HashMap;
use std::sync::Arc;

use agentprism_core::agent::{Allowance, Pricing, Route, model_spec};
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::run::RunLimits;
use agentprism_core::usage::TokenUsage;
use agentprism_core::{CallIndex, RunId};
use tokio::sync::{Notify, watch};

#[derive(Clone)]
pub struct Spending(watch::Sender<State>, Arc<Notify>);

#[derive(Default)]
struct State {
    limits: RunLimits,
    /// The usage of prompts that have ended, including those of earlier executions.
    settled: TokenUsage,
    /// The usage of prompts that are still running. These figures may yet be corrected.
    running: HashMap<CallIndex, TokenUsage>,
    costing: HashMap<Route, Costing>,
    nest: Option<Nest>,
    day: Option<Day>,
}

/// The cap that all owners share for a day.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Day {
    pub cap: f64,
    /// What all owners have spent today, minus this owner's total cost.
    pub beside_own_total: f64,
}

/// The shared caps of nested runs. Runs that agents start count against the outermost run's caps.
#[derive(Clone, PartialEq)]
pub struct Nest {
    /// `None` if this owner is the outermost run.
    pub outermost: Option<RunId>,
    pub limits: RunLimits,
    /// What the other runs in the nest have spent.
    pub others: TokenUsage,
}

/// Whether the cost of the answered turns on one route is known. A later variant overrides an
/// earlier one.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Costing {
    /// The cost was unknown in an earlier execution, but a price may have been configured since.
    UnknownEarlier,
    Unknown,
    Known,
}

impl State {
    fn total(&self) -> TokenUsage {
        self.running.values().copied().chain([self.settled]).sum()
    }

    fn reached_cap(&self) -> Option<Pause> {
        let shared = || {
            let Nest { outermost, limits, others } = self.nest.as_ref()?;
            let message = limits.reached_cap(&[*others, self.total()].into_iter().sum())?;
            Some(match outermost {
                None => format!("counting the runs that agents started within it, {message}"),
                Some(id) => format!(
                    "it counts against run {id}, and there {message}. Unless that run has completed, resume it with a higher cap first"
                ),
            })
        };
        let daily = || {
            let Day { cap, beside_own_total } = self.day?;
            let spent = beside_own_total + self.total().cost;
            // Rounding can leave a sum of floats just below the cap.
            (spent >= cap - 1e-9).then(|| {
                format!(
                    "all runs together have spent ${spent:.2} today, and the policy's max_daily_cost is ${cap}. The count starts again at midnight UTC"
                )
            })
        };
        let message = self.limits.reached_cap(&self.total()).or_else(shared).or_else(daily)?;
        Some(Pause::new(PauseReason::Budget, message))
    }

    fn caps_cost(&self) -> bool {
        self.limits.max_cost.or(self.nest.as_ref().and_then(|nest| nest.limits.max_cost)).is_some()
            || self.day.is_some()
    }

    fn lacks_cost(&self, route: &Route, has_price: bool) -> bool {
        match self.costing.get(route) {
            Some(Costing::Unknown) => true,
            Some(Costing::UnknownEarlier) => !has_price,
            Some(Costing::Known) | None => false,
        }
    }
}

impl Spending {
    pub fn new(settled: TokenUsage) -> Self {
        Self(watch::Sender::new(State { settled, ..State::default() }), Arc::default())
    }

    pub fn set_limits(&self, limits: RunLimits) {
        self.0.send_modify(|state| state.limits = limits);
    }

    pub fn set_nest(&self, nest: Option<Nest>) {
        self.0.send_if_modified(|state| std::mem::replace(&mut state.nest, nest) != state.nest);
    }

    pub(crate) fn set_day(&self, day: Option<Day>) {
        self.0.send_if_modified(|state| std::mem::replace(&mut state.day, day) != state.day);
    }

    /// Waits until a call reports usage. Only one task may wait at a time.
    pub(crate) async fn until_spent(&self) {
        self.1.notified().await;
    }

    pub fn reached_cap(&self) -> Option<Pause> {
        self.0.borrow().reached_cap()
    }

    pub fn total(&self) -> TokenUsage {
        self.0.borrow().total()
    }

    pub fn allowance(&self) -> Allowance {
        let state = self.0.borrow();
        let own = state.total();
        let shared = state.nest.iter().map(|it| (it.limits, [it.others, own].into_iter().sum()));
        let all = shared.chain([(state.limits, own)]);
        let costs = all.clone().filter_map(|(limits, spent)| Some(limits.max_cost? - spent.cost));
        let daily = state.day.map(|day| day.cap - day.beside_own_total - own.cost);
        let tokens = all.filter_map(|(limits, spent)| {
            Some(limits.max_tokens?.saturating_sub(spent.budgeted()))
        });
        Allowance { cost: costs.chain(daily).reduce(f64::min), tokens: tokens.min() }
    }

    /// Adds `settled` to the total. `running` replaces the call's previous running figure.
    pub fn note(&self, call: CallIndex, settled: TokenUsage, running: TokenUsage) {
        self.0.send_if_modified(|state| {
            state.settled += settled;
            match running == TokenUsage::default() {
                true => state.running.remove(&call),
                false => state.running.insert(call, running),
            };
            state.reached_cap().is_some()
        });
        self.1.notify_one();
    }

    /// Notes whether an answered turn had a known cost. `is_earlier` marks a turn of an earlier
    /// execution.
    pub fn note_answered(&self, route: Route, usage: &TokenUsage, is_earlier: bool) {
        let costing = match usage.known_cost() {
            _ if usage.total == 0 => return,
            Some(_) => Costing::Known,
            None if is_earlier => Costing::UnknownEarlier,
            None => Costing::Unknown,
        };
        self.0.send_if_modified(|state| {
            let known = state.costing.entry(route).or_insert(costing);
            *known = costing.max(*known);
            *known == Costing::Unknown && state.caps_cost()
        });
    }

    pub(crate) fn escapes_cap(&self, usage: &TokenUsage) -> bool {
        usage.known_cost().is_none() && self.0.borrow().caps_cost()
    }

    /// Fails with a pause if there is a cap on cost but turns on this route cannot be priced.
    pub(crate) fn check_pricing(&self, route: &Route, pricing: &Pricing) -> Result<(), Pause> {
        let state = self.0.borrow();
        let is_unknown = !(pricing.has_price || pricing.may_report_cost)
            || state.lacks_cost(route, pricing.has_price);
        match is_unknown && state.caps_cost() {
            true => Err(unpriced(route, pricing)),
            false => Ok(()),
        }
    }

    /// Waits until a turn on this route must stop, because a cap is reached or cannot be enforced.
    pub async fn exhausted(&self, route: &Route, pricing: &Pricing) -> Pause {
        let mut changes = self.0.subscribe();
        loop {
            let reached = changes.borrow_and_update().reached_cap();
            if let Some(pause) = reached.or_else(|| self.check_pricing(route, pricing).err()) {
                return pause;
            }
            let _ = changes.changed().await;
        }
    }
}

fn unpriced(route: &Route, pricing: &Pricing) -> Pause {
    let spec = model_spec(&route.backend, pricing.model.as_deref().or(route.model.as_deref()));
    let message = match pricing.has_price {
        true => format!(
            "{spec} reports neither its cost nor its tokens, so the run's maxCost cannot hold it. \
             Use another backend, or start the run again with no cap on cost and with --reuse"
        ),
        false => format!(
            "{spec} reports no cost and has no known price, so the run's maxCost cannot hold it. Give \
             its dollars for a million tokens under [prices] in ~/.agentprism/config.toml, and \
             resume: {} = {{ input = 1.25, output = 10 }}",
            serde_json::Value::from(&*spec)
        ),
    };
    Pause::new(PauseReason::Budget, message)
}
