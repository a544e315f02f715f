//! The script runtime: JavaScript on QuickJS.
//!
//! `parse` checks a workflow, and each file that it imports, and turns them into functions. `realm`
//! runs those, and the library in `js/` has the globals that they see. `cell` does for a REPL what
//! `parse` does.

mod bridge;
mod callees;
mod cell;
mod globals;
#[cfg(target_arch = "wasm32")]
mod image;
mod linkage;
mod meta;
mod modules;
mod parse;
mod realm;
mod rules;
mod source;
mod sources;
mod typescript;
mod web;

use std::cell::OnceCell;

use agentprism_plugin_api::script_runtime::modules::{Dependency, Modules, Source};
use agentprism_plugin_api::script_runtime::{
    Budget, Completion, Effect, Failure, Fault, Position, ScriptRuntime, Workflow, Workspace, now,
};

use crate::realm::Realm;

thread_local! {
    static REALM: OnceCell<Realm> = const { OnceCell::new() };
}

struct QuickJs;

impl ScriptRuntime for QuickJs {
    fn inspect(source: String) -> Result<String, Fault> {
        let workflow = modules::translate(0, Some(&source))?;
        let (meta, mut checker) = (workflow.meta.to_string(), modules::Checker::default());
        checker.check(workflow)?;
        // QuickJS finds what the parser leaves to it, such as a name declared twice.
        let realm = Realm::new();
        for program in checker.programs {
            let number = program.number;
            realm.check(program).map_err(|fault| Fault {
                at: fault.at.or_else(|| sources::locate_bad_regex(number)),
                ..fault
            })?;
        }
        Ok(meta)
    }

    fn start(workflow: Workflow) -> Vec<Effect> {
        let started = modules::translate(0, Some(&workflow.source)).and_then(|parsed| {
            REALM.with(|realm| realm.get_or_init(Realm::new).start(parsed.program, workflow))
        });
        started.unwrap_or_else(|fault| {
            vec![Effect::Finished(Completion { program: 0, outcome: Err(fault) })]
        })
    }

    fn settle(request: u32, outcome: Result<String, Failure>, budget: Budget) -> Vec<Effect> {
        in_realm(|realm| realm.settle(request, outcome, budget))
    }
}

impl Modules for QuickJs {
    fn dependencies(source: Source) -> Result<Vec<Dependency>, Fault> {
        parse::dependencies(&source)
    }

    fn link(source: Source, targets: Vec<u32>) {
        modules::link(source, targets);
    }

    fn locate_in_meta(workflow: Source, path: Vec<String>) -> Option<Position> {
        parse::locate_in_meta(&workflow, &path)
    }
}

impl Workspace for QuickJs {
    fn open() {
        REALM.with(|realm| realm.get_or_init(Realm::new).open());
    }

    fn evaluate(number: u32, source: String) -> Vec<Effect> {
        match cell::translate(number, &source) {
            Ok(cell) => in_realm(|realm| realm.evaluate(cell)),
            Err(fault) => {
                vec![Effect::Finished(Completion { program: number, outcome: Err(fault) })]
            }
        }
    }

    fn interrupt() -> Vec<Effect> {
        in_realm(|realm| realm.end_cells("interrupt", None))
    }

    fn abandon(request: u32) -> Vec<Effect> {
        in_realm(|realm| realm.end_cells("abandon", Some(request)))
    }
}

fn in_realm(step: impl FnOnce(&Realm) -> Vec<Effect>) -> Vec<Effect> {
    REALM.with(|realm| step(realm.get().expect("a workflow or a workspace has started")))
}

agentprism_plugin_api::export_script_runtime!(QuickJs);
agentprism_plugin_api::export_script_modules!(QuickJs);

/// QuickJS's one import. In a workflow the clock stands still, so that nothing can depend on it.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn __rquickjs_host_now_us() -> f64 {
    now() as f64 * 1000.0
}
