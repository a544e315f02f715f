//! The spans of one execution: the run, its calls, and their agents' tool calls.

use std::collections::{BTreeMap, HashMap};

use agentprism_core::call::{CallInfo, CallKind};
use agentprism_core::event::{AgentEnd, ErrorRecord, Event};
use agentprism_core::observe::Observation;
use agentprism_core::preview::Preview;
use agentprism_core::run::RunStatus;
use agentprism_core::{CallIndex, ErrorCode};
use agentprism_service::embedding::Execution;
use opentelemetry::trace::{Span as _, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{SdkTracer, Span};
use serde_json::Value;

use crate::conventions::{self, count};

/// The most unfinished tool calls of one agent that get spans.
const MOST_OPEN_TOOLS: usize = 256;
/// Longer JSON is redacted as text.
const MOST_PARSED_BYTES: usize = 1 << 20;

pub struct Trace {
    maker: Maker,
    run: Span,
    calls: HashMap<CallIndex, Call>,
    agent_count: i64,
    last_phase: Option<String>,
}

struct Maker {
    tracer: SdkTracer,
    run_id: String,
    content_bytes: Option<usize>,
}

struct Call {
    span: Span,
    info: CallInfo,
    session: String,
    /// The agent's unfinished tool calls, by id.
    tools: HashMap<String, ToolUse>,
}

/// The span of an agent's tool call. An agent revises what it has said of a tool call, and the SDK
/// would keep every value of an attribute. So the attributes are set only once, when this is
/// dropped.
struct ToolUse {
    span: Span,
    latest: BTreeMap<&'static str, String>,
}

fn ours(name: &str, value: impl Into<opentelemetry::Value>) -> KeyValue {
    KeyValue::new(format!("agentprism.{name}"), value)
}

/// Bounded and redacted.
fn short(text: &str) -> String {
    Preview::of_text(text).text
}

impl Maker {
    /// Starts a span, which ends when it is dropped.
    fn span(&self, name: String, parent: Option<&Span>) -> Span {
        let context = parent
            .map(|parent| Context::new().with_remote_span_context(parent.span_context().clone()));
        let mut span = self.tracer.start_with_context(name, &context.unwrap_or_default());
        span.set_attribute(ours("run_id", self.run_id.clone()));
        span
    }

    /// The text, bounded and redacted, or `None` unless content is captured.
    fn content(&self, text: &str) -> Option<String> {
        self.content_bytes.map(|most| Preview::within(text, most).text)
    }

    fn value(&self, value: &Value) -> Option<String> {
        self.content_bytes.map(|most| Preview::of_whole(value, most, Value::to_string).text)
    }

    fn json(&self, json: &str) -> Option<String> {
        let is_small = self.content_bytes.is_some() && json.len() <= MOST_PARSED_BYTES;
        match is_small.then(|| json.parse()) {
            Some(Ok(value)) => self.value(&value),
            _ => self.content(json),
        }
    }

    /// Marks the span as failed. The error's message may quote a prompt or an answer, so it is used
    /// only if content is captured.
    fn fail(&self, span: &mut Span, ErrorRecord { error, error_code, recoverable }: &ErrorRecord) {
        span.set_status(Status::error(self.content(error).unwrap_or(error_code.to_string())));
        span.set_attributes([
            KeyValue::new("error.type", error_code.to_string()),
            ours("error_code", error_code.to_string()),
            ours("recoverable", *recoverable),
        ]);
    }

    fn call(&self, info: &CallInfo, run: &Span) -> Call {
        let (operation, name) = match info.kind {
            CallKind::Tool => ("execute_tool", "gen_ai.tool.name"),
            _ => ("invoke_agent", "gen_ai.agent.name"),
        };
        let label = short(&info.label);
        let mut span = self.span(format!("{operation} {label}"), Some(run));
        span.set_attributes([
            KeyValue::new("gen_ai.operation.name", operation),
            KeyValue::new(name, label),
            ours("call_index", i64::from(info.index.0)),
        ]);
        span.set_attributes(info.phase.as_deref().map(|phase| ours("phase", short(phase))));
        if let Some(backend) = &info.backend {
            span.set_attribute(ours("backend_id", backend.clone()));
            span.set_attribute(KeyValue::new("gen_ai.request.model", short(&info.model_spec())));
        }
        Call { span, info: info.clone(), session: String::new(), tools: HashMap::new() }
    }
}

impl Trace {
    pub fn begin(tracer: SdkTracer, content_bytes: Option<usize>, execution: &Execution) -> Self {
        let maker = Maker { tracer, run_id: execution.id.to_string(), content_bytes };
        let mut run = maker.span(format!("workflow {}", short(execution.name)), None);
        run.set_attributes(execution.mock.then(|| ours("mock", true)));
        Self { maker, run, calls: HashMap::new(), agent_count: 0, last_phase: None }
    }

    pub fn observe(&mut self, observation: Observation) {
        let Self { maker, calls, .. } = self;
        match observation {
            Observation::Event(event) => self.note(event),
            Observation::Input(index, text) if let Some(call) = calls.get_mut(&index) => {
                call.span.set_attributes(match call.info.kind {
                    CallKind::Tool => maker.json(text).map(|json| ours("tool_input", json)),
                    _ => maker.content(text).map(|text| ours("prompt", text)),
                });
            }
            Observation::Result(index, json) if let Some(call) = calls.get_mut(&index) => {
                let name = if call.info.kind == CallKind::Tool { "tool_output" } else { "result" };
                call.span.set_attributes(maker.json(json).map(|json| ours(name, json)));
            }
            Observation::Session(index, id) if let Some(call) = calls.get_mut(&index) => {
                call.session = short(id)
            }
            Observation::ToolUpdate(index, update) if let Some(call) = calls.get_mut(&index) => {
                call.update_tool(update, maker)
            }
            _ => {}
        }
    }

    fn note(&mut self, event: &Event) {
        match event {
            Event::Phase { title } => {
                self.last_phase = Some(short(title));
                self.run.add_event("phase", vec![ours("phase", short(title))]);
            }
            Event::Log { message } => {
                self.run.add_event("log", vec![KeyValue::new("log.message", short(message))])
            }
            Event::Resumed { .. } => self.run.set_attribute(ours("resumed", true)),
            Event::AgentStart { call, .. } | Event::ToolStart { call, .. } => {
                let call = self.open(call);
                self.calls.insert(call.info.index, call);
            }
            Event::StandIn { call_index, model }
                if let Some(call) = self.calls.get_mut(call_index) =>
            {
                let (backend, model) =
                    model.split_once('/').map_or((&**model, None), |(b, m)| (b, Some(m)));
                (call.info.backend, call.info.model) =
                    (Some(backend.to_owned()), model.map(str::to_owned));
            }
            Event::AgentEnd(end) | Event::ToolEnd(end) => {
                let call =
                    self.calls.remove(&end.call.index).unwrap_or_else(|| self.open(&end.call));
                call.end(end, &self.maker);
            }
            Event::Complete { .. } => {
                self.run.set_status(Status::Ok);
                self.end(RunStatus::Completed);
            }
            Event::Error { error_record } => {
                self.maker.fail(&mut self.run, error_record);
                self.end(RunStatus::Failed);
            }
            Event::Paused(pause) => {
                self.run.set_attributes([
                    ours("paused", true),
                    ours("pause_reason", pause.reason.to_string()),
                ]);
                self.end(RunStatus::Paused);
            }
            Event::Stopped => {
                self.run.set_attribute(ours("stopped", true));
                self.end(RunStatus::Aborted);
            }
            _ => {}
        }
    }

    fn open(&mut self, info: &CallInfo) -> Call {
        self.agent_count += i64::from(info.kind == CallKind::Agent);
        self.maker.call(info, &self.run)
    }

    fn end(&mut self, status: RunStatus) {
        for (_, Call { mut span, info, tools, .. }) in self.calls.drain() {
            drop(tools);
            span.set_attributes(conventions::provider(&info));
            span.set_attribute(ours("dangling", true));
        }
        self.run.set_attributes([
            ours("status", status.to_string()),
            ours("agent_count", self.agent_count),
        ]);
        self.run.set_attributes(self.last_phase.take().map(|phase| ours("last_phase", phase)));
        self.run.end();
    }
}

impl Call {
    fn update_tool(&mut self, update: &Value, maker: &Maker) {
        let id = update["toolCallId"].as_str().unwrap_or_default();
        let is_new = update["sessionUpdate"] == "tool_call" && !self.tools.contains_key(id);
        if is_new && self.tools.len() < MOST_OPEN_TOOLS {
            let mut span = maker.span("execute_tool".to_owned(), Some(&self.span));
            span.set_attributes([
                KeyValue::new("gen_ai.operation.name", "execute_tool"),
                KeyValue::new("gen_ai.tool.call.id", short(id)),
                ours("backend_id", self.info.backend.clone().unwrap_or_default()),
                ours("session_id", self.session.clone()),
                ours("label", short(&self.info.label)),
            ]);
            self.tools.insert(id.to_owned(), ToolUse { span, latest: BTreeMap::new() });
        }
        if self.tools.get_mut(id).is_some_and(|tool| tool.update(update, maker)) {
            self.tools.remove(id);
        }
    }

    fn end(self, AgentEnd { usage, error, reuse, branch, .. }: &AgentEnd, maker: &Maker) {
        let Self { mut span, info, session, tools } = self;
        drop(tools);
        span.set_attributes(conventions::provider(&info));
        if info.kind == CallKind::Agent {
            span.set_attributes([
                KeyValue::new("gen_ai.response.model", short(&info.model_spec())),
                ours("tokens", count(usage.total)),
            ]);
            span.set_attributes(conventions::usage(usage));
            span.set_attributes(
                (!session.is_empty()).then(|| KeyValue::new("gen_ai.conversation.id", session)),
            );
            span.set_attributes(usage.known_cost().map(|cost| ours("cost", cost)));
            let marks = [
                ("tokens_partial", usage.is_partial),
                ("cost_estimated", usage.is_cost_estimated),
                ("cost_partial", usage.is_cost_partial),
            ];
            let marks = marks.into_iter().filter(|(_, holds)| *holds);
            span.set_attributes(marks.map(|(name, _)| ours(name, true)));
        }
        span.set_attributes(branch.clone().map(|branch| ours("worktree", branch)));
        span.set_attributes(reuse.filter(|reuse| reuse.is_reused()).map(|_| ours("reused", true)));
        match error {
            Some(error) => maker.fail(&mut span, error),
            None => span.set_status(Status::Ok),
        }
    }
}

impl ToolUse {
    /// Returns whether the tool call has ended.
    fn update(&mut self, update: &Value, maker: &Maker) -> bool {
        for (field, name) in [("title", "title"), ("kind", "tool_kind"), ("status", "tool_status")]
        {
            let text = update[field].as_str().filter(|text| !text.is_empty());
            self.latest.extend(text.map(|text| (name, short(text))));
        }
        for (field, name) in
            [("rawInput", "tool_input"), ("content", "tool_output"), ("rawOutput", "tool_output")]
        {
            let value = update.get(field).filter(|value| !value.is_null());
            self.latest.extend(value.and_then(|value| Some((name, maker.value(value)?))));
        }
        if let Some(status) = update["status"].as_str() {
            self.span.add_event("tool_status", vec![ours("tool_status", short(status))]);
        }
        matches!(update["status"].as_str(), Some("completed" | "failed"))
    }
}

impl Drop for ToolUse {
    fn drop(&mut self) {
        let Self { span, latest } = self;
        let name = latest
            .remove("title")
            .or(latest.get("tool_kind").cloned())
            .unwrap_or("tool".to_owned());
        span.update_name(format!("execute_tool {name}"));
        span.set_attribute(KeyValue::new("gen_ai.tool.name", name));
        match latest.get("tool_status").map(String::as_str) {
            Some("completed") => span.set_status(Status::Ok),
            Some("failed") => {
                span.set_attribute(KeyValue::new("error.type", ErrorCode::ToolError.to_string()));
                span.set_status(Status::error("the tool call failed"))
            }
            _ => span.set_attribute(ours("dangling", true)),
        }
        span.set_attributes(
            std::mem::take(latest).into_iter().map(|(name, value)| ours(name, value)),
        );
    }
}
