//! The functions through which the library reaches the host. Nearly all only queue an effect.

use std::cell::RefCell;

use agentprism_plugin_api::script_runtime::{
    Completion, Effect, Fault, Phase, Request, RequestKind, observe,
};
use rquickjs::convert::List;
use rquickjs::{Ctx, Exception, Function, Object, Value};

use crate::{callees, globals, modules, sources};

thread_local! {
    static EFFECTS: RefCell<Vec<Effect>> = const { RefCell::new(Vec::new()) };
}

pub fn emit(effect: Effect) {
    EFFECTS.with_borrow_mut(|effects| effects.push(effect));
}

pub fn take_effects() -> Vec<Effect> {
    EFFECTS.take()
}

/// The `Host` of `js/types.d.ts`.
pub fn host_object<'js>(ctx: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
    let host = Object::new(ctx.clone())?;
    for (name, kind) in [
        ("agent", RequestKind::Agent),
        ("checkpoint", RequestKind::Checkpoint),
        ("tool", RequestKind::Tool),
        ("control", RequestKind::Control),
        ("timer", RequestKind::Timer),
        ("workflow", RequestKind::Workflow),
    ] {
        let request = move |id: u32, program: u32, input: String, place: Value| {
            emit(Effect::Request(Request {
                id,
                program,
                kind,
                input,
                site: sources::resolve(&place),
            }));
        };
        host.set(name, Function::new(ctx.clone(), request)?)?;
    }
    let phase = |program, title| emit(Effect::Phase(Phase { program, title }));
    host.set("phase", Function::new(ctx.clone(), phase)?)?;
    host.set("log", Function::new(ctx.clone(), |text| emit(Effect::Log(text)))?)?;
    host.set("withdraw", Function::new(ctx.clone(), |id| emit(Effect::Withdraw(id)))?)?;
    host.set("returned", Function::new(ctx.clone(), |json| emit(finished(Ok(json))))?)?;
    host.set("compile", Function::new(ctx.clone(), compile)?)?;
    host.set("observe", Function::new(ctx.clone(), observe)?)?;
    host.set("frames", Function::new(ctx.clone(), frames)?)?;
    host.set("suspectCallees", Function::new(ctx.clone(), suspect_callees)?)?;
    host.set("changedNames", Function::new(ctx.clone(), globals::changed_names)?)?;
    host.set("ended", Function::new(ctx.clone(), cell_ended)?)?;

    type Wrap = fn(Fault) -> Effect;
    let faults: [(&str, Wrap); 3] = [
        ("warning", Effect::Warning),
        ("unhandled", Effect::Unhandled),
        ("threw", |fault| finished(Err(fault))),
    ];
    for (name, effect) in faults {
        let report = move |fault: Object| -> rquickjs::Result<()> {
            let at = fault.get::<_, Vec<Value>>("places")?.iter().find_map(sources::resolve);
            emit(effect(Fault { code: fault.get("code")?, message: fault.get("message")?, at }));
            Ok(())
        };
        host.set(name, Function::new(ctx.clone(), report)?)?;
    }
    Ok(host)
}

/// The host has inspected the text, so parsing it cannot overflow the stack.
fn compile(ctx: Ctx, number: u32, workflow: Option<String>) -> rquickjs::Result<Object> {
    let parsed = modules::translate(number, workflow.as_deref());
    let parsed = parsed.map_err(|fault| Exception::throw_syntax(&ctx, &fault.message))?;
    sources::compile(&ctx, parsed.program)
}

fn suspect_callees(stack: String) -> Vec<List<(String, bool)>> {
    callees::suspects(&stack).into_iter().flatten().map(List).collect()
}

/// The source, line and column of each frame that is not the library's, the innermost first.
fn frames(stack: String) -> Vec<Vec<u32>> {
    stack
        .lines()
        .filter_map(sources::locate)
        .map(|at| vec![at.source, at.line, at.column])
        .collect()
}

fn cell_ended(program: u32, is_value: bool, text: String) {
    let outcome = match is_value {
        true => Ok(Some(serde_json::Value::from(text).to_string())),
        false => Err(Fault { code: None, message: text, at: None }),
    };
    emit(Effect::Finished(Completion { program, outcome }));
}

fn finished(outcome: Result<Option<String>, Fault>) -> Effect {
    Effect::Finished(Completion { program: 0, outcome })
}
