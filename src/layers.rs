//! Holds the code to the layers of `docs/architecture.md`.

use std::path::{Path, PathBuf};

use fancy_regex::Regex;

/// From the top down. A module may import only from the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["rollout", "doctor", "init"],
    &["toolset"],
    &["salt", "ansible", "puppet"],
    &["tool", "render", "inspect", "provider"],
    &["ssh", "exports"],
    &["load"],
    &["declare", "select"],
    &["backend", "terraform"],
    &["fleet", "state", "tfcode"],
    &["config"],
    &["base"],
];

/// These know a tool only through the trait, so that another tool is one new folder.
const JOBS: [&str; 3] = ["rollout", "doctor", "init"];
const TOOLS: [&str; 3] = ["salt", "ansible", "puppet"];

fn row_of(module: &str) -> usize {
    let row = LAYERS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("`{module}` has no place in the layers"))
}

/// The top-level modules that a file names. `depth` is how many `super::` lead from it to the crate's root.
fn imports(source: &str, depth: usize) -> Vec<String> {
    // In a file's tests, `super::*` is the file itself.
    let from_root = Regex::new(&format!(r"(?<![\w:])(?:crate::|(?:super::){{{depth}}})(\w+|\{{[^;]*)")).unwrap();
    let first_in_braces = Regex::new(r"(?:^\{|,)\s*(\w+)").unwrap();
    let nested_braces = Regex::new(r"(?<=::)\{[^{}]*\}").unwrap();
    let mut modules = Vec::new();
    for found in from_root.captures_iter(source) {
        let path = found.unwrap()[1].to_owned();
        if path.starts_with('{') {
            let list = nested_braces.replace_all(&path, "");
            modules.extend(
                first_in_braces
                    .captures_iter(list.as_ref())
                    .map(|name| name.unwrap()[1].to_owned()),
            );
        } else {
            modules.push(path);
        }
    }
    modules
}

/// `file` is a path from `src`.
fn forbidden_imports(file: &Path, source: &str) -> Vec<String> {
    let own = file
        .with_extension("")
        .iter()
        .next()
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned();
    let depth = file.iter().filter(|part| *part != "mod.rs").count();
    let mut forbidden = imports(source, depth);
    forbidden.retain(|module| {
        let is_upward = *module != own && row_of(module) <= row_of(&own);
        is_upward || (JOBS.contains(&own.as_str()) && TOOLS.contains(&module.as_str()))
    });
    forbidden
}

fn rust_files(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension() == Some("rs".as_ref()) {
            files.push(path);
        }
    }
    files
}

#[test]
fn no_module_imports_from_its_own_row_or_one_above() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    for path in rust_files(&src) {
        let file = path.strip_prefix(&src).unwrap();
        if ["lib.rs", "main.rs", "layers.rs"].map(Path::new).contains(&file) {
            continue;
        }
        for module in forbidden_imports(file, &std::fs::read_to_string(&path).unwrap()) {
            faults.push(format!("src/{} imports {module}", file.display()));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_upward_import_is_found_in_every_spelling() {
    let forbidden = |file: &str, source| forbidden_imports(Path::new(file), source);
    assert_eq!(
        forbidden("load/a.rs", "use crate::ansible::Inventory; use crate::base::env;"),
        ["ansible"]
    );
    assert_eq!(
        forbidden("load/a.rs", "use crate::{base::{cli, env}, ssh::{self, A}, load, cli};"),
        ["ssh", "cli"]
    );
    assert_eq!(
        forbidden("load/a.rs", "let a = super::super::salt::a(super::b);"),
        ["salt"]
    );
    assert_eq!(forbidden("fleet/mod.rs", "use super::state;"), ["state"]);
    assert_eq!(forbidden("rollout/a.rs", "use crate::{puppet, toolset};"), ["puppet"]);
}

#[test]
fn the_architecture_page_has_these_layers() {
    let page = include_str!("../docs/architecture.md");
    let rows = page.lines().skip_while(|line| !line.starts_with("| Layer ")).skip(2);
    let mut listed = Vec::new();
    for row in rows.take_while(|line| line.starts_with('|')) {
        let first_cell = row.split('|').nth(1).unwrap();
        listed.push(Vec::from_iter(first_cell.split('`').skip(1).step_by(2)));
    }
    assert_eq!(listed, LAYERS);
}
