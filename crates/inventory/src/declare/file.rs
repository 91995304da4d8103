//! Tells a fleet document, an Ansible inventory and a Salt roster apart, and reads each.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::yaml::python;
use tfleet_base::{bail, files, json, limits, yaml};
use tfleet_config::layout;
use tfleet_model::fleet;
use tfleet_model::fleet::{ALL, Declarations, Sensitivity};

use super::inventory::{Inventory, has_section};
use super::{document, roster};

/// The first line of an inventory that we wrote, from the very fleet that would then read it.
pub const WRITTEN_BY_US: &str = "# Written by tfleet.";

enum Content {
    Document(Value),
    /// The YAML form of an inventory, or its listing.
    Groups(Value),
    Ini,
    Roster,
}

pub fn read(text: &str, source: &Arc<str>) -> Result<Declarations> {
    let mut inventory = Inventory::new(source);
    match recognise(text, source).at(source)? {
        Content::Document(value) => {
            let mut declarations = Declarations::default();
            document::read(value, source, Sensitivity::Public, &mut declarations)?;
            return Ok(declarations);
        }
        Content::Roster => return roster::read(text, source),
        Content::Groups(groups) => inventory.read_map(&groups)?,
        Content::Ini => inventory.read_ini(text)?,
    }
    Ok(inventory.into_declarations())
}

/// The files make one inventory, so a later one may use the groups of an earlier one.
pub fn read_folder(dir: &Path, source: &Arc<str>) -> Result<Declarations> {
    let mut inventory = Inventory::new(source);
    for file in layout::inventory_files(dir) {
        let text = files::read_text(&file, limits::DOCUMENT_BYTES)?;
        let has_content = ini_lines(&text).next().is_some();
        if !has_content && !text.starts_with("#!/") || text.starts_with(WRITTEN_BY_US) {
            continue;
        }
        inventory.start_file(&file.strip_prefix(dir).unwrap_or(&file).display().to_string());
        match recognise(&text, &file.to_string_lossy()).at(file.display())? {
            Content::Groups(groups) => inventory.read_map(&groups)?,
            Content::Ini => inventory.read_ini(&text)?,
            Content::Document(_) | Content::Roster => bail!("{}: it is no Ansible inventory", file.display();
                "list the files of {} as sources, each by its name or by a glob", dir.display()),
        }
    }
    Ok(inventory.into_declarations())
}

/// Jinja starts with a brace too.
pub fn starts_like_json(text: &str) -> bool {
    text.trim_start()
        .strip_prefix('{')
        .is_some_and(|rest| !rest.starts_with(['{', '%', '#']))
}

pub fn is_named_like_yaml(name: &str) -> bool {
    let name = name.to_lowercase();
    name.ends_with(".yaml") || name.ends_with(".yml")
}

fn recognise(text: &str, path: &str) -> Result<Content> {
    refuse_what_only_ansible_reads(text)?;
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let is_named_like_yaml = is_named_like_yaml(&name);
    let is_named_like_roster = name.contains("roster");
    let is_json = starts_like_json(text) && !is_named_like_yaml;
    let strict = if is_json {
        json::parse_strictly(text)
    } else {
        yaml::parse(text)
    };
    let strict = match strict {
        Ok(value) if is_document(&value) => return Ok(Content::Document(value)),
        other => other,
    };
    let as_ansible = if is_json {
        strict.clone()
    } else {
        python::parse(text, python::Reader::Ansible)
    };
    let map = as_ansible.as_ref().ok().filter(|value| value.is_object());
    if let Some(plugin) = map.and_then(|map| map["plugin"].as_str()) {
        let fix = if plugin.starts_with("cloud.terraform.") {
            "`tfleet init --from FILE` turns it into sources and settings"
        } else {
            "save the output of `ansible-inventory -i FILE --list`, and read that"
        };
        bail!("it configures the inventory plugin `{plugin}`, which only Ansible can run"; "{fix}");
    }
    if let Some(map) = map.filter(|map| !is_document(map)) {
        if Inventory::is_one(map) {
            return Ok(Content::Groups(map.clone()));
        }
        if roster::is_one(map) || is_named_like_roster {
            return Ok(Content::Roster);
        }
    }
    let may_be_ini = !is_json && !is_named_like_yaml && !name.ends_with(".json") && !is_named_like_roster;
    if may_be_ini && is_ini(text, &name) {
        return Ok(Content::Ini);
    }
    if as_ansible.is_err()
        && !is_json
        && (is_named_like_roster || roster::has_bare_jinja(text) && !text.contains("hosts:"))
    {
        return Ok(Content::Roster);
    }
    // Only Ansible's reading finds the real error in a file with its tags or templates.
    if text.contains("hosts:") && (text.contains(" !") || roster::has_bare_jinja(text)) {
        as_ansible?;
    }
    match strict? {
        Value::Null => bail!("the file is empty"; "a fleet with no hosts is written `hosts: {{}}`"),
        // The document's reader says best what is wrong with it.
        value => Ok(Content::Document(value)),
    }
}

fn refuse_what_only_ansible_reads(text: &str) -> Result<()> {
    if text.len() > limits::DOCUMENT_BYTES {
        return Err(limits::too_large(limits::DOCUMENT_BYTES));
    }
    let what = if text.starts_with("$ANSIBLE_VAULT") {
        "encrypted with Ansible Vault"
    } else if text.starts_with("#!/") {
        "a script"
    } else {
        return Ok(());
    };
    bail!("it is {what}, which tfleet cannot read";
        "leave it to Ansible, or pass it through: `ansible-inventory -i FILE --list | tfleet --from - …`")
}

/// An inventory may have a group named `hosts` or `groups`, and then most often has `all` too.
fn is_document(value: &Value) -> bool {
    let Some(map) = value.as_object() else { return false };
    let has_section = document::SECTIONS.iter().any(|section| map.contains_key(*section));
    map.is_empty() || has_section && !map.contains_key(ALL) && !map.contains_key("_meta")
}

/// Without blank lines and comments.
fn ini_lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
}

/// Any word would be a host, so a text with no section must show more: its file's name, or a var.
fn is_ini(text: &str, name: &str) -> bool {
    let mut lines = ini_lines(text).peekable();
    if lines.peek().is_none() {
        return false;
    }
    let is_named_so = ["hosts", "inventory"].iter().any(|word| name.contains(word)) || !name.contains(['.', ' ']);
    let is_host = |line: &str| {
        let (host, vars) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let has_vars = vars
            .split_whitespace()
            .next()
            .is_some_and(|first| first.find('=').is_some_and(|at| at > 0));
        let is_bare = vars.is_empty() || vars.trim_start().starts_with('#');
        !host.ends_with(':') && fleet::check_address(host).is_ok() && (has_vars || is_bare && is_named_so)
    };
    name.ends_with(".ini") || has_section(text) || lines.all(is_host)
}
