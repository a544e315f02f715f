//! Checks that the top-level modules of a crate do not import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use walkdir::WalkDir;

use crate::workspace::root;

/// The crates of `host/` that are checked.
const CHECKED: [&str; 3] = ["agents", "calls", "core"];

/// For each top-level module, the others that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// Takes each file's path below `src/`, and its text.
fn imports(files: &[(String, String)]) -> Imports {
    let (mut imports, mut exporters) = (Imports::new(), BTreeMap::new());
    for (path, text) in files {
        let tokens: TokenStream = text.parse().unwrap();
        let mut modules: Vec<_> = path.trim_end_matches(".rs").split('/').collect();
        modules.pop_if(|last| *last == "mod");
        match modules[..] {
            ["lib" | "main"] => exporters.extend(reexports(tokens)),
            _ => {
                from_root(tokens, modules.len(), imports.entry(modules[0].to_owned()).or_default())
            }
        }
    }
    for (module, named) in &mut imports {
        *named = named.iter().map(|name| exporters.get(name).unwrap_or(name).clone()).collect();
        named.remove(module);
    }
    imports
}

/// Adds each name that follows `crate::`, or enough `super::` to reach the root from `depth`.
fn from_root(tokens: TokenStream, depth: usize, names: &mut BTreeSet<String>) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    for (at, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = at >= 2 && is(&tokens[at - 2], "mod");
            from_root(group.stream(), depth + usize::from(is_module), names);
        }
        let steps = |word, count| {
            let path = tokens.get(at..at + 3 * count)?;
            let is_step = |step: &[TokenTree]| is(&step[0], word) && is(&step[1], ":");
            path.chunks(3).all(is_step).then(|| tokens.get(at + 3 * count))?
        };
        match steps("crate", 1).or_else(|| steps("super", depth)) {
            Some(TokenTree::Group(list)) if list.delimiter() == Delimiter::Brace => {
                let list: Vec<_> = list.stream().into_iter().collect();
                let firsts = list.split(|token| is(token, ",")).filter_map(<[_]>::first);
                names.extend(firsts.map(ToString::to_string));
            }
            name => names.extend(name.map(ToString::to_string)),
        }
    }
}

/// Each type or constant that the root takes from a module with `use`, and that module.
fn reexports(tokens: TokenStream) -> Vec<(String, String)> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut found = Vec::new();
    for item in tokens.split(|token| is(token, ";")) {
        let path = item.iter().skip_while(|token| !is(token, "use"));
        let path = path.map(ToString::to_string).collect::<Vec<_>>().join(" ");
        let words = path.split(|c: char| !c.is_alphanumeric() && c != '_');
        let mut words = words.filter(|word| !["", "use", "crate", "self"].contains(word));
        if let Some(module) = words.next() {
            let items = words.filter(|word| word.starts_with(char::is_uppercase));
            found.extend(items.map(|name| (name.to_owned(), module.to_owned())));
        }
    }
    found
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// One circle, with its first module again at the end.
fn circle(mut imports: Imports) -> Option<Vec<String>> {
    // A module that imports none of those that are left is in no circle.
    let is_leaf = |named: &BTreeSet<_>, all: &Imports| !named.iter().any(|n| all.contains_key(n));
    while let Some((leaf, _)) = imports.iter().find(|(_, named)| is_leaf(named, &imports)) {
        imports.remove(&leaf.clone());
    }
    let mut path = vec![imports.keys().next()?];
    loop {
        let next = imports[*path.last()?].iter().find(|name| imports.contains_key(*name))?;
        let start = path.iter().position(|seen| *seen == next);
        path.push(next);
        if let Some(start) = start {
            return Some(path.drain(start..).cloned().collect());
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for name in CHECKED {
        let source = root().unwrap().join("host").join(name).join("src");
        let paths = WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path());
        let files =
            paths.filter(|path| path.extension().is_some_and(|it| it == "rs")).map(|path| {
                let text = std::fs::read_to_string(&path).unwrap();
                (path.strip_prefix(&source).unwrap().display().to_string(), text)
            });
        let imports = imports(&files.collect::<Vec<_>>());
        assert!(imports.values().any(|named| !named.is_empty()), "{name} has no imports");
        assert_eq!(circle(imports).map(|circle| circle.join(" -> ")), None, "in {name}");
    }
}

#[test]
fn a_circle_is_found_however_an_import_is_written() {
    for (path, text, is_circle) in [
        ("b.rs", "use crate::a::A;", true),
        ("b.rs", "use crate::{c, a::{A, self}};", true),
        ("b.rs", "use crate::A;", true),
        ("b.rs", "fn f() { println!(\"{}\", crate::a::f()) }", true),
        ("b/mod.rs", "use super::a;", true),
        ("b/inner.rs", "use super::super::a;", true),
        ("b/inner.rs", "use super::a;", false),
        ("b.rs", "mod tests { use super::a; }", false),
        ("b.rs", "/// See [`crate::a`].\npub(crate) use crate::b::c;", false),
    ] {
        let files = [("lib.rs", "mod a; pub use a::A;"), ("a.rs", "use crate::b;"), (path, text)];
        let found = circle(imports(&files.map(|(path, text)| (path.into(), text.into()))));
        assert_eq!(found.map(|circle| circle.concat()), is_circle.then(|| "aba".into()), "{text}");
    }
}
