//! Turns TypeScript into JavaScript by overwriting its types with spaces.
//!
//! Every other byte stays where it was, so a position in the result is a position in the original.
//! Syntax that would need new code, such as an `enum`, is refused.

use std::collections::BTreeSet;
use std::ops::Range;

use oxc_ast::ast::*;
use oxc_ast_visit::{Visit, walk};
use oxc_span::GetSpan;

use crate::linkage::top_level_names;
use crate::source::{Problem, blank};

const MODIFIERS: [&str; 5] = ["public", "protected", "private", "readonly", "override"];

pub struct Stripped {
    pub text: String,
    /// Another file may import these names without saying `type`.
    pub exported_types: Vec<String>,
}

pub fn strip(tree: &Program) -> Result<Stripped, Problem> {
    let values = top_level_names(tree);
    let types = tree.body.iter().filter_map(|it| type_name(it.as_declaration()?));
    let own_types = types.filter(|name| !values.contains(name.as_str())).collect();
    let mut stripper = Stripper { text: tree.source_text.to_owned(), own_types, problem: None };
    // With no comments left, a search of the text between two nodes finds only real tokens.
    tree.comments.iter().for_each(|comment| stripper.erase(comment.span));
    stripper.visit_program(tree);
    let exported_types = tree.body.iter().flat_map(|it| stripper.exported_types(it)).collect();
    stripper.problem.map_or(Ok(Stripped { text: stripper.text, exported_types }), Err)
}

fn type_name(declaration: &Declaration) -> Option<String> {
    match declaration {
        Declaration::TSTypeAliasDeclaration(alias) => Some(alias.id.name.to_string()),
        Declaration::TSInterfaceDeclaration(interface) => Some(interface.id.name.to_string()),
        _ => None,
    }
}

/// Whether nothing of the statement exists at run time.
fn is_only_types(statement: &Statement) -> bool {
    match statement {
        Statement::ImportDeclaration(it) => it.import_kind.is_type(),
        Statement::ExportDeclaration(it) => declares_only_types(&it.declaration),
        Statement::ExportNamedDeclaration(it) => it.export_kind.is_type(),
        Statement::ExportFromDeclaration(it) => it.export_kind.is_type(),
        Statement::ExportAllDeclaration(it) => it.export_kind.is_type(),
        Statement::ExportDefaultDeclaration(it) => match &it.declaration {
            ExportDefaultDeclarationKind::FunctionDeclaration(function) => function.body.is_none(),
            other => matches!(other, ExportDefaultDeclarationKind::TSInterfaceDeclaration(_)),
        },
        Statement::TSNamespaceExportDeclaration(_) => true,
        other => other.as_declaration().is_some_and(declares_only_types),
    }
}

fn declares_only_types(declaration: &Declaration) -> bool {
    match declaration {
        Declaration::TSTypeAliasDeclaration(_) | Declaration::TSInterfaceDeclaration(_) => true,
        Declaration::FunctionDeclaration(function) => function.body.is_none(),
        Declaration::TSImportEqualsDeclaration(import) => import.import_kind.is_type(),
        Declaration::TSNamespaceDeclaration(namespace) => holds_only_types(namespace),
        other => other.declare(),
    }
}

fn holds_only_types(namespace: &TSNamespaceDeclaration) -> bool {
    namespace.declare
        || match &namespace.body {
            TSNamespaceDeclarationBody::TSNamespaceDeclaration(inner) => holds_only_types(inner),
            TSNamespaceDeclarationBody::TSModuleBlock(it) => it.body.iter().all(is_only_types),
        }
}

fn range(start: u32, end: u32) -> Range<usize> {
    start as usize..end as usize
}

struct Stripper {
    text: String,
    /// The names that the file declares as types and not as values.
    own_types: BTreeSet<String>,
    problem: Option<Problem>,
}

impl Stripper {
    fn exported_types(&self, statement: &Statement) -> Vec<String> {
        let types_among = |specifiers: &[ExportSpecifier], kind: ImportOrExportKind| {
            let types = specifiers.iter().filter(|it| kind.is_type() || self.is_type(it));
            types.map(|it| it.exported.name().to_string()).collect()
        };
        match statement {
            Statement::ExportDeclaration(it) => Vec::from_iter(type_name(&it.declaration)),
            Statement::ExportNamedDeclaration(it) => types_among(&it.specifiers, it.export_kind),
            Statement::ExportFromDeclaration(it) => types_among(&it.specifiers, it.export_kind),
            _ => Vec::new(),
        }
    }

    fn is_type(&self, export: &ExportSpecifier) -> bool {
        let is_own = matches!(export.local, ModuleExportName::IdentifierReference(_));
        export.export_kind.is_type()
            || is_own && self.own_types.contains(export.local.name().as_str())
    }

    fn erase(&mut self, span: Span) {
        blank(&mut self.text, range(span.start, span.end));
    }

    /// The byte at `offset` must be ASCII.
    fn put(&mut self, offset: u32, token: &str) {
        self.text.replace_range(range(offset, offset + 1), token);
    }

    /// Leaves a semicolon, so that the code before and the code after do not join.
    fn erase_statement(&mut self, span: Span) {
        self.erase(span);
        self.put(span.start, ";");
    }

    /// A statement that ended in a type gets a semicolon, or the next line could continue it.
    fn terminate(&mut self, span: Span) {
        if self.text.as_bytes()[span.end as usize - 1] == b' ' {
            self.put(span.end - 1, ";");
        }
    }

    fn erase_item(&mut self, span: Span) {
        let rest = self.text[span.end as usize..].trim_start().strip_prefix(',');
        let end = rest.map_or(span.end, |rest| (self.text.len() - rest.len()) as u32);
        self.erase(Span::new(span.start, end));
    }

    /// Erases the `?` or `!` that follows a name.
    fn erase_mark(&mut self, name_end: u32) {
        let rest = &self.text[name_end as usize..];
        if let Some(distance) = rest.find(['?', '!']) {
            self.put(name_end + distance as u32, " ");
        }
    }

    fn strip_member_head(&mut self, member: Span, key: &PropertyKey, has_mark: bool) {
        let head = self.text[range(member.start, key.span().start)].to_owned();
        for (offset, word) in MODIFIERS.iter().flat_map(|word| head.match_indices(word)) {
            let span = Span::sized(member.start + offset as u32, word.len() as u32);
            if offset == 0 { self.erase_statement(span) } else { self.erase(span) }
        }
        if has_mark {
            self.erase_mark(key.span().end);
        }
    }

    fn strip_cast(&mut self, cast: Span, value: &Expression) {
        self.erase(Span::new(value.span().end, cast.end));
        self.visit_expression(value);
    }

    fn refuse(&mut self, span: Span, what: &str, advice: &str) {
        let message = format!(
            "{what} cannot run, because TypeScript's types are only stripped here. {advice}"
        );
        self.problem.get_or_insert(Problem::new(span.start, message));
    }
}

impl<'a> Visit<'a> for Stripper {
    fn visit_statement(&mut self, it: &Statement<'a>) {
        if is_only_types(it) {
            return self.erase_statement(it.span());
        }
        walk::walk_statement(self, it);
        self.terminate(it.span());
    }

    fn visit_ts_type_annotation(&mut self, it: &TSTypeAnnotation<'a>) {
        self.erase(it.span);
    }

    fn visit_ts_type_parameter_declaration(&mut self, it: &TSTypeParameterDeclaration<'a>) {
        self.erase(it.span);
    }

    fn visit_ts_type_parameter_instantiation(&mut self, it: &TSTypeParameterInstantiation<'a>) {
        self.erase(it.span);
    }

    fn visit_ts_this_parameter(&mut self, it: &TSThisParameter<'a>) {
        self.erase_item(it.span);
    }

    fn visit_ts_as_expression(&mut self, it: &TSAsExpression<'a>) {
        self.strip_cast(it.span, &it.expression);
    }

    fn visit_ts_satisfies_expression(&mut self, it: &TSSatisfiesExpression<'a>) {
        self.strip_cast(it.span, &it.expression);
    }

    fn visit_ts_non_null_expression(&mut self, it: &TSNonNullExpression<'a>) {
        self.strip_cast(it.span, &it.expression);
    }

    fn visit_import_specifier(&mut self, it: &ImportSpecifier<'a>) {
        if it.import_kind.is_type() {
            self.erase_item(it.span);
        }
    }

    fn visit_export_specifier(&mut self, it: &ExportSpecifier<'a>) {
        if self.is_type(it) {
            self.erase_item(it.span);
        }
    }

    fn visit_variable_declarator(&mut self, it: &VariableDeclarator<'a>) {
        if it.definite {
            self.erase_mark(it.span.start);
        }
        walk::walk_variable_declarator(self, it);
    }

    fn visit_formal_parameter(&mut self, it: &FormalParameter<'a>) {
        if it.accessibility.is_some() || it.readonly || it.r#override {
            self.refuse(it.span, "a parameter property", "Declare the field, and assign to it");
        }
        if it.optional {
            self.erase_mark(it.pattern.span().end);
        }
        walk::walk_formal_parameter(self, it);
    }

    /// Types may span lines, and JavaScript allows no line break after `async` or `return`, or
    /// before `=>`. So the parentheses move outwards, over the erased types.
    fn visit_arrow_function_expression(&mut self, it: &ArrowFunctionExpression<'a>) {
        walk::walk_arrow_function_expression(self, it);
        if let Some(types) = &it.type_parameters {
            self.put(it.params.span.start, " ");
            self.put(types.span.start, "(");
        }
        if let Some(returned) = &it.return_type {
            self.put(it.params.span.end - 1, " ");
            self.put(returned.span.end - 1, ")");
        }
    }

    fn visit_class(&mut self, it: &Class<'a>) {
        if it.r#abstract {
            self.erase(Span::sized(it.span.start, "abstract".len() as u32));
        }
        if let Some(first) = it.implements.first()
            && let Some(keyword) = self.text[..first.span.start as usize].rfind("implements")
        {
            self.erase(Span::new(keyword as u32, it.body.span.start));
        }
        walk::walk_class(self, it);
    }

    fn visit_class_element(&mut self, it: &ClassElement<'a>) {
        match it {
            ClassElement::MethodDefinition(method) if method.value.body.is_some() => {
                self.strip_member_head(method.span, &method.key, method.optional);
            }
            ClassElement::PropertyDefinition(field) if !field.declare && !it.is_abstract() => {
                self.strip_member_head(field.span, &field.key, field.optional || field.definite);
            }
            ClassElement::StaticBlock(_) => {}
            ClassElement::AccessorProperty(field) if !it.is_abstract() => {
                self.refuse(field.span, "an `accessor` field", "Write a getter and a setter");
            }
            _ => return self.erase_statement(it.span()),
        }
        walk::walk_class_element(self, it);
        self.terminate(it.span());
    }

    /// `a ** b as T ** c` would group differently without its cast. The parser itself refuses the
    /// like for other operators.
    fn visit_binary_expression(&mut self, it: &BinaryExpression<'a>) {
        let mut operand = &it.left;
        while let Some(inner) = match operand {
            Expression::TSAsExpression(cast) => Some(&cast.expression),
            Expression::TSSatisfiesExpression(cast) => Some(&cast.expression),
            _ => None,
        } {
            operand = inner;
            if matches!(inner, Expression::BinaryExpression(_))
                && it.operator == BinaryOperator::Exponential
            {
                self.refuse(it.left.span(), "this cast", "Put it in parentheses");
            }
        }
        walk::walk_binary_expression(self, it);
    }

    fn visit_decorator(&mut self, it: &Decorator<'a>) {
        self.refuse(it.span, "a decorator", "Call the function yourself");
    }

    fn visit_ts_enum_declaration(&mut self, it: &TSEnumDeclaration<'a>) {
        self.refuse(it.span, "an `enum`", "Use an object with `as const`, or a union of strings");
    }

    fn visit_ts_namespace_declaration(&mut self, it: &TSNamespaceDeclaration<'a>) {
        self.refuse(it.span, "a `namespace` with values", "Use an object, or another file");
    }

    fn visit_ts_type_assertion(&mut self, it: &TSTypeAssertion<'a>) {
        self.refuse(it.span, "`<Type>value`", "Write `value as Type`");
    }

    fn visit_ts_import_equals_declaration(&mut self, it: &TSImportEqualsDeclaration<'a>) {
        self.refuse(it.span, "`import name =`", "Write `import name from`, or `const name =`");
    }

    fn visit_ts_export_assignment(&mut self, it: &TSExportAssignment<'a>) {
        self.refuse(it.span, "`export =`", "Write `export default`");
    }
}
