//! The built-ins of the Web that Node has too, such as `URL` and `TextDecoder`.
//!
//! The classes are in `js/web-*.js`, over the algorithms here. Few scripts use them, so a module is
//! compiled only when one of its names is first read.
//!
//! The names belong to a prototype of the global object. So a REPL does not list them as bindings,
//! a script may declare or assign any of them, and deleting its own brings ours back.

use std::cell::RefCell;

use encoding_rs::{CoderResult, DecoderResult, Encoding};
use rquickjs::convert::List;
use rquickjs::object::{Accessor, Property};
use rquickjs::{Ctx, Function, Module, Object, TypedArray, Value, qjs};
use url::{Url, form_urlencoded, quirks};

struct LazyModule {
    file: &'static str,
    source: &'static str,
    /// The keys of what its `install` returns.
    names: &'static [&'static str],
}

const MODULES: &[LazyModule] = &[
    LazyModule {
        file: "web-clone.js",
        source: include_str!("../js/web-clone.js"),
        names: &["structuredClone"],
    },
    LazyModule {
        file: "web-text.js",
        source: include_str!("../js/web-text.js"),
        names: &["TextDecoder", "TextEncoder"],
    },
    LazyModule {
        file: "web-url.js",
        source: include_str!("../js/web-url.js"),
        names: &["URL", "URLSearchParams"],
    },
];

/// Call it after the library's `install`, which in a REPL replaces the global object's prototype.
pub fn install<'js>(ctx: &Ctx<'js>) -> rquickjs::Result<()> {
    let (globals, holder) = (ctx.globals(), Object::new(ctx.clone())?);
    holder.set_prototype(globals.get_prototype().as_ref())?;
    globals.set_prototype(Some(&holder))?;

    // These are added eagerly, because adding them on first use would overwrite a script's own
    // globals.
    #[allow(unsafe_code)]
    // SAFETY: the context is alive.
    if unsafe { qjs::JS_AddIntrinsicAToB(ctx.as_raw().as_ptr()) } < 0 {
        return Err(rquickjs::Error::Exception);
    }
    let dom_exception: Value = globals.get("DOMException")?;
    for name in ["DOMException", "atob", "btoa"] {
        holder.prop(name, variable(globals.get(name)?))?;
        globals.remove(name)?;
    }

    for module in MODULES {
        for &name in module.names {
            let (target, dom_exception) = (holder.clone(), dom_exception.clone());
            let get = move || {
                load(module, &target, dom_exception.clone())?;
                target.get::<_, Value>(name)
            };
            let set = move |ctx: Ctx<'js>, value: Value<'js>| {
                ctx.globals().prop(name, variable(value).enumerable())
            };
            holder.prop(name, Accessor::new(get, set).configurable())?;
        }
    }
    Ok(())
}

fn variable(value: Value) -> Property<Value> {
    Property::from(value).writable().configurable()
}

/// Puts the module's values in place of their accessors.
fn load<'js>(
    module: &LazyModule,
    holder: &Object<'js>,
    dom_exception: Value<'js>,
) -> rquickjs::Result<()> {
    let ctx = holder.ctx();
    // With no top-level `await` the module has run by now, so `finish` runs no job of the script's.
    let (exports, loaded) = Module::declare(ctx.clone(), module.file, module.source)?.eval()?;
    loaded.finish::<()>()?;
    let install: Function = exports.get("install")?;
    let values: Object = install.call((algorithms(ctx, dom_exception)?,))?;
    module.names.iter().try_for_each(|&name| holder.prop(name, variable(values.get(name)?)))
}

/// The `WebAlgorithms` of `js/types.d.ts`.
fn algorithms<'js>(ctx: &Ctx<'js>, dom_exception: Value<'js>) -> rquickjs::Result<Object<'js>> {
    let all = Object::new(ctx.clone())?;
    all.set("DOMException", dom_exception)?;
    all.set("classOf", Function::new(ctx.clone(), class_of)?)?;
    all.set("parseUrl", Function::new(ctx.clone(), parse_url)?)?;
    all.set("changeUrl", Function::new(ctx.clone(), change_url)?)?;
    all.set("parseQuery", Function::new(ctx.clone(), parse_query)?)?;
    all.set("formatQuery", Function::new(ctx.clone(), format_query)?)?;
    all.set("encode", Function::new(ctx.clone(), encode)?)?;
    all.set("encodingName", Function::new(ctx.clone(), encoding_name)?)?;
    all.set("decoder", Function::new(ctx.clone(), decoder)?)?;
    Ok(all)
}

fn class_of<'js>(ctx: Ctx<'js>, object: Object<'js>) -> Value<'js> {
    if object.is_proxy() {
        return Value::new_undefined(ctx);
    }
    let raw = ctx.as_raw().as_ptr();
    #[allow(unsafe_code)]
    // SAFETY: the context and the object are alive. The atom is freed, and the string is kept.
    unsafe {
        let atom =
            qjs::JS_GetClassName(qjs::JS_GetRuntime(raw), qjs::JS_GetClassID(object.as_raw()));
        let name = qjs::JS_AtomToString(raw, atom);
        qjs::JS_FreeAtom(raw, atom);
        Value::from_raw(ctx, name)
    }
}

fn parse_url(ctx: Ctx, input: String, base: Option<String>) -> rquickjs::Result<Option<Object>> {
    let url = match base {
        Some(base) => Url::parse(&base).and_then(|base| base.join(&input)),
        None => Url::parse(&input),
    };
    url.ok().map(|url| url_parts(ctx, &url)).transpose()
}

fn change_url(
    ctx: Ctx,
    href: String,
    part: String,
    value: String,
) -> rquickjs::Result<Option<Object>> {
    let Ok(mut url) = Url::parse(&href) else { return Ok(None) };
    let mut outcome = Ok(());
    match part.as_str() {
        "protocol" => outcome = quirks::set_protocol(&mut url, &value),
        "username" => outcome = quirks::set_username(&mut url, &value),
        "password" => outcome = quirks::set_password(&mut url, &value),
        "host" => outcome = quirks::set_host(&mut url, &value),
        "hostname" => outcome = quirks::set_hostname(&mut url, &value),
        "port" => outcome = quirks::set_port(&mut url, &value),
        "pathname" => quirks::set_pathname(&mut url, &value),
        "search" => quirks::set_search(&mut url, &value),
        "hash" => quirks::set_hash(&mut url, &value),
        _ => outcome = Err(()),
    }
    outcome.ok().map(|()| url_parts(ctx, &url)).transpose()
}

fn url_parts<'js>(ctx: Ctx<'js>, url: &Url) -> rquickjs::Result<Object<'js>> {
    let parts = Object::new(ctx)?;
    for (name, text) in [
        ("href", quirks::href(url)),
        ("origin", &quirks::origin(url)),
        ("protocol", quirks::protocol(url)),
        ("username", quirks::username(url)),
        ("password", quirks::password(url)),
        ("host", quirks::host(url)),
        ("hostname", quirks::hostname(url)),
        ("port", quirks::port(url)),
        ("pathname", quirks::pathname(url)),
        ("search", quirks::search(url)),
        ("hash", quirks::hash(url)),
    ] {
        parts.set(name, text)?;
    }
    Ok(parts)
}

type Pair = List<(String, String)>;

fn parse_query(query: String) -> Vec<Pair> {
    let query = query.strip_prefix('?').unwrap_or(&query);
    form_urlencoded::parse(query.as_bytes()).into_owned().map(List).collect()
}

fn format_query(pairs: Vec<Pair>) -> String {
    let pairs = pairs.into_iter().map(|pair| pair.0);
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

fn encode(
    ctx: Ctx,
    text: String,
    most_bytes: Option<usize>,
) -> rquickjs::Result<List<(TypedArray<u8>, usize)>> {
    let text = &text[..text.floor_char_boundary(most_bytes.unwrap_or(text.len()))];
    Ok(List((TypedArray::new_copy(ctx, text)?, text.encode_utf16().count())))
}

fn encoding_name(label: String) -> Option<String> {
    Some(Encoding::for_label_no_replacement(label.as_bytes())?.name().to_ascii_lowercase())
}

fn decoder<'js>(
    ctx: Ctx<'js>,
    name: String,
    is_fatal: bool,
    keeps_bom: bool,
) -> rquickjs::Result<Function<'js>> {
    let encoding = Encoding::for_label(name.as_bytes()).expect("a name from `encoding_name`");
    let start = move || match keeps_bom {
        true => encoding.new_decoder_without_bom_handling(),
        false => encoding.new_decoder_with_bom_removal(),
    };
    let stream = RefCell::new(None);
    Function::new(ctx, move |chunk: TypedArray<'js, u8>, is_last: bool| {
        #[allow(unsafe_code)]
        // SAFETY: no script runs while the bytes are borrowed, so none can change or detach them.
        let bytes = unsafe { chunk.as_bytes() }.unwrap_or_default();
        // The decoder is put back only if the stream continues, so after the last chunk or an error
        // the next call gets a new one.
        let mut decoder = stream.take().unwrap_or_else(start);
        let room = decoder.max_utf8_buffer_length(bytes.len()).expect("memory for the text");
        let mut text = String::with_capacity(room);
        let is_decoded = if is_fatal {
            let (result, _) =
                decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
            result == DecoderResult::InputEmpty
        } else {
            decoder.decode_to_string(bytes, &mut text, is_last).0 == CoderResult::InputEmpty
        };
        stream.replace((is_decoded && !is_last).then_some(decoder));
        is_decoded.then_some(text)
    })
}
