//! One QuickJS context, and the bridge between its library and the host.
//!
//! Limits are the host's to enforce, by ending the instance: it caps linear memory, which holds
//! both the heap and the effects not yet handed over, and it says when time is up. So a script
//! has no "out of memory" or "interrupted" exception that it could catch.

use std::cell::RefCell;
use std::rc::Rc;

use agentprism_plugin_api::script_runtime::{
    Completion, Effect, Failure, Fault, Position, Request, RequestKind, halt, overdue,
};
use rquickjs::context::{EvalOptions, intrinsic};
use rquickjs::function::IntoArgs;
use rquickjs::{Context, Ctx, Exception, Function, Module, Object, Persistent, Runtime, Value};

use crate::source::{FILE_NAME, Program};

/// About 4,000 calls deep. `build.rs` and the host's WebAssembly stack are sized to match.
const STACK_BYTES: usize = 1 << 20;

/// Each module follows those that it imports.
const LIBRARY: [(&str, &str); 6] = [
    ("json.js", include_str!("../js/json.js")),
    ("faults.js", include_str!("../js/faults.js")),
    ("requests.js", include_str!("../js/requests.js")),
    ("combinators.js", include_str!("../js/combinators.js")),
    ("determinism.js", include_str!("../js/determinism.js")),
    ("workflow.js", include_str!("../js/workflow.js")),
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
    static EFFECTS: RefCell<Vec<Effect>> = const { RefCell::new(Vec::new()) };
    /// The object that `install` in `js/workflow.js` returned.
    static ENTRY_POINTS: RefCell<Option<Persistent<Object<'static>>>> = const { RefCell::new(None) };
}

pub struct Realm {
    context: Context,
    program: Rc<Program>,
}

impl Realm {
    pub fn new(program: Program) -> Self {
        let runtime = Runtime::new().expect("memory for a runtime");
        runtime.set_max_stack_size(STACK_BYTES);
        let context = Context::custom::<Intrinsics>(&runtime).expect("memory for a context");
        let realm = Self { context, program: Rc::new(program) };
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
        let (context, program) = (self.context.as_raw(), self.program.clone());
        move || {
            if overdue() {
                #[allow(unsafe_code)]
                // SAFETY: QuickJS calls this while it runs code of that context, on the one thread.
                let ctx = unsafe { Ctx::from_raw(context) };
                let stack = Exception::from_message(ctx, "").ok().and_then(|error| error.stack());
                halt(stack.and_then(|stack| program.locate(&stack)));
            }
            false
        }
    }

    pub fn compile(&self) -> Result<(), Fault> {
        self.context.with(|ctx| self.function(&ctx).map(drop))
    }

    fn function<'js>(&self, ctx: &Ctx<'js>) -> Result<Function<'js>, Fault> {
        let mut options = EvalOptions::default();
        options.strict = true;
        options.filename = Some(FILE_NAME.to_owned());
        ctx.eval_with_options(self.program.code(), options).map_err(|error| self.fault(ctx, &error))
    }

    pub fn start(&self, args: Option<String>, cwd: String) -> Result<Vec<Effect>, Fault> {
        self.context.with(|ctx| {
            let body = self.function(&ctx)?;
            self.install(&ctx, args, cwd).map_err(|error| self.fault(&ctx, &error))?;
            Ok(self.run_until_idle(&ctx, enter(&ctx, "run", (body,))))
        })
    }

    pub fn settle(&self, request: u32, outcome: Result<String, Failure>) -> Vec<Effect> {
        self.context.with(|ctx| {
            let entered = match outcome {
                Ok(json) => enter(&ctx, "resolve", (request, json)),
                Err(Failure { code, message, recoverable, agent_label }) => {
                    enter(&ctx, "reject", (request, code, message, recoverable, agent_label))
                }
            };
            self.run_until_idle(&ctx, entered)
        })
    }

    fn install(&self, ctx: &Ctx, args: Option<String>, cwd: String) -> rquickjs::Result<()> {
        let modules = LIBRARY.map(|(name, source)| Module::declare(ctx.clone(), name, source));
        let [imported @ .., main] = modules;
        imported.into_iter().try_for_each(|module| module.map(drop))?;
        let (main, loaded) = main?.eval()?;
        loaded.finish::<()>()?;
        let setup = (self.host_object(ctx)?, args, cwd);
        let entry_points: Object = main.get::<_, Function>("install")?.call(setup)?;
        ENTRY_POINTS.set(Some(Persistent::save(ctx, entry_points)));
        Ok(())
    }

    /// The `Host` of `js/types.d.ts`.
    fn host_object<'js>(&self, ctx: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
        let host = Object::new(ctx.clone())?;
        for (name, kind) in [("agent", RequestKind::Agent), ("checkpoint", RequestKind::Checkpoint)]
        {
            let program = self.program.clone();
            let request = move |id: u32, input: String, place: Value| {
                emit(Effect::Request(Request { id, kind, input, site: resolve(&program, &place) }));
            };
            host.set(name, Function::new(ctx.clone(), request)?)?;
        }
        host.set("log", Function::new(ctx.clone(), |text| emit(Effect::Log(text)))?)?;
        host.set("phase", Function::new(ctx.clone(), |title| emit(Effect::Phase(title)))?)?;
        host.set("returned", Function::new(ctx.clone(), |json| emit(finished(Ok(json))))?)?;

        type Wrap = fn(Fault) -> Effect;
        let faults: [(&str, Wrap); 3] = [
            ("warning", Effect::Warning),
            ("unhandled", Effect::Unhandled),
            ("threw", |fault| finished(Err(fault))),
        ];
        for (name, effect) in faults {
            let program = self.program.clone();
            let report = move |fault: Object| -> rquickjs::Result<()> {
                let places: Vec<Value> = fault.get("places")?;
                let at = places.iter().find_map(|place| resolve(&program, place));
                emit(effect(Fault {
                    code: fault.get("code")?,
                    message: fault.get("message")?,
                    at,
                }));
                Ok(())
            };
            host.set(name, Function::new(ctx.clone(), report)?)?;
        }
        Ok(host)
    }

    fn run_until_idle(&self, ctx: &Ctx, entered: rquickjs::Result<()>) -> Vec<Effect> {
        let idle = entered.and_then(|()| {
            while let Err(error) = ctx.drain_jobs() {
                enter(ctx, "uncaught", (error.into_value(ctx),))?;
            }
            enter(ctx, "idle", ())
        });
        if let Err(error) = idle {
            emit(Effect::Unhandled(self.fault(ctx, &error)));
        }
        EFFECTS.take()
    }

    /// Describes an exception that the library could not.
    fn fault(&self, ctx: &Ctx, error: &rquickjs::Error) -> Fault {
        let Some(exception) = ctx.catch().into_exception() else {
            return Fault { code: None, message: error.to_string(), at: None };
        };
        let name = exception.get::<_, String>("name").unwrap_or_default();
        Fault {
            code: None,
            message: format!("{name}: {}", exception.message().unwrap_or_default()),
            at: exception.stack().and_then(|stack| self.program.locate(&stack)),
        }
    }
}

/// Calls one of the library's `EntryPoints`.
fn enter<'js>(ctx: &Ctx<'js>, name: &str, args: impl IntoArgs<'js>) -> rquickjs::Result<()> {
    let Some(entry_points) = ENTRY_POINTS.with_borrow(Clone::clone) else { return Ok(()) };
    entry_points.restore(ctx)?.get::<_, Function>(name)?.call(args)
}

/// A `Place` is a stack trace, or the offset of a marked statement.
fn resolve(program: &Program, place: &Value) -> Option<Position> {
    match place.as_int() {
        Some(offset) => Some(program.position(usize::try_from(offset).ok()?)),
        None => program.locate(&place.as_string()?.to_string().ok()?),
    }
}

fn finished(outcome: Result<Option<String>, Fault>) -> Effect {
    Effect::Finished(Completion { program: 0, outcome })
}

fn emit(effect: Effect) {
    EFFECTS.with_borrow_mut(|effects| effects.push(effect));
}
