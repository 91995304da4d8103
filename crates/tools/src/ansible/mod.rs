//! Ansible: the inventory that it reads, the folder's wiring, and the step that runs it.

pub mod adammck;
mod adoption;
mod arguments;
mod callbacks;
mod comparison;
mod config_dump;
mod config_file;
mod defaults;
mod folder;
mod host_keys;
mod ini;
mod inputs;
mod inventory;
mod limit;
mod listing;
mod logins;
mod names;
mod plays;
mod watch;

mod results;
mod screen;
mod sharing;
mod static_inventory;
mod step;
mod templates;
mod vault;
mod wiring;
mod yaml;

use std::path::Path;

use tfleet_base::error::Result;
use tfleet_base::{env, shell};
use tfleet_config as config;
use tfleet_config::Project;
use tfleet_config::settings::StepEntry;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{Host, Login};
use tfleet_model::outcome::Outcome;
use tfleet_model::reads::Reads;

use self::folder::{ANSIBLE_PLAYBOOK, NAME, usual_playbook};
pub use self::inventory::Inventory;
pub use self::logins::prepared_listing;
use self::names::refuse_clashes;
pub use self::names::warn_of_clashes;
pub use self::wiring::has_hosts_without_state;
use crate::tool::repository::{Adoption, Repository};
use crate::tool::{
    Edits, Finding, InputsByHost, Preflight, Preview, Reach, StepContext, StepRequest, StepRunner, Tool, Wiring,
};

pub static TOOL: Tool = Tool {
    name: NAME,
    wiring: &Ansible,
    steps: &Ansible,
    server: None,
    collector: None,
};

struct Ansible;

impl Wiring for Ansible {
    fn settings_file(&self) -> &'static str {
        folder::CONFIG_FILE
    }

    fn provider(&self) -> Option<&'static str> {
        Some("ansible")
    }

    fn calls_tfleet(&self) -> bool {
        true
    }

    fn is_wired(&self, project: &Project) -> bool {
        wiring::is_wired(project)
    }

    fn adopt(&self, repository: &Repository, is_asked_for: bool) -> Result<Adoption> {
        adoption::adopt(repository, is_asked_for)
    }

    fn wire(&self, edits: &mut Edits) -> Result<()> {
        wiring::wire(edits)
    }

    fn check_edits(&self, project: &Project, preview: &Preview) -> Result<()> {
        let loaded = || Ok(&*tfleet_inventory::load::passive_fleet(project)?.leak());
        comparison::check(project, Some(preview), loaded).map(drop)
    }

    fn usual_command(&self, project: &Project) -> String {
        match usual_playbook(project) {
            Some(playbook) => format!("{} {}", ANSIBLE_PLAYBOOK.program, shell::quote_for_reading(&playbook)),
            None => "ansible all -m ping".to_owned(),
        }
    }

    fn after_read(&self, project: &Project, loaded: &Loaded) {
        static_inventory::update(project, loaded);
    }

    fn logins(&self, project: &Project, loaded: &Loaded, hosts: &[&Host]) -> Result<Vec<Login>> {
        logins::of(project, loaded, hosts)
    }

    fn examine_wiring(&self, project: &Project) -> Vec<Finding> {
        vec![
            Finding::new("ansible", ANSIBLE_PLAYBOOK.version()),
            Finding::new("Ansible's adapter", wiring::check_adapter(project)),
            Finding::new("Ansible's host keys", host_keys::check_config(project)),
        ]
    }

    fn examine_fleet(&self, project: &Project, loaded: &Loaded) -> Vec<Finding> {
        let fleet = &loaded.fleet;
        let mut findings = Vec::new();
        for checked in [refuse_clashes(fleet), host_keys::check_vars(fleet)] {
            if let Err(error) = checked {
                findings.push(Finding::new("Ansible's inventory", Err(error)));
            }
        }
        match comparison::check(project, None, || Ok(loaded)) {
            Ok(false) => {}
            compared => findings.push(Finding::new(
                "Ansible's inventory",
                compared.map(|_| "the other inventories give the same as without tfleet".to_owned()),
            )),
        }
        findings
    }
}

impl StepRunner for Ansible {
    fn reach(&self) -> Reach {
        Reach::Anywhere
    }

    fn shows_fleet(&self) -> bool {
        true
    }

    fn dry_run_words(&self) -> &'static [&'static str] {
        &["--check", "--diff", "-C", "-D", "-CD", "-DC"]
    }

    fn step_arguments(&self, step: &StepEntry) -> Option<Vec<String>> {
        step.ansible.clone().filter(|arguments| !arguments.is_empty())
    }

    fn default_arguments(&self, project: &Project) -> Option<Vec<String>> {
        let Some(playbook) = usual_playbook(project) else {
            log::warn!(
                "Ansible is wired but has no playbook; name one as `playbook` under [ansible] in {}",
                config::FILE
            );
            return None;
        };
        Some(vec![playbook])
    }

    fn check_step(&self, preflight: &Preflight, arguments: &[String]) -> Result<()> {
        step::check(preflight, &folder::arguments_from_folder(preflight.project, arguments))
    }

    fn run_step(&self, context: &StepContext, arguments: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
        step::run(
            context,
            &folder::arguments_from_folder(context.project, arguments),
            request,
        )
    }

    fn does_whole_step_with(&self, further_arguments: &[String]) -> bool {
        arguments::leave_work_whole(further_arguments)
    }

    fn settings(&self, project: &Project) -> String {
        let mut settings = format!("templates={}", project.settings().ansible.templates);
        for variable in arguments::TAG_VARIABLES {
            settings.extend(env::var(variable).map(|tags| format!(" {variable}={tags}")));
        }
        settings
    }

    fn inputs_now(
        &self,
        project: &Project,
        loaded: &Loaded,
        _: &[String],
        hosts: &[(&Host, &Reads)],
    ) -> Result<InputsByHost> {
        let files = inputs::InputFiles::new(project, &loaded.fleet, None);
        Ok(hosts
            .iter()
            .map(|(host, reads)| (host.name.clone(), files.items(host, reads)))
            .collect())
    }
}

fn is_yaml(file: &Path) -> bool {
    file.extension()
        .is_some_and(|ending| ending == "yml" || ending == "yaml")
}
