//! Turns the text of a workflow, or of a file that one imports, into the code of an async function.

use agentprism_plugin_api::script_runtime::modules::{Dependency, Language, Source};
use agentprism_plugin_api::script_runtime::{Fault, Position};
use oxc_allocator::Allocator;
use oxc_ast::ast;
use oxc_parser::{ParseOptions, Parser};
use oxc_span::SourceType;
use serde_json::Value;

use crate::linkage::{ImportKind, Linkage};
use crate::rules::MARKS;
use crate::source::{Problem, Program, blank};
use crate::typescript::{self, Stripped};
use crate::{meta, rules};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Workflow,
    Imported,
}

pub struct Unit {
    /// Only a workflow has one.
    pub meta: Value,
    /// Its code evaluates to the `Unit` of `js/types.d.ts`.
    pub program: Program,
    pub linkage: Linkage,
    /// The source that each of its imports names.
    pub targets: Vec<u32>,
    pub exported_types: Vec<String>,
}

/// The globals that each child workflow gets its own copy of.
const CHILD_GLOBALS: &str = "{agent,args,checkpoint,completenessCheck,judgePanel,merge,parallel,phase,pipeline,tool,verify,workflow,worktree}";

/// Source 0 is the run's own workflow.
pub fn unit(
    number: u32,
    source: &str,
    language: Language,
    role: Role,
    targets: &[u32],
) -> Result<Unit, Fault> {
    let translate = || {
        let Stripped { text, exported_types } = javascript(source, language)?;
        let allocator = Allocator::default();
        let tree = syntax_tree(&allocator, &text, false)?;
        let meta = if role == Role::Workflow { meta::extract(&tree)? } else { Value::Null };
        let marks = rules::check(&tree, role)?;

        let mut body = text.clone();
        let mut linkage = Linkage::take(&tree, &mut body)?;
        if let Some(statement) = meta::statement(&tree).filter(|_| role == Role::Workflow) {
            blank(&mut body, statement.start as usize + 1..statement.end as usize);
            linkage.exports.clear();
        }
        if let Some(unlinked) = linkage.imports.get(targets.len()) {
            return Err(Problem::new(unlinked.offset, "this host does not read imports"));
        }
        body.push_str("\n}}})");
        let mut insertions = vec![(0, header(number, &linkage, targets))];
        insertions.extend(marks.into_iter().chain(linkage.insertions.drain(..)));
        insertions.sort_by_key(|(offset, _)| *offset);
        let program = Program::new(number, source, &body, insertions);
        Ok(Unit { meta, program, linkage, targets: targets.to_vec(), exported_types })
    };
    translate().map_err(|problem: Problem| problem.into_fault(number, source))
}

/// The code that precedes a source's body. The body is a nested function, so that it can shadow any
/// name. Imports are getters on an object that `with` puts in scope, so that they stay live
/// bindings.
fn header(number: u32, linkage: &Linkage, targets: &[u32]) -> String {
    let links = linkage.imports.iter().zip(targets).map(|(import, &it)| import.to_link(it));
    let links = Value::from_iter(links);
    let own = if number == 0 { "__globals" } else { CHILD_GLOBALS };
    let uses_imports = linkage.imports.iter().any(|import| import.kind == ImportKind::Use);
    let scope = if uses_imports { "with(__imports)" } else { "" };
    let getter = |(name, variable): &(String, String)| {
        format!("{MARKS}.exported({},()=>{variable});", Value::from(name.as_str()))
    };
    let exports: String = linkage.exports.iter().map(getter).collect();
    format!(
        "({{source:{number},links:{links},body:({MARKS},{own},__imports)=>\
         {{{scope}return async function(){{\"use strict\";{exports}"
    )
}

pub fn dependencies(source: &Source) -> Result<Vec<Dependency>, Fault> {
    let list = || {
        let (text, allocator) = (javascript(&source.text, source.language)?.text, Allocator::new());
        Linkage::take(&syntax_tree(&allocator, &text, false)?, &mut text.clone())
    };
    let linkage = list().map_err(|problem| problem.into_fault(source.number, &source.text))?;
    let program = Program::new(source.number, &source.text, "", Vec::new());
    let dependencies = linkage.imports.into_iter().map(|import| Dependency {
        specifier: import.specifier,
        at: program.position(import.offset as usize),
    });
    Ok(dependencies.collect())
}

pub fn locate_in_meta(workflow: &Source, path: &[String]) -> Option<Position> {
    let (text, allocator) =
        (javascript(&workflow.text, workflow.language).ok()?.text, Allocator::new());
    let offset = meta::locate(&syntax_tree(&allocator, &text, false).ok()?, path)?;
    Problem::new(offset, "").into_fault(workflow.number, &workflow.text).at
}

/// Finds a regular expression that QuickJS refused, since its error has no position.
pub fn locate_bad_regex(number: u32, source: &str) -> Option<Position> {
    let text = javascript(source, Language::Unnamed).ok()?.text;
    syntax_tree(&Allocator::default(), &text, true).err()?.into_fault(number, source).at
}

/// The source with all that is not JavaScript blanked. It may still have errors of syntax.
pub fn javascript(source: &str, language: Language) -> Result<Stripped, Problem> {
    let (text, allocator) = (without_wrapping(source), Allocator::default());
    let as_typescript = || parse(&allocator, &text, SourceType::ts().with_module(true), false);
    match language {
        Language::Typescript => return typescript::strip(&as_typescript()?),
        Language::Unnamed if let Err(in_javascript) = syntax_tree(&allocator, &text, false) => {
            // The parser that got further is likely to have had the right language.
            return match as_typescript() {
                Ok(tree) => typescript::strip(&tree),
                Err(problem) if problem.offset > in_javascript.offset => Err(problem),
                Err(_) => Err(in_javascript),
            };
        }
        _ => {}
    }
    Ok(Stripped { text, exported_types: Vec::new() })
}

pub fn syntax_tree<'a>(
    allocator: &'a Allocator,
    text: &'a str,
    checks_regexes: bool,
) -> Result<ast::Program<'a>, Problem> {
    parse(allocator, text, SourceType::mjs(), checks_regexes)
}

fn parse<'a>(
    allocator: &'a Allocator,
    text: &'a str,
    language: SourceType,
    parse_regular_expression: bool,
) -> Result<ast::Program<'a>, Problem> {
    let options = ParseOptions {
        allow_return_outside_function: true,
        preserve_parens: true,
        parse_regular_expression,
        ..ParseOptions::default()
    };
    let parsed = Parser::new(allocator, text, language).with_options(options).parse();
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
