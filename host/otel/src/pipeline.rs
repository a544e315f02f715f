//! Starts and ends the SDK's providers, one for each signal that is exported.

use std::time::Duration;

use agentprism_core::config::Environment;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::collector::Collector;
use crate::metrics::Instruments;
use crate::settings::{self, Route};

/// The instrumentation scope of AgentPrism Workflows, so that dashboards made for it keep working.
const SCOPE: &str = "@automatalabs/agentprism-otel";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const LAST_EXPORT_WAIT: Duration = Duration::from_secs(2);

pub struct Pipeline {
    traces: Option<Signal<SdkTracerProvider>>,
    metrics: Option<Signal<SdkMeterProvider>>,
    pub instruments: Option<Instruments>,
    pub content_bytes: Option<usize>,
    /// Why a signal that was asked for is not exported.
    pub problems: Vec<String>,
}

struct Signal<P> {
    provider: P,
    collector: Collector,
}

type Built<P> = Result<P, opentelemetry_otlp::ExporterBuildError>;

impl Pipeline {
    pub fn new(environment: &Environment) -> Self {
        let (resource, mut problems) = (resource(environment), Vec::new());
        let traces = Signal::start(environment, "TRACES", &mut problems, |route, collector| {
            let exporter = SpanExporter::builder()
                .with_http()
                .with_protocol(route.protocol)
                .with_http_client(collector);
            let provider = SdkTracerProvider::builder().with_resource(resource.clone());
            Ok(provider.with_batch_exporter(exporter.build()?).build())
        });
        let metrics = Signal::start(environment, "METRICS", &mut problems, |route, collector| {
            let exporter = MetricExporter::builder()
                .with_http()
                .with_protocol(route.protocol)
                .with_http_client(collector);
            let provider = SdkMeterProvider::builder().with_resource(resource.clone());
            Ok(provider.with_periodic_exporter(exporter.build()?).build())
        });
        let meter = metrics.as_ref().map(|signal| signal.provider.meter_with_scope(scope()));
        let (instruments, content_bytes) =
            (meter.map(|meter| Instruments::new(&meter)), settings::content_bytes(environment));
        Self { traces, metrics, instruments, content_bytes, problems }
    }

    pub fn tracer(&self) -> Option<SdkTracer> {
        self.traces.as_ref().map(|signal| signal.provider.tracer_with_scope(scope()))
    }

    pub async fn close(&self) {
        tokio::join!(
            Signal::close(&self.traces, |provider| drop(provider.shutdown())),
            Signal::close(&self.metrics, |provider| drop(provider.shutdown())),
        );
    }
}

impl<P: Clone + Send + 'static> Signal<P> {
    fn start(
        environment: &Environment,
        name: &str,
        problems: &mut Vec<String>,
        build: impl FnOnce(Route, Collector) -> Built<P>,
    ) -> Option<Self> {
        let started = settings::route(environment, name).transpose()?.and_then(|route| {
            let collector = Collector::new(route.timeout);
            let provider = build(route, collector.clone()).map_err(|error| error.to_string())?;
            Ok(Self { provider, collector })
        });
        started.map_err(|why| problems.push(format!("telemetry is not exported: {why}"))).ok()
    }

    async fn close(signal: &Option<Self>, shut_down: fn(P)) {
        let Some(Self { provider, collector }) = signal else { return };
        let (provider, failed) = (provider.clone(), collector.failed.notified());
        // Not `spawn_blocking`: dropping the runtime would then wait for a shutdown that hangs.
        let (done, sent) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            shut_down(provider);
            done.send(())
        });
        tokio::select! {
            _ = sent => {}
            () = failed => {}
            () = tokio::time::sleep(LAST_EXPORT_WAIT) => {
                tracing::warn!("the last telemetry is dropped, since the collector has not answered");
            }
        }
    }
}

fn scope() -> InstrumentationScope {
    InstrumentationScope::builder(SCOPE).with_version(VERSION).build()
}

/// Describes this process. Each process's counters start from zero, so it needs an instance id of
/// its own.
fn resource(environment: &Environment) -> Resource {
    let ours = [
        KeyValue::new("service.name", "agentprism"),
        KeyValue::new("service.version", VERSION),
        KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string()),
    ];
    let name = environment
        .get("OTEL_SERVICE_NAME")
        .map(|name| KeyValue::new("service.name", name.to_string_lossy().into_owned()));
    Resource::builder()
        .with_attributes(ours)
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(name)
        .build()
}
