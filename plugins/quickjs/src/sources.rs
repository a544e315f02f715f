//! The sources that the realm has compiled, so that a place in any of them can be named.

use std::cell::RefCell;
use std::collections::BTreeMap;

use agentprism_plugin_api::script_runtime::Position;
use rquickjs::context::EvalOptions;
use rquickjs::{Ctx, FromJs, Object, Value};

use crate::parse;
use crate::source::{Program, innermost_frame};

thread_local! {
    static PROGRAMS: RefCell<BTreeMap<u32, Program>> = const { RefCell::new(BTreeMap::new()) };
}

/// Gives the `Unit` of `js/types.d.ts`.
pub fn compile<'js>(ctx: &Ctx<'js>, program: Program) -> rquickjs::Result<Object<'js>> {
    evaluate(ctx, program, false)
}

/// A cell gives a promise of `{value}`. No code is strict unless it says so itself.
pub fn evaluate<'js, T: FromJs<'js>>(
    ctx: &Ctx<'js>,
    program: Program,
    is_cell: bool,
) -> rquickjs::Result<T> {
    let mut options = EvalOptions::default();
    (options.strict, options.promise) = (false, is_cell);
    options.filename = Some(program.file_name());
    let code = program.code().to_owned();
    PROGRAMS.with_borrow_mut(|programs| programs.insert(program.number, program));
    ctx.eval_with_options(code, options)
}

/// The position of the innermost frame of a stack trace that is not the library's.
pub fn locate(stack: &str) -> Option<Position> {
    at_frame(stack, |program, offset| Some(program.position(offset)))
}

/// Calls `read` with the program of that frame, and the frame's offset in the author's text.
pub fn at_frame<T>(stack: &str, read: impl FnOnce(&Program, usize) -> Option<T>) -> Option<T> {
    let (source, line, column) = innermost_frame(stack)?;
    PROGRAMS.with_borrow(|programs| {
        let program = programs.get(&source)?;
        read(program, program.offset_of(line, column)?)
    })
}

pub fn locate_bad_regex(number: u32) -> Option<Position> {
    PROGRAMS.with_borrow(|all| parse::locate_bad_regex(number, all.get(&number)?.source()))
}

/// Takes a `Place` of `js/types.d.ts`.
pub fn resolve(place: &Value) -> Option<Position> {
    let Some(mark) = place.as_array() else { return locate(&place.as_string()?.to_string().ok()?) };
    let (source, offset): (u32, usize) = (mark.get(0).ok()?, mark.get(1).ok()?);
    PROGRAMS.with_borrow(|programs| Some(programs.get(&source)?.position(offset)))
}
