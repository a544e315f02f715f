//! Exports runs as OpenTelemetry spans and metrics. This is not a public API.
//!
//! A run only adds to bounded queues in memory. The SDK's own threads send them.

mod collector;
mod conventions;
mod metrics;
mod pipeline;
mod settings;
mod trace;

use std::sync::{Arc, OnceLock};

use agentprism_core::config::Environment;
use agentprism_core::observe::{Observation, Observer};
use agentprism_service::embedding::{Execution, Exporter};
use parking_lot::Mutex;

use crate::pipeline::Pipeline;
use crate::trace::Trace;

pub struct Telemetry {
    environment: Environment,
    /// Started by the first run.
    pipeline: OnceLock<Pipeline>,
}

impl Telemetry {
    /// `environment` must be this process's own, from which the SDK reads the other `OTEL_*` variables.
    pub fn new(environment: Environment) -> Arc<Self> {
        Arc::new(Self { environment, pipeline: OnceLock::new() })
    }

    /// Sends the telemetry that is still queued. It gives up at once if the collector refuses, and
    /// after a short wait if the collector is silent.
    pub async fn close(&self) {
        if let Some(pipeline) = self.pipeline.get() {
            pipeline.close().await;
        }
    }
}

impl Exporter for Telemetry {
    fn observe(&self, run: Execution) -> Option<Observer> {
        let pipeline = self.pipeline.get_or_init(|| Pipeline::new(&self.environment));
        run.warnings.extend(pipeline.problems.iter().cloned());
        run.warnings.extend(settings::ignored(run.environment, &self.environment));
        // Content is captured only if this run's client asks for it too. Whoever started the daemon
        // must not decide that for its other clients.
        let content_bytes =
            pipeline.content_bytes.filter(|_| settings::content_bytes(run.environment).is_some());
        let trace = pipeline.tracer().map(|tracer| Trace::begin(tracer, content_bytes, &run));
        let tally = pipeline.instruments.as_ref().filter(|_| !run.mock).map(|all| all.tally());
        if trace.is_none() && tally.is_none() {
            return None;
        }
        let state = Mutex::new((trace, tally));
        Some(Arc::new(move |observation| {
            let (trace, tally) = &mut *state.lock();
            if let Some(trace) = trace {
                trace.observe(observation);
            }
            if let (Some(tally), Observation::Event(event)) = (tally, observation) {
                tally.count(event);
            }
        }))
    }
}
