//! What an OTLP collector is sent.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, Uri};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{Metric, metric, number_data_point};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};

use crate::support::{DaemonWorld, META, SCRIPT, World, assert_has, wait_until};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const CAPTURE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";

/// A script whose agent makes two tool calls that overlap, one of which fails.
const BODY: &str = r#"
    const update = (update) => `@notify session/update ${JSON.stringify({ update })}`;
    phase('Read');
    log('starting');
    await agent([
        update({ sessionUpdate: 'tool_call', toolCallId: 'a', title: 'Read', kind: 'read', status: 'pending' }),
        update({ sessionUpdate: 'tool_call', toolCallId: 'b', kind: 'execute' }),
        update({ sessionUpdate: 'tool_call_update', toolCallId: 'a', title: 'Read notes', rawInput: { path: 'PRIVATE-input' } }),
        update({ sessionUpdate: 'tool_call_update', toolCallId: 'a', status: 'completed', rawOutput: 'PRIVATE-output' }),
        update({ sessionUpdate: 'tool_call_update', toolCallId: 'b', status: 'failed' }),
        '@echo PRIVATE-answer sk-' + 'abcdefgh'.repeat(6),
    ].join('\n'), { label: 'reader' });
    await agent('@silent', { label: 'mute', model: 'claude' });"#;

type Requests = Arc<Mutex<Vec<(String, HeaderMap, Bytes)>>>;

struct Collector {
    url: String,
    requests: Requests,
    _runtime: tokio::runtime::Runtime,
}

impl Collector {
    fn start() -> Self {
        let (runtime, requests) = (tokio::runtime::Runtime::new().unwrap(), Requests::default());
        let listener =
            runtime.block_on(tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let (url, sink) = (format!("http://{}", listener.local_addr().unwrap()), requests.clone());
        let receive = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            sink.lock().unwrap().push((uri.path().to_owned(), headers, body));
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        Self { url, requests, _runtime: runtime }
    }

    fn world(&self) -> World {
        World::new().env(ENDPOINT, &self.url)
    }

    fn bodies(&self, path: &str) -> Vec<Bytes> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|(to, ..)| to == path)
            .map(|(.., body)| body.clone())
            .collect()
    }

    /// The exported spans, in the order that they began.
    fn spans(&self) -> Vec<Span> {
        let exports = self
            .bodies("/v1/traces")
            .into_iter()
            .map(|body| ExportTraceServiceRequest::decode(body).unwrap());
        let scopes = exports
            .flat_map(|export| export.resource_spans)
            .flat_map(|resource| resource.scope_spans);
        let mut spans: Vec<_> = scopes
            .inspect(|scope| {
                assert_eq!(scope.scope.as_ref().unwrap().name, "@automatalabs/agentprism-otel")
            })
            .flat_map(|scope| scope.spans)
            .collect();
        spans.sort_by_key(|span| span.start_time_unix_nano);
        spans
    }

    /// Each span's name, after those of its ancestors.
    fn tree(&self) -> Vec<String> {
        fn path(span: &Span, all: &[Span]) -> String {
            if span.parent_span_id.is_empty() {
                return span.name.clone();
            }
            let parent = all.iter().find(|other| other.span_id == span.parent_span_id).unwrap();
            assert_eq!(parent.trace_id, span.trace_id);
            assert!(span.end_time_unix_nano <= parent.end_time_unix_nano, "{}", span.name);
            format!("{} > {}", path(parent, all), span.name)
        }
        let spans = self.spans();
        spans.iter().map(|span| path(span, &spans)).collect()
    }

    /// The metrics with this name from every process. Each process exports its metrics once.
    fn metrics(&self, name: &str) -> Vec<Metric> {
        let exports = self
            .bodies("/v1/metrics")
            .into_iter()
            .map(|body| ExportMetricsServiceRequest::decode(body).unwrap());
        let scopes = exports
            .flat_map(|export| export.resource_metrics)
            .flat_map(|resource| resource.scope_metrics);
        scopes.flat_map(|scope| scope.metrics).filter(|metric| metric.name == name).collect()
    }

    /// Sums the metric's points whose only attribute is `attribute`. `None` selects the points that
    /// have no attributes.
    fn sum(&self, name: &str, unit: &str, attribute: Option<(&str, &str)>) -> f64 {
        let wanted = attribute.map_or(json!({}), |(key, value)| json!({key: value}));
        let points = self.metrics(name).into_iter().flat_map(|metric| match metric.data {
            Some(metric::Data::Sum(sum)) if metric.unit == unit => sum.data_points,
            _ => panic!("{metric:?}"),
        });
        let values =
            points.filter(|point| attributes(&point.attributes) == wanted).map(|point| match point
                .value
                .unwrap()
            {
                number_data_point::Value::AsDouble(amount) => amount,
                number_data_point::Value::AsInt(count) => count as f64,
            });
        values.sum()
    }

    #[track_caller]
    fn assert_usage_is(&self, usage: &Value) {
        assert_ne!(usage["total"], 0);
        for (kind, field) in [
            ("input", "input"),
            ("output", "output"),
            ("total", "total"),
            ("cache_read", "cacheRead"),
            ("cache_write", "cacheWrite"),
        ] {
            assert_eq!(
                usage[field],
                self.sum("agentprism.tokens", "{token}", Some(("agentprism.token_type", kind))),
                "{kind}"
            );
        }
        assert!(
            (self.sum("agentprism.cost", "usd", None) - usage["cost"].as_f64().unwrap()).abs()
                < 1e-9
        );
    }
}

fn attributes(all: &[KeyValue]) -> Value {
    let mut fields = serde_json::Map::new();
    for KeyValue { key, value, .. } in all {
        let value = match value.clone().unwrap().value.unwrap() {
            any_value::Value::StringValue(text) => json!(text),
            any_value::Value::BoolValue(flag) => json!(flag),
            any_value::Value::IntValue(count) => json!(count),
            any_value::Value::DoubleValue(amount) => json!(amount),
            other => panic!("{other:?}"),
        };
        assert!(fields.insert(key.clone(), value).is_none(), "{key} is repeated");
    }
    fields.into()
}

/// In `expected`, a name with no dot gets the prefix `agentprism.`, and `null` means that the
/// attribute is absent.
#[track_caller]
fn assert_attributes(span: &Span, expected: Value) {
    let all = attributes(&span.attributes);
    for (name, value) in expected.as_object().unwrap() {
        let name = if name.contains('.') { name.clone() } else { format!("agentprism.{name}") };
        assert_eq!(all[&name], *value, "{name} of {}", span.name);
    }
}

#[test]
fn the_spans_form_a_tree_and_the_totals_are_the_runs() {
    let collector = Collector::start();
    let outcome = collector
        .world()
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
        .run(BODY)
        .with_failures();
    assert_eq!(
        collector.tree(),
        [
            "workflow test",
            "workflow test > invoke_agent reader",
            "workflow test > invoke_agent reader > execute_tool Read notes",
            "workflow test > invoke_agent reader > execute_tool execute",
            "workflow test > invoke_agent mute",
        ]
    );
    let spans = collector.spans();
    spans.iter().for_each(|span| {
        assert_attributes(span, json!({"run_id": outcome["runId"], "dangling": null}))
    });
    assert_attributes(
        &spans[0],
        json!({"status": "completed", "agent_count": 2, "last_phase": "Read"}),
    );
    assert_attributes(
        &spans[1],
        json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "reader", "gen_ai.request.model": "test", "phase": "Read", "tokens": 15}),
    );
    assert_attributes(
        &spans[1],
        json!({"gen_ai.provider.name": "test", "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5, "error.type": null}),
    );
    assert_attributes(&spans[4], json!({"error.type": "AGENT_EMPTY_OUTPUT"}));
    assert_attributes(
        &spans[2],
        json!({"gen_ai.tool.name": "Read notes", "gen_ai.tool.call.id": "a", "tool_kind": "read", "tool_status": "completed", "backend_id": "test", "label": "reader"}),
    );
    assert_ne!(attributes(&spans[2].attributes)["agentprism.session_id"], "");
    assert_attributes(&spans[4], json!({"error_code": "AGENT_EMPTY_OUTPUT", "recoverable": true}));
    let statuses: Vec<_> =
        spans.iter().map(|span| span.status.as_ref().unwrap().code().as_str_name()).collect();
    assert_eq!(
        statuses,
        ["OK", "OK", "OK", "ERROR", "ERROR"].map(|code| format!("STATUS_CODE_{code}"))
    );
    assert_eq!(attributes(&spans[0].events[1].attributes), json!({"log.message": "starting"}));

    collector.assert_usage_is(&outcome["tokenUsage"]);
    let tokens =
        spans.iter().filter_map(|span| attributes(&span.attributes)["agentprism.tokens"].as_u64());
    assert_eq!(outcome["tokenUsage"]["total"], tokens.sum::<u64>());
    assert_eq!(
        ["ok", "error"].map(|status| collector.sum(
            "agentprism.agents",
            "{agent}",
            Some(("agentprism.status", status))
        )),
        [1.0, 1.0]
    );
    let durations = collector.metrics("agentprism.agent.duration").remove(0);
    let Some(metric::Data::Histogram(histogram)) = durations.data else { panic!("{durations:?}") };
    assert_eq!(
        (&*durations.unit, histogram.data_points.iter().map(|point| point.count).sum()),
        ("s", 2_u64)
    );

    for (_, headers, body) in collector.requests.lock().unwrap().iter() {
        assert_eq!(headers["x-team"], "blue");
        assert!(!String::from_utf8_lossy(body).contains("PRIVATE"));
    }
}

#[test]
fn content_is_captured_when_it_is_asked_for_redacted_and_within_the_limit() {
    let collector = Collector::start();
    collector
        .world()
        .env(CAPTURE, "true")
        .env("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", 40)
        .run(BODY)
        .with_failures();
    let spans = collector.spans();
    assert_attributes(&spans[1], json!({"result": "\"PRIVATE-answer [REDACTED]\""}));
    assert_attributes(
        &spans[2],
        json!({"tool_input": r#"{"path":"PRIVATE-input"}"#, "tool_output": "\"PRIVATE-output\""}),
    );
    let prompt = attributes(&spans[1].attributes)["agentprism.prompt"].as_str().unwrap().to_owned();
    assert!(prompt.starts_with("@notify") && prompt.len() <= 40, "{prompt}");
}

#[test]
fn what_is_replayed_reused_or_mock_is_not_counted() {
    let collector = Collector::start();
    let world = collector.world();
    let body = "await agent('a', { label: 'a' }); await checkpoint('Go?', { headless: 'pause' }); await agent('b', { label: 'b' })";
    world.run(body).paused("checkpoint_required");
    let outcome = world.resume(&["--answer", "1=true"]).completed();
    world.run_with(body, &["--reuse", &world.latest_run()]).completed();
    world.run_with("await agent('a', { label: 'mock' })", &["--mock"]).completed();
    world.cli(&["validate", SCRIPT]);

    collector.assert_usage_is(&outcome["tokenUsage"]);
    assert_eq!(
        collector.sum("agentprism.agents", "{agent}", Some(("agentprism.status", "ok"))),
        2.0
    );
    let spans = collector.spans();
    let names: Vec<_> = spans.iter().map(|span| span.name.rsplit(' ').next().unwrap()).collect();
    assert_eq!(names, ["test", "a", "test", "b", "test", "a", "b", "test", "mock"]);
    assert_attributes(
        &spans[0],
        json!({"status": "paused", "paused": true, "pause_reason": "checkpoint_required", "resumed": null}),
    );
    assert_attributes(&spans[2], json!({"status": "completed", "resumed": true}));
    assert_attributes(&spans[5], json!({"reused": true, "tokens": 0}));
    assert_attributes(&spans[7], json!({"mock": true}));
}

#[test]
fn a_stop_ends_the_spans_that_are_open() {
    let collector = Collector::start();
    let world = collector.world();
    let started = world.start(r"await agent('@tool Build\n@wait never')", &[]);
    wait_until("the tool call is seen", || {
        !world.prompts().is_empty() && world.status()["calls"][0]["activity"] == "tool Build"
    });
    world.on_latest("stop", &[]);
    started.finish();
    let spans = collector.spans();
    assert_eq!(collector.tree().len(), 3);
    assert_attributes(&spans[0], json!({"status": "aborted", "stopped": true}));
    spans[1..].iter().for_each(|span| assert_attributes(span, json!({"dangling": true})));
}

#[test]
fn a_collector_that_refuses_or_never_answers_holds_up_no_run() {
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let closed = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
    for (address, warning) in
        [(silent.local_addr().unwrap(), "has not answered"), (closed, "cannot export telemetry")]
    {
        // An export times out only after an hour, so a run that waited for one would fail the test.
        let world = World::new()
            .env(ENDPOINT, format!("http://{address}"))
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", 3_600_000);
        let ran = world
            .env("OTEL_BSP_MAX_QUEUE_SIZE", 2)
            .run("for (let i = 0; i < 20; i++) await agent('a')");
        assert_eq!(ran.completed()["agentCount"], 20);
        assert_has(ran.stderr, &[warning]);
    }
}

#[test]
fn the_standard_variables_choose_what_is_sent() {
    for (name, value, paths, warning) in [
        ("OTEL_SDK_DISABLED", "TRUE", &[][..], ""),
        ("OTEL_METRICS_EXPORTER", "none", &["/v1/traces"], ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", &["/v1/metrics"], "OTEL_TRACES_EXPORTER"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", &[], "Write http/protobuf"),
        (ENDPOINT, "localhost:4318", &[], "must start with http"),
    ] {
        let collector = Collector::start();
        let warnings =
            collector.world().env(name, value).run("await agent('a')").completed()["warnings"]
                .take();
        let sent: Vec<_> =
            collector.requests.lock().unwrap().iter().map(|(path, ..)| path.clone()).collect();
        assert_eq!(sent, paths, "{name}");
        assert_eq!(warnings.as_array().unwrap().len(), usize::from(!warning.is_empty()), "{name}");
        assert_has(warnings, &[warning]);
    }
    let collector = Collector::start();
    collector
        .world()
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .env("OTEL_SERVICE_NAME", "nightly")
        .run("")
        .completed();
    let export: Value = serde_json::from_slice(&collector.bodies("/v1/traces")[0]).unwrap();
    assert_has(&export["resourceSpans"][0]["resource"], &["nightly", "service.instance.id"]);
}

#[test]
fn the_daemon_exports_and_warns_a_client_whose_variables_differ() {
    let collector = Collector::start();
    let world = DaemonWorld::of(collector.world());
    assert_eq!(world.shim().run("await agent('a')")["warnings"], json!([]));
    world.write(SCRIPT, META);
    world.command(&["run", SCRIPT, "--detach"]).env(CAPTURE, "true").output().unwrap();
    assert_has(world.on_latest("watch", &[]).stderr, &[CAPTURE, "is ignored"]);
    world.cli(&["daemon", "stop"]);
    assert_eq!(collector.tree().len(), 3);
}

#[test]
fn the_daemon_captures_content_only_for_a_client_that_asks() {
    let collector = Collector::start();
    let world = DaemonWorld::of(collector.world());
    world.shim_with(CAPTURE, "true").run("await agent('asked')");
    world.shim().run("await agent('unasked')");
    world.cli(&["daemon", "stop"]);
    let prompt = |span: &Span| attributes(&span.attributes).get("agentprism.prompt").cloned();
    assert_eq!(collector.spans().iter().filter_map(prompt).collect::<Vec<_>>(), ["asked"]);
}

#[test]
fn rust_log_turns_on_diagnostics() {
    let ran = World::new().env("RUST_LOG", "agentprism=debug").run("await agent('a')");
    assert_has(ran.stderr, &["DEBUG", "a run is starting"]);
}
