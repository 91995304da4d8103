//! The sources and environments that `init` records: those that it is given, and those that it finds.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tfleet_backend as backend;
use tfleet_base::error::Result;
use tfleet_base::files::paths;
use tfleet_base::secret::without_credentials;
use tfleet_base::{bail, json};
use tfleet_config as config;
use tfleet_config::{Flags, Project, Source, layout};
use tfleet_tools::tool::repository::{Adoption, Repository, as_setting};

use super::modules;
use super::request::Init;
use super::variants::Variants;

const FLEET_DOCUMENTS: [&str; 3] = ["fleet.yaml", "fleet.yml", "fleet.json"];

/// What `--from` names, as it can be committed.
pub fn given(flags: &Flags, dir: &Path) -> Result<Vec<String>> {
    let mut given = Vec::new();
    for source in flags.from.iter().filter(|from| !from.is_empty()).map(Source::new) {
        match source.path() {
            Some(path) if paths::matching(path).is_empty() => {
                bail!("{} does not exist", path.display(); "check the path; nothing was written")
            }
            Some(path) => given.push(as_setting(&paths::way(dir, path))),
            None if source.is_stdin() => {
                bail!("standard input cannot be recorded as a source"; "save it to a file, and name that")
            }
            None => {
                let block = backend::url::parse(&source.from)?.block;
                let without_query = source.from.split('?').next().unwrap_or_default();
                let has_password = url::Url::parse(without_query).is_ok_and(|url| url.password().is_some());
                if has_password || block.settings.keys().any(|key| backend::is_credential(key)) {
                    bail!("{} holds a credential, and {} is there to be committed", without_credentials(&source.from), config::FILE;
                        "leave it out of the URL, and give it in the backend's usual variable");
                }
                given.push(source.from);
            }
        }
    }
    Ok(given)
}

pub struct Sources {
    /// Nothing says yet where the hosts come from, so what is found is recorded.
    is_open: bool,
    environments: Map<String, Value>,
    /// Each with the environment that it is for, if that is only one.
    states: Vec<(String, Option<String>)>,
    further: Vec<(String, Option<String>)>,
}

impl Sources {
    /// Also tells the repository which environments there are.
    pub fn find(init: &Init, present: &Project, repository: &mut Repository) -> Result<Self> {
        let settings = present.settings();
        let is_blank =
            settings.sources.is_empty() && settings.environments.is_empty() && settings.terraform.dir.is_none();
        let is_new = !repository.root.join(config::FILE).exists();
        let mut sources = Self {
            is_open: is_new || is_blank && !repository.has_code_at_root(),
            environments: Map::new(),
            states: repository
                .given
                .iter()
                .map(|from| (from.clone(), init.flags.env.clone()))
                .collect(),
            further: Vec::new(),
        };
        if sources.is_open {
            tell_of_modules(repository);
        }
        if !sources.is_open && repository.given.is_empty() {
            let dir = PathBuf::from(settings.terraform.dir());
            repository.module = Some(repository.way_to(&dir)).into();
        }
        if sources.is_open && repository.given.is_empty() {
            sources.environments = find_environments(init, repository)?;
            repository.environments = sources.environments.keys().cloned().collect();
        }
        Ok(sources)
    }

    /// Says whether the tool's sources are recorded.
    pub fn take(&mut self, adoption: &Adoption) -> bool {
        self.states.retain(|(from, _)| !adoption.taken.contains(from));
        let is_recorded = self.is_open || !adoption.taken.is_empty();
        for source in &adoption.sources {
            let list = if source.is_state {
                &mut self.states
            } else {
                &mut self.further
            };
            if is_recorded {
                list.push((source.from.clone(), source.environment.clone()));
            } else {
                log::info!(
                    "{} is not added to the sources in {}; `tfleet init --from` adds one",
                    source.from,
                    config::FILE
                );
            }
        }
        is_recorded
    }

    /// The settings to add.
    pub fn settle(mut self, init: &Init, present: &Project, repository: &Repository) -> Result<Value> {
        let mut settings = json!({});
        if !self.environments.is_empty() {
            if let [only] = &repository.environments[..] {
                settings["default_environment"] = json!(only);
            }
            for (name, mut environment) in std::mem::take(&mut self.environments) {
                let own = environment
                    .get("sources")
                    .cloned()
                    .unwrap_or_else(|| json!([environment["dir"]]));
                let mut list: Vec<String> = json::strings_in(&own).map(str::to_owned).collect();
                self.add_to(&mut list, Some(&name));
                if json!(list) != json!([environment["dir"]]) {
                    environment["sources"] = json!(list);
                }
                settings["environments"][name] = environment;
            }
            return Ok(settings);
        }
        if let Some(name) = &init.flags.env {
            return Ok(self.for_named_environment(name, present));
        }
        if !present.settings().environments.is_empty() && !self.states.is_empty() {
            bail!("{} has environments, and a source is for one of them", config::FILE; "name that with --env");
        }
        let mut list = Vec::new();
        if self.is_open && self.states.is_empty() {
            list.extend(own_source(repository)?);
        }
        self.add_to(&mut list, None);
        let is_module = |from: &&String| repository.modules.iter().any(|module| as_setting(module) == **from);
        if let [only] = list.iter().filter(is_module).collect::<Vec<_>>()[..]
            && self.is_open
            && !layout::is_unit(&repository.root.join(only))
        {
            let mut terraform = if only == "." { json!({}) } else { json!({"dir": only}) };
            let module = if only == "." { Path::new("") } else { Path::new(only) };
            json::merge(&mut terraform, Variants::of(repository, module).for_project()?);
            settings["terraform"] = terraform;
        }
        let default = json!([settings["terraform"]["dir"].as_str().unwrap_or(".")]);
        if !list.is_empty() && (json!(list) != default || !repository.given.is_empty()) {
            settings["sources"] = list.iter().map(|from| entry(from, init)).collect();
        }
        Ok(settings)
    }

    fn for_named_environment(&self, name: &String, present: &Project) -> Value {
        let known = present.settings().environments.get(name);
        // Its folder is its source only while it lists none.
        let mut list = Vec::from_iter(known.filter(|it| it.sources.is_empty()).and_then(|it| it.dir.clone()));
        let listed = list.len();
        self.add_to(&mut list, Some(name));
        if list.len() == listed {
            json!({})
        } else {
            json!({"environments": {name: {"sources": list}}})
        }
    }

    fn add_to(&self, list: &mut Vec<String>, environment: Option<&String>) {
        for (from, owner) in self.states.iter().chain(&self.further) {
            if (owner.is_none() || owner.as_ref() == environment) && !list.contains(from) {
                list.push(from.clone());
            }
        }
    }
}

/// `--workspace` is part of what `--from` names.
fn entry(from: &str, init: &Init) -> Value {
    let has_workspaces = from.contains("://") || layout::is_terraform_folder(Path::new(from));
    match &init.flags.workspace {
        Some(workspace) if has_workspaces && !init.flags.from.is_empty() => {
            json!({"from": from, "workspace": workspace})
        }
        _ => json!(from),
    }
}

fn tell_of_modules(repository: &Repository) {
    let (units, modules): (Vec<PathBuf>, Vec<PathBuf>) = repository
        .modules
        .iter()
        .cloned()
        .partition(|it| layout::is_unit(&repository.root.join(it)));
    for module in &modules {
        repository.found("a Terraform root module", module);
    }
    match &units[..] {
        [] => {}
        [only] => repository.found("a Terragrunt unit", only),
        _ => repository.found(
            &format!("{} Terragrunt units", units.len()),
            modules::common_folder(&units),
        ),
    }
}

fn find_environments(init: &Init, repository: &Repository) -> Result<Map<String, Value>> {
    let by_environment = modules::by_environment(&repository.modules);
    if let ([only], true) = (&repository.modules[..], by_environment.is_empty())
        && !layout::is_unit(&repository.root.join(only))
    {
        return Variants::of(repository, only).environments(init.has_workspaces);
    }
    let names: Vec<String> = by_environment.keys().cloned().collect();
    let mut environments = Map::new();
    for (name, members) in &by_environment {
        let are_units = members
            .modules
            .iter()
            .all(|module| layout::is_unit(&repository.root.join(module)));
        let settings = match &members.modules[..] {
            [only] if !are_units => {
                let mut settings = json!({"dir": as_setting(only)});
                json::merge(
                    &mut settings,
                    Variants::of(repository, only).for_environment(name, &names),
                );
                settings
            }
            all if are_units && members.folders.len() == 1 => json!({"dir": as_setting(modules::common_folder(all))}),
            all => json!({"sources": Vec::from_iter(all.iter().map(|module| as_setting(module)))}),
        };
        environments.insert(name.clone(), settings);
    }
    let is_in_one = |module: &&PathBuf| by_environment.values().any(|members| members.modules.contains(module));
    for module in repository
        .modules
        .iter()
        .filter(|module| !names.is_empty() && !is_in_one(module))
    {
        log::info!(
            "{} is in no environment; add it to the `sources` of any that has hosts there",
            module.display()
        );
    }
    Ok(environments)
}

/// The one root module, the tree of units, or else a fleet document.
fn own_source(repository: &Repository) -> Result<Option<String>> {
    if repository.modules.is_empty() {
        return Ok(FLEET_DOCUMENTS
            .into_iter()
            .find(|name| repository.root.join(name).exists())
            .map(str::to_owned));
    }
    if repository
        .modules
        .iter()
        .all(|module| layout::is_unit(&repository.root.join(module)))
    {
        return Ok(Some(as_setting(modules::common_folder(&repository.modules))));
    }
    Ok(repository.module()?.as_deref().map(as_setting))
}
