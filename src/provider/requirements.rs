//! Adds our providers to `required_providers`, of which a module may have only one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hcl_edit::Span;
use serde_json::{Value, json};

use super::NAMESPACE;
use crate::base::error::{At, Result};
use crate::base::files::FileMode;
use crate::base::{files, json, limits};
use crate::declare::schema;
use crate::tfcode;
use crate::tfcode::single;

const OWN_FILE: &str = "tfleet.tf";

/// Requires `wanted` in the root module, and in it and each local module whichever of our providers it uses.
/// Returns the files that changed.
pub fn require(root: &Path, wanted: &[&'static str]) -> Result<Vec<PathBuf>> {
    let (mut changed, mut seen) = (Vec::new(), BTreeSet::new());
    let mut pending = vec![(root.to_owned(), wanted)];
    while let Some((dir, wanted)) = pending.pop() {
        if !dir.is_dir() || !seen.insert(fs_err::canonicalize(&dir)?) {
            continue;
        }
        let mut module = json!({});
        let mut home = None;
        for file in tfcode::module_files(&dir)? {
            let tree = tfcode::read(&file)?;
            if !single(&tree["terraform"])["required_providers"].is_null() {
                home.get_or_insert(file);
            }
            json::merge(&mut module, tree);
        }
        let used = members(&module["resource"]).filter_map(|(kind, _)| Some(schema::resource_type(kind)?.provider()));
        let names: BTreeSet<&str> = used.chain(wanted.iter().copied()).collect();
        let required = required_providers(&module);
        let (present, missing): (Vec<&str>, Vec<&str>) = names.into_iter().partition(|name| !required[name].is_null());
        for name in present.into_iter().filter(|name| required[name]["source"] != source(name)) {
            log::info!(
                "{}: the provider `{name}` is not ours and stays; \
                tfleet reads its state, and docs/migrating.md moves it over",
                dir.display()
            );
        }
        if !missing.is_empty() {
            let file = home.unwrap_or_else(|| dir.join(OWN_FILE));
            add(&file, &missing).at(file.display())?;
            changed.push(file);
        }
        let calls = members(&module["module"]).filter_map(|(_, call)| single(call)["source"].as_str());
        pending.extend(
            calls
                .filter(|source| source.starts_with("./") || source.starts_with("../"))
                .map(|source| (dir.join(source), &[][..])),
        );
    }
    Ok(changed)
}

/// Whether `init` would have nothing to download: every resource is built in or ours, and every module is local.
pub fn needs_no_download(dir: &Path) -> Result<bool> {
    let mut module = json!({});
    for file in tfcode::module_files(dir)? {
        json::merge(&mut module, tfcode::read(&file)?);
    }
    let (required, calls) = (required_providers(&module), &module["module"]);
    let is_served =
        |kind: &str| kind.starts_with("terraform_") || required.get(kind.split('_').next().unwrap_or(kind)).is_some();
    let comes_from =
        |start: &str, entry: &Value| entry["source"].as_str().is_some_and(|source| source.starts_with(start));
    Ok(members(&module["resource"]).chain(members(&module["data"])).all(|(kind, _)| is_served(kind))
        && members(required).all(|(_, provider)| comes_from(NAMESPACE, provider))
        && members(calls).all(|(_, call)| comes_from(".", call)))
}

fn members(block: &Value) -> impl Iterator<Item = (&String, &Value)> {
    block.as_object().into_iter().flatten()
}

fn required_providers(module: &Value) -> &Value {
    single(&single(&module["terraform"])["required_providers"])
}

fn source(name: &str) -> String {
    format!("{NAMESPACE}/{name}")
}

fn add(file: &Path, names: &[&str]) -> Result<()> {
    let old = if file.exists() { files::read_text(file, limits::CONFIG_BYTES)? } else { String::new() };
    let new = if old.trim_start().starts_with('{') { add_to_json(&old, names)? } else { add_to_hcl(&old, names)? };
    files::write(file, files::with_line_ends_of(&old, &new).as_bytes(), FileMode::Public).map(drop)
}

/// Inserts text before the block's closing brace, so that all else stays byte for byte.
fn add_to_hcl(old: &str, names: &[&str]) -> Result<String> {
    let entries: String =
        names.iter().map(|name| format!("    {name} = {{\n      source = \"{}\"\n    }}\n", source(name))).collect();
    let body = tfcode::parse_hcl(old)?;
    let block = body
        .get_blocks("terraform")
        .find_map(|terraform| terraform.body.get_blocks("required_providers").next()?.span());
    let Some(block) = block else {
        let note = "# A module may have only one required_providers block, so add your own providers here.";
        return Ok(format!("{old}{note}\nterraform {{\n  required_providers {{\n{entries}  }}\n}}\n"));
    };
    let (open, close) = (block.start + old[block.clone()].find('{').unwrap_or(0) + 1, block.end - 1);
    let inside = old[open..close].trim_end();
    // A block on one line must be opened up before it can hold more.
    let inside = if inside.is_empty() || old[open..close].contains('\n') {
        inside.to_owned()
    } else {
        format!("\n    {}", inside.trim_start())
    };
    Ok(format!("{}{inside}\n{entries}  {}", &old[..open], &old[close..]))
}

fn add_to_json(old: &str, names: &[&str]) -> Result<String> {
    fn block<'a>(parent: &'a mut Value, name: &str) -> &'a mut Value {
        let found = &mut parent[name];
        if found.get(0).is_some() { &mut found[0] } else { found }
    }
    let mut tree: Value = json::parse(old)?;
    let entries = names.iter().map(|name| (*name, json!({"source": source(name)})));
    json::merge(block(block(&mut tree, "terraform"), "required_providers"), entries.collect());
    Ok(serde_json::to_string_pretty(&tree)? + "\n")
}
