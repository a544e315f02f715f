//! The sources that the host has linked, and the check that each name that is imported exists.

use std::cell::RefCell;
use std::collections::BTreeMap;

use agentprism_plugin_api::script_runtime::Fault;
use agentprism_plugin_api::script_runtime::modules::{Language, Source};

use crate::linkage::{Binding, Import, ImportKind};
use crate::parse::{self, Role, Unit};
use crate::source::Program;

const MOST_LISTED: usize = 20;

thread_local! {
    /// Each source by its number, with the number of the source that each of its imports names.
    static LINKED: RefCell<BTreeMap<u32, (Source, Vec<u32>)>> = const { RefCell::new(BTreeMap::new()) };
}

pub fn link(source: Source, targets: Vec<u32>) {
    LINKED.with_borrow_mut(|linked| linked.insert(source.number, (source, targets)));
}

/// Translates a workflow, given its text, or else a linked file that a workflow imports.
pub fn translate(number: u32, workflow: Option<&str>) -> Result<Unit, Fault> {
    LINKED.with_borrow(|linked| {
        let (language, text, targets) = match linked.get(&number) {
            Some((source, targets)) => (source.language, &*source.text, &targets[..]),
            None => (Language::Javascript, "", &[][..]),
        };
        let role = if workflow.is_some() { Role::Workflow } else { Role::Imported };
        parse::unit(number, workflow.unwrap_or(text), language, role, targets)
    })
}

/// For each exported name, the source that declares it and its name there. A name that two
/// `export *` statements give differently has neither.
type Exports = BTreeMap<String, Option<(u32, String)>>;

#[derive(Default)]
pub struct Checker {
    exports: BTreeMap<u32, Exports>,
    /// The program of every unit that was checked.
    pub programs: Vec<Program>,
}

impl Checker {
    /// Checks a unit and all that it imports.
    pub fn check(&mut self, unit: Unit) -> Result<(), Fault> {
        let Unit { program, linkage, targets, exported_types, .. } = unit;
        let own = |name: &String| Some((program.number, name.clone()));
        let mut named = Exports::from_iter(exported_types.iter().map(|it| (it.clone(), own(it))));
        named.extend(linkage.exports.iter().map(|(name, variable)| (name.clone(), own(variable))));
        let mut starred = Exports::new();
        for (import, target) in linkage.imports.iter().zip(targets) {
            if !self.exports.contains_key(&target) {
                self.check(translate(target, None)?)?;
            }
            let offered = &self.exports[&target];
            for binding in &import.bindings {
                let origin = origin_of(binding, import, target, offered).map_err(|message| {
                    let at = Some(program.position(binding.offset as usize));
                    Fault { code: None, message, at }
                })?;
                if import.kind == ImportKind::Reexport {
                    named.insert(binding.name.clone(), Some(origin));
                }
            }
            if import.kind == ImportKind::ReexportAll {
                for (name, origin) in offered.iter().filter(|(name, _)| *name != "default") {
                    let known = starred.entry(name.clone()).or_insert(origin.clone());
                    known.take_if(|known| Some(&*known) != origin.as_ref());
                }
            }
        }
        starred.extend(named);
        self.exports.insert(program.number, starred);
        self.programs.push(program);
        Ok(())
    }
}

fn origin_of(
    binding: &Binding,
    import: &Import,
    target: u32,
    offered: &Exports,
) -> Result<(u32, String), String> {
    let Some(name) = &binding.original else { return Ok((target, "*".to_owned())) };
    let file = &import.specifier;
    match offered.get(name) {
        Some(Some(origin)) => Ok(origin.clone()),
        Some(None) => Err(format!("\"{file}\" gets `{name}` from more than one `export *`")),
        None if offered.is_empty() => Err(format!("\"{file}\" exports nothing, so no `{name}`")),
        None => {
            let names: Vec<_> = offered.keys().take(MOST_LISTED).map(String::as_str).collect();
            Err(format!("\"{file}\" does not export `{name}`. It exports {}", names.join(", ")))
        }
    }
}
