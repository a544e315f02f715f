//! Finds the global names that a step of a REPL has changed.
//!
//! Any code can assign a global, so all of them have to be compared after each step. This is not
//! done in JavaScript, which must make an object for each global to read it without running a getter.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use rquickjs::{Array, Ctx, Value, qjs};

/// Holds a reference to its name and its value, so that neither address can be reused for another.
struct Global {
    name: qjs::JSAtom,
    /// The global's value, or its getter.
    value: qjs::JSValue,
}

thread_local! {
    /// The globals as of the last check, in the order of `Object.keys`.
    static KNOWN: RefCell<Vec<Global>> = const { RefCell::new(Vec::new()) };
}

/// The names that are new, changed or gone since the last call. It may list others too.
pub fn changed_names(ctx: Ctx<'_>) -> rquickjs::Result<Array<'_>> {
    let (globals, raw, mut changed) = (ctx.globals(), ctx.as_raw().as_ptr(), Vec::new());
    let (mut table, mut count) = (null_mut(), 0);
    let flags = (qjs::JS_GPN_STRING_MASK | qjs::JS_GPN_ENUM_ONLY) as _;
    // SAFETY: the context and its global object are alive, and no script runs between these calls. QuickJS
    // gives a table of `count` names, and each reference that it gives is either kept or freed.
    unsafe {
        if qjs::JS_GetOwnPropertyNames(raw, &mut table, &mut count, globals.as_raw(), flags) < 0 {
            return Err(rquickjs::Error::Exception);
        }
        let mut note =
            |name| changed.push(Value::from_raw(ctx.clone(), qjs::JS_AtomToString(raw, name)));
        KNOWN.with_borrow_mut(|known| {
            for place in 0..=count as usize {
                let name = (place < count as usize).then(|| (*table.add(place)).atom);
                // A name has gone, or has moved. All that follow it count as new.
                if known.get(place).is_some_and(|old| Some(old.name) != name) {
                    for old in known.drain(place..) {
                        note(old.name);
                        qjs::JS_FreeAtom(raw, old.name);
                        qjs::JS_FreeValue(raw, old.value);
                    }
                }
                let Some(name) = name else { break };
                let value = peek(raw, globals.as_raw(), name);
                match known.get_mut(place) {
                    Some(old) => {
                        if !is_identical(raw, old.value, value) {
                            note(name);
                        }
                        qjs::JS_FreeValue(raw, std::mem::replace(&mut old.value, value));
                    }
                    None => {
                        note(name);
                        known.push(Global { name: qjs::JS_DupAtom(raw, name), value });
                    }
                }
            }
        });
        qjs::JS_FreePropertyEnum(raw, table, count);
    }
    let names = Array::new(ctx)?;
    changed.into_iter().enumerate().try_for_each(|(place, name)| names.set(place, name))?;
    Ok(names)
}

/// Returns a new reference to the property's getter, or else to its value.
///
/// # Safety
///
/// All three must be alive, and the object must be no proxy.
unsafe fn peek(ctx: *mut qjs::JSContext, object: qjs::JSValue, name: qjs::JSAtom) -> qjs::JSValue {
    let mut found = MaybeUninit::<qjs::JSPropertyDescriptor>::uninit();
    // SAFETY: QuickJS fills the descriptor if it returns 1.
    unsafe {
        if qjs::JS_GetOwnProperty(ctx, found.as_mut_ptr(), object, name) != 1 {
            return qjs::JS_UNDEFINED;
        }
        let found = found.assume_init();
        if found.flags & qjs::JS_PROP_GETSET as i32 == 0 {
            return found.value;
        }
        qjs::JS_FreeValue(ctx, found.setter);
        found.getter
    }
}

/// Compares by reference where it can, because `Object.is` would read through a long string.
///
/// # Safety
///
/// All three arguments must be alive.
unsafe fn is_identical(ctx: *mut qjs::JSContext, one: qjs::JSValue, other: qjs::JSValue) -> bool {
    // SAFETY: a value that has a count of references is a pointer.
    unsafe {
        match (qjs::JS_VALUE_HAS_REF_COUNT(one), qjs::JS_VALUE_HAS_REF_COUNT(other)) {
            (true, true) => qjs::JS_VALUE_GET_PTR(one) == qjs::JS_VALUE_GET_PTR(other),
            (false, false) => qjs::JS_IsSameValue(ctx, one, other),
            _ => false,
        }
    }
}
