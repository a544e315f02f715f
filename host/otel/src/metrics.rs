//! Counts what runs spend, and how their agents' calls end.

use std::collections::HashMap;
use std::time::Instant;

use agentprism_core::CallIndex;
use agentprism_core::event::{AgentEnd, Event};
use agentprism_core::usage::TokenUsage;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};

/// The histogram's bounds, in seconds. The SDK's default bounds are meant for milliseconds.
const DURATION_BOUNDS: [f64; 12] =
    [1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];

#[derive(Clone)]
pub struct Instruments {
    tokens: Counter<u64>,
    cost: Counter<f64>,
    agents: Counter<u64>,
    duration: Histogram<f64>,
}

/// Counts one execution. Replayed and reused calls are left out, since they were counted when they
/// ran.
pub struct Tally {
    instruments: Instruments,
    counted: TokenUsage,
    started: HashMap<CallIndex, Instant>,
}

impl Instruments {
    pub fn new(meter: &Meter) -> Self {
        Self {
            tokens: meter.u64_counter("agentprism.tokens").with_unit("{token}").build(),
            cost: meter.f64_counter("agentprism.cost").with_unit("usd").build(),
            agents: meter.u64_counter("agentprism.agents").with_unit("{agent}").build(),
            duration: meter
                .f64_histogram("agentprism.agent.duration")
                .with_unit("s")
                .with_boundaries(DURATION_BOUNDS.into())
                .build(),
        }
    }

    pub fn tally(&self) -> Tally {
        Tally { instruments: self.clone(), counted: TokenUsage::default(), started: HashMap::new() }
    }
}

impl Tally {
    pub fn count(&mut self, event: &Event) {
        match event {
            Event::Resumed { usage, .. } => self.counted = *usage,
            Event::TokenUsage { usage } => self.spend(*usage),
            Event::AgentStart { call, .. } => drop(self.started.insert(call.index, Instant::now())),
            Event::AgentEnd(AgentEnd { call, error, .. }) => {
                let Some(started) = self.started.remove(&call.index) else { return };
                let status = [KeyValue::new(
                    "agentprism.status",
                    if error.is_some() { "error" } else { "ok" },
                )];
                self.instruments.agents.add(1, &status);
                self.instruments.duration.record(started.elapsed().as_secs_f64(), &status);
            }
            _ => {}
        }
    }

    fn spend(&mut self, now: TokenUsage) {
        let before = std::mem::replace(&mut self.counted, now);
        for (kind, now, before) in [
            ("input", now.input, before.input),
            ("output", now.output, before.output),
            ("total", now.total, before.total),
            ("cache_read", now.cache_read, before.cache_read),
            ("cache_write", now.cache_write, before.cache_write),
        ] {
            self.instruments
                .tokens
                .add(now.saturating_sub(before), &[KeyValue::new("agentprism.token_type", kind)]);
        }
        self.instruments.cost.add((now.cost - before.cost).max(0.0), &[]);
    }
}
