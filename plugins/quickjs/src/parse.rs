//! Turns a workflow's text into its `meta` and the code of one async function.

use agentprism_plugin_api::script_runtime::{Fault, Position};
use oxc_allocator::Allocator;
use oxc_ast::ast;
use oxc_parser::{ParseOptions, Parser};
use oxc_span::SourceType;
use serde_json::Value;

use crate::source::{Problem, Program, blank};
use crate::{meta, rules};

pub struct Workflow {
    pub meta: Value,
    pub program: Program,
}

/// The globals that a child workflow has its own of.
const CHILD_GLOBALS: &str = "{agent,args,checkpoint,completenessCheck,judgePanel,merge,phase,tool,verify,workflow,worktree}";

/// Any `number` but 0 is that of a child.
pub fn workflow(number: u32, source: &str) -> Result<Workflow, Fault> {
    translate(number, source).map_err(|problem| problem.into_fault(source))
}

fn translate(number: u32, source: &str) -> Result<Workflow, Problem> {
    let text = without_wrapping(source);
    let allocator = Allocator::default();
    let tree = syntax_tree(&allocator, &text, false)?;

    let (meta, span) = meta::extract(&tree)?;
    let marks = rules::check(&tree)?;
    let mut body = text.clone();
    blank(&mut body, span.start as usize..span.end as usize);
    body.push_str("\n})");

    // The body is a function inside another, so that it may declare any name for itself.
    let own = if number == 0 { "" } else { CHILD_GLOBALS };
    let header = format!("(({},{own})=>async function(){{", rules::MARKS);
    let insertions = std::iter::once((0, header)).chain(marks).collect();
    Ok(Workflow { meta, program: Program::new(number, source, &body, insertions) })
}

/// QuickJS is the judge of regular expressions, but does not say where a bad one is.
pub fn locate_bad_regex(source: &str) -> Option<Position> {
    let problem = syntax_tree(&Allocator::default(), &without_wrapping(source), true).err()?;
    problem.into_fault(source).at
}

pub fn syntax_tree<'a>(
    allocator: &'a Allocator,
    text: &'a str,
    parse_regular_expression: bool,
) -> Result<ast::Program<'a>, Problem> {
    let options = ParseOptions {
        allow_return_outside_function: true,
        preserve_parens: true,
        parse_regular_expression,
        ..ParseOptions::default()
    };
    let parsed = Parser::new(allocator, text, SourceType::mjs()).with_options(options).parse();
    let Some(error) = parsed.diagnostics.iter().next() else { return Ok(parsed.program) };
    let label = error.labels.iter().find(|label| label.primary()).or(error.labels.first());
    let offset = label.map_or(0, |label| label.offset());
    Err(Problem::new(offset, format!("SyntaxError: {}", error.message)))
}

/// Blanks a Markdown fence around the whole script, and a shebang line.
pub fn without_wrapping(source: &str) -> String {
    let mut text = source.to_owned();
    if let Some(first) = first_line(&text, "```") {
        let end = text.trim_end().len();
        let last = text[..end].rfind('\n').unwrap_or(0);
        let closing = text[last..end].trim();
        if last >= first.end && closing.len() >= 3 && closing.bytes().all(|byte| byte == b'`') {
            blank(&mut text, first);
            blank(&mut text, last..end);
        }
    }
    if let Some(shebang) = first_line(&text, "#!") {
        blank(&mut text, shebang);
    }
    text
}

/// The first line that is not blank, if it starts with `prefix`.
fn first_line(text: &str, prefix: &str) -> Option<std::ops::Range<usize>> {
    let rest = text.trim_start();
    let start = text.len() - rest.len();
    rest.starts_with(prefix).then(|| start..start + rest.find('\n').unwrap_or(rest.len()))
}
