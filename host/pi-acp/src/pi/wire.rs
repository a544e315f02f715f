//! What pi and our extension read and write. Fields that we do not use are left out.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The title of the dialog in which the extension asks about a [`ToolUse`].
pub const PERMISSION_DIALOG: &str = "agentprism-permission";
/// The key of the status in which the extension relays an [`HttpResponse`].
pub const RESPONSE_STATUS: &str = "agentprism-response";
/// The extension's command that returns once each of the client's MCP servers has tools.
pub const AWAIT_TOOLS: &str = "/agentprism-await-tools";

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Command<'a> {
    Prompt(&'a Prompt),
    Steer(&'a Prompt),
    Abort,
    ClearQueue,
    GetState,
    GetCommands,
    GetSessionStats,
    GetAvailableModels,
    GetAvailableThinkingLevels,
    SetModel { provider: &'a str, model_id: &'a str },
    SetThinkingLevel { level: &'a str },
    ExtensionUiResponse { confirmed: bool, cancelled: bool },
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Prompt {
    pub message: String,
    pub images: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Event {
    Response(Response),
    AgentSettled {
        aborted: bool,
    },
    MessageStart,
    MessageUpdate {
        assistant_message_event: Streamed,
    },
    MessageEnd {
        message: Message,
    },
    ToolExecutionStart(ToolUse),
    ToolExecutionUpdate {
        tool_call_id: String,
        partial_result: ToolOutput,
    },
    ToolExecutionEnd {
        tool_call_id: String,
        result: ToolOutput,
        is_error: bool,
    },
    AutoRetryStart {
        attempt: u64,
        max_attempts: u64,
        error_message: String,
    },
    CompactionStart,
    CompactionEnd {
        result: Option<Compaction>,
        error_message: Option<String>,
    },
    ExtensionUiRequest(UiRequest),
    ExtensionError {
        extension_path: String,
        error: String,
    },
    /// From stderr, or about a line that could not be read.
    #[serde(skip)]
    Warning(String),
    /// The last event, which says how the process ended.
    #[serde(skip)]
    Exited(String),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Response {
    pub id: Option<String>,
    pub success: bool,
    #[serde(default)]
    pub data: Value,
    #[serde(default)]
    pub error: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Streamed {
    TextDelta {
        delta: String,
    },
    ThinkingDelta {
        delta: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "method", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum UiRequest {
    #[serde(rename = "confirm", alias = "select", alias = "input", alias = "editor")]
    Dialog {
        id: String,
        title: Option<String>,
        message: Option<String>,
    },
    Notify {
        message: String,
        notify_type: Option<String>,
    },
    SetStatus {
        status_key: String,
        status_text: Option<String>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Message {
    User {
        #[serde(deserialize_with = "blocks")]
        content: Vec<Block>,
    },
    Assistant(Assistant),
    ToolResult {
        tool_call_id: String,
        #[serde(default, deserialize_with = "blocks")]
        content: Vec<Block>,
        #[serde(default)]
        is_error: bool,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assistant {
    pub content: Vec<Block>,
    pub stop_reason: Stop,
    pub error_message: Option<String>,
    #[serde(default)]
    pub usage: Tokens,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stop {
    #[serde(rename = "stop")]
    Done,
    ToolUse,
    Length,
    Aborted,
    Error,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Block {
    Text {
        text: String,
    },
    Image {
        data: String,
        mime_type: String,
    },
    Thinking {
        thinking: String,
    },
    ToolCall {
        id: String,
        name: String,
        arguments: Value,
    },
    #[serde(other)]
    Other,
}

fn blocks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Block>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Content {
        Text(String),
        Blocks(Option<Vec<Block>>),
    }
    Ok(match Content::deserialize(deserializer)? {
        Content::Text(text) => vec![Block::Text { text }],
        Content::Blocks(blocks) => blocks.unwrap_or_default(),
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolUse {
    pub tool_call_id: String,
    pub tool_name: String,
    #[serde(default)]
    pub args: Value,
}

#[derive(Deserialize)]
pub struct ToolOutput {
    #[serde(default, deserialize_with = "blocks")]
    pub content: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Compaction {
    pub estimated_tokens_after: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HttpResponse {
    pub status: u16,
    pub retry_after: Option<String>,
    pub limit_status: Option<String>,
    pub limit_reset: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Tokens {
    pub fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            input: each(self.input, other.input),
            output: each(self.output, other.output),
            cache_read: each(self.cache_read, other.cache_read),
            cache_write: each(self.cache_write, other.cache_write),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    pub tokens: Tokens,
    pub cost: Option<f64>,
    pub context_usage: Option<ContextUsage>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContextUsage {
    /// Unknown between a compaction and the next reply.
    pub tokens: Option<u64>,
    pub context_window: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub model: Option<Model>,
    pub thinking_level: String,
    pub session_file: Option<PathBuf>,
}

#[derive(Deserialize)]
pub struct Model {
    pub provider: String,
    pub id: String,
    pub name: Option<String>,
}

#[derive(Deserialize)]
pub struct Models {
    pub models: Vec<Model>,
}

#[derive(Deserialize)]
pub struct Levels {
    pub levels: Vec<String>,
}

#[derive(Deserialize)]
pub struct Queue {
    pub steering: Vec<String>,
}

#[derive(Deserialize)]
pub struct Accepted {
    pub disposition: String,
}

#[derive(Deserialize)]
pub struct SlashCommands {
    pub commands: Vec<SlashCommand>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SlashCommand {
    pub name: String,
    pub source_info: Option<SourceInfo>,
}

#[derive(Deserialize)]
pub struct SourceInfo {
    pub path: String,
}
