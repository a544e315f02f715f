//! Turns the text of a REPL's cell into a global script.
//!
//! A top-level `let`, `const` or `class` becomes an assignment to a global, so that it can be
//! declared again, and so that one which fails leaves its name as it was. Each `await` goes through
//! the library, which can then end a cell that is suspended.

use agentprism_plugin_api::script_runtime::Fault;
use oxc_allocator::Allocator;
use oxc_ast::ast::{
    AwaitExpression, BindingPattern, Class, Statement, VariableDeclaration, VariableDeclarationKind,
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
    let Fault { message, at, .. } = problem.into_fault(source);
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

fn names(pattern: &BindingPattern) -> String {
    let names: Vec<_> =
        pattern.get_binding_identifiers().iter().map(|id| id.name.as_str()).collect();
    serde_json::json!(names).to_string()
}

impl Rewriter {
    fn insert(&mut self, offset: u32, text: impl Into<String>) {
        self.insertions.push((offset, text.into()));
    }

    fn declaration(&mut self, declaration: &VariableDeclaration) {
        let (start, kind) = (declaration.span.start, declaration.kind);
        if !matches!(kind, VariableDeclarationKind::Let | VariableDeclarationKind::Const) {
            for declarator in &declaration.declarations {
                self.insert(start, format!(";{HOOKS}.unlock({});", names(&declarator.id)));
            }
            return self.visit_variable_declaration(declaration);
        }
        blank(&mut self.body, start as usize..start as usize + kind.as_str().len());
        self.insert(start, ";void(");
        for declarator in &declaration.declarations {
            let names = names(&declarator.id);
            self.insert(declarator.span.start, format!("{HOOKS}.unlock({names}),"));
            self.visit_variable_declarator(declarator);
            match (kind, &declarator.init) {
                (VariableDeclarationKind::Const, _) => {
                    self.insert(declarator.span.end, format!(",{HOOKS}.lock({names})"))
                }
                (_, None) => self.insert(declarator.span.end, "=void 0"),
                _ => {}
            }
        }
        self.insert(declaration.declarations.last().map_or(start, |last| last.span.end), ");");
    }

    fn class(&mut self, class: &Class) {
        let name = class.id.as_ref().map_or("", |id| id.name.as_str());
        self.insert(
            class.span.start,
            format!(";void({HOOKS}.unlock({}),{name}=", serde_json::json!([name])),
        );
        self.visit_class(class);
        self.insert(class.span.end, ");");
    }
}

impl<'a> Visit<'a> for Rewriter {
    fn visit_await_expression(&mut self, it: &AwaitExpression<'a>) {
        self.insert(it.span.start, format!(" {HOOKS}.resume("));
        self.insert(it.argument.span().start, format!(" {HOOKS}.suspend("));
        walk::walk_await_expression(self, it);
        self.insert(it.span.end, "))");
    }
}
