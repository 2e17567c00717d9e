//! No two of a crate's top-level modules import each other, directly or by way of others.
//!
//! The source is read as tokens, so a path counts wherever it stands: in a `use`, in an expression,
//! or inside a macro. A name that the crate's root passes on counts as the module that it is from.
//! Modules called `tests` may use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use shim_tests::project_path;

#[test]
fn the_benchmark_has_no_import_circle() {
    assert_no_circle("bench/src");
}

#[test]
fn the_exports_have_no_import_circle() {
    assert_no_circle("src/exports");
}

#[track_caller]
fn assert_no_circle(directory: &str) {
    let imports = imports(&sources_in(&project_path(directory), ""));
    assert!(!imports.is_empty(), "{directory} has no imports at all");
    let circles = circles(&imports);
    assert!(circles.is_empty(), "{directory} has an import circle:\n{}", circles.join("\n"));
}

/// The text of each Rust file, by its path below the crate's root.
type Sources = BTreeMap<String, String>;

/// A module and one that it imports, with a file in which it does so.
type Imports = BTreeMap<(String, String), String>;

/// The segments of a path such as `crate::sys::time`.
type Segments = Vec<String>;

fn sources_in(directory: &Path, prefix: &str) -> Sources {
    let mut sources = Sources::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.path().is_dir() {
            sources.extend(sources_in(&entry.path(), &format!("{name}/")));
        } else if name.ends_with(".rs") {
            sources.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
    sources
}

/// Describes each import that is part of a circle.
fn circles(imports: &Imports) -> Vec<String> {
    let leads_back = |(from, to): &(String, String)| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![to]);
        while let Some(module) = pending.pop() {
            let next = imports.keys().filter(|(user, _)| user == module).map(|(_, used)| used);
            pending.extend(next.filter(|&used| seen.insert(used)));
        }
        seen.contains(from)
    };
    let circular = imports.iter().filter(|(import, _)| leads_back(import));
    circular.map(|((_, to), file)| format!("{file} uses {to}")).collect()
}

fn imports(sources: &Sources) -> Imports {
    let root = sources.get("lib.rs").or(sources.get("main.rs")).expect("a crate has a root");
    let passed_on = names_imported_by(root);
    let mut imports = Imports::new();
    for (file, text) in sources {
        let names = file.trim_end_matches(".rs").trim_end_matches("/mod").split('/');
        let module: Segments = names.map(String::from).collect();
        for path in paths_from_root(&tokens(text.parse().unwrap()), &module) {
            let first = path.first().unwrap_or_else(|| panic!("{file} imports the whole root"));
            let target = passed_on.get(first).unwrap_or(first);
            if *target != module[0] {
                imports.entry((module[0].clone(), target.clone())).or_insert(file.clone());
            }
        }
    }
    imports
}

/// Each name that a `use` brings into the root, and the module that it comes from.
fn names_imported_by(root: &str) -> BTreeMap<String, String> {
    let tokens = tokens(root.parse().unwrap());
    let uses = (0..tokens.len()).filter(|&at| is(&tokens[at], "use"));
    let name_and_module = |path: Segments| {
        let mut segments = path.iter().filter(|&name| name != "crate" && name != "self");
        let (module, name) = (segments.next().unwrap(), segments.next_back());
        assert!(name.is_none_or(|name| name != "*"), "the root hides names behind {module}::*");
        (name.unwrap_or(module).clone(), module.clone())
    };
    uses.flat_map(|at| read_paths(&tokens[at + 1..])).map(name_and_module).collect()
}

/// Finds the paths in `module` that start with `crate` or `super`, and spells them from the root.
fn paths_from_root(code: &[TokenTree], module: &[String]) -> Vec<Segments> {
    let mut found = Vec::new();
    if module.iter().any(|name| name == "tests") {
        return found;
    }
    for (at, token) in code.iter().enumerate() {
        let earlier = |count: usize, text| at >= count && is(&code[at - count], text);
        if let TokenTree::Group(group) = token {
            let mut inside = module.to_vec();
            let is_module = earlier(2, "mod") || (earlier(3, "mod") && earlier(2, "$"));
            inside.extend(is_module.then(|| code[at - 1].to_string()));
            found.extend(paths_from_root(&tokens(group.stream()), &inside));
        } else if (is(token, "crate") || is(token, "super")) && !earlier(3, "super") {
            // Alone, either word is a visibility.
            let paths = read_paths(&code[at..]).into_iter().filter(|path| path.len() > 1);
            found.extend(paths.map(|path| resolve(path, module)));
        }
    }
    found
}

fn resolve(path: Segments, module: &[String]) -> Segments {
    let mut resolved = module.to_vec();
    for name in path {
        match &*name {
            "crate" => resolved.clear(),
            "super" => _ = resolved.pop(),
            "self" | "*" => {}
            _ => resolved.push(name),
        }
    }
    resolved
}

/// Reads the path at the start of `code`, or the several of a tree such as `a::{b, c as d}`.
/// An alias is taken for one more segment.
fn read_paths(code: &[TokenTree]) -> Vec<Segments> {
    let after = |name: &TokenTree, rest| {
        read_paths(rest).into_iter().map(|path| [vec![name.to_string()], path].concat()).collect()
    };
    match code {
        [TokenTree::Group(tree), ..] if tree.delimiter() == Delimiter::Brace => {
            tokens(tree.stream()).split(|token| is(token, ",")).flat_map(read_paths).collect()
        }
        [name, one, two, rest @ ..] if is(one, ":") && is(two, ":") => after(name, rest),
        [name, keyword, alias @ ..] if is(keyword, "as") => after(name, alias),
        [name, ..] => vec![vec![name.to_string()]],
        [] => Vec::new(),
    }
}

fn tokens(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// In this crate `top` uses `middle`, which uses `bottom`. `code` goes into a file of `bottom`.
fn circles_with(file: &str, code: &str) -> Vec<String> {
    let files = [
        ("lib.rs", "pub use top::{Plain, deep::Thing as Renamed}; pub use std::io::Error;"),
        ("top/mod.rs", "use crate::{middle::Item, aside};"),
        ("middle.rs", "use super::bottom;"),
        (file, code),
    ];
    circles(&imports(&files.map(|(file, text)| (file.into(), text.into())).into()))
}

#[test]
fn a_circle_is_found_however_it_is_spelt() {
    for (file, code) in [
        ("bottom.rs", "use crate::top::Plain;"),
        ("bottom.rs", "use crate::{aside, top::{self, Plain}};"),
        ("bottom.rs", "use crate::Plain;"),
        ("bottom.rs", "use crate::{Error, Renamed as Other};"),
        ("bottom.rs", "fn f(argument: super::top::Plain) {}"),
        ("bottom.rs", "fn f() { assert!(crate::top::holds::<u8>()) }"),
        ("bottom.rs", "macro_rules! m { () => { $crate::top::f() } }"),
        ("bottom.rs", "mod inner { use super::super::top::*; }"),
        ("bottom/mod.rs", "use super::top;"),
        ("bottom/part.rs", "use super::super::top;"),
    ] {
        let expected =
            [&format!("{file} uses top"), "middle.rs uses bottom", "top/mod.rs uses middle"];
        assert_eq!(circles_with(file, code), expected, "{code}");
    }
}

#[test]
fn what_only_looks_like_a_circle_is_none() {
    for (file, code) in [
        ("bottom.rs", "/// See [`crate::top`].\npub(crate) const TEXT: &str = \"crate::top\";"),
        ("bottom.rs", "use crate::{Error, aside::top};"),
        ("bottom.rs", "mod inner { use super::top; }"),
        ("bottom.rs", "macro_rules! m { ($name:ident) => { mod $name { use super::*; } } }"),
        ("bottom.rs", "mod tests { use crate::top; }"),
        ("bottom/part.rs", "use super::top;"),
        ("bottom/part/piece.rs", "use super::super::top;"),
    ] {
        assert_eq!(circles_with(file, code), [""; 0], "{code}");
    }
}

#[test]
fn the_core_has_no_import_circle() {
    assert_no_circle("src/core");
}
