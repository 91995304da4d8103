//! The inventory plugins of the cloud.terraform collection, as sources and settings.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::backend::{is_credential, url};
use crate::base::error::{At, Result};
use crate::base::secret::{is_named_like_a_secret, without_credentials};
use crate::base::yaml::python;
use crate::base::{env, files, json, limits};
use crate::declare::cloud::MachineTypes;
use crate::tfcode;
use crate::tfcode::BackendBlock;
use crate::tool::survey::{Adoption, FoundSource, Survey, as_setting, environment_of};

const COLLECTION: &str = "cloud.terraform.";
/// Only a discovered machine has this fact.
const DISCOVERED: &str = "G@resource:*";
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
pub fn carry_over(survey: &Survey, dir: &Path, file: &Path, adoption: &mut Adoption) -> Result<()> {
    let config = read(&survey.root.join(file))?;
    let mut carrier = Carrier {
        survey,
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
    survey: &'a Survey<'a>,
    dir: &'a Path,
    file: &'a Path,
    adoption: &'a mut Adoption,
}

impl Carrier<'_> {
    fn lose(&self, what: impl std::fmt::Display, instead: &str) {
        log::warn!("{}: not carried over: {what}; {instead}", self.file.display());
    }

    fn path(&self, text: &str) -> PathBuf {
        self.survey.way_to(&self.dir.join(env::expand_home(Path::new(text))))
    }

    fn add_source(&mut self, from: String) {
        let environments = &self.survey.environments;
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
            let from = self.survey.way_to(&self.path(project).join(state));
            // The folder's own state is better read through the folder, which `up` can then change.
            let is_folders_own = state == "terraform.tfstate" && self.survey.modules.contains(&self.path(project));
            self.add_source(as_setting(&if is_folders_own { self.path(project) } else { from }));
        }
    }

    fn backend(&mut self, config: &Value) -> Result<()> {
        let kind = config["backend_type"].as_str().unwrap_or_default().to_lowercase();
        let mut settings = json!({});
        for file in json::strings_in(&config["backend_config_files"]) {
            json::merge(&mut settings, tfcode::read(&self.survey.root.join(self.path(file)))?);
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
                .survey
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
        let own_block = |module: &PathBuf| BackendBlock::written(&self.survey.root.join(module)).ok().flatten();
        let modules = self
            .survey
            .modules
            .iter()
            .filter_map(|module| Some((module, own_block(module)?)));
        let mut fitting: Vec<_> = modules.filter(|(_, own)| !own.contradicts(block)).collect();
        if let Some(name) = environment_of(self.file, &self.survey.environments).filter(|_| fitting.len() > 1) {
            fitting.retain(|(module, _)| environment_of(module, &self.survey.environments) == Some(name));
        }
        let [(module, own)] = &fitting[..] else { return None };
        let lacking = block
            .settings
            .iter()
            .filter(|(key, _)| own.text(key).is_none() && !key.contains('.'));
        let lacking: Vec<String> = lacking
            .map(|(key, value)| format!("{key}={}", json::unquoted(value)))
            .collect();
        if !lacking.is_empty() && self.survey.environments.is_empty() {
            self.adoption.settings["terraform"]["backend_config"] = json!(lacking);
        }
        Some((*module).clone())
    }

    fn machines(&mut self, config: &Value) {
        self.adoption.settings["discovery"]["always"] = json!(true);
        self.lose(
            "each attribute of a machine as a var",
            "see `tfleet_facts` in `tfleet inventory --list`",
        );
        if config["search_child_modules"] != true {
            self.lose(
                "leaving out the machines of child modules",
                "they are hosts too, in the groups `module_NAME`",
            );
        }
        if config.get("hostnames").is_none() {
            self.lose(
                "the names TYPE_NAME",
                "a host has its machine's own name, and is in a group NAME",
            );
        }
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

    fn names(&mut self, preferences: &Value) {
        let mut paths = Vec::new();
        for preference in json::items(preferences) {
            let plain = preference
                .as_str()
                .or(preference["name"].as_str().filter(|_| preference["prefix"].is_null()));
            match plain
                .map(|name| name.replacen("tag:", "tags.", 1))
                .filter(|path| is_path(path))
            {
                Some(path) => paths.push(path),
                None => self.lose(
                    format_args!("the host name {preference}"),
                    "`name` under [discovery] takes attributes",
                ),
            }
        }
        if !paths.is_empty() {
            self.adoption.settings["discovery"]["name"] = json!(paths.join(" | "));
        }
    }

    fn composed(&mut self, var: &str, expression: &str) {
        let kind = |attribute: &str| match attribute.trim() {
            "public_ip" | "public_ip_address" | "network_interface[0].access_config[0].nat_ip" => Some("public"),
            "private_ip" | "private_ip_address" | "network_interface[0].network_ip" => Some("private"),
            _ => None,
        };
        let order: Option<Vec<&str>> = expression.split(" or ").map(kind).collect();
        let constant = quoted(expression)
            .map(Value::from)
            .or_else(|| expression.parse::<u32>().ok().map(Value::from));
        match (var, order, constant) {
            ("ansible_host", Some(order), _) => self.adoption.settings["discovery"]["address"] = json!(order),
            (_, _, Some(_)) if is_named_like_a_secret(var) => {
                self.lose(
                    format_args!("the secret `{var}`"),
                    "keep it in a vault under group_vars",
                );
            }
            (_, _, Some(constant)) => {
                let defaults = &mut self.adoption.settings["defaults"];
                if defaults.is_null() {
                    *defaults = json!([{"target": DISCOVERED}]);
                }
                defaults[0]["vars"][var] = constant;
            }
            _ => self.lose(
                format_args!("the composed var `{var}`"),
                "set it in group_vars, from `tfleet_facts`",
            ),
        }
    }

    /// A condition on one tag or on the zone.
    fn group(&mut self, name: &str, condition: &str) {
        let target = condition.split_once("==").and_then(|(attribute, value)| {
            let attribute = attribute.trim().replace("['", ".").replace("']", "");
            let fact = match attribute.split_once('.') {
                Some(("tags" | "labels", tag)) if is_path(tag) => format!("tags:{tag}"),
                None if attribute == "availability_zone" || attribute == "zone" => "zone".to_owned(),
                _ => return None,
            };
            Some(format!("G@{fact}:{}", quoted(value).filter(|value| is_path(value))?))
        });
        match target {
            Some(target) => self.adoption.settings["groups"][name] = json!(target),
            None => self.lose(format_args!("the group `{name}`"), "give it a target under [groups]"),
        }
    }

    fn keyed_group(&self, entry: &Value) {
        let is_as_discovered = entry["key"] == "tags" && entry["prefix"] == "tag" && json::members(entry).count() == 2;
        if !is_as_discovered {
            self.lose(
                format_args!("the groups keyed by {}", entry["key"]),
                "each tag gives a group `tag_KEY_VALUE`",
            );
        }
    }
}

fn is_path(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

/// The text of a Jinja expression that is one string.
fn quoted(expression: &str) -> Option<&str> {
    let inside = |quote: char| expression.trim().strip_prefix(quote)?.strip_suffix(quote);
    inside('\'')
        .or_else(|| inside('"'))
        .filter(|text| !text.contains(['\'', '"', '\\']))
}
