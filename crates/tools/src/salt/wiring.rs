//! A self-contained salt-ssh folder: the Saltfile, the master config and the two adapters.

use std::path::PathBuf;

use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::files::{NewContent, paths};
use tfleet_base::{bail, env, json};
use tfleet_config::{PRIVATE_DIR, Project};

use super::config_file::{parse, set};
use super::folder::{NAME, SALTFILE, USUAL_CONFIG_DIR, dir};
use super::own_config;
use crate::tool;
use crate::tool::Edits;

const ROSTER: &str = "ext/roster/tfleet.py";
/// salt-ssh looks for this file when a target resolves in DNS, and for `-H`.
const EMPTY_ROSTER: &str = "# tfleet serves the roster. salt-ssh only needs this file to exist.\n{}\n";

fn adapters(project: &Project) -> [NewContent; 2] {
    [
        (ROSTER, include_str!("../../../../adapters/salt/roster.py")),
        (
            "ext/pillar/tfleet.py",
            include_str!("../../../../adapters/salt/pillar.py"),
        ),
    ]
    .map(|(name, text)| NewContent::public(project.path(dir(project).join(name)), text))
}

pub fn is_wired(project: &Project) -> bool {
    dir(project).join(ROSTER).exists()
}

pub fn check_adapters(project: &Project) -> Result<String> {
    tool::check_adapters(&adapters(project), NAME)
}

pub fn wire(edits: &mut Edits) -> Result<()> {
    let (project, dir) = (edits.project, dir(edits.project));
    let mut named = PathBuf::new();
    edits.edit(dir.join(SALTFILE), |saltfile| {
        let saltfile = wire_saltfile(saltfile)?;
        named = json::unquoted(&parse(&saltfile)?["salt-ssh"]["config_dir"]).into();
        Ok(saltfile)
    })?;
    let config_dir = dir.join(env::expand_home(&named));
    if !paths::resolved(&config_dir).starts_with(project.dir()) {
        bail!("the Saltfile's config_dir, {}, is outside the project", named.display();
            "remove it, or point it into the project");
    }
    edits.edit(config_dir.join("master"), |master| wire_master(project, master))?;
    edits.create(config_dir.join("roster"), EMPTY_ROSTER);
    for adapter in adapters(project) {
        edits.put(adapter);
    }
    edits.create(dir.join("ext/.gitignore"), "__pycache__/\n");
    Ok(())
}

fn wire_saltfile(saltfile: String) -> Result<String> {
    let old = parse(&saltfile)?["salt-ssh"].take();
    if !old.is_null() && !old.is_object() {
        bail!("`salt-ssh` is not a map"; "fix it, or remove the file");
    }
    let mut options = old.clone();
    if !old["config_dir"].is_string() {
        options["config_dir"] = USUAL_CONFIG_DIR.into();
    }
    // A roster named here would beat the one in the master config.
    if !old["roster"].is_null() {
        options["roster"] = "tfleet".into();
    }
    if options == old {
        Ok(saltfile)
    } else {
        set(&saltfile, "salt-ssh", options)
    }
}

fn wire_master(project: &Project, mut master: String) -> Result<String> {
    let old = parse(&master)?;
    // Salt's cache, logs and key go where version control does not see them.
    let root_dir = paths::way(&dir(project), &project.dir().join(PRIVATE_DIR).join("salt"));
    let mut defaults = vec![("root_dir", json!(root_dir))];
    defaults.extend(own_config::usual_roots(project));
    defaults.push(("ssh_log_file", json!("ssh.log")));
    for (key, value) in defaults {
        if old[key].is_null() {
            master = set(&master, key, value)?;
        }
    }
    master = wire_for_daemon(project, master)?;
    if old["roster"] != "tfleet" {
        if let Some(other) = old["roster"].as_str() {
            log::info!("the roster was `{other}`; `salt-ssh --roster {other}` still uses it");
        }
        master = set(&master, "roster", json!("tfleet"))?;
    }
    let list_items = [
        ("roster_dirs", json!("ext/roster")),
        ("pillar_dirs", json!("ext/pillar")),
        ("ext_pillar", json!({"tfleet": {}})),
    ];
    for (key, ours) in list_items {
        let mut list = json::items(&old[key]).to_vec();
        if !list.iter().any(|item| *item == ours || item.get("tfleet").is_some()) {
            list.push(ours);
            master = set(&master, key, list.into())?;
        }
    }
    Ok(master)
}

/// A master changes to `/` when it starts, where a relative `pillar_dirs` leads nowhere. Of the settings that name
/// modules, it makes only `extension_modules` absolute before that, and takes it from `root_dir`.
fn wire_for_daemon(project: &Project, master: String) -> Result<String> {
    let config = parse(&master)?;
    let root_dir = PathBuf::from(json::unquoted(&config["root_dir"]));
    if !config["extension_modules"].is_null() || root_dir.is_absolute() {
        return Ok(master);
    }
    let modules = paths::way(&dir(project).join(root_dir), &dir(project).join("ext"));
    let master = set(&master, "extension_modules", json!(modules))?;
    // Otherwise `salt-run saltutil.sync_all` would delete the adapters.
    set(&master, "clean_dynamic_modules", json!(false))
}
