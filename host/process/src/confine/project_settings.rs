//! The files and folders of a project that no confined process may change.

/// What in a project can make Git, this program or an agent start a program. A folder ends in `/`.
pub const PROJECT_SETTINGS: [&str; 13] = [
    ".git/",
    ".agentprism/",
    ".claude/",
    ".codex/",
    ".gemini/",
    ".github/copilot/",
    ".github/extensions/",
    ".github/hooks/",
    ".opencode/",
    ".pi/",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
];

/// What can make a shell, an editor or another agent start a program. These get no placeholder.
pub const OTHER_SETTINGS: [&str; 9] = [
    ".envrc",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".github/mcp.json",
    ".qwen/settings.json",
    ".vscode/launch.json",
    ".vscode/mcp.json",
    ".vscode/settings.json",
    ".vscode/tasks.json",
];

pub fn all_names() -> impl Iterator<Item = &'static str> + Clone {
    PROJECT_SETTINGS.into_iter().chain(OTHER_SETTINGS)
}
