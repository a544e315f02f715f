//! pi's tool calls as ACP shows them.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    ContentBlock, ImageContent, Meta, SessionUpdate, ToolCall, ToolCallLocation, ToolCallStatus,
    ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};

use crate::lines::headline;
use crate::pi::wire::{Block, ToolUse};

pub fn describe(tool: ToolUse, cwd: &Path, status: ToolCallStatus) -> ToolCall {
    let ToolUse { tool_call_id, tool_name: name, args } = tool;
    let (kind, subject) = match name.as_str() {
        "bash" | "powershell" => (ToolKind::Execute, args["command"].as_str()),
        "codemode" => (ToolKind::Execute, None),
        "read" | "ls" => (ToolKind::Read, args["path"].as_str()),
        "edit" | "write" => (ToolKind::Edit, args["path"].as_str()),
        "grep" | "find" => (ToolKind::Search, args["pattern"].as_str()),
        _ => (ToolKind::Other, None),
    };
    let title = subject.map_or_else(|| name.clone(), |it| format!("{name}: {}", headline(it)));
    let file = subject.filter(|_| matches!(kind, ToolKind::Read | ToolKind::Edit));
    let locations = file.map(|file| ToolCallLocation::new(cwd.join(file))).into_iter().collect();
    ToolCall::new(tool_call_id, title)
        .kind(kind)
        .status(status)
        .locations(locations)
        .raw_input(args)
        .meta(Meta::from_iter([("toolName".to_owned(), name.clone().into())]))
        .name(name)
}

/// `output` replaces what was shown before.
pub fn progress(id: String, status: ToolCallStatus, output: Vec<Block>) -> SessionUpdate {
    let output: Vec<_> = output.into_iter().filter_map(content).map(Into::into).collect();
    let output = (!output.is_empty()).then_some(output);
    let fields = ToolCallUpdateFields::new().status(status).content(output);
    SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields))
}

pub fn ended(id: String, is_error: bool, output: Vec<Block>) -> SessionUpdate {
    progress(id, if is_error { ToolCallStatus::Failed } else { ToolCallStatus::Completed }, output)
}

pub fn content(block: Block) -> Option<ContentBlock> {
    match block {
        Block::Text { text } => Some(text.into()),
        Block::Image { data, mime_type } => {
            Some(ContentBlock::Image(ImageContent::new(data, mime_type)))
        }
        _ => None,
    }
}
