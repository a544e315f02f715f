//! What pi reports, turned into updates and questions for the client.

use agent_client_protocol::v1::schema::{NoticeSeverity, SessionUpdate, ToolCallStatus};
use futures::FutureExt;

use super::config::Mode;
use super::live::Live;
use super::request::random_id;
use crate::pi::Fault;
use crate::pi::wire::{
    Assistant, Block, Command, Event, Message, PERMISSION_DIALOG, RESPONSE_STATUS, Stop, Streamed,
    ToolUse, UiRequest,
};
use crate::transcript::chunk;
use crate::{lines, tools};

/// The message that pi is sending. A retry starts a new one.
pub struct Streaming {
    id: String,
    has_text: bool,
}

impl Streaming {
    pub fn new() -> Self {
        Self { id: random_id(), has_text: false }
    }
}

pub struct Decision {
    dialog: String,
    tool_call_id: String,
    allowed: bool,
}

impl Live {
    pub async fn on_event(&mut self, event: Event) {
        match event {
            Event::Response(response) => self.on_response(response).await,
            Event::AgentSettled { aborted } => self.on_settled(aborted).await,
            Event::Exited(report) if self.turn.is_some() => {
                self.finish(Err(Fault::Exited(report).into())).await;
            }
            Event::Exited(report) => self.client.notice(NoticeSeverity::Error, &report).await,

            Event::MessageStart => {
                self.streaming = Streaming::new();
                self.lock_file().await;
            }
            Event::MessageUpdate { assistant_message_event: delta } => match delta {
                Streamed::TextDelta { delta } => self.say(delta).await,
                Streamed::ThinkingDelta { delta } => {
                    let thought = chunk(&self.streaming.id, delta.into());
                    self.client.update(SessionUpdate::AgentThoughtChunk(thought)).await;
                }
                Streamed::Other => {}
            },
            Event::MessageEnd { message: Message::Assistant(reply) } => self.on_reply(reply).await,

            Event::ToolExecutionStart(tool) => {
                let status = match self.mode {
                    Mode::Auto => ToolCallStatus::InProgress,
                    Mode::Ask => ToolCallStatus::Pending,
                };
                let call = tools::describe(tool, &self.setup.cwd, status);
                self.client.update(SessionUpdate::ToolCall(call)).await;
            }
            Event::ToolExecutionUpdate { tool_call_id: id, partial_result: output } => {
                let update = tools::progress(id, ToolCallStatus::InProgress, output.content);
                self.client.update(update).await;
            }
            Event::ToolExecutionEnd { tool_call_id, result, is_error } => {
                self.client.update(tools::ended(tool_call_id, is_error, result.content)).await;
            }

            Event::AutoRetryStart { attempt, max_attempts, error_message } => {
                let text = format!("Retrying ({attempt} of {max_attempts}) after: {error_message}");
                self.client.warn(&text).await;
            }
            Event::CompactionStart => {
                self.client.notice(NoticeSeverity::Info, "Compacting the conversation").await;
            }
            Event::CompactionEnd { error_message: Some(text), .. } | Event::Warning(text) => {
                self.client.warn(&text).await;
            }
            Event::CompactionEnd { result, .. } => {
                if let Some(turn) = &mut self.turn {
                    turn.compacted_to = result.and_then(|result| result.estimated_tokens_after);
                }
            }
            Event::ExtensionError { extension_path, error } => {
                self.client.warn(&format!("The extension {extension_path} failed: {error}")).await;
            }
            Event::ExtensionUiRequest(request) => self.on_ui_request(request).await,
            Event::MessageEnd { .. } | Event::Other => {}
        }
    }

    async fn say(&mut self, text: String) {
        if !text.is_empty() {
            self.streaming.has_text = true;
            let text = chunk(&self.streaming.id, text.into());
            self.client.update(SessionUpdate::AgentMessageChunk(text)).await;
        }
    }

    async fn on_reply(&mut self, mut reply: Assistant) {
        let has_broken_off = reply.stop_reason == Stop::Error && !reply.content.is_empty();
        // Not every provider streams.
        if !self.streaming.has_text {
            for block in std::mem::take(&mut reply.content) {
                if let Block::Text { text } = block {
                    self.say(text).await;
                }
            }
        }
        let goes_on = reply.stop_reason == Stop::ToolUse;
        if let Some(turn) = &mut self.turn {
            turn.has_broken_off |= has_broken_off;
            turn.record(reply);
        }
        // Report usage during the turn, so that a client can hold a long turn to a budget.
        if goes_on {
            self.report_totals(None, self.turn.as_ref().map(|turn| turn.tokens_before)).await;
        }
    }

    async fn on_ui_request(&mut self, request: UiRequest) {
        match request {
            UiRequest::Dialog { id, title: Some(title), message: Some(call) }
                if title == PERMISSION_DIALOG =>
            {
                self.ask(id, &call).await;
            }
            // Another extension's question, which would otherwise hold up the turn for ever.
            UiRequest::Dialog { id, title, .. } => {
                let dismissal = Command::ExtensionUiResponse { confirmed: false, cancelled: true };
                _ = self.pi.write(&id, dismissal);
                let title = title.unwrap_or_default();
                self.client.warn(&format!("Dismissed a question from an extension: {title}")).await;
            }
            UiRequest::SetStatus { status_key, status_text: Some(response) }
                if status_key == RESPONSE_STATUS =>
            {
                if let Some(turn) = &mut self.turn {
                    turn.http = lines::parse(&response).ok();
                }
            }
            UiRequest::Notify { message, notify_type } => match notify_type.as_deref() {
                Some("error") => self.client.notice(NoticeSeverity::Error, &message).await,
                Some("warning") => self.client.warn(&message).await,
                // This is the report of the `/mcp` that was sent at launch. It matters only if a
                // server in the user's mcp.json has displaced one of the client's.
                _ if message.contains(" (direct)") || message.contains("\noverridden: ") => {
                    for line in message.lines().filter_map(|it| it.strip_prefix("overridden: ")) {
                        self.client.warn(&format!("The MCP server {line}")).await;
                    }
                }
                _ => self.client.notice(NoticeSeverity::Info, &message).await,
            },
            UiRequest::SetStatus { .. } | UiRequest::Other => {}
        }
    }

    async fn ask(&mut self, dialog: String, call: &str) {
        if self.turn.as_ref().is_some_and(|turn| turn.is_cancelled()) {
            return self.permit(&dialog, false);
        }
        if self.mode == Mode::Auto {
            return self.permit(&dialog, true);
        }
        match lines::parse::<ToolUse>(call) {
            Ok(tool) => {
                let tool_call_id = tool.tool_call_id.clone();
                let call = tools::describe(tool, &self.setup.cwd, ToolCallStatus::Pending);
                let answer = self.client.allows(call.into());
                let decide = |allowed| Decision { dialog, tool_call_id, allowed };
                self.questions.spawn(answer.map(decide));
            }
            Err(error) => {
                self.permit(&dialog, false);
                self.client
                    .warn(&format!("Refused a tool call that cannot be shown: {error}"))
                    .await;
            }
        }
    }

    pub async fn on_decision(&mut self, Decision { dialog, tool_call_id, allowed }: Decision) {
        self.permit(&dialog, allowed);
        if allowed {
            let update = tools::progress(tool_call_id, ToolCallStatus::InProgress, Vec::new());
            self.client.update(update).await;
        }
    }

    fn permit(&self, dialog: &str, confirmed: bool) {
        _ = self.pi.write(dialog, Command::ExtensionUiResponse { confirmed, cancelled: false });
    }
}
