//! The script runtime: JavaScript on QuickJS.
//!
//! `parse` checks a workflow and turns it into a function, `realm` runs that function, and the
//! modules in `js/` are the globals that it sees.

mod bridge;
mod meta;
mod parse;
mod realm;
mod rules;
mod source;
mod sources;

use std::cell::OnceCell;

use agentprism_plugin_api::script_runtime::{
    Budget, Completion, Effect, Failure, Fault, ScriptRuntime, Workflow,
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
        REALM.with(|realm| {
            realm.get().expect("a workflow has started").settle(request, outcome, budget)
        })
    }
}

agentprism_plugin_api::export_script_runtime!(QuickJs);

/// QuickJS's one import. The clock stands still, so that nothing can depend on it.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn __rquickjs_host_now_us() -> f64 {
    0.0
}
