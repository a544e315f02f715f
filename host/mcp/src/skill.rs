//! The guide to writing workflows: as a skill, as resources, and as the prompt that points at it.

use rmcp::ErrorData;
use rmcp::model::{
    GetPromptRequestParams, GetPromptResult, Prompt, PromptArgument, PromptMessage, Resource, Role,
    Skill, SkillFrontmatter, SkillResource, SkillResources,
};
use sha2::{Digest, Sha256};

pub const NAME: &str = "agentprism-workflow-authoring";
pub const GUIDE: &str = include_str!("../text/skill/SKILL.md");
pub const TYPES: &str = include_str!("../text/skill/references/agentprism.d.ts");
/// Each one's path in the skill's folder, its type and its text.
pub const FILES: [(&str, &str, &str); 2] = [
    ("SKILL.md", "text/markdown", GUIDE),
    ("references/agentprism.d.ts", "text/typescript", TYPES),
];

const PROMPT: &str = "author-workflow";

fn uri(path: &str) -> String {
    format!("skill://{NAME}/{path}")
}

fn description() -> &'static str {
    GUIDE.lines().find_map(|line| line.strip_prefix("description: ")).unwrap_or_default()
}

pub(crate) fn entry() -> Skill {
    let files = FILES.map(|(path, _, text)| {
        SkillResource::new(
            uri(path),
            format!("sha256:{}", hex::encode(Sha256::digest(text))),
            text.len() as u64,
        )
    });
    Skill::new(
        uri("SKILL.md"),
        SkillFrontmatter::new(NAME, description()),
        SkillResources::Files(files.to_vec()),
    )
}

pub(crate) fn resources() -> [Resource; 2] {
    let [guide, types] = FILES.map(|(path, kind, text)| {
        Resource::new(uri(path), path).with_mime_type(kind).with_size(text.len() as u64)
    });
    [guide.with_description(description()), types]
}

/// Its type and its text.
pub(crate) fn read(wanted: &str) -> Option<(&'static str, &'static str)> {
    FILES.into_iter().find(|(path, ..)| uri(path) == wanted).map(|(_, kind, text)| (kind, text))
}

/// One level of a folder.
pub(crate) fn directory(folder: &str) -> Vec<Resource> {
    let folder = format!("{}/", folder.trim_end_matches('/'));
    let inside =
        resources().into_iter().filter(|_| folder.starts_with(&uri(""))).filter_map(|file| {
            match file.uri.strip_prefix(&folder)?.split_once('/') {
                Some((name, _)) => Some(
                    Resource::new(format!("{folder}{name}"), name)
                        .with_mime_type("inode/directory"),
                ),
                None => Some(file),
            }
        });
    inside.collect()
}

pub(crate) fn prompt() -> Prompt {
    let task = PromptArgument::new("task")
        .with_description("What the workflow should do")
        .with_required(false);
    Prompt::new(PROMPT, Some("Write and run a workflow of coding agents"), Some(vec![task]))
}

pub(crate) fn get_prompt(request: GetPromptRequestParams) -> Result<GetPromptResult, ErrorData> {
    if request.name != PROMPT {
        return Err(ErrorData::invalid_params(format!("the only prompt is {PROMPT}"), None));
    }
    let task = request.arguments.as_ref().and_then(|given| given.get("task")?.as_str());
    let task = task.filter(|task| !task.trim().is_empty()).unwrap_or("Ask me what it should do.");
    let text =
        format!("{}\n{task}", include_str!("../text/author.md").replace("{uri}", &uri("SKILL.md")));
    Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]))
}
