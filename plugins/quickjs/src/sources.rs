//! The sources that the realm has compiled, so that a place in any of them can be named.

use std::cell::RefCell;
use std::collections::BTreeMap;

use agentprism_plugin_api::script_runtime::Position;
use rquickjs::context::EvalOptions;
use rquickjs::{Ctx, FromJs, Function, Value};

use crate::source::{Program, innermost_frame};

thread_local! {
    static PROGRAMS: RefCell<BTreeMap<u32, Program>> = const { RefCell::new(BTreeMap::new()) };
}

pub fn compile<'js>(ctx: &Ctx<'js>, program: Program) -> rquickjs::Result<Function<'js>> {
    evaluate(ctx, program, false)
}

/// A cell is not strict, and gives a promise of `{value}`.
pub fn evaluate<'js, T: FromJs<'js>>(
    ctx: &Ctx<'js>,
    program: Program,
    is_cell: bool,
) -> rquickjs::Result<T> {
    let mut options = EvalOptions::default();
    (options.strict, options.promise) = (!is_cell, is_cell);
    options.filename = Some(program.file_name());
    let code = program.code().to_owned();
    PROGRAMS.with_borrow_mut(|programs| programs.insert(program.number, program));
    ctx.eval_with_options(code, options)
}

pub fn locate(stack: &str) -> Option<Position> {
    let (source, line, column) = innermost_frame(stack)?;
    PROGRAMS.with_borrow(|programs| programs.get(&source)?.locate(line, column))
}

/// Takes a `Place` of `js/types.d.ts`.
pub fn resolve(place: &Value) -> Option<Position> {
    let Some(mark) = place.as_array() else { return locate(&place.as_string()?.to_string().ok()?) };
    let (source, offset): (u32, usize) = (mark.get(0).ok()?, mark.get(1).ok()?);
    PROGRAMS.with_borrow(|programs| Some(programs.get(&source)?.position(offset)))
}
