//! One walk over a source: refuses what a workflow may not do, and marks the values
//! whose errors would carry no position: those thrown, unpacked, or returned at the top level.

use oxc_ast::AstKind;
use oxc_ast::ast::{Expression, Program, Statement};
use oxc_ast_visit::Visit;
use oxc_span::{GetSpan, Span};

use crate::meta;
use crate::parse::Role;
use crate::source::Problem;

/// The name under which the marks call `js/faults.js`.
pub const MARKS: &str = "__agentprism";

const ONLY_META: &str = "a workflow exports only `meta`. It gives its result with `return`, \
    and shares code by importing it from a file that is no workflow";

/// Returns the text to insert, in order, each piece with its offset.
pub fn check(program: &Program, role: Role) -> Result<Vec<(u32, String)>, Problem> {
    let mut walk = Walk { is_imported: role == Role::Imported, ..Walk::default() };
    let meta = meta::statement(program);
    for statement in &program.body {
        let is_export = statement.is_module_declaration()
            && !matches!(statement, Statement::ImportDeclaration(_));
        if is_export && role == Role::Workflow && Some(statement.span()) != meta {
            return Err(Problem::new(statement.span().start, ONLY_META));
        }
        walk.visit_statement(statement);
    }
    // At one offset, inner marks close before outer ones, and then the next one opens.
    let mut marks: Vec<_> = walk.closings.into_iter().rev().chain(walk.openings).collect();
    marks.sort_by_key(|(offset, _)| *offset);
    walk.problem.map_or(Ok(marks), Err)
}

#[derive(Default)]
struct Walk {
    is_imported: bool,
    problem: Option<Problem>,
    openings: Vec<(u32, String)>,
    closings: Vec<(u32, String)>,
    function_depth: usize,
}

impl Walk {
    fn wrap(&mut self, method: &str, place: u32, value: Span, end: &str) {
        self.openings.push((value.start, format!(" {MARKS}.{method}({place},(")));
        self.closings.push((value.end, end.to_owned()));
    }

    fn mark(&mut self, method: &str, statement: Span, value: &Expression) {
        // Where the semicolon was implied, the next line must not continue the new call.
        let end = if statement.end == value.span().end { "));" } else { "))" };
        self.wrap(method, statement.start, value.span(), end);
    }

    fn mark_unpacked(&mut self, value: &Expression) {
        // Only these kinds of expression are wrapped. After others, a parenthesis on the next line
        // might start a new statement, and would instead continue the inserted call.
        let value = value.without_parentheses();
        if value.is_member_expression()
            || matches!(
                value,
                Expression::Identifier(_)
                    | Expression::CallExpression(_)
                    | Expression::AwaitExpression(_)
                    | Expression::ChainExpression(_)
            )
        {
            self.wrap("unpacked", value.span().start, value.span(), "))");
        }
    }

    fn refuse(&mut self, offset: u32, message: &str) {
        self.problem.get_or_insert_with(|| Problem::new(offset, message));
    }

    fn refuse_varying(&mut self, offset: u32, call: &str) {
        let advice = "a resumed run must repeat exactly. Pass the value in through `args`";
        self.refuse(offset, &format!("{call} is not allowed, because {advice}"));
    }
}

impl<'a> Visit<'a> for Walk {
    fn enter_node(&mut self, node: AstKind<'a>) {
        match node {
            AstKind::Function(_) | AstKind::ArrowFunctionExpression(_) => self.function_depth += 1,
            AstKind::ThrowStatement(throw) => self.mark("threw", throw.span, &throw.argument),
            AstKind::ReturnStatement(statement) if self.function_depth == 0 && self.is_imported => {
                let message =
                    "an imported file cannot `return`. To run a workflow, call workflow()";
                self.refuse(statement.span.start, message);
            }
            AstKind::ReturnStatement(statement) if self.function_depth == 0 => {
                if let Some(value) = &statement.argument {
                    self.mark("returned", statement.span, value);
                }
            }
            AstKind::VariableDeclarator(variable) if variable.id.is_destructuring_pattern() => {
                variable.init.iter().for_each(|value| self.mark_unpacked(value));
            }
            AstKind::ForOfStatement(statement) => self.mark_unpacked(&statement.right),
            AstKind::ImportExpression(import) => {
                let message = "import() is not allowed, because a run stores its imports before it \
                    starts. Write `import … from \"./file.js\"`";
                self.refuse(import.span.start, message);
            }
            AstKind::ImportMeta(import) => {
                self.refuse(
                    import.span.start,
                    "there is no import.meta. `cwd` is the project folder",
                );
            }
            AstKind::CallExpression(call) => {
                if call.callee.is_specific_member_access("Date", "now") {
                    self.refuse_varying(call.span.start, "Date.now()");
                } else if call.callee.is_specific_member_access("Math", "random") {
                    self.refuse_varying(call.span.start, "Math.random()");
                } else if call.callee.is_specific_id("Date") && call.arguments.is_empty() {
                    self.refuse_varying(call.span.start, "Date()");
                }
            }
            AstKind::NewExpression(new)
                if new.callee.is_specific_id("Date") && new.arguments.is_empty() =>
            {
                self.refuse_varying(new.span.start, "new Date()");
            }
            _ => {}
        }
    }

    fn leave_node(&mut self, node: AstKind<'a>) {
        if matches!(node, AstKind::Function(_) | AstKind::ArrowFunctionExpression(_)) {
            self.function_depth -= 1;
        }
    }
}
