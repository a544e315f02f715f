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
