//! A self-contained salt-ssh folder: the Saltfile, the master config and the two adapters.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Edits;
use crate::base::error::{Result, bail};
use crate::base::files::FileMode;
use crate::base::yaml;
use crate::config::{PRIVATE_DIR, Project};

pub const ADAPTERS: [(&str, &str); 2] = [
    ("ext/roster/tfleet.py", include_str!("../../adapters/salt/roster.py")),
    ("ext/pillar/tfleet.py", include_str!("../../adapters/salt/pillar.py")),
];

pub fn is_wired(project: &Project) -> bool {
    project.dir().join(ADAPTERS[0].0).exists()
}

pub(super) fn wire(edits: &mut Edits) -> Result<()> {
    let mut config_dir = PathBuf::from("etc/salt");
    edits.edit("Saltfile", |saltfile| {
        let mut options = parse(&saltfile)?["salt-ssh"].take();
        if !options.is_null() && !options.is_object() {
            bail!("`salt-ssh` is not a map"; "mend it, or remove the file");
        }
        let old = options.clone();
        config_dir = options["config_dir"].as_str().map_or(config_dir.clone(), PathBuf::from);
        options["config_dir"] = config_dir.display().to_string().into();
        if !options["roster"].is_null() {
            options["roster"] = "tfleet".into();
        }
        if options == old { Ok(saltfile) } else { set(&saltfile, "salt-ssh", options) }
    })?;
    if !edits.project.absolute(&config_dir).starts_with(&edits.project.dir()) || config_dir.starts_with("..") {
        bail!("the Saltfile's config_dir, {}, is outside the project", config_dir.display();
            "remove it, or point it into the project");
    }
    let project = edits.project;
    edits.edit(config_dir.join("master"), |master| wire_master(project, master))?;
    // salt-ssh looks for this file when a target resolves in DNS, and for `-H`.
    edits.create(
        config_dir.join("roster"),
        "# tfleet serves the roster. salt-ssh only needs this file to exist.\n{}\n",
    )?;
    for (name, content) in ADAPTERS {
        edits.write(name, content, FileMode::Public)?;
    }
    edits.create("ext/.gitignore", "__pycache__/\n")
}

fn wire_master(project: &Project, mut master: String) -> Result<String> {
    let old = parse(&master)?;
    let has_top_file = |dir: &&&str| project.dir().join(dir).join("top.sls").exists();
    let root = |usual: &[&str]| json!({"base": [usual.iter().find(has_top_file).unwrap_or(&usual[0])]});
    // Salt's cache, logs and key go where version control does not see them.
    let unless_set = [
        ("root_dir", json!(Path::new(PRIVATE_DIR).join("salt"))),
        ("file_roots", root(&["srv/salt", "salt", "states", "."])),
        ("pillar_roots", root(&["srv/pillar", "pillar"])),
        ("ssh_log_file", json!("ssh.log")),
    ];
    for (key, value) in unless_set.into_iter().filter(|(key, _)| old[key].is_null()) {
        master = set(&master, key, value)?;
    }
    if old["roster"] != "tfleet" {
        old["roster"]
            .as_str()
            .inspect(|other| log::info!("the roster was `{other}`; `salt-ssh --roster {other}` still uses it"));
        master = set(&master, "roster", json!("tfleet"))?;
    }
    for (key, ours) in [
        ("roster_dirs", json!("ext/roster")),
        ("pillar_dirs", json!("ext/pillar")),
        ("ext_pillar", json!({"tfleet": {}})),
    ] {
        let mut list = old[key].as_array().cloned().unwrap_or_default();
        if !list.iter().any(|item| *item == ours || item.get("tfleet").is_some()) {
            list.push(ours);
            master = set(&master, key, list.into())?;
        }
    }
    Ok(master)
}

fn parse(source: &str) -> Result<Value> {
    match yaml::parse(source)? {
        map @ (Value::Null | Value::Object(_)) => Ok(map),
        _ => bail!("it is not a YAML map"; "mend it, or remove the file"),
    }
}

/// Replaces or adds one top-level key, and keeps the text of all the others.
fn set(source: &str, key: &str, value: Value) -> Result<String> {
    let mut lines: Vec<&str> = source.lines().collect();
    let start = lines
        .iter()
        .position(|line| line.split(':').next().is_some_and(|name| name.trim_end().trim_matches(['"', '\'']) == key));
    let start = start.unwrap_or(lines.len());
    let is_filler = |line: &&str| line.trim().is_empty() || line.starts_with('#');
    let block = lines
        .iter()
        .skip(start + 1)
        .take_while(|line| line.starts_with([' ', '\t', '-', ']', '}']) || is_filler(line))
        .count();
    let filler = lines.iter().skip(start + 1).take(block).rev().take_while(|line| is_filler(line)).count();
    let entry = yaml::write(&json!({key: value}));
    lines.splice(start..(start + 1 + block - filler).min(lines.len()), entry.lines());
    let edited = lines.join("\n") + "\n";

    let mut expected = parse(source)?;
    expected[key] = value;
    if parse(&edited).ok() != Some(expected) {
        bail!("tfleet cannot add `{key}` without disturbing the rest"; "add this by hand:\n{entry}");
    }
    Ok(edited)
}
