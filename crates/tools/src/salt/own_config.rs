//! The project's own Salt settings, which salt-ssh reads.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::files::paths;
use tfleet_base::{files, json, limits};
use tfleet_config::{Project, ProjectDir};
use tfleet_model::fleet::{Entry, Field, Origin};

use super::config_file;
use super::folder::{SALTFILE, USUAL_CONFIG_DIR, dir};

const USUAL_STATE_ROOTS: [&str; 6] = ["srv/salt", "salt", "states", ".", "salt/states", "salt/roots"];
const USUAL_PILLAR_ROOTS: [&str; 3] = ["srv/pillar", "pillar", "salt/pillar"];

pub fn config_dir(project: &Project, saltfile: &Value) -> PathBuf {
    dir(project).join(saltfile["salt-ssh"]["config_dir"].as_str().unwrap_or(USUAL_CONFIG_DIR))
}

/// All of its files in one map, with the roots that `init` would write where it names none.
pub fn read(project: &Project) -> Result<Value> {
    let folder = config_dir(project, &read_file(project, &dir(project).join(SALTFILE))?);
    let mut drop_ins = json!({});
    for file in paths::matching(&folder.join("master.d/*.conf")) {
        json::merge(&mut drop_ins, read_file(project, &file)?);
    }
    let mut config = read_file(project, &folder.join("master"))?;
    for (key, value) in json::members(&drop_ins) {
        config[key] = value.clone();
    }
    for (key, usual) in usual_roots(project) {
        if config[key].is_null() {
            config[key] = usual;
        }
    }
    Ok(config)
}

pub fn default_port(project: &Project) -> Result<Option<Entry>> {
    let origin = Origin::new(&"Salt's master config".into(), "roster_defaults".to_owned());
    // Salt itself reports settings that it cannot read.
    let config = read(project).unwrap_or_default();
    let port = config["roster_defaults"]
        .get("port")
        .unwrap_or(&config["ssh_port"])
        .clone();
    let port = Field::Port.normalize(port).at(&origin)?;
    Ok(port.map(|port| Entry::new(Field::Port.name(), port, &origin, i32::MIN)))
}

pub fn read_file(project: &ProjectDir, file: &Path) -> Result<Value> {
    let file = project.path(file);
    let config = config_file::parse(&files::read_text_or_empty(&file, limits::CONFIG_BYTES)?).at(file.display())?;
    Ok(if config.is_null() { json!({}) } else { config })
}

/// For each kind, the first of the usual folders that has a top file, else the first of them all.
pub fn usual_roots(project: &Project) -> [(&'static str, Value); 2] {
    let roots = |usual: &[&str]| {
        let has_top = |root: &&&str| dir(project).join(root).join("top.sls").exists();
        json!({"base": [usual.iter().find(has_top).unwrap_or(&usual[0])]})
    };
    [
        ("file_roots", roots(&USUAL_STATE_ROOTS)),
        ("pillar_roots", roots(&USUAL_PILLAR_ROOTS)),
    ]
}
