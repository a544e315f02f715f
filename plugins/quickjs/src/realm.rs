//! One QuickJS context, with its library.
//!
//! Limits are the host's to enforce, by ending the instance: it caps linear memory, which holds
//! both the heap and the effects not yet handed over, and it says when time is up. So a script
//! has no "out of memory" or "interrupted" exception that it could catch.

use std::cell::RefCell;

use agentprism_plugin_api::script_runtime::{
    Budget, Effect, Failure, Fault, Workflow, halt, overdue,
};
use rquickjs::context::intrinsic;
use rquickjs::function::IntoArgs;
use rquickjs::{Context, Ctx, Exception, Function, Module, Object, Persistent, Runtime, Value};

use crate::bridge::{emit, host_object, take_effects};
use crate::source::Program;
use crate::sources;

/// About 4,000 calls deep. `build.rs` and the host's WebAssembly stack are sized to match.
const STACK_BYTES: usize = 1 << 20;

const NO_BUDGET: Budget = Budget { total: None, spent: 0 };

type Modules = [(&'static str, &'static str)];

/// Each module follows those that it imports.
const LIBRARY: &Modules = &[
    ("json.js", include_str!("../js/json.js")),
    ("faults.js", include_str!("../js/faults.js")),
    ("requests.js", include_str!("../js/requests.js")),
    ("turns.js", include_str!("../js/turns.js")),
    ("worktrees.js", include_str!("../js/worktrees.js")),
    ("combinators.js", include_str!("../js/combinators.js")),
    ("collation.js", include_str!("../js/collation.js")),
    ("numbers.js", include_str!("../js/numbers.js")),
    ("dates.js", include_str!("../js/dates.js")),
    ("locales.js", include_str!("../js/locales.js")),
    ("helpers.js", include_str!("../js/helpers.js")),
    ("timers.js", include_str!("../js/timers.js")),
];
/// The last module here, and in `WORKSPACE`, exports `install`.
const WORKFLOW: &Modules = &[
    ("determinism.js", include_str!("../js/determinism.js")),
    ("modules.js", include_str!("../js/modules.js")),
    ("calls.js", include_str!("../js/calls.js")),
    ("workflow.js", include_str!("../js/workflow.js")),
];
const WORKSPACE: &Modules = &[
    ("render.js", include_str!("../js/render.js")),
    ("cells.js", include_str!("../js/cells.js")),
    ("handles.js", include_str!("../js/handles.js")),
    ("bindings.js", include_str!("../js/bindings.js")),
    ("repl.js", include_str!("../js/repl.js")),
];

/// Everything but `performance`, `WeakRef` and `FinalizationRegistry`, which vary between runs.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

thread_local! {
    /// The object that `install` returned.
    static ENTRY_POINTS: RefCell<Option<Persistent<Object<'static>>>> = const { RefCell::new(None) };
}

pub struct Realm {
    context: Context,
}

impl Realm {
    pub fn new() -> Self {
        let runtime = Runtime::new().expect("memory for a runtime");
        runtime.set_max_stack_size(STACK_BYTES);
        let context = Context::custom::<Intrinsics>(&runtime).expect("memory for a context");
        let realm = Self { context };
        runtime.set_interrupt_handler(Some(Box::new(realm.watchdog())));
        runtime.set_host_promise_rejection_tracker(Some(Box::new(
            |ctx, promise, reason, handled| {
                // With no stack left this fails, and the overflow itself is the error to report.
                let _ = enter(&ctx, "track", (promise, reason, handled)).map_err(|_| ctx.catch());
            },
        )));
        realm
    }

    fn watchdog(&self) -> impl FnMut() -> bool + use<> {
        let context = self.context.as_raw();
        move || {
            if overdue() {
                #[allow(unsafe_code)]
                // SAFETY: QuickJS calls this while it runs code of that context, on the one thread.
                let ctx = unsafe { Ctx::from_raw(context) };
                let stack = Exception::from_message(ctx, "").ok().and_then(|error| error.stack());
                halt(stack.and_then(|stack| sources::locate(&stack)));
            }
            false
        }
    }

    pub fn check(&self, program: Program) -> Result<(), Fault> {
        self.context
            .with(|ctx| sources::compile(&ctx, program).map(drop).map_err(|e| fault(&ctx, &e)))
    }

    pub fn start(&self, program: Program, workflow: Workflow) -> Result<Vec<Effect>, Fault> {
        self.context.with(|ctx| {
            let body = sources::compile(&ctx, program).map_err(|error| fault(&ctx, &error))?;
            let Workflow { args, cwd, dialect, budget, .. } = workflow;
            let installed = host_object(&ctx)
                .and_then(|host| install(&ctx, WORKFLOW, (host, args, cwd, dialect)));
            installed.map_err(|error| fault(&ctx, &error))?;
            Ok(run_until_idle(&ctx, budget, || enter(&ctx, "run", (body,))))
        })
    }

    pub fn open(&self) {
        self.context.with(|ctx| {
            let installed = host_object(&ctx).and_then(|host| install(&ctx, WORKSPACE, (host,)));
            installed.expect("the library loads")
        })
    }

    pub fn evaluate(&self, cell: Program) -> Vec<Effect> {
        self.context.with(|ctx| {
            run_until_idle(&ctx, NO_BUDGET, || {
                let number = cell.number;
                enter(&ctx, "begin", (number,))?;
                match sources::evaluate::<Value>(&ctx, cell, true) {
                    Ok(promise) => enter(&ctx, "follow", (number, promise)),
                    Err(_) => enter(&ctx, "refuse", (number, ctx.catch())),
                }
            })
        })
    }

    /// Calls a workspace's `interrupt` or `abandon`.
    pub fn end_cells(&self, how: &str, request: Option<u32>) -> Vec<Effect> {
        self.context.with(|ctx| run_until_idle(&ctx, NO_BUDGET, || enter(&ctx, how, (request,))))
    }

    pub fn settle(
        &self,
        request: u32,
        outcome: Result<String, Failure>,
        budget: Budget,
    ) -> Vec<Effect> {
        self.context.with(|ctx| {
            run_until_idle(&ctx, budget, || match outcome {
                Ok(json) => enter(&ctx, "resolve", (request, json)),
                Err(Failure { code, message, recoverable, agent_label, details }) => enter(
                    &ctx,
                    "reject",
                    (request, code, message, recoverable, agent_label, details),
                ),
            })
        })
    }
}

fn install<'js>(ctx: &Ctx<'js>, own: &Modules, setup: impl IntoArgs<'js>) -> rquickjs::Result<()> {
    let modules =
        LIBRARY.iter().chain(own).map(|&(name, source)| Module::declare(ctx.clone(), name, source));
    let (main, loaded) =
        modules.collect::<Result<Vec<_>, _>>()?.pop().expect("a main module").eval()?;
    loaded.finish::<()>()?;
    let entry_points: Object = main.get::<_, Function>("install")?.call(setup)?;
    crate::web::install(ctx)?;
    ENTRY_POINTS.set(Some(Persistent::save(ctx, entry_points)));
    Ok(())
}

fn run_until_idle(
    ctx: &Ctx,
    budget: Budget,
    begin: impl FnOnce() -> rquickjs::Result<()>,
) -> Vec<Effect> {
    let run = || {
        enter(ctx, "account", (budget.spent as f64, budget.total.map(|total| total as f64)))?;
        begin()?;
        while let Err(error) = ctx.drain_jobs() {
            enter(ctx, "uncaught", (error.into_value(ctx),))?;
        }
        enter(ctx, "idle", ())
    };
    if let Err(error) = run() {
        emit(Effect::Unhandled(fault(ctx, &error)));
    }
    take_effects()
}

/// Describes an exception that the JavaScript library could not handle itself.
fn fault(ctx: &Ctx, error: &rquickjs::Error) -> Fault {
    let Some(exception) = ctx.catch().into_exception() else {
        return Fault { code: None, message: error.to_string(), at: None };
    };
    let name = exception.get::<_, String>("name").unwrap_or_default();
    Fault {
        code: None,
        message: format!("{name}: {}", exception.message().unwrap_or_default()),
        at: exception.stack().and_then(|stack| sources::locate(&stack)),
    }
}

/// Calls one of the library's `EntryPoints`.
fn enter<'js>(ctx: &Ctx<'js>, name: &str, args: impl IntoArgs<'js>) -> rquickjs::Result<()> {
    let Some(entry_points) = ENTRY_POINTS.with_borrow(Clone::clone) else { return Ok(()) };
    entry_points.restore(ctx)?.get::<_, Function>(name)?.call(args)
}
