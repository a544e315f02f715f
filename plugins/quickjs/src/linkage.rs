//! Reads a source's `import` and `export` statements, and takes them out of its code.
//!
//! A child workflow has its own `agent`, `args` and so on, and the files that it imports must see
//! those. So a source does not become a QuickJS module, which would run once for the whole realm,
//! but a function that `js/modules.js` calls for each workflow.

use std::collections::BTreeSet;

use oxc_ast::ast::*;
use oxc_span::GetSpan;
use serde_json::{Value, json};

use crate::source::{Problem, blank};

/// The variable that holds a default export with no name of its own.
const DEFAULT: &str = "__default";

#[derive(Default)]
pub struct Linkage {
    pub imports: Vec<Import>,
    /// Each exported name, and the variable that it stands for.
    pub exports: Vec<(String, String)>,
    /// Text for the code, each piece with its offset.
    pub insertions: Vec<(u32, String)>,
}

/// One `import` or `export … from` statement.
pub struct Import {
    pub specifier: String,
    pub offset: u32,
    pub kind: ImportKind,
    pub bindings: Vec<Binding>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ImportKind {
    /// The bindings become variables.
    Use,
    /// The bindings become exports.
    Reexport,
    /// `export * from`, which has no bindings.
    ReexportAll,
}

pub struct Binding {
    pub name: String,
    /// The other file's name for it. With none, it is that file's whole namespace.
    pub original: Option<String>,
    pub offset: u32,
}

impl Binding {
    fn new(name: &str, original: Option<&str>, span: Span) -> Self {
        Self { name: name.to_owned(), original: original.map(str::to_owned), offset: span.start }
    }

    fn of_import(specifier: &ImportDeclarationSpecifier) -> Self {
        let original = match specifier {
            ImportDeclarationSpecifier::ImportSpecifier(it) => Some(it.imported.name().as_str()),
            ImportDeclarationSpecifier::ImportDefaultSpecifier(_) => Some("default"),
            ImportDeclarationSpecifier::ImportNamespaceSpecifier(_) => None,
        };
        Self::new(&specifier.local().name, original, specifier.span())
    }
}

impl Import {
    /// The `Link` of `js/types.d.ts`.
    pub fn to_link(&self, source: u32) -> Value {
        let kind = match self.kind {
            ImportKind::Use => "use",
            ImportKind::Reexport => "reexport",
            ImportKind::ReexportAll => "reexportAll",
        };
        let bindings = self.bindings.iter().map(|it| json!([it.name, it.original]));
        json!({"source": source, "kind": kind, "bindings": Value::from_iter(bindings)})
    }
}

impl Linkage {
    /// Blanks the statements, or their keywords, in `code`, which starts as the tree's own text.
    pub fn take(tree: &Program, code: &mut String) -> Result<Self, Problem> {
        let mut linkage = Self::default();
        for statement in tree.body.iter().filter_map(Statement::as_module_declaration) {
            let start = statement.span().start as usize;
            let kept = linkage.read(statement);
            blank(code, start..kept.unwrap_or(statement.span().end) as usize);
            // Leave a semicolon, because the previous statement may not have one.
            code.replace_range(start..=start, ";");
        }
        linkage.check_names(tree)?;
        Ok(linkage)
    }

    /// Returns where the statement's own code starts, if it has any.
    fn read(&mut self, statement: &ModuleDeclaration) -> Option<u32> {
        match statement {
            ModuleDeclaration::ImportDeclaration(it) => {
                let bindings = it.specifiers.iter().flatten().map(Binding::of_import);
                self.import(&it.source, ImportKind::Use, bindings.collect());
            }
            ModuleDeclaration::ExportFromDeclaration(it) => {
                let binding = |it: &ExportSpecifier| {
                    Binding::new(&it.exported.name(), Some(&it.local.name()), it.span)
                };
                let bindings = it.specifiers.iter().map(binding).collect();
                self.import(&it.source, ImportKind::Reexport, bindings);
            }
            ModuleDeclaration::ExportAllDeclaration(it) => match &it.exported {
                Some(name) => {
                    let binding = Binding::new(&name.name(), None, it.span);
                    self.import(&it.source, ImportKind::Reexport, vec![binding]);
                }
                None => self.import(&it.source, ImportKind::ReexportAll, Vec::new()),
            },
            ModuleDeclaration::ExportNamedDeclaration(it) => {
                let names = it.specifiers.iter().map(|it| (it.exported.name(), it.local.name()));
                self.exports.extend(names.map(|(name, own)| (name.to_string(), own.to_string())));
            }
            ModuleDeclaration::ExportDeclaration(it) => {
                let names = declared_names(&it.declaration).into_iter();
                self.exports.extend(names.map(|name| (name.to_owned(), name.to_owned())));
                return Some(it.declaration.span().start);
            }
            ModuleDeclaration::ExportDefaultDeclaration(it) => {
                let (value, name) = (it.declaration.span(), default_name(it));
                if name.is_none() {
                    self.insertions.push((value.start, format!("const {DEFAULT}=")));
                    self.insertions.push((it.span.end, ";".to_owned()));
                }
                self.exports.push(("default".to_owned(), name.unwrap_or(DEFAULT).to_owned()));
                return Some(value.start);
            }
            ModuleDeclaration::TSExportAssignment(_)
            | ModuleDeclaration::TSNamespaceExportDeclaration(_) => {}
        }
        None
    }

    fn import(&mut self, from: &StringLiteral, kind: ImportKind, bindings: Vec<Binding>) {
        let (specifier, offset) = (from.value.to_string(), from.span.start);
        self.imports.push(Import { specifier, offset, kind, bindings });
    }

    /// Refuses an import that is declared again, and an export that is never declared. QuickJS
    /// would miss the first, because imports live in an outer scope, and would notice the second
    /// only when it is read.
    fn check_names(&self, tree: &Program) -> Result<(), Problem> {
        let mut taken = top_level_names(tree);
        let used = self.imports.iter().filter(|import| import.kind == ImportKind::Use);
        for Binding { name, offset, .. } in used.flat_map(|import| &import.bindings) {
            if !taken.insert(name) {
                let message = format!(
                    "SyntaxError: `{name}` is imported here, and declared again in this file"
                );
                return Err(Problem::new(*offset, message));
            }
        }
        let mut exported = tree.body.iter().flat_map(|statement| match statement {
            Statement::ExportNamedDeclaration(it) => &it.specifiers[..],
            _ => &[],
        });
        exported.find(|it| !taken.contains(it.local.name().as_str())).map_or(Ok(()), |it| {
            let name = it.local.name();
            let message = format!(
                "SyntaxError: this file exports `{name}`, and does not declare it at the top level"
            );
            Err(Problem::new(it.span.start, message))
        })
    }
}

/// The variables, functions and classes that a file declares.
pub fn top_level_names<'a>(tree: &'a Program) -> BTreeSet<&'a str> {
    let declared = tree.body.iter().flat_map(|statement| match statement {
        Statement::ExportDeclaration(it) => declared_names(&it.declaration),
        Statement::ExportDefaultDeclaration(it) => Vec::from_iter(default_name(it)),
        other => other.as_declaration().map(declared_names).unwrap_or_default(),
    });
    declared.collect()
}

fn declared_names<'a>(declaration: &'a Declaration) -> Vec<&'a str> {
    let ids = match declaration {
        Declaration::VariableDeclaration(it) => {
            it.declarations.iter().flat_map(|it| it.id.get_binding_identifiers()).collect()
        }
        Declaration::TSTypeAliasDeclaration(_) | Declaration::TSInterfaceDeclaration(_) => {
            Vec::new()
        }
        other => Vec::from_iter(other.id()),
    };
    ids.into_iter().map(|id| id.name.as_str()).collect()
}

fn default_name<'a>(export: &'a ExportDefaultDeclaration) -> Option<&'a str> {
    let id = match &export.declaration {
        ExportDefaultDeclarationKind::FunctionDeclaration(function) => function.id.as_ref(),
        ExportDefaultDeclarationKind::ClassDeclaration(class) => class.id.as_ref(),
        _ => None,
    };
    id.map(|id| id.name.as_str())
}
