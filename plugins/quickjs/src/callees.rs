//! Works out what was called when QuickJS says only "not a function".
//!
//! The error's position is that of the last variable or method that was read before the call, which
//! may be in the call's arguments. So in `f(g(x))` both `g` and `f` are suspects, and in
//! `f(g(x), y)` a position at `x` leaves only `g`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use agentprism_plugin_api::script_runtime::modules::Language;
use oxc_allocator::Allocator;
use oxc_ast::AstKind;
use oxc_ast::ast::Expression;
use oxc_ast_visit::Visit;
use oxc_span::{GetSpan, Span};

use crate::{parse, sources};

const MOST_SHOWN_CHARS: usize = 60;

/// The text of each suspect's callee, the innermost first, and whether the file declares the name
/// that the callee starts with.
type Suspects = Vec<(String, bool)>;

thread_local! {
    /// A cache of the results, keyed by the stack trace's first line.
    static FOUND: RefCell<BTreeMap<String, Option<Suspects>>> = const { RefCell::new(BTreeMap::new()) };
}

pub fn suspects(stack: &str) -> Option<Suspects> {
    // If the first frame is not the script's, a built-in function made the call.
    let frame = stack.lines().next()?;
    // Cache the result, because every slot of a fan-out may fail in the same place, and a search
    // parses the whole file.
    FOUND.with_borrow_mut(|found| {
        found.entry(frame.to_owned()).or_insert_with(|| search(frame)).clone()
    })
}

fn search(frame: &str) -> Option<Suspects> {
    sources::at_frame(frame, |program, offset| {
        let text = parse::javascript(program.source(), Language::Unnamed).ok()?.text;
        let (allocator, mut search) = (Allocator::new(), Search::default());
        // On the first line of its code, QuickJS counts columns from 0.
        search.offset = offset as u32 + u32::from(frame.contains(">:1:"));
        search.visit_program(&parse::syntax_tree(&allocator, &text, false).ok()?);
        let describe = |(_, callee): &(Span, Span)| {
            let shown = shorten(callee.source_text(&text));
            let is_declared = search.declared.contains(shown.split('.').next().unwrap_or_default());
            (shown, is_declared)
        };
        let is_last_read = |(call, _): &&(Span, Span)| call.end <= search.next_name;
        Some(search.calls.iter().rev().filter(is_last_read).map(describe).collect())
    })
}

/// The callee on one line, with only its end if it is long.
fn shorten(callee: &str) -> String {
    let chars: Vec<char> = callee.lines().flat_map(|line| line.trim().chars()).collect();
    match chars.len().checked_sub(MOST_SHOWN_CHARS) {
        Some(start @ 1..) => ['…'].iter().chain(&chars[start..]).collect(),
        _ => chars.into_iter().collect(),
    }
}

struct Search {
    offset: u32,
    /// The calls around the offset in its own function, the outermost first, with their callees.
    calls: Vec<(Span, Span)>,
    /// Where the first name after the offset is read, in the same function.
    next_name: u32,
    /// How deep the walk is in functions that do not hold the offset.
    depth_elsewhere: usize,
    declared: BTreeSet<String>,
}

impl Default for Search {
    fn default() -> Self {
        let (calls, declared) = Default::default();
        Self { offset: 0, calls, next_name: u32::MAX, depth_elsewhere: 0, declared }
    }
}

impl Search {
    fn holds_offset(&self, span: Span) -> bool {
        (span.start..span.end).contains(&self.offset)
    }

    fn note_call(&mut self, call: Span, callee: Span) {
        if self.holds_offset(call) {
            self.calls.push((call, callee));
        }
    }

    fn note_name(&mut self, name: Span) {
        if self.depth_elsewhere == 0 && name.start > self.offset {
            self.next_name = self.next_name.min(name.start);
        }
    }
}

impl<'a> Visit<'a> for Search {
    fn enter_node(&mut self, node: AstKind<'a>) {
        match node {
            _ if node.is_function_like() && self.holds_offset(node.span()) => self.calls.clear(),
            _ if node.is_function_like() => self.depth_elsewhere += 1,
            AstKind::CallExpression(it) => {
                if let Expression::StaticMemberExpression(method) = &it.callee {
                    self.note_name(method.property.span);
                }
                self.note_call(it.span, it.callee.span());
            }
            AstKind::NewExpression(it) => self.note_call(it.span, it.callee.span()),
            AstKind::TaggedTemplateExpression(it) => self.note_call(it.span, it.tag.span()),
            AstKind::IdentifierReference(it) => self.note_name(it.span),
            AstKind::BindingIdentifier(it) => drop(self.declared.insert(it.name.to_string())),
            _ => {}
        }
    }

    fn leave_node(&mut self, node: AstKind<'a>) {
        if node.is_function_like() && !self.holds_offset(node.span()) {
            self.depth_elsewhere -= 1;
        }
    }
}
