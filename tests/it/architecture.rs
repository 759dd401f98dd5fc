//! Imports point down the layers, never in a circle, and the core touches nothing outside itself.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    path::Path,
    sync::LazyLock,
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
            && name != "testing"
            && !name.ends_with("tests")
        {
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            found.push((module, comment.replace_all(code, "").into_owned()));
        }
    }
    found
}

/// Every path in `code` that starts with `crate`, `super` or `self`, made absolute.
fn imports(module: &[String], code: &str) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+|::|\S").unwrap());
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u:\b)(crate|super|self)::").unwrap());
    for start in START.find_iter(code) {
        let (mut path, mut groups, mut last) = (module.to_vec(), Vec::new(), "::");
        for word in TOKEN.find_iter(&code[start.start()..]).map(|it| it.as_str()) {
            match word {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "::" | "self" => {}
                "{" if last == "::" => groups.push(path.len()),
                "," | "}" if !groups.is_empty() => {
                    found.extend((last != "," && last != "}").then(|| path.clone()));
                    path.truncate(*groups.last().unwrap());
                    groups.truncate(groups.len() - usize::from(word == "}"));
                }
                _ if last == "::" || !groups.is_empty() => path.push(word.to_owned()),
                _ => break,
            }
            last = word;
        }
        found.extend((last != "}").then_some(path));
    }
    found
}

type Module = (Vec<String>, String);

/// The file that defines what `path` names, following re-exports.
fn home<'a>(path: &[String], modules: &'a [Module]) -> Option<&'a [String]> {
    let holders = modules.iter().filter(|(module, _)| path.starts_with(module));
    let (module, code) = holders.max_by_key(|(module, _)| module.len())?;
    let name = path.get(module.len());
    let exports =
        code.split("pub use ").skip(1).filter_map(|rest| rest.split_inclusive(';').next());
    let mut exported = exports.flat_map(|export| imports(module, export));
    match exported.find(|origin| name.is_some() && origin.last() == name) {
        Some(origin) => home(&origin, modules),
        None => Some(module),
    }
}

/// The imports between files. A folder's `mod.rs` and the files in it may name each other.
fn arrows(modules: &[Module]) -> BTreeSet<(&[String], &[String])> {
    let mut arrows = BTreeSet::new();
    let mut homes = BTreeMap::new();
    for (from, code) in modules {
        for path in imports(from, code) {
            let to = *homes.entry(path).or_insert_with_key(|path| home(path, modules));
            let is_kin = |to: &&[String]| from.starts_with(to) || to.starts_with(from);
            arrows.extend(to.filter(|to| !is_kin(to)).map(|to| (&from[..], to)));
        }
    }
    arrows
}

fn faults(modules: &[Module]) -> Vec<String> {
    let arrows = arrows(modules);
    let row = |module: &[String]| LAYERS.iter().position(|row| row.contains(&&*module[0]));
    let upward = arrows.iter().filter(|(from, to)| from[0] != to[0] && row(from) >= row(to));
    let mut faults =
        Vec::from_iter(upward.map(|(from, to)| format!("{} points up at {}", from[0], to[0])));
    let unplaced = modules.iter().filter(|(module, _)| row(module).is_none());
    faults.extend(unplaced.map(|(module, _)| format!("{} is in no layer", module[0])));

    let mut leaving = BTreeMap::<_, Vec<_>>::new();
    arrows.iter().for_each(|(from, to)| leaving.entry(*from).or_default().push(*to));
    let cycles =
        BTreeSet::from_iter(leaving.keys().filter_map(|file| cycle_through(file, &leaving)));
    faults.extend(cycles.iter().map(|files| format!("a cycle has {}", files.join(", "))));
    faults
}

/// The files on the shortest way from one back to itself, sorted.
fn cycle_through(
    start: &[String],
    leaving: &BTreeMap<&[String], Vec<&[String]>>,
) -> Option<Vec<String>> {
    let mut ways = VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(way) = ways.pop_front() {
        for next in leaving.get(way.last()?).into_iter().flatten() {
            if *next == start {
                let files = BTreeSet::from_iter(way.iter().map(|file| file.join("::")));
                return Some(files.into_iter().collect());
            }
            if seen.insert(next) {
                ways.push_back([&way[..], &[*next]].concat());
            }
        }
    }
    None
}

fn source() -> Vec<(Vec<String>, String)> {
    modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[])
}

#[test]
fn imports_point_down_and_form_no_cycle() {
    let faults = faults(&source());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_import_that_points_up_or_back_is_found() {
    let cases = [
        ("use crate::{domain::Money, gate::Gate};", "domain points up at gate"),
        (
            "fn f() { crate::domain::Refund::new() }",
            "a cycle has domain::call::facts, domain::values::money",
        ),
    ];
    for (code, fault) in cases {
        let mut modules = source();
        let money = modules.iter_mut().find(|(module, _)| module.last().unwrap() == "money");
        money.unwrap().1 += code;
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

/// Each pattern may stand only in its files, which is what architecture.md says of them.
#[test]
fn permission_to_send_has_one_maker_and_every_insert_names_its_columns() {
    let homes: [(&str, &[&str]); 4] = [
        (r"\b(Permit|ReadPass)::new\b", &["ledger::run"]),
        (r"\.depart\(", &["outbound::mcp::port", "outbound::sender"]),
        (r"\bintents::save\(", &["ledger::save"]),
        (r"INSERT INTO \S+\s+(VALUES|SELECT)", &[]),
    ];
    let modules = source();
    for (pattern, expected) in homes {
        let regex = Regex::new(pattern).unwrap();
        let found = modules.iter().filter(|(_, code)| regex.is_match(code));
        let found = BTreeSet::from_iter(found.map(|(module, _)| module.join("::")));
        assert_eq!(Vec::from_iter(&found), expected, "{pattern}");
    }
}
