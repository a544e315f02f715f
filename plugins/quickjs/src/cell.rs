//! Turns the text of a REPL's cell into a global script.
//!
//! A top-level `let`, `const` or `class` sets a global once its value is known, so that it can be
//! declared again, and so that one which fails leaves its name as it was. Each `await` goes through
//! the library, which can then end a cell that is suspended.

use agentprism_plugin_api::script_runtime::Fault;
use oxc_allocator::Allocator;
use oxc_ast::ast::{
    AwaitExpression, BindingPattern, Class, ForOfStatement, Statement, VariableDeclaration,
    VariableDeclarationKind, VariableDeclarator,
};
use oxc_ast_visit::{Visit, walk};
use oxc_span::GetSpan;

use crate::parse::{syntax_tree, without_wrapping};
use crate::source::{Problem, Program, blank};

/// The `Hooks` of `js/types.d.ts`.
const HOOKS: &str = "__repl";

pub fn translate(number: u32, source: &str) -> Result<Program, Fault> {
    let text = without_wrapping(source);
    // As in a browser's console, `{a: 1}` is an object and not a block.
    let trimmed = text.trim();
    let as_object = (trimmed.starts_with('{') && trimmed.ends_with('}'))
        .then(|| rewrite(&format!("({text})")).ok());
    let rewriter = match as_object.flatten() {
        Some(Rewriter { insertions, .. }) => {
            let inner = insertions.into_iter().skip(1).map(|(offset, text)| (offset - 1, text));
            Rewriter {
                body: format!("{text})"),
                insertions: [(0, "(".to_owned())].into_iter().chain(inner).collect(),
            }
        }
        None => rewrite(&text).map_err(|problem| explain(problem, source))?,
    };
    Ok(Program::new(number, source, &rewriter.body, rewriter.insertions))
}

fn explain(problem: Problem, source: &str) -> Fault {
    let is_open = problem.offset as usize >= source.trim_end().len()
        || problem.message.contains("EOF")
        || problem.message.contains("Unterminated")
            && (source.contains('`') || source.contains("/*"));
    let Fault { message, at, .. } = problem.into_fault(0, source);
    let place =
        at.map(|at| format!("\n    at <repl>:{}:{}", at.line, at.column)).unwrap_or_default();
    Fault {
        code: is_open.then(|| "INCOMPLETE".to_owned()),
        message: format!("Uncaught {message}{place}"),
        at,
    }
}

fn rewrite(text: &str) -> Result<Rewriter, Problem> {
    let allocator = Allocator::default();
    let tree = syntax_tree(&allocator, text, false)?;
    let mut rewriter = Rewriter { body: text.to_owned(), insertions: vec![(0, String::new())] };
    for statement in &tree.body {
        match statement {
            Statement::VariableDeclaration(declaration) => rewriter.declaration(declaration),
            Statement::ClassDeclaration(class) => rewriter.class(class),
            _ if statement.is_module_declaration() => {
                return Err(Problem::new(
                    statement.span().start,
                    "SyntaxError: a cell cannot import or export",
                ));
            }
            _ => rewriter.visit_statement(statement),
        }
    }
    rewriter.insertions.sort_by_key(|(offset, _)| *offset);
    Ok(rewriter)
}

struct Rewriter {
    body: String,
    insertions: Vec<(u32, String)>,
}

fn names<'a>(pattern: &'a BindingPattern) -> Vec<&'a str> {
    pattern.get_binding_identifiers().iter().map(|id| id.name.as_str()).collect()
}

impl Rewriter {
    fn insert(&mut self, offset: u32, text: impl Into<String>) {
        self.insertions.push((offset, text.into()));
    }

    fn declaration(&mut self, declaration: &VariableDeclaration) {
        let (start, kind) = (declaration.span.start, declaration.kind);
        if !matches!(kind, VariableDeclarationKind::Let | VariableDeclarationKind::Const) {
            for declarator in &declaration.declarations {
                let names = serde_json::json!(names(&declarator.id));
                self.insert(start, format!(";{HOOKS}.unlock({names});"));
            }
            return self.visit_variable_declaration(declaration);
        }
        blank(&mut self.body, start as usize..start as usize + kind.as_str().len());
        self.insert(start, ";void(");
        for VariableDeclarator { id, init, span, .. } in &declaration.declarations {
            // `a = x` becomes `{a: x}`, and `[a, b] = x` becomes `(([a, b]) => ({a, b}))(x)`.
            let [before, between, after] = match id {
                BindingPattern::BindingIdentifier(_) => {
                    ["{".to_owned(), ":".to_owned(), "}".to_owned()]
                }
                _ => {
                    ["((".to_owned(), format!(")=>({{{}}}))(", names(id).join(",")), ")".to_owned()]
                }
            };
            let is_constant = kind == VariableDeclarationKind::Const;
            self.insert(span.start, format!("{HOOKS}.declare({is_constant},{before}"));
            self.insert(id.span().end, between);
            match init {
                Some(value) => {
                    blank(&mut self.body, id.span().end as usize..value.span().start as usize);
                    self.visit_expression(value);
                }
                None => self.insert(span.end, "void 0"),
            }
            self.insert(span.end, after + ")");
        }
        self.insert(declaration.declarations.last().map_or(start, |last| last.span.end), ");");
    }

    fn class(&mut self, class: &Class) {
        let name = class.id.as_ref().map_or("", |id| id.name.as_str());
        self.insert(class.span.start, format!(";{HOOKS}.declare(false,{{{name}:"));
        self.visit_class(class);
        self.insert(class.span.end, "});");
    }
}

impl<'a> Visit<'a> for Rewriter {
    fn visit_await_expression(&mut self, it: &AwaitExpression<'a>) {
        self.insert(it.span.start, format!(" {HOOKS}.resume("));
        self.insert(it.argument.span().start, format!(" {HOOKS}.suspend("));
        walk::walk_await_expression(self, it);
        self.insert(it.span.end, "))");
    }

    fn visit_for_of_statement(&mut self, it: &ForOfStatement<'a>) {
        if it.r#await {
            self.insert(it.right.span().start, format!(" {HOOKS}.iterate("));
        }
        walk::walk_for_of_statement(self, it);
        if it.r#await {
            self.insert(it.right.span().end, ")");
        }
    }
}
