//! Reads and checks the `meta` literal without running anything.

use oxc_ast::ast::{
    Declaration, Expression, ObjectExpression, ObjectProperty, ObjectPropertyKind, Program,
    PropertyKind, Statement, UnaryOperator, VariableDeclarationKind,
};
use oxc_span::{GetSpan, Span};
use serde_json::{Map, Value, json};

use crate::source::Problem;

const MOST_DEPTH: usize = 100;
const FORM: &str = "a workflow must start with \
    `export const meta = { name: \"…\", description: \"…\" }`";

/// The first statement, apart from imports and erased types.
fn first<'a>(program: &'a Program) -> Option<&'a Statement<'a>> {
    let mut statements = program.body.iter();
    statements
        .find(|it| !matches!(it, Statement::ImportDeclaration(_) | Statement::EmptyStatement(_)))
}

/// The statement that declares `meta`, in a workflow that `extract` accepts.
pub fn statement(program: &Program) -> Option<Span> {
    first(program).map(GetSpan::span)
}

pub fn extract(program: &Program) -> Result<Value, Problem> {
    let (init, object) = initializer(program)?;
    let value = literal(init, 1)?;
    check_fields(object)?;
    Ok(value)
}

/// The offset of the key at `path`. If it is missing, the offset of the deepest key on that path.
pub fn locate(program: &Program, path: &[String]) -> Option<u32> {
    let (mut object, mut offset) = (initializer(program).ok()?.1, None);
    for key in path {
        let Some(property) = property(object, key) else { break };
        offset = Some(property.span.start);
        let Expression::ObjectExpression(inner) = property.value.without_parentheses() else {
            break;
        };
        object = inner;
    }
    offset
}

fn initializer<'a>(
    program: &'a Program,
) -> Result<(&'a Expression<'a>, &'a ObjectExpression<'a>), Problem> {
    let first = first(program);
    let wrong_form = || Problem::new(first.map_or(0, |statement| statement.span().start), FORM);
    let Some(Statement::ExportDeclaration(export)) = first else { return Err(wrong_form()) };
    let Declaration::VariableDeclaration(variables) = &export.declaration else {
        return Err(wrong_form());
    };
    let [declarator] = variables.declarations.as_slice() else { return Err(wrong_form()) };
    let is_meta = declarator.id.get_identifier_name().is_some_and(|name| name == "meta");
    let init = declarator.init.as_ref().filter(|_| is_meta).ok_or_else(wrong_form)?;
    if variables.kind != VariableDeclarationKind::Const {
        return Err(wrong_form());
    }
    match init.without_parentheses() {
        Expression::ObjectExpression(object) => Ok((init, object)),
        _ if init.span().source_text(program.source_text).starts_with('{') => {
            let message = "meta must be a plain literal, but the code after it continues it. Is a `;` missing?";
            Err(Problem::new(init.span().start, message))
        }
        _ => Err(wrong_form()),
    }
}

fn literal(expression: &Expression, depth: usize) -> Result<Value, Problem> {
    let refuse = |span: Span, what: &str| {
        Problem::new(span.start, format!("meta must be a plain literal, so it cannot hold {what}"))
    };
    let span = expression.span();
    if depth > MOST_DEPTH {
        return Err(refuse(span, "more than 100 levels"));
    }
    if let Some(text) = string(expression) {
        return Ok(json!(text));
    }
    match expression.without_parentheses() {
        Expression::NullLiteral(_) => Ok(Value::Null),
        Expression::BooleanLiteral(flag) => Ok(json!(flag.value)),
        Expression::NumericLiteral(number) => Ok(number_value(number.value)),
        Expression::UnaryExpression(unary) => match (&unary.operator, &unary.argument) {
            (UnaryOperator::UnaryNegation, Expression::NumericLiteral(n)) => {
                Ok(number_value(-n.value))
            }
            _ => Err(refuse(span, "an operator")),
        },
        Expression::ArrayExpression(array) => {
            let items = array.elements.iter().map(|element| match element.as_expression() {
                Some(item) => literal(item, depth + 1),
                None => Err(refuse(element.span(), "a spread or an array hole")),
            });
            items.collect()
        }
        Expression::ObjectExpression(object) => {
            let mut fields = Map::new();
            for entry in &object.properties {
                let ObjectPropertyKind::ObjectProperty(property) = entry else {
                    return Err(refuse(entry.span(), "a spread"));
                };
                if property.method || property.kind != PropertyKind::Init {
                    return Err(refuse(property.span, "a method"));
                }
                let key = property.key.static_name().filter(|_| !property.computed);
                let key = key.ok_or_else(|| refuse(property.span, "a computed key"))?;
                if ["__proto__", "constructor", "prototype"].contains(&&*key) {
                    return Err(refuse(property.span, &format!("the key `{key}`")));
                }
                fields.insert(key.into_owned(), literal(&property.value, depth + 1)?);
            }
            Ok(Value::Object(fields))
        }
        Expression::TemplateLiteral(_) => Err(refuse(span, "a template with `${}`")),
        Expression::Identifier(name) => Err(refuse(span, &format!("the variable `{}`", name.name))),
        Expression::CallExpression(_) => Err(refuse(span, "a call")),
        Expression::BinaryExpression(_) => Err(refuse(span, "an operator")),
        _ => Err(refuse(span, "this expression")),
    }
}

/// A whole number is written with no fraction, as in JavaScript.
fn number_value(number: f64) -> Value {
    if number as i64 as f64 == number { json!(number as i64) } else { json!(number) }
}

fn check_fields(meta: &ObjectExpression) -> Result<(), Problem> {
    require_text(meta, "meta", "name")?;
    require_text(meta, "meta", "description")?;
    allow_models(meta, "meta")?;
    let Some(phases) = field(meta, "phases") else { return Ok(()) };
    let wrong_phases = |span: Span| {
        Problem::new(
            span.start,
            "meta.phases must be an array of objects such as { title: \"Plan\" }",
        )
    };
    let Expression::ArrayExpression(phases) = phases else {
        return Err(wrong_phases(phases.span()));
    };
    for (index, element) in phases.elements.iter().enumerate() {
        let Some(Expression::ObjectExpression(phase)) = element.as_expression() else {
            return Err(wrong_phases(element.span()));
        };
        let path = format!("meta.phases[{index}]");
        require_text(phase, &path, "title")?;
        allow_models(phase, &path)?;
    }
    Ok(())
}

fn require_text(object: &ObjectExpression, path: &str, key: &str) -> Result<(), Problem> {
    let value = field(object, key);
    if value.and_then(string).is_some_and(|text| !text.trim().is_empty()) {
        return Ok(());
    }
    let span = value.map_or(object.span, GetSpan::span);
    Err(Problem::new(span.start, format!("{path}.{key} must be a string that is not blank")))
}

fn allow_models(object: &ObjectExpression, path: &str) -> Result<(), Problem> {
    match field(object, "model") {
        None | Some(Expression::NullLiteral(_)) => Ok(()),
        Some(Expression::ArrayExpression(list)) => {
            let mut specs = list.elements.iter().map(|spec| spec.as_expression().and_then(string));
            match !list.elements.is_empty()
                && specs.all(|spec| spec.is_some_and(|s| !s.trim().is_empty()))
            {
                true => Ok(()),
                false => {
                    let problem = format!("{path}.model must list strings that are not blank");
                    Err(Problem::new(list.span.start, problem))
                }
            }
        }
        Some(_) => require_text(object, path, "model"),
    }
}

fn field<'a>(object: &'a ObjectExpression, key: &str) -> Option<&'a Expression<'a>> {
    Some(property(object, key)?.value.without_parentheses())
}

fn property<'a>(object: &'a ObjectExpression, key: &str) -> Option<&'a ObjectProperty<'a>> {
    let mut properties = object.properties.iter().filter_map(ObjectPropertyKind::as_property);
    properties.rfind(|property| property.key.is_specific_static_name(key))
}

fn string<'a>(expression: &'a Expression) -> Option<&'a str> {
    match expression.without_parentheses() {
        Expression::StringLiteral(text) => Some(text.value.as_str()),
        Expression::TemplateLiteral(template) => template.single_quasi().map(|text| text.as_str()),
        _ => None,
    }
}
