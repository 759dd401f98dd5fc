//! Imports point down the layers, never in a circle, and the core touches nothing outside itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use regex::Regex;

/// From the top down. A layer may use those in later rows, and not the others in its own.
const LAYERS: [&[&str]; 8] = [
    &["app"],
    &["inbound"],
    &["outbound"],
    &["config", "simulator"],
    &["gate"],
    &["ledger"],
    &["system"],
    &["domain"],
];

/// Each module's path, and its code without comments or tests.
fn modules(folder: &Path, parent: &[String]) -> Vec<(Vec<String>, String)> {
    let (mut found, comment) = (Vec::new(), Regex::new(r"(?m)^\s*//.*").unwrap());
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = [parent, &Vec::from_iter((name != "mod").then_some(name.clone()))].concat();
        if path.is_dir() {
            found.extend(modules(&path, &module));
        } else if path.extension().is_some_and(|it| it == "rs")
            && name != "main"
            && !name.ends_with("tests")
        {
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            found.push((module, comment.replace_all(code, "").into_owned()));
        }
    }
    found
}

/// Every path in `code` that starts with `crate` or `super`, made absolute.
fn imports(module: &[String], code: &str) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    let token = Regex::new(r"\w+|::|\S").unwrap();
    for start in Regex::new(r"\b(crate|super)::").unwrap().find_iter(code) {
        let (mut path, mut groups, mut last) = (module.to_vec(), Vec::new(), "::");
        for word in token.find_iter(&code[start.start()..]).map(|it| it.as_str()) {
            match word {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "::" => {}
                "{" if last == "::" => groups.push(path.len()),
                "," | "}" if !groups.is_empty() => {
                    found.push(path.clone());
                    path.truncate(*groups.last().unwrap());
                    groups.truncate(groups.len() - usize::from(word == "}"));
                }
                _ if last == "::" || !groups.is_empty() => path.push(word.to_owned()),
                _ => break,
            }
            last = word;
        }
        found.push(path);
    }
    found
}

/// The imports between a top-level module and another, and between the modules directly in one.
fn arrows(modules: &[(Vec<String>, String)]) -> BTreeSet<(String, String)> {
    let mut arrows = BTreeSet::new();
    for (from, code) in modules {
        for to in imports(from, code) {
            let depth = if from.first() == to.first() { 2 } else { 1 };
            let (Some(from), Some(to)) = (from.get(..depth), to.get(..depth)) else { continue };
            if from != to && modules.iter().any(|(module, _)| module == to) {
                arrows.insert((from.join("::"), to.join("::")));
            }
        }
    }
    arrows
}

fn faults(modules: &[(Vec<String>, String)]) -> Vec<String> {
    let arrows = arrows(modules);
    let row = |name: &str| LAYERS.iter().position(|row| row.contains(&name));
    let unplaced = modules.iter().filter(|(module, _)| row(&module[0]).is_none());
    let upward = arrows.iter().filter(|(from, to)| row(from).is_some() && row(from) >= row(to));
    let mut faults = Vec::from_iter(upward.map(|(from, to)| format!("{from} points up at {to}")));
    faults.extend(unplaced.map(|(module, _)| format!("{} is in no layer", module[0])));

    // What is left after taking away, again and again, whatever imports nothing holds the cycles.
    let mut left = BTreeMap::<_, Vec<_>>::new();
    arrows.iter().for_each(|(from, to)| left.entry(from).or_default().push(to));
    let imports_nothing = |left: &BTreeMap<_, Vec<_>>| {
        left.iter()
            .find(|(_, to)| to.iter().all(|it| !left.contains_key(it)))
            .map(|(from, _)| *from)
    };
    while let Some(leaf) = imports_nothing(&left) {
        left.remove(leaf);
    }
    faults.extend(left.keys().map(|module| format!("{module} leads to a cycle")));
    faults
}

fn source() -> Vec<(Vec<String>, String)> {
    modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[])
}

#[test]
fn imports_point_down_and_form_no_cycle() {
    assert_eq!(faults(&source()), Vec::<String>::new());
}

#[test]
fn an_import_that_points_up_or_back_is_found() {
    let cases = [
        ("use crate::{domain::{json, text}, gate::Gate};", "domain points up at gate"),
        ("fn f() { super::intent::Intent::new() }", "domain::money leads to a cycle"),
    ];
    for (code, fault) in cases {
        let mut modules = source();
        modules.push((vec!["domain".into(), "money".into()], code.into()));
        assert!(faults(&modules).contains(&fault.to_owned()), "{code}");
    }
}

#[test]
fn the_core_has_no_io_clock_or_async_code() {
    let impure = r"\b(async|tokio|tracing|getrandom|fs::|env::|net::|process::|Instant|now\(\))";
    let impure = Regex::new(impure).unwrap();
    for (module, code) in source().iter().filter(|(module, _)| module[0] == "domain") {
        assert_eq!(impure.find(code).map(|it| it.as_str()), None, "in {module:?}");
    }
}
