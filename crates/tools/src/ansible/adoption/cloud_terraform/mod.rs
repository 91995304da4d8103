//! The inventory plugins of the cloud.terraform collection, as sources and settings.

mod machines;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tfleet_backend::{is_credential, url};
use tfleet_base::error::{At, Result};
use tfleet_base::secret::without_credentials;
use tfleet_base::yaml::python;
use tfleet_base::{env, files, json, limits};
use tfleet_config::tfcode;
use tfleet_config::tfcode::BackendBlock;
use tfleet_inventory::declare::cloud::MachineTypes;

use crate::tool::repository::{Adoption, FoundSource, Repository, as_setting, environment_of};

const COLLECTION: &str = "cloud.terraform.";
/// They change nothing that the hosts get, or are read with another key.
const WITHOUT_EFFECT: [&str; 7] = [
    "plugin",
    "strict",
    "backend_type",
    "backend_config",
    "backend_config_files",
    "project_path",
    "state_file",
];

fn read(file: &Path) -> Result<Value> {
    python::parse(&files::read_text(file, limits::CONFIG_BYTES)?, python::Reader::Ansible).at(file.display())
}

pub fn is_its_file(file: &Path) -> bool {
    let mentions_it = files::read_text(file, limits::CONFIG_BYTES).is_ok_and(|text| text.contains(COLLECTION));
    mentions_it && read(file).is_ok_and(|config| config["plugin"].as_str().is_some_and(|it| it.starts_with(COLLECTION)))
}

/// `dir` is where Ansible runs, which the file's own paths start from.
pub fn carry_over(repository: &Repository, dir: &Path, file: &Path, adoption: &mut Adoption) -> Result<()> {
    let config = read(&repository.root.join(file))?;
    let mut carrier = Carrier {
        repository,
        dir,
        file,
        adoption,
    };
    if config["plugin"] == "cloud.terraform.terraform_provider" {
        carrier.projects(&config);
    } else {
        carrier.backend(&config).at(file.display())?;
        carrier.machines(&config);
    }
    for (key, value) in json::members(&config).filter(|(key, _)| !WITHOUT_EFFECT.contains(&key.as_str())) {
        carrier.option(key, value);
    }
    Ok(())
}

struct Carrier<'a> {
    repository: &'a Repository<'a>,
    dir: &'a Path,
    file: &'a Path,
    adoption: &'a mut Adoption,
}

impl Carrier<'_> {
    fn lose(&self, what: impl std::fmt::Display, instead: &str) {
        log::warn!("{}: not carried over: {what}; {instead}", self.file.display());
    }

    fn path(&self, text: &str) -> PathBuf {
        self.repository
            .way_to(&self.dir.join(env::expand_home(Path::new(text))))
    }

    fn add_source(&mut self, from: String) {
        let environments = &self.repository.environments;
        let environment =
            environment_of(self.file, environments).or_else(|| environment_of(Path::new(&from), environments));
        self.adoption.sources.push(FoundSource {
            environment: environment.cloned(),
            from,
            is_state: true,
        });
    }

    fn projects(&mut self, config: &Value) {
        let named = config.get("project_path").cloned().unwrap_or(json!("."));
        for project in json::strings_in(&named) {
            let state = config["state_file"]
                .as_str()
                .filter(|file| !file.is_empty())
                .unwrap_or("");
            let from = self.repository.way_to(&self.path(project).join(state));
            // The folder's own state is better read through the folder, which `up` can then change.
            let is_folders_own = state == "terraform.tfstate" && self.repository.modules.contains(&self.path(project));
            self.add_source(as_setting(&if is_folders_own { self.path(project) } else { from }));
        }
    }

    fn backend(&mut self, config: &Value) -> Result<()> {
        let kind = config["backend_type"].as_str().unwrap_or_default().to_lowercase();
        let mut settings = json!({});
        for file in json::strings_in(&config["backend_config_files"]) {
            json::merge(
                &mut settings,
                tfcode::read(&self.repository.root.join(self.path(file)))?,
            );
        }
        json::merge(
            &mut settings,
            config.get("backend_config").cloned().unwrap_or(json!({})),
        );
        let mut block = BackendBlock::new(&kind, &settings, None);
        self.drop_credentials(&mut block);
        if kind == "local" {
            let state = self.path(&block.text("path").unwrap_or_default());
            let folder = self
                .repository
                .modules
                .iter()
                .find(|module| module.join("terraform.tfstate") == state);
            self.add_source(as_setting(folder.unwrap_or(&state)));
        } else if let Some(module) = self.module_with(&block) {
            self.add_source(as_setting(&module));
        } else {
            match url::of(&block) {
                Some(url) => self.add_source(url),
                None => self.lose(
                    format_args!("the `{kind}` backend"),
                    "name the Terraform folder under `sources`",
                ),
            }
        }
        Ok(())
    }

    fn drop_credentials(&self, block: &mut BackendBlock) {
        block.settings.retain(|key, value| {
            let text = json::unquoted(value);
            let is_credential = is_credential(key) || text.contains("{{");
            if is_credential || without_credentials(&text) != text {
                self.lose(
                    format_args!("`{key}`, which may hold a credential"),
                    "give it in the backend's usual variable",
                );
                *value = without_credentials(&text).into();
            }
            !is_credential
        });
    }

    /// The folder whose state that is. What its own block lacks becomes `backend_config`.
    fn module_with(&mut self, block: &BackendBlock) -> Option<PathBuf> {
        let own_block = |module: &PathBuf| BackendBlock::written(&self.repository.root.join(module)).ok().flatten();
        let modules = self
            .repository
            .modules
            .iter()
            .filter_map(|module| Some((module, own_block(module)?)));
        let mut fitting: Vec<_> = modules.filter(|(_, own)| !own.contradicts(block)).collect();
        if let Some(name) = environment_of(self.file, &self.repository.environments).filter(|_| fitting.len() > 1) {
            fitting.retain(|(module, _)| environment_of(module, &self.repository.environments) == Some(name));
        }
        let [(module, own)] = &fitting[..] else { return None };
        let lacking = block
            .settings
            .iter()
            .filter(|(key, _)| own.text(key).is_none() && !key.contains('.'));
        let lacking: Vec<String> = lacking
            .map(|(key, value)| format!("{key}={}", json::unquoted(value)))
            .collect();
        if !lacking.is_empty() && self.repository.environments.is_empty() {
            self.adoption.settings["terraform"]["backend_config"] = json!(lacking);
        }
        Some((*module).clone())
    }

    fn option(&mut self, key: &str, value: &Value) {
        match key {
            "binary_path" => {
                let text = json::unquoted(value);
                let is_relative = text.contains('/') && !text.starts_with(['/', '~']);
                let program = if is_relative {
                    format!("./{}", self.path(&text).display())
                } else {
                    text
                };
                self.adoption.settings["terraform"]["program"] = json!(program);
            }
            "search_child_modules" if *value == false && self.adoption.settings["discovery"].is_null() => {
                self.lose(
                    "`search_child_modules: false`",
                    "the hosts of child modules are in the fleet too",
                );
            }
            "search_child_modules" => {}
            "hostnames" => self.names(value),
            "compose" => json::members(value).for_each(|(var, it)| self.composed(var, &json::unquoted(it))),
            "groups" => json::members(value).for_each(|(name, it)| self.group(name, &json::unquoted(it))),
            "keyed_groups" => json::items(value).iter().for_each(|entry| self.keyed_group(entry)),
            "provider_mapping" => {
                let types = json::items(value)
                    .iter()
                    .flat_map(|mapping| json::strings_in(&mapping["types"]));
                for kind in types.filter(|kind| !MachineTypes::is_built_in(kind)) {
                    self.lose(format_args!("the type `{kind}`"), "describe it under [discovery.types]");
                }
            }
            _ => self.lose(format_args!("`{key}`"), "tfleet has no such setting"),
        }
    }
}
