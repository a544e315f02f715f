//! The guides for models: as skills, as resources, and as the prompt that points at one.

use rmcp::ErrorData;
use rmcp::model::{
    GetPromptRequestParams, GetPromptResult, Prompt, PromptArgument, PromptMessage, Resource, Role,
    Skill, SkillFrontmatter, SkillResource, SkillResources,
};
use sha2::{Digest, Sha256};

pub const TYPES: &str = include_str!("../text/skill/references/agentprism.d.ts");

pub struct Guide {
    pub name: &'static str,
    /// Each one's path in the skill's folder, its type and its text. `SKILL.md` is the first.
    pub files: &'static [(&'static str, &'static str, &'static str)],
}

pub const WORKFLOWS: Guide = Guide {
    name: "agentprism-workflow-authoring",
    files: &[
        ("SKILL.md", "text/markdown", include_str!("../text/skill/SKILL.md")),
        ("references/agentprism.d.ts", "text/typescript", TYPES),
    ],
};
pub const REPL: Guide = Guide {
    name: "agentprism-repl-orchestration",
    files: &[("SKILL.md", "text/markdown", include_str!("../text/repl-skill/SKILL.md"))],
};
const GUIDES: [&Guide; 2] = [&WORKFLOWS, &REPL];

const PROMPT: &str = "author-workflow";

impl Guide {
    pub fn text(&self) -> &'static str {
        self.files[0].2
    }

    fn uri(&self, path: &str) -> String {
        format!("skill://{}/{path}", self.name)
    }

    fn description(&self) -> &'static str {
        self.text().lines().find_map(|line| line.strip_prefix("description: ")).unwrap_or_default()
    }

    fn entry(&self) -> Skill {
        let files = self.files.iter().map(|(path, _, text)| {
            SkillResource::new(
                self.uri(path),
                format!("sha256:{}", hex::encode(Sha256::digest(text))),
                text.len() as u64,
            )
        });
        Skill::new(
            self.uri("SKILL.md"),
            SkillFrontmatter::new(self.name, self.description()),
            SkillResources::Files(files.collect()),
        )
    }

    fn resources(&self) -> impl Iterator<Item = Resource> {
        self.files.iter().enumerate().map(|(index, &(path, kind, text))| {
            let file = Resource::new(self.uri(path), path)
                .with_mime_type(kind)
                .with_size(text.len() as u64);
            if index == 0 { file.with_description(self.description()) } else { file }
        })
    }
}

pub(crate) fn entries() -> impl Iterator<Item = Skill> {
    GUIDES.into_iter().map(Guide::entry)
}

pub(crate) fn resources() -> impl Iterator<Item = Resource> {
    GUIDES.into_iter().flat_map(Guide::resources)
}

/// Returns the MIME type and text of the guide file with this URI.
pub(crate) fn read(wanted: &str) -> Option<(&'static str, &'static str)> {
    let find = |guide: &Guide| guide.files.iter().find(|(path, ..)| guide.uri(path) == wanted);
    GUIDES.into_iter().find_map(find).map(|&(_, kind, text)| (kind, text))
}

/// One level of a folder.
pub(crate) fn directory(folder: &str) -> Vec<Resource> {
    let folder = format!("{}/", folder.trim_end_matches('/'));
    let files = GUIDES
        .into_iter()
        .filter(|guide| folder.starts_with(&guide.uri("")))
        .flat_map(Guide::resources);
    let inside = files.filter_map(|file| match file.uri.strip_prefix(&folder)?.split_once('/') {
        Some((name, _)) => {
            Some(Resource::new(format!("{folder}{name}"), name).with_mime_type("inode/directory"))
        }
        None => Some(file),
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
    let text = format!(
        "{}\n{task}",
        include_str!("../text/author.md").replace("{uri}", &WORKFLOWS.uri("SKILL.md"))
    );
    Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]))
}
