//! Which files a compilation may use: the manifests, the project's modules, and Hiera's data.

use std::path::{Path, PathBuf};

use tfleet_base::{json, yaml};
use tfleet_config::Project;

use super::wiring;
use crate::tool::Code;
use crate::tool::code::read;

const ENVIRONMENT: &str = "environment.conf";
const BACKEND_KEYS: [&str; 4] = ["data_hash", "lookup_key", "data_dig", "hiera3_backend"];
const PLAIN_BACKENDS: [&str; 3] = ["yaml_data", "json_data", "hocon_data"];

pub fn find(code: &mut Code) {
    let project = code.project;
    let settings = &project.settings().puppet;

    for path in [ENVIRONMENT, "manifests", "modules", "lib", "functions", "types"] {
        code.add(wiring::path(project, path));
    }
    for folder in &settings.modulepath {
        code.add(folder);
    }
    for line in read(project, &wiring::path(project, ENVIRONMENT)).lines() {
        if let Some((key, list)) = line.split_once('=')
            && matches!(key.trim(), "manifest" | "modulepath")
        {
            let folders = list.split(':').map(|folder| folder.trim().trim_matches(['"', '\'']));
            // The system's modules differ between computers.
            for folder in folders.filter(|folder| !folder.is_empty() && !folder.starts_with(['/', '$'])) {
                code.add(wiring::path(project, folder));
            }
        }
    }
    add_hiera(code, &hiera_file(project));
}

fn hiera_file(project: &Project) -> PathBuf {
    let named = project.settings().puppet.hiera.as_ref();
    named.map_or_else(|| wiring::path(project, "hiera.yaml"), PathBuf::from)
}

/// Whether the project's Hiera names a backend other than those for plain data.
pub fn has_secret_backend(project: &Project) -> bool {
    let hiera: serde_json::Value = yaml::parse(&read(project, &hiera_file(project))).unwrap_or_default();
    let levels = json::items(&hiera["hierarchy"]).iter().chain([&hiera["defaults"]]);
    let mut backends = levels.flat_map(|level| BACKEND_KEYS.iter().filter_map(|key| level[key].as_str()));
    backends.any(|backend| !PLAIN_BACKENDS.contains(&backend))
}

fn add_hiera(code: &mut Code, file: &Path) {
    code.add(file);
    let hiera: serde_json::Value = yaml::parse(&read(code.project, file)).unwrap_or_default();
    let mut folders = vec![hiera["defaults"]["datadir"].as_str().unwrap_or("data")];
    folders.extend(
        json::items(&hiera["hierarchy"])
            .iter()
            .filter_map(|level| level["datadir"].as_str()),
    );
    for folder in folders {
        // A `%{…}` may stand for any folder there.
        let fixed = Path::new(folder)
            .iter()
            .take_while(|step| !step.to_string_lossy().contains("%{"));
        code.add(file.with_file_name(fixed.collect::<PathBuf>()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tool::code::testing::{listed, project};

    #[test]
    fn the_environments_own_module_path_and_data_folders_count() {
        let (_dir, project) = project(&[
            ("environment.conf", "modulepath = site:$basemodulepath"),
            (
                "hiera.yaml",
                "defaults: {datadir: hieradata}\nhierarchy: [{datadir: 'per/%{zone}'}]",
            ),
            ("hieradata/common.yaml", ""),
            ("manifests/site.pp", ""),
            ("per/eu/a.yaml", ""),
            ("site/role/manifests/init.pp", ""),
            ("unused/a.pp", ""),
        ]);
        let mut code = Code::new(&project);
        find(&mut code);
        let expected = "environment.conf hiera.yaml hieradata/common.yaml manifests/site.pp per/eu/a.yaml \
                        site/role/manifests/init.pp";
        assert_eq!(listed(&code).join(" "), expected);
    }
}
