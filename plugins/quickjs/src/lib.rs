//! The script runtime: JavaScript on QuickJS.
//!
//! `parse` checks a workflow and turns it into a function, `realm` runs that function, and the
//! modules in `js/` are the globals that it sees. `cell` does for a REPL what `parse` does.

mod bridge;
mod cell;
mod globals;
#[cfg(target_arch = "wasm32")]
mod image;
mod meta;
mod parse;
mod realm;
mod rules;
mod source;
mod sources;

use std::cell::OnceCell;

use agentprism_plugin_api::script_runtime::{
    Budget, Completion, Effect, Failure, Fault, ScriptRuntime, Workflow, Workspace, now,
};

use crate::realm::Realm;

thread_local! {
    static REALM: OnceCell<Realm> = const { OnceCell::new() };
}

struct QuickJs;

impl ScriptRuntime for QuickJs {
    fn inspect(source: String) -> Result<String, Fault> {
        let workflow = parse::workflow(0, &source)?;
        // QuickJS finds what the parser leaves to it, such as a name declared twice.
        Realm::new().check(workflow.program).map_err(|fault| Fault {
            at: fault.at.or_else(|| parse::locate_bad_regex(&source)),
            ..fault
        })?;
        Ok(workflow.meta.to_string())
    }

    fn start(workflow: Workflow) -> Vec<Effect> {
        let started = parse::workflow(0, &workflow.source).and_then(|parsed| {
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

/// QuickJS's one import. In a workflow the clock stands still, so that nothing can depend on it.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn __rquickjs_host_now_us() -> f64 {
    now() as f64 * 1000.0
}
