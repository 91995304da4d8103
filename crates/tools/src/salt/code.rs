//! Which files salt-ssh may use: its settings, and all that its file and pillar roots hold.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tfleet_base::{env, json};
use tfleet_config::Project;

use super::folder::{SALTFILE, dir};
use super::{config_file, own_config};
use crate::tool::Code;
use crate::tool::code::read;

pub fn find(code: &mut Code) {
    let project = code.project;

    let dir = dir(project);
    code.add(dir.join(SALTFILE));
    let saltfile = read_config(project, &dir.join(SALTFILE));
    let config_dir = own_config::config_dir(project, &saltfile);
    let mut configs = code.add(config_dir.join("master"));
    configs.extend(code.add(config_dir.join("master.d")));
    let mut configs: Vec<Value> = configs.iter().map(|file| read_config(project, file)).collect();
    // A master is given the usual folders even where no settings name them.
    if project.settings().salt.master.is_some() {
        configs.extend(own_config::read(project));
    }
    for config in configs {
        // Another source of pillars may read any file.
        if json::items(&config["ext_pillar"])
            .iter()
            .any(|source| source.get("tfleet").is_none())
        {
            code.add_project();
        }
        for key in ["file_roots", "pillar_roots"] {
            for root in json::strings_in(&config[key]) {
                // A root may hold a glob or `__env__`, and then all that could match counts.
                let fixed = Path::new(root).iter().take_while(|step| {
                    let step = step.to_string_lossy();
                    !step.contains(['*', '?', '[']) && !step.contains("__env__")
                });
                code.add(dir.join(env::expand_home(&fixed.collect::<PathBuf>())));
            }
        }
    }
}

fn read_config(project: &Project, file: &Path) -> Value {
    config_file::parse(&read(project, file)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tool::code::testing::{listed, project};

    #[test]
    fn the_roots_of_every_environment_and_config_file_count() {
        let (_dir, project) = project(&[
            ("Saltfile", "salt-ssh: {config_dir: conf}"),
            ("conf/master", "file_roots: {base: [states], dev: ['envs/*']}"),
            ("conf/master.d/p.conf", "pillar_roots: {base: [data]}"),
            ("data/top.sls", ""),
            ("envs/a/top.sls", ""),
            ("states/top.sls", ""),
            ("unused/top.sls", ""),
        ]);
        let mut code = Code::new(&project);
        find(&mut code);
        let expected = "Saltfile conf/master conf/master.d/p.conf data/top.sls envs/a/top.sls states/top.sls";
        assert_eq!(listed(&code).join(" "), expected);
    }
}
